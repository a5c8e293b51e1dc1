// A dump, as a chart and as records.

import { option } from "./address.js";
import { badge, count, nothing, pairs, part, spell, trouble } from "./parts.js";
import { put } from "./redraw.js";
import { poll } from "./server.js";
import { table } from "./tables.js";

const WHY_MISSING = "It is written once its last record has come. RETENTION may also have removed it, or the server's [dumps] url may not be the workers'.";

// The page that a notice links to. It needs only the dump, so it works long after the firing has left the console's lists.
export function dumpPage({ signal }) {
  const path = option("path") ?? "";
  return [html("p", { class: "about" }, html("code", {}, path)), dumpOf(path, null, signal)];
}

// A dump is written once its last record has come, so it is asked for until it is there.
// `episode` is that of the alert that it is shown under, if any.
export function dumpOf(file, episode, signal) {
  const node = html("div"), path = `dumps/${file.split("/").map(encodeURIComponent).join("/")}`, done = new AbortController();
  const download = html("a", { class: "button", href: `api/${path}?form=file` }, "Download");
  if (!file.endsWith(".avro")) return part("Dump", html("span", { class: "about" }, "raw, so it can't be drawn"), download);

  function onAnswer(dump) {
    const clock = html("span", { class: "clock" }), chart = html("div"), { firing } = dump;
    done.abort();
    put(node,
      part("Dump", html("span", { class: "about" }, `${count(dump.count, "record")} of ${dump.stream}`),
        !dump.complete && badge("incomplete", "warn"), html("span", { class: "actions" }, clock, download)),
      !episode && html("p", { class: "about" }, html("b", {}, firing.rule), " fired for ", pairs(firing.key), " at ", plainTime(firing.time), " UTC"),
      episode && firing.episode !== episode && trouble("this is the dump of another firing, which has the same file"),
      chart, records(dump));
    const follow = (at) => (clock.textContent = placeOn(dump.chart, at));
    const view = {}, draw = () => dump.chart && put(chart, drawChart(dump.chart, chart.clientWidth, follow, () => {}, view));
    addEventListener("resize", draw, { signal });
    draw();
  }

  function onError(error) {
    if (!error) return;
    put(node, part("Dump"), error.status === 404 ? html("div", { class: "box" }, nothing("Waiting for the dump", WHY_MISSING)) : trouble(error.message));
  }
  poll(`${path}?form=chart`, 2, AbortSignal.any([signal, done.signal]), onAnswer, onError);
  return node;
}

function records(dump) {
  const fired = (record) => dump.stream === dump.firing.stream && record.index === dump.firing.index;
  const columns = [
    ["#", (record) => [fired(record) && badge("fired", "bad"), ` ${record.index}`], "figure"],
    ["Time (UTC)", (record) => plainTime(record.time), "", ""],
    ...dump.columns.map(({ name }) => [name, (record) => spell(record.record[name]), "clipped"]),
  ];
  const title = dump.count > dump.records.length ? `The ${dump.records.length} records nearest the firing` : "Records";
  return html("details", dump.chart ? {} : { open: "" }, html("summary", {}, title), table(columns, dump.records));
}
