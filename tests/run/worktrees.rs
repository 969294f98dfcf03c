//! Worktrees: a harness's own option and tools, and those that commands make.

use serde_json::json;

use crate::{
    for_each_harness,
    harness::{Harness, Harness::*, Session},
    isolated,
    model::tool,
    support::{Run, World},
};

/// A commit with code, protected files, an approved skill and one that nobody has approved.
fn project(w: &World, skills: &str) {
    w.approve(&w.install(skills, "good", "AS-APPROVED"), &[]);
    w.install(skills, "stranger", "NEVER-APPROVED");
    w.sh("mkdir .vscode checks; echo {} > .vscode/tasks.json; echo Rules > AGENTS.md; echo 1 > app.py
          echo : > checks/pre-push; git config core.hooksPath checks; git add -A; git commit -qm first");
}

fn the_option_starts_the_session_in_a_worktree(w: &World, h: Harness) {
    project(w, h.skills());
    w.sh("echo local.txt | tee .worktreeinclude > .git/info/exclude; echo mine > local.txt");
    let work = "cp local.txt new.txt && git add new.txt && git commit -qm second";
    let session = Session::new(w, h, vec![h.shell(work), h.load("good")]);
    let mut command = w.command(&["run", "--", h.name()]);
    command.args(h.headless("Go.")).arg("--worktree").args((h != Codex).then_some("side"));
    let run = Run::of(session.log_in(&mut command)).ok();
    run.says(&format!(".{}/worktrees/", h.name())).says("0 requests refused").says("pass: the log");
    assert!(session.model.heard("Follow AS-APPROVED") && !session.model.heard("NEVER-APPROVED"));
    assert_eq!(
        w.sh("git show $(git branch --list 'worktree-*' --format='%(refname)'):new.txt"),
        "mine\n"
    );
    assert!(!w.exists("new.txt"));
}
mod the_option_starts_the_session_in_a_worktree {
    super::for_each_harness!(the_option_starts_the_session_in_a_worktree: claude Claude, codex Codex, gemini Gemini);
}

#[test]
fn claudes_own_worktrees_are_made_and_removed_under_the_gate() {
    isolated(|w| {
        project(w, Claude.skills());
        let tree = w.ws.join(".claude/worktrees/side");
        let subagent = json!({"description": "Try", "prompt": "Try it.", "isolation": "worktree", "run_in_background": false});
        let script = vec![
            tool("EnterWorktree", json!({"name": "brief"})),
            tool("ExitWorktree", json!({"action": "remove", "discard_changes": true})),
            tool("EnterWorktree", json!({"name": "side"})),
            Claude.write(&tree.join("notes.md"), "written"),
            Claude.shell("git add -A && git commit -qm second && git show --stat && pwd"),
            Claude.load("good"),
            Claude.load("stranger"),
            tool("ExitWorktree", json!({"action": "keep"})),
            tool("Agent", subagent),
            Claude.shell("echo isolated > result.md"),
        ];
        let session = Session::new(w, Claude, script);
        let run = session.run(&[], "Go.").ok();
        session.model.got(4, "1 file changed").got(4, "worktrees/side");
        assert!(
            session.model.heard("Follow AS-APPROVED") && !session.model.heard("NEVER-APPROVED")
        );
        assert_eq!(
            w.sh("git show worktree-side:notes.md; cat .claude/worktrees/*/result.md"),
            "written\nisolated\n"
        );
        assert!(
            !w.exists(".claude/worktrees/brief") && !w.exists("result.md"),
            "{:#?}",
            session.model.results()
        );
        run.says("0 asked").says("pass: the log matches");
        w.audit_passes();
    });
}

#[test]
fn a_command_makes_and_removes_a_worktree_unasked() {
    isolated(|w| {
        project(w, ".agents/skills");
        let mut agent = w.agent();
        agent.exec("git worktree add -q .worktrees/a -b a").ok();
        agent.exec("cd .worktrees/a && echo 2 > app.py && git commit -qam second").ok();
        for protected in ["AGENTS.md", "checks/pre-push", ".git"] {
            agent.exec(&format!("echo x >> .worktrees/a/{protected}")).fails().says("[protected");
        }
        agent.exec("git worktree remove .worktrees/a").ok();
        agent.activate("good");
        agent.exec("git worktree add -q trees/b -b b").ok();
        agent.close();
        assert_eq!(w.sh("git show a:app.py; git -C trees/b status --short"), "2\n");
        w.audit_passes();
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("git worktree list | wc -l; git status --short"), "1\n");
    });
}

#[test]
fn a_worktree_brings_nothing_protected_that_the_project_lacks() {
    isolated(|w| {
        project(w, ".agents/skills");
        w.sh("git worktree add -q ../mine; echo {} > tasks.json; git add tasks.json; git commit -qm data");
        let mut agent = w.agent();
        for script in [
            "git worktree add -q a && echo x >> a/AGENTS.md",
            "git worktree add -q a && echo x > a/checks/pre-commit",
            "git worktree add -q a && echo gitdir: /elsewhere > a/.git",
            "git worktree add -q a && echo /elsewhere > .git/worktrees/a/commondir",
            "git worktree add -q -b a sub/.vscode",
            "git worktree prune",
        ] {
            agent.exec(script).fails().says("[protected");
        }
        agent.close();
        assert_eq!(w.sh("git worktree list | wc -l; git status --short"), "2\n");
    });
}

#[test]
fn a_worktree_beside_the_project_is_one_question() {
    isolated(|w| {
        project(w, ".agents/skills");
        w.sh("mkdir ../trees");
        let (mut agent, watching) = (w.agent(), w.watch_questions());
        let call = agent.start("git worktree add -q -b side ../trees/side");
        assert!(w.approve_next("y").contains("/side"));
        drop(watching);
        agent.finish(call).ok();
        agent
            .exec("cd ../trees/side && echo 2 > app.py && ln -s app.py link && git commit -qam second")
            .ok();
        agent.exec("echo x >> ../trees/side/AGENTS.md").fails().says("[protected");
        agent.close().says("1 asked");
        assert_eq!(w.sh("git show side:app.py; cat ../trees/side/link"), "2\n2\n");
        w.audit_passes();
    });
}

#[test]
fn a_worktree_beside_the_project_is_removed_whole_after_one_question() {
    isolated(|w| {
        project(w, ".agents/skills");
        w.sh("git worktree add -q ../trees/side; echo unsaved > ../trees/side/notes; echo 1 > ../trees/beside");
        let (mut agent, watching) = (w.agent(), w.watch_questions());
        let call = agent.start(
            "git worktree remove --force ../trees/side && test ! -e $(echo ..)/trees/beside",
        );
        assert!(w.approve_next("y").contains("change or delete"));
        drop(watching);
        agent.finish(call).ok();
        agent.close().says("1 asked");
        assert_eq!(w.sh("git worktree list | wc -l; ls ../trees"), "1\nbeside\n");
        w.audit_passes();
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("git -C ../trees/side status --short"), "?? notes\n");
    });
}
