// Open alerts, and the latest firings.

import { openFiring } from "./firing.js";
import { MOST_ROWS, age, badge, filter, heading, liveTable, nothing, pairs, put, spell, time, whereOf } from "./parts.js";
import { call, parse, repeat, watch } from "./server.js";

const FIELDS = "rule, stream, severity, message, id, dump, key, record";
const LEVELS = ["critical", "error", "warning", "info"];
const URGENCY = `CASE severity ${LEVELS.map((level, n) => `WHEN '${level}' THEN ${n}`).join(" ")} END`;
const values = (row) => Object.entries(parse(row.record)).map(([name, value]) => `${name}=${spell(value)}`).join(", ");
const ABOUT = [
  ["Rule", (row) => html("b", {}, row.rule)],
  ["Key", (row) => pairs(parse(row.key)), "clipped"],
  ["Message", (row) => row.reason ?? row.message ?? values(row), "wide"],
];
const DUMP = ["", (row) => row.dump && html("span", { class: "link" }, "dump"), "figure"];

function list(context, columns, queryOf, example, empty) {
  const follow = () => rows.follow(`${queryOf(whereOf(input))} LIMIT ${MOST_ROWS}`);
  const input = filter(context, `Filter, such as ${example}`, follow);
  const rows = liveTable({
    columnsOf: () => columns,
    empty: () => (input.value.trim() ? nothing("Nothing matches the filter") : empty),
    open: (row) => openFiring(row, context),
    signal: context.signal,
  });
  follow();
  return [input, rows.node];
}

function tallies(context) {
  const node = html("div", { class: "chips" });
  const query = `SELECT rule, severity, COUNT(*) AS n FROM "@alerts" GROUP BY rule, severity ORDER BY ${URGENCY}, n DESC LIMIT 12`;
  watch(query, context.signal, {
    onAnswer: ({ rows }) => put(node, [...rows.values()].map(({ rule, severity, n }) => {
      const where = `rule = '${rule.replaceAll("'", "''")}'`, chosen = context.options.get("where") === where;
      const href = chosen ? "#alerts" : `#alerts?${new URLSearchParams({ where })}`;
      return html("a", { href, class: "chip", "aria-current": chosen }, html("i", { class: `dot level-${LEVELS.indexOf(severity)}` }), rule,
        html("b", {}, n.toLocaleString("en")));
    })),
  });
  return node;
}

export function alerts(context) {
  let muted = {};
  const mark = (node) => put(node, muted[node.dataset.alert] && badge("silenced"));
  const silenced = ["", (row) => mark(html("span", { "data-alert": row.id }))];
  repeat(5, context.signal, async () => {
    muted = await call("silences/muted").catch(() => ({}));
    document.querySelectorAll("[data-alert]").forEach(mark);
  });
  const columns = [["Severity", (row) => badge(row.severity)], ...ABOUT, silenced, ["Open for", (row) => age(row.since), "figure"], DUMP];
  const queryOf = (where) => `SELECT since AS time, since, ${FIELDS} FROM "@alerts"${where}ORDER BY ${URGENCY}, since DESC`;
  const quiet = nothing("No open alerts", "One shows here as soon as it is committed.");
  return [heading("Open alerts", tallies(context)), list(context, columns, queryOf, "severity = 'critical' AND message LIKE '%disk%'", quiet)];
}

export function firings(context) {
  const columns = [["Time (UTC)", (row) => time(row.time)], ["Status", (row) => badge(row.status)], ...ABOUT, DUMP];
  const queryOf = (where) => `SELECT time, status, reason, ${FIELDS} FROM "@firings"${where}ORDER BY date_trunc('second', committed) DESC, time DESC, status DESC`;
  const quiet = nothing("Nothing has fired yet");
  return [
    heading("Firings", html("span", { class: "about" }, "the latest 1,000, the last committed first")),
    list(context, columns, queryOf, "status != 'resolved'", quiet),
  ];
}
