// Says which input topics the app has read nothing from, since that is the usual reason for an empty page.

import { time } from "./clock.js";
import { keyedList } from "./redraw.js";
import { poll } from "./server.js";

function note({ topic, skipped_before: skippedBefore }) {
  const code = (text) => html("code", {}, text);
  return html("p", { class: "notice" }, html("b", {}, "No record of ", code(topic), " has been judged yet. "), skippedBefore
    ? ["The app skipped the records from before ", time(skippedBefore), " UTC, and waits for new ones. To judge the old ones too, start ",
      code("tocsin run --from start"), " under a new ", code("--app"), " name."]
    : "Its records are judged as soon as it has some and a worker runs.");
}

export function unreadInputs(signal) {
  const node = html("div"), show = keyedList(node, note);
  poll("inputs/unread", 3, signal, (inputs) => show(inputs.map((input) => [input.topic, input])));
  return node;
}
