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
  const values = lines.flatMap((line) => line.points.map(([, value]) => value)).filter((value) => value !== null);
  return [Math.min(...values), Math.max(...values)];
}

// What a window takes in is worth drawing behind an average, and not behind a count or a rate.
function linesOf(panel, start) {
  const lines = panel.lines.map((line) => ({ ...line, points: pointsOf(line, start) }));
  const front = lines.filter((line) => !line.behind).map((line, n) => ({ ...line, colour: `c${n}` }));
  const [low, high] = rangeOf(front);
  const behind = lines.filter((line) => {
    const [least, most] = rangeOf([line]), room = (most - least) / 4;
    return line.behind && least - room <= low && high <= most + room && most - least <= 12 * (high - low);
  });
  return [...behind.map((line) => ({ ...line, colour: "behind" })), ...front];
}

// A line breaks at a NULL, and where records are missing.
function drawLine(line, x, y) {
  const steps = line.points.slice(1).map(([time], n) => time - line.points[n][0]).sort((a, b) => a - b);
  const usual = steps[Math.floor(steps.length * 0.9)] ?? Infinity;
  let path = "", last = null;
  for (const [time, value] of line.points) {
    if (value !== null) {
      const joined = last !== null && (line.truth || time - last <= 5 * usual || x(time) - x(last) < 6);
      const across = x(time).toFixed(1), up = y(value).toFixed(1);
      path += !joined ? `M${across} ${up}h0` : line.truth ? `H${across}V${up}` : `L${across} ${up}`;
    }
    last = value === null ? null : time;
  }
  const dotted = line.points.length <= 70 && !line.behind ? line.points.filter(([, value]) => value !== null) : [];
  return svg("g", { class: `series ${line.colour}${line.points.length > 500 ? " dense" : ""}` },
    svg("path", { d: path }),
    dotted.map(([time, value]) => svg("circle", { cx: x(time), cy: y(value), r: 2.2 })));
}

function drawLimits(limits, y, width) {
  return limits.map((limit) => svg("line", {
    class: `limit ${limit.clause.toLowerCase()}`, x1: LEFT, x2: width - RIGHT, y1: y(limit.value), y2: y(limit.value),
  }));
}

function drawPanel(chart, panel, width, height, isLast) {
  const lines = linesOf(panel, chart.start), truth = lines.every((line) => line.truth);
  const x = scale(chart.start, chart.end, LEFT, width - RIGHT), lanes = isLast ? chart.lanes ?? [] : [];
  const limits = panel.limits.map((limit) => limit.value), [least, most] = rangeOf(lines);
  let [low, high] = truth ? [0, 1] : [Math.min(least, ...limits), Math.max(most, ...limits)];
  if (low > high) [low, high] = [0, 1];
  const room = (high / 2 - low / 2) * (truth ? 0.5 : 0.14) || Math.abs(low) / 10 || 1;
  const plotHeight = truth ? Math.min(height, 90) : height, bottom = plotHeight + lanes.length * 16 + (lanes.length ? 6 : 0);
  const [floor, ceiling] = [Math.max(low - room, -Number.MAX_VALUE), Math.min(high + room, Number.MAX_VALUE)];
  const y = scale(floor, ceiling, plotHeight, 0);
  const ticks = truth ? [[0, "false"], [1, "true"]] : valueTicks(floor, ceiling, Math.round(height / 40));
  const axis = timeAxis(x, chart.start, chart.end, width, 0, bottom, chart.by_index ? indexTicks : timeTicks);
  const cursor = svg("line", { class: "cursor", y1: 0, y2: bottom, visibility: "hidden" });
  const picture = svg("svg", { width, height: bottom + (isLast ? 22 : 2), role: "img", "aria-label": lines.map((l) => l.name).join(", ") },
    ticks.map(([value, label]) => [
      svg("line", { class: "grid", x1: LEFT, x2: width - RIGHT, y1: y(value), y2: y(value) }),
      svg("text", { class: "tick end", x: LEFT - 8, y: y(value) + 4 }, label),
    ]),
    axis.map(([grid, label]) => [grid, isLast && label]),
    (chart.lanes ?? []).filter((lane) => lane.kind !== "baseline").reverse()
      .map((lane) => lane.spans.map((span) => band(x, span, 0, plotHeight, `wash ${lane.kind}`))),
    lanes.map((lane, n) => [
      svg("text", { class: "tick end", x: LEFT - 8, y: plotHeight + 16 * n + 17 }, lane.name),
      band(x, [chart.start, chart.end], plotHeight + 16 * n + 8, 10, "lane"),
      lane.spans.map((span) => band(x, span, plotHeight + 16 * n + 8, 10, `mark ${lane.kind}`, 2.5)),
    ]),
    lines.map((line) => drawLine(line, x, y)),
    drawLimits(panel.limits, y, width),
    chart.focus !== null && chart.start <= chart.focus && chart.focus <= chart.end &&
      svg("line", { class: `focus ${chart.kind}`, x1: x(chart.focus), x2: x(chart.focus), y1: 0, y2: plotHeight }),
    least > most && svg("text", { class: "tick middle", x: (LEFT + width) / 2, y: plotHeight / 2 }, "no values"),
    cursor);
  const readings = lines.map(() => html("b"));
  const legend = html("div", { class: "legend" },
    lines.map((line, n) => html("span", {}, html("i", { class: `swatch ${line.colour}` }), line.name, readings[n])),
    panel.limits.map((limit) => html("span", {}, html("i", { class: `swatch ${limit.clause.toLowerCase()}` }), limit.label)));

  function point(time) {
    fill(cursor, { x1: x(time ?? 0), x2: x(time ?? 0), visibility: time === null ? "hidden" : "visible" }, []);
    lines.forEach((line, n) => {
      const value = time === null ? undefined : nearest(line.points, time)?.[1];
      readings[n].textContent = value === undefined ? "" : value === null ? "NULL" : line.truth ? !!value : value;
    });
  }
  return { node: html("div", { class: "panel" }, legend, picture), point, points: lines.at(-1).points };
}

function nearest(points, time) {
  const distance = (point) => Math.abs(point[0] - time);
  return points.reduce((best, point) => (best && distance(best) <= distance(point) ? best : point), null);
}

// `onPoint` hears of the time under the pointer, and `onPick` of a click, with the time that a pixel takes.
function drawChart(chart, width, onPoint, onPick) {
  const height = [0, 290, 170][chart.panels.length] ?? 120;
  const panels = chart.panels.map((panel, n) => drawPanel(chart, panel, width, height, n === chart.panels.length - 1));
  const node = html("div", { class: "chart" }, panels.map((panel) => panel.node));
  const timeOf = (event) =>
    scale(LEFT, width - RIGHT, chart.start, chart.end)(event.clientX - node.getBoundingClientRect().left);
  const point = (time) => [onPoint, ...panels.map((panel) => panel.point)].forEach((follow) => follow(time));
  node.addEventListener("pointermove", (event) => point(nearest(panels[0].points, timeOf(event))?.[0] ?? null));
  node.addEventListener("pointerleave", () => point(null));
  node.addEventListener("click", (event) => onPick(timeOf(event), (chart.end - chart.start) / width));
  return node;
}

function drawTimeline({ start, step, rows, incidents }, width) {
  const left = Math.min(width / 3, Math.max(LEFT, 24 + 7.5 * Math.max(...rows.map((row) => row.name.length))));
  const right = width - 66, end = start + step * rows[0].counts.length, x = scale(start, end, left, right);
  const rowHeight = rows.length > 3 ? 34 : 52, bottom = rows.length * rowHeight;
  const slot = x(start + step) - x(start), gap = slot > 4 ? Math.max(1, slot / 8) : 0;
  return svg("svg", { width, height: bottom + 22, role: "img", "aria-label": "Firings over time" },
    timeAxis(x, start, end, right + 12, 0, bottom),
    incidents.map((span) => band(x, span, 0, bottom, "wash incident")),
    rows.map(({ name, counts }, row) => {
      const base = (row + 1) * rowHeight, most = Math.max(...counts);
      return [
        svg("text", { class: "name end", x: left - 12, y: base - 6 }, name),
        svg("text", { class: "tick", x: right + 8, y: base - 6 },
          most ? `peak ${new Intl.NumberFormat("en", { notation: "compact" }).format(most)}` : "none"),
        svg("line", { class: "base", x1: left, x2: right, y1: base, y2: base }),
        counts.map((count, n) => {
          const height = Math.max(2, (count / most) * (rowHeight - 10)), time = start + n * step;
          return count && svg("rect", { class: "mark firing", x: x(time) + gap / 2, y: base - height, width: slot - gap, height },
            svg("title", {}, `${fullTime(time)}: ${count.toLocaleString("en")}`));
        }),
      ];
    }));
}
