// The panel of one alert: how its episode stands now, what has become of it, its record and its dump.

import { addressOf, replacePanel } from "./address.js";
import { FIELDS } from "./alert-rows.js";
import { age, time } from "./clock.js";
import { dumpOf } from "./dump.js";
import { HANDLING, handlingBadges, handlingForm } from "./handling.js";
import { literal } from "./language.js";
import { closeButton } from "./panel.js";
import { badge, folded, nothing, pairs } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { parse, watch } from "./server.js";
import { LEVELS } from "./severity.js";
import { silenceFor } from "./silence-form.js";
import { timelineOf } from "./timeline.js";
import { whyFor } from "./why.js";

// An episode has the id of the firing that opened it.
export function firingPanel({ app, signal }, episode) {
  const summary = html("div"), history = html("div"), evidence = html("div");
  const resolving = "This ends the episode, and sends its end. If the condition still holds, the next record opens a new one.";
  const form = handlingForm(app, episode, { resolving, onDone: () => timeline.renew() });
  const show = keyedList(summary, (standing) => html("div", {}, standing.first ? describe(standing, app) : unknown(standing)));
  const records = html("div"), showRecords = keyedList(records, recordOf);
  let open, firings, first, timeline, wasOpen = false, hasDump = false;

  function draw() {
    const isLoaded = Boolean(open && firings);
    const end = firings?.find(({ status }) => status === "resolved");
    const updates = firings?.filter(({ status }) => status === "updated") ?? [];
    const risen = updates.sort((a, b) => LEVELS.indexOf(a.severity) - LEVELS.indexOf(b.severity))[0];
    // An open alert has the severity and the message of its last update, and so does one that has ended here.
    const latest = risen && { severity: risen.severity, message: risen.message };
    if (isLoaded) first = open[0] ?? first ?? (firings[0] && { ...(firings.find(({ id }) => id === episode) ?? firings[0]), ...latest });
    wasOpen ||= Boolean(open?.length);
    // In a storm the end may be pushed out of the latest 1,000 firings. A firing that is no alert never has one.
    const status = end ? "resolved" : open?.length ? "firing" : wasOpen ? "resolved" : "fired";
    show([["alert", { isLoaded, first, end, status }]]);
    const opening = [end || risen ? "When it opened" : "", first?.id !== end?.id && first?.id !== risen?.id && first];
    const known = [opening, [`When it rose to ${risen?.severity}`, risen], ["When it ended", end]].filter(([, row]) => row);
    showRecords(known.map(([title, { record }]) => [title, { title, record }]));
    form.show({ isOpen: status === "firing", isAcknowledged: Boolean(first?.acknowledged_by) });
    // An alert that has left both lists still has its timeline.
    if (isLoaded && !timeline && first?.status !== "fired") put(history, (timeline = timelineOf(episode, signal, onTimeline)).node);
    if (first?.dump && !hasDump) {
      hasDump = true;
      put(evidence, dumpOf(first.dump, episode, signal));
    }
  }

  // The timeline knows an alert by the start of any of its ids, and knows groups too.
  function onTimeline({ episode: whole, events }) {
    const isGroup = events.some((event) => event.kind === "opened" && !event.of_group && event.members !== undefined);
    if (!first && (isGroup || whole !== episode)) replacePanel("alert", isGroup ? "group" : "alert", whole);
  }

  function follow(query, take) {
    watch(query, signal, {
      onAnswer({ rows }) {
        take([...rows.values()]);
        draw();
      },
    });
  }
  follow(`SELECT since AS time, ${FIELDS}, ${HANDLING}, grouped_by, in_group FROM "@alerts" WHERE id = ${literal(episode)}`, (rows) => (open = rows));
  follow(`SELECT time, status, reason, ${FIELDS} FROM "@firings" WHERE episode = ${literal(episode)}`, (rows) => (firings = rows));
  draw();
  return [summary, form.node, records, history, evidence, html("p", { class: "remark" }, "Episode ", html("code", {}, episode))];
}

function unknown({ isLoaded }) {
  return [
    html("div", { class: "title" }, html("span", { class: "actions" }, closeButton())),
    isLoaded && nothing("This alert is not open", "Nor is it among the latest 1,000 firings. The command tocsin firings lists older ones."),
  ];
}

function describe({ first, end, status }, app) {
  const key = parse(first.key), link = (href, label) => html("a", { class: "button", href }, label);
  const isOpen = status === "firing";
  return [
    html("div", { class: "title" },
      html("h1", {}, first.rule), badge(status), badge(first.severity), isOpen && handlingBadges(first),
      html("span", { class: "actions" },
        app.may_write && link(silenceFor(first.rule, key), "Silence…"),
        app.may_write && link(whyFor(first.rule, first.stream, key, first.time), "Why?"),
        link(addressOf("rules", { rule: first.rule }), "Rule"), closeButton())),
    first.message && html("p", { class: "message" }, folded(first.message)),
    html("p", { class: "about" }, pairs(key), "on ", first.stream, " at ", time(first.time), " UTC", isOpen && [", open for ", age(first.time)]),
    isOpen && first.in_group && html("p", { class: "notice" }, "Acknowledging it acknowledges ",
      html("a", { href: addressOf("alerts", { group: first.in_group }) }, "its whole group"), ": ", pairs(parse(first.grouped_by))),
    isOpen && first.silenced_by && html("p", { class: "notice" }, "A ", html("a", { href: "#silences" }, "silence"), " holds this alert's notices back."),
    end && html("p", { class: "fine" }, "Resolved at ", time(end.time), " UTC", end.reason ? `: ${end.reason}` : "."),
  ];
}

const recordOf = ({ title, record }) => html("div", { class: "record" }, title && html("h3", {}, title),
  html("dl", {}, Object.entries(parse(record)).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, folded(value))))));
