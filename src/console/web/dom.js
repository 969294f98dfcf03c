// Building the page. Every string becomes a text node here, so no caller can make markup of one.

/** Characters that move the cursor, reorder their neighbours or take no space. */
const DECEPTIVE = /([^\P{Cc}\t]|[\p{Bidi_Control}\u00ad\u180e\u200b-\u200f\u2028\u2029\u2060-\u206f\ufeff\ufff9-\ufffb\u{e0000}-\u{e007f}])/u;

/** @param {Element} parent @param {Child} child */
function attach(parent, child) {
  if (Array.isArray(child)) {
    for (const each of child) attach(parent, each);
  } else if (typeof child !== "string") {
    if (child) parent.append(child);
  } else {
    for (const [index, part] of child.split(DECEPTIVE).entries()) {
      if (index % 2 === 0) {
        if (part) parent.append(part);
        continue;
      }
      // In a path, a NUL and two hex digits stand for a byte that is not UTF-8.
      const spelled = { "\0": "\\x", "\n": "\\n", "\r": "\\r" }[part];
      parent.append(h("span", "unseen", spelled ?? `\\u{${part.codePointAt(0)?.toString(16)}}`));
    }
  }
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {string} classes @param {Child[]} children
 */
export function h(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  attach(element, children);
  return element;
}

/** @template {Element} E @param {E} element @param {Record<string, string>} attributes */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return element;
}

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  parent.replaceChildren();
  attach(parent, children);
}

/** Text whose line ends are meant as such. @param {string} classes @param {string} text */
export function block(classes, text) {
  return h("div", `block ${classes}`, text.split("\n").map((line) => h("div", "", line)));
}

/** @param {string} classes @param {(event: MouseEvent) => unknown} act @param {Child[]} children */
export function button(classes, act, ...children) {
  const element = set(h("button", classes, children), { type: "button" });
  element.addEventListener("click", act);
  return element;
}

/**
 * For an act with consequences. It ignores the second half of a double click, which was aimed at
 * whatever it replaced.
 * @param {string} classes @param {() => unknown} act @param {Child[]} children
 */
export function singleClickButton(classes, act, ...children) {
  return button(classes, (event) => event.detail < 2 && act(), children);
}

/** @param {string} classes @param {string[]} route @param {Child[]} children */
export function link(classes, route, ...children) {
  return set(h("a", classes, children), { href: `#/${route.map(encodeURIComponent).join("/")}` });
}

/** @param {Tone} tone @param {Child[]} children */
export function badge(tone, ...children) {
  return h("span", `badge ${tone}`, children);
}

/** @param {Tone} tone @param {Child} title @param {Child[]} children */
export function notice(tone, title, ...children) {
  return h("div", `notice ${tone}`, h("strong", "", title), children.map((it) => it && h("div", "", it)));
}

/** @param {string} title @param {Child[]} children */
export function panel(title, ...children) {
  return h("section", "panel", h("h2", "", title), children);
}

/** @param {string} title @param {Child[]} children */
export function nothing(title, ...children) {
  return h("div", "nothing", h("h2", "", title), children.map((it) => h("p", "", it)));
}

/** @param {string} label @param {() => void} changed */
export function searchBox(label, changed) {
  const input = set(h("input", "search"), { type: "search", placeholder: label, "aria-label": label, "aria-keyshortcuts": "/" });
  input.addEventListener("input", changed);
  return input;
}

/** One whose text is still there after Back or a reload. @param {string} label @param {() => void} changed */
export function lastingSearchBox(label, changed) {
  const input = searchBox(label, () => {
    history.replaceState({ ...history.state, filter: input.value }, "");
    changed();
  });
  input.value = history.state?.filter ?? "";
  return input;
}

/** Fit for a heading. @param {string} text */
export function shortened(text) {
  return text.length > 200 ? `${Array.from(text.slice(0, 400)).slice(0, 160).join("")}…` : text;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?!]$/.test(text) ? "" : ".");
}

/** @param {unknown} error */
export function trouble(error) {
  const { message, cause } = error instanceof Error ? error : new Error(String(error));
  return set(notice("bad", sentence(message), ...(Array.isArray(cause) ? cause : [])), { role: "alert" });
}

/** A place for what is still on its way. @param {Promise<Child>} coming */
export function later(coming) {
  const place = h("div", "", h("p", "waiting", "Loading…"));
  coming.then((child) => fill(place, child), (error) => fill(place, trouble(error)));
  return place;
}

/**
 * A row that opens, and makes its content only then.
 * @param {string} classes @param {Child} head @param {() => Child} content
 */
export function fold(classes, head, content, isOpen = false) {
  const element = h("details", classes, h("summary", "", head));
  const complete = () => element.childElementCount === 1 && element.append(h("div", "", content()));
  element.addEventListener("toggle", complete);
  if (isOpen) {
    element.open = true;
    complete();
  }
  return element;
}

/**
 * A list of any length, drawn a part at a time.
 * @template T
 * @param {string} classes @param {T[]} items @param {number} step @param {(item: T) => Child} draw
 */
export function paged(classes, items, step, draw) {
  const list = h("div", classes);
  let shown = 0;
  const extend = () => {
    more.remove();
    // Each part is twice the last, so the end is never many clicks away.
    const next = items.slice(shown, shown + Math.max(step, shown));
    attach(list, next.map(draw));
    shown += next.length;
    fill(more, `Show more (${(items.length - shown).toLocaleString("en")} left)`);
    if (shown < items.length) list.append(more);
  };
  const more = button("more", extend);
  extend();
  return list;
}

/**
 * Buttons of which one is chosen.
 * @template {string} Key
 * @param {[Key, Child][]} options @param {Key} first @param {(key: Key) => void} chosen
 */
export function chooser(options, first, chosen) {
  const buttons = options.map(([key, label]) => {
    const choose = () => {
      for (const other of buttons) other.ariaPressed = String(other === element);
      chosen(key);
    };
    const element = set(button("", choose, label), { "aria-pressed": String(key === first) });
    return element;
  });
  return set(h("div", "chooser", buttons), { role: "group" });
}

/**
 * Asks before an act. The dialog stays, with the reason, if the act fails.
 * @param {string} title @param {Child} content
 * @param {{ label: string, tone: string, act: () => Promise<unknown> } | null} action
 */
export function confirmAct(title, content, action) {
  const complaint = h("div", "");
  const go = async () => {
    if (!action || !yes) return;
    yes.disabled = true;
    try {
      await action.act();
      dialog.close();
    } catch (error) {
      fill(complaint, trouble(error));
      yes.disabled = false;
    }
  };
  const yes = action && singleClickButton(action.tone, go, action.label);
  const no = button("", () => dialog.close(), action ? "Cancel" : "Close");
  const dialog = h("dialog", "", h("h2", "", title), h("div", "content", content), complaint, h("footer", "", no, yes));
  dialog.ariaLabel = title;
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  no.focus();
}
