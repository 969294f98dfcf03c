// How soon the console shows things. `docs/performance.md` has the method.

import { createHash, createPrivateKey, sign } from "node:crypto";
import { World, click, closeBrowser, exits, sees, visit } from "./world.js";

const world = new World();

/** The time of the first frame that is drawn with `selector` in the page. */
function drawn(page, selector) {
  return page.evaluate((it) => new Promise((resolve) => {
    const observer = new MutationObserver(() => {
      if (!document.querySelector(it)) return;
      observer.disconnect();
      requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
    });
    observer.observe(document.body, { childList: true, subtree: true });
  }), selector);
}

async function measure(name, target, rounds, once) {
  const times = [];
  for (let round = 0; round < rounds; round++) times.push(await once());
  times.sort((a, b) => a - b);
  const [median, worst] = [times[rounds >> 1], times.at(-1)].map(Math.round);
  console.log(`${name.padEnd(44)} median ${String(median).padStart(4)} ms, worst ${String(worst).padStart(4)} ms${target ? `  (target ${target})` : ""}`);
  if (median > (target ?? Infinity)) process.exitCode = 1;
}

/** From the request's record in the log, which is written before the question is prepared. */
async function request(page, script, selector) {
  const shown = drawn(page, selector);
  const asking = world.asking(script);
  const at = await shown;
  await click(page, "Deny…");
  await click(page, "Deny");
  await exits(asking, 77);
  await sees(page, "The person refused");
  return at - Date.parse((await world.records()).find((it) => it.type === "irreversible.request").time);
}

/** Repeats a real session's calls, then chains them and signs them with this scratch home's key. */
function lengthen(id, records, length) {
  const calls = records.filter((it) => it.type.includes("reversible."));
  let [log, head, seq] = ["", "0".repeat(64), 0];
  const add = (record, round) => {
    const time = new Date(Date.parse(record.time) + seq * 50).toISOString();
    const line = JSON.stringify({ ...record, prevHash: head, seq: ++seq, time, requestId: `${record.requestId}.${round}` });
    [log, head] = [`${log}${line}\n`, createHash("sha256").update(line).digest("hex")];
  };
  add(records[0], 0);
  for (let n = 0; n < length - 2; n++) add(calls[n % calls.length], Math.floor(n / calls.length));
  add(records.at(-1), 0);
  // In an OpenSSH key that has no passphrase, the seed is at a fixed place.
  const seed = Buffer.from(world.read(`${world.config}/log_ed25519`).replaceAll(/-----.*-----|\n/g, ""), "base64").subarray(161, 193);
  const key = createPrivateKey({ key: Buffer.concat([Buffer.from("302e020100300506032b657004220420", "hex"), seed]), format: "der", type: "pkcs8" });
  const end = { records: seq, bytes: Buffer.byteLength(log), head };
  const signature = sign(null, Buffer.from(`skillrein-checkpoint-v1 ${id} ${seq} ${end.bytes} ${head} false`), key).toString("hex");
  world.write(`${world.state}/logs/${id}.jsonl`, log);
  world.write(`${world.state}/checkpoints/${id}.json`, JSON.stringify({ format: 1, end, open: false, signature }));
  return end.bytes;
}

try {
  const { page } = await world.console();
  world.write("note", "old\n");
  await measure("a request shows, with its diff", 200, 15, () => request(page, "echo new > note", ".line.added"));

  await world.run(["exec", "--", "sh", "-c", "echo newer > note"]);
  const id = await world.lastSession();
  const bytes = lengthen(id, await world.records(), 100_000);
  await measure(`a session of 100,000 records (${Math.round(bytes / 1e6)} MB) opens`, 1000, 5, async () => {
    await visit(page, "inbox");
    const [shown, start] = [drawn(page, ".timeline .call"), Date.now()];
    await visit(page, `sessions/${id}`);
    const time = (await shown) - start;
    await page.getByText("100,000 records").first().waitFor();
    await page.getByText("The chain verifies").waitFor();
    await page.getByText("Comparing the log").waitFor({ state: "detached" });
    return time;
  });
  await measure("  beside it, `audit verify` of that log", null, 5, async () => {
    const start = Date.now();
    await world.run(["audit", "verify", id]);
    return Date.now() - start;
  });

  await visit(page, "inbox");
  for (let n = 0; n < 10_000; n++) world.write(`src/d${n % 100}/f${n}`, `line ${n}\n`.repeat(20));
  await measure("a transaction of 10,000 overwrites opens", 1000, 3, () =>
    request(page, "for f in src/*/*; do echo more >> $f; done", ".request .folder"));
} finally {
  await world.end();
  await closeBrowser();
}
