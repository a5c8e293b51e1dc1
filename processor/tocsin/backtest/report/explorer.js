// The list of charts, and the stage that shows one of them.

const GROUPS = {
  whole: "Whole history", missed: "Missed incidents", standing: "Under a standing alert", firing: "Firings",
  removed: "Only in the other plan", near: "Nearest to firing",
};
const stage = html("div", { class: "stage" }), buttons = [];
let current = content.opens_on ?? 0, stageView = {};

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
  const { subject } = content.charts[current];
  const others = content.charts.map((chart, n) => [chart.focus, n])
    .filter(([focus, n]) => focus !== null && content.charts[n].subject === subject);
  const [focus, n] = nearest(others, time) ?? [];
  if (Math.abs(focus - time) < 15 * pixel) show(n);
}

// Returns the nodes that show a chart, with its heading and details. The stage has one chart, and a print has all.
function viewOf(chart, width, onPick, view) {
  const clock = html("span", { class: "clock" }), follow = (time) => (clock.textContent = placeOn(chart, time));
  const verb = {
    firing: "fired at", removed: "would no longer fire at", missed: "missed an incident that began at",
    standing: "was already firing when an incident began at", near: "came nearest at",
  };
  return [
    html("div", { class: "heading" },
      html("h3", {}, chart.rule), chart.key && html("span", { class: "key" }, chart.key),
      html("span", { class: "about" }, [chart.time && `${verb[chart.kind]} ${plainTime(chart.time)}`, chart.about, chart.change].filter(Boolean).join(" · ")),
      (chart.badges ?? []).map(badge)),
    html("div", { class: "condition" }, html("code", {}, chart.text), clock),
    html("div", { class: "condition" }, chart.other_text && html("code", {}, chart.other_text)),
    html("p", { class: "finding" }, [chart.finding, chart.left_out].filter(Boolean).join(" ")),
    drawChart(chart, width, follow, onPick, view),
    html("dl", {}, chart.details.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
  ];
}

function widthWithin(node) {
  const { paddingLeft, paddingRight } = getComputedStyle(node);
  return Math.max(240, node.clientWidth - parseFloat(paddingLeft) - parseFloat(paddingRight));
}

function show(n) {
  if (n !== current) stageView = {};
  current = n;
  buttons.forEach((button, other) => button.setAttribute("aria-current", other === n));
  stage.replaceChildren(...viewOf(content.charts[n], widthWithin(stage), pick, stageView));
  // Scrolls the list, and not the page, to the chart's button.
  const button = buttons[n], list = button?.parentNode;
  if (list && (button.offsetTop < list.scrollTop || button.offsetTop + button.offsetHeight > list.scrollTop + list.clientHeight)) {
    list.scrollTop = button.offsetTop - list.clientHeight / 2;
  }
}
