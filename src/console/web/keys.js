// Shortcuts. A key presses the visible control that names it, unless it is part of a sentence.

import { h, set } from "./dom.js";

/** An approval takes no press this soon after it appears: that was meant for what was there before. */
export const ARMING = 700;
const TYPING_PAUSE = 1500;
/** An approval's key counts only if no other follows this soon, since it may begin a sentence. */
const LONE_KEY = 350;

/** Shown while it holds. */
export const keysIgnored = set(h("div", "keys-ignored", "Keys are ignored until you pause typing."), { role: "status", hidden: "" });

/** How long a pause ends the typing; 0 if there is none. */
let quietNeeded = 0;
let typingTimer = 0;
/** An approval whose key was just pressed. @type {{ control: HTMLElement, timer: number } | undefined} */
let held;

/** Says whether there was one. */
function dropHeld() {
  const was = held;
  clearTimeout(was?.timer);
  held = undefined;
  return Boolean(was);
}

function endTyping() {
  quietNeeded = 0;
  keysIgnored.hidden = true;
}

/** @template {Element} E @param {E} control @param {string} key */
export function withKey(control, key) {
  return set(control, { "aria-keyshortcuts": key });
}

/** @param {string} key */
export function keyCap(key) {
  return set(h("kbd", "", key), { "aria-hidden": "true" });
}

/** @param {string} key */
function controlFor(key) {
  const controls = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[aria-keyshortcuts]:not([inert] *)"));
  return [...controls].find((it) => it.ariaKeyShortcuts === key && it.checkVisibility());
}

/** @param {HTMLElement} control */
function press(control) {
  if (!control.classList.contains("approval")) return control.click();
  const timer = setTimeout(() => {
    held = undefined;
    control.click();
  }, LONE_KEY);
  held = { control, timer };
}

/** @param {KeyboardEvent} event */
function pressKey(event) {
  const { key, target } = event;
  if (key === "Escape") dropHeld();
  if (key === "Enter" || key === "Escape") return endTyping();
  if (event.ctrlKey || event.metaKey || event.altKey || (key.length > 1 && key !== "Backspace")) return;
  const isInField = target instanceof Element && Boolean(target.closest("input, textarea, select, dialog"));
  const control = isInField ? undefined : controlFor(key);
  if (held && held.control === control) return;
  if (dropHeld()) quietNeeded = TYPING_PAUSE;
  // By itself, it scrolls.
  if (key === " " && !isInField && !quietNeeded) return;
  if (control && !quietNeeded && !control.matches(":disabled")) {
    event.preventDefault();
    if (control instanceof HTMLInputElement) control.focus();
    else if (!event.repeat) press(control);
    return;
  }
  // The field may vanish in mid-sentence, or the key was meant for a request that has closed. One
  // that only came too early needs no longer a pause than a new request does.
  quietNeeded = Math.max(quietNeeded, control ? ARMING : TYPING_PAUSE);
  keysIgnored.hidden = isInField;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(endTyping, quietNeeded);
}

export function listenForKeys() {
  addEventListener("keydown", pressKey);
  addEventListener("pointerdown", () => {
    dropHeld();
    endTyping();
  });
}
