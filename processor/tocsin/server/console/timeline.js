// What has become of one alert: when it opened, where it was sent, why it was held, who took it on, and when it ended.

import { time } from "./clock.js";
import { count, part, sentence, trouble } from "./parts.js";
import { keyedList, put } from "./redraw.js";
import { poll } from "./server.js";

const TONES = {
  opened: "bad", updated: "bad", retrying: "warn", failed: "bad", held: "warn", sent: "new", acknowledged: "good", resolved: "good", ended: "good",
};

const line = ({ time: at, kind, text }) => html("li", {},
  html("i", { class: `dot ${Object.hasOwn(TONES, kind) ? TONES[kind] : "old"}` }), time(at), html("span", {}, sentence(plainTime(text))));

// `renew` asks the server at once. `onAnswer` gets each of its answers.
export function timelineOf(episode, signal, onAnswer) {
  const list = html("ol", { class: "timeline", "aria-label": "Timeline" }), note = html("div"), show = keyedList(list, line);
  let said;

  function say(text, draw = (words) => html("p", { class: "remark" }, sentence(words))) {
    if (text !== said) put(note, text && draw(text));
    said = text;
  }
  const renew = poll(`alerts/timeline?${new URLSearchParams({ id: episode })}`, 2, signal, (answer) => {
    show(answer.events.map((event, n) => [n, event]));
    say(answer.left_out ? `${count(answer.left_out, "event")} from the middle left out.` : "");
    onAnswer?.(answer);
  }, (error) => error && say(error.message, error.status === 404 ? undefined : trouble));
  say("reading it…");
  return { node: [part("Timeline", html("span", { class: "about" }, "UTC")), list, note], renew };
}
