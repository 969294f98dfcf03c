// One request, as it is read.

import { answerBar } from "./answers.js";
import { get, live } from "./api.js";
import { badge, block, fill, h, later, link, nothing, notice, panel, searchBox, sentence, set, shortened } from "./dom.js";
import { diffView, tree } from "./tree.js";
import { count, figure, isFleet, opsInWords, skillChips } from "./words.js";

const DIFFS_OPEN = 4;
/** A request with more files has a filter. */
const FILTERED_ABOVE = 12;

/** @type {Record<Ending | "failed", [tone: Tone, word: string, title: string, meaning: string]>} */
const ENDINGS = {
  allowed: ["good", "approved", "Approved", "The session may go ahead."],
  failed: ["bad", "failed", "Approved, but not carried out", "The agent was told, and can ask again."],
  refused: ["bad", "denied", "Denied", "The agent was told, and nothing in this request was carried out."],
  expired: ["warn", "expired", "This request expired", "Nobody answered in time, so it was denied and nothing in it was carried out. The agent can ask again."],
  stopped: ["warn", "withdrawn", "This request was withdrawn", "Nothing in it was carried out."],
  abandoned: ["warn", "session died", "Its session died", "The process that asked is gone, so no answer can reach it. Nothing in this request was carried out."],
};

/** @param {Outcome} outcome */
export function endingOf({ ending, failure }) {
  return ENDINGS[failure ? "failed" : ending];
}

/** What it wants, in a line. @param {Brief} request */
export function wish({ calls, counts, folders }) {
  const others = calls.length > 1 ? `make ${count(calls.length, "call")}` : shortened(calls[0] ?? "");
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

/** @param {Leaf[]} files @param {Opener} [opener] */
function fileGroups(files, opener) {
  /** @param {string} title @param {Leaf[]} leaves @param {number} opened @param {Child} [remark] */
  const group = (title, leaves, opened, remark) => leaves.length > 0 && panel(title, remark, tree(leaves, opener, opened));
  const isOutside = (/** @type {Leaf} */ it) => it.path.startsWith("/");
  const ordinary = files.filter((it) => !it.guard && !it.settled);
  const [guarded, settled] = [files.filter((it) => it.guard), files.filter((it) => it.settled)];
  return [
    group("Protected files", guarded, DIFFS_OPEN, notice("bad", "Read these closely", "They can steer an agent, or run later outside the sandbox.")),
    group("Outside the workspace", ordinary.filter(isOutside), DIFFS_OPEN),
    group("Changes", ordinary.filter((it) => !isOutside(it)), DIFFS_OPEN),
    group("Along with these, which need no approval", settled, 0),
  ];
}

/** @param {Brief} request */
async function requestFiles({ id, closed, counts }) {
  const asked = Object.values(counts).reduce((sum, number) => sum + number, 0);
  if (!asked) return null;
  /** @type {Leaf[]} */
  const files = await get(`inbox/${id}`);
  /** @type {Opener} */
  const opener = ({ diff }) => diff !== undefined && (() => later(get(`inbox/${id}/diff`, { index: String(diff) }).then(diffView)));
  const [groups, total] = [h("div", "stack"), h("span", "caution")];
  const draw = () => {
    const needle = search.value.trim().toLowerCase();
    const found = files.filter((it) => it.path.toLowerCase().includes(needle));
    fill(total, needle && `${figure(found.length)} of ${figure(files.length)} shown. An answer applies to all of them.`);
    fill(groups, found.length ? fileGroups(found, closed ? undefined : opener) : nothing("Nothing matches"));
  };
  const search = searchBox("Filter by path", draw);
  draw();
  return h("div", "stack", files.length > FILTERED_ABOVE && h("div", "toolbar", search, total), groups,
    files.length < asked && h("p", "muted", "Its session lists the rest."));
}

/** @param {Brief} request */
function requestHead(request) {
  const { id, skills, closed, guarded } = request;
  const [tone, , title, meaning] = closed ? endingOf(closed) : [];
  const why = closed?.failure ?? (closed?.ending !== "expired" && closed?.reason);
  return [
    h("header", "page-head",
      h("div", "",
        h("div", "eyebrow", h("code", "", request.place), link("", ["sessions", request.session], "Session"), isFleet(id) && badge("plain", "fleet")),
        h("h1", "", asker(request), closed ? " wanted to " : " wants to ", wish(request)),
        h("div", "chips", skills.length ? skillChips(skills) : h("span", "muted", "No skill is active."), guarded > 0 && badge("bad", count(guarded, "protected file")))),
      !closed && countdown(request)),
    tone && set(notice(tone, title, why && block("", sentence(why)), meaning), { role: "status" }),
  ];
}

/** `update` takes the same request, once it has closed. @param {Brief} request @param {() => void} answered */
export function requestView(request, answered) {
  const { id, command, tool, reason, calls } = request;
  const [head, files] = [h("div", "stack", requestHead(request)), requestFiles(request)];
  const story = h("dl", "facts panel",
    h("dt", "", "The agent says"), h("dd", "", reason ? block("quote", reason) : h("span", "muted", "It gave no reason.")),
    command && [h("dt", "", tool ?? "Command"), h("dd", "", block("mono", command))],
    calls.some((it) => !wish(request).includes(it)) && [h("dt", "", "Calls"), h("dd", "", block("mono", calls.join("\n")))]);
  const unseen = isFleet(id) && notice("warn", "There is no diff", Object.keys(request.counts).length
    ? "The files' contents stay on the client's machine. Their names, types, modes, sizes and link targets are all that a Guardian is told."
    : "A Guardian is told of the call, and not of what it would change.");
  const body = set(h("div", "stack body", head, story, unseen, later(files)), { tabindex: "-1" });
  const bar = request.closed ? null : answerBar(request, files.then(() => true, () => false), answered);
  /** @param {Brief} closed */
  const update = (closed) => {
    fill(head, requestHead(closed));
    body.scrollTo(0, 0);
    bar?.close();
  };
  return { element: set(h("article", "request", body, bar?.element), { "data-id": id }), body, update };
}
