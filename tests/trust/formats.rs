//! Every release's fixture opens, and every format's next version is refused by name.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use serde_json::{Value, json};

use crate::support::{Run, World, fixture, tree};

const CONFIG: &str = "home/.config/skillrein";
const STATE: &str = "home/.local/state/skillrein";

struct Fixture(World);

fn each_fixture(test: impl Fn(&Fixture)) {
    for archive in fixture::archives() {
        println!("{}", archive.display());
        let world = World::new();
        world.unpack(&archive);
        test(&Fixture(world));
    }
}

impl Fixture {
    /// `line` is split at spaces.
    fn run(&self, folder: &str, line: &str) -> Run {
        Run::of(&mut self.0.in_place(folder, &Vec::from_iter(line.split(' '))))
    }

    fn sh(&self, script: &str) -> String {
        self.0.sh(&format!("cd ..; {script}"))
    }

    /// The files that a pattern of the shell's matches.
    fn find(&self, pattern: &str) -> Vec<PathBuf> {
        self.sh(&format!("ls -d {pattern}")).lines().map(|it| self.0.root.join(it)).collect()
    }

    fn sessions(&self) -> Vec<String> {
        let listed = self.run("project", "audit list").ok().stdout;
        listed.lines().map(|line| line[..24].to_owned()).collect()
    }

    /// Posts the fixture's question, which is open for as long as the file is.
    fn post_question(&self) -> (String, File) {
        let mut question: Value =
            serde_json::from_str(&self.0.read("../extras/question.json")).unwrap();
        question["expires"] = "9000-01-01T00:00:00Z".into();
        let (id, text) = (question["id"].as_str().unwrap().to_owned(), question.to_string());
        let file = File::open(self.0.write(format!("../{STATE}/pending/{id}.json"), text)).unwrap();
        file.lock().unwrap();
        (id, file)
    }
}

#[test]
fn approvals_signatures_and_revocations_mean_what_they_did() {
    each_fixture(|it| {
        let rows: Vec<Value> =
            serde_json::from_str(&it.run("", "status skills --json").ok().stdout).unwrap();
        let rows =
            rows.iter().map(|it| json!([it["name"], it["status"], it["decision"], it["level"]]));
        let expected = json!([
            ["drifted", "drifted", "fallback", "declared"],
            ["proven", "pass", "current", "tested"],
            ["published", "pass", "current", "declared"],
            ["revoked", "deny", "hidden", "unverified"],
            ["tidy", "pass", "current", "declared"],
        ]);
        assert_eq!(Value::from_iter(rows), expected);
        it.run("", "trust list").ok().says("revoked former").says("trusted publisher");
        it.run("", "provider resolve skills/drifted --activation").ok().says("v000001.snapshot");
        it.run("", "approve skills/proven --level tested --evidence extras/evidence.json --yes")
            .ok()
            .says("at tested, version 3");

        // Without the ledger's memory of it, the publisher's own manifest must do.
        it.sh(&format!("rm -r {STATE}/ledger/skills/published"));
        it.run("", "verify skills/published").ok();
        // The rule that an answer saved; and nothing else allows this.
        let exec = "exec --skill ../skills/tidy --broker policy -- rm";
        it.run("project", &format!("{exec} note")).ok();
        it.run("project", &format!("{exec} skillrein.lock")).exits(77);
    });
}

#[test]
fn a_lock_file_syncs_and_rolls_back() {
    each_fixture(|it| {
        it.run("project", "verify").ok().says("locked");
        it.sh("rm -r project/.agents source");
        it.run("project", "sync").ok();
        assert!(it.0.read(".agents/skills/locked/SKILL.md").contains("The second version."));
        it.run("project", "rollback locked --yes").ok();
        assert!(it.0.read(".agents/skills/locked/SKILL.md").contains("The first version."));
        assert_eq!(it.0.read(".agents/skills/locked/edit.txt"), "mine\n");
    });
}

#[test]
fn logs_verify_and_read_and_a_session_is_checked_and_undone() {
    each_fixture(|it| {
        for log in it.find(&format!("{STATE}/logs/*.jsonl")) {
            let id = log.file_stem().unwrap().to_str().unwrap();
            // A record that does not parse is shown as it is.
            it.run("", &format!("audit show {id}")).ok().omits("prevHash");
        }
        let sessions = it.sessions();
        for id in &sessions {
            it.run("project", &format!("audit verify {id}")).ok();
            it.run("project", &format!("audit check {id}")).ok();
        }
        it.run("project", &format!("undo {}", sessions[0])).ok();
        let listing = it.sh("cd project/out; ls; cat *; stat -c %a chmodded");
        let names = "chmodded\ndeleted\noverwritten\nrenamed\n";
        assert_eq!(listing, format!("{names}{names}644\n"));
        it.run("project", &format!("audit check {}", sessions[0])).ok();
        it.sh("echo stray > project/note");
        it.run("project", "audit check").exits(1).says("note");
    });
}

#[test]
fn interrupted_commits_are_recovered() {
    each_fixture(|it| {
        assert_ne!(it.sh("cat half-done/*"), "old\nold\n");
        it.run("half-done", "audit check").ok().says("took back the interrupted commit");
        assert_eq!(it.sh("cat half-done/*"), "old\nold\n");
        it.run("unfinished", "audit check").ok().says("finished the interrupted commit");
        assert_eq!(it.sh("cat unfinished/*"), "new\nnew\n");
        it.run("unfinished", "undo").ok();
        assert_eq!(it.sh("cat unfinished/*"), "old\nold\n");
    });
}

#[test]
fn an_older_sessions_question_is_shown_and_answered() {
    each_fixture(|it| {
        let (id, _open) = it.post_question();
        it.run("", &format!("pending show {id}")).ok().says("tidy (declared)").says("+changed");
        it.run("", &format!("pending approve {id}")).ok();
        let answer = it.0.read(format!("../{STATE}/pending/{id}.answer"));
        assert_eq!(serde_json::from_str::<Value>(&answer).unwrap()["choice"], "y");
    });
}

/// As a later release might write it: version 99, after a key that this one has never heard of.
fn from_the_future(path: &Path, bytes: &[u8]) -> Vec<u8> {
    if let Some(rest) = bytes.strip_prefix(b"skillrein-snapshot-v") {
        return [
            b"skillrein-snapshot-v99",
            &rest[rest.iter().position(|it| *it == b'\n').unwrap()..],
        ]
        .concat();
    }
    let text = str::from_utf8(bytes).unwrap();
    if path.extension().is_some_and(|it| it == "toml" || it == "lock") {
        let kept = text.lines().filter(|line| !line.starts_with("format ="));
        return format!("aaa = 1\nformat = 99\n{}\n", Vec::from_iter(kept).join("\n")).into();
    }
    let mut document: Value = serde_json::from_str(text).unwrap();
    let at = if document.get("statement").is_some() { "/statement/format" } else { "/format" };
    *document.pointer_mut(at).unwrap() = 99.into();
    format!(r#"{{"aaa":1,{}"#, &document.to_string()[1..]).into()
}

/// A format, its files, and commands that read them. The first of each is the folder to run in.
const FORMATS: [(&str, &str, &[&str]); 16] = [
    ("settings", "$C/config.toml", &["project status", "project exec -- true"]),
    ("policy", "$C/policy.toml", &["project verify", "project exec -- true"]),
    ("trust root", "$C/trust.json", &[". trust add extras/publisher.pub"]),
    ("publisher", "$C/publishers/*.toml", &["project status", ". trust check skills/published"]),
    ("revocation list", "$C/revoked.json", &[". trust revoke publisher"]),
    ("state folder", "$S/layout.json", &["project undo", ". approve skills/tidy --yes"]),
    (
        "manifest",
        "skills/published/.skill-meta/manifest.json",
        &[
            ". verify skills/published",
            ". sign skills/published --key extras/publisher --version 9",
        ],
    ),
    (
        "evidence",
        "extras/evidence.json",
        &[". approve skills/proven --level tested --evidence extras/evidence.json --yes"],
    ),
    (
        "ledger index",
        "$S/ledger/skills/tidy/index.json",
        &[". verify skills/tidy", ". approve skills/tidy --yes"],
    ),
    ("ledger entry", "$S/ledger/skills/tidy/v000001.json", &[". verify skills/tidy"]),
    ("lock file", "project/skillrein.lock", &["project sync", "project add ../skills/tidy --yes"]),
    ("install trail", "$S/installs/*/trail/locked", &["project rollback locked --yes"]),
    (
        "log",
        "$S/checkpoints/*",
        &[
            "project audit verify",
            "project audit check",
            "project undo",
            ". trust revoke publisher",
        ],
    ),
    ("snapshot", "$S/workspaces/*/baselines/*", &["project audit check"]),
    (
        "commit journal",
        "$S/workspaces/*/journal.json",
        &["half-done exec -- true", "unfinished undo"],
    ),
    ("question", "$S/pending/*.json", &[". pending"]),
];

#[test]
fn a_newer_version_is_refused_by_name_and_nothing_changes() {
    let it = Fixture(World::new());
    it.0.unpack(&fixture::archives()[0]);
    // The first release had no such file.
    let root = json!({"mediaType": "application/vnd.dev.sigstore.trustedroot.v0.2+json"});
    it.0.write(format!("../{CONFIG}/publishers/root.json"), root.to_string());
    let publisher = "identity = 'a@example.org'\nissuer = 'b'\ntrusted_root = 'root.json'";
    it.0.write(format!("../{CONFIG}/publishers/keyless.toml"), publisher);
    let (_question, manual) = (it.post_question(), include_str!("../../docs/formats.md"));
    // What makes a folder, a lock or a marker on its way is no change.
    let stored = || {
        let mut all = tree(&it.0.root);
        all.retain(|path, content| !content.ends_with(' ') && !path.ends_with("folder.json"));
        all
    };
    for (name, pattern, commands) in FORMATS {
        assert!(
            manual.contains(&format!("\n| {name} |")) || manual.contains(&format!("\n| [{name}]")),
            "docs/formats.md lacks {name}"
        );
        let files = it.find(&pattern.replace("$C", CONFIG).replace("$S", STATE));
        let originals = Vec::from_iter(files.iter().map(|path| (path, fs::read(path).unwrap())));
        originals.iter().for_each(|(path, it)| fs::write(path, from_the_future(path, it)).unwrap());
        let before = stored();
        for (folder, line) in commands.iter().map(|it| it.split_once(' ').unwrap()) {
            let said =
                format!(": it is in {name} format 99, and this skillrein reads up to format");
            let run = it.run(folder, line).fails().says("upgrade skillrein").omits("aaa");
            let is_named = |path: &PathBuf| {
                let named = format!("{}{said}", path.file_name().unwrap().display());
                run.stdout.contains(&named) || run.stderr.contains(&named)
            };
            assert!(files.iter().any(is_named), "{line}: {run:?}");
            let after = stored();
            let changed = after.iter().filter(|(path, now)| before.get(*path) != Some(now));
            let changed = Vec::from_iter(changed.map(|(path, _)| path));
            assert!(changed.is_empty() && after.len() == before.len(), "{line}: {changed:?}");
        }
        originals.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
    }
}

#[test]
fn a_file_that_people_write_may_state_its_version() {
    let w = World::new();
    w.write(w.config().join("config.toml"), "format = 1\nkeep_days = 3\n");
    let rule = "[[rule]]\neffect = 'deny'\ncapability = 'spawn.proc(true)'\n";
    w.write(w.config().join("policy.toml"), format!("format = 1\n{rule}"));
    w.run(&["exec", "--", "true"]).exits(77);
}

#[test]
fn a_newer_list_of_secrets_is_refused_and_kept() {
    let w = World::new();
    let file = w.write(w.config().join("secrets.toml"), "new = 1\nformat = 99\n");
    for line in ["secret list", "secret add A --host a.test", "exec -- true"] {
        w.run(&Vec::from_iter(line.split(' '))).fails().says("secrets format 99");
    }
    assert_eq!(w.read(file), "new = 1\nformat = 99\n");
}
