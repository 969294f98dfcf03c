// How values are put into words and colours.

import { badge, h, set } from "./dom.js";

/** @param {number} number */
export function figure(number) {
  return number.toLocaleString("en");
}

/** @param {number} number @param {string} noun */
export function count(number, noun) {
  return `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(Math.floor(Math.log10(Math.max(bytes, 1)) / 3), 4);
  return power ? `${(bytes / 1000 ** power).toFixed(1)} ${"kMGT"[power - 1]}B` : `${bytes} B`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });

/** In the reader's time zone; the exact time is its tooltip. @param {string} time */
export function when(time, withDate = true) {
  const date = new Date(time);
  const text = Number.isNaN(date.getTime()) ? "" : (withDate ? CALENDAR : CLOCK).format(date);
  return set(h("time", "", text), { datetime: time, title: time });
}

/** @param {string} digest */
export function shortDigest(digest) {
  return set(h("code", "digest", digest.slice(0, 19)), { title: digest });
}

/** The gravest first. @type {Record<Op, [string, Tone]>} */
const OPS = {
  delete: ["delete", "bad"],
  overwrite: ["change", "warn"],
  rename: ["rename", "info"],
  chmod: ["set the mode of", "info"],
  touch: ["touch", "plain"],
  create: ["create", "good"],
};

/** @param {Leaf[]} leaves */
export function countOps(leaves) {
  /** @type {Partial<Record<Op, number>>} */
  const counts = {};
  for (const { op } of leaves) if (op) counts[op] = (counts[op] ?? 0) + 1;
  return counts;
}

/** @param {Partial<Record<Op, number>>} counts @returns {[Op, number][]} */
export function byGravity(counts) {
  const ops = /** @type {Op[]} */ (Object.keys(OPS));
  return ops.filter((op) => counts[op]).map((op) => [op, counts[op] ?? 0]);
}

/** @param {Op} op @param {number} [number] */
export function opBadge(op, number) {
  const word = op === "chmod" ? "mode" : OPS[op][0];
  return badge(OPS[op][1], number === undefined ? word : `${word} ${figure(number)}`);
}

/** "delete 3 files and change 1". @param {Partial<Record<Op, number>>} counts @param {boolean} hasFolders */
export function opsInWords(counts, hasFolders) {
  const noun = hasFolders ? "path" : "file";
  const phrases = byGravity(counts).map(([op, n], at) => `${OPS[op][0]} ${at ? figure(n) : count(n, noun)}`);
  return new Intl.ListFormat("en-GB").format(phrases);
}

/** @param {Leaf[]} leaves */
export function leavesInWords(leaves) {
  return opsInWords(countOps(leaves), leaves.some((it) => it.dir));
}

/** @type {Record<string, [Tone, string]>} */
const LEVELS = {
  unverified: ["warn", "Nobody vouches for it, and it is granted nothing"],
  declared: ["info", "A signer read it, and vouches that its capabilities bound it"],
  tested: ["good", "It also passed the adversarial ensemble"],
  formal: ["good", "Its bounds are proved, or a signer attests that they are"],
};

/** @param {string} level */
export function levelBadge(level) {
  const [tone, title] = LEVELS[level] ?? ["plain", ""];
  return set(badge(tone, level), { title });
}

/** @param {[string, string][]} skills */
export function skillChips(skills) {
  return skills.map(([name, level]) => h("span", "chip", h("b", "", name), levelBadge(level)));
}

/** Whether it belongs to the Guardian's fleet, and not to this machine. @param {string} id */
export function isFleet(id) {
  return id.startsWith("fleet-");
}
