// The page around the charts.

const content = JSON.parse(document.getElementById("content").textContent);
const GROUPS = { whole: "Whole history", missed: "Missed incidents", firing: "Firings", removed: "Only in the other plan" };
const TONES = {
  caught: "good", "true alarm": "good", missed: "bad", "false alarm": "warn", added: "new", removed: "old", moved: "shifted",
};
const TEXT_COLUMNS = ["rule", "sink", "plan", "key", "time", "change", "how", "incident", "until", "outcome", "by", "note"];
const stage = html("div", { class: "stage" }), timeline = html("div", { id: "timeline" }), buttons = [];
let current = 0;

const widthOf = (node) => Math.max(280, node.clientWidth);
const badge = (text) => html("span", { class: `badge ${TONES[text]}` }, text);
const section = (title, remark, ...body) =>
  html("section", {}, html("h2", {}, title, remark && html("small", {}, remark)), body);

function drawTable({ title, header, rows, links, more }) {
  const side = (column) => (TEXT_COLUMNS.includes(header[column]) ? {} : { class: "figure" });
  const cell = (text, column) =>
    ["change", "outcome"].includes(header[column]) ? badge(text) : header[column] === "key" ? text : plainTime(text);
  const body = rows.map((row, n) => {
    const line = html("tr", {}, row.map((text, column) => html("td", side(column), cell(text, column))));
    if (Number.isInteger(links[n])) {
      const open = () => (show(links[n]), stage.scrollIntoView({ block: "center" }));
      fill(line, { class: "linked", tabindex: 0, title: "Show its chart" }, []);
      line.addEventListener("click", open);
      line.addEventListener("keydown", (event) => event.key === "Enter" && open());
    }
    return line;
  });
  const head = html("tr", {}, header.map((name, column) => html("th", side(column), name)));
  return section(title, more && `the first ${rows.length}, ${more}`,
    html("div", { class: "box scrolls" }, html("table", { "aria-label": title }, html("thead", {}, head), html("tbody", {}, body))));
}

function drawList() {
  const manyRules = new Set(content.charts.map((chart) => chart.rule)).size > 1;
  const items = content.charts.map((chart, n) => {
    const subject = [(manyRules || !chart.time) && chart.rule, chart.key].filter(Boolean).join(" · ");
    buttons[n] = html("button", { type: "button" },
      html("span", { class: "first" }, html("span", {}, chart.time ? plainTime(chart.time) : subject), chart.badges.slice(0, 1).map(badge)),
      html("span", { class: "second" }, [chart.time && subject, chart.about, chart.badges[1]].filter(Boolean).join(" · ")));
    buttons[n].addEventListener("click", () => show(n));
    return [chart.kind !== content.charts[n - 1]?.kind && html("h3", {}, GROUPS[chart.kind]), buttons[n]];
  });
  const list = html("nav", { "aria-label": "Charts" }, html("div", {}, items));
  list.addEventListener("keydown", (event) => {
    const next = current + ({ ArrowDown: 1, ArrowUp: -1 }[event.key] ?? NaN);
    if (buttons[next]) {
      event.preventDefault();
      show(next);
      buttons[next].focus();
    }
  });
  return list;
}

// A click near a firing in a wider chart leads to that firing's own.
function pick(time, pixel) {
  const { rule, key } = content.charts[current];
  const others = content.charts.map((chart, n) => [chart.focus, n])
    .filter(([focus, n]) => focus !== null && content.charts[n].rule === rule && content.charts[n].key === key);
  const [focus, n] = nearest(others, time) ?? [];
  if (Math.abs(focus - time) < 15 * pixel) show(n);
}

function show(n) {
  const chart = content.charts[(current = n)], clock = html("span", { class: "clock" });
  buttons.forEach((button, other) => button.setAttribute("aria-current", other === n));
  const verb = { firing: "fired at", removed: "would no longer fire at", missed: "missed an incident that began at" };
  stage.replaceChildren(
    html("div", { class: "heading" },
      html("h3", {}, chart.rule), chart.key && html("span", { class: "key" }, chart.key),
      html("span", { class: "about" }, [chart.time && `${verb[chart.kind]} ${plainTime(chart.time)}`, chart.about, chart.change].filter(Boolean).join(" · ")),
      (chart.badges ?? []).map(badge)),
    html("div", { class: "condition" }, html("code", {}, chart.text), clock));
  const follow = (time) => (clock.textContent = placeOn(chart, time));
  fill(stage, {}, [
    drawChart(chart, widthOf(stage.firstChild), follow, pick),
    html("dl", {}, chart.details.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
  ]);
}

function redraw() {
  if (content.timeline?.rows.length) timeline.replaceChildren(drawTimeline(content.timeline, widthOf(timeline)));
  if (content.charts.length) show(current);
}

document.body.append(html("main", {},
  html("header", {},
    html("p", { class: "kind" }, `Tocsin · ${content.kind}`),
    html("h1", {}, content.title),
    html("p", { class: "facts" }, [...content.facts.map(plainTime), "times in UTC"].join("  ·  "))),
  content.notes.length && html("ul", { class: "notes" }, content.notes.map((note) => html("li", {}, note))),
  content.cards && html("div", { class: "cards" }, content.cards.map(({ name, value, detail }) =>
    html("div", { class: "box card" }, html("span", {}, name), html("b", {}, value), html("small", {}, detail)))),
  content.charts.length && html("section", {},
    html("div", { class: "box explorer" }, content.charts.length > 1 && drawList(), stage),
    content.drawn && html("p", { class: "remark" }, content.drawn)),
  content.timeline?.rows.length && section("Firings over time",
    `a bar is ${content.timeline.unit}${content.timeline.incidents.length ? "; incidents are shaded" : ""}`,
    html("div", { class: "box padded" }, timeline)),
  content.totals?.rows.length && drawTable(content.totals),
  (content.tables ?? []).map(drawTable),
  content.plan && section("Plan", "", html("pre", { class: "box padded scrolls" }, content.plan.trim()))));
redraw();
addEventListener("resize", redraw);
