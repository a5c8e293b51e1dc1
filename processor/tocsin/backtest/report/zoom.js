// Zooming and pointing, by mouse, keys and touch. The wheel, and a finger that moves up or down, scroll the page.

const LEAST_DRAG = 6, MOST_ZOOM = 1e6;

// Makes `plots` move the view over the chart, draws it, and returns the buttons.
function zoomable(plots, chart, view, { left, right }, { draw, point, pick }) {
  const whole = chart.end - chart.start, span = () => view.end - view.start, isZoomed = () => span() < whole * 0.9999;
  const least = Math.min(whole, Math.max(4, whole / MOST_ZOOM, 6 * (chart.thinned?.step ?? 0)));
  const timeAt = (across, { start, end } = view) => scale(left, right, start, end)(across);
  const selection = html("div", { class: "selection", hidden: "" }), range = html("span", { class: "range", role: "status" });

  // Shows `length` of the chart, with `time` at this share of the width.
  function look(time, share, length) {
    length = Math.min(whole, Math.max(least, length));
    view.start = Math.max(chart.start, Math.min(time - share * length, chart.end - length));
    view.end = view.start + length;
    if (!isZoomed()) [view.start, view.end] = [chart.start, chart.end];
    const round = (at) => (chart.by_index || length < MINUTE ? Math.round(at) : Math.round(at / SECOND) * SECOND);
    const [from, to] = [view.start, view.end].map((at) => html("span", {}, placeOn(chart, round(at))));
    range.replaceChildren(...(isZoomed() ? [from, " to ", to] : []));
    plots.classList.toggle("zoomed", isZoomed());
    // A button that is `disabled` would lose the focus.
    for (const { button, isUseless } of actions) button.setAttribute("aria-disabled", isUseless());
    point(null);
    draw();
  }

  // The buttons zoom in on what the chart is about, while that is in view.
  function zoom(factor) {
    const isFocused = factor < 1 && view.start <= (chart.focus ?? NaN) && chart.focus <= view.end;
    look(isFocused ? chart.focus : view.start + span() / 2, 0.5, span() * factor);
  }
  const pan = (share) => look(view.start + share * span(), 0, span());
  const reset = () => look(chart.start, 0, whole);
  const actions = [
    ["‹", "Earlier", ["ArrowLeft"], () => pan(-1 / 3), () => view.start <= chart.start],
    ["›", "Later", ["ArrowRight"], () => pan(1 / 3), () => view.end >= chart.end],
    ["−", "Zoom out", ["-", "_"], () => zoom(2), () => !isZoomed()],
    ["+", "Zoom in", ["+", "="], () => zoom(1 / 2), () => span() <= least * 1.001],
    ["Reset", "Reset zoom", ["0", "Escape"], reset, () => !isZoomed()],
  ].map(([text, name, keys, act, isUseless]) => {
    const button = html("button", { type: "button", "aria-label": name, title: `${name} (${keys[0].replace("Arrow", "")})` }, text);
    button.addEventListener("click", act);
    return { button, keys, act, isUseless };
  });
  const hint = html("span", { class: "hint" }, matchMedia("(pointer: coarse)").matches ? "Pinch to zoom" : "Drag to zoom");
  const controls = html("div", { class: "zoom on-screen" }, range, hint, html("span", { class: "buttons" }, actions.map((action) => action.button)));
  for (const node of [plots, controls]) {
    node.addEventListener("keydown", (event) => {
      const action = actions.find(({ keys }) => keys.includes(event.key));
      if (!action || action.isUseless() || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      action.act();
    });
  }

  // A gesture lasts while the same pointers are down. `from` has where each was as it began, and `before` the view.
  const pointers = new Map();
  let gesture = null, lastTap = null;
  const placeOf = (event) => {
    const box = plots.getBoundingClientRect();
    return [Math.max(left, Math.min(right, event.clientX - box.left)), event.clientY - box.top];
  };
  const shareOf = (across) => (across - left) / (right - left);
  const begin = (hasMoved) => (gesture = pointers.size ? { from: [...pointers.values()], before: { ...view }, hasMoved } : null);

  plots.addEventListener("pointerdown", (event) => {
    if (event.button) return;
    pointers.set(event.pointerId, placeOf(event)[0]);
    if (event.isTrusted) plots.setPointerCapture(event.pointerId); // What is under the pointer gets drawn anew.
    begin(pointers.size > 1);
  });
  plots.addEventListener("pointermove", (event) => {
    const [across, down] = placeOf(event);
    if (!pointers.has(event.pointerId)) return point(timeAt(across), down);
    pointers.set(event.pointerId, across);
    const { from, before } = gesture, now = [...pointers.values()], length = before.end - before.start;
    gesture.hasMoved ||= Math.abs(now[0] - from[0]) >= LEAST_DRAG;
    if (!gesture.hasMoved) return;
    if (now.length > 1) {
      const apart = ([a, b]) => Math.max(20, Math.abs(a - b)), middle = ([a, b]) => (a + b) / 2;
      look(timeAt(middle(from), before), shareOf(middle(now)), (length * apart(from)) / apart(now));
    } else if (event.pointerType !== "touch") {
      point(null);
      selection.hidden = false;
      Object.assign(selection.style, { left: `${Math.min(from[0], across)}px`, width: `${Math.abs(across - from[0])}px` });
    } else if (isZoomed()) {
      look(timeAt(from[0], before), shareOf(across), length);
    } else {
      point(timeAt(across), down);
    }
  });
  plots.addEventListener("pointerup", (event) => {
    if (!pointers.delete(event.pointerId)) return;
    const [across, down] = placeOf(event), { from, hasMoved } = gesture, isTouch = event.pointerType === "touch";
    begin(true);
    selection.hidden = true;
    if (!hasMoved) {
      // A finger can't hover, so its first tap points, and a second on the same spot picks.
      const picks = !isTouch || Math.abs(across - (lastTap ?? NaN)) < 2 * LEAST_DRAG;
      lastTap = across;
      point(timeAt(across), down);
      if (picks) pick(timeAt(across), span() / (right - left));
    } else if (!isTouch && Math.abs(across - from[0]) >= LEAST_DRAG) {
      look(timeAt((from[0] + across) / 2), 0.5, Math.abs(timeAt(across) - timeAt(from[0])));
    }
  });
  plots.addEventListener("pointercancel", (event) => {
    pointers.delete(event.pointerId);
    begin(true);
    selection.hidden = true;
    point(null);
  });
  plots.addEventListener("pointerleave", (event) => event.pointerType === "touch" || point(null));
  plots.addEventListener("blur", () => (point(null), (lastTap = null)));
  plots.addEventListener("dblclick", () => isZoomed() && reset());
  // A pinch on a touchpad comes as a wheel with Ctrl held.
  plots.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    const [across] = placeOf(event);
    look(timeAt(across), shareOf(across), span() * Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100));
  }, { passive: false });

  fill(plots, { tabindex: 0, role: "group", "aria-label": "Chart. Plus and minus zoom, the arrows move, and 0 resets." }, [selection]);
  look(view.start ?? chart.start, 0, view.start === undefined ? whole : span());
  return controls;
}
