// Talks to the server. Addresses are relative, so that a proxy may put it under a path.

// A whole number past 2^53 keeps its digits.
export const parse = (text) => JSON.parse(text, (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? BigInt(context.source) : value);

// Throws an Error with the server's `status`, and any `mistakes`.
export async function call(path, body, signal) {
  const options = body && { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, { ...options, signal }).catch(() => {
    throw new Error("the server doesn't answer");
  });
  if (response.status === 401) location.reload();
  const isJson = response.headers.get("content-type") === "application/json";
  const answer = isJson ? parse(await response.text()) : { error: `the server answered ${response.status}` };
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status, mistakes: answer.mistakes });
  return answer;
}

// Keeps a query's answer until `signal` aborts, connecting again whenever it has to.
// `onLost` gets the server's reason, if it gave one.
export function watch(q, signal, { onAnswer, onFreshness, onLost, onWrong }) {
  const url = new URL(`api/watch?${new URLSearchParams({ q, mode: "conflate", interval: 0.25 })}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  let socket, columns, rows, failure;

  function take(notice) {
    if (notice.type === "error") return (failure = notice);
    onFreshness?.(notice.freshness);
    if (notice.type === "heartbeat") return;
    if (notice.type === "snapshot") [columns, rows] = [notice.columns, new Map()];
    for (const [id, row] of Object.entries(notice.rows)) row ? rows.set(id, row) : rows.delete(id);
    if (notice.order) rows = new Map(notice.order.map((id) => [id, rows.get(id)]));
    onAnswer({ columns, rows, isSnapshot: notice.type === "snapshot" });
  }

  function connect() {
    if (signal.aborted) return;
    [socket, failure] = [new WebSocket(url), null];
    socket.onmessage = (event) => (signal.aborted ? socket.close() : take(parse(event.data)));
    socket.onclose = () => {
      if (signal.aborted) return;
      if (failure?.code === "query") return onWrong?.(failure.message);
      onLost?.(failure?.message);
      setTimeout(connect, 2000);
    };
  }
  signal.addEventListener("abort", () => socket?.readyState === WebSocket.OPEN && socket.close());
  connect();
}

// Asks for `path` now, after each pause while the tab is in view, and when the tab comes back into view.
// `seconds` is the pause, or a function that returns it.
// `onError` hears of each failure, and gets null with each answer. It returns a function that asks at once.
export function poll(path, seconds, signal, onAnswer, onError) {
  let timer, request;

  async function ask() {
    if (signal.aborted) return;
    clearTimeout(timer);
    request?.abort();
    request = new AbortController();
    // A request waits for long while Kafka is away, and a browser has only a few connections to spend on those.
    const wanted = AbortSignal.any([signal, request.signal]);
    const answer = await call(path, undefined, wanted).catch((error) => error);
    if (wanted.aborted) return;
    timer = setTimeout(() => document.hidden || ask(), (typeof seconds === "function" ? seconds() : seconds) * 1000);
    onError?.(answer instanceof Error ? answer : null);
    if (!(answer instanceof Error)) onAnswer(answer);
  }
  document.addEventListener("visibilitychange", () => document.hidden || ask(), { signal });
  ask();
  return ask;
}
