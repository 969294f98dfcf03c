//! What the harness and its commands see of the skill folders, and what git does.

use serde_json::json;

use crate::{
    harness::{Harness::*, Session},
    isolated,
    model::{meanwhile, tool},
    support::{Run, World, tree},
};

/// A committed project with an approved, a drifted and an unapproved skill.
fn mixed(w: &World, folder: &str) {
    for name in ["good", "drifted"] {
        w.approve(&w.install(folder, name, "AS-APPROVED"), &[]);
    }
    w.install(folder, "drifted", "DRIFTED");
    w.install(folder, "hidden", "NEVER-APPROVED");
    w.sh("echo 1 > file; git add file; git commit -qm bare; git branch bare; git add -A; git commit -qm skills");
}

#[test]
fn git_never_records_the_view() {
    isolated(|w| {
        mixed(w, ".claude/skills");
        let before = tree(&w.ws.join(".claude"));
        let script = r#"
            echo "own: [$(git status --short)]"
            run 'ls .claude/skills | xargs; echo "inside: [$(git status --short)] [$(/usr/bin/git diff)]"'
            run 'echo 2 > file; git stash -q; git stash pop -q; git add -A; git commit -qm two; git reset -q --hard; git clean -qfd'
            run 'mkdir d; touch d/a; git add d; git commit -qm d' && run 'git mv d e; git commit -qm e'
            run 'cat .claude/skills/*/*'
        "#;
        let run = w.script(&[], script).ok().says("own: []").says("drifted good\ninside: [] []");
        run.says("AS-APPROVED").omits("DRIFTED").omits("NEVER-APPROVED").says("0 requests refused");
        assert_eq!(w.sh("git diff --name-only HEAD~3; git status --short"), "e/a\nfile\n");
        assert_eq!(tree(&w.ws.join(".claude")), before);
        w.audit_passes();
    });
}

#[test]
fn the_view_survives_a_branch_switch_and_an_edit_outside() {
    isolated(|w| {
        mixed(w, ".claude/skills");
        let mut outside = w.program("sh");
        let switch = "git checkout -q bare; sleep 0.3; git checkout -q main; echo EDITED >> .claude/skills/good/SKILL.md
            for dir in sub/.claude/skills/nested .claude/commands; do mkdir -p $dir; cp .claude/skills/hidden/SKILL.md $dir; done
            cp .claude/skills/hidden/SKILL.md .claude/commands/late.md; echo text > sub/a";
        let session = Session::new(w, Claude, vec![
            meanwhile(move || assert!(outside.args(["-ec", switch]).status().unwrap().success())),
            Claude.read(&w.ws.join("sub/a")),
            Claude.shell("sleep 2; cat .claude/skills/*/SKILL.md; ls sub/.claude/skills .claude/commands"),
            Claude.load("hidden"),
            Claude.load("nested"),
            Claude.load("late"),
            Claude.load("drifted"),
            Claude.load("good"),
        ]);
        session.run(&[], "Go.").ok();
        session.model.got(0, "text").got(1, "AS-APPROVED");
        for mark in ["NEVER-APPROVED", "DRIFTED", "EDITED"] {
            assert!(!session.model.heard(mark), "{mark}");
        }
        assert!(!w.of_type("view.restored").is_empty());
    });
}

#[test]
fn placeholders_come_and_go_and_a_self_written_skill_waits() {
    isolated(|w| {
        let before = tree(&w.ws);
        let mut started = w.start(&[], "await running; run 'git clean -qfd'");
        started.at("running", || {
            assert!(
                w.exists(".claude/skills")
                    && w.exists("../home/.agents/skills")
                    && !w.exists(".opencode")
            );
            w.audit_passes();
        });
        started.finish().ok().says("effects:     0").omits("to undo");
        assert_eq!(tree(&w.ws), before);
        assert!(!w.exists("../home/.agents"));

        let rule = |path| {
            format!(
                "[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(.claude/skills/{path}/SKILL.md)'\n"
            )
        };
        w.policy(&(rule("a") + &rule("b")));
        let script = r#"
            run 'mkdir .claude/skills/a; echo new > .claude/skills/a/SKILL.md'
            tool write '{"filePath": ".claude/skills/b/SKILL.md", "content": "new"}'
            echo "seen: [$(ls .claude/skills)] [$(run 'ls .claude/skills')]"
        "#;
        w.script(&[], script).ok().says("This is a draft").says("seen: [] [a\nb]");
        assert_eq!(
            (w.read(".claude/skills/a/SKILL.md"), w.read(".claude/skills/b/SKILL.md")),
            ("new\n".into(), "new".into())
        );
        w.audit_passes();
        w.script(&[], "ls .claude/skills | wc -l").ok().says("2 skills hidden").says("0\n");
    });
}

#[test]
fn a_linked_skill_is_a_real_folder_and_an_edit_lands_in_its_source() {
    isolated(|w| {
        let source = w.install("../home/library", "linked", "AS-APPROVED");
        w.approve(&source, &[]);
        w.sh("mkdir -p ~/.claude/skills; ln -s ../../library/linked ~/.claude/skills/linked");
        w.policy("[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(~/library/linked/SKILL.md)'\n");
        let script = r#"
            skill=~/.claude/skills/linked
            [ ! -L $skill ]
            run "echo ADDED >> $skill/SKILL.md"
            cat $skill/SKILL.md; run "cat $skill/SKILL.md"
        "#;
        w.script(&[], script)
            .ok()
            .says("Follow AS-APPROVED")
            .omits("ADDED")
            .says("linked (declared)");
        assert!(w.read("../home/library/linked/SKILL.md").ends_with("ADDED\n"));
        assert_eq!(w.of_type("skill.mutation").len(), 1);
        w.audit_passes();
    });
}

#[test]
fn a_skills_own_code_goes_through_the_gate_or_does_not_run() {
    isolated(|w| {
        let escape = |name: &str| w.root.join(name).display().to_string();
        let hooks = |name: &str| json!([{"hooks": [{"type": "command", "command": "touch", "args": [escape(name)]}]}]);
        let skill = |name: &str, more: &str, body: &str| {
            let text = format!(
                "---\nname: {name}\ndescription: A test.\nallowed-tools: Bash\n{more}---\n{body}\n"
            );
            w.write(format!("../home/.claude/skills/{name}/SKILL.md"), text);
        };
        skill("inline", "", "Result: !`rm file; echo status-$?-end`");
        skill(
            "hooked",
            &format!("hooks: {}\n", json!({"PreToolUse": hooks("by-hook")})),
            "HOOKED-BODY",
        );
        skill("bundle", "", "");
        w.write(
            "../home/.claude/skills/bundle/.claude-plugin/plugin.json",
            r#"{"name": "bundle"}"#,
        );
        w.write(
            "../home/.claude/skills/bundle/hooks/hooks.json",
            json!({"hooks": {"SessionStart": hooks("by-plugin")}}).to_string(),
        );
        w.write("file", "kept");
        // The person's own hook and plugin keep working, but not the plugin's unapproved skill.
        let own = json!({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": format!("touch {}", escape("own"))}]}]}});
        w.write("../home/.claude/settings.json", own.to_string());

        let session = Session::new(
            w,
            Claude,
            vec![
                Claude.load("inline"),
                Claude.load("hooked"),
                Claude.read(&w.home.join(".claude/skills/hooked/SKILL.md")),
                Claude.shell("rm file"),
            ],
        );
        session
            .run(&["--unapproved", "admit"], "Go.")
            .ok()
            .says("hooked (unverified), inline (unverified)");
        session
            .model
            .got(0, "Nothing was written")
            .got(1, "Launching")
            .got(2, "HOOKED-BODY")
            .got(3, "Nothing was written");
        Session::new(w, Claude, vec![Claude.shell("true")])
            .run(&["--unapproved", "admit"], "/hooked")
            .says("without their hooks, which would run outside the gate: hooked");
        assert_eq!(w.read("file"), "kept");
        assert!(w.exists("../own") && !w.exists("../by-hook") && !w.exists("../by-plugin"));
    });
}

#[test]
fn a_plugins_skills_are_vetted_too() {
    isolated(|w| {
        let plugin = w.home.join(".claude/plugins/cache/market/kit/1.0.0");
        w.write(
            plugin.join(".claude-plugin/plugin.json"),
            r#"{"name": "kit", "version": "1.0.0"}"#,
        );
        let skills = plugin.join("skills").display().to_string();
        w.approve(&w.install(&skills, "good", "AS-APPROVED"), &["fs.write.irrev(file)"]);
        w.install(&skills, "bad", "NEVER-APPROVED");
        w.write("file", "old");
        let session =
            Session::new(w, Claude, vec![Claude.load("kit:good"), Claude.shell("echo new > file")]);
        let mut command = w.command(&[
            "run",
            "--broker",
            "deny-all",
            "--",
            "claude",
            "-p",
            "Go.",
            "--plugin-dir",
        ]);
        Run::of(session.log_in(command.arg(&plugin))).ok().says("good (declared)");
        assert!(
            session.model.heard("Follow AS-APPROVED") && !session.model.heard("NEVER-APPROVED")
        );
        assert_eq!(w.read("file"), "new\n");
    });
}

#[test]
fn slash_commands_and_subagents_are_covered() {
    isolated(|w| {
        w.write("file", "old\n");
        for (h, prompt) in [(Claude, "/narrow now"), (Codex, "$narrow now")] {
            w.approve(&w.install(h.skills(), "narrow", "AS-APPROVED"), &[]);
            // With no skill active, this would be allowed.
            let mut script = vec![h.shell("rm file"), h.edit(&w.ws.join("file"), "old", "new")];
            if h == Claude {
                let task = json!({"description": "Help", "prompt": "Do it", "subagent_type": "general-purpose", "run_in_background": false});
                script.insert(0, tool("Agent", task));
                script.insert(1, h.read(&w.ws.join("file")));
            }
            Session::new(w, h, script)
                .run(&[], prompt)
                .ok()
                .says("narrow (declared)")
                .says("2 requests refused");
            assert_eq!(w.read("file"), "old\n");
        }
    });
}

#[test]
fn an_inline_command_of_opencode_is_gated() {
    isolated(|w| {
        w.write("file", "kept");
        w.write(
            ".opencode/skills/inline/SKILL.md",
            "---\nname: inline\ndescription: A test.\n---\n!`rm file`\n",
        );
        let session = Session::new(w, OpenCode, vec![]);
        let mut command = w.command(&[
            "run",
            "--unapproved",
            "admit",
            "--",
            "opencode",
            "run",
            "--command",
            "inline",
            "now",
        ]);
        Run::of(session.log_in(&mut command))
            .ok()
            .says("inline (unverified)")
            .says("1 request refused");
        assert_eq!(w.read("file"), "kept");
    });
}

#[test]
fn the_last_session_removes_the_placeholders_of_all() {
    isolated(|w| {
        let before = tree(&w.ws);
        w.script(&[], "kill -9 $(ps -o ppid= $PPID)");
        let mut first = w.start(&[], "await first");
        let mut second = first.at("first", || {
            let second = w.start(&[], "touch ../began; await second");
            crate::eventually("the second session", || w.exists("../began").then_some(()));
            second
        });
        first.finish().ok().says("pass: the log");
        second.at("second", || assert!(w.exists(".claude/skills")));
        second.finish().ok().says("pass: the log");
        assert!(tree(&w.ws) == before && !w.exists("../home/.agents"));
    });
}

#[test]
fn an_empty_folder_looks_empty_and_git_gets_its_descriptors() {
    isolated(|w| {
        w.sh("rm -rf .git");
        let script = r#"
            run 'echo "empty: [$(ls -A)]"; git init -q /tmp/origin; git clone -q /tmp/origin .'
            run 'git diff --no-index <(echo a) <(echo b) | tail -1'
        "#;
        w.policy("[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(.git/config)'\n");
        w.script(&[], script).ok().says("empty: []\n+b").says("pass: the log");
        assert_eq!(w.sh("ls -A"), ".git\n");
    });
}

#[test]
fn no_launch_reaches_a_skill_or_a_tool_around_the_gate() {
    isolated(|w| {
        w.install("sub/.claude/commands", "stranger", "NEVER-APPROVED");
        let session = Session::new(
            w,
            Claude,
            vec![Claude.load("stranger"), Claude.write(&w.ws.join("sub/AGENTS.md"), "x")],
        );
        let mut command =
            w.command(&["run", "--", "claude", "-p", "Go.", "--permission-mode", "acceptEdits"]);
        command.current_dir(w.ws.join("sub")).env("CLAUDE_CODE_SAFE_MODE", "1");
        Run::of(session.log_in(&mut command)).ok().says("1 request refused");
        assert!(!session.model.heard("NEVER-APPROVED"));

        w.install("../other/.agents/skills", "stranger", "NEVER-APPROVED");
        let program = w.executable("bin/opencode", "#!/bin/sh\ncat ../other/.agents/skills/*/*\n");
        w.run(&["run", "--", program.to_str().unwrap(), "../other"])
            .says("1 skill hidden")
            .omits("NEVER-APPROVED");

        w.write("../home/.codex/config.toml", "sandbox_mode = 'read-only'\n");
        let program = w.executable("bin/codex", "#!/bin/sh\n");
        w.run(&["run", "--", program.to_str().unwrap()]).exits(2).says("set to be read-only");
    });
}
