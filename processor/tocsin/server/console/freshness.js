// Says whether the page is live. An empty list of alerts must never pass for good news when it is only old.

import { age, isClockSet, now } from "./clock.js";
import { sentence } from "./parts.js";
import { put } from "./redraw.js";
import { poll } from "./server.js";

// The server sends at least a heartbeat every 5 s.
const STALE_AFTER = 15 * SECOND;
const NO_CONNECTION = "no connection to the server";
let latest = null, heardAt = 0, lost = null, unowned = 0;

export function onFreshness(freshness) {
  [latest, heardAt, lost] = [freshness, Date.now(), null];
  show();
}

export function onLost(reason) {
  lost = reason ?? NO_CONNECTION;
  show();
}

// Returns another red bar, for a panel that covers the page's own.
export const banner = () => document.querySelector(".banner").cloneNode(true);

function whyStale() {
  if (lost) return lost;
  if (!latest || !isClockSet()) return null;
  if (Date.now() - heardAt > STALE_AFTER) return NO_CONNECTION;
  return now() - Date.parse(latest.as_of) > STALE_AFTER ? "the server gets nothing from Kafka" : null;
}

function show() {
  const stale = whyStale(), isKnown = latest && isClockSet();
  const [tone, word] = stale ? ["bad", "Not live"] : !isKnown ? ["old", "Connecting"] : [unowned ? "warn" : "good", "Live"];
  const lag = word === "Live" && latest.lag && html("small", {}, `lag ${latest.lag.toLocaleString("en")}`);
  const light = document.getElementById("freshness");
  fill(light, { class: tone, title: latest ? `Committed data as of ${plainTime(latest.as_of)} UTC` : "" }, []);
  if (light.textContent !== word + (lag?.textContent ?? "")) put(light, html("i", { class: "dot" }), word, lag);

  const warning = stale && latest
    ? [`${sentence(stale)}. What you see is `, latest.as_of, " old."]
    : unowned ? [`No worker runs ${unowned === 1 ? "one partition" : `${unowned} partitions`}, so nothing there can fire.`] : [];
  for (const bar of document.querySelectorAll(".banner")) {
    if (bar.dataset.warning === warning.join()) continue;
    bar.dataset.warning = warning.join();
    put(bar, warning[0], warning[1] && age(warning[1]), warning[2]).hidden = !warning.length;
  }
}

poll("status", 15, new AbortController().signal, (status) => {
  unowned = status.partitions.filter(({ owner }) => !owner).length;
  show();
});
setInterval(show, SECOND / 4);
