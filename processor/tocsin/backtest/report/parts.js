// The page's content, and the small parts that the other scripts share.

const content = JSON.parse(document.getElementById("content").textContent);
const TONES = {
  caught: "good", "true alarm": "good", missed: "bad", "false alarm": "warn", added: "new", removed: "old", moved: "shifted",
  standing: "warn", current: "new", best: "good", "fell short": "old", "too brief": "warn", "held back": "warn",
  "already open": "warn", "never true": "old", "always NULL": "bad", "no records": "bad",
};

const widthOf = (node) => Math.max(280, node.clientWidth);
const badge = (text) => html("span", { class: `badge ${TONES[text]}` }, text);
const section = (title, remark, ...body) =>
  html("section", {}, html("h2", {}, title, remark && html("small", {}, remark)), body);
