// The parts of a skill's review.

import { get } from "./api.js";
import { badge, fold, h, later, paged, panel, sentence } from "./dom.js";
import { codeLine, diffView, tree } from "./tree.js";
import { count, figure, levelBadge, shortDigest, size, when } from "./words.js";

/** @param {string} id @param {Leaf[]} changes @param {string} from @param {string} to */
export function changesView(id, changes, from, to) {
  const open = (/** @type {Leaf} */ { path }) => () => later(get(`skills/${id}/diff`, { from, to, path }).then(diffView));
  return changes.length ? tree(changes, open, 6) : h("p", "muted", "The files are the same.");
}

/** @param {string} id @param {Review} review */
export function filesPanel(id, { files, digest, approved }) {
  /** @param {{ text: string | null, size: number, why?: string }} file */
  const show = (file) => {
    if (file.why) return h("p", "aside-note", sentence(file.why));
    if (!file.text) return h("p", "aside-note", file.size ? `This file is binary or too large to show (${size(file.size)}).` : "This file is empty.");
    const lines = [...file.text.replace(/\n$/, "").split("\n").entries()];
    return paged("code", lines, 300, ([at, line]) => codeLine("", [at + 1], "", line));
  };
  const open = (/** @type {Leaf} */ { path }) => () => later(get(`skills/${id}/file`, { digest, path }).then(show));
  const isMain = (/** @type {Leaf} */ it) => Number(it.path.toLowerCase() === "skill.md");
  return panel(`Files (${figure(files.length)})`, tree(files.toSorted((a, b) => isMain(b) - isMain(a)), open, approved ? 0 : 1));
}

/** @param {Finding} finding */
function findingView({ rule, severity, message, excerpt, file, line, origin, first, lines }) {
  const tone = /** @type {const} */ ({ deny: "bad", warn: "warn", note: "plain" })[severity];
  const head = [badge(tone, severity), h("span", "what", h("span", "", sentence(message)),
    h("span", "muted", h("code", "", `${file}:${line}`), ` · ${rule}`, origin && ` · data from ${origin}`))];
  const context = lines.map((text, at) => codeLine(first + at === line ? `marked ${tone}` : "", [first + at], "", text));
  // A long line is cut, perhaps before the part that matters.
  const isInSight = !excerpt || lines[line - first]?.includes(excerpt.slice(0, 40));
  const content = () => [context.length > 0 && h("div", "code", context), !isInSight && h("p", "aside-note", h("code", "", excerpt))];
  return fold("finding", head, content, severity !== "note");
}

/** @param {Review} review */
export function findingsPanel({ findings, activities, files }) {
  const verbs = [...new Set(activities.map((it) => it.verb))].map((verb) => {
    const targets = activities.filter((it) => it.verb === verb);
    return [h("dt", "", `It ${verb}`), h("dd", "", paged("chips", targets, 20, (it) => h("code", "token", it.target)))];
  });
  return panel(`Findings (${figure(findings.length)})`,
    findings.length ? paged("findings", findings, 20, findingView) : h("p", "muted", files.length ? "The scan found nothing to look at. That is no proof that it is safe." : "None is known."),
    verbs.length > 0 && h("dl", "facts", verbs));
}

/** @param {Observed} observed */
function observedList({ total, some }) {
  return [
    paged("observed", some, 5, ({ kind, target, done, refused }) =>
      h("div", "", h("code", "", `${kind}(${target})`), " ",
        done > 0 && badge("plain", `done ${figure(done)}×`), refused > 0 && badge("bad", `denied ${figure(refused)}×`))),
    total > some.length && h("div", "muted", `${figure(total)} in all; the sessions list the rest.`),
  ];
}

/** @param {string[] | null | undefined} examples */
function widerView(examples) {
  if (!examples) return false;
  if (!examples.length) return h("p", "muted", "It asks for nothing new.");
  return h("p", "caution", "It would newly allow, for example:", examples.map((it) => [" ", h("code", "token", it)]));
}

/** @param {string | null} level */
function withoutEffect(level) {
  return level === "unverified" && h("p", "caution", "It is approved as unverified, so none of its grants takes effect.");
}

/** @param {Review} review */
export function grantsPanel({ level, wider, grants: { lines, beyond, sessions } }) {
  const held = () => (withoutEffect(level) ? badge("plain", "no effect") : badge("good", "granted"));
  /** @param {Child} grant @param {Child} code @param {Child} seen */
  const row = (grant, code, seen) => h("tr", "", [grant, code, seen].map((it) => h("td", "", it)));
  const rows = lines.toSorted((a, b) => Number(b.granted) - Number(a.granted)).map(({ capability, granted, code, excess, observed }) => row(
    [h("code", "", capability), " ", granted ? held() : badge("info", "suggested"), excess && h("div", "caution", sentence(excess))],
    code ? h("code", "muted", code) : h("span", "muted", "not in its code"),
    observed.total ? observedList(observed) : h("span", "muted", "not seen")));
  if (beyond.total) rows.push(row(badge("warn", "not granted"), "", observedList(beyond)));
  const head = h("tr", "", ["Capability", "In its code", "Observed"].map((it) => h("th", "", it)));
  return panel("Granted and observed", withoutEffect(level), widerView(wider),
    rows.length ? h("table", "grants", h("thead", "", head), h("tbody", "", rows)) : h("p", "muted", "It is granted nothing."),
    h("p", "muted", `Observed means while a skill of this name was active: ${count(sessions, "recent session")} on this machine.`));
}

/** @param {Review} review */
export function keysPanel({ keys = [] }) {
  /** @param {WantedKey} key */
  const row = ({ variable, place, hosts, available, command }) => h("p", "",
    h("code", "", variable), " ", h("code", "muted", place), " ",
    command ? ["To allow it, first run ", h("code", "", command)]
      : `It would go only to ${hosts.join(", ")}. ${available ? "You can allow it when you approve." : "It is not set where this console runs."}`);
  return keys.length > 0 && panel("Keys that it may want", paged("rows", keys, 8, row));
}

/** The Guardian has neither a skill's code nor its effects to compare these with. @param {Review} review */
export function fleetGrantsPanel({ level, grants: { lines } }) {
  const grants = lines.filter((it) => it.granted).map(({ capability }) => h("code", "token", capability));
  return panel("Granted", withoutEffect(level), grants.length ? h("div", "chips grants", grants) : h("p", "muted", "It is granted nothing."));
}

/** @param {string} id @param {Review} review @param {(digest: string) => Child} revoker */
export function versionsPanel(id, { versions }, revoker) {
  /** @param {Version} it */
  const row = (it) => {
    const before = versions[versions.indexOf(it) + 1];
    const head = [h("b", "", `Version ${it.version}`), levelBadge(it.level), it.revoked && badge("bad", "revoked"),
      shortDigest(it.digest), h("span", "aside muted", it.signer, it.time && [", ", when(it.time)])];
    const grants = [
      it.caps.map((cap) => h("code", `token ${before && !before.caps.includes(cap) ? "added" : ""}`, cap)),
      before?.caps.filter((cap) => !it.caps.includes(cap)).map((cap) => h("del", "", h("code", "token removed", cap))),
    ];
    const changes = async (/** @type {string} */ from) =>
      changesView(id, await get(`skills/${id}/changes`, { from, to: it.digest }), from, it.digest);
    return fold("version", head, () => h("div", "stack", h("div", "chips", grants), widerView(it.wider),
      before ? later(changes(before.digest)) : h("p", "muted", "This is the first version."), !it.revoked && h("div", "", revoker(it.digest))));
  };
  return versions.length > 0 && panel("Version history", paged("rows", versions, 10, row));
}
