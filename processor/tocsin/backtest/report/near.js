// How near the records came to each rule that never fired.

function drawNear({ rules, left_out: leftOut }) {
  const entries = rules.map(({ rule, key, time, outcome, text, chart }) => {
    const hasChart = Number.isInteger(chart);
    const entry = html(hasChart ? "button" : "div", hasChart ? { type: "button", title: "Show its chart" } : {},
      html("span", { class: "subject" }, html("b", {}, rule), badge(outcome)),
      html("span", { class: "finding" }, text),
      html("span", { class: "about" }, [key, time && plainTime(time)].filter(Boolean).join(" · ")));
    if (hasChart) entry.addEventListener("click", () => (show(chart), stage.scrollIntoView({ block: "nearest" })));
    return entry;
  });
  return section("Rules that never fired", "how near the records came",
    html("div", { class: "box scrolls near-misses" }, entries), leftOut && html("p", { class: "remark" }, leftOut));
}
