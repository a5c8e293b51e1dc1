// Who runs each partition, and how far behind it is.

import { badge, heading, pairs, showingTrouble, trouble } from "./parts.js";
import { keyedList } from "./redraw.js";
import { poll } from "./server.js";
import { table } from "./tables.js";

const sum = (numbers) => Object.values(numbers).reduce((a, b) => a + b, 0);
const card = (name, value) => html("div", { class: "box card" }, html("span", {}, name), html("b", {}, value.toLocaleString("en")));

function draw(status) {
  const lags = status.partitions.map(({ lag }) => sum(lag));
  const columns = [
    ["Partition", (row) => html("b", {}, String(row.partition))],
    ["Worker", (row) => row.owner ?? badge("nobody", "bad"), "clipped"],
    ["Host", (row) => row.host],
    ["Plan", (row) => row.plan && badge(...(row.plan === status.plan ? ["current", "good"] : ["earlier", "warn"]))],
    ...(status.warming ? [["State", (row) => (row.warming ? badge("warming", "warn") : badge("warm", "good"))]] : []),
    ["Lag", (row) => html("span", { title: Object.entries(row.lag).map((pair) => pair.join(": ")).join("\n") }, sum(row.lag).toLocaleString("en")), "figure"],
    ["", (row) => html("progress", { value: sum(row.lag), max: Math.max(1000, ...lags), "aria-label": "Lag" }), "wide"],
    ["To deliver", (row) => (sum(row.waiting) ? pairs(row.waiting) : "0"), "figure"],
  ];
  return [
    status.troubles.map(trouble),
    status.warming && html("p", { class: "about" }, `State is being warmed from retained input. Waiting for that: ${status.warming.join(", ") || "no rule"}.`),
    html("div", { class: "cards" },
      card("workers", status.workers),
      card("partitions with no worker", status.partitions.filter(({ owner }) => !owner).length),
      card("lag, in offsets", sum(lags)),
      card("effects to deliver", sum(status.partitions.map(({ waiting }) => sum(waiting))))),
    html("section", {}, table(columns, status.partitions)),
  ];
}

export function partitions({ signal }) {
  const failure = html("div"), node = html("div", {}, html("p", { class: "about" }, "Asking Kafka…"));
  const show = keyedList(node, (status) => html("div", {}, draw(status)));
  poll("status", 3, signal, (status) => show([["status", status]]), (error) => {
    showingTrouble(failure)(error);
    node.classList.toggle("stale", Boolean(error));
  });
  return [heading("Partitions"), failure, node];
}
