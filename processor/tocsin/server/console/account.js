// Signing in and out, and the name that goes into the history of a change.

import { forgetDrafts } from "./drafts.js";
import { button, on } from "./parts.js";

// The sign-in page hands the part after # back, so the view that is open now comes up again.
export function signIn(label) {
  const link = html("a", { href: "sign-in" }, label), aim = () => (link.hash = location.hash);
  for (const event of ["pointerdown", "focus", "click"]) on(link, event, aim);
  return link;
}

export const signInTo = (purpose) => html("p", { class: "about" }, signIn("Sign in with the write token"), ` to ${purpose}.`);

export const account = (app) => [!app.may_write && signIn("Sign in"), app.signed_in && button("Sign out", "bare link", signOut)];

async function signOut({ target }) {
  const response = await fetch("sign-out", { method: "POST" }).catch(() => null);
  if (!response?.ok) return (target.textContent = "Still signed in: try again");
  forgetDrafts();
  location.reload();
}

export function actorInput() {
  const input = html("input", { name: "actor", placeholder: "For the history", autocomplete: "name" });
  input.value = localStorage.getItem("tocsin-actor") ?? "";
  return on(input, "input", () => localStorage.setItem("tocsin-actor", input.value));
}

export const actor = () => localStorage.getItem("tocsin-actor")?.trim() || "console";
