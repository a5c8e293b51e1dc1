// Fetches a dump, which `drawDump` of the report's records.js draws.

import { option } from "./address.js";
import { badge, count, nothing, pairs, part, trouble } from "./parts.js";
import { put } from "./redraw.js";
import { poll } from "./server.js";

const WHY_MISSING = "It is written once its last record has come. RETENTION may also have removed it, or the server's [dumps] url may not be the workers'.";

// The page that a notice links to. It needs only the dump, so it works long after the firing has left the console's lists.
export function dumpPage({ signal }) {
  const path = option("path") ?? "";
  return [html("p", { class: "about" }, html("code", {}, path)), dumpOf(path, null, signal)];
}

// A dump is written once its last record has come, so it is asked for until it is there.
// An incomplete one is replaced if its key comes back, so that is asked for again now and then.
// `episode` is that of the alert that it is shown under, if any.
export function dumpOf(file, episode, signal) {
  const node = html("div"), path = `dumps/${file.split("/").map(encodeURIComponent).join("/")}`;
  const download = html("a", { class: "button", href: `api/${path}?form=file` }, "Download");
  if (!file.endsWith(".avro")) return part("Dump", html("span", { class: "about" }, "raw, so it can't be drawn"), download);

  const done = new AbortController();
  let drawn = null;

  function onAnswer(dump) {
    const { firing } = dump, isAlerts = firing.episode === episode, state = `${firing.id} ${dump.count} ${dump.complete}`;
    if (state === drawn?.state) return;
    drawn?.shown.abort();
    drawn = { state, shown: new AbortController() };
    if (dump.complete) done.abort();
    const view = drawDump(dump.view, { isBrief: isAlerts, signal: AbortSignal.any([signal, drawn.shown.signal]) });
    put(node,
      part("Dump", html("span", { class: "about" }, `${count(dump.count, "record")} of ${dump.stream}`),
        !dump.complete && badge("incomplete", "warn"), html("span", { class: "actions" }, download)),
      !episode && html("p", { class: "about" }, html("b", {}, firing.rule), " fired for ", pairs(firing.key), " at ", plainTime(firing.time), " UTC"),
      episode && !isAlerts && trouble("this is the dump of another firing, which has the same file"),
      view.node);
    view.draw();
  }

  function onError(error) {
    if (!error || drawn) return;
    put(node, part("Dump"), error.status === 404 ? html("div", { class: "box" }, nothing("Waiting for the dump", WHY_MISSING)) : trouble(error.message));
  }
  poll(`${path}?form=chart`, () => (drawn ? 30 : 2), AbortSignal.any([signal, done.signal]), onAnswer, onError);
  return node;
}
