// The form for a new silence, which says what it would cover as it is filled in.

import { actor, actorInput } from "./account.js";
import { addressOf, option, remember } from "./address.js";
import { draftOf } from "./drafts.js";
import { literal, quoted } from "./language.js";
import { count, field, on, pairs, showingTrouble } from "./parts.js";
import { put } from "./redraw.js";
import { call, poll } from "./server.js";

const LENGTHS = ["30m", "1h", "4h", "12h", "1d", "7d"], RECURRING = "recurring";

// The address of the form, filled in for one rule and key.
export function silenceFor(rule, key) {
  const tests = Object.entries(key).map(([name, value]) => `${quoted(name)} ${value === null ? "IS NULL" : `= ${literal(value)}`}`);
  return addressOf("silences", { rule, where: tests.join(" AND ") });
}

export function silenceForm({ app, signal }, onSaved) {
  const choice = (value, label = value) => html("option", { value }, label);
  const rule = html("select", { name: "rule" }, choice("", "Any rule"));
  const where = html("textarea", { name: "where", class: "code", rows: 1, spellcheck: "false", autocapitalize: "off", placeholder: "All keys" });
  const length = html("select", { name: "length" }, LENGTHS.map((each) => choice(each)), choice(RECURRING, "Recurring…"));
  const every = html("input", { name: "every", placeholder: "Sun 02:00-06:00" }), zone = html("input", { name: "zone" });
  const schedule = [field("Every", every), field("Time zone", zone)];
  const reason = html("input", { name: "reason", required: "" });
  const submit = html("button", { class: "button primary" }, "Silence");
  const covered = html("p", { class: "covered", role: "status" }), failure = html("div"), showFailure = showingTrouble(failure);
  const draft = () => draftOf(app.app, "silence", option("rule"), option("where"));
  const scope = () => ({ rule: rule.value || null, where: where.value.trim() || null });
  const span = () => (length.value === RECURRING ? { every: every.value, zone: zone.value.trim() || null } : { duration: length.value });
  const inputs = [rule, where, length, every, zone, reason];
  let counting, timer;

  function showSchedule() {
    every.required = length.value === RECURRING;
    for (const each of schedule) each.hidden = !every.required;
  }

  function offer(names) {
    for (const name of names) if (![...rule.options].some(({ value }) => value === name)) rule.append(choice(name));
  }

  function fillIn() {
    const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
    const values = draft().read() ?? { rule: option("rule"), where: option("where"), length: "1h", zone: timeZone };
    offer([values.rule ?? ""]);
    for (const input of inputs) input.value = values[input.name] ?? "";
    showSchedule();
    recount(0);
  }

  // The old count goes at once, so that it is never taken for that of the new text.
  function recount(delay) {
    counting?.abort();
    counting = new AbortController();
    clearTimeout(timer);
    showFailure(null);
    put(covered, rule.value || scope().where ? "Counting the open alerts that it covers…" : "Choose a rule, a condition or both.");
    if (!rule.value && !scope().where) return;
    const path = `silences/preview?${new URLSearchParams(Object.entries(scope()).filter(([, value]) => value))}`;
    const wanted = AbortSignal.any([signal, counting.signal]);
    let shown;
    timer = setTimeout(poll, delay, path, 5, wanted, (coverage) => {
      const words = html("span", {}, describe(coverage));
      if (!(shown?.isConnected && shown.isEqualNode(words))) put(covered, (shown = words));
    }, (error) => {
      showFailure(error);
      if (error) put(covered);
    });
  }

  const node = html("form", { class: "box silence" },
    html("div", { class: "form" },
      field("Rule", rule), field("Only where", where), field("For", length), schedule, field("Reason", reason), field("Your name", actorInput()), submit),
    covered, failure);
  on(node, "input", ({ target }) => {
    draft().write(Object.fromEntries(inputs.map(({ name, value }) => [name, value])));
    showSchedule();
    if (target === rule || target === where) recount(300);
  });
  on(node, "submit", async (event) => {
    event.preventDefault();
    if (submit.ariaDisabled) return;
    submit.ariaDisabled = "true";  // A button that is truly disabled would lose the focus.
    const sent = draft();
    try {
      await call("silences/add", { ...scope(), ...span(), reason: reason.value, actor: actor() });
      sent.forget();
      if (signal.aborted) return;
      remember({ rule: null, where: null });
      fillIn();
      onSaved();
    } catch (error) {
      showFailure(error);
    }
    submit.ariaDisabled = null;
  });
  offer(app.rules.map((each) => each.rule));
  poll("rules", 30, signal, (stored) => offer(stored.filter(({ change }) => change !== "archive").map((each) => each.rule)));
  fillIn();
  if (option("rule")) queueMicrotask(() => reason.focus());
  return node;
}

function describe({ covered, open, examples }) {
  if (!covered) return [html("b", {}, open ? `It covers none of the ${count(open, "open alert")}.` : "No alert is open."), " It holds back those that open later and match."];
  return [
    html("b", {}, `It covers ${covered.toLocaleString("en")} of ${count(open, "open alert")}: `),
    examples.map(({ rule, key }) => html("span", { class: "example" }, `${rule} `, pairs(key))),
    covered > examples.length && `and ${(covered - examples.length).toLocaleString("en")} more`,
  ];
}
