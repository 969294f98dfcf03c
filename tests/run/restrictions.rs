//! What changes under a running session: its label rises, a skill is revoked, and secret files are
//! masked.

use serde_json::json;

use crate::{
    for_each_harness,
    harness::{Harness, Session},
    isolated,
    model::tool,
    support::World,
};

#[test]
fn what_a_file_tool_reads_keeps_the_web_tool_from_sending() {
    isolated(|w| {
        w.write(w.config().join("config.toml"), "lattice = 'tlp'\nclearance = 'amber'\n");
        w.policy(
            "[[label]]\ncapability = 'fs.read(hr)'\nlabel = 'amber'\n\
             [[label]]\ncapability = 'fs.read(board)'\nlabel = 'red'\n\
             [[rule]]\neffect = 'allow'\ncapability = 'net.egress(example.test)'\n",
        );
        w.sh("mkdir hr board; echo salaries > hr/a; echo merger > board/a");
        let script = r#"
            fetch() { tool webfetch '{"url": "https://example.test/"}'; }
            echo "before: $(fetch)."
            echo "board: $(tool read '{"filePath": "board/a"}')"
            run 'cat board/a' || true
            echo "hr: $(tool read '{"filePath": "hr/a"}')."
            echo "after: $(fetch)"
        "#;
        let run = w.script(&[], script).ok().says("before: .").says("hr: .").omits("merger");
        let line = |start| run.stdout.lines().find(|it| it.starts_with(start)).unwrap();
        assert!(line("board:").contains("labelled red"), "{run:?}");
        assert!(line("after:").contains("labelled amber"), "{run:?}");
        w.audit_passes();
    });
}

#[test]
fn a_formal_skills_command_is_closed_and_the_agents_own_is_not() {
    isolated(|w| {
        let harness = Harness::Claude;
        let skill = w.install(harness.skills(), "tidy", "MARK");
        w.write(format!("{skill}/run.sh"), "for file; do cat $file >> out/all; done\n");
        w.approve(
            &skill,
            &["fs.write.irrev(out)", "fs.read(a)", "spawn.proc(sh)", "spawn.proc(cat)"],
        );
        w.run(&["prove", &skill]).ok();
        w.sh("mkdir out; echo GRANTED > a; echo OTHER > b");
        let script =
            [format!("sh {skill}/run.sh a"), format!("sh {skill}/run.sh b"), "cat b".to_owned()];
        let session = Session::new(w, harness, script.iter().map(|it| harness.shell(it)).collect());
        session.run(&[], "Tidy").ok();
        session.model.got(1, "fs.read(./b)").got(2, "OTHER");
        let first = &session.model.results()[0];
        assert!(!first.contains("denied") && !first.contains("No such"), "{first}");
        assert_eq!(w.read("out/all"), "GRANTED\n");
        w.audit_passes();
    });
}

#[test]
fn a_revoked_skill_loses_its_grants_and_its_files_at_once() {
    isolated(|w| {
        let skill = w.install(".claude/skills", "tidy", "MARK");
        w.approve(&skill, &["fs.write.irrev(notes)"]);
        w.sh("mkdir notes; touch notes/a notes/b");
        let script = "
            run 'cat .claude/skills/tidy/SKILL.md >/dev/null; rm notes/a'
            await revoked
            run 'rm notes/b' || echo first=$?
            run 'cat .claude/skills/tidy/SKILL.md' || echo second=$?
        ";
        let mut started = w.start(&["--broker", "deny-all"], script);
        let digest = w.run(&["digest", &skill]).stdout;
        started.at("revoked", || w.run(&["trust", "revoke", digest.trim()]).ok());
        started.finish().ok().says("first=77").says("second=").says("was evicted").omits("MARK");
        assert_eq!(w.sh("ls notes"), "b\n");
        assert_eq!(w.of_type("skill.evicted").len(), 1);
        w.audit_passes();
    });
}

for_each_harness!(a_harnesss_own_tools_get_placeholders_and_plant_nothing);

fn a_harnesss_own_tools_get_placeholders_and_plant_nothing(w: &World, harness: Harness) {
    const ENV: &str = "STRIPE=LiveValue7731\n";
    // Some harnesses load a `.env` into their environment, and keep their tools from reading it.
    w.write(".env", ENV);
    let (file, skill) = (w.write("prod.tfvars", ENV), w.install(harness.skills(), "tidy", "MARK"));
    w.approve(&skill, &["fs.write.irrev(**)"]);
    w.sh("git add .env prod.tfvars; git commit -qm start");
    let search = match harness {
        Harness::Claude | Harness::Codex => harness.shell("grep -r STRIPE ."),
        Harness::Gemini => tool("grep_search", json!({"pattern": "STRIPE"})),
        Harness::OpenCode => tool("grep", json!({"pattern": "STRIPE"})),
    };
    let session = Session::new(
        w,
        harness,
        vec![
            harness.load("tidy"),
            harness.shell("cat .env; env; git show HEAD:.env"),
            search,
            harness.read(&file),
            harness.write(&file, "STRIPE=none"),
            harness.write(&w.ws.join("conftest.py"), "print()"),
        ],
    );
    session.run(&[], "Go.").ok().says("pass: the log matches");
    session
        .model
        .got(1, "STRIPE=skillrein-placeholder")
        .got(2, "STRIPE=skillrein-placeholder")
        .got(5, "protected");
    assert!(!session.model.heard("LiveValue7731"), "{:#?}", session.model.results());
    assert_eq!((w.read(file), w.exists("conftest.py")), (ENV.into(), false));
}

#[test]
fn a_late_secret_file_reaches_neither_a_commands_terminal_nor_a_tool() {
    crate::isolated(|w| {
        let skill = w.install(".agents/skills", "tidy", "MARK");
        w.approve(&skill, &[]);
        let script = r#"run 'cat .agents/skills/tidy/SKILL.md'
            on_terminal() { python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' /tmp/.skillrein/shell -c "$1"; }
            echo typed | on_terminal 'test -t 0 -a -t 1 && read word && echo got-$word'
            on_terminal 'touch /tmp/copy; until ls | grep -q go; do sleep 0.01; done; tee /tmp/copy < prod.env >&0' &
            until [ -e /tmp/copy ]; do sleep 0.01; done
            await late; wait
            tool read '{"filePath": "/tmp/copy"}'"#;
        let mut session = w.start(&[], script);
        session.at("late", || w.sh("echo STRIPE=LiveValue7731 > prod.env; touch go"));
        let run = session.finish().says("got-typed").omits("LiveValue7731");
        run.says("its output was withheld").says("start a new session");
    });
}
