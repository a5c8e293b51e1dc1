// What the pages are made of. Every value becomes a text node, by `html` of chart.js, and never markup.

import { watch } from "./server.js";

export const MOST_ROWS = 300;
const TONES = {
  critical: "bad", error: "bad", warning: "warn", info: "new", firing: "bad", fired: "new", resolved: "good",
  install: "good", update: "new", archive: "old",
};

export const on = (node, event, handle) => (node.addEventListener(event, handle), node);
export const button = (label, kind, click) => on(html("button", { type: "button", class: `button ${kind}` }, label), "click", click);
export const badge = (text, tone = Object.hasOwn(TONES, text) ? TONES[text] : "old") => text && html("span", { class: `badge ${tone}` }, text);
export const put = (node, ...children) => (node.replaceChildren(), fill(node, {}, children));
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const trouble = (text) => html("p", { class: "trouble", role: "alert" }, sentence(text));
export const nothing = (title, words) => html("div", { class: "nothing" }, html("b", {}, title), words && html("span", {}, words));
export const heading = (title, ...beside) => html("div", { class: "title" }, html("h1", {}, title), beside);
export const field = (label, input) => html("label", { class: "field" }, html("span", {}, label), input);
export const time = (text) => html("span", { title: text }, plainTime(text.replace(/\.\d+/, "")));

export function spell(value) {
  if (value === null) return "NULL";
  if (Array.isArray(value)) return `[${value.map(spell).join(", ")}]`;
  if (typeof value === "object") return `{${Object.entries(value).map(([key, item]) => `${key}: ${spell(item)}`).join(", ")}}`;
  return typeof value === "number" && !Number.isInteger(value) ? String(Number(value.toPrecision(13))) : String(value);
}

export const pairs = (values) => Object.entries(values).map(([name, value]) =>
  html("span", { class: "pair" }, html("span", {}, name), spell(value)));

export function duration(milliseconds) {
  const units = [["d", DAY], ["h", HOUR], ["m", MINUTE], ["s", SECOND]];
  const n = units.findIndex(([, size]) => milliseconds >= size);
  if (n < 0) return "0s";
  const [[name, size], next] = units.slice(n), rest = n < 2 && Math.floor((milliseconds % size) / next[1]);
  return `${Math.floor(milliseconds / size)}${name}${rest ? ` ${rest}${next[0]}` : ""}`;
}

// How long ago, or how long until. It keeps ticking.
export function age(text) {
  return html("time", { datetime: text, title: plainTime(text) }, duration(Math.abs(Date.now() - Date.parse(text))));
}
setInterval(() => {
  for (const node of document.querySelectorAll("time")) node.textContent = age(node.dateTime).textContent;
}, 1000);

export function actorInput() {
  const input = html("input", { name: "actor", placeholder: "For the history", autocomplete: "name" });
  input.value = localStorage.getItem("tocsin-actor") ?? "";
  return on(input, "input", () => localStorage.setItem("tocsin-actor", input.value));
}
export const actor = () => localStorage.getItem("tocsin-actor")?.trim() || "console";

// A column is a title, what to show of a row, and a class.
export const headOf = (columns) => html("tr", {}, columns.map(([title, , kind]) => html("th", { class: kind ?? "" }, title)));
export const rowOf = (columns, row) => html("tr", {}, columns.map(([, show, kind]) => html("td", { class: kind ?? "" }, show(row))));
export const table = (columns, rows) =>
  html("div", { class: "box sheet" }, html("table", {}, html("thead", {}, headOf(columns)), html("tbody", {}, rows.map((row) => rowOf(columns, row)))));

// A table that follows a query. Rows that haven't changed are left alone, so their text can be selected.
export function liveTable({ columnsOf, empty, open, signal }) {
  const head = html("thead"), body = html("tbody"), note = html("div"), mistake = html("div");
  const sheet = html("div", { class: "box sheet" }, html("table", {}, head, body), note);
  let current, drawn = new Map(), columns;

  function lineOf(row, isNew) {
    const line = rowOf(columns, row);
    if (isNew) line.classList.add("changed");
    if (!open) return line;
    line.classList.add("opens");
    line.tabIndex = 0;
    on(line, "keydown", (event) => event.key === "Enter" && (event.preventDefault(), open(row)));
    return on(line, "click", () => getSelection().isCollapsed && open(row));
  }

  function onAnswer(answer) {
    if (answer.isSnapshot) put(head, headOf((columns = columnsOf(answer.columns))));
    const before = answer.isSnapshot ? new Map() : drawn;
    drawn = new Map([...answer.rows].map(([id, row]) =>
      [id, before.get(id)?.row === row ? before.get(id) : { row, line: lineOf(row, !answer.isSnapshot) }]));
    const lines = new Set([...drawn.values()].map(({ line }) => line));
    for (const line of [...body.children]) if (!lines.has(line)) line.remove();
    [...lines].forEach((line, n) => body.children[n] === line || body.insertBefore(line, body.children[n] ?? null));
    put(note, lines.size === 0 ? empty() : lines.size === MOST_ROWS && html("p", { class: "more" }, `The first ${MOST_ROWS}. Filter to see others.`));
    put(mistake);
    sheet.classList.remove("stale");
  }

  function onWrong(message) {
    const [first, ...rest] = message.replace(/(^|: )query:\d+:\d+: /, "$1").split("\n");
    put(mistake, trouble([first, rest.at(-1)?.match(/^ +hint: (.*)/)?.[1]].filter(Boolean).join(": ")));
    sheet.classList.add("stale");
  }

  function follow(query) {
    current?.abort();
    current = new AbortController();
    watch(query, AbortSignal.any([signal, current.signal]), { onAnswer, onWrong, onLost: () => sheet.classList.add("stale") });
  }
  return { node: [mistake, sheet], follow };
}

// Its text lives in the address, so that a view can be shared. `/` goes to it.
export function filter(context, placeholder, onChange) {
  const input = html("input", { type: "search", class: "filter", placeholder, "aria-label": "Filter", spellcheck: "false" });
  input.value = context.options.get("where") ?? "";
  let timer;
  return on(input, "input", () => {
    clearTimeout(timer);
    timer = setTimeout(() => context.signal.aborted || (context.remember("where", input.value), onChange()), 300);
  });
}
export const whereOf = (input) => (input.value.trim() ? ` WHERE ${input.value.trim()}\n` : " ");
