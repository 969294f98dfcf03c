// Files as a tree, and their diffs.

import { badge, fold, h, paged, sentence } from "./dom.js";
import { byGravity, count, countOps, opBadge, size } from "./words.js";

/**
 * @typedef {{ folders: Map<string, Folder>, files: [string, Leaf][], all: Leaf[], own?: Leaf }} Folder
 */

/** A folder with more than this starts closed. */
const FEW = 40;

/** @returns {Folder} */
function newFolder() {
  return { folders: new Map(), files: [], all: [] };
}

/** @param {Leaf[]} leaves */
function grow(leaves) {
  const root = newFolder();
  for (const leaf of leaves) {
    const names = leaf.path.split("/");
    const name = leaf.dir ? "" : (names.pop() ?? "");
    let folder = root;
    root.all.push(leaf);
    for (const step of names) {
      const next = folder.folders.get(step) ?? newFolder();
      folder.folders.set(step, next);
      folder = next;
      folder.all.push(leaf);
    }
    if (leaf.dir) folder.own = leaf;
    else folder.files.push([name, leaf]);
  }
  return root;
}

/** @param {Child} name @param {Leaf} leaf */
function leafHead(name, leaf) {
  return [
    leaf.op && opBadge(leaf.op),
    h("span", "name", name),
    leaf.note && h("span", "muted", leaf.note),
    leaf.guard && badge("bad", leaf.guard),
    leaf.size !== undefined && h("span", "aside muted", size(leaf.size)),
  ];
}

/**
 * @param {Leaf[]} leaves
 * @param {Opener} [opener]
 * @param {number} [opened] how many files start open
 */
export function tree(leaves, opener, opened = 0) {
  /** @param {[string, Leaf]} file */
  const drawFile = ([name, leaf]) => {
    const [head, content] = [leafHead(name, leaf), opener?.(leaf)];
    return content ? fold("file", head, content, opened-- > 0) : h("div", "leaf", head);
  };
  /** @param {string} name @param {Folder} folder @param {boolean} isAlone @returns {Child} */
  const drawFolder = (name, folder, isAlone) => {
    const [only] = folder.folders;
    if (only && folder.folders.size === 1 && !folder.files.length && !folder.own) {
      return drawFolder(`${name}/${only[0]}`, only[1], isAlone);
    }
    const head = leafHead(h("b", "", `${name}/`), folder.own ?? { path: name });
    if (!only && !folder.files.length) return h("div", "leaf", head);
    const inside = folder.all.filter((leaf) => leaf !== folder.own);
    const tallies = byGravity(countOps(inside)).map(([op, number]) => opBadge(op, number));
    const aside = h("span", "aside muted", tallies.length ? tallies : count(inside.length, "file"));
    const isOpen = isAlone || leaves.length <= FEW;
    return fold("folder", [head, aside], () => drawInside(folder), isOpen);
  };
  /** @param {Folder} folder */
  const drawInside = ({ folders, files }) => {
    const isAlone = folders.size === 1 && files.length <= FEW;
    const rows = [
      ...files.map((file) => () => drawFile(file)),
      ...[...folders].map(([name, folder]) => () => drawFolder(name, folder, isAlone)),
    ];
    // Where files are many, they would bury the folders.
    if (files.length > FEW) rows.unshift(...rows.splice(files.length));
    return paged("rows", rows, 100, (draw) => draw());
  };
  const element = h("div", "tree", drawInside(grow(leaves)));
  opened = 0;
  return element;
}

/** @param {string} classes @param {(number | "")[]} numbers @param {string} sign @param {string} text */
export function codeLine(classes, numbers, sign, text) {
  const gutter = numbers.map((number) => h("span", "number", String(number)));
  return h("div", `line ${classes}`, gutter, h("span", "sign", sign), h("span", "text", text));
}

/** A unified diff, or the line that says why there is none. @param {string[]} lines */
export function diffView(lines) {
  if (!lines[0]?.startsWith("@@")) return h("p", "aside-note", sentence(lines[0] ?? "no line of text changes"));
  let [older, newer] = [0, 0];
  return paged("code", lines, 200, (line) => {
    const [sign, text] = [line.charAt(0), line.slice(1)];
    if (sign === "+") return codeLine("added", ["", newer++], sign, text);
    if (sign === "-") return codeLine("removed", [older++, ""], "−", text);
    if (sign === " ") return codeLine("", [older++, newer++], "", text);
    const [, from, to] = /^@@ -(\d+)\S* \+(\d+)/.exec(line) ?? [];
    if (to) [older, newer] = [Number(from), Number(to)];
    return codeLine("hunk", ["", ""], "", line);
  });
}
