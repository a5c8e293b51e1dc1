// Times and ages. Ages go by the server's clock, since the browser's may be wrong.

let ahead = null;

export const setClock = (serverTime) => (ahead = Date.parse(serverTime) - Date.now());
export const isClockSet = () => ahead !== null;
export const now = () => Date.now() + (ahead ?? 0);

export const time = (text) => html("span", { title: text }, plainTime(text.replace(/\.\d+/, "")));

export function duration(milliseconds) {
  const units = [["d", DAY], ["h", HOUR], ["m", MINUTE], ["s", SECOND]];
  const n = units.findIndex(([, size]) => milliseconds >= size);
  if (n < 0) return "0s";
  const [[name, size], next] = units.slice(n), rest = n < 2 && Math.floor((milliseconds % size) / next[1]);
  return `${Math.floor(milliseconds / size)}${name}${rest ? ` ${rest}${next[0]}` : ""}`;
}

// How long ago, or how long until. It keeps ticking, which a screen reader is not to read out.
export const age = (text) => html("time", { datetime: text, title: plainTime(text), "aria-live": "off" }, distance(text));

const distance = (text) => duration(Math.abs(now() - Date.parse(text)));
setInterval(() => {
  for (const node of document.querySelectorAll("time")) {
    const text = distance(node.dateTime);
    if (node.textContent !== text) node.textContent = text;
  }
}, SECOND);
