// What the server sends. The Rust side is in src/console.

type Op = "delete" | "overwrite" | "rename" | "chmod" | "touch" | "create";
type How = "asked" | "spared" | "blocked" | "free";
type Tone = "good" | "warn" | "bad" | "info" | "plain";
type Child = Node | string | null | undefined | false | Child[];

/** A page, which is stopped when another takes its place. */
type Page = (root: HTMLElement, id: string, signal: AbortSignal) => void | Promise<void>;

/** Gives the maker of what a file's row opens to, if it opens. */
type Opener = (leaf: Leaf) => (() => Child) | false;

interface Leaf {
  path: string;
  op?: Op;
  dir?: boolean;
  note?: string;
  /** The index by which to ask for its diff. */
  diff?: number;
  /** Why no grant covers it. */
  guard?: string;
  /** It needs no approval. */
  settled?: boolean;
  size?: number;
}

interface Brief {
  id: string;
  session: string;
  place: string;
  asked: string;
  expires: string;
  skills: [name: string, level: string][];
  tool: string | null;
  command: string | null;
  reason: string | null;
  calls: string[];
  counts: Partial<Record<Op, number>>;
  /** Whether any of those is a folder. */
  folders: boolean;
  guarded: number;
  choices: { key: string; label: string; rules?: string }[];
  /** The way to say no for the rest of the session. */
  refusal: { key: string; label: string } | null;
  closed: Outcome | null;
}

interface Outcome {
  ending: Ending;
  reason: string;
  /** Why it was not carried out although it was approved. */
  failure?: string;
}

type Ending = "allowed" | "refused" | "expired" | "stopped" | "abandoned";

interface News {
  tag: string;
  now: string;
  operator: string | null;
  requests: Brief[];
}

interface Summary {
  id: string;
  title: string;
  place: string;
  terms: string;
  started: string;
  state: "running" | "ended" | "died" | "unended" | "other";
  status: number | null;
  lastHeard: string | null;
  undone: "wholly" | "partly" | null;
  records: number;
  skills: Record<string, string>;
  changes: number;
  tally: Partial<Record<How, number>>;
  chain: Verdict | null;
  ensemble: Verdict | null;
}

interface Verdict {
  ok: boolean;
  text: string;
}

interface Call {
  step?: string;
  tool?: string;
  command?: string;
  why?: string;
  level?: string;
  how: How | null;
  allowed: boolean;
  by: string;
  reason: string;
  done: boolean;
  error?: string;
}

interface Row {
  seq: number;
  time: string;
  kind: string;
  text?: string;
  files?: Leaf[];
  call?: Call;
}

interface Session extends Summary {
  chain: Verdict;
  rows: Row[];
}

interface Check {
  ok: boolean | null;
  text: string;
  findings: { failure: "F1" | "F2" | "F3" | "F4"; path: string; message: string }[];
}

interface Preview {
  seal: string;
  files: Leaf[];
  blocked: [path: string, why: string][];
}

interface SkillLine {
  id: string;
  name: string;
  place: string;
  description: string | null;
  digest: string | null;
  status: string;
  level: string;
  source: string | null;
  namesakes: number;
}

interface Finding {
  name: string;
  rule: string;
  severity: "note" | "warn" | "deny";
  message: string;
  excerpt: string;
  file: string;
  line: number;
  origin: string | null;
  /** The number of the first of `lines`. */
  first: number;
  lines: string[];
}

interface Observed {
  total: number;
  some: { kind: string; target: string; done: number; refused: number }[];
}

interface GrantLine {
  capability: string;
  granted: boolean;
  code: string | null;
  excess: string | null;
  observed: Observed;
}

interface Version {
  version: number;
  digest: string;
  level: string;
  caps: string[];
  /** Examples of what it allows and the version before did not. */
  wider: string[] | null;
  signer: string;
  time: string | null;
  revoked: boolean;
}

interface Review {
  digest: string;
  /** The digest that agents are served. */
  approved: string | null;
  /** At a Guardian, the approved version that `changes` start from. */
  previous?: string | null;
  /** What was left out of an approval that no longer holds here. */
  declined?: string[];
  /** For changed bytes, examples of what their suggested grants allow and the approved ones do not. */
  wider?: string[] | null;
  /** Of that approval. */
  level: string | null;
  label: string;
  files: Leaf[];
  changes: Leaf[];
  findings: Finding[];
  activities: { verb: string; target: string; file: string; line: number }[];
  grants: { lines: GrantLine[]; beyond: Observed; sessions: number };
  /** Those that it is not granted. A Guardian knows of none. */
  keys?: WantedKey[];
  versions: Version[];
}

interface WantedKey {
  variable: string;
  place: string;
  hosts: string[];
  grants: string[];
  /** Its value can be had here. */
  available: boolean;
  /** What binds it to its hosts, if nothing does yet. */
  command: string | null;
}

interface SkillDetail {
  skill: SkillLine;
  served: "current" | "fallback" | "hidden" | null;
  problems: { message: string; details: string[]; help: string | null }[];
  warnings: string[];
  review: Review | null;
}
