// The sheet that lies over a page. The address says which one is open, so everything that closes it goes by the address.

import { closePanel } from "./address.js";
import { banner } from "./freshness.js";
import { on } from "./parts.js";
import { markFocus } from "./redraw.js";

let open = null;

// Shows what `draw(signal)` returns, unless that panel is open already. With no name, it only closes the open one.
export function showPanel(name, value, draw) {
  if (open?.name === name && open?.value === value) return;
  open?.close();
  open = null;
  if (!name) return;
  const shown = new AbortController(), refocus = markFocus();
  const sheet = html("dialog", { "aria-label": name }, banner(), html("div", { class: "content" }, draw(shown.signal)));
  on(sheet, "click", (event) => event.target === sheet && sheet.close());
  on(sheet, "close", () => shown.signal.aborted || closePanel(name));
  document.body.append(sheet);
  sheet.showModal();

  function close() {
    shown.abort();
    sheet.remove();
    refocus();
  }
  open = { name, value, close };
}

export const closeButton = () =>
  on(html("button", { type: "button", class: "button", autofocus: "" }, "Close"), "click", (event) => event.target.closest("dialog").close());
