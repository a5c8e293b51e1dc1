// Printing. Paper can't be scrolled or clicked, so it gets every row and every chart.

const PRINTED_CHART_WIDTH = 840;
// These are set while the page is being printed.
let onPaperOnly = null, sweepZoom = null;

function drawAllCharts() {
  const figures = content.charts.map((chart) => html("figure", {}, viewOf(chart, PRINTED_CHART_WIDTH, () => {})));
  return html("section", { class: "all-charts" }, content.drawn && html("p", { class: "remark" }, content.drawn), figures);
}

// On screen, a sweep of several rules shows one rule's table at a time.
function drawAllSweepTables({ tabs, current, remark }) {
  const marks = (best, n) => [n === current && "current", best[n] && "best"].filter(Boolean).join(", ");
  return html("div", { class: "all-sweeps" }, tabs.map(({ rule, header, cells, best, verdict }) => [
    drawTable({ title: rule, header: [...header, "note"], rows: cells.map((row, n) => [...row, marks(best, n)]), links: [] }),
    html("p", { class: "remark" }, [verdict, remark].filter(Boolean).join(" ")),
  ]));
}

// The styles hang on a class, and not on the medium, so that tables can be measured as they will be on paper.
addEventListener("beforeprint", () => {
  if (onPaperOnly) return;
  sweepZoom = { ...sweepView };
  for (const name in sweepView) delete sweepView[name];
  document.documentElement.classList.add("printing");
  redraw();
  for (const showAll of unfinishedTables) showAll();
  const charts = drawAllCharts(), sweeps = content.sweep?.tabs.length > 1 && drawAllSweepTables(content.sweep);
  if (content.charts.length > 1) document.querySelector("main").append(charts);
  else if (content.charts.length) stage.closest("section").after(charts);
  if (sweeps) sweepFigures.parentElement.before(sweeps);
  onPaperOnly = [charts, sweeps].filter(Boolean);
  for (const table of document.querySelectorAll("table")) {
    table.style.zoom = Math.min(1, table.parentElement.clientWidth / table.offsetWidth);
  }
});

addEventListener("afterprint", () => {
  for (const node of onPaperOnly ?? []) node.remove();
  Object.assign(sweepView, sweepZoom);
  onPaperOnly = sweepZoom = null;
  for (const table of document.querySelectorAll("table")) table.style.zoom = "";
  document.documentElement.classList.remove("printing");
  redraw();
});
