// The list of sessions, and what can be done with one.

import { get, pause, post, send } from "./api.js";
import { badge, button, confirmAct, fill, h, later, link, nothing, notice, paged, panel, searchBox, set, trouble } from "./dom.js";
import { chart, sessionView, stateBadges } from "./session.js";
import { diffView, tree } from "./tree.js";
import { count, isFleet, leavesInWords, when } from "./words.js";

/** @param {string} id @param {(done: Child) => Promise<void>} undone */
async function askToUndo(id, undone) {
  /** @type {Preview} */
  const { seal, files, blocked } = await get(`sessions/${id}/undo`);
  const open = (/** @type {Leaf} */ leaf) =>
    later(get(`sessions/${id}/undo/diff`, { seal, index: String(files.indexOf(leaf)) }).then(diffView));
  const act = async () => {
    const { changes, skipped, remarks } = await post(`sessions/${id}/undo`, { seal });
    const left = skipped > 0 ? [`${count(skipped, "path")} stayed as they are.`] : [];
    await undone(notice("good", `Undone: ${count(changes, "change")}`, [...left, ...remarks].join(" ")));
  };
  const plan = files.length
    ? `This will ${leavesInWords(files)}. What was sent over the network cannot be taken back.`
    : "There is nothing that can be put back.";
  confirmAct("Undo this session?", h("div", "stack",
    h("p", "", plan),
    blocked.length > 0 && notice("warn", "These cannot be put back, and stay as they are",
      paged("faults", blocked, 8, ([path, why]) => h("div", "", h("code", "", path), ` ${why}`))),
    files.length > 0 && tree(files, open, 3),
  ), files.length ? { label: blocked.length ? "Undo the rest" : "Undo", tone: "primary", act } : null);
}

/** @param {string} id */
async function saveReport(id) {
  const bytes = await (await send(`sessions/${id}/report`, {})).arrayBuffer();
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  set(h("a", ""), { href, download: `skillrein-${id}.html` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** @type {Page} */
async function sessionPage(root, id, signal) {
  const remark = set(h("div", ""), { role: "status" });
  /** @param {() => Promise<void>} act */
  const attempt = (act) => () => act().catch((error) => fill(remark, trouble(error)));
  const check = attempt(async () => view.showCheck(await get(`sessions/${id}/check`)));
  let shown = "";
  const load = async () => {
    /** @type {Session} */
    const session = await get(`sessions/${id}`);
    const state = `${session.records} ${session.state}`;
    if (state !== shown) view.show(session);
    shown = state;
    undo.hidden = !session.changes;
    undo.disabled = session.state === "running";
    undo.title = undo.disabled ? "A session can be undone once it has ended" : "";
    return session;
  };
  const undo = button("", attempt(() => askToUndo(id, async (done) => {
    await load();
    fill(remark, done);
    void check();
  })), "Undo…");
  const again = button("", attempt(() => load().then(check)), "Refresh");
  const view = sessionView([again, button("", attempt(() => saveReport(id)), "Save report"), undo]);
  let session = await load();
  fill(root, h("div", "page stack", remark, view.element));
  void check();
  while (session.state === "running" && !signal.aborted) {
    await pause(1000 + session.records / 10);
    // Redrawing would close the row that is being read.
    if (document.hidden || root.querySelector("details[open]")) continue;
    session = await load().catch(() => session);
    if (session.state !== "running") void check();
  }
}

/** @param {Summary} session */
function sessionRow(session) {
  const { id, title, place, started, skills, changes, tally } = session;
  const facts = [Object.keys(skills).join(", "), changes && count(changes, "change"), tally.asked && `${tally.asked} asked`, tally.spared && `${tally.spared} spared`];
  return link("entry", ["sessions", id],
    h("span", "what", h("code", "subject", title || id),
      h("span", "subject muted", when(started), " · ", [place, ...facts].filter(Boolean).join(" · "))),
    h("span", "chips", isFleet(id) && badge("plain", "fleet"), stateBadges(session)));
}

/** @param {HTMLElement} root @param {number} limit */
async function sessionList(root, limit) {
  /** @type {{ sessions: Summary[], more: boolean, trust: boolean }} */
  const { sessions, more, trust } = await get("sessions", { limit: String(limit) });
  sessions.sort((a, b) => Date.parse(b.started) - Date.parse(a.started));
  const head = h("header", "page-head", h("h1", "", "Sessions"), trust && link("", ["sessions", "operator"], "Log of approvals and trust"));
  if (!sessions.length) {
    return fill(root, h("div", "page", head, nothing("No session has run yet", ["Start one with ", h("code", "", "skillrein run -- claude"), " or ", h("code", "", "skillrein exec -- CMD"), "."])));
  }
  const list = h("div", "entries");
  const draw = () => {
    const needle = search.value.trim().toLowerCase();
    const found = sessions.filter((it) => [it.id, it.title, it.place, ...Object.keys(it.skills)].join(" ").toLowerCase().includes(needle));
    const older = () => sessionList(root, limit * 4).catch((error) => list.append(trouble(error)));
    fill(list, found.length ? found.map(sessionRow) : nothing("Nothing matches"), more && button("more", older, "Load older sessions"));
  };
  const search = searchBox("Filter by command, folder or skill", draw);
  const recent = sessions.filter((it) => !isFleet(it.id)).slice(0, 60).reverse();
  const questions = recent.length > 1 &&
    panel("Questions, session by session", chart(recent.map(({ id, tally }) => ({ label: id, tally })), when(recent[0].started), when(recent.at(-1)?.started ?? "")));
  draw();
  fill(root, h("div", "page stack", head, questions, h("div", "toolbar", search), list));
}

/** @type {Page} */
export function sessionsPage(root, id, signal) {
  return id ? sessionPage(root, id, signal) : sessionList(root, 50);
}
