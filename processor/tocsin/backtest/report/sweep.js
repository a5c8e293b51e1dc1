// A sweep: the table of its rows, and the chart of the row that is chosen.

const sweepStage = html("div", { class: "sweep-stage" }), sweepFigures = html("div"), sweepOthers = html("div"), sweepView = {};
const sweepChoice = { tab: 0, row: content.sweep?.current, key: 0, keyIsChosen: false };
const many = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

// The tab for all rules has the chart of the first.
const sweepDrawing = () => (content.sweep.tabs[sweepChoice.tab].rule === "(all)" ? content.sweep.tabs[0] : content.sweep.tabs[sweepChoice.tab]).drawing;

// Returns a row of buttons, of which one is pressed.
function chips(name, labels, pressed, onPress) {
  return html("div", { class: "chips on-screen", role: "group", "aria-label": name }, labels.map((label, n) => {
    const button = html("button", { type: "button", "aria-pressed": n === pressed }, label);
    button.addEventListener("click", () => {
      onPress(n);
      document.querySelector(`.chips[aria-label="${name}"] [aria-pressed="true"]`).focus();
    });
    return button;
  }));
}

// The row's thresholds, lines and episodes are drawn over those of the current row.
function sweepChart(drawing, n, key) {
  const row = drawing.rows[n], current = drawing.rows[content.sweep.current], isCurrent = row === current;
  const withPoints = (line) => ({ ...line, points: content.sweep.curves[line.curves?.[key]] ?? [] });
  const panels = row.panels.map((panel, place) => {
    const theirs = current.panels[place] ?? panel;
    const lines = theirs.lines.filter((line) => !line.behind && panel.lines.every((own) => own.behind || own.curves?.[key] !== line.curves[key]));
    const limits = theirs.limits.filter((limit) => panel.limits.every((own) => own.value !== limit.value));
    return {
      lines: [...panel.lines, ...lines.map((line) => ({ ...line, name: `current: ${line.name}`, other: true }))].map(withPoints),
      limits: [...panel.limits, ...limits.map((limit) => ({ ...limit, label: `current: ${limit.label}`, other: true }))],
    };
  });
  const { lane, records, thinned } = row.has_curves ? row.keys[key] : { ...current.keys[key], lane: row.keys[key].lane };
  const lanes = [lane, !isCurrent && { ...current.keys[key].lane, kind: "baseline", name: "current" }, ...drawing.keys[key].lanes, row.fleet];
  return { start: drawing.start, end: drawing.end, focus: null, panels, records, thinned, lanes: lanes.filter(Boolean) };
}

function showSweep() {
  const { sweep } = content, drawing = sweepDrawing(), { row: n, key } = sweepChoice, row = drawing?.rows[n];
  sweepFigures.querySelectorAll("tbody tr").forEach((line, other) => fill(line, { "aria-current": other === n, tabindex: other === n ? 0 : -1 }, []));
  // Paper has no tabs, so there the other rules' tables follow. Nor can it be zoomed out.
  const isPrinting = document.documentElement.classList.contains("printing");
  sweepOthers.replaceChildren(...sweep.tabs.flatMap((_, tab) => (isPrinting && tab !== sweepChoice.tab ? sweepTable(tab) : [])));
  if (!drawing?.keys.length) return sweepStage.replaceChildren(html("p", { class: "remark" }, drawing ? "No row has anything to draw." : "This rule has no chart."));
  const counts = drawing.keys.map(({ name }, each) => [name, " ", html("small", {}, row.keys[each].firings.toLocaleString("en"))]);
  const choose = (each) => (Object.assign(sweepChoice, { key: each, keyIsChosen: true }), showSweep());
  const remarks = [
    !row.has_curves && "This row's own curves are left out, to keep the page small and quick.",
    row.elsewhere && `${many(row.elsewhere, "firing")} of this row ${row.elsewhere === 1 ? "is for a key that has" : "are for keys that have"} no chart here.`,
  ].filter(Boolean);
  sweepStage.replaceChildren();
  fill(sweepStage, {}, [
    html("div", { class: "heading" },
      html("h3", {}, sweep.settings[n]), html("span", { class: "key" }, [drawing.rule, drawing.keys[key].name].filter(Boolean).join(" · ")),
      html("span", { class: "about" }, many(row.keys[key].firings, "firing")), sweepMarks(n)),
    html("div", { class: "condition" }, html("code", {}, row.text)),
    drawing.keys.length > 1 && chips("Keys", counts, key, choose),
    drawChart(sweepChart(drawing, n, key), widthWithin(sweepStage), () => {}, () => {}, isPrinting ? {} : sweepView),
    row.left_out && html("p", { class: "remark" }, row.left_out),
    remarks.length && html("p", { class: "remark" }, `${remarks.join(" ")} For a whole report of this row, give its values to ${sweep.set}.`),
  ]);
}

const sweepMarks = (n, tab = sweepChoice.tab) => [n === content.sweep.current && "current", content.sweep.tabs[tab].best[n] && "best"]
  .filter(Boolean).map((mark) => [" ", badge(mark)]);

// Until the reader has chosen a key, a row that has no firings for the drawn one moves to a key for which it has.
function chooseRow(n) {
  const counts = sweepDrawing()?.rows[n].keys.map((each) => each.firings) ?? [];
  const key = sweepChoice.keyIsChosen ? sweepChoice.key : Math.max(0, counts.findIndex(Boolean));
  Object.assign(sweepChoice, { row: n, key });
  showSweep();
}

const tabName = ({ rule }) => (rule === "(all)" ? "all rules" : rule);

function sweepTable(tab) {
  const { sweep } = content, { header, cells, verdict } = sweep.tabs[tab];
  const swept = header.filter((name) => name.startsWith("?")).length, firings = header.indexOf("firings");
  const countOf = (row) => Number(row[firings].replaceAll(",", "")), most = Math.max(1, ...cells.map(countOf));
  const side = (column) => (column < swept ? {} : { class: "figure" });
  const rows = cells.map((row, n) => {
    const bar = html("i", { class: "bar" });
    bar.style.width = `${Math.ceil((56 * countOf(row)) / most)}px`;
    const line = html("tr", { class: "linked", title: "Draw this row" }, row.map((text, column) =>
      html("td", side(column), column === firings && bar, html("span", {}, text), column === swept - 1 && sweepMarks(n, tab))));
    line.addEventListener("click", () => chooseRow(n));
    line.addEventListener("keydown", (event) => {
      const next = n + ({ ArrowDown: 1, ArrowUp: -1, Enter: 0, " ": 0 }[event.key] ?? NaN);
      if (!rows[next]) return;
      event.preventDefault();
      chooseRow(next);
      rows[next].focus();
    });
    return line;
  });
  return [
    html("h3", { class: "on-paper" }, tabName(sweep.tabs[tab])),
    html("div", { class: "scrolls" }, html("table", { "aria-label": "Sweep" },
      html("thead", {}, html("tr", {}, header.map((name, column) => html("th", side(column), name)))), html("tbody", {}, rows))),
    html("p", { class: "verdict" }, [verdict, tab === sweepChoice.tab && sweep.remark].filter(Boolean).join(" ")),
  ];
}

function drawSweepFigures() {
  const { tabs } = content.sweep;
  function chooseTab(tab) {
    Object.assign(sweepChoice, { tab, keyIsChosen: false });
    drawSweepFigures();
    chooseRow(sweepChoice.row);
    revealRow();
  }
  sweepFigures.replaceChildren();
  fill(sweepFigures, {}, [tabs.length > 1 && chips("Rules", tabs.map(tabName), sweepChoice.tab, chooseTab), sweepTable(sweepChoice.tab)]);
}

// Scrolls the table, and not the page, to the chosen row.
function revealRow() {
  const box = sweepFigures.querySelector(".scrolls"), line = box.querySelector('[aria-current="true"]');
  box.scrollTop = line.offsetTop - box.clientHeight / 2;
}

function drawSweep() {
  drawSweepFigures();
  queueMicrotask(() => (chooseRow(sweepChoice.row), revealRow())); // By then it is on the page.
  const onlyRule = content.sweep.tabs.length === 1 && `${content.sweep.tabs[0].rule} · `;
  return fill(section("Sweep", `${onlyRule || ""}choose a row to draw it`, html("div", { class: "box sweep" }, sweepFigures, sweepStage, sweepOthers)), { id: "sweep" }, []);
}
