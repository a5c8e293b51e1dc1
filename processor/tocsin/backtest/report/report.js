// The layout of the page. This script runs last.

const timeline = html("div", { id: "timeline" });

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
