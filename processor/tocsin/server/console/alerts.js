// Open alerts, and the latest firings.

import { addressWith, openPanel, option } from "./address.js";
import { age, time } from "./clock.js";
import { conditionOf, filter, whereOf } from "./filter.js";
import { unreadInputs } from "./inputs.js";
import { literal } from "./language.js";
import { badge, heading, nothing, on, pairs, spell } from "./parts.js";
import { put } from "./redraw.js";
import { parse, poll, watch } from "./server.js";
import { MOST_ROWS, liveTable } from "./tables.js";

const FIELDS = "rule, stream, severity, message, id, dump, key, record";
const LEVELS = ["critical", "error", "warning", "info"];
const URGENCY = `CASE severity ${LEVELS.map((level, n) => `WHEN '${level}' THEN ${n}`).join(" ")} END`;
const values = (row) => Object.entries(parse(row.record)).map(([name, value]) => `${name}=${spell(value)}`).join(", ");
const ABOUT = [
  ["Rule", (row) => html("b", {}, row.rule), "", ""],
  ["Key", (row) => pairs(parse(row.key)), "clipped", ""],
  ["Message", (row) => row.reason ?? row.message ?? values(row), "wide", ""],
];
const DUMP = ["", (row) => row.dump && html("span", { class: "link" }, "dump"), "figure"];

// A search looks at the text that a row shows. An id or a dump's path would match nearly any number.
function searchedIn({ columns }) {
  const unseen = ["id", "episode", "stream", "dump", "key", "record", "message"];
  return [...columns.filter(({ name }) => !unseen.includes(name)), { type: "STRING", expression: "COALESCE(message, record)" }];
}

function list({ app, signal }, { kind, columns, queryOf, example, empty, extend }) {
  const relation = app.relations.find((relation) => relation.kind === kind);
  const ofRule = option("rule") && `rule = ${literal(option("rule"))}`;
  const follow = () => rows.follow(`${queryOf(whereOf(ofRule, conditionOf(input.value, relation, searchedIn(relation))))} LIMIT ${MOST_ROWS}`);
  const input = filter(signal, `Search, or filter such as ${example}`, follow);
  const rows = liveTable({
    columnsOf: () => columns,
    empty: () => (input.value.trim() || ofRule ? nothing("Nothing matches the filter") : empty),
    open: (row) => openPanel("alert", row.episode ?? row.id),
    extend,
    signal,
  });
  follow();
  return { node: [unreadInputs(signal), input, rows.node], redraw: rows.redraw };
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

export function alerts(context) {
  let muted = {};
  const rows = list(context, {
    kind: "alerts",
    columns: [
      ["Severity", (row) => badge(row.severity), "", ""],
      ...ABOUT,
      ["", (row) => row.isSilenced && badge("silenced")],
      ["Open for", (row) => age(row.since), "figure"],
      DUMP,
    ],
    queryOf: (where) => `SELECT since, ${FIELDS} FROM "@alerts"${where}ORDER BY ${URGENCY}, since DESC`,
    example: "severity = 'critical'",
    empty: nothing("No open alerts", "One shows here as soon as it is committed."),
    extend: (row) => ({ ...row, isSilenced: row.id in muted }),
  });
  poll("silences/muted", 3, context.signal, (answer) => {
    muted = answer;
    rows.redraw();
  });
  return [heading("Open alerts", tallies(context)), rows.node];
}

export function firings(context) {
  const order = "date_trunc('second', committed) DESC, time DESC, status DESC";
  const rows = list(context, {
    kind: "firings",
    columns: [["Time (UTC)", (row) => time(row.time), "", ""], ["Status", (row) => badge(row.status), "", ""], ...ABOUT, DUMP],
    queryOf: (where) => `SELECT time, status, reason, episode, ${FIELDS} FROM "@firings"${where}ORDER BY ${order}`,
    example: "status != 'resolved'",
    empty: nothing("Nothing has fired yet"),
  });
  return [heading("Firings", html("span", { class: "about" }, "the latest 1,000, the last committed first")), rows.node];
}
