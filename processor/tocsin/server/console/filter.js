// The box over a list. Plain text searches the rows, and anything with a comparison in it is a query's WHERE.

import { option, remember } from "./address.js";
import { isNumber, literal, quoted } from "./language.js";
import { on } from "./parts.js";

const COMPARES = /[=<>]|\bIS\s+(NOT\s+)?NULL\b|\bIN\s*[(?]|\bI?LIKE\s*['?]|\bBETWEEN\s.*\sAND\s|\w\(.*\)/i;
const LOGIC = /^(AND|OR|NOT|TRUE|FALSE)$/i;
// A text, a comment, a quoted name, or a word that is neither a function nor a part of something longer.
const TOKEN = /'[^']*'|--.*|"([^"]*)"|(?<![\w.?])([a-z_]\w*)(?![\w(])/gi;

// Its text lives in the address, and `/` goes to it.
export function filter(signal, placeholder, onChange) {
  const help = 'Words search. A comparison is a condition. "Double quotes" search for the very text.';
  const input = html("input", { type: "search", class: "filter", placeholder, title: help, "aria-label": "Filter", spellcheck: "false", autocapitalize: "off" });
  input.value = option("where") ?? "";
  let timer;
  signal.addEventListener("abort", () => clearTimeout(timer));

  function apply() {
    clearTimeout(timer);
    remember({ where: input.value });
    onChange();
  }
  on(input, "keydown", (event) => event.key === "Enter" && apply());
  return on(input, "input", () => {
    clearTimeout(timer);
    timer = setTimeout(apply, 300);
  });
}

// Returns the condition that the text stands for, or "" for none. `searched` are the columns that a search looks at.
export function conditionOf(text, relation, searched = relation.columns) {
  text = text.trim();
  if (!text) return "";
  if (isCondition(text, relation)) return `(${withKeyNames(text, relation)}\n)`;
  const words = [...text.matchAll(/"([^"]+)"|\S+/g)].map(([word, phrase]) => phrase ?? word);
  return words.map((word) => `(${searched.map((column) => finding(word, column)).filter(Boolean).join(" OR ") || "FALSE"})`).join(" AND ");
}

export function whereOf(...conditions) {
  const all = conditions.filter(Boolean).join(" AND ");
  return all ? ` WHERE ${all} ` : " ";
}

// A BOOLEAN field needs no comparison, as in `NOT running`.
function isCondition(text, { columns }) {
  const isTruth = (word) => LOGIC.test(word) || columns.some(({ name, type }) => type === "BOOLEAN" && quoted(name) === word);
  return COMPARES.test(text.replace(/"[^"]*"/g, "")) || text.match(/"[^"]*"|[^\s()]+/g)?.every(isTruth);
}

// A key's field has the name that it has in the plan and in a silence, even where a query calls it key_id or the like.
function withKeyNames(text, { key_names: names = {} }) {
  return text.replace(TOKEN, (token, inQuotes, word) => (Object.hasOwn(names, inQuotes ?? word ?? "") ? quoted(names[inQuotes ?? word]) : token));
}

// A column may give the `expression` to search, in place of its name.
function finding(word, { name, type, masked, expression = quoted(name) }) {
  if (masked) return type === "STRING" && word.startsWith("masked-") && `${expression} = ${literal(word)}`;
  if (type === "STRING") return `contains(lower(${expression}), lower(${literal(word)}))`;
  if (/^(BYTE|INTEGER|UINT|BIGINT)$/.test(type)) return /^-?\d+$/.test(word) && `contains(to_string(${expression}), ${literal(word)})`;
  return isNumber(type) && /^-?\d{1,15}(\.\d{1,15})?$/.test(word) && `${expression} = ${word}`;
}
