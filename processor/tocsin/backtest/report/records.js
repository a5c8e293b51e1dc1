// A dump: its firing, its charts and the table of its records. The console has this script too.

const drawDump = (() => {
  const CELLS_AT_ONCE = 1500, MOST_PRINTED_ROWS = 2000, PRINTED_WIDTH = 660, NARROW = 640;
  const figure = (number) => number.toLocaleString("en");

  function leastWidth(table) {
    table.style.width = 0;
    const width = table.offsetWidth;
    table.style.width = "";
    return width;
  }

  function recordsTable({ columns, rows, count, before, on_row: onRow }, fired) {
    const step = Math.max(10, Math.min(60, Math.floor(CELLS_AT_ONCE / columns.length)));
    const body = html("div", { class: "box rows" }), status = html("span", { role: "status" });
    const search = html("input", { type: "search", class: "on-screen", placeholder: "Search the records", "aria-label": "Search the records" });
    const everyRow = rows.map((_, n) => n);
    // `found` has the numbers of the rows that match, of which those from `first` up to `stop` are on the page.
    let found = everyRow, first, stop, chosen = null, lowered = null;

    function around(row, most) {
      const after = found.findIndex((n) => n >= row), middle = after < 0 ? found.length : after;
      const start = Math.max(0, Math.min(middle - Math.floor(most / 2), found.length - most));
      return [start, Math.min(found.length, start + most)];
    }

    const kindOf = (column) => [column.figure && "figure", column.tested && "tested"].filter(Boolean).join(" ");
    const across = (kind, ...words) => html("tr", { class: kind }, html("td", { colspan: columns.length }, words));

    function rowOf(n, isPrinted) {
      const [index, time, ...cells] = rows[n], isFired = onRow && n === before;
      return html("tr", { class: isFired ? "fired" : n === chosen ? "chosen" : "", "data-row": n },
        html("td", { class: "figure place" }, isFired && html("span", { class: "badge bad" }, "fired"), " ", index),
        html("td", { class: "place" }, plainTime(time)),
        cells.map((text, column) => html("td", { class: kindOf(columns[column + 2]), "data-label": columns[column + 2].name },
          foldedText(text, isPrinted))));
    }

    function show(isPrinted = false) {
      const [from, to] = isPrinted ? around(before, MOST_PRINTED_ROWS) : [first, stop];
      const shown = found.slice(from, to), lines = shown.map((n) => rowOf(n, isPrinted));
      const isInView = (from === 0 || found[from - 1] < before) && (to === found.length || found[to] >= before);
      if (!onRow && isInView) lines.splice(shown.filter((n) => n < before).length, 0, across("fired", plainTime(fired)));
      const more = (left, word, grow) => left > 0 && across("rest", isPrinted
        ? asideText(`${figure(left)} ${word} records are not printed`)
        : textButton(`Show ${word} records (${figure(left)})`, () => widen(word, grow)));
      const head = html("tr", {}, columns.map((column) => html("th", { class: kindOf(column), title: column.type ?? "" }, column.name)));
      body.replaceChildren(html("table", { "aria-label": "Records" }, html("thead", {}, head), html("tbody", {},
        more(from, "earlier", () => (first = Math.max(0, first - 4 * step))), lines,
        more(found.length - to, "later", () => (stop = Math.min(found.length, stop + 4 * step))))));
      body.className = `box rows${isPrinted ? " printed" : ""}`;
      body.classList.toggle("stacked", isPrinted ? leastWidth(body.firstChild) > PRINTED_WIDTH : body.clientWidth < NARROW);
      status.textContent = found === everyRow ? "" : `${figure(found.length)} of ${figure(rows.length)} have “${search.value}”`;
    }

    // The row beside the button stays where it is on the screen, and takes the focus.
    function widen(word, grow) {
      const edge = () => body.querySelector(`[data-row="${row}"]`), row = found[word === "earlier" ? first : stop - 1];
      const top = edge().getBoundingClientRect().top;
      grow();
      show();
      fill(edge(), { tabindex: -1 }, []).focus({ preventScroll: true });
      (body.closest("dialog") ?? window).scrollBy(0, edge().getBoundingClientRect().top - top);
    }

    function find(row) {
      const words = search.value.toLowerCase();
      if (words) lowered ??= rows.map(([index, time, ...cells]) => [index, plainTime(time), ...cells.map((text) => text ?? "NULL")].join("\0").toLowerCase());
      found = words ? everyRow.filter((n) => lowered[n].includes(words)) : everyRow;
      [first, stop] = around(row, step);
      show();
    }

    function goTo(row) {
      search.value = "";
      chosen = row;
      find(row ?? before);
      body.querySelector(row === null ? ".fired" : `[data-row="${row}"]`)?.scrollIntoView({ block: "center" });
    }

    search.addEventListener("input", () => find(before));
    [first, stop] = around(before, step);
    const cut = rows.length < count && `Only the ${figure(rows.length)} records nearest the firing fit on this page. The command tocsin dump show prints all ${figure(count)}.`;
    const node = html("section", { class: "records" },
      html("div", { class: "tools" }, html("h2", {}, "Records"), status, rows.length > 8 && [textButton("Go to the firing", () => goTo(null)), search]),
      cut && html("p", { class: "remark" }, cut), !count && html("p", { class: "remark" }, "The dump has no records."), body);
    const places = (byIndex) => rows.map(([index, time], n) => [byIndex ? Number(index) : Date.parse(time), n]);
    return { node, show, pick: (chart, at) => goTo(nearest(places(chart.by_index), at)[1]) };
  }

  // Returns a node, and a function that draws it once it is on the page. `isBrief` leaves out what an alert's panel has.
  return function drawDump(view, { isBrief = false, signal } = {}) {
    const table = recordsTable(view.records, view.fired), details = html("div"), message = html("p", { class: "said" });
    const stages = [view.lead, ...view.others].filter(Boolean).map((chart) => [chart, html("div", { class: "drawing" }), {}]);
    const remarks = view.remarks.map((remark) => html("p", { class: "remark" }, remark));
    const node = html("div", { class: "dump" },
      view.notes.length && html("ul", { class: "notes" }, view.notes.map((note) => html("li", {}, note))),
      html("section", { class: "box padded" },
        !isBrief && view.message && message, html("p", { class: "when-fired" }, plainTime(view.fired)),
        view.condition && html("p", { class: "condition" }, html("code", {}, visibleText(view.condition))),
        stages[0]?.[1], remarks, !isBrief && view.details.length && details),
      table.node,
      view.others.length && html("section", {}, html("h2", {}, "Other fields"), html("div", { class: "box padded" }, stages.slice(1).map(([, stage]) => stage))),
      view.file && html("p", { class: "remark" }, "From ", html("code", {}, view.file)));
    let width = null;

    function draw(isPrinted = false) {
      width = node.clientWidth;
      for (const [chart, stage, zoom] of stages) {
        // A tap reads a value off the chart, so only a mouse leads to the record.
        const pick = (at) => matchMedia("(pointer: fine)").matches && table.pick(chart, at);
        stage.replaceChildren(drawChart(chart, isPrinted ? PRINTED_WIDTH : Math.max(260, stage.clientWidth), () => {}, pick, isPrinted ? {} : zoom));
      }
      message.replaceChildren(foldedText(view.message, isPrinted));
      details.replaceChildren(html("details", isPrinted || view.details.length <= 12 ? { open: "" } : {},
        html("summary", {}, "The firing's values"),
        html("dl", {}, view.details.map(([name, text]) => html("div", {}, html("dt", {}, name), html("dd", {}, foldedText(text, isPrinted)))))));
      table.show(isPrinted);
    }

    // A phone resizes the window whenever its address bar or its keyboard moves.
    addEventListener("resize", () => node.clientWidth !== width && !matchMedia("print").matches && draw(), { signal });
    addEventListener("beforeprint", () => draw(true), { signal });
    addEventListener("afterprint", () => draw(), { signal });
    return { node, draw };
  };
})();
