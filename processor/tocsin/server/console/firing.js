// The panel of one alert: how its episode stands now, its record and its dump.

import { addressOf } from "./address.js";
import { age, time } from "./clock.js";
import { dumpOf } from "./dump.js";
import { literal } from "./language.js";
import { closeButton } from "./panel.js";
import { badge, nothing, pairs, spell } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { parse, poll, watch } from "./server.js";
import { silenceFor } from "./silence-form.js";

const FIELDS = "rule, stream, severity, message, id, dump, key, record";

// An episode has the id of the firing that opened it.
export function firingPanel({ app, signal }, episode) {
  const summary = html("div"), evidence = html("div");
  const show = keyedList(summary, (standing) => html("div", {}, standing.first ? describe(standing, app) : unknown(standing)));
  let open, firings, first, isMuted = false, wasOpen = false, hasDump = false;

  function draw() {
    const isLoaded = Boolean(open && firings);
    const end = firings?.find(({ status }) => status === "resolved");
    if (isLoaded) first = open[0] ?? first ?? firings[0];
    wasOpen ||= Boolean(open?.length);
    // In a storm the end may be pushed out of the latest 1,000 firings. A firing that is no alert never has one.
    const status = end ? "resolved" : open?.length ? "firing" : wasOpen ? "resolved" : "fired";
    show([["alert", { isLoaded, first, end, status, isSilenced: status === "firing" && isMuted }]]);
    if (first?.dump && !hasDump) {
      hasDump = true;
      put(evidence, dumpOf(first.dump, episode, signal));
    }
  }

  function follow(query, take) {
    watch(query, signal, {
      onAnswer({ rows }) {
        take([...rows.values()]);
        draw();
      },
    });
  }
  follow(`SELECT since AS time, ${FIELDS} FROM "@alerts" WHERE id = ${literal(episode)}`, (rows) => (open = rows));
  follow(`SELECT time, status, reason, ${FIELDS} FROM "@firings" WHERE episode = ${literal(episode)}`, (rows) => (firings = rows));
  poll("silences/muted", 3, signal, (muted) => {
    isMuted = Object.hasOwn(muted, episode);
    draw();
  });
  draw();
  return [summary, evidence, html("p", { class: "remark" }, "Episode ", html("code", {}, episode))];
}

function unknown({ isLoaded }) {
  return [
    html("div", { class: "title" }, html("span", { class: "actions" }, closeButton())),
    isLoaded && nothing("This alert is not open", "Nor is it among the latest 1,000 firings. The command tocsin firings lists older ones."),
  ];
}

function describe({ first, end, status, isSilenced }, app) {
  const key = parse(first.key), link = (href, label) => html("a", { class: "button", href }, label);
  const isOpen = status === "firing";
  return [
    html("div", { class: "title" },
      html("h1", {}, first.rule), badge(status), badge(first.severity), isSilenced && badge("silenced"),
      html("span", { class: "actions" },
        app.may_write && link(silenceFor(first.rule, key), "Silence…"),
        link(addressOf("rules", { rule: first.rule }), "Rule"), closeButton())),
    first.message && html("p", { class: "message" }, first.message),
    html("p", { class: "about" }, pairs(key), "on ", first.stream, " at ", time(first.time), " UTC", isOpen && [", open for ", age(first.time)]),
    isSilenced && html("p", { class: "notice" }, "A ", html("a", { href: "#silences" }, "silence"), " holds this alert's notices back."),
    first.id !== end?.id && recordOf(first),
    end && [html("p", { class: "fine" }, "Resolved at ", time(end.time), " UTC", end.reason ? `: ${end.reason}` : "."), recordOf(end)],
  ];
}

const recordOf = (row) =>
  html("dl", {}, Object.entries(parse(row.record)).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, spell(value)))));
