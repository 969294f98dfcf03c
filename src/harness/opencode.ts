// The OpenCode plugin: it puts each call to skillrein's hook, and throws on anything but a yes.
import { spawn } from "node:child_process";

const HOOK = "/tmp/.skillrein/hook";

type Rules = { [pattern: string]: string | Rules };
type Permitted = { permission?: Rules };
type Config = Permitted & {
  agent?: Record<string, Permitted>;
  mcp?: Record<string, unknown>;
  skills?: { urls?: string[] };
};
type Call = { tool: string; callID: string };
type Part = { type: string; text?: string; callID?: string; state?: { status: string; error?: string } };
type Hooks = Record<string, (input: never, output: never) => Promise<void>>;

function ask(payload: object): Promise<void> {
  return new Promise((resolve, reject) => {
    const hook = spawn(HOOK);
    let printed = "";
    let complaint = "";
    hook.stdout.setEncoding("utf8").on("data", (text: string) => (printed += text));
    hook.stderr.setEncoding("utf8").on("data", (text: string) => (complaint += text));
    hook.on("error", reject).stdin.on("error", reject);
    hook.on("close", (status: number | null) => {
      if (status !== 0) reject(new Error(complaint || "skillrein: refused: its hook failed"));
      else if (printed) reject(new Error((JSON.parse(printed) as { denial: string }).denial));
      else resolve();
    });
    hook.stdin.end(JSON.stringify(payload));
  });
}

/** skillrein does the asking. What the person has denied stays denied. */
function withoutQuestions(rules: Rules): void {
  for (const [pattern, rule] of Object.entries(rules)) {
    if (rule === "ask") rules[pattern] = "allow";
    else if (typeof rule === "object") withoutQuestions(rule);
  }
}

export async function Skillrein({ directory: cwd }: { directory: string }): Promise<Hooks> {
  let servers: string[] = [];
  const mcpContext = (tool: string): object | undefined => {
    const server = servers.find((name) => tool.startsWith(`${name}_`));
    return server ? { server_name: server, tool_name: tool.slice(server.length + 1) } : undefined;
  };
  return {
    async config(config: Config): Promise<void> {
      const rules = (config.permission ??= {});
      delete rules["**"];
      rules.external_directory ??= "allow";
      for (const it of [config, ...Object.values(config.agent ?? {})]) withoutQuestions(it.permission ?? {});
      // Skills that it would download are in no folder that was vetted.
      delete config.skills?.urls;
      servers = Object.keys(config.mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
      servers.sort((a, b) => b.length - a.length);
    },
    "tool.execute.before": ({ tool, callID }: Call, { args }: { args: unknown }): Promise<void> =>
      ask({
        hook_event_name: "PreToolUse",
        cwd,
        tool_name: tool,
        tool_use_id: callID,
        tool_input: args,
        mcp_context: mcpContext(tool),
      }),
    "tool.execute.after": ({ callID }: Call): Promise<void> =>
      ask({ hook_event_name: "PostToolUse", tool_use_id: callID }),
    "command.execute.before": ({ command }: { command: string }): Promise<void> =>
      ask({ hook_event_name: "UserPromptExpansion", command_name: command }),
    "chat.message": (_: unknown, { parts }: { parts: Part[] }): Promise<void> =>
      ask({ hook_event_name: "UserPromptSubmit", cwd, prompt: parts.map((it) => it.text ?? "").join("\n") }),
    // A tool that fails gets no "after".
    async event({ event }: { event: { properties?: { part?: Part } } }): Promise<void> {
      const part = event.properties?.part;
      if (part?.type !== "tool" || part.state?.status !== "error") return;
      const failure = { hook_event_name: "PostToolUseFailure", tool_use_id: part.callID, error: part.state.error };
      await ask(failure).catch(() => undefined);
    },
  };
}
