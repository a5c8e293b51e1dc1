// Firings over time, as a row of bars for each rule.

function drawTimeline({ start, step, rows, incidents }, width) {
  const peakOf = ({ counts }) => (counts.some(Boolean) ? `peak ${Math.max(...counts).toLocaleString("en")}` : "none");
  const widest = (texts) => 7.5 * Math.max(...texts.map((text) => text.length));
  // Names that don't fit beside their bars stand above them.
  const beside = Math.max(LEFT, 24 + widest(rows.map((row) => row.name))), above = beside > width / 3 ? 16 : 0;
  const left = above ? 24 : beside, right = width - Math.max(66, 8 + widest(rows.map(peakOf)));
  const end = start + step * rows[0].counts.length, x = scale(start, end, left, right);
  const rowHeight = (rows.length > 3 ? 34 : 52) + above, bottom = rows.length * rowHeight;
  const slot = x(start + step) - x(start), gap = slot > 4 ? Math.max(1, slot / 8) : 0;
  const picture = svg("svg", { width, height: bottom + 22, role: "img", "aria-label": "Firings over time" },
    timeAxis(x, start, end, right + 12, 0, bottom),
    incidents.map((span) => band(x, span, 0, bottom, "wash incident")),
    rows.map(({ name, counts }, row) => {
      const base = (row + 1) * rowHeight, most = Math.max(...counts);
      return [
        svg("text", above ? { class: "name", x: left, y: base - rowHeight + 19 } : { class: "name end", x: left - 12, y: base - 6 }, name),
        svg("text", { class: "tick", x: right + 8, y: base - 6 }, peakOf({ counts })),
        svg("line", { class: "base", x1: left, x2: right, y1: base, y2: base }),
        counts.map((count, n) => {
          const height = Math.max(2, (count / most) * (rowHeight - above - 10)), time = start + n * step;
          return count && svg("rect", { class: "mark firing", x: x(time) + gap / 2, y: base - height, width: slot - gap, height });
        }),
      ];
    }));

  // A bar may be thinner than a finger, so the tooltip is that of the row's nearest bar.
  const tooltip = html("div", { class: "tooltip on-screen", hidden: "" }), node = html("div", { class: "bars", tabindex: -1 }, picture, tooltip);
  function point(event) {
    const box = picture.getBoundingClientRect(), across = event.clientX - box.left, row = Math.floor((event.clientY - box.top) / rowHeight);
    const bars = (rows[row]?.counts ?? []).map((count, n) => [x(start + (n + 0.5) * step), count, start + n * step]);
    const [middle, count, time] = nearest(bars.filter((bar) => bar[1]), across) ?? [];
    tooltip.hidden = !(Math.abs(middle - across) < slot / 2 + 12);
    if (tooltip.hidden) return;
    tooltip.replaceChildren(html("p", {}, fullTime(time)), html("div", {}, html("span", {}, rows[row].name), html("b", {}, count.toLocaleString("en"))));
    const wide = tooltip.offsetWidth, beside = middle + 14 + wide <= width ? middle + 14 : middle - 14 - wide;
    Object.assign(tooltip.style, { left: `${Math.max(0, beside)}px`, top: `${row * rowHeight - 16}px` });
  }
  for (const type of ["pointermove", "pointerup"]) node.addEventListener(type, point);
  node.addEventListener("pointerleave", (event) => (tooltip.hidden ||= event.pointerType !== "touch"));
  for (const type of ["pointercancel", "blur"]) node.addEventListener(type, () => (tooltip.hidden = true));
  return node;
}
