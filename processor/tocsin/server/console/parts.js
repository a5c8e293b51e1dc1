// What the pages are made of. Every value becomes a text node, by `html` of chart.js, and never markup.

import { put } from "./redraw.js";

const TONES = {
  critical: "bad", error: "bad", warning: "warn", info: "new", firing: "bad", updated: "warn", fired: "new", resolved: "good",
  install: "good", update: "new", archive: "old",
};

export const on = (node, event, handle) => (node.addEventListener(event, handle), node);
export const button = (label, kind, click) => on(html("button", { type: "button", class: `button ${kind}` }, label), "click", click);
export const badge = (text, tone = Object.hasOwn(TONES, text) ? TONES[text] : "old") => text && html("span", { class: `badge ${tone}` }, text);
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const trouble = (text) => html("p", { class: "trouble", role: "alert" }, sentence(text));
export const nothing = (title, words) => html("div", { class: "nothing" }, html("b", {}, title), words && html("span", {}, words));
export const heading = (title, ...beside) => html("div", { class: "title" }, html("h1", {}, title), beside);
export const part = (title, ...beside) => html("div", { class: "title part" }, html("h2", {}, title), beside);
export const field = (label, input) => html("label", { class: "field" }, html("span", {}, label), input);

export function spell(value) {
  if (value === null) return "NULL";
  if (Array.isArray(value)) return `[${value.map(spell).join(", ")}]`;
  if (typeof value === "object") return `{${Object.entries(value).map(([key, item]) => `${key}: ${spell(item)}`).join(", ")}}`;
  return String(value);
}

export const folded = (value) => foldedText(value === null ? null : spell(value));

export const pairs = (values) => Object.entries(values).map(([name, value]) =>
  html("span", { class: "pair" }, html("span", {}, name), folded(value)));

// Returns a handler for errors, which shows one in `node` until it is given null.
export const showingTrouble = (node) => (error) => {
  const [mistake] = error?.mistakes ?? [];
  const text = mistake ? [mistake.message, mistake.hint].filter(Boolean).join(": ") : error?.message;
  if (node.textContent !== (text ? sentence(text) : "")) put(node, text && trouble(text));
};
