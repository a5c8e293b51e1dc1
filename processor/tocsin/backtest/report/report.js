// The layout of the page. This script runs last.

const timeline = html("div", { id: "timeline" });
const RULES_A_TIMELINE = 16;

// A picture can't be split between sheets of paper, so many rules get several.
function drawTimelines({ rows, ...axis }, width) {
  return Array.from({ length: Math.ceil(rows.length / RULES_A_TIMELINE) }, (_, n) =>
    drawTimeline({ ...axis, rows: rows.slice(n * RULES_A_TIMELINE, (n + 1) * RULES_A_TIMELINE) }, width));
}

const dump = content.dump && drawDump(content.dump);

function redraw() {
  if (content.timeline?.rows.length) timeline.replaceChildren(...drawTimelines(content.timeline, widthOf(timeline)));
  if (content.charts.length) show(current);
  if (content.sweep) showSweep();
}

document.body.append(html("main", {},
  html("header", {},
    html("p", { class: "kind" }, `Tocsin · ${content.kind}`),
    html("h1", {}, content.title),
    html("p", { class: "facts" }, [...content.facts.map(plainTime), "times in UTC"].join("  ·  "))),
  content.notes.length && html("ul", { class: "notes" }, content.notes.map((note) => html("li", {}, note))),
  dump?.node,
  content.sweep && [drawSweep(), html("h2", { class: "current-plan" }, "The current plan", html("small", {}, content.sweep.settings[content.sweep.current]))],
  content.cards && html("div", { class: "cards" }, content.cards.map(({ name, value, detail }) =>
    html("div", { class: "box card" }, html("span", {}, name), html("b", {}, value), html("small", {}, detail)))),
  content.near?.leads && drawNear(content.near),
  content.charts.length && html("section", {},
    html("div", { class: "box explorer" }, content.charts.length > 1 && drawList(), stage),
    content.drawn && html("p", { class: "remark" }, content.drawn)),
  content.near && !content.near.leads && drawNear(content.near),
  content.timeline?.rows.length && section("Firings over time",
    `a bar is ${content.timeline.unit}${content.timeline.incidents.length ? "; incidents are shaded" : ""}`,
    html("div", { class: "box padded" }, timeline)),
  content.totals?.rows.length && drawTable(content.totals),
  (content.tables ?? []).map(drawTable),
  JSON.stringify([content.cards, content.totals, content.tables]).includes("≈") &&
    html("p", { class: "remark" }, "≈ marks a rounded figure. The JSON of a backtest is exact."),
  content.plan && section("Plan", "", html("pre", { class: "box padded scrolls" }, content.plan.trim()))));
dump?.draw();
redraw();
addEventListener("resize", redraw);
