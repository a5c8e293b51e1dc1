// Printing. Paper can't be scrolled or clicked, so it gets every row and every chart.

const PRINTED_CHART_WIDTH = 840;
let printedCharts = null;

function drawAllCharts() {
  const figures = content.charts.map((chart) => html("figure", {}, viewOf(chart, PRINTED_CHART_WIDTH, () => {})));
  return html("section", { class: "all-charts" }, content.drawn && html("p", { class: "remark" }, content.drawn), figures);
}

// The styles hang on a class, and not on the medium, so that tables can be measured as they will be on paper.
addEventListener("beforeprint", () => {
  if (printedCharts) return;
  document.documentElement.classList.add("printing");
  redraw();
  for (const showAll of unfinishedTables) showAll();
  printedCharts = drawAllCharts();
  if (content.charts.length > 1) document.querySelector("main").append(printedCharts);
  else if (content.charts.length) stage.closest("section").after(printedCharts);
  for (const table of document.querySelectorAll("table")) {
    table.style.zoom = Math.min(1, table.parentElement.clientWidth / table.offsetWidth);
  }
});

addEventListener("afterprint", () => {
  printedCharts?.remove();
  printedCharts = null;
  for (const table of document.querySelectorAll("table")) table.style.zoom = "";
  document.documentElement.classList.remove("printing");
  redraw();
});
