// Talking to skillrein.

const TOKEN = "skillrein-token";

/** What the page knows of the server. It fires `change`. */
export const live = Object.assign(new EventTarget(), {
  /** @type {"connecting" | "up" | "lost" | "locked"} */
  state: "connecting",
  /** Why it is lost or locked. */
  why: "",
  /** @type {Brief[]} */
  requests: [],
  /** @type {string | null} */
  operator: null,
  /** How far the server's clock is ahead, in milliseconds. */
  skew: 0,
});

/** Moves a token out of the address bar. Says whether there was one. */
export function takeToken() {
  const token = /^#token=([\w.-]+)/.exec(location.hash)?.[1];
  if (!token) return false;
  localStorage.setItem(TOKEN, token);
  history.replaceState(null, "", "#/inbox");
  return true;
}

export function signOut() {
  localStorage.removeItem(TOKEN);
  location.reload();
}

/** An error's `cause` holds its further lines. @param {string} path @param {RequestInit} init */
export async function send(path, init) {
  const token = localStorage.getItem(TOKEN);
  const headers = new Headers(token ? { authorization: `Bearer ${token}` } : {});
  const response = await fetch(`api/${path}`, { ...init, headers }).catch(() => {
    const advice = "Whether this reached it is not known. The page will show how things stand once it answers again.";
    throw new Error("skillrein does not answer", { cause: init.method ? [advice] : [] });
  });
  if (response.ok) return response;
  const { error, details, help } = await response.json().catch(() => ({}));
  const failure = new Error(typeof error === "string" ? error : `the server answers HTTP ${response.status}`, { cause: [...(details ?? []), help] });
  throw Object.assign(failure, { name: [401, 403].includes(response.status) ? "Locked" : "Error" });
}

/** @param {string} path @param {Record<string, string>} query @returns {Promise<any>} */
export async function get(path, query = {}) {
  return (await send(`${path}?${new URLSearchParams(query)}`, {})).json();
}

/** @param {string} path @param {object} body @returns {Promise<any>} */
export async function post(path, body) {
  return (await send(path, { method: "POST", body: JSON.stringify(body) })).json();
}

/** @param {number} milliseconds */
export function pause(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** The server holds each question until it has news, which also works in a background tab. */
export async function follow() {
  for (let tag = ""; ; ) {
    const before = live.state + tag;
    try {
      // It answers within 3 s, so a longer silence is a dead link.
      const response = await send(`inbox?tag=${tag}`, { signal: AbortSignal.timeout(10_000) });
      /** @type {News} */
      const { now, requests, operator, ...news } = await response.json();
      Object.assign(live, { state: "up", requests, operator, skew: Date.parse(now) - Date.now() });
      tag = news.tag;
    } catch (error) {
      const { name, message } = /** @type {Error} */ (error);
      Object.assign(live, { state: name === "Locked" ? "locked" : "lost", why: message });
      tag = "";
    }
    if (before !== live.state + tag) live.dispatchEvent(new Event("change"));
    if (live.state !== "up") await pause(1000);
  }
}
