// The list of stored rules and the plan's own, beside the one that is chosen.

import { addressOf, option } from "./address.js";
import { badge, heading, part, showingTrouble } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { poll } from "./server.js";
import { storedRule } from "./stored-rule.js";

export function rules(context) {
  const { app, signal } = context, name = option("rule");
  const failure = html("div"), warming = html("p", { class: "about", hidden: "" });
  const list = html("div", { class: "list" }), stage = html("div", { class: "stage" });
  const showList = keyedList(list, ([title, items]) => html("div", {}, html("h3", {}, title), items.map((each) => item(each, name))));
  const fixed = app.rules.filter(({ rule }) => rule === name);
  let chosen;

  function onAnswer(stored) {
    showList(groupsOf(stored, app).map((group) => [group[0], group]));
    if (fixed.length) return;
    if (chosen) return chosen.update(stored);
    chosen = storedRule(context, name, stored, refresh);
    put(stage, chosen.node);
  }
  showList(groupsOf([], app).map((group) => [group[0], group]));
  put(stage, fixed.length ? planRule(fixed, app) : html("p", { class: "about" }, "Asking Kafka…"));
  const refresh = poll("rules", 5, signal, onAnswer, showingTrouble(failure));
  poll("status", 3, signal, ({ warming: waiting }) => {
    warming.hidden = !waiting?.length;
    put(warming, badge("warming", "warn"), ` Records are judged once these are warm: ${(waiting ?? []).join(", ")}.`);
  });
  const add = html("span", { class: "actions" }, html("a", { class: "button", href: "#rules" }, "New rule"));
  return [heading("Rules", add), warming, failure, html("div", { class: "box explorer" }, list, stage)];
}

function groupsOf(stored, app) {
  const brief = ({ rule, version, text }) => ({ rule, version, text: text.replace(/^\s*rule\s+\S+\s+/i, "") });
  return [
    ["Stored", stored.filter(({ change }) => change !== "archive").map(brief)],
    ["In the plan", app.rules.map(({ rule, stream, condition }) => ({ rule, text: `ON ${stream} ${condition}` }))],
    ["Archived", stored.filter(({ change }) => change === "archive").map(brief)],
  ].filter(([, items]) => items.length);
}

const item = ({ rule, version, text }, chosen) => html("a", { href: addressOf("rules", { rule }), "aria-current": rule === chosen },
  html("span", { class: "first" }, html("span", {}, rule), version && badge(`v${version}`)), html("span", { class: "second" }, text));

function planRule(same, app) {
  return [
    html("div", { class: "title" }, html("h2", {}, same[0].rule), html("span", { class: "about" }, "is part of the plan, and changes with a deployment")),
    same.map((rule) => html("pre", { class: "text" }, `ON ${rule.stream} ${rule.condition} DO ${rule.actions.join(", ")}`)),
    part("The plan"), html("pre", { class: "text" }, app.plan.trim()),
  ];
}
