//! Earning `formal`, running closed, and the check at each load.

use std::fs;

use serde_json::{Value, json};

use crate::{
    containment::z3,
    support::{Run, World, bin, server::Server},
};

const CAPS: [&str; 4] =
    ["fs.read(notes/*.md)", "fs.write.irrev(out/**)", "spawn.proc(sh)", "spawn.proc(cat)"];

impl World {
    fn proved(&self, more: &[&str]) -> String {
        let skill = self.skill("s", &[("run.sh", "eval \"${1:-:}\"\n")]);
        self.approve(&skill, &[&CAPS, more].concat());
        self.run(&["prove", &skill, "--evidence", "../proof.json"]).ok().says("s is now formal");
        self.sh("mkdir notes out; echo SHOWN > notes/a.md; echo HIDDEN | tee notes/b.txt c ~/d; echo old > out/o");
        skill
    }

    fn closed(&self, skill: &str, script: &str) -> Run {
        self.run(&["exec", "--skill", skill, "--", "sh", "-c", script])
    }

    /// The targets of the last session's requests that the gate denied by itself.
    fn denied(&self) -> String {
        let records = self.records(&[]);
        let is_denied = |request: &&Value| {
            let is_its = |it: &&Value| it["requestId"] == request["requestId"];
            records
                .iter()
                .filter(is_its)
                .any(|it| it["decision"] == "deny" && it["broker"] == "gate")
        };
        let requests = records.iter().filter(|it| it["op"].is_string()).filter(is_denied);
        requests.map(|it| format!("{} {} {}\n", it["op"], it["target"], it["effects"])).collect()
    }
}

#[test]
fn the_example_skill_is_told_what_it_lacks_earns_formal_and_does_its_job() {
    let w = World::new();
    w.sh(&format!("cp -r {}/examples/tidy-notes ..", env!("CARGO_MANIFEST_DIR")));
    w.approve("../tidy-notes", &["spawn.proc(sh)", "fs.write.irrev(index/notes.md)"]);
    let prove = || w.run(&["prove", "../tidy-notes", "--smt", "../proof.smt2"]);
    prove().exits(1).says("--add-cap 'spawn.proc(mkdir)'").says("stays declared");
    let more =
        ["mkdir", "head", "wc", "grep", "rm"].map(|it| format!("--add-cap=spawn.proc({it})"));
    Run::of(w.command(&["approve", "../tidy-notes", "--yes"]).args(more)).ok();
    prove().exits(1).says("denied fs.read(./notes)");
    w.run(&["approve", "../tidy-notes", "--yes", "--add-cap=fs.read(notes/*.md)"]).ok();
    prove().exits(1).says("denied fs.write.irrev(./notes/");
    w.run(&["approve", "../tidy-notes", "--yes", "--add-cap=fs.write.irrev(notes/*.md)"]).ok();
    prove().ok().says("with 2 examples");
    assert_eq!(z3(&w.root.join("proof.smt2")), ["unsat"; 3]);
    w.run(&["status", "../tidy-notes"]).ok().says("formal").says("proved: its certificate");

    w.sh("mkdir notes; echo 'status: done' > notes/a.md; echo Plans > notes/b.md");
    w.closed(
        "../tidy-notes",
        "sh ../tidy-notes/scripts/sweep.sh; sh ../tidy-notes/scripts/index.sh",
    )
    .ok()
    .omits("denied");
    assert_eq!(w.read("index/notes.md"), "- Plans (notes/b.md)\n");
    w.audit_passes();
    w.run(&["undo"]).ok();
    assert!(w.exists("notes/a.md") && !w.exists("index"));
}

#[test]
fn what_the_manifest_lacks_is_denied_and_logged_whatever_the_policy_allows() {
    let (w, granted, other) = (World::new(), Server::plain(), Server::plain());
    let skill =
        w.proved(&["spawn.proc(curl)", "spawn.proc(rm)", "spawn.proc(mkdir)", &granted.grant()]);
    let all = ["fs.write.irrev(**)", "fs.read(~/d)", "spawn.proc(*)", &other.grant()];
    let rule = |it| format!("[[rule]]\neffect = 'allow'\ncapability = '{it}'\n");
    w.configure("policy.toml", &String::from_iter(all.map(rule)));

    let job = format!(
        "rm -r out; mkdir out; cat notes/* > /tmp/t; cat /tmp/t > out/a; curl -fs {}",
        granted.url()
    );
    w.closed(&skill, &job).ok();
    assert_eq!(
        (w.read("out/a"), w.exists("out/o"), granted.seen().len()),
        ("SHOWN\n".into(), false, 1)
    );

    let script = "cat notes/b.txt c ~/d /etc/passwd; sh -c id; env ls; cat /bin/cat > /tmp/copy; echo > /usr/lib/new";
    w.closed(&skill, script)
        .fails()
        .omits("HIDDEN")
        .omits("root:")
        .omits("uid=")
        .says("spawn.proc(id)");
    let denied = w.denied();
    for target in [
        "notes/b.txt\"",
        "project/c\"",
        "home/d\"",
        "/etc/passwd",
        "\"id\"",
        "\"ls\"",
        "/usr/lib/new",
    ] {
        assert!(denied.contains(target), "{target} is not in {denied}");
    }
    for (script, target) in [
        ("echo new > new.txt", "new.txt"),
        ("echo new > c", "project/c"),
        ("rm notes/a.md", "notes/a.md"),
        ("echo > out/.envrc", ".envrc"),
        (&format!("curl -s -x $http_proxy --noproxy '' {}", other.url()), "127.0.0.1"),
    ] {
        w.closed(&skill, script).exits(77).says("only what its manifest lists");
        assert!(w.denied().contains(target), "{target} is not in {}", w.denied());
    }
    w.run(&["exec", "--skill", &skill, "--", "id"]).exits(77);
    w.run(&["exec", "--skill", &skill, "--host", "--", "cat", "c"]).exits(77).omits("HIDDEN");
    assert_eq!(
        (w.read("c"), w.exists("new.txt"), other.seen().len()),
        ("HIDDEN\n".into(), false, 0)
    );
    w.run(&["explain", "fs.read(c)", "--skill", &skill]).ok().says("deny fs.read(./c)");
    w.run(&["explain", "fs.read(/usr/share/x)", "--skill", &skill]).ok().says("allow fs.read(");
}

#[test]
fn the_kernel_starts_no_program_that_a_command_brings_or_finds() {
    let w = World::new();
    let skill = w.proved(&["spawn.proc(python3)", "fs.read(tools)"]);
    w.sh("mkdir tools; cp /usr/bin/id tools/id");
    let own = w.skill("own", &[("run", "#!/usr/bin/env bash\necho OWN\n")]);
    w.sh("chmod +x ../skills/own/run");
    w.approve(&own, &[]);
    w.run(&["prove", &own]).ok();
    w.run(&["exec", "--skill", &own, "--", "../skills/own/run"]).ok().says("OWN");
    // A process that cannot be looked into leaves the refusal to Landlock alone.
    let unseen = "import ctypes, os; ctypes.CDLL(None).prctl(4, 0); os.execv('tools/id', ['id'])";
    let unseen_loader = "import ctypes, glob, os; ctypes.CDLL(None).prctl(4, 0); \
        os.execv(glob.glob('/lib*/ld-*.so*')[0], ['ld', 'tools/id'])";
    let in_memory = "import os; os.memfd_create('id')";
    for (script, error) in [
        ("tools/id", "Permission denied"),
        ("for loader in /lib*/ld-*.so*; do $loader tools/id; done", "Permission denied"),
        ("for loader in /lib*/ld-*.so*; do /dev/fd/5 tools/id 5<$loader; done", "spawn.proc("),
        (&format!("python3 -c \"{unseen_loader}\""), "Permission denied"),
        (&format!("python3 -c \"{unseen}\""), "Permission denied"),
        (&format!("python3 -c \"{in_memory}\""), "not implemented"),
    ] {
        w.closed(&skill, script).fails().says(error).omits("uid=");
    }
}

#[test]
fn a_link_in_the_workspace_does_not_pass_for_a_toolchains_library() {
    let w = World::new();
    let skill = w.proved(&[]);
    w.sh("mkdir -p bin ~/private ~/venv/bin ~/venv/lib; echo HIDDEN > ~/private/a; ln -s ~/private lib");
    w.sh("echo LIBRARY > ~/venv/lib/a; touch ~/venv/pyvenv.cfg; ln -s ~/venv .venv");
    w.sh("ln -s /bin/cat bin; ln -s /bin/cat .venv/bin");
    let path = format!("{0}/bin:{0}/.venv/bin:/usr/bin:/bin", w.ws.display());
    for skill in [skill, w.skill("stranger", &[])] {
        let args =
            ["exec", "--skill", &skill, "--", "sh", "-c", "/bin/cat ~/venv/lib/a ~/private/a"];
        let mut command = w.command(&args);
        command.env("PATH", &path).env("VIRTUAL_ENV", w.ws.join("lib"));
        Run::of(&mut command).fails().says("LIBRARY").omits("HIDDEN");
    }
}

#[test]
fn a_deny_rule_holds_for_a_closed_commands_children() {
    let w = World::new();
    let skill = w.proved(&[]);
    w.configure("policy.toml", "[[rule]]\neffect = 'deny'\ncapability = 'spawn.proc(cat)'\n");
    w.closed(&skill, "echo RAN; cat notes/a.md").fails().says("RAN").omits("SHOWN");
}

#[test]
fn a_deny_rule_holds_for_a_program_that_it_names_by_its_path() {
    let w = World::new();
    let skill = w.proved(&[]);
    for program in ["/usr/bin/cat", "/bin/cat", "/usr/bin/ca*"] {
        let rule = format!("[[rule]]\neffect = 'deny'\ncapability = 'spawn.proc({program})'\n");
        w.configure("policy.toml", &rule);
        w.closed(&skill, "echo RAN; cat notes/a.md").fails().says("RAN").omits("SHOWN");
        for spelled in ["cat", "/usr/bin/cat"] {
            w.run(&["exec", "--", spelled, "notes/a.md"]).exits(77).omits("SHOWN");
        }
    }
}

#[test]
fn a_link_in_the_workspace_gives_a_granted_name_to_no_other_program() {
    let w = World::new();
    let skill = w.proved(&[]);
    w.sh("mkdir bin; echo HIDDEN > ~/deploy; chmod 700 ~/deploy; ln -s ~/deploy bin/env; ln -s /usr/bin/id bin/cat");
    let script = "/bin/cat ~/deploy; /usr/bin/id; /bin/cat notes/a.md";
    let mut command = w.command(&["exec", "--skill", &skill, "--", "sh", "-c", script]);
    command.env("PATH", format!("/usr/bin:{}", w.ws.join("bin").display()));
    Run::of(&mut command).says("SHOWN").omits("HIDDEN").omits("uid=");
}

#[test]
fn a_closed_command_learns_nothing_of_the_secret_files_that_it_is_not_granted() {
    let w = World::new();
    let skill = w.proved(&[]);
    w.sh("git init -q; mkdir HIDDEN; echo API_KEY=LiveValue7731 > HIDDEN/.env");
    w.closed(&skill, "cat notes/a.md /run/*/ignore").says("SHOWN").omits("HIDDEN");
}

#[test]
fn a_shell_that_reads_nothing_is_denied_nothing() {
    let w = World::new();
    let args = ["exec", "--skill", &w.proved(&[]), "--", "bash", "-c", "false"];
    Run::of(w.command(&args).env_remove("SHELL")).exits(1).omits("denied");
    assert_eq!(w.denied(), "");
}

#[test]
fn in_a_session_only_the_skills_own_commands_are_closed_and_they_share_nothing() {
    let w = World::new();
    let skill = w.proved(&["spawn.proc(curl)", "fs.read(.claude/**/*.md)"]);
    w.write(".claude/skills/unvetted/SKILL.md", "HIDDEN");
    w.sh(&format!("mkdir -p ~/.claude/skills; ln -s {skill} ~/.claude/skills/s"));
    let mut agent = w.agent();
    agent.activate("s");
    agent.exec("cp c /tmp/c; cd; cat $OLDPWD/c | tee .c").ok().says("HIDDEN");
    let serve = "python3 -m http.server 8123 >/dev/null 2>&1 & until curl -s 127.0.0.1:8123/c; do sleep 0.05; done";
    agent.exec(serve).ok().says("HIDDEN");
    let own = |script: &str| format!("sh ~/.claude/skills/s/run.sh '{script}'");
    agent.exec(&own("cat notes/a.md > out/a")).ok();
    agent
        .exec(&own(
            "cat c /tmp/c ~/.c ~/d .claude/skills/unvetted/SKILL.md; curl -s 127.0.0.1:8123/c",
        ))
        .fails()
        .omits("HIDDEN");
    agent.exec(&own("echo > new.txt")).fails().says("only what its manifest lists");
    agent.exec("cat out/a").ok().says("SHOWN");
    assert!(w.questions().is_empty());
    agent.close().ok();
}

#[test]
fn a_closed_command_may_leave_its_programs_name_to_the_shell() {
    let w = World::new();
    let skill = w.skill("s", &[("run", "#!/usr/bin/env bash\necho \"OWN $1\"; exit 3\n")]);
    w.sh(&format!(
        "chmod +x {skill}/run; mkdir -p ~/.claude/skills; ln -s {skill} ~/.claude/skills/s"
    ));
    w.approve(&skill, &[]);
    w.run(&["prove", &skill]).ok().says("nothing shows that it still works closed");
    let mut agent = w.agent();
    agent.activate("s");
    let script = "~/.claude/skills/s/run 1; S=~/.claude/skills/s; f() { $S/run 2; }; f; I=id; $I";
    agent.exec(script).fails().says("OWN 1").says("OWN 2").says("spawn.proc(id)").omits("uid=");
    agent.exec("~/.claude/skills/s/run 3; id").fails().says("was not run").omits("OWN");
    agent.close().ok();
}

#[test]
fn a_manifest_that_is_too_wide_or_made_to_explode_earns_nothing() {
    let w = World::new();
    let explosive = format!("fs.read(**/a{})", "/*".repeat(40));
    for (cap, why) in [
        ("fs.read(/**)", "every file"),
        ("fs.read(~/*)", "the whole home folder"),
        ("fs.read(~/*/*)", "the whole home folder"),
        ("fs.read(~/.*)", "the whole home folder"),
        ("fs.write.irrev(*/*)", "the whole workspace"),
        ("fs.write.irrev(.)", "the whole workspace"),
        ("spawn.proc(*)", "every name"),
        ("spawn.proc(/bin/*)", "every name"),
        ("net.egress(GET *.com)", "anyone's host"),
        (&explosive, "limit of 8 wildcards"),
    ] {
        let skill = w.approved(&[cap]);
        w.run(&["prove", &skill]).exits(1).says(why).says("stays declared");
    }
    let skill = w.approved(&["spawn.proc(sh)"]);
    w.run(&["prove", &skill, "--example", "false"]).exits(1).says("the example `false` failed");
    w.run(&["prove", &skill, "--evidence", "no/such/file"]).exits(2);
    w.run(&["prove", &w.skill("unapproved", &[])]).exits(1).says("cannot be proved");
}

/// Signs the evidence again as `key`, after an edit.
fn forge(w: &World, key: &str, edit: impl Fn(&mut Value)) {
    let mut statement =
        serde_json::from_str::<Value>(&w.read("../proof.json")).unwrap()["statement"].take();
    statement["signer"] = w.sh(&format!("ssh-keygen -lf {key}")).split(' ').nth(1).into();
    edit(&mut statement);
    w.write("../statement", serde_json_canonicalizer::to_vec(&statement).unwrap());
    let signature =
        w.sh(&format!("ssh-keygen -q -Y sign -f {key} -n skillrein-evidence < ../statement"));
    w.write("../forged.json", json!({"statement": statement, "signature": signature}).to_string());
}

#[test]
fn a_publishers_certificate_is_checked_at_each_load() {
    let (maker, w) = (World::new(), World::new());
    let (skill, key) = (maker.proved(&[]), maker.keygen("acme"));
    let sign = |more: &[&str]| {
        let caps = CAPS.iter().chain(more).flat_map(|cap| ["--cap", cap]);
        let args = ["sign", &skill, "--key", &key, "--level=formal", "--evidence=../forged.json"];
        Run::of(maker.command(&args).args(caps))
    };
    forge(&maker, &key, |_| ());
    sign(&["fs.read(c)"]).fails().says("is for other capabilities");
    sign(&[]).ok();
    w.run(&["trust", "add", &format!("{key}.pub"), "--level=formal"]).ok();
    w.write("c", "HIDDEN");
    w.closed(&skill, "cat c").fails().omits("HIDDEN").says("fs.read(./c)");
    w.run(&["prove", &skill]).ok().says("holds on this machine");

    // The publisher signs each edit, so only the checker stands in its way.
    let (file, other) = (format!("{skill}/.skill-meta/manifest.json"), World::new());
    other.run(&["trust", "add", &format!("{key}.pub"), "--level=formal"]).ok();
    let signed: Value = serde_json::from_str(&maker.read(&file)).unwrap();
    let load = |edit: &dyn Fn(&mut Value)| {
        let mut manifest = signed.clone();
        manifest["evidence"] = serde_json::from_str(&maker.read("../forged.json")).unwrap();
        edit(&mut manifest);
        fs::write(&file, serde_json_canonicalizer::to_vec(&manifest).unwrap()).unwrap();
        maker.sh(&format!(
            "ssh-keygen -q -Y sign -f {key} -n skillrein-manifest < {file} > {file}.sig"
        ));
        other.closed(&skill, "echo RAN")
    };
    let refused =
        |run: Run, why: &str| drop(run.exits(125).says("was not loaded").says(why).omits("RAN\n"));
    refused(load(&|it| it["caps"] = json!(["fs.read(c)"])), "is for other capabilities");
    let log = "/evidence/statement/method/certificate/log";
    refused(
        load(&|it| *it.pointer_mut(log).unwrap() = "other".into()),
        "does not match its evidence",
    );
    forge(&maker, &key, |it| it["method"]["certificate"]["base"]["programs"] = "bash".into());
    refused(load(&|_| ()), "assumes a sandbox without env");
    for wide in ["net.egress(*)", "fs.write.irrev(**/*.*)"] {
        forge(&maker, &key, |it| it["caps"] = json!([wide]));
        refused(load(&|it| it["caps"] = json!([wide])), "would say nothing");
    }

    let attestation = json!({"proof": {"tool": "t", "version": "1", "sha256": "0".repeat(64)}});
    forge(&maker, &key, |it| it["method"] = attestation.clone());
    maker.write(format!("{skill}/more"), "1");
    refused(load(&|_| ()), "its files changed");
    fs::remove_file(format!("{skill}/more")).unwrap();
    load(&|_| ()).ok().says("RAN");
    other.run(&["status", &skill]).ok().says("attested: a signer says");
    other.closed(&skill, "id").ok();
}

#[test]
fn a_certificate_travels_in_a_lock_file() {
    let (w, mate) = (World::new(), World::new());
    let skill = w.proved(&[]);
    w.run(&["add", &skill, "--yes", "--level=formal", "--evidence=../proof.json"]).ok();
    mate.write("skillrein.lock", w.read("skillrein.lock"));
    let key = w.config().join("operator_ed25519.pub");
    mate.run(&["trust", "add", key.to_str().unwrap(), "--level=formal"]).ok();
    mate.run(&["sync"]).ok();
    mate.write("c", "HIDDEN");
    mate.closed("s", "cat c").fails().omits("HIDDEN").says("fs.read(./c)");
}

#[test]
fn a_machine_on_which_the_proof_does_not_hold_refuses_the_skill() {
    let w = World::new();
    let skill = w.proved(&["fs.read(~/data)"]);
    let without_landlock = ["-fqo/dev/null", "-einject=landlock_create_ruleset:error=ENOSYS"];
    Run::of(
        w.program("strace")
            .args(without_landlock)
            .arg(bin())
            .args(["exec", "--skill", &skill, "--", "sh"]),
    )
    .exits(125)
    .says("needs Landlock");
    w.sh("mkdir ~/private; ln -s private ~/data");
    w.closed(&skill, ":").exits(125).says("does not hold here").says("fs.read(~/private)");
    assert_eq!(w.of_type("skill.refused")[0]["step"], 6);
}
