// The tables.

const TEXT_COLUMNS = ["rule", "sink", "plan", "key", "time", "change", "how", "incident", "until", "outcome", "by", "note"];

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
