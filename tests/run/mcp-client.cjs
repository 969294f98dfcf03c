// The official SDK's client. It starts `SKILLREIN mcp`, and prints a line for each call.
const { Client } = require("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = require("@modelcontextprotocol/sdk/client/stdio.js");

async function main(command, ...calls) {
  const client = new Client({ name: "test", version: "1" });
  await client.connect(new StdioClientTransport({ command, args: ["mcp"] }));
  console.log((await client.listTools()).tools.map((it) => it.name).join(" "));
  for (const [name, input] of calls.map((it) => JSON.parse(it))) {
    const { isError, content } = await client.callTool({ name, arguments: input });
    console.log(isError ? "error" : "ok", JSON.stringify(content[0].text));
  }
  await client.close();
}

void main(...process.argv.slice(2));
