// Draws an answer of /api/explain: the verdict first, and then what it follows from.

import { openPanel } from "./address.js";
import { time } from "./clock.js";
import { badge, button, count, folded, pairs, part, sentence, spell } from "./parts.js";
import { table } from "./tables.js";

const truth = (value) => badge(spell(value), value === true ? "good" : value === false ? "bad" : "warn");
const shown = (value) => (typeof value === "string" ? plainTime(value) : spell(value ?? null));

export function explanation(found) {
  const { again, dead_letters: letters } = found, clauses = ["when", "until"];
  return [
    html("div", { class: "box padded verdict-box" },
      html("p", { class: "message" }, html("b", {}, `${sentence(found.outcome)}: `), `${plainTime(found.reason)}.`),
      html("p", { class: "about" }, pairs(found.key), html("code", {}, found.text), found.rule_version && ` (stored, version ${found.rule_version})`)),
    found.notes.length > 0 && html("ul", { class: "notes" }, found.notes.map((note) => html("li", {}, `${plainTime(note)}.`))),
    again && clauses.map((name) => condition(`${name.toUpperCase()}, as judged with no record`, again.time, again[name])),
    clauses.map((name) => condition(`${name.toUpperCase()}, on record ${found.index?.toLocaleString("en")}`, found.time, found[name])),
    found.filtered.map((stop) => condition(`The ${stop.clause} of ${stop.stream} kept out a record`, stop.time, stop.parts)),
    [["Windows", found.windows], ["Variables", found.variables]].map(([title, values]) =>
      Object.keys(values).length > 0 && [part(title), html("p", { class: "values" }, pairs(values))]),
    Object.entries(found.attempts).map(([sequence, { furthest, ended }]) =>
      [listing(`Open attempts at ${sequence}`, furthest), listing(`Attempts at ${sequence} that ended last`, ended)]),
    Object.entries(found.records).map(([stream, records]) => recordsOf(stream, records, found.key)),
    listing(`${count(letters.count, "dead letter")} of this key${letters.count > letters.nearest.length ? ": the nearest" : ""}`, letters.nearest),
    listing("Changes of the rule, by the wall clock", found.changes.map(({ time: at, change, version, actor }) => ({ time: at, change, version, actor }))),
    nearest([found.before, found.after].filter(Boolean)),
  ];
}

function condition(title, at, parts) {
  const columns = [
    ["Is", (each) => truth(each.value), "", ""],
    ["Part", (each) => html("code", { class: "indented" }, "  ".repeat(each.depth) + each.text), "", ""],
    ["Values", (each) => pairs(each.values), "values", ""],
  ];
  return parts.length > 0 && [part(title, html("span", { class: "about" }, time(at))), table(columns, parts)];
}

// It leaves out the fields that only repeat the key or the time.
function recordsOf(stream, records, key) {
  if (!records.length) return null;
  const names = Object.keys(records[0].record).filter((name) => !Object.hasOwn(key, name) && records.some((each) => each.record[name] !== each.time));
  const columns = [
    ["#", (each) => String(each.index), "figure"],
    ["Time (UTC)", (each) => plainTime(each.time), "", ""],
    ...names.map((name) => [name, (each) => folded(each.record[name]), "folds"]),
    ...("when" in records[0] ? [["WHEN", (each) => truth(each.when)]] : []),
  ];
  return [part(`Records of ${stream}`), table(columns, records)];
}

function listing(title, rows) {
  if (!rows.length) return null;
  return [part(title), table(Object.keys(rows[0]).map((name) => [sentence(name.replaceAll("_", " ")), (row) => shown(row[name])]), rows)];
}

// A rule that did fire may still have paged nobody, and its timeline says why.
function nearest(firings) {
  const columns = [
    ["Time (UTC)", (firing) => time(firing.time), "", ""],
    ["Status", (firing) => badge(firing.status), "", ""],
    ["", (firing) => button(firing.status === "fired" ? "Open" : "Who was told?", "bare link", () => openPanel("alert", firing.episode))],
  ];
  return firings.length > 0 && [part("Nearest firings"), table(columns, firings)];
}
