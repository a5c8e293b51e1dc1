// The tables. A long one starts with its first rows, since thousands take a while to lay out.

const TEXT_COLUMNS = ["rule", "sink", "plan", "key", "time", "change", "how", "incident", "until", "outcome", "by", "note", "for"];
const ROWS_AT_FIRST = 200, ROWS_IN_SIGHT = 12, LONG_CELL = 32, MANY_COLUMNS = 10;
// Each of these functions draws the rest of one table's rows.
const unfinishedTables = new Set();

function drawTable({ title, header, rows, links, more }) {
  const side = (column) => (TEXT_COLUMNS.includes(header[column]) ? "" : "figure");
  const cell = (text, column) =>
    ["change", "outcome"].includes(header[column]) ? badge(text) : header[column] === "key" ? text : plainTime(text);
  const drawRows = (first, stop) => rows.slice(first, stop).map((row, n) => {
    const line = html("tr", {}, row.map((text, column) =>
      html("td", { class: text.length > LONG_CELL ? "long" : side(column) }, cell(text, column))));
    const link = links[first + n];
    if (Number.isInteger(link)) {
      const open = () => (show(link), stage.scrollIntoView({ block: "center" }));
      fill(line, { class: "linked", tabindex: 0, title: "Show its chart" }, []);
      line.addEventListener("click", open);
      line.addEventListener("keydown", (event) => event.key === "Enter" && open());
    }
    return line;
  });
  const body = html("tbody", {}, drawRows(0, ROWS_AT_FIRST)), count = `${rows.length.toLocaleString("en")} rows`;
  const button = rows.length > ROWS_AT_FIRST && html("button", { type: "button", class: "show-all" }, `Show all ${count}`);
  function showAll() {
    body.append(...drawRows(ROWS_AT_FIRST));
    button.remove();
    unfinishedTables.delete(showAll);
  }
  if (button) {
    button.addEventListener("click", showAll);
    unfinishedTables.add(showAll);
  }
  const head = html("tr", {}, header.map((name, column) =>
    html("th", { class: `${side(column)}${name.includes(" ") ? " words" : ""}` }, name)));
  const table = html("table", { "aria-label": title, class: header.length > MANY_COLUMNS ? "tight" : "" }, html("thead", {}, head), body);
  return section(title, more || (rows.length > ROWS_IN_SIGHT && count), html("div", { class: "box scrolls" }, table), button);
}
