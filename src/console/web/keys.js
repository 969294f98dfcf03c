// Shortcuts. A key presses the visible control that names it, unless it is part of a sentence.

import { h, set } from "./dom.js";

const TYPING_PAUSE = 1500;

/** Shown while it holds. */
export const keysIgnored = set(h("div", "keys-ignored", "Keys are ignored until you pause typing."), { role: "status", hidden: "" });

let isTyping = false;
let typingTimer = 0;

function endTyping() {
  isTyping = false;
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
  const controls = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("[aria-keyshortcuts]:not(:disabled, [inert] *)"));
  return [...controls].find((it) => it.ariaKeyShortcuts === key && it.checkVisibility());
}

/** @param {KeyboardEvent} event */
function pressKey(event) {
  const { key, target } = event;
  if (key === "Enter" || key === "Escape") return endTyping();
  if (event.ctrlKey || event.metaKey || event.altKey || (key.length > 1 && key !== "Backspace")) return;
  const isInField = target instanceof Element && Boolean(target.closest("input, textarea, select, dialog"));
  const control = !isInField && !isTyping && controlFor(key);
  if (control) {
    event.preventDefault();
    if (control instanceof HTMLInputElement) control.focus();
    else if (!event.repeat) control.click();
    return;
  }
  // The field may vanish in mid-sentence, or the key was meant for a request that has closed.
  isTyping = true;
  keysIgnored.hidden = isInField || key === " ";
  clearTimeout(typingTimer);
  typingTimer = setTimeout(endTyping, TYPING_PAUSE);
}

export function listenForKeys() {
  addEventListener("keydown", pressKey);
  addEventListener("pointerdown", endTyping);
}
