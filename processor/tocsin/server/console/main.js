// Start here. This shows the page and the panel that the address names, under the bar of tabs.
//
// A page or a panel is a function that takes a context and returns nodes. The context has `app`, which is the answer of
// /api/app, and `signal`, which aborts when the nodes are taken away. To add one, name it in PAGES or PANELS.

import { account } from "./account.js";
import { onAddress, option, pageAddress, pageName } from "./address.js";
import { alerts, firings } from "./alerts.js";
import { setClock } from "./clock.js";
import { dumpPage } from "./dump.js";
import { explore } from "./explore.js";
import { firingPanel } from "./firing.js";
import { onFreshness, onLost } from "./freshness.js";
import { groupPanel } from "./groups.js";
import { showPanel } from "./panel.js";
import { partitions } from "./partitions.js";
import { nothing, on, sentence } from "./parts.js";
import { put } from "./redraw.js";
import { rules } from "./rules.js";
import { call, watch } from "./server.js";
import { silences } from "./silences.js";
import { why } from "./why.js";

const TABS = { alerts, firings, why, rules, silences, explore, partitions };
const PAGES = { ...TABS, dump: dumpPage };
// A panel lies over any page whose address has its option, as in #firings?alert=ID. It also gets that option's value.
const PANELS = { alert: firingPanel, group: groupPanel };

const element = (id) => document.getElementById(id);
const openAlerts = html("b", { class: "badge bad", hidden: "" });
let app, shown;

function show({ anew = false } = {}) {
  const name = Object.hasOwn(PAGES, pageName()) ? pageName() : "alerts";
  put(element("tabs"), Object.keys(TABS).map((tab) =>
    html("a", { href: `#${tab}`, "aria-current": tab === name }, sentence(tab), tab === "alerts" && openAlerts)));
  if (!app) return;
  if (anew || !shown) {
    shown?.abort();
    shown = new AbortController();
    put(element("page"), PAGES[name]({ app, signal: shown.signal }));
  }
  const panel = Object.keys(PANELS).find(option);
  showPanel(panel, panel && option(panel), (signal) => PANELS[panel]({ app, signal }, option(panel)));
}

async function loadApp() {
  const before = app;
  try {
    app = await call("app");
  } catch (error) {
    if (!app) put(element("page"), html("div", { class: "box" }, nothing("Waiting for the app", sentence(error.message))));
    return;
  }
  setClock(app.now);
  put(element("app"), app.app);
  put(element("account"), account(app));
  if (before?.plan !== app.plan || before.may_write !== app.may_write) show({ anew: true });
}

// A snapshot comes at the start, after a lost connection, and when another plan is deployed.
watch('SELECT COUNT(*) AS n FROM "@alerts"', new AbortController().signal, {
  onAnswer({ rows, isSnapshot }) {
    const [{ n }] = rows.values();
    put(openAlerts, n.toLocaleString("en")).hidden = !n;
    document.title = `${n ? `(${n}) ` : ""}Tocsin`;
    if (isSnapshot) loadApp();
  },
  onFreshness,
  onLost(reason) {
    onLost(reason);
    loadApp();
  },
});

// Opening or closing a panel leaves the page under it as it is.
onAddress((before, after) => {
  const [old, wanted] = [before, after].map((address) => pageAddress(address, Object.keys(PANELS)));
  show({ anew: old !== wanted });
});
on(window, "keydown", (event) => {
  const filter = document.querySelector(".filter");
  if (event.key !== "/" || !filter || event.target.matches("input, textarea")) return;
  event.preventDefault();
  filter.focus();
});
show();
