// The levels of severity, the worst first, and the expression that gives an alert's place among them.

export const LEVELS = ["critical", "error", "warning", "info"];
export const URGENCY = `CASE severity ${LEVELS.map((level, n) => `WHEN '${level}' THEN ${n}`).join(" ")} END`;
