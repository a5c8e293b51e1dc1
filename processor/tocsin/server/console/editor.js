// A box for a rule's text, which the server checks as it is typed.

import { on, sentence, trouble } from "./parts.js";
import { put } from "./redraw.js";
import { call } from "./server.js";

// The marks lie under a textarea with no background, in a copy of its text. Columns count code points.
function marked(text, mistake) {
  const lines = text.split("\n"), line = [...(lines[mistake.line - 1] ?? "")], start = mistake.column - 1;
  const before = [...lines.slice(0, mistake.line - 1), line.slice(0, start).join("")].join("\n");
  const wrong = line.slice(start, start + mistake.length).join("");
  return [before, html("mark", {}, wrong || " "), text.slice(before.length + wrong.length)];
}

// `onChecked` gets what the server makes of the text, or null while that is unknown or the text is wrong.
export function editor(text, signal, onChecked) {
  const area = html("textarea", { "aria-label": "Rule", spellcheck: "false", autocapitalize: "off" });
  const copy = html("pre", { "aria-hidden": true }), verdict = html("div", { class: "verdict" });
  let timer;

  async function check() {
    const text = area.value, answer = await call("rules/check", { text }, signal).catch((error) => error);
    if (signal.aborted || text !== area.value) return;
    const [mistake] = answer.mistakes ?? [];
    if (mistake) {
      put(copy, marked(text, mistake), "\n");
      put(verdict, trouble(`line ${mistake.line}: ${mistake.message}${mistake.hint ? `. ${sentence(mistake.hint)}` : ""}`));
    } else if (answer instanceof Error) {
      put(verdict, trouble(answer.message));
      if (!(answer.status < 500)) timer = setTimeout(check, 2000);  // The fault is not the text's, and may pass.
    } else {
      put(verdict, html("p", { class: "fine" }, `No mistakes. It fires ${answer.episodic ? "once an episode" : "on each record"}, for each key of ${answer.stream}.`));
      onChecked(answer);
    }
  }

  function changed(delay) {
    put(copy, area.value, "\n");
    onChecked(null);
    clearTimeout(timer);
    timer = setTimeout(check, delay);
  }
  on(area, "input", () => changed(350));
  function set(text) {
    area.value = text;
    changed(0);
  }
  area.value = text;
  queueMicrotask(() => changed(0));
  return { node: [html("div", { class: "editor" }, copy, area), verdict], set, text: () => area.value };
}
