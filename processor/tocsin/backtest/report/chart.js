"use strict";
// Charts. Times are milliseconds since 1970, and are shown in UTC. A chart `by_index` has records' numbers instead.

const SECOND = 1000, MINUTE = 60 * SECOND, HOUR = 60 * MINUTE, DAY = 24 * HOUR;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");
const TIME_STEPS = [
  ...[1, 2, 5, 10, 20, 50, 100, 200, 500],
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((n) => n * unit)),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 14, 28, 91, 365, 3650, 365000].map((n) => n * DAY),
];
const LEFT = 76, RIGHT = 12;

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(Infinity).filter(Boolean));
  return node;
}
const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const plainTime = (text) => text.replace(/(\d{4}-\d\d-\d\d)T([\d:.]+)Z/g, "$1 $2");
const fullTime = (time) => plainTime(new Date(time).toISOString().replace(".000", ""));
const placeOn = (chart, at) => (at === null ? "" : chart.by_index ? `record ${at}` : fullTime(at));
const scale = (low, high, from, to) => (value) => from + ((value / 2 - low / 2) / (high / 2 - low / 2)) * (to - from);

function timeTicks(start, end, width) {
  const step = TIME_STEPS.find((step) => (end - start) / step <= Math.max(2, width / 85)) ?? end - start;
  const ticks = [];
  for (let time = Math.ceil(start / step) * step; time <= end; time += step) {
    const date = new Date(time), text = date.toISOString(), month = MONTHS[date.getUTCMonth()];
    const clock = step < SECOND ? text.slice(14, 23) : text.slice(11, step < MINUTE ? 19 : 16);
    const day = step > 28 * DAY ? `${month} ${date.getUTCFullYear()}` : `${date.getUTCDate()} ${month}`;
    ticks.push([time, time % DAY || step < MINUTE ? clock : day]);
  }
  return ticks;
}

function valueTicks(low, high, count) {
  const rough = (high / count - low / count), power = 10 ** Math.floor(Math.log10(rough));
  const step = [1, 2, 5, 10].find((n) => n * power >= rough) * power;
  const first = Math.ceil(low / step);
  const values = Array.from({ length: count + 1 }, (_, n) => (first + n) * step + 0).filter((value) => value <= high);
  const size = Math.max(Math.abs(low), Math.abs(high));
  const notation = size >= 1e15 || size < 1e-4 ? "scientific" : size >= 1e5 ? "compact" : "standard";
  const format = new Intl.NumberFormat("en", { notation, maximumSignificantDigits: 8 });
  return values.map((value) => [value, format.format(value)]);
}

function indexTicks(start, end, width) {
  return valueTicks(start, end, Math.max(2, Math.floor(width / 110)))
    .filter(([index]) => Number.isInteger(index)).map(([index]) => [index, `#${index}`]);
}

function timeAxis(x, start, end, width, top, bottom, ticks = timeTicks) {
  return ticks(start, end, width).map(([time, label]) => [
    svg("line", { class: "grid", x1: x(time), x2: x(time), y1: top, y2: bottom }),
    x(time) < width - 20 && svg("text", { class: "tick middle", x: x(time), y: bottom + 16 }, label),
  ]);
}

function band(x, [start, end], y, height, kind, least = 1.5) {
  return svg("rect", { class: kind, x: x(start), y, width: Math.max(least, x(end) - x(start)), height });
}

function pointsOf(line, start) {
  return Array.from({ length: line.points.length / 2 }, (_, n) => [start + line.points[2 * n], line.points[2 * n + 1]]);
}

function rangeOf(lines) {
  let least = Infinity, most = -Infinity;
  for (const [, value] of lines.flatMap((line) => line.points)) {
    if (value !== null) [least, most] = [Math.min(least, value), Math.max(most, value)];
  }
  return [least, most];
}

// What a window takes in is worth drawing behind an average, and not behind a count or a rate.
function linesOf(panel, start) {
  const lines = panel.lines.map((line) => {
    const points = pointsOf(line, start), steps = points.slice(1).map(([time], n) => time - points[n][0]).sort((a, b) => a - b);
    return { ...line, points, usualStep: steps[Math.floor(steps.length * 0.9)] ?? Infinity };
  });
  const front = lines.filter((line) => !line.behind && !line.other).map((line, n) => ({ ...line, colour: `c${n}` }));
  const others = lines.filter((line) => !line.behind && line.other).map((line) => ({ ...line, colour: "other" }));
  const [low, high] = rangeOf([...front, ...others]);
  const behind = lines.filter((line) => {
    const [least, most] = rangeOf([line]), room = (most - least) / 4;
    return line.behind && (line.other || (least - room <= low && high <= most + room && most - least <= 12 * (high - low)));
  });
  return [...behind.map((line) => ({ ...line, colour: "behind" })), ...others, ...front];
}

// Returns the line's points in the view. `reach` has one more on each side, so that the line runs to the edges.
function within(line, { start, end }) {
  const count = (test) => line.points.findLastIndex(([time]) => test(time)) + 1;
  const first = count((time) => time < start), stop = count((time) => time <= end);
  return { ...line, points: line.points.slice(first, stop), reach: line.points.slice(Math.max(0, first - 1), stop + 1) };
}

// A line breaks at a NULL, and where records are missing. A dot is a record, so a thinned line has none.
function drawLine(line, x, y, isThinned) {
  let path = "", last = null;
  for (const [time, value] of line.reach) {
    if (value !== null) {
      const joined = last !== null && (line.truth || time - last <= 5 * line.usualStep || x(time) - x(last) < 6);
      const across = x(time).toFixed(1), up = y(value).toFixed(1);
      path += !joined ? `M${across} ${up}h0` : line.truth ? `H${across}V${up}` : `L${across} ${up}`;
    }
    last = value === null ? null : time;
  }
  const dotted = line.points.length <= 70 && !line.behind && !isThinned ? line.points.filter(([, value]) => value !== null) : [];
  return svg("g", { class: `series ${line.colour}${line.points.length > 500 ? " dense" : ""}` },
    svg("path", { d: path }),
    dotted.map(([time, value]) => svg("circle", { cx: x(time), cy: y(value), r: 2.2 })));
}

const limitKind = (limit) => `${limit.clause.toLowerCase()}${limit.other ? " other" : ""}`;

// A threshold's value stands at its right end, above it or below, unless other thresholds are in the way.
function drawLimits(limits, y, left, right) {
  const taken = [];
  return limits.map((limit) => {
    const isFree = (base) => base > 9 && taken.every((other) => Math.abs(other - base) > 11) &&
      limits.every(({ value }) => y(value) < base - 10 || y(value) > base + 2);
    const up = y(limit.value), place = [up - 4, up + 12].find(isFree);
    if (place) taken.push(place);
    return [
      svg("line", { class: `limit ${limitKind(limit)}`, x1: left, x2: right, y1: up, y2: up }),
      place && svg("text", { class: `tag end ${limitKind(limit)}`, x: right - 2, y: place }, spellNumber(limit.value, limit.converted)),
    ];
  }).reverse();
}

// JavaScript spells a float with the fewest digits that are exact. A long number of another type was rounded to become one.
function spellNumber(value, converted) {
  const digits = value.toExponential().replace(/e.*|\D/g, "").length;
  return `${converted && (digits > 15 || Math.abs(value) >= 2 ** 53) ? "≈" : ""}${value}`;
}

const spellReading = (line, value) => (value === null ? "NULL" : line.truth ? `${!!value}` : spellNumber(value, line.converted));

function drawPanel(chart, panel, view, { width, left, right, height }, isLast) {
  const lines = panel.lines.map((line) => within(line, view)), truth = lines.every((line) => line.truth);
  const x = scale(view.start, view.end, left, right), lanes = isLast ? chart.lanes ?? [] : [];
  const limits = panel.limits.map((limit) => limit.value);
  const [least, most] = rangeOf(lines.map((line) => (line.points.length > 1 ? line : { points: line.reach })));
  let [low, high] = truth ? [0, 1] : [Math.min(least, ...limits), Math.max(most, ...limits)];
  if (low > high) [low, high] = [0, 1];
  const room = (high / 2 - low / 2) * (truth ? 0.5 : 0.14) || Math.abs(low) / 10 || 1;
  const plotHeight = truth ? Math.min(height, 90) : height, bottom = plotHeight + lanes.length * 16 + (lanes.length ? 6 : 0);
  const [floor, ceiling] = [Math.max(low - room, -Number.MAX_VALUE), Math.min(high + room, Number.MAX_VALUE)];
  const y = scale(floor, ceiling, plotHeight, 0);
  const ticks = truth ? [[0, "false"], [1, "true"]] : valueTicks(floor, ceiling, Math.round(height / 40));
  const axis = timeAxis(x, view.start, view.end, width, 0, bottom, chart.by_index ? indexTicks : timeTicks);
  const inView = (lane) => lane.spans.filter(([start, end]) => start <= view.end && view.start <= end)
    .map(([start, end]) => [Math.max(start, view.start), Math.min(end, view.end)]);
  const frame = { x: left - 3, y: -3, width: right - left + 6, height: plotHeight + 6 };
  return svg("svg", { width, height: bottom + (isLast ? 22 : 2), role: "img", "aria-label": lines.map((line) => line.name).join(", ") },
    ticks.map(([value, label]) => [
      svg("line", { class: "grid", x1: left, x2: right, y1: y(value), y2: y(value) }),
      svg("text", { class: "tick end", x: left - 8, y: Math.max(9, y(value) + 4) }, label),
    ]),
    axis.map(([grid, label]) => [grid, isLast && label]),
    (chart.lanes ?? []).filter((lane) => !["baseline", "fleet"].includes(lane.kind)).reverse()
      .map((lane) => inView(lane).map((span) => band(x, span, 0, plotHeight, `wash ${lane.kind}`))),
    lanes.map((lane, n) => [
      svg("text", { class: "tick end", x: left - 8, y: plotHeight + 16 * n + 17 }, lane.name),
      band(x, [view.start, view.end], plotHeight + 16 * n + 8, 10, "lane"),
      inView(lane).map((span) => band(x, span, plotHeight + 16 * n + 8, 10, `mark ${lane.kind}`, 2.5)),
    ]),
    // An inner picture clips the lines.
    svg("svg", { ...frame, viewBox: Object.values(frame).join(" ") }, lines.map((line) => drawLine(line, x, y, !!chart.thinned))),
    drawLimits(panel.limits, y, left, right),
    view.start <= (chart.focus ?? NaN) && chart.focus <= view.end &&
      svg("line", { class: `focus ${chart.kind}`, x1: x(chart.focus), x2: x(chart.focus), y1: 0, y2: plotHeight }),
    least > most && svg("text", { class: "tick middle", x: (left + right) / 2, y: plotHeight / 2 }, "no values"));
}

function drawLegend({ lines, limits }) {
  const entry = (kind, text) => html("span", {}, html("i", { class: `swatch ${kind}` }), text);
  const [own, others] = [false, true].map((isOther) => [
    lines.filter((line) => (line.colour === "other") === isOther).map((line) => entry(line.colour, line.name)),
    limits.filter((limit) => !!limit.other === isOther).map((limit) => entry(limitKind(limit), limit.label)),
  ]);
  return html("div", { class: "legend" }, own, others);
}

function nearest(points, time) {
  const distance = (point) => Math.abs(point[0] - time);
  return points.reduce((best, point) => (best && distance(best) <= distance(point) ? best : point), null);
}

// Says what the lines and lanes leave out. Zooming in brings none of it back.
function fidelityOf(chart) {
  const records = `${chart.records?.toLocaleString("en")} record${chart.records === 1 ? "" : "s"}`;
  return [
    chart.thinned ? `Thinned from ${records} to the least and greatest value of each ${chart.thinned.unit}.`
      : chart.records && `Every record is drawn (${chart.records.toLocaleString("en")}).`,
    chart.lanes?.some((lane) => lane.joined) && "Episodes that are close together are joined.",
  ].filter(Boolean).join(" ");
}

// Thinning keeps different records of each line, so a value that is from another time than `at` has its own.
function tooltipOf(chart, lines, at) {
  return [
    html("p", {}, placeOn(chart, at)),
    ...lines.filter((line) => line.points.length).sort((a, b) => (a.colour === "other") - (b.colour === "other")).map((line) => {
      const [time, value] = nearest(line.points, at);
      return html("div", {}, html("span", {}, html("i", { class: `swatch ${line.colour}` }), line.name),
        html("b", {}, spellReading(line, value)), time !== at && html("small", {}, `at ${placeOn(chart, time)}`));
    }),
  ];
}

// `onPoint` hears of the time under the pointer, and `onPick` of a click, with the time that a pixel takes.
// `view` gets the `start` and `end` of what is shown. Pass the same object again to keep the zoom.
function drawChart(chart, width, onPoint, onPick, view = {}) {
  const isNarrow = width < 480, left = isNarrow ? LEFT - 10 : LEFT, right = width - (isNarrow ? 4 : RIGHT);
  const size = { width, left, right, height: [0, isNarrow ? 220 : 290, 170][chart.panels.length] ?? 120 };
  const panels = chart.panels.map((panel) => ({ ...panel, lines: linesOf(panel, chart.start), picture: html("div") }));
  const [cursor, tooltip] = ["cursor", "tooltip"].map((name) => html("div", { class: `${name} on-screen`, hidden: "" }));
  const plots = html("div", { class: "plots" },
    panels.map((panel) => html("div", { class: "panel" }, drawLegend(panel), panel.picture)), cursor, tooltip);

  function point(time, down) {
    const lines = time === null ? [] : panels.flatMap((panel) => panel.lines.map((line) => within(line, view)));
    const lead = lines.find((line) => line.colour === "c0" && line.points.length) ?? lines.find((line) => line.points.length);
    const at = lead ? nearest(lead.points, time)[0] : null;
    onPoint(at);
    cursor.hidden = tooltip.hidden = at === null;
    if (at === null) return;
    tooltip.replaceChildren(...tooltipOf(chart, lines, at));
    const across = scale(view.start, view.end, left, right)(at), top = panels[0].picture.offsetTop;
    const { offsetWidth: wide, offsetHeight: tall } = tooltip, beside = across + 14 + wide <= width ? across + 14 : across - 14 - wide;
    Object.assign(cursor.style, { left: `${across}px`, top: `${top}px` });
    Object.assign(tooltip.style, { left: `${Math.max(0, beside)}px`, top: `${Math.max(0, down - tall - 24)}px` });
  }

  const draw = () => panels.forEach((panel, n) =>
    panel.picture.replaceChildren(drawPanel(chart, panel, view, size, n === panels.length - 1)));
  const controls = zoomable(plots, chart, view, size, { draw, point, pick: onPick });
  return html("div", { class: "chart" }, plots, html("div", { class: "footer" }, html("p", { class: "fidelity" }, fidelityOf(chart)), controls));
}
