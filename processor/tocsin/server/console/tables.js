// Tables. A column is a title, a function that shows a row's value, and optionally a class and a label for phones.

import { on, trouble } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { watch } from "./server.js";

export const MOST_ROWS = 300;

const headOf = (columns) => html("tr", {}, columns.map(([title, , kind]) => html("th", { class: kind ?? "" }, title)));

// On a phone a row becomes a card, in which each value stands after its label.
const rowOf = (columns, row) => html("tr", {}, columns.map(([title, show, kind, label = title]) =>
  html("td", { class: kind ?? "", "data-label": label }, show(row))));

export const table = (columns, rows) =>
  html("div", { class: "box sheet" }, html("table", {}, html("thead", {}, headOf(columns)), html("tbody", {}, rows.map((row) => rowOf(columns, row)))));

// A table that is drawn again and again. `show` takes pairs of an id and a row, and what to say under them.
// With `open`, a click or Enter on a row calls that.
export function changingTable(columns, open) {
  const head = html("thead", {}, headOf(columns)), body = html("tbody"), note = html("div");
  const node = html("div", { class: "box sheet" }, html("table", {}, head, body), note);
  let isFirst = true;

  const showRows = keyedList(body, (row) => {
    const line = rowOf(columns, row);
    if (!isFirst) line.classList.add("changed");
    if (!open) return line;
    line.classList.add("opens");
    line.tabIndex = 0;
    on(line, "keydown", (event) => {
      if (event.key !== "Enter" || event.target !== line) return;
      event.preventDefault();
      open(row);
    });
    return on(line, "click", (event) => getSelection().isCollapsed && !event.target.closest("a, button") && open(row));
  });

  function show(entries, ...under) {
    showRows(entries, { anew: isFirst });
    put(note, under);
    isFirst = false;
  }

  function setColumns(others) {
    [columns, isFirst] = [others, true];
    put(head, headOf(columns));
  }
  return { node, show, setColumns };
}

// A table that follows a query. Call `redraw` when `empty` would say something else.
export function liveTable({ columnsOf, empty, open, signal }) {
  const sheet = changingTable([], open), mistake = html("div");
  let current, rows;

  function redraw() {
    if (!rows) return;
    const more = rows.size === MOST_ROWS && html("p", { class: "more" }, `The first ${MOST_ROWS}. Filter to see others.`);
    sheet.show(rows, rows.size === 0 ? empty() : more);
  }

  function onAnswer(answer) {
    if (answer.isSnapshot) sheet.setColumns(columnsOf(answer.columns));
    rows = answer.rows;
    redraw();
    put(mistake);
    sheet.node.classList.remove("stale");
  }

  function onWrong(message) {
    const [first, ...rest] = message.replace(/(^|: )query:\d+:\d+: /, "$1").split("\n");
    put(mistake, trouble([first, rest.at(-1)?.match(/^ +hint: (.*)/)?.[1]].filter(Boolean).join(": ")));
    sheet.node.classList.add("stale");
  }

  function follow(query) {
    current?.abort();
    current = new AbortController();
    watch(query, AbortSignal.any([signal, current.signal]), { onAnswer, onWrong, onLost: () => sheet.node.classList.add("stale") });
  }
  return { node: [mistake, sheet.node], follow, redraw };
}
