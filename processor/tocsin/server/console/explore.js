// An index, an open group or the variables, under a live filter.

import { addressOf, option, remember } from "./address.js";
import { conditionOf, filter, whereOf } from "./filter.js";
import { unreadInputs } from "./inputs.js";
import { isNumber, quoted } from "./language.js";
import { button, heading, nothing, spell } from "./parts.js";
import { put } from "./redraw.js";
import { MOST_ROWS, liveTable } from "./tables.js";

const KINDS = { index: "index", groups: "open groups" };

export function explore({ app, signal }) {
  const relations = app.relations.filter(({ kind }) => !["alerts", "firings"].includes(kind));
  const relation = relations.find(({ name }) => name === option("from")) ?? relations[0];
  if (!relation) {
    const words = "Add INDEX latest ON a stream to the plan, and each key's latest record shows here.";
    return [heading("Explore"), html("div", { class: "box" }, nothing("The plan has no index, GROUP BY or variable", words))];
  }
  const number = relation.columns.find(({ type }) => isNumber(type));
  const example = number ? `${quoted(number.name)} > 10` : `${quoted(relation.columns[0].name)} IS NOT NULL`;
  const input = filter(signal, `Search, filter such as ${example}, or write a whole SELECT`, follow), shown = html("code");
  const isWhole = () => /^\s*select\s/i.test(input.value);
  const rows = liveTable({ columnsOf: (columns) => columns.map(columnOf), empty: () => nothing("No rows"), signal });
  const isDown = () => option("order") === "down";

  function columnOf({ name, type }) {
    const isSorted = option("sort") === name, arrow = isSorted ? (isDown() ? " ↓" : " ↑") : "";
    const sort = button(name + arrow, "bare sort", () => {
      const down = option("sort") === name ? !isDown() : type !== "STRING";
      remember({ from: relation.name, sort: name, order: down ? "down" : null });
      follow();
    });
    sort.dataset.id = name;
    const show = ({ [name]: value }) =>
      value === null ? html("span", { class: "about" }, "NULL") : type === "TIMESTAMP" ? plainTime(value) : spell(value);
    return [isWhole() || type.endsWith("]") ? name : sort, show, isNumber(type) ? "figure" : "clipped", name];
  }

  function follow() {
    // An old link may sort by a column that the plan no longer has.
    const sorted = relation.columns.find(({ name }) => name === option("sort"));
    const order = sorted ? `ORDER BY ${quoted(sorted.name)}${isDown() ? " DESC" : ""}` : "";
    const query = isWhole()
      ? input.value.replace(/[\s;]+$/, "")
      : `SELECT * FROM ${quoted(relation.name)}${whereOf(conditionOf(input.value, relation))}${order}`;
    put(shown, query.replace("\n)", ")"));
    rows.follow(isWhole() && /\blimit\s+\S+$/i.test(query) ? query : `${query}\nLIMIT ${MOST_ROWS}`);
  }
  follow();
  const choices = relations.map(({ name, kind }) =>
    html("a", { class: "chip", href: addressOf("explore", { from: name }), "aria-current": name === relation.name },
      name, KINDS[kind] && html("small", {}, KINDS[kind])));
  return [heading("Explore", html("div", { class: "chips" }, choices)), unreadInputs(signal), input, rows.node, html("p", { class: "remark" }, shown)];
}
