// The inbox: a list of requests beside the chosen one.

import { live } from "./api.js";
import { badge, button, fill, h, nothing, set } from "./dom.js";
import { ENDINGS, asker, countdown, requestView, tick, wish } from "./request.js";
import { levelBadge } from "./words.js";

const TYPING_PAUSE = 2000;

/** The open ones, the most urgent first; then the closed, the latest first. */
function inOrder() {
  const [open, closed] = [live.requests.filter((it) => !it.closed), live.requests.filter((it) => it.closed)];
  open.sort((a, b) => Date.parse(a.expires) - Date.parse(b.expires));
  closed.sort((a, b) => Date.parse(b.asked) - Date.parse(a.asked));
  return { open, closed };
}

function allClear() {
  return nothing("Nothing is waiting for you",
    "When a session needs something that it was not granted, its request appears here.",
    ["Try it: ", h("code", "", "skillrein exec --broker interactive -- rm FILE")]);
}

/** @type {Page} */
export function inboxPage(root, _, signal) {
  const [list, pane] = [set(h("nav", "queue"), { "aria-label": "Requests" }), h("div", "pane")];
  /** The chosen request, and what the pane shows. */
  let [chosen, shown] = ["", "?"];
  /** Those answered from this page, which the server may still list as open. */
  const answered = new Set();
  let seen = new Set();
  /** When a request closes while its reason is being typed, the rest of the sentence is no command. */
  let typedAt = 0;

  /** @param {string} id */
  const choose = (id) => {
    chosen = id;
    draw();
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  /** @param {Brief} request */
  const item = (request) => {
    const [tone, word] = request.closed ? ENDINGS[request.closed.ending] : [];
    const isUnvetted = request.skills.some(([, level]) => level === "unverified");
    const element = button(request.closed ? "closed" : "", () => choose(request.id),
      h("span", "top", h("b", "", asker(request)), tone ? badge(tone, word) : countdown(request)),
      h("span", "wish", wish(request)),
      h("span", "top", h("code", "muted", request.place), !tone && isUnvetted && levelBadge("unverified")));
    return set(element, { "aria-current": String(request.id === chosen) });
  };
  const draw = () => {
    const { open, closed } = inOrder();
    const all = [...open, ...closed];
    if (!all.some((it) => it.id === chosen)) chosen = open.find((it) => !answered.has(it.id))?.id ?? "";
    const hadFocus = list.contains(document.activeElement);
    fill(list,
      open.length > 0 && h("h2", "", `Waiting (${open.length})`, h("span", "", h("kbd", "", "j"), h("kbd", "", "k"))), open.map(item),
      closed.length > 0 && h("h2", "", "Closed lately"), closed.map(item));
    if (hadFocus) /** @type {HTMLElement | null} */ (list.querySelector("[aria-current=true]"))?.focus();
    list.hidden = !all.length;
    // One that closes under the reader stays, to say why: another never slides under their finger.
    const request = all.find((it) => it.id === chosen);
    const state = request ? `${request.id} ${Boolean(request.closed)}` : "";
    if (state === shown) return;
    if (pane.querySelector("input:focus:enabled")) typedAt = Date.now();
    fill(pane, request ? requestView(request, () => moveOn(request.id)) : allClear());
    // So that the arrow keys scroll it.
    if (!hadFocus) /** @type {HTMLElement | null} */ (pane.querySelector(".body"))?.focus();
    shown = state;
  };
  /** @param {string} id */
  const moveOn = (id) => {
    answered.add(id);
    if (chosen === id) choose("");
  };
  const takeNews = () => {
    // The reader has seen why theirs closed, so a request that comes afterwards takes its place.
    const wasClosed = shown.endsWith("true");
    if (wasClosed && live.requests.some((it) => !it.closed && !seen.has(it.id))) chosen = "";
    seen = new Set(live.requests.map((it) => it.id));
    draw();
  };

  /** @param {KeyboardEvent} event */
  const press = (event) => {
    if (event.target instanceof HTMLInputElement || event.ctrlKey || event.metaKey || event.altKey) return;
    if (Date.now() - typedAt < TYPING_PAUSE) {
      typedAt = Date.now();
      return;
    }
    const step = { j: 1, k: -1 }[event.key];
    const { open, closed } = inOrder();
    const all = [...open, ...closed];
    if (step) return choose(all[all.findIndex((it) => it.id === chosen) + step]?.id ?? chosen);
    const control = [...pane.querySelectorAll("button")].find((it) => it.ariaKeyShortcuts === event.key);
    if (!control || event.repeat || event.key.length > 1 || live.state !== "up") return;
    event.preventDefault();
    control.click();
  };
  document.addEventListener("keydown", press, { signal });
  live.addEventListener("change", takeNews, { signal });
  const timer = setInterval(() => root.querySelectorAll(".countdown").forEach((it) => it instanceof HTMLElement && tick(it)), 500);
  signal.addEventListener("abort", () => clearInterval(timer));
  fill(root, h("div", "inbox", list, pane));
  takeNews();
}
