// Changes what is on the page without losing the keyboard's place.
//
// A control is known again by the `data-id` of the nodes around it, and by its own `data-id`, label, address or text.
// So give a `data-id` to each item of a list, and to a control whose text changes.

const CONTROLS = "a, button, input, select, textarea, summary, [tabindex]";

// While the control that had the focus is away, as when a page is still loading, this has its place and its stand-in.
let awaited = null;

// Replaces a node's children. Strings become text, and never markup.
export function put(node, ...children) {
  keepingFocus(node, () => {
    node.replaceChildren();
    fill(node, {}, children);
  });
  return node;
}

// Returns a function that takes pairs of an id and an item, and shows `draw(item)` for each in `parent`.
// An item that hasn't changed keeps its node, so text in it stays selected.
export function keyedList(parent, draw) {
  let drawn = new Map();
  return (entries, { anew = false } = {}) => keepingFocus(parent, () => {
    const before = anew ? new Map() : drawn;
    drawn = new Map([...entries].map(([id, item]) => {
      const text = JSON.stringify(item, (_, value) => (typeof value === "bigint" ? String(value) : value));
      return [id, before.get(id)?.text === text ? before.get(id) : { text, node: fill(draw(item), { "data-id": id }, []) }];
    }));
    const nodes = new Set([...drawn.values()].map(({ node }) => node));
    for (const node of [...parent.children]) if (!nodes.has(node)) node.remove();
    [...nodes].forEach((node, n) => parent.children[n] === node || parent.insertBefore(node, parent.children[n] ?? null));
  });
}

// Returns a function that brings the focus back to where it is now, even if that has been redrawn by then.
export function markFocus() {
  const place = placeOf(document.activeElement);
  return () => restore(document.getElementById("page"), place);
}

function keepingFocus(node, change) {
  const focused = document.activeElement;
  if (awaited?.standIn !== focused) awaited = null;
  const isAffected = node.contains(focused) || (awaited && focused.contains(node));
  const place = isAffected && (awaited?.place ?? placeOf(focused));
  change();
  if (place && (awaited || document.activeElement !== focused)) restore(node.contains(focused) || !awaited ? node : focused, place);
}

function pathOf(node) {
  const own = node.dataset.id ?? node.ariaLabel ?? node.getAttribute("name") ?? node.getAttribute("href") ?? node.textContent;
  const around = node.parentElement?.closest("[data-id]");
  return [...(around ? pathOf(around) : []), own];
}

const placeOf = (node) => ({ path: pathOf(node), selection: [node.selectionStart, node.selectionEnd] });

// If the control has gone, its row gets the focus, or else the whole list. Never does a neighbour's control get it.
function restore(within, place) {
  const candidates = [...within.querySelectorAll(`${CONTROLS}, [data-id]`)];
  const byPath = new Map(candidates.map((node) => [JSON.stringify(pathOf(node)), node]));
  const [same, ...around] = place.path.map((_, n) => byPath.get(JSON.stringify(place.path.slice(0, place.path.length - n))));
  const target = same ?? around.find(Boolean) ?? within;
  if (!target.matches(CONTROLS)) target.tabIndex = -1;
  target.focus({ preventScroll: true });
  if (typeof same?.selectionStart === "number") same.setSelectionRange(...place.selection);
  awaited = same ? null : { place, standIn: target };
}
