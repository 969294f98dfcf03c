import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { serveOnLoopback } from "./agents.js";
import { answer, exits, scenario, sees } from "./world.js";

/** `fetch` would not send a `host` of our choosing. */
export async function statusOf(url, headers, body) {
  const [response] = await once(request(url, { method: body ? "POST" : "GET", headers }).end(body), "response");
  return response.resume().statusCode;
}

scenario("a request without the token, or from another origin, changes nothing", async (world) => {
  world.write("a", "a");
  const { page, origin, token } = await world.console();
  assert.match(origin, /^http:\/\/127\.0\.0\.1:/);
  const asking = world.asking("rm a");
  const id = await page.locator(".request").getAttribute("data-id");
  const [url, yes, authorization] = [`${origin}/api/inbox/${id}`, '{"choice":"y"}', `Bearer ${token}`];
  for (const [status, headers] of [
    [401, {}],
    [401, { authorization: `${authorization}x` }],
    [401, { cookie: `token=${token}` }],
    [403, { authorization, origin: "http://127.0.0.1:1" }],
    [403, { authorization, origin: "null" }],
    [403, { authorization, "sec-fetch-site": "same-site" }],
    [403, { authorization, host: "rebound.example", origin: "http://rebound.example" }],
  ]) {
    assert.equal(await statusOf(url, headers, yes), status, JSON.stringify(headers));
    assert.equal(await statusOf(url, headers), status, JSON.stringify(headers));
  }
  for (const body of ['{"choice":"a wider one"}', "{", '{"choise":"y"}']) {
    assert.equal(await statusOf(url, { authorization }, body), 400, body);
  }
  assert.equal(await statusOf(`${origin}/api/skills/..%2F..%2Fx/file?path=a`, { authorization }), 400);

  // Another site, even one that has the token.
  const site = await serveOnLoopback(world, (_, response) => response.end("another site"));
  const other = await page.context().newPage();
  await other.goto(site);
  const sent = await other.evaluate(async ([to, body, headers]) => {
    await fetch(to, { method: "POST", body, mode: "no-cors" }).catch(() => {});
    return fetch(to, { method: "POST", body, headers }).then(() => true, () => false);
  }, [url, yes, { authorization }]);
  assert.equal(sent, false);
  await sees(await world.open(origin), "Open the console from its link");
  const policy = (await fetch(origin)).headers.get("content-security-policy");
  assert.match(policy, /^default-src 'none'; script-src 'sha256-[^ ]+';.*frame-ancestors 'none'/);
  assert.doesNotMatch(policy, /unsafe/);

  assert.equal(JSON.parse((await world.run(["pending", "--json"])).stdout).length, 1);
  assert.equal(world.read("a"), "a");
  assert.equal(await statusOf(url, { authorization, origin }, yes), 200);
  await exits(asking, 0);
  assert.equal(world.read("a"), null);
});

scenario("a command that is granted the console's port gets no token and no data", async (world) => {
  const { page, origin, token } = await world.console();
  assert.ok(!page.url().includes(token));
  const asking = world.asking(`curl -s --noproxy '' ${origin}/ ${origin}/api/inbox; env`);
  await sees(page, `connect to ${new URL(origin).host}, a private address`);
  await answer(page, "y");
  const { all } = await exits(asking, 0);
  assert.ok(all.includes("<!doctype html>") && all.includes('{"error":"this page has no token"}'));
  assert.ok(!all.includes(token));
  assert.equal(spawnSync("grep", ["-rqF", "-e", token, world.root]).status, 1);
});
