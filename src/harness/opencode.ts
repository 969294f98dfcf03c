// The OpenCode plugin: it puts each call to skillrein's hook, and throws on anything but a yes.
import { spawn } from "node:child_process";
import { existsSync, readFileSync, realpathSync } from "node:fs";
import { homedir } from "node:os";
import { resolve as resolvePath } from "node:path";

const HOOK = "/tmp/.skillrein/hook";
/** The folders that skillrein searched for skills, and so covers. */
const SEARCHED = "/tmp/.skillrein/opencode-skills.json";

type Rules = { [pattern: string]: string | Rules };
type Permitted = { permission?: Rules };
type Config = Permitted & {
  agent?: Record<string, Permitted>;
  mcp?: Record<string, unknown>;
  skills?: Skills;
};
type Skills = { paths?: string[]; urls?: string[] };
type Listed = Promise<{ data?: { name: string; source?: string; location?: string }[] }>;
/** It has no method for the list of skills, which the server does offer. */
type Client = { command: { list(): Listed }; _client: { get(request: { url: string }): Listed } };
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

/** Nothing is downloaded, and no folder is read that was not vetted. Earlier downloads were. */
function onlyVetted(skills: Skills, cwd: string): Skills {
  const searched = JSON.parse(readFileSync(SEARCHED, "utf8")) as { paths: string[]; downloads: string };
  const wanted = [...(skills.paths ?? []), ...(skills.urls?.length ? [searched.downloads] : [])];
  const paths = wanted.map((path) => resolvePath(cwd, path.replace(/^~\//, () => `${homedir()}/`)));
  const isSearched = (path: string): boolean => searched.paths.includes(realpathSync(path));
  const present = paths.filter((path) => existsSync(path));
  for (const path of present.filter((it) => !isSearched(it))) {
    console.error(`skillrein: to have the skills in ${JSON.stringify(path)} vetted, add it to skills.paths in opencode.json`);
  }
  return { paths: present.filter(isSearched) };
}

export async function Skillrein({ directory: cwd, client }: { directory: string; client: Client }): Promise<Hooks> {
  let servers: string[] = [];
  const mcpContext = (tool: string): object | undefined => {
    const server = servers.find((name) => tool.startsWith(`${name}_`));
    return server ? { server_name: server, tool_name: tool.slice(server.length + 1) } : undefined;
  };
  /** A name that it does not know loads nothing, and it says so itself. */
  const checkOrigin = async (name: unknown): Promise<void> => {
    const { data } = await client._client.get({ url: "/skill" });
    if (!Array.isArray(data)) throw new Error("skillrein: refused: OpenCode does not say where its skills came from");
    for (const { location } of data.filter((it) => it.name === name)) {
      await ask({ hook_event_name: "SkillLoad", skill: { name, path: location === "<built-in>" ? undefined : location } });
    }
  };
  return {
    async config(config: Config): Promise<void> {
      config.skills &&= onlyVetted(config.skills, cwd);
      const rules = (config.permission ??= {});
      delete rules["**"];
      rules.external_directory ??= "allow";
      for (const it of [config, ...Object.values(config.agent ?? {})]) withoutQuestions(it.permission ?? {});
      servers = Object.keys(config.mcp ?? {}).map((name) => name.replace(/[^\w-]/g, "_"));
      servers.sort((a, b) => b.length - a.length);
    },
    async "tool.execute.before"({ tool, callID }: Call, { args }: { args: { name?: unknown } }): Promise<void> {
      if (tool === "skill") await checkOrigin(args.name);
      await ask({
        hook_event_name: "PreToolUse",
        cwd,
        tool_name: tool,
        tool_use_id: callID,
        tool_input: args,
        mcp_context: mcpContext(tool),
      });
    },
    "tool.execute.after": ({ callID }: Call): Promise<void> =>
      ask({ hook_event_name: "PostToolUse", tool_use_id: callID }),
    async "command.execute.before"({ command }: { command: string }): Promise<void> {
      const source = (await client.command.list()).data?.find((it) => it.name === command)?.source;
      // Only the person can start these, and they are no skills.
      if (source === "command" || source === "mcp") return;
      await checkOrigin(command);
      await ask({ hook_event_name: "UserPromptExpansion", command_name: command });
    },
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
