// Things that ask: Claude Code with a scripted model, and a Guardian's client.

import { createHmac, hkdfSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

export async function serveOnLoopback(world, handle) {
  const server = createServer(handle).listen(0, "127.0.0.1");
  world.later(() => (server.closeAllConnections(), server.close()));
  await once(server, "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

/** A whole session that makes these `[tool, input]` calls. `heard` gives what the model was last sent. */
export async function claude(world, calls) {
  let [turn, heard] = [0, ""];
  const url = await serveOnLoopback(world, async (request, response) => {
    const sent = await json(request).catch(() => ({}));
    const isTurn = sent.tools?.some((it) => it.name === "Bash");
    if (isTurn) heard = JSON.stringify(sent.messages);
    const [name, input] = (isTurn && calls[turn++]) || [];
    const usage = { input_tokens: 1, output_tokens: 1 };
    const events = [
      { type: "message_start", message: { id: `m${turn}`, type: "message", role: "assistant", model: "m", content: [], usage } },
      { type: "content_block_start", index: 0, content_block: name ? { type: "tool_use", id: `t${turn}`, name, input: {} } : { type: "text", text: "" } },
      { type: "content_block_delta", index: 0, delta: name ? { type: "input_json_delta", partial_json: JSON.stringify(input) } : { type: "text_delta", text: "Done." } },
      { type: "content_block_stop", index: 0 },
      { type: "message_delta", delta: { stop_reason: name ? "tool_use" : "end_turn" }, usage },
      { type: "message_stop" },
    ];
    response.setHeader("content-type", "text/event-stream");
    response.end(events.map((it) => `event: ${it.type}\ndata: ${JSON.stringify(it)}\n\n`).join(""));
  });
  const env = { ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: "a-made-up-key-for-the-scripted-model", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" };
  const projects = { [world.ws]: { hasTrustDialogAccepted: true } };
  world.write(`${world.home}/.claude.json`, JSON.stringify({ hasCompletedOnboarding: true, projects }));
  const session = world.start(["run", "--", "claude", "-p", "Go", "--permission-mode", "default"], { env });
  return { ...session, heard: () => heard };
}

/** RFC 8785, for the plain values that are sent here. */
function canonical(value) {
  const isObject = (it) => it && typeof it === "object" && !Array.isArray(it);
  return JSON.stringify(value, (_, it) => (isObject(it) ? Object.fromEntries(Object.entries(it).toSorted(([a], [b]) => (a < b ? -1 : 1))) : it));
}

/** Gives a function that sends one step of a new session, and gives its result. */
export async function acsClient(url, secret) {
  const session = randomUUID();
  const key = Buffer.from(hkdfSync("sha256", secret, "", session, 32));
  const send = async (method, payload) => {
    const metadata = { agent_id: "tester", session_id: session };
    const params = { acs_version: "0.1.0", request_id: randomUUID(), timestamp: new Date().toISOString(), metadata, payload };
    const envelope = { jsonrpc: "2.0", id: 1, method, params };
    params.signature = { algorithm: "HMAC-SHA256", key_id: "default", value: createHmac("sha256", key).update(canonical(envelope)).digest("base64") };
    const { result, error } = await (await fetch(url, { method: "POST", body: JSON.stringify(envelope) })).json();
    if (error) throw new Error(JSON.stringify(error));
    return result;
  };
  await send("handshake/hello", {
    acs_versions_supported: ["0.1.0"],
    methods_implemented: ["steps/toolCallRequest", "steps/skillRegister", "steps/skillLoad"],
    transports_supported: ["http"],
    provenance_producer: "deterministic",
    profiles_supported: ["acs-core"],
  });
  return send;
}

/** An MCP session in which every change is put to a person. Gives a function that runs a command. */
export async function mcpClient(world) {
  const session = world.start(["mcp", "--broker", "interactive"], { stdin: "pipe" });
  let id = 0;
  const send = (message) => session.child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  const request = async (method, params) => {
    send({ id: ++id, method, params });
    return JSON.parse(await session.line()).result;
  };
  await request("initialize", { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } });
  send({ method: "notifications/initialized" });
  const exec = async (command) => (await request("tools/call", { name: "exec", arguments: { command } })).content[0].text;
  return Object.assign(exec, { cancelLast: () => send({ method: "notifications/cancelled", params: { requestId: id } }) });
}
