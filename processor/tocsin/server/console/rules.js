// Stored rules with their editor and history, and the plan's own.

import { editor } from "./editor.js";
import { actor, actorInput, badge, button, field, heading, pairs, put, sentence, time, trouble } from "./parts.js";
import { call, quoted, repeat } from "./server.js";

const address = (rule) => `#rules?${new URLSearchParams({ rule })}`;
const part = (title) => html("div", { class: "title part" }, html("h2", {}, title));

export function rules(context) {
  const node = html("div");
  call("rules").then((stored) => put(node, layout(stored, context)), (error) => put(node, trouble(error.message)));
  const warming = html("p", { class: "about", hidden: "" });
  function show(waiting) {
    warming.hidden = !waiting?.length;
    put(warming, badge("warming", "warn"), ` Records are judged once these are warm: ${waiting?.join(", ")}.`);
  }
  repeat(3, context.signal, () => call("status").then((status) => show(status.warming), () => {}));
  return [heading("Rules", html("span", { class: "actions" }, html("a", { class: "button", href: "#rules" }, "New rule"))), warming, node];
}

function layout(stored, context) {
  const name = context.options.get("rule");
  const item = (rule, tag, text) => html("a", { href: address(rule), "aria-current": rule === name },
    html("span", { class: "first" }, html("span", {}, rule), tag), html("span", { class: "second" }, text));
  const storedItem = (rule) => item(rule.rule, badge(`v${rule.version}`), rule.text.replace(/^\s*rule\s+\S+\s+/i, ""));
  const groups = [
    ["Stored", stored.filter(({ change }) => change !== "archive").map(storedItem)],
    ["In the plan", context.app.rules.map((rule) => item(rule.rule, null, `ON ${rule.stream} ${rule.condition}`))],
    ["Archived", stored.filter(({ change }) => change === "archive").map(storedItem)],
  ];
  const fixed = context.app.rules.filter(({ rule }) => rule === name);
  return html("div", { class: "box explorer" },
    html("div", { class: "list" }, groups.map(([title, items]) => items.length && [html("h3", {}, title), items])),
    html("div", { class: "stage" }, fixed.length ? planRule(fixed, context) : storedRule(stored.find(({ rule }) => rule === name), context)));
}

function planRule(same, { app }) {
  return [
    html("div", { class: "title" }, html("h2", {}, same[0].rule), html("span", { class: "about" }, "is part of the plan, and changes with a deployment")),
    same.map((rule) => html("pre", { class: "text" }, `ON ${rule.stream} ${rule.condition} DO ${rule.actions.join(", ")}`)),
    part("The plan"), html("pre", { class: "text" }, app.plan.trim()),
  ];
}

function sample({ streams }) {
  const isNumber = ({ type }) => /^(INTEGER|BIGINT|FLOAT|DOUBLE|DECIMAL)$/.test(type);
  const stream = streams.find(({ columns }) => columns.some(isNumber)) ?? streams[0], number = stream.columns.find(isNumber);
  return `RULE my_rule ON ${quoted(stream.name)}\nWHEN ${number ? `${quoted(number.name)} > 100` : "FALSE"} FOR 1m\nDO ALERT 'log', DUMP -20 TO 10`;
}

function storedRule(current, context) {
  const { app } = context, isActive = current && current.change !== "archive";
  const failure = html("div"), archiving = html("div"), history = html("div"), trial = html("div");
  let checked = null;
  const isUpdate = () => isActive && (checked?.rule ?? current.rule) === current.rule;

  async function send(command, body, pressed) {
    pressed.disabled = true;
    try {
      const outcome = await call(`rules/${command}`, { ...body, actor: actor() });
      context.go(address(outcome.rule));
    } catch (error) {
      put(failure, trouble(error.status === 409 && command !== "install" ? `${error.message}. Someone has changed it: reload to see how.` : error.message));
      pressed.disabled = false;
    }
  }
  const save = button("Install", "primary", () =>
    isUpdate() ? send("update", { text: box.text(), expected_version: current.version }, save) : send("install", { text: box.text() }, save));
  const tryOut = button("Try on the last day", "", async () => {
    const text = box.text();
    tryOut.disabled = true;
    put(trial, html("p", { class: "about" }, "Replaying…"));
    const found = await call("rules/dry-run", { text }).catch((error) => error);
    if (text !== box.text()) return;
    tryOut.disabled = false;
    put(trial, found instanceof Error ? trouble(found.message) : [
      html("p", {}, `${plainTime(found.summary)}.`), found.notes.map((note) => html("p", { class: "about" }, sentence(note))),
    ]);
  });
  const box = editor(current?.text ?? sample(app), (answer) => {
    checked = answer;
    tryOut.disabled = !answer;
    put(trial);
    save.textContent = isUpdate() ? `Save as v${current.version + 1}` : "Install";
    save.disabled = !answer || !app.may_write || (isActive && box.text().trim() === current.text);
  });

  function confirmArchive() {
    const reason = html("input", { name: "reason" });
    const confirm = button(`Archive ${current.rule}`, "danger", () =>
      send("archive", { rule: current.rule, expected_version: current.version, reason: reason.value || null }, confirm));
    put(archiving, html("div", { class: "confirm" },
      html("p", {}, "Archiving stops the rule, clears its state and resolves its alerts."),
      html("div", { class: "form" }, field("Reason", reason), confirm, button("Keep it", "", () => put(archiving)))));
    reason.focus();
  }

  const version = (change) => html("div", { class: "version" },
    html("div", { class: "title" },
      html("b", {}, `v${change.version}`), badge(change.change), html("span", { class: "about" }, `by ${change.actor}, `, time(change.time), " UTC"),
      change.change !== "archive" && change.text !== current.text &&
        html("span", { class: "actions" }, button("Put in the editor", "bare link", () => box.set(change.text)))),
    change.change === "archive" ? html("p", {}, change.reason) : html("pre", { class: "text" }, change.text),
    change.provenance && pairs({ provenance: JSON.stringify(change.provenance, (_, v) => (typeof v === "bigint" ? String(v) : v)) }));
  if (current) {
    call(`rules/history?${new URLSearchParams({ rule: current.rule })}`)
      .then((changes) => put(history, part("History"), changes.reverse().map(version)), (error) => put(history, trouble(error.message)));
  }
  return [
    html("div", { class: "title" }, html("h2", {}, current?.rule ?? "New rule"), current && badge(...(isActive ? ["installed", "good"] : ["archived", "old"]))),
    box.node,
    app.may_write
      ? html("div", { class: "form" }, field("Your name", actorInput()), save, tryOut, isActive && button("Archive…", "", confirmArchive))
      : html("p", { class: "about" }, html("a", { href: "sign-in" }, "Sign in with the write token"), " to change rules."),
    trial, archiving, failure,
    html("details", current ? {} : { open: "" }, html("summary", {}, "Streams and their fields"),
      app.streams.map(({ name, columns }) => html("p", { class: "fields" },
        html("b", {}, name), columns.map((column) => html("code", {}, column.name, html("small", {}, ` ${column.type}`)))))),
    history,
  ];
}
