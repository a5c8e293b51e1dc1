// The silences that there are, under the form for another.

import { actor, signInTo } from "./account.js";
import { age, time } from "./clock.js";
import { badge, button, heading, nothing, showingTrouble } from "./parts.js";
import { call, poll } from "./server.js";
import { silenceForm } from "./silence-form.js";
import { changingTable } from "./tables.js";

const TONES = { active: "warn", pending: "new" };
const MOST_PAST = 50;

const isOn = ({ state }) => state in TONES;

function whenOf(row) {
  if (!isOn(row)) return ["until ", time(row.ended ?? row.until)];
  if (!row.every) return ["ends in ", age(row.until)];
  const next = row.turns && [row.state === "active" ? "this time ends in " : "next in ", age(row.turns)];
  return [`every ${row.every} ${row.zone}`, html("small", { class: "second" }, next)];
}

export function silences(context) {
  const { app, signal } = context, failure = html("div"), outage = html("div");
  const sheet = changingTable([
    ["State", (row) => (row.fault && isOn(row) ? html("span", { title: row.fault }, badge("mutes nothing", "bad")) : badge(row.state, TONES[row.state] ?? "old")), "", ""],
    ["Rule", (row) => (row.rule ? html("b", {}, row.rule) : "any")],
    ["Only where", (row) => row.where && html("code", { title: row.where }, row.where), "clipped"],
    ["Reason", (row) => html("span", { title: row.reason }, row.reason), "wide"],
    ["By", (row) => row.actor, "clipped"],
    ["From (UTC)", (row) => time(row.starts)],
    ["When", whenOf],
    ["", (row) => isOn(row) && app.may_write && button("End now", "bare link", () => end(row)), "figure action"],
  ]);

  async function end({ id }) {
    showingTrouble(failure)(await call("silences/end", { id, actor: actor() }).then(() => null, (error) => error));
    refresh();
  }

  function draw(all) {
    const endOf = (row) => Date.parse(row.ended ?? row.until);
    const past = all.filter((row) => !isOn(row)).sort((a, b) => endOf(b) - endOf(a));
    const rows = [...all.filter(isOn).reverse(), ...past.slice(0, MOST_PAST)];
    const empty = nothing("No silences", "A silence holds alerts back. Those still open at its end are sent then.");
    // An active window starts now, which would count as a change of its row each time.
    const steady = ({ window, ...row }) => ({ ...row, turns: window?.[row.state === "active" ? "until" : "starts"] });
    sheet.show(rows.map((row) => [row.id, steady(row)]), !rows.length && empty);
  }
  const refresh = poll("silences?all=true", 10, signal, draw, showingTrouble(outage));
  return [heading("Silences"), app.may_write ? silenceForm(context, refresh) : signInTo("add a silence"), html("section", {}, failure, outage, sheet.node)];
}
