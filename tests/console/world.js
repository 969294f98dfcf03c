// A scratch machine for one test: a home folder, a workspace, the real binary and a real browser.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { test } from "node:test";

/** `scripts/test-console` sets these. */
const { TEST_BINARY, TEST_DRIVER, TEST_TOOLS } = process.env;
const { chromium } = createRequire(`${TEST_DRIVER}/`)("playwright-core");

export const MARKUP = `<img src=x onerror=window.ran=1><script>window.ran=1</script>`;
/** The same, fit for a file's name. */
export const MARKUP_NAME = `<img src=x onerror=window.ran=1>"'&amp;`;

let launched;

export function browser() {
  launched ??= chromium.launch({
    executablePath: execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
  });
  return launched;
}

export async function closeBrowser() {
  await (await launched)?.close();
}

export class World {
  #undo = [];
  /** What any page logged as an error, broke its content policy with, or fetched from elsewhere. */
  complaints = [];

  constructor() {
    this.root = fs.realpathSync(fs.mkdtempSync(path.join(tmpdir(), "skillrein-test-")));
    this.home = path.join(this.root, "home");
    this.ws = path.join(this.home, "project");
    this.state = path.join(this.home, ".local/state/skillrein");
    this.config = path.join(this.home, ".config/skillrein");
    this.env = { HOME: this.home, LANG: "C.UTF-8", PATH: `${TEST_TOOLS}/node_modules/.bin:/usr/local/bin:/usr/bin:/bin` };
    fs.mkdirSync(this.ws, { recursive: true });
  }

  later(act) {
    this.#undo.push(act);
  }

  async end() {
    for (const act of this.#undo.toReversed()) await act();
    execFileSync("chmod", ["-R", "u+rwx", this.root]);
    fs.rmSync(this.root, { recursive: true, maxRetries: 5 });
  }

  write(name, content) {
    const file = path.resolve(this.ws, name);
    fs.mkdirSync(path.dirname(file), { recursive: true });
    fs.writeFileSync(file, content);
    return file;
  }

  read(name) {
    const file = path.resolve(this.ws, name);
    return fs.existsSync(file) ? fs.readFileSync(file, "utf8") : null;
  }

  skill(name, files = {}, description = "A test.") {
    const dir = path.join(this.ws, ".claude/skills", name);
    this.write(`${dir}/SKILL.md`, `---\nname: ${name}\ndescription: ${JSON.stringify(description)}\n---\n`);
    for (const [file, content] of Object.entries(files)) this.write(`${dir}/${file}`, content);
    return dir;
  }

  /** With no terminal. `ended` gives its status and all that it printed. */
  start(args, { env, stdin = "ignore" } = {}) {
    const child = spawn(TEST_BINARY, args, { cwd: this.ws, env: { ...this.env, ...env }, detached: true, stdio: [stdin, "pipe", "pipe"] });
    const said = { stdout: "", all: "" };
    child.stdout.on("data", (bytes) => (said.stdout += bytes));
    for (const stream of [child.stdout, child.stderr]) stream.on("data", (bytes) => (said.all += bytes));
    const ended = once(child, "close").then(([status]) => ({ status, ...said }));
    this.later(() => (child.kill("SIGKILL"), ended));
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    const line = async () => (await lines.next()).value ?? assert.fail((await ended).all);
    return { child, ended, line };
  }

  async run(args, status = 0) {
    return exits(this.start(args), status);
  }

  /** A command whose irreversible effects are put to a person. */
  asking(script, ...options) {
    return this.start(["exec", "--broker", "interactive", ...options, "--", "sh", "-c", script]);
  }

  async records(...session) {
    const { stdout } = await this.run(["audit", "show", "--json", ...session]);
    return stdout.trim().split("\n").map((line) => JSON.parse(line));
  }

  async lastSession() {
    return path.basename((await this.run(["audit", "path"])).stdout.trim(), ".jsonl");
  }

  async status(name) {
    return JSON.parse((await this.run(["status", "--json"])).stdout).find((it) => it.name === name).status;
  }

  async open(url, options = {}) {
    const context = await (await browser()).newContext({ locale: "en-GB", ...options });
    this.later(() => context.close());
    const page = await context.newPage();
    page.setDefaultTimeout(20_000);
    page.on("pageerror", (error) => this.complaints.push(error.stack));
    page.on("console", (it) => it.type() === "error" && !it.text().startsWith("Failed to load") && this.complaints.push(it.text()));
    page.on("request", (it) => new URL(it.url()).origin !== new URL(url).origin && this.complaints.push(it.url()));
    await page.goto(url);
    return page;
  }

  /** Starts `skillrein ui`, and opens its link. */
  async console(options) {
    const server = this.start(["ui"]);
    const url = await server.line();
    const page = await this.open(url, options);
    await sees(page, "Connected");
    return { server, page, origin: new URL(url).origin, token: url.split("#token=")[1] };
  }
}

export async function exits(process, status) {
  const result = await process.ended;
  assert.equal(result.status, status, result.all);
  return result;
}

export async function sees(within, text) {
  await within.getByText(text).filter({ visible: true }).first().waitFor();
}

export function click(within, name) {
  return within.getByRole("button", { name, exact: typeof name === "string" }).click();
}

export function visit(page, route) {
  return page.evaluate((hash) => (location.hash = hash), `#/${route}`);
}

/** Presses an answer's key, once the request takes it. */
export async function answer(page, key) {
  await page.locator(`button[aria-keyshortcuts="${key}"]:enabled`).waitFor();
  await page.keyboard.press(key);
}

export function shownRequest(page) {
  return page.locator(".request").getAttribute("data-id");
}

export async function staysText(page) {
  assert.equal(await page.locator("main img, main script, dialog img, noscript img").count(), 0);
  assert.equal(await page.evaluate(() => window.ran), undefined);
}

export function scenario(name, body) {
  test(name, { timeout: 120_000 }, async () => {
    const world = new World();
    try {
      await body(world);
      assert.deepEqual(world.complaints, []);
    } finally {
      await world.end();
    }
  });
}
