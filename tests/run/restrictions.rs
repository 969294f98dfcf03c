//! What changes under a running session: its label rises, and a skill is revoked.

use crate::isolated;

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
