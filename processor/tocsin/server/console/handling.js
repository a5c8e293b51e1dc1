// Who or what is dealing with an alert or a group, and the form to acknowledge or resolve it.

import { actor, actorInput, signInTo } from "./account.js";
import { badge, button, field, on, showingTrouble } from "./parts.js";
import { put } from "./redraw.js";
import { call } from "./server.js";

export const HANDLING = "acknowledged_by, silenced_by, inhibited_by";

// For a row of alerts.
export const handlingBadges = (row) => [
  row.acknowledged_by && badge(`acknowledged by ${row.acknowledged_by}`, "good"),
  row.silenced_by && badge("silenced"),
  row.inhibited_by && badge(`inhibited by ${row.inhibited_by}`),
];

// `show` takes how the alert stands. The form is never redrawn, so a note outlasts the alert's changes.
export function handlingForm(app, episode, { resolving, onDone }) {
  const note = html("input", { name: "note", maxlength: 1000, placeholder: "Optional" });
  const acknowledge = html("button", { class: "button primary" }, "Acknowledge");
  const resolve = button("Resolve…", "", () => ask(true));
  const question = html("div"), outcome = html("div", { role: "status" }), failure = html("div"), showFailure = showingTrouble(failure);
  const form = html("form", { class: "form" }, field("Your name", actorInput()), field("Note", note), acknowledge, resolve);
  const controls = html("div", { hidden: "" }, app.may_write ? [form, question] : signInTo("acknowledge or resolve"));
  let isBusy = false, wasAcknowledged = false;

  function ask(isAsking) {
    const keep = button("Keep it open", "", () => ask(false));
    put(question, isAsking && html("div", { class: "confirm" }, html("p", {}, resolving),
      html("div", { class: "form" }, button("Resolve it", "danger", () => send("resolve")), keep)));
    (isAsking ? keep : resolve).focus();
  }

  async function send(kind) {
    if (isBusy) return;
    isBusy = true;
    showFailure(null);
    put(outcome, html("p", { class: "about" }, kind === "ack" ? "Acknowledging…" : "Resolving…"));
    try {
      const done = await call(`alerts/${kind}`, { id: episode, note: note.value.trim() || null, actor: actor() });
      put(outcome, html("p", { class: done.duplicate ? "notice" : "fine" }, inWords(done)));
      note.value = "";
      if (kind === "resolve") ask(false);
      onDone();
    } catch (error) {
      put(outcome);
      showFailure(error);
    }
    isBusy = false;
  }
  on(form, "submit", (event) => {
    event.preventDefault();
    if (!acknowledge.ariaDisabled) send("ack");
  });

  function show({ isOpen, isAcknowledged }) {
    controls.hidden = !isOpen;
    acknowledge.ariaDisabled = isAcknowledged ? "true" : null;
    if (!isOpen) put(outcome);
    else if (wasAcknowledged && !isAcknowledged) put(outcome, html("p", { class: "notice lapsed" }, "It has got worse since it was acknowledged, so it pages again."));
    else if (!wasAcknowledged && isAcknowledged) outcome.querySelector(".lapsed")?.remove();
    wasAcknowledged = isAcknowledged;
  }
  return { node: html("div", { class: "handling" }, controls, outcome, failure), show };
}

function inWords({ kind, actor: who, duplicate }) {
  if (duplicate) return `${who} had already ${kind === "resolve" ? "resolved" : "acknowledged"} it.`;
  return kind === "resolve" ? "The workers have been asked to end it." : "It is yours. There are no reminders or escalations unless it gets worse.";
}
