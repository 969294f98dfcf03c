// The inbox: a list of requests beside the chosen one.

import { live } from "./api.js";
import { badge, button, fill, h, nothing, notice, set } from "./dom.js";
import { keyCap, withKey } from "./keys.js";
import { asker, countdown, endingOf, requestView, tick, wish } from "./request.js";
import { levelBadge } from "./words.js";

/** The request in the pane. It outlasts a visit to another page. */
let chosenId = "";
/** Those answered from this page, each with whether its failure was shown. @type {Map<string, boolean>} */
const answeredHere = new Map();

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

/** Whether the person answered it here, and it ended as they said. @param {Brief} request */
function isDoneWith({ id, closed }) {
  return answeredHere.has(id) && closed && !closed.failure && ["allowed", "refused"].includes(closed.ending);
}

/** @param {Brief} request @param {() => void} chosen */
function queueItem(request, chosen) {
  const [tone, word] = request.closed ? endingOf(request.closed) : [];
  const isUnvetted = request.skills.some(([, level]) => level === "unverified");
  const element = button(request.closed ? "closed" : "", chosen,
    h("span", "top", h("b", "", asker(request)), tone ? badge(tone, word) : countdown(request)),
    h("span", "wish", wish(request)),
    h("span", "top", h("code", "place muted", h("bdi", "", request.place)), !tone && isUnvetted && levelBadge("unverified")));
  return set(element, { "aria-current": String(request.id === chosenId) });
}

/** @type {Page} */
export function inboxPage(root, wanted, signal) {
  const list = set(h("nav", "queue"), { "aria-label": "Requests" });
  const [alerts, onward, pane] = [set(h("div", "alerts"), { role: "alert" }), h("div", "onward"), h("div", "reading")];
  /** @type {ReturnType<typeof requestView> | undefined} */
  let view;
  /** What the pane shows: an id, and how that had ended. */
  let [shownId, shownOutcome] = ["?", ""];
  /** It was in the pane when it was answered, and gives way to the next. */
  let justAnswered = "";

  /** @param {string} id */
  const choose = (id) => {
    [chosenId, justAnswered] = [id, ""];
    draw();
    list.querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  };
  /** @param {string} id */
  const answered = (id) => {
    answeredHere.set(id, false);
    justAnswered = id;
    if (!signal.aborted) draw();
  };
  /** @param {Brief | undefined} request @param {boolean} takesFocus */
  const drawPane = (request, takesFocus) => {
    const [id, outcome] = [request?.id ?? `none ${chosenId}`, request?.closed ? JSON.stringify(request.closed) : ""];
    if (id !== shownId || (shownOutcome && !outcome)) {
      view = request && requestView(request, () => answered(id));
      fill(pane, view?.element ?? (chosenId ? nothing("That request is closed", "It is no longer listed. Its session says what came of it.") : allClear()));
      history.replaceState(null, "", chosenId ? `#/inbox/${chosenId}` : "#/inbox");
      // So that the arrow keys scroll it.
      if (takesFocus) view?.body.focus();
    } else if (request && outcome !== shownOutcome) {
      view?.update(request);
    }
    [shownId, shownOutcome] = [id, outcome];
  };
  const draw = () => {
    const { open, closed } = inOrder();
    const find = () => live.requests.find((it) => it.id === chosenId);
    const [before, next] = [find(), open.find((it) => !answeredHere.has(it.id))];
    // Only the person's own answer moves the pane on. One that closes in any other way stays.
    if (next && (!chosenId || (chosenId === justAnswered && before && isDoneWith(before)))) chosenId = next.id;
    const [request, hadFocus] = [find(), list.contains(document.activeElement)];
    const item = (/** @type {Brief} */ it) => queueItem(it, () => choose(it.id));
    fill(list,
      open.length > 0 && h("h2", "", `Waiting (${open.length})`, h("span", "", keyCap("j"), keyCap("k"))), open.map(item),
      closed.length > 0 && h("h2", "", "Closed lately"), closed.map(item));
    if (hadFocus) /** @type {HTMLElement | null} */ (list.querySelector("[aria-current=true]"))?.focus();
    list.hidden = !live.requests.length;
    drawPane(request, !hadFocus);

    if (request?.closed?.failure) answeredHere.set(request.id, true);
    fill(alerts, closed.filter((it) => it.closed?.failure && answeredHere.get(it.id) === false).map((it) =>
      notice("bad", "A request that you approved was not carried out", button("quiet", () => choose(it.id), `It was to ${wish(it)}. See why it failed.`))));
    // Far from the answers, so that a late click on one does not bring up another request.
    fill(onward, next && (!request || request.closed) &&
      withKey(button("quiet", () => choose(next.id), "Show the waiting request", keyCap("w")), "w"));
  };
  /** @param {string} key @param {number} step @param {string} label */
  const stepper = (key, step, label) => {
    const move = () => {
      const all = Object.values(inOrder()).flat();
      choose(all[all.findIndex((it) => it.id === chosenId) + step]?.id ?? chosenId);
    };
    return withKey(set(button("unsighted", move, label), { tabindex: "-1" }), key);
  };

  live.addEventListener("change", draw, { signal });
  const timer = setInterval(() => root.querySelectorAll(".countdown").forEach((it) => it instanceof HTMLElement && tick(it)), 500);
  signal.addEventListener("abort", () => clearInterval(timer));
  fill(root, h("div", "inbox", list, h("div", "pane", alerts, onward, pane)), stepper("j", 1, "Next request"), stepper("k", -1, "Previous request"));
  choose(wanted || (live.requests.some((it) => it.id === chosenId && !it.closed) ? chosenId : ""));
}
