// The alerts of rules with GROUP BY, folded into their groups. The server does the counting, so a group may be any size.

import { openPanel, option, remember } from "./address.js";
import { alertsWhere } from "./alert-rows.js";
import { age } from "./clock.js";
import { whereOf } from "./filter.js";
import { handlingForm } from "./handling.js";
import { literal } from "./language.js";
import { closeButton } from "./panel.js";
import { badge, button, count, pairs, part } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { parse, watch } from "./server.js";
import { LEVELS, URGENCY } from "./severity.js";
import { silenceFor } from "./silence-form.js";
import { timelineOf } from "./timeline.js";

const MOST_GROUPS = 100;

// Alerts that have joined no group, as they wait or are held, make a row of their own, whose `in_group` is null.
const groupsQuery = (...conditions) => `SELECT rule, grouped_by, in_group, COUNT(*) AS n, MIN(since) AS oldest, MIN(${URGENCY}) AS urgency,
  COUNT(acknowledged_by) AS acknowledged, MAX(acknowledged_by) AS actor, COUNT(silenced_by) AS silenced,
  COUNT(inhibited_by) AS inhibited, MAX(inhibited_by) AS inhibitor
  FROM "@alerts"${whereOf("grouped_by IS NOT NULL", ...conditions)}GROUP BY rule, grouped_by, in_group
  ORDER BY urgency, oldest DESC LIMIT ${MOST_GROUPS}`;
const idOf = (group) => group.in_group ?? `${group.rule} ${group.grouped_by}`;
const membersOf = ({ rule, grouped_by: values, in_group: id }) =>
  (id ? `in_group = ${literal(id)}` : `in_group IS NULL AND rule = ${literal(rule)} AND grouped_by = ${literal(values)}`);

function badges(group) {
  const some = (number, words, tone) => number > 0 && badge(number === group.n ? words : `${number.toLocaleString("en")} ${words}`, tone);
  return [
    some(group.acknowledged, `acknowledged by ${group.actor}`, "good"),
    some(group.silenced, "silenced"),
    some(group.inhibited, `inhibited by ${group.inhibitor}`),
    !group.in_group && !group.silenced && !group.inhibited && badge("not sent yet", "warn"),
  ];
}

// `onCount` hears how many groups there are.
export function groupList({ app, signal }, { condition, onCount }) {
  const list = html("div", { class: "groups" }), more = html("p", { class: "more", hidden: "" }, `The first ${MOST_GROUPS} groups. Search to see others' alerts.`);
  const boxes = new Map();
  let groups = [], unfolded = null;

  // A box stays while its counts change, so that its members keep their place.
  const show = keyedList(list, (id) => {
    const head = html("div"), body = html("div", { class: "members" });
    boxes.set(id, { showHead: keyedList(head, headOf), body });
    return html("div", { class: "box group" }, head, body);
  });

  function headOf({ group, isOpen }) {
    const toggle = button([html("i", { class: "twist" }), badge(LEVELS[group.urgency]), html("b", {}, group.rule), pairs(parse(group.grouped_by)),
      html("span", { class: "size" }, count(group.n, "alert"))], "bare fold", () => {
      remember({ unfold: isOpen ? null : idOf(group) });
      draw();
    });
    fill(toggle, { "aria-expanded": isOpen, "data-id": "fold" }, []);
    const label = app.may_write && group.acknowledged < group.n ? "Acknowledge…" : "Timeline";
    return html("div", { class: "group-head" }, toggle, badges(group), html("span", { class: "actions" },
      html("span", { class: "about" }, "open for ", age(group.oldest)),
      group.in_group && fill(button(label, "", () => openPanel("group", group.in_group)), { "data-id": "panel" }, [])));
  }

  function draw() {
    const ids = new Set(groups.map(idOf)), wanted = groups.find((group) => idOf(group) === option("unfold"));
    show([...ids].map((id) => [id, id]));
    for (const id of boxes.keys()) if (!ids.has(id)) boxes.delete(id);
    for (const group of groups) boxes.get(idOf(group)).showHead([["head", { group, isOpen: group === wanted }]]);
    const body = wanted && boxes.get(idOf(wanted)).body;
    if (unfolded?.body === body) return;
    unfolded?.shown.abort();
    if (unfolded) put(unfolded.body);
    unfolded = body ? { body, shown: new AbortController() } : null;
    if (body) put(body, alertsWhere(membersOf(wanted), AbortSignal.any([signal, unfolded.shown.signal])));
  }

  watch(groupsQuery(condition), signal, {
    onAnswer({ rows }) {
      groups = [...rows.values()];
      draw();
      list.classList.remove("stale");
      more.hidden = groups.length < MOST_GROUPS;
      onCount(groups.length);
    },
    onLost: () => list.classList.add("stale"),
  });
  return html("div", {}, list, more);
}

// The panel of one group, which is one incident at its sink.
export function groupPanel({ app, signal }, episode) {
  const summary = html("div"), show = keyedList(summary, (standing) => html("div", {}, describe(standing, app)));
  const members = html("div", { hidden: "" }, part("Its alerts"), html("div", { class: "members" }, alertsWhere(membersOf({ in_group: episode }), signal)));
  let group, past;
  const draw = () => show([["group", { group, past: past && { rule: past.rule, key: past.key, open: past.open } }]]);
  const timeline = timelineOf(episode, signal, (answer) => {
    past = answer;
    draw();
  });
  const resolving = "This ends the episodes of all the group's alerts. One whose condition still holds opens again with its next record.";
  const form = handlingForm(app, episode, { resolving, onDone: timeline.renew });

  // The server has counted the page's list already. Only a group that is past its end needs a query of its own.
  function follow(...conditions) {
    const done = new AbortController();
    watch(groupsQuery(...conditions), AbortSignal.any([signal, done.signal]), {
      onAnswer({ rows }) {
        group = [...rows.values()].find((each) => each.in_group === episode);
        if (!group && rows.size === MOST_GROUPS) {
          done.abort();
          return follow(`in_group = ${literal(episode)}`);
        }
        members.hidden = !group;
        form.show({ isOpen: Boolean(group), isAcknowledged: group && group.acknowledged === group.n });
        draw();
      },
    });
  }
  follow();
  draw();
  return [summary, form.node, timeline.node, members, html("p", { class: "remark" }, "Episode ", html("code", {}, episode))];
}

function describe({ group, past }, app) {
  const rule = group?.rule ?? past?.rule, values = group ? parse(group.grouped_by) : past?.key ?? {};
  return [
    html("div", { class: "title" },
      html("h1", {}, rule ?? "Group"), group ? [badge("firing"), badge(LEVELS[group.urgency]), badges(group)] : past?.open === false && badge("resolved"),
      html("span", { class: "actions" }, group && app.may_write && html("a", { class: "button", href: silenceFor(rule, values) }, "Silence…"), closeButton())),
    html("p", { class: "about" }, pairs(values), group && [`a group of ${count(group.n, "alert")}, open for `, age(group.oldest)]),
  ];
}
