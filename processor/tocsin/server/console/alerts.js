// Open alerts, and the latest firings.

import { addressWith, openPanel, option } from "./address.js";
import { ABOUT, ALERTS, DUMP, FIELDS, rowsOf } from "./alert-rows.js";
import { time } from "./clock.js";
import { conditionOf, filter } from "./filter.js";
import { groupList } from "./groups.js";
import { unreadInputs } from "./inputs.js";
import { literal } from "./language.js";
import { badge, button, heading, nothing, on } from "./parts.js";
import { put } from "./redraw.js";
import { watch } from "./server.js";
import { LEVELS, URGENCY } from "./severity.js";

// A search looks at the text that a row shows. An id or a dump's path would match nearly any number.
function searchedIn({ columns }) {
  const unseen = ["id", "episode", "stream", "dump", "key", "record", "message", "silenced_by", "in_group"];
  return [...columns.filter(({ name }) => !unseen.includes(name)), { type: "STRING", expression: "COALESCE(message, record)" }];
}

const ofChosenRule = () => option("rule") && `rule = ${literal(option("rule"))}`;

// `onChange` gets the filter's condition, now and after each edit.
function search({ app, signal }, kind, example, onChange) {
  const relation = app.relations.find((relation) => relation.kind === kind);
  const changed = () => onChange(conditionOf(input.value, relation, searchedIn(relation)));
  const input = filter(signal, `Search, or filter such as ${example}`, changed);
  changed();
  return [unreadInputs(signal), input];
}

// Somebody who was paged has the id from the notice, which may be that of a group, or of an alert that has ended.
function orNoMatch(empty) {
  const text = option("where")?.trim().toLowerCase();
  if (!text && !option("rule")) return empty;
  const isId = /^[0-9a-f]{6,32}$/.test(text ?? "");
  return nothing("Nothing matches the filter", isId && button("Open the alert with this id", "bare link", () => openPanel("alert", text)));
}

// The chosen rule keeps its chip when its alerts have ended, since the chip is the way back to all rules.
function tallies({ signal }) {
  const node = html("div", { class: "chips" }), chosen = option("rule");
  const query = `SELECT rule, severity, COUNT(*) AS n FROM "@alerts" GROUP BY rule, severity ORDER BY ${URGENCY}, n DESC LIMIT 12`;

  function chip({ rule, severity, n }) {
    const address = () => addressWith({ rule: rule === chosen ? null : rule, alert: null });
    const link = html("a", { href: address(), class: "chip", "aria-current": rule === chosen, "data-id": `${rule} ${severity}` },
      html("i", { class: `dot level-${LEVELS.indexOf(severity)}` }), rule, html("b", {}, n?.toLocaleString("en")));
    return on(link, "click", () => (link.href = address()));  // The filter may have changed since.
  }
  watch(query, signal, {
    onAnswer({ rows }) {
      const all = [...rows.values()];
      put(node, all.map(chip), chosen && !all.some(({ rule }) => rule === chosen) && chip({ rule: chosen }));
    },
  });
  return node;
}

// A filter looks at every alert, so it takes the groups apart.
export function alerts(context) {
  let groupCount = null;

  // No good news is told before the groups are known.
  function empty() {
    if (groupCount === 0 || groups.hidden) return orNoMatch(nothing("No open alerts", "One shows here as soon as it is committed."));
    return groupCount && html("p", { class: "more alone" }, "No other alerts are open.");
  }

  function onCount(number) {
    groupCount = number;
    rows.redraw();
  }
  const rows = rowsOf(ALERTS, context.signal, empty), groups = groupList(context, { condition: ofChosenRule(), onCount });
  const input = search(context, "alerts", "severity = 'critical'", (condition) => {
    groups.hidden = Boolean(condition);
    rows.follow(ofChosenRule(), condition || "grouped_by IS NULL");
  });
  return [heading("Open alerts", tallies(context)), input, groups, rows.node];
}

export function firings(context) {
  const order = "date_trunc('second', committed) DESC, time DESC, status DESC";
  const rows = rowsOf({
    columns: [["Time (UTC)", (row) => time(row.time), "", ""], ["Status", (row) => badge(row.status), "", ""], ...ABOUT, DUMP],
    queryOf: (where) => `SELECT time, status, reason, episode, ${FIELDS} FROM "@firings"${where}ORDER BY ${order}`,
  }, context.signal, () => orNoMatch(nothing("Nothing has fired yet")));
  const input = search(context, "firings", "status != 'resolved'", (condition) => rows.follow(ofChosenRule(), condition));
  return [heading("Firings", html("span", { class: "about" }, "the latest 1,000, the last committed first")), input, rows.node];
}
