// Tables of alerts or firings, in which a row opens its panel.

import { openPanel } from "./address.js";
import { age } from "./clock.js";
import { whereOf } from "./filter.js";
import { HANDLING, handlingBadges } from "./handling.js";
import { badge, pairs, spell } from "./parts.js";
import { parse } from "./server.js";
import { URGENCY } from "./severity.js";
import { MOST_ROWS, liveTable } from "./tables.js";

export const FIELDS = "rule, stream, severity, message, id, dump, key, record";
const values = (row) => Object.entries(parse(row.record)).map(([name, value]) => `${name}=${spell(value)}`).join(", ");
export const ABOUT = [
  ["Rule", (row) => html("b", {}, row.rule), "", ""],
  ["Key", (row) => pairs(parse(row.key)), "clipped", ""],
  ["Message", (row) => html("span", { class: "gist" }, row.reason ?? row.message ?? values(row)), "wide", ""],
];
export const DUMP = ["", (row) => row.dump && html("span", { class: "link" }, "dump"), "figure"];

export const ALERTS = {
  columns: [
    ["Severity", (row) => badge(row.severity), "", ""],
    ...ABOUT,
    ["", (row) => handlingBadges(row), "badges"],
    ["Open for", (row) => age(row.since), "figure"],
    DUMP,
  ],
  queryOf: (where) => `SELECT since, ${FIELDS}, ${HANDLING} FROM "@alerts"${where}ORDER BY ${URGENCY}, since DESC`,
};

// A table of the rows that meet the conditions which `follow` was last given.
export function rowsOf({ columns, queryOf }, signal, empty) {
  const rows = liveTable({ columnsOf: () => columns, empty, open: (row) => openPanel("alert", row.episode ?? row.id), signal });
  return { ...rows, follow: (...conditions) => rows.follow(`${queryOf(whereOf(...conditions))} LIMIT ${MOST_ROWS}`) };
}

export function alertsWhere(condition, signal) {
  const rows = rowsOf(ALERTS, signal, () => null);
  rows.follow(condition);
  return rows.node;
}
