//! What `skillrein help COMMAND` says after a command's options.

pub const STATUS: &str = "\
Where it looks:
  In the project, its subfolders and your home folder: `skills` in .claude,
    .agents, .codex, .gemini, .opencode, .cursor and .openclaw; .opencode/skill
  There and above the project: .claude/commands and .claude/workflows
  In the project: `skills`, and the current folder if it is a skill
  At home: ~/.config/opencode/skills and skill, ~/.cache/opencode/skills,
    ~/.openclaw/workspace/skills
  Plugins: ~/.claude/plugins, ~/.codex/plugins, ~/.cursor/plugins,
    .gemini/extensions, ~/.openclaw/extensions
  From settings: Claude Code's installed or enabled plugins in local
    marketplaces, Gemini's linked extensions, OpenCode's skills.paths,
    OpenClaw's skills.load.extraDirs
  /etc/claude-code/.claude/skills and /etc/codex/skills

The project is the nearest folder upwards with skillrein.lock or .git. Its
node_modules and build caches are passed over. Links are followed, and so are
the variables that move an agent's folders, such as CLAUDE_CONFIG_DIR. A skill
inside another passes when that one does, with no grants. Answers are cached
while each file's inode, size and times stay the same; `verify` reads afresh.

Fields of --json:
  name, path, digest  The digest is null if the skill cannot be read
  status, level       As in the table
  decision            Which bytes load: current, fallback or hidden
  grants              What those bytes may do unasked
  proved              It is formal on a certificate, and not only attested
  unapproved          Nobody has approved it, so the status is the scan's
  problems            Why `verify` would fail: {message, details, help}
  source, sourceFile  Where it came from, and the lock file that says so
  approvedSource      The source that a trusted signer gave
  agents, alsoAt      Who searches there, and other paths to it
  within              The skill that it lies in
  collisions          Skills with other bytes and the same name
  frontmatter         The author's claims, which grant nothing:
                      {name, description, author, allowedTools, otherKeys}
  warnings            What makes an agent skip it: {file, line, message, fix}
  origin              Its skill.oms.sig: {result, signer, message, files}";

pub const VERIFY: &str = "\
A folder of commands that was never approved is passed over unless you name it,
since no lock file can hold one. In CI, take the approver's key from the CI's
settings: one in the checkout can be replaced along with a skill.";

pub const ADD: &str = "\
The top of a local repository is read from its commits, and any other folder as
it is. Repositories with SHA-256 object names are not read.

--all also takes skills that lie inside another or in a submodule. Of several
with one name it takes the one nearest the top. A submodule that a clone leaves
empty, as with `update = none`, stays empty.

In a project, an agent's folder may be a link only to another `skills` folder of
that project. Where a file system cannot exchange two folders, as on NFS, a
skill is absent for a moment while it is replaced. The lock may be up to 64 MiB.";

pub const UPDATE: &str = "\
The level, label and grants stay as you last approved them, and newly suggested
grants are added. If the source has nothing new, your local edits stay in place.";

pub const ROLLBACK: &str = "\
That version gets the grants that it last had, less any that you have taken away
since. Local edits that the update set aside come back, and stay unapproved.";

pub const APPROVE: &str = "\
An approval covers a name and a digest, wherever those bytes are. Nothing is
written to the skill's folder. A level above `declared` holds only for the same
bytes and grants.

A link to another file of the skill's repository counts as that file if git
tracks both ends. It may not lead to a secret file, to a hidden one outside a
`skills` folder, or to a folder with links in it. The repository may be your
own, so such a skill runs only once approved, and --yes needs
--accept link-escape for it.";

pub const DIGEST: &str = r#"The digest is the SHA-256 of `skillrein-digest-v1`, a NUL, and one entry for each
file or link, sorted by the bytes of its path: KIND, space, HASH, space, PATH,
NUL. KIND is f for a file, x for one that its owner may execute, and l for a
link. HASH is the SHA-256 of the file or of the link's target, in lower-case hex.

It leaves out the top-level .skill-meta and .git, and at any depth __pycache__,
.pytest_cache, .mypy_cache, .ruff_cache, .DS_Store and Thumbs.db. A skill may
hold 100,000 files in 64 levels, with a SKILL.md of up to 4 MiB.

A test vector:

  mkdir -p vector/scripts && cd vector
  printf '# Vector\n' > SKILL.md
  printf 'echo hi\n' > scripts/run.sh && chmod +x scripts/run.sh
  printf 'sorts before scripts/\n' > scripts.txt
  ln -s scripts/run.sh run

Its digest is
sha256:9645ecaec8c9c248904984d0b8894f8e2d6f9ab73b99f4973a3fb1a36b1b7270.
With nothing to leave out and no newline in a name, this gives the same:

  { printf 'skillrein-digest-v1\0'
    find . ! -type d -printf '%P\n' | LC_ALL=C sort | while IFS= read -r p; do
      if [ -L "$p" ]; then kind=l sum=$(readlink -n "./$p" | sha256sum)
      elif [ -x "$p" ]; then kind=x sum=$(sha256sum < "$p")
      else kind=f sum=$(sha256sum < "$p"); fi
      printf '%s %.64s %s\0' "$kind" "$sum" "$p"
    done; } | sha256sum"#;

pub const SIGN: &str = r#"It writes .skill-meta/manifest.json, of up to 1 MiB, and manifest.json.sig:

  {"caps":["net.egress(api.example.com)"],"digest":"sha256:…","format":1,
   "label":{"compartments":[],"rank":0,"releasability":null},"name":"weather",
   "signer":"SHA256:…","verification":"declared","version":1}

`signer` is the key's OpenSSH fingerprint, and `source` is optional. Versions
count for each signer, name and source. The signature is an Ed25519 SSHSIG in
the namespace skillrein-manifest, over the RFC 8785 form of the JSON, so
`ssh-keygen -Y` can make and check it.

Evidence is signed in the same way, over its statement, in the namespace
skillrein-evidence. This attests `formal` on another tool's proof:

  {"statement":{"format":1,"name":"pdf","digest":"sha256:…","caps":[],
    "signer":"SHA256:…",
    "method":{"proof":{"tool":"…","version":"…","sha256":"…"}}},
   "signature":"-----BEGIN SSH SIGNATURE-----…"}"#;
