// The frame around the pages.

import { follow, live, signOut, takeToken } from "./api.js";
import { button, fill, h, link, nothing, notice, sentence, set, trouble } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { keysIgnored, listenForKeys } from "./keys.js";
import { sessionsPage } from "./sessions.js";
import { skillsPage } from "./skills.js";

/** @type {[name: string, label: string, page: Page][]} */
const PAGES = [["inbox", "Inbox", inboxPage], ["skills", "Skills", skillsPage], ["sessions", "Sessions", sessionsPage]];

const waiting = h("span", "pill");
const tabs = PAGES.map(([name, label], at) =>
  set(link("", [name], label, name === "inbox" && waiting), { "aria-keyshortcuts": String(at + 1), title: `Press ${at + 1}` }));
const [presence, banner, stage] = [h("span", "presence"), set(h("div", "banner"), { role: "alert" }), h("main", "")];
const announcer = set(h("div", "unsighted"), { "aria-live": "polite" });
let leaving = new AbortController();
let isShowing = false;

function lockedOut() {
  const command = location.pathname === "/" ? "skillrein ui" : `skillrein ui --guardian ${location.origin}`;
  return nothing("Open the console from its link", sentence(live.why),
    ["Use the whole link that ", h("code", "", command), " printed. It is a secret: whoever has it can approve."]);
}

async function showPage() {
  takeToken();
  leaving.abort();
  leaving = new AbortController();
  const [, wanted, id] = /^#\/(\w+)\/?([\w-]*)/.exec(location.hash) ?? [];
  const index = Math.max(0, PAGES.findIndex(([name]) => name === wanted));
  tabs.forEach((tab, at) => set(tab, { "aria-current": at === index ? "page" : "false" }));
  document.querySelector("dialog")?.close();
  // Each page has a root of its own, so a slow one cannot draw over its successor.
  const root = h("div", "root", h("p", "waiting page", "Loading…"));
  fill(stage, live.state === "locked" ? lockedOut() : root);
  isShowing = live.state === "up";
  if (!isShowing) return;
  try {
    await PAGES[index][2](root, id ?? "", leaving.signal);
  } catch (error) {
    fill(root, h("div", "page", trouble(error)));
  }
}

function showState() {
  const { state, operator, requests } = live;
  const open = state === "up" ? requests.filter((it) => !it.closed).length : 0;
  document.title = open ? `(${open}) skillrein` : "skillrein";
  document.body.dataset.state = state;
  fill(waiting, open > 0 && String(open));
  fill(announcer, open > 0 && `${open} waiting`);
  const word = { up: operator?.replace(/ SHA256:.*/, "") ?? "Connected", lost: "Disconnected", locked: "Locked", connecting: "" }[state];
  fill(presence, set(h("span", "", word), { title: operator ?? "" }), state === "up" && operator && button("quiet", signOut, "Sign out"));
  fill(banner, state === "lost" && notice("bad", "The connection to skillrein is lost",
    `${sentence(live.why)} This page keeps trying; what it shows may be out of date. Nothing is approved meanwhile: a request that nobody answers is denied.`,
    !operator && "If the console was restarted, open the new link that it printed."));
  stage.inert = state === "lost";
  if (state === "locked" || !isShowing) void showPage();
}

addEventListener("hashchange", showPage);
listenForKeys();
live.addEventListener("change", showState);
document.body.append(h("header", "bar", h("span", "brand", "skillrein"), h("nav", "tabs", tabs), presence), banner, stage, keysIgnored, announcer);
void showPage();
void follow();
