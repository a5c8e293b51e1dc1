// The address, as in #explore?from=seen&sort=temp, holds all that chooses a view, so any view can be reloaded and shared.

const split = (address) => address.slice(1).match(/^([^?]*)\??(.*)$/s).slice(1);
let current = location.hash, listener;

export const pageName = () => split(location.hash)[0];
export const option = (name) => new URLSearchParams(split(location.hash)[1]).get(name);

// Options that are null or empty are left out.
export function addressOf(page, options = {}) {
  const search = String(new URLSearchParams(Object.entries(options).filter(([, value]) => value)));
  return `#${page || "alerts"}${search && `?${search}`}`;
}

// Returns an address, by default the present one, with some options changed.
export function addressWith(changes, address = location.hash) {
  const [page, search] = split(address);
  return addressOf(page, { ...Object.fromEntries(new URLSearchParams(search)), ...changes });
}

export const pageAddress = (address, panels) => addressWith(Object.fromEntries(panels.map((name) => [name, null])), address);

// Notes a change that the page has shown already, such as a sort. It is no step for the Back button.
export function remember(changes) {
  history.replaceState(history.state, "", addressWith(changes));
  current = location.hash;
}

export function go(address) {
  location.hash = address;
}

// Opening a panel is a step, so Back closes it.
export function openPanel(name, value) {
  history.pushState({ panel: name }, "", addressWith({ [name]: value }));
  changed();
}

// Shows another panel in place of the open one. It is no step for the Back button.
export function replacePanel(old, name, value) {
  history.replaceState(history.state?.panel ? { panel: name } : null, "", addressWith({ [old]: null, [name]: value }));
  changed();
}

// A panel that came with a link has no step to go back to.
export function closePanel(name) {
  if (history.state?.panel === name) return history.back();
  history.replaceState(null, "", addressWith({ [name]: null }));
  changed();
}

// `handle` gets the address before and after each change.
export function onAddress(handle) {
  listener = handle;
  addEventListener("hashchange", changed);
}

function changed() {
  const before = current;
  current = location.hash;
  listener(before, current);
}
