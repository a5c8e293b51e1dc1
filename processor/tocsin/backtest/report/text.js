// Users' text, which may be long, have many lines or hold control characters. The console has this script too.

const SHORT_TEXT = { characters: 300, lines: 5 }, PRINTED_TEXT = { characters: 10000, lines: 200 };
// These would be invisible, or would reorder the text around them.
const UNSEEN_CHARACTER = /([\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2066-\u2069\ufeff])/;

// Words of the page's own among users' text.
const asideText = (words, kind = "") => html("i", { class: `aside ${kind}` }, words);

function visibleText(text) {
  const escaped = (code) => (code < 256 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16).padStart(4, "0")}`);
  return text.split(UNSEEN_CHARACTER).map((part, n) => (n % 2 ? asideText(escaped(part.charCodeAt(0))) : part));
}

function textButton(label, act) {
  const button = html("button", { type: "button", class: "act on-screen" }, label);
  button.addEventListener("click", act);
  return button;
}

// Long text is folded. NULL and empty text are set apart from any text that spells them.
function foldedText(text, isPrinted = false) {
  if (!text) return asideText(text === null ? "NULL" : "empty");
  const { characters, lines } = isPrinted ? PRINTED_TEXT : SHORT_TEXT;
  const start = text.slice(0, characters).split("\n", lines).join("\n"), node = html("bdi", {}, visibleText(start));
  if (start === text) return node;
  const rest = `${(text.length - start.length).toLocaleString("en")} more characters`;

  function unfold() {
    const whole = html("bdi", { class: "unfolded", tabindex: 0 });
    for (const part of visibleText(text)) whole.append(part); // There may be more parts than a call takes.
    node.replaceWith(whole);
    whole.focus({ preventScroll: true });
  }
  return fill(node, {}, ["… ", textButton(`Show ${rest}`, unfold), asideText(`and ${rest}`, "on-paper")]);
}
