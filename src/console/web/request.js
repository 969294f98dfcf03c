// One request, and the ways to answer it.

import { get, live, post } from "./api.js";
import { badge, block, button, fill, h, later, link, notice, panel, sentence, set, trouble } from "./dom.js";
import { diffView, tree } from "./tree.js";
import { count, isFleet, opsInWords, skillChips } from "./words.js";

/** A request takes no approval this soon after it appears: that press was meant for another. */
const ARMING = 400;
const DIFFS_OPEN = 4;

/** @type {Record<Ending, [Tone, string, string, string]>} */
export const ENDINGS = {
  allowed: ["good", "approved", "Approved", "The session was told to go ahead."],
  refused: ["bad", "denied", "Denied", "The agent was told, and nothing in this request was carried out."],
  expired: ["warn", "expired", "This request expired", "Nobody answered in time, so it was denied and nothing in it was carried out. The agent can ask again."],
  stopped: ["warn", "stopped", "Its session was stopped", "That denied this request, and nothing in it was carried out."],
  abandoned: ["warn", "session died", "Its session died", "The process that asked is gone, so no answer can reach it. Nothing in this request was carried out."],
  elsewhere: ["plain", "closed", "This request is closed", "Another operator answered it first, or its session ended."],
};

/** What it wants, in a line. @param {Brief} request */
export function wish({ calls, counts, folders }) {
  const others = calls.length > 1 ? `make ${count(calls.length, "call")}` : calls[0];
  return [opsInWords(counts, folders), others].filter(Boolean).join(", and ");
}

/** @param {Brief} request */
export function asker({ skills, tool }) {
  if (skills.length > 2) return `A session with ${skills.length} skills`;
  return skills.map(([name]) => name).join(" with ") || (tool ? "The agent" : "A command");
}

/** `tick` keeps it current. @param {Brief} request */
export function countdown({ asked, expires }) {
  const element = h("span", "countdown", h("span", ""), h("span", "fuse", h("i", "")));
  Object.assign(element.dataset, { asked, expires });
  tick(element);
  return element;
}

/** @param {HTMLElement} element */
export function tick(element) {
  const [asked, expires] = [Date.parse(element.dataset.asked ?? ""), Date.parse(element.dataset.expires ?? "")];
  const left = Math.max(0, expires - Date.now() - live.skew);
  const seconds = Math.ceil(left / 1000);
  fill(element.children[0], `${Math.floor(seconds / 60)}:${String(seconds % 60).padStart(2, "0")} left`);
  element.querySelector("i")?.style.setProperty("width", `${Math.min(100, (100 * left) / (expires - asked))}%`);
  element.classList.toggle("urgent", seconds <= 20);
}

/** @param {Brief} request */
async function effects({ id }) {
  /** @type {Leaf[]} */
  const files = await get(`inbox/${id}`);
  const open = (/** @type {Leaf} */ leaf) =>
    later(get(`inbox/${id}/diff`, { index: String(files.indexOf(leaf)) }).then(diffView));
  /** @param {string} title @param {Leaf[]} leaves @param {number} opened @param {Child} [remark] */
  const group = (title, leaves, opened, remark) => leaves.length > 0 && panel(title, remark, tree(leaves, open, opened));
  const isOutside = (/** @type {Leaf} */ it) => it.path.startsWith("/");
  const ordinary = files.filter((it) => !it.guard && !it.settled);
  const [guarded, settled] = [files.filter((it) => it.guard), files.filter((it) => it.settled)];
  return h("div", "stack",
    group("Protected files", guarded, DIFFS_OPEN, notice("bad", "Read these closely", "They can steer an agent, or run later outside the sandbox.")),
    group("Outside the workspace", ordinary.filter(isOutside), DIFFS_OPEN),
    group("Changes", ordinary.filter((it) => !isOutside(it)), DIFFS_OPEN),
    group("Along with these, which need no approval", settled, 0));
}

/** @param {Brief} request @param {() => void} answered */
function answerBar({ id, choices }, answered) {
  const complaint = h("div", "");
  const controls = h("fieldset", "");
  /** @param {string | null} choice */
  const answer = async (choice) => {
    controls.disabled = true;
    try {
      await post(`inbox/${id}`, { choice, reason: choice ? null : reason.value });
      answered();
    } catch (error) {
      fill(complaint, trouble(error));
      controls.disabled = false;
    }
  };
  /** @param {string} key @param {string} classes @param {() => unknown} act @param {string} label */
  const keyed = (key, classes, act, label) =>
    set(button(classes, act, h("span", "", label), set(h("kbd", "", key), { "aria-hidden": "true" })), { "aria-keyshortcuts": key });
  const yeses = choices.map(({ key, label }) => {
    const text = key === "y" ? "Approve once" : label.replace(/^allow/, "Approve").replace(/^always allow/, "Always approve");
    return set(keyed(key, key === "y" ? "primary" : "wider", () => answer(key), text), { disabled: "" });
  });
  setTimeout(() => yeses.forEach((it) => it.removeAttribute("disabled")), ARMING);

  const reason = set(h("input", ""), { placeholder: "Tell the agent why (optional)", "aria-label": "Reason", maxlength: "2000" });
  /** @returns {void} */
  const offer = (shown = 2) => fill(controls, yeses[0], keyed("n", "danger", refuse, "Deny…"), yeses.slice(1, shown),
    yeses.length > shown && keyed("m", "wider", () => offer(yeses.length), "More…"));
  const refuse = () => {
    fill(controls, reason, keyed("Enter", "danger solid", () => answer(null), "Deny"), keyed("Esc", "", () => offer(), "Back"));
    reason.focus();
  };
  reason.addEventListener("keydown", ({ key, isComposing }) => {
    if (key === "Enter" && !isComposing) void answer(null);
    if (key === "Escape") offer();
  });
  offer();
  return h("footer", "answers", complaint, controls);
}

/** @param {Brief} request @param {() => void} answered */
export function requestView(request, answered) {
  const { id, skills, command, tool, reason, calls, closed, guarded } = request;
  const [tone, , title, meaning] = closed ? ENDINGS[closed.ending] : [];
  const isAnswer = closed?.ending === "allowed" || closed?.ending === "refused";
  const head = h("header", "page-head",
    h("div", "",
      h("div", "eyebrow", h("code", "", request.place), link("", ["sessions", request.session], "Session"), isFleet(id) && badge("plain", "fleet")),
      h("h1", "", asker(request), closed ? " wanted to " : " wants to ", wish(request)),
      h("div", "chips", skills.length ? skillChips(skills) : h("span", "muted", "No skill is active."), guarded > 0 && badge("bad", count(guarded, "protected file")))),
    !closed && countdown(request));
  const story = h("dl", "facts panel",
    h("dt", "", "The agent says"), h("dd", "", reason ? block("quote", reason) : h("span", "muted", "It gave no reason.")),
    command && [h("dt", "", tool ?? "Command"), h("dd", "", block("mono", command))],
    calls.length > 1 && [h("dt", "", "Calls"), h("dd", "", block("mono", calls.join("\n")))]);
  const body = h("div", "stack body", head,
    tone && set(notice(tone, title, isAnswer && closed.reason && sentence(closed.reason), meaning), { role: "status" }),
    story,
    !closed && Object.keys(request.counts).length > 0 && later(effects(request)));
  return set(h("article", "request", set(body, { tabindex: "-1" }), !closed && answerBar(request, answered)), { "data-id": id });
}
