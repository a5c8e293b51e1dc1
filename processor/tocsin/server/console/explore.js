// An index, an open group or the variables, under a live filter.

import { MOST_ROWS, button, filter, heading, liveTable, nothing, put, spell, whereOf } from "./parts.js";
import { quoted } from "./server.js";

const NUMBER = /^(BYTE|INTEGER|UINT|BIGINT|RATIONAL|DECIMAL|FLOAT|DOUBLE)$/;
const KINDS = { index: "index", groups: "open groups" };

export function explore(context) {
  const relations = context.app.relations.filter(({ kind }) => !["alerts", "firings"].includes(kind));
  const relation = relations.find(({ name }) => name === context.options.get("from")) ?? relations[0];
  if (!relation) {
    const words = "Add INDEX latest ON a stream to the plan, and each key's latest record shows here.";
    return [heading("Explore"), html("div", { class: "box" }, nothing("The plan has no index, GROUP BY or variable", words))];
  }
  const number = relation.columns.find(({ type }) => NUMBER.test(type));
  const example = number ? `${quoted(number.name)} > 10` : `${quoted(relation.columns[0].name)} IS NOT NULL`;
  const input = filter(context, `Filter, such as ${example}, or write a whole SELECT`, follow), shown = html("code");
  const isWhole = () => /^\s*select\b/i.test(input.value);
  const rows = liveTable({ columnsOf: (columns) => columns.map(columnOf), empty: () => nothing("No rows"), signal: context.signal });
  let sort = null;

  function columnOf({ name, type }) {
    const arrow = sort?.name === name ? (sort.down ? " ↓" : " ↑") : "";
    const resort = () => ((sort = { name, down: sort?.name === name ? !sort.down : type !== "STRING" }), follow());
    const show = ({ [name]: value }) =>
      value === null ? html("span", { class: "about" }, "NULL") : type === "TIMESTAMP" ? plainTime(value) : spell(value);
    return [isWhole() || type.endsWith("]") ? name : button(name + arrow, "bare", resort), show, NUMBER.test(type) ? "figure" : "clipped"];
  }

  function follow() {
    const order = sort ? `ORDER BY ${quoted(sort.name)}${sort.down ? " DESC" : ""}` : "";
    const query = isWhole() ? input.value.replace(/[\s;]+$/, "") : `SELECT * FROM ${quoted(relation.name)}${whereOf(input)}${order}`;
    put(shown, query);
    rows.follow(isWhole() && /\blimit\s+\S+$/i.test(query) ? query : `${query}\nLIMIT ${MOST_ROWS}`);
  }
  follow();
  const choices = relations.map(({ name, kind }) =>
    html("a", { class: "chip", href: `#explore?${new URLSearchParams({ from: name })}`, "aria-current": name === relation.name },
      name, KINDS[kind] && html("small", {}, KINDS[kind])));
  return [heading("Explore", html("div", { class: "chips" }, choices)), input, rows.node, html("p", { class: "remark" }, shown)];
}
