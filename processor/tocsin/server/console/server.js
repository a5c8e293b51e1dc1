// Talks to the server. Addresses are relative, so that a proxy may put it under a path.

// A whole number past 2^53 keeps its digits.
export const parse = (text) => JSON.parse(text, (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value);

export const quoted = (name) => (/^[a-z_]\w*$/i.test(name) && !RESERVED.test(name) ? name : `"${name}"`);
const RESERVED = /^(let|var|declare|select|rule|stream|from|where|when|do|as|and|or|not|in|is|like|between|case|then|else|end|null|true|false)$/i;

// Throws an Error with the server's `status`, and any `mistakes`.
export async function call(path, body) {
  const options = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("the server doesn't answer");
  });
  if (response.status === 401) location.reload();
  const isJson = response.headers.get("content-type") === "application/json";
  const answer = isJson ? parse(await response.text()) : { error: `the server answered ${response.status}` };
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status, mistakes: answer.mistakes });
  return answer;
}

// Keeps a query's answer until `signal` aborts, connecting again whenever it has to.
export function watch(q, signal, { onAnswer, onFreshness, onLost, onWrong }) {
  const url = new URL(`api/watch?${new URLSearchParams({ q, mode: "conflate", interval: 0.25 })}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  let socket, columns, rows, wrong = false;

  function take(notice) {
    if (notice.type === "error") return (wrong = notice.code === "query") && onWrong?.(notice.message);
    onFreshness?.(notice.freshness);
    if (notice.type === "heartbeat") return;
    if (notice.type === "snapshot") [columns, rows] = [notice.columns, new Map()];
    for (const [id, row] of Object.entries(notice.rows)) row ? rows.set(id, row) : rows.delete(id);
    if (notice.order) rows = new Map(notice.order.map((id) => [id, rows.get(id)]));
    onAnswer({ columns, rows, isSnapshot: notice.type === "snapshot" });
  }

  function connect() {
    if (signal.aborted) return;
    socket = new WebSocket(url);
    socket.onmessage = (event) => (signal.aborted ? socket.close() : take(parse(event.data)));
    socket.onclose = () => {
      if (signal.aborted || wrong) return;
      onLost?.();
      setTimeout(connect, 2000);
    };
  }
  signal.addEventListener("abort", () => socket?.readyState === WebSocket.OPEN && socket.close());
  connect();
}

// Runs `step` now, and again after each pause while the tab is in view.
export async function repeat(seconds, signal, step) {
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await step();
    await new Promise((resume) => setTimeout(resume, seconds * 1000));
  }
}
