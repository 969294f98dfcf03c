import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { acsClient } from "./agents.js";
import { statusOf } from "./guards.js";
import { postgres } from "./postgres.js";
import { MARKUP, answer, click, exits, scenario, sees, shownRequest, staysText, visit } from "./world.js";

const SECRET = "a secret of more than thirty-two bytes!";

scenario("under serve, a named operator answers for the fleet and this machine, on the record", async (world) => {
  const [key, stranger] = ["reviewer", "stranger"].map((name) => {
    execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-C", name, "-f", `${world.root}/${name}`]);
    return `${world.root}/${name}`;
  });
  const secret = world.write(`${world.root}/secret`, SECRET);
  const guardian = await world.start(["serve", "--listen", "0", "--secret-file", secret, "--operator", `${key}.pub`, "--broker", "interactive"]).line();
  assert.match((await world.run(["ui", "--guardian", guardian, "--key", stranger], 1)).all, /not signed by an operator/);
  const link = (await world.run(["ui", "--guardian", guardian, "--key", key])).stdout.trim();
  const page = await world.open(link);
  await sees(page.locator(".presence"), "reviewer");

  const send = await acsClient(guardian, SECRET);
  const digest = { algorithm: "sha-256", value: "ab".repeat(32) };
  await send("steps/skillRegister", { skill_id: "remote", definition: { digest, body: "Tidy up." }, declared_capabilities: [] });
  await send("steps/skillLoad", { skill_id: "remote", digest, load_trigger: "user", load_path: [{ skill_id: "remote" }] });
  const remove = (value) => send("steps/toolCallRequest", {
    tool: { name: "files" }, capability: "filesystem.delete", arguments: { path: { value } }, intent: { description: `Drop ${value} ${MARKUP}` },
  });
  assert.equal((await remove("a")).decision, "ask");
  await sees(page, `Drop a ${MARKUP}`);
  await sees(page.locator(".request .chip"), "unverified");
  await staysText(page);

  const url = `${new URL(link).origin}/console/api/inbox/${await shownRequest(page)}`;
  const authorization = `Bearer ${link.split("#token=")[1]}`;
  for (const [status, headers] of [
    [401, {}],
    [401, { authorization: `Bearer ${SECRET}` }],
    [401, { authorization, host: "rebound.example" }],
    [403, { authorization, origin: "http://other.example" }],
  ]) assert.equal(await statusOf(url, headers, '{"choice":"y"}'), status, JSON.stringify(headers));
  assert.equal((await remove("a")).decision, "ask");

  await answer(page, "n");
  await page.keyboard.type("keep it\n");
  await sees(page.locator(".queue"), "denied");
  assert.match((await remove("a")).reasoning, /^reviewer SHA256:.* refused .*: keep it$/);
  await remove("b");
  await sees(page, "Drop b");
  await answer(page, "s");
  await sees(page.locator(".queue"), "approved");
  assert.deepEqual([(await remove("b")).decision, (await remove("b")).decision], ["allow", "allow"]);
  // Another skill changes the decision table, which the answer was not meant for.
  await send("steps/skillRegister", { skill_id: "second", definition: { digest }, declared_capabilities: [] });
  await send("steps/skillLoad", { skill_id: "second", digest, load_trigger: "user", load_path: [{ skill_id: "second" }] });
  assert.equal((await remove("b")).decision, "ask");
  await page.getByRole("link", { name: "Session", exact: true }).click();
  await sees(page, "The chain verifies");
  await page.getByRole("img", { name: "2 asked, 1 spared" }).waitFor();

  await visit(page, "skills");
  await page.getByRole("link", { name: /remote/ }).click();
  await click(page, "Approve…");
  await page.getByLabel("More capabilities").fill("fs.write.irrev(out/**)");
  await click(page, "Approve");
  await sees(page.locator(".grants"), "fs.write.irrev(out/**)");
  await click(page, "Revoke…");
  await click(page, "Revoke for good");
  await sees(page.locator(".page-head"), "revoked");
  assert.equal((await remove("c")).decision, "deny");
  const history = JSON.parse((await world.run(["fleet", "history", "--json", "--guardian", guardian, "--key", key])).stdout);
  assert.deepEqual(history.map((it) => `${it.operator.split(" ")[0]} ${Object.keys(it.order)}`),
    ["reviewer answer", "reviewer answer", "reviewer approve", "reviewer revoke"]);

  world.write("local", "kept");
  await visit(page, "inbox");
  const asking = world.asking("rm local");
  await page.locator(".queue button", { hasText: "delete 1 file" }).click();
  await answer(page, "y");
  await exits(asking, 0);
  assert.match((await world.records()).find((it) => it.type === "irreversible.decision").reason, /^reviewer SHA256:.* allowed it$/);
  await visit(page, `sessions/${await world.lastSession()}`);
  await click(page, "Undo…");
  await click(page, "Undo");
  await sees(page, "Undone: 1 change");
  assert.equal(world.read("local"), "kept");
  assert.match((await world.records("operator")).find((it) => it.type === "console.action").by, /^reviewer SHA256:/);

  world.write(`${key}.pub`, "");
  await sees(page, "Open the console from its link");
});

scenario("behind TLS on PostgreSQL, a Guardian's console follows real clients, and their deaths", async (world) => {
  const [certificate, key] = [`${world.root}/server.pem`, `${world.root}/server.key`];
  execFileSync("openssl", ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=server", "-keyout", key, "-out", certificate,
    "-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:false"], { stdio: "ignore" });
  world.write(`${world.config}/guardian.key`, SECRET);
  // The client's own gate allows it all, so only the Guardian asks.
  const policy = world.write(`${world.root}/policy.toml`, "[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(**)'\n");
  const url = await world.start(["serve", "--listen", "0", "--secret-file", `${world.config}/guardian.key`, "--broker", "interactive",
    "--database", await postgres(world), "--tls-cert", certificate, "--tls-key", key]).line();
  const guardian = ["--guardian", url, "--guardian-ca", certificate];
  const link = (await world.run(["ui", ...guardian])).stdout.trim();
  assert.match(link, /^https:/);
  const page = await world.open(link, { ignoreHTTPSErrors: true });
  const remove = (name, ...options) => {
    world.write(name, "text");
    return world.start(["exec", ...guardian, "--policy", policy, ...options, "--", "rm", name]);
  };

  const killed = remove("a");
  await sees(page.locator(".request"), "fs.write.irrev(./a)");
  const dead = (await shownRequest(page)).replace("fleet-", "");
  killed.child.kill("SIGKILL");
  const living = remove("b", "--skill", world.skill("stranger"));
  await sees(page, "Waiting (2)");
  await page.keyboard.press("j");
  await sees(page.locator(".request"), "fs.write.irrev(./b)");
  await page.keyboard.press("k");
  await sees(page, "its client no longer waits for it");
  assert.match((await world.run(["fleet", "answer", dead, "allow", ...guardian], 1)).all, /no longer waits/);

  // The other has waited as long, and is still open.
  await page.keyboard.press("w");
  await sees(page.locator(".request"), "fs.write.irrev(./b)");
  const statuses = await page.evaluate(async (id) => {
    const init = { method: "POST", headers: { authorization: `Bearer ${localStorage.getItem("skillrein-token")}` }, body: '{"choice":"y"}' };
    return (await Promise.all([1, 2].map(() => fetch(`api/inbox/${id}`, init)))).map((it) => it.status).toSorted();
  }, await shownRequest(page));
  assert.deepEqual(statuses, [200, 409]);
  await exits(living, 0);
  assert.deepEqual([world.read("a"), world.read("b")], ["text", null]);

  await visit(page, "sessions");
  const fleet = page.locator(".entry", { hasText: "fleet" });
  await sees(fleet, "last heard");
  const titles = await fleet.locator("code.subject").allTextContents();
  assert.ok(new Set(titles).size === 2 && titles.every((it) => it.includes(world.ws)), titles);
  assert.equal(await fleet.getByText("running").count(), 0);
  await page.getByRole("searchbox").fill("stranger");
  await fleet.nth(1).waitFor({ state: "detached" });
  await fleet.click();
  await page.locator("summary", { hasText: "allowed it" }).click();
  await sees(page, "a Guardian is not told");
  assert.equal(await page.getByText("undecided").count(), 0);
});
