// Shows a stored rule's versions: all of them as its history, or somebody else's beside an edit that clashes with it.

import { time } from "./clock.js";
import { badge, button, pairs, part, showingTrouble } from "./parts.js";
import { put } from "./redraw.js";
import { poll } from "./server.js";

// It is empty until `refresh` is called. `edit` gets the text of a version that is to go into the editor.
export function historyOf(rule, signal, edit) {
  const failure = html("div"), versions = html("div");
  let request;

  function refresh() {
    request?.abort();
    const done = (request = new AbortController());
    poll(`rules/history?${new URLSearchParams({ rule })}`, 5, AbortSignal.any([signal, done.signal]), (changes) => {
      done.abort();
      put(versions, part("History"), changes.toReversed().map((change) => versionOf(change, changes.at(-1), edit)));
    }, showingTrouble(failure));
  }
  return { node: [failure, versions], refresh };
}

function versionOf(change, latest, edit) {
  const isArchive = change.change === "archive";
  return html("div", { class: "version", "data-id": `${change.version} ${change.time}` },
    html("div", { class: "title" },
      html("b", {}, `v${change.version}`), badge(change.change), html("span", { class: "about" }, `by ${change.actor}, `, time(change.time), " UTC"),
      !isArchive && change.text !== latest.text && html("span", { class: "actions" }, button("Put in the editor", "bare link", () => edit(change.text)))),
    isArchive ? html("p", {}, change.reason) : html("pre", { class: "text" }, change.text),
    change.provenance && pairs({ provenance: JSON.stringify(change.provenance, (_, v) => (typeof v === "bigint" ? String(v) : v)) }));
}

// Without `save`, the edit can't be saved as it stands.
export function conflictOf(theirs, mine, { save, discard }) {
  const did = theirs.change === "archive" ? "archived" : "saved";
  const saveOnTop = button(`Save mine on top, as v${theirs.version + 1}`, "primary", save || null);
  saveOnTop.disabled = !save;
  return html("div", { class: "conflict", tabindex: -1 },
    html("p", {}, html("b", {}, `${theirs.actor} ${did} ${theirs.rule} as v${theirs.version}`), " at ", time(theirs.time), " UTC",
      theirs.reason && ` (${theirs.reason})`, ". Your text doesn't build on that version. You can go on editing it above."),
    html("div", { class: "sides" }, side(`Theirs, v${theirs.version}`, theirs.text, mine), side("Yours", mine, theirs.text)),
    html("div", { class: "form" }, saveOnTop, button("Discard mine", "", discard)));
}

// The words that the other text lacks are marked.
function side(title, text, other) {
  const shared = new Set(other.split(/\s+/));
  const words = text.split(/(\s+)/).map((word) => (!word.trim() || shared.has(word) ? word : html("mark", {}, word)));
  return html("div", {}, html("span", { class: "about" }, title), html("pre", { class: "text" }, words));
}
