// Keeps what has been typed and not yet saved, until the browser's tab is closed or its user signs out.

// Consoles under different paths of one host share the storage.
const PREFIX = `tocsin-draft ${location.pathname} `;

export function draftOf(...name) {
  const key = PREFIX + JSON.stringify(name);
  return {
    read: () => JSON.parse(sessionStorage.getItem(key)),
    write: (value) => sessionStorage.setItem(key, JSON.stringify(value)),
    forget: () => sessionStorage.removeItem(key),
  };
}

export function forgetDrafts() {
  for (const key of Object.keys(sessionStorage)) if (key.startsWith(PREFIX)) sessionStorage.removeItem(key);
}
