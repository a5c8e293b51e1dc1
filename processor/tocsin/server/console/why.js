// The page that asks why a rule fired for a key at a time, or why not.

import { signInTo } from "./account.js";
import { addressOf, option, remember } from "./address.js";
import { explanation } from "./explanation.js";
import { field, heading, on, showingTrouble } from "./parts.js";
import { put } from "./redraw.js";
import { call, parse, poll } from "./server.js";

// The key goes as text, since JSON.stringify takes no whole number past 2^53.
const asText = (key) => JSON.stringify(key, (_, value) => (typeof value === "bigint" ? String(value) : value));
export const whyFor = (rule, stream, key, at) => addressOf("why", { rule, stream, key: asText(key), at });

function keyInAddress() {
  try {
    return Object(parse(option("key") ?? "{}"));
  } catch {
    return {};
  }
}

export function why({ app, signal }) {
  const title = heading("Why did it fire, or why not?");
  if (!app.may_write) return [title, signInTo("ask. An answer shows input records, which the read token can't see")];
  const rule = html("select", { name: "rule", required: "" }), keyFields = html("div", { class: "key" });
  const at = html("input", { name: "at", placeholder: "Now, 2h or 2026-03-01 14:05", spellcheck: "false" });
  const submit = html("button", { class: "button primary" }, "Explain");
  const failure = html("div"), showFailure = showingTrouble(failure), answer = html("div", { class: "explanation", "aria-live": "polite" });
  const form = html("form", { class: "box why" }, html("div", { class: "form" }, field("Rule", rule), keyFields, field("At (UTC), or how long ago", at), submit), failure);
  let rules, inputs = [];

  function showKey(given = Object.fromEntries(inputs.map(([name, input]) => [name, input.value]))) {
    inputs = (rules.find((each) => each.rule === rule.value)?.key ?? []).map((name) => {
      const input = html("input", { "data-id": `key ${name}`, placeholder: "NULL", spellcheck: "false", autocapitalize: "off", autocomplete: "off" });
      input.value = Object.hasOwn(given, name) ? given[name] ?? "" : "";
      return [name, input];
    });
    put(keyFields, inputs.map(([name, input]) => field(name, input)));
  }

  async function ask() {
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";
    showFailure(null);
    put(answer, html("p", { class: "about" }, "Replaying the app's input. That may take up to 45 s…"));
    const question = { rule: rule.value, key: Object.fromEntries(inputs.map(([name, { value }]) => [name, value || null])), at: at.value.trim() || null };
    try {
      const found = await call("explain", question, signal);
      if (signal.aborted) return;
      // The answer's key goes into the address, and not the question's, which may be the real value of a masked field.
      remember({ rule: question.rule, stream: null, key: asText(found.key), at: question.at });
      put(answer, explanation(found));
    } catch (error) {
      put(answer);
      showFailure(error);
    }
    submit.ariaDisabled = null;
  }

  const loaded = new AbortController();
  poll("explain/rules", 3, AbortSignal.any([signal, loaded.signal]), (found) => {
    loaded.abort();
    rules = found;
    // Where streams have rules of one name, each is called STREAM.RULE.
    const linked = rules.find((each) => [option("rule"), `${option("stream")}.${option("rule")}`].includes(each.rule));
    put(rule, rules.map((each) => html("option", { value: each.rule }, each.rule)));
    if (linked) rule.value = linked.rule;
    else if (option("rule")) showFailure(new Error(`the app no longer has the rule ${option("rule")}`));
    at.value = option("at") ?? "";
    showKey(keyInAddress());
    if (linked && option("key")) ask();
  }, showFailure);
  on(rule, "change", () => showKey());
  on(form, "submit", (event) => {
    event.preventDefault();
    ask();
  });
  return [title, form, answer];
}
