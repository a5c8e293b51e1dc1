// Edits, saves and archives one stored rule, or a new one.
//
// An edit starts from a version, its *base*. If the rule has another version by now, somebody else has saved, and the
// edit can be saved only on top of theirs, with both texts in view.

import { actor, actorInput, signInTo } from "./account.js";
import { addressOf, go } from "./address.js";
import { draftOf } from "./drafts.js";
import { editor } from "./editor.js";
import { isNumber, quoted } from "./language.js";
import { badge, button, field, showingTrouble } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { conflictOf, historyOf } from "./rule-versions.js";
import { call } from "./server.js";
import { trial } from "./trial.js";

const isActive = (version) => Boolean(version) && version.change !== "archive";

// `stored` has the latest version of each rule, and `update` takes a newer such list. `refresh` asks for one.
export function storedRule({ app, signal }, name, stored, refresh) {
  const [title, unsaved, conflict, archiving, failure] = Array.from({ length: 5 }, () => html("div"));
  const latestOf = (rule) => stored.find((each) => each.rule === rule);
  const savedText = () => latestOf(name)?.text ?? sample(app);
  const draft = draftOf(app.app, "rule", name);
  let { text, base } = draft.read() ?? { text: savedText(), base: latestOf(name)?.version };
  let isEdited = text !== savedText(), checked = null, isSending = false;

  const box = editor(text, signal, (answer) => {
    checked = answer;
    isEdited = box.text().trim() !== savedText();
    if (!isEdited) base = latestOf(name)?.version;
    if (isEdited) draft.write({ text: box.text(), base });
    else draft.forget();
    tryOut.offer(answer && box.text());
    draw();
  });
  const tryOut = trial(signal), history = historyOf(name, signal, box.set);
  const save = button("Install", "primary", () => saveOver(target()));
  const archive = button("Archive…", "", confirmArchive);
  const discard = () => box.set(savedText());
  const showConflict = keyedList(conflict, ({ theirs, mine, canSave }) =>
    conflictOf(theirs, mine, { save: canSave && (() => saveOver(theirs)), discard }));

  // This is the latest version of the rule that the text names, which need not be the one that was opened.
  const target = () => latestOf(checked?.rule ?? name);

  function draw() {
    const current = latestOf(name), theirs = target();
    const clashes = isEdited && Boolean(theirs) && (theirs === current ? theirs.version !== base : isActive(theirs));
    const canSave = Boolean(checked) && app.may_write && !isSending && !(isActive(theirs) && box.text().trim() === theirs.text);
    put(title, html("div", { class: "title" },
      html("h2", {}, current?.rule ?? "New rule"), current && badge(...(isActive(current) ? ["installed", "good"] : ["archived", "old"]))));
    put(unsaved, isEdited && html("p", { class: "remark" }, "Not saved. This tab keeps the draft. ", button("Discard it", "bare link", discard)));
    showConflict(clashes ? [["conflict", { theirs, mine: box.text(), canSave }]] : []);
    save.textContent = isActive(theirs) ? `Save as v${theirs.version + 1}` : "Install";
    save.disabled = !canSave || clashes;
    archive.hidden = !isActive(current);
  }

  function update(latest) {
    const before = latestOf(name)?.version;
    stored = latest;
    if (latestOf(name)?.version === before) return draw();
    history.refresh();
    box.set(isEdited ? box.text() : savedText());
  }

  // Returns the outcome, or null if the change was refused.
  async function send(command, body) {
    isSending = true;
    draw();
    const outcome = await call(`rules/${command}`, { ...body, actor: actor() }).catch((error) => error);
    const hasFailed = outcome instanceof Error;
    // A conflict of texts explains itself, once the other version is here.
    showingTrouble(failure)(hasFailed && (outcome.status !== 409 || command === "archive") ? outcome : null);
    await refresh();
    isSending = false;
    draw();
    return hasFailed ? null : outcome;
  }

  async function saveOver(theirs) {
    const text = box.text();
    const outcome = await (isActive(theirs) ? send("update", { text, expected_version: theirs.version }) : send("install", { text }));
    if (!outcome) return conflict.querySelector("[tabindex]")?.focus();
    if (outcome.rule === name) {
      base = outcome.version;  // Anything that was typed meanwhile builds on this version.
      return box.set(box.text());
    }
    draft.forget();
    if (!signal.aborted) go(addressOf("rules", { rule: outcome.rule }));
  }

  function confirmArchive() {
    const reason = html("input", { name: "reason" }), { version } = latestOf(name);
    const close = () => put(archiving);
    const confirm = button(`Archive ${name}`, "danger", () =>
      send("archive", { rule: name, expected_version: version, reason: reason.value || null }).then(close));
    put(archiving, html("div", { class: "confirm" },
      html("p", {}, "Archiving stops the rule, clears its state and resolves its alerts."),
      html("div", { class: "form" }, field("Reason", reason), confirm, button("Keep it", "", close))));
    reason.focus();
  }

  const node = [
    title, box.node, conflict,
    app.may_write ? html("div", { class: "form" }, field("Your name", actorInput()), save, tryOut.button, archive) : signInTo("change rules"),
    unsaved, tryOut.node, archiving, failure, fieldsOf(app, !latestOf(name)), history.node,
  ];
  if (latestOf(name)) history.refresh();
  return { node, update };
}

function sample({ streams }) {
  const numberOf = ({ columns }) => columns.find(({ type }) => isNumber(type));
  const stream = streams.find(numberOf) ?? streams[0], number = numberOf(stream);
  return `RULE my_rule ON ${quoted(stream.name)}\nWHEN ${number ? `${quoted(number.name)} > 100` : "FALSE"} FOR 1m\nDO ALERT 'log', DUMP -20 TO 10`;
}

function fieldsOf({ streams }, isOpen) {
  return html("details", isOpen ? { open: "" } : {}, html("summary", {}, "Streams and their fields"),
    streams.map(({ name, columns }) => html("p", { class: "fields" },
      html("b", {}, name), columns.map((column) => html("code", {}, column.name, html("small", {}, ` ${column.type}`))))));
}
