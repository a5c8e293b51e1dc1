// Tries a rule's text on the last day, and shows for which keys it would have fired, and when.

import { time } from "./clock.js";
import { button, count, pairs, sentence, trouble } from "./parts.js";
import { put } from "./redraw.js";
import { call } from "./server.js";
import { table } from "./tables.js";

const COLUMNS = [
  ["Key", (row) => pairs(row.key), "wide", ""],
  ["Firings", (row) => row.firings.toLocaleString("en"), "figure"],
  ["First (UTC)", (row) => time(row.first)],
  ["Last (UTC)", (row) => time(row.last)],
];

// `offer` takes the text that the button is to try, or null while there is none that is right.
export function trial(signal) {
  const node = html("div", { class: "trial" });
  let offered = null, shown = null;
  const draw = () => put(node, shown && resultOf(shown, node.clientWidth));
  addEventListener("resize", () => shown && draw(), { signal });

  const start = button("Try on the last day", "", async () => {
    const text = offered;
    [shown, start.disabled] = [null, true];
    put(node, html("p", { class: "about" }, "Replaying…"));
    const found = await call("rules/dry-run", { text }, signal).catch((error) => error);
    if (text !== offered) return;
    start.disabled = false;
    if (found instanceof Error) return put(node, trouble(found.message));
    shown = found;
    draw();
  });

  function offer(text) {
    [offered, shown, start.disabled] = [text, null, !text];
    draw();
  }
  return { node, button: start, offer };
}

function resultOf({ summary, notes, keys, by_key: byKey, by_time: byTime }, width) {
  return [
    html("p", {}, `${plainTime(summary)}.`),
    notes.map((note) => html("p", { class: "about" }, sentence(note))),
    byTime && [
      drawTimeline({ start: Date.parse(byTime.start), step: byTime.seconds * SECOND, rows: [{ name: "firings", counts: byTime.counts }], incidents: [] }, width),
      table(COLUMNS, byKey),
      keys > byKey.length && html("p", { class: "remark" }, `These are the ${count(byKey.length, "key")} that fired most.`),
    ],
  ];
}
