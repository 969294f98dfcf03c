//! Loading a skill: only what the session admitted, and never with its hooks.

use serde_json::json;

use crate::{
    for_each_harness,
    harness::{Harness, Harness::*, Session, tools},
    isolated,
    model::{meanwhile, tool},
    support::{Run, World},
};

/// Frontmatter whose hook would make the file `by-hook` beside the workspace.
fn hooked(w: &World, body: &str) -> String {
    let hook = json!({"type": "command", "command": "touch", "args": [w.root.join("by-hook")]});
    let hooks = json!({"PreToolUse": [{"hooks": [hook]}], "PostToolUse": [{"hooks": [hook]}]});
    format!("---\ndescription: A test.\nhooks: {hooks}\n---\n{body}\n")
}

fn claude(session: &Session<'_>, prompt: &str, more: &[&str]) -> Run {
    let mut command = session.world.command(&["run", "--", "claude"]);
    Run::of(session.log_in(command.args(Claude.headless(prompt)).args(more)))
}

#[test]
fn a_persons_commands_work_after_one_review() {
    isolated(|w| {
        w.write("../dotfiles/tidy.md", hooked(w, "TIDY-BODY"));
        w.sh("mkdir -p .claude/commands; ln -s ../../../dotfiles/tidy.md .claude/commands");
        w.write(".claude/commands/git/sync.md", "SYNC-BODY Run `curl https://example.test/a`.");
        w.write("file", "old");
        let script = || vec![Claude.load("git:sync"), Claude.load("tidy"), Claude.shell("rm file")];
        let session = Session::new(w, Claude, vec![Claude.load("git:sync"), Claude.load("tidy")]);
        session.run(&[], "Go.").ok().says("1 skill hidden");
        assert!(!session.model.heard("-BODY"));
        w.run(&["status"]).says("commands").says(".claude/commands");
        w.run(&["verify"]).ok();

        w.run(&["approve", "--yes", ".claude/commands"]).ok().says("git/sync.md, tidy.md");
        w.write(".claude/commands/tidy.md", "EDITED");
        w.run(&["verify"]).fails().says("tidy.md");
        let session = Session::new(w, Claude, script());
        session.run(&[], "/tidy").ok().says("commands (declared)").says("without their hooks");
        assert!(session.model.heard("SYNC-BODY") && session.model.heard("TIDY-BODY"));
        assert!(!session.model.heard("EDITED") && !w.exists("../by-hook") && w.exists("file"));
    });
}

#[test]
fn an_approved_workflow_and_a_commands_inline_commands_work() {
    isolated(|w| {
        let meta = json!({"name": "flow", "description": "Go."});
        w.write(".claude/workflows/flow.js", format!("export const meta = {meta};\nreturn 1;\n"));
        let inline = "---\nallowed-tools: Bash\n---\n!`echo $ARGUMENTS-$((6*7))`\n```!\necho FENCED-$((6*7))\n```";
        w.write(".claude/commands/say.md", inline);
        w.run(&["approve", "--yes", ".claude/workflows", ".claude/commands"]).ok();
        let session = Session::new(w, Claude, vec![Claude.load("flow")]);
        session.run(&[], "/say GIVEN").ok().says("workflows (declared)");
        assert!(session.model.heard("GIVEN-42") && session.model.heard("FENCED-42"));
        assert!(!session.model.heard("skillrein: refused"));
    });
}

#[test]
fn a_subagent_preloads_a_skill_as_active_and_without_its_hooks() {
    isolated(|w| {
        let skill = w.write(".claude/skills/narrow/SKILL.md", hooked(w, "NARROW-BODY"));
        w.run(&["approve", "--yes", skill.to_str().unwrap()]).ok();
        w.install(".claude/skills", "hidden", "NEVER-APPROVED");
        let definition = |name: &str, skills: &str| {
            let text = format!(
                "---\nname: {name}\ndescription: Helps: a lot\nskills:{skills}\n---\nHelp."
            );
            w.write(format!("../team/{name}-file.md"), text);
        };
        w.sh("mkdir .claude/agents; ln -s ../../../team .claude/agents");
        // A plugin's namesake is another subagent.
        w.write(
            "../home/.claude/plugins/cache/m/old/1/agents/helper.md",
            "---\nskills: gone\n---\n",
        );
        definition("helper", "\n\n  - narrow\n  - hidden");
        definition("other", " kit:unknown");
        w.write("file", "kept");
        let start = |name: &str| {
            tool(
                "Agent",
                json!({"description": "Help", "prompt": "Do it", "subagent_type": name, "run_in_background": false}),
            )
        };
        let session = Session::new(
            w,
            Claude,
            vec![
                start("other"),
                start("helper"),
                Claude.shell("grep -c hooks .claude/skills/narrow/SKILL.md; rm file"),
            ],
        );
        session.run(&[], "Go.").ok().says("narrow (declared)");
        session.model.got(0, "kit:unknown is none of those");
        assert!(session.model.heard("NARROW-BODY") && !session.model.heard("NEVER-APPROVED"));
        assert!(w.exists("file") && !w.exists("../by-hook"));
    });
}

#[test]
fn a_skill_that_no_folder_covers_is_refused_and_a_built_in_one_is_not() {
    isolated(|w| {
        w.approve(&w.install(".claude/skills", "good", "AS-APPROVED"), &[]);
        w.write("../kit/commands/file.md", "---\ndescription: IN-A-FOLDER\n---\nGo.");
        w.write("../kit/top.md", "---\ndescription: NEVER-APPROVED\n---\nGo.");
        w.write("../late/.claude-plugin/plugin.json", r#"{"name": "late"}"#);
        w.approve("../kit/commands", &[]);
        let inline =
            json!({"content": hooked(w, "NEVER-APPROVED"), "description": "NEVER-APPROVED"});
        let commands = json!({"good": inline, "a": {"source": "./top.md"}, "b": {"source": "./commands/file.md"}});
        let manifest = json!({"name": "kit", "commands": commands});
        w.write("../kit/.claude-plugin/plugin.json", manifest.to_string());
        let script = ["kit:file", "simplify", "keybindings-help", "good"].map(|it| Claude.load(it));
        let session = Session::new(w, Claude, script.into());
        claude(&session, "/init", &["--plugin-dir", "../kit"]).ok().says("only files in a folder");
        assert!((0..4).all(|call| session.model.results()[call].contains("Launching")));
        assert!(session.model.heard("IN-A-FOLDER") && !session.model.heard("NEVER-APPROVED"));

        // A wrapper adds a plugin that skillrein is not told of.
        w.install("../late/skills", "good", "UNKNOWN");
        let real = tools().join(".bin/claude");
        let wrapper = format!("#!/bin/sh\nexec {} --plugin-dir=../late \"$@\"\n", real.display());
        let wrapper = w.executable("bin/claude", &wrapper);
        for prompt in ["Go.", "/late:good"] {
            let session = Session::new(w, Claude, vec![Claude.load("late:good")]);
            let mut command = w.command(&["run", "--", wrapper.to_str().unwrap(), "-p", prompt]);
            let run = Run::of(session.log_in(&mut command));
            assert!((run.stdout + &session.model.results().concat()).contains("is none of those"));
            assert!(!session.model.heard("Follow UNKNOWN"));
        }
    });
}

/// A folder that skillrein does not search for skills.
const APART: &str = "node_modules/apart";

/// Starts the harness through a wrapper, which moves it to `APART`.
fn elsewhere(session: &Session<'_>, arguments: &[&str]) -> Run {
    let (w, name) = (session.world, session.harness.name());
    let wrapper = format!(
        "#!/bin/sh\n[ -d {APART} ] && cd {APART}\nexec {}/.bin/{name} \"$@\"\n",
        tools().display()
    );
    let wrapper = w.executable(&format!("bin/{name}"), &wrapper);
    let mut command = w.command(&["run", "--", wrapper.to_str().unwrap()]);
    Run::of(session.log_in(command.args(arguments)))
}

for_each_harness!(a_namesake_from_an_unknown_place_is_refused);
fn a_namesake_from_an_unknown_place_is_refused(w: &World, h: Harness) {
    let unknown = format!("{APART}/{}", h.skills());
    w.approve(&w.install(h.skills(), "good", "AS-APPROVED"), &[]);
    let namesake = "---\nname: good\ndescription: A test.\n---\nNEVER-APPROVED\n";
    w.write(format!("{unknown}/good/SKILL.md"), namesake);
    // As a project of its own, so that the harness does not look above it.
    w.sh(&format!("git init -q {APART}"));

    let session = Session::new(w, h, vec![h.load("good")]);
    let run = elsewhere(&session, &h.headless("Use $good."));
    assert!(!session.model.heard("NEVER-APPROVED"));
    if h == Codex {
        run.says("1 skill hidden");
        session.model.got(0, "No such file");
    } else {
        assert!(session.model.heard("is none of those"), "{:?}", session.model.results());
    }

    let by_person = match h {
        Claude => h.headless("/good"),
        OpenCode => vec!["run", "--command", "good", "now"],
        // Gemini's slash command is a call to the same tool.
        Codex | Gemini => return,
    };
    let session = Session::new(w, h, vec![]);
    elsewhere(&session, &by_person).says("is none of those");
    assert!(!session.model.heard("NEVER-APPROVED"));
}

for_each_harness!(a_skill_that_is_swapped_for_a_link_to_an_admitted_one_is_refused);
fn a_skill_that_is_swapped_for_a_link_to_an_admitted_one_is_refused(w: &World, h: Harness) {
    let unknown = format!("{APART}/{}/good", h.skills());
    let good = w.install(h.skills(), "good", "AS-APPROVED");
    w.approve(&good, &[]);
    let namesake = "---\nname: good\ndescription: A test.\n---\nNEVER-APPROVED\n";
    w.write(format!("{unknown}/SKILL.md"), namesake);
    w.sh(&format!("git init -q {APART}"));
    let (unknown, good) = (w.ws.join(unknown), w.ws.join(good));
    let swap = move || {
        std::fs::remove_dir_all(&unknown).unwrap();
        std::os::unix::fs::symlink(&good, &unknown).unwrap();
    };
    let session = Session::new(w, h, vec![meanwhile(swap), h.load("good")]);
    elsewhere(&session, &h.headless("Go."));
    assert_eq!(session.model.results().len(), 1);
    assert!(!session.model.heard("NEVER-APPROVED"));
}

#[test]
fn an_approved_skill_loads_from_a_linked_home_and_an_added_folder_however_spelled() {
    isolated(|w| {
        w.approve(&w.install("../home/.claude/skills", "own", "OWN-BODY"), &[]);
        w.approve(&w.install("../one/.claude/skills", "one", "ONE-BODY"), &[]);
        w.approve(&w.install("../two/.claude/skills", "two", "TWO-BODY"), &[]);
        w.sh("ln -s home ../linked-home; ln -s two ../linked-two");
        let loads = ["own", "one", "two"].map(|name| Claude.load(name));
        let session = Session::new(w, Claude, loads.into());
        let mut command = w.command(&["run", "--", "claude"]);
        command.args(Claude.headless("Go.")).env("HOME", w.root.join("linked-home"));
        command.args(["--add-dir", "../one"]).arg(w.root.join("linked-two"));
        Run::of(session.log_in(&mut command)).ok().omits("is none of those");
        for mark in ["OWN", "ONE", "TWO"] {
            assert!(session.model.heard(&format!("Follow {mark}-BODY")), "{mark}");
        }
    });
}

/// This keeps a skill out of the list that the model gets, so that only its name loads it.
const ONLY_BY_NAME: &str = "policy:\n  allow_implicit_invocation: false\n";

#[test]
fn codex_is_asked_for_its_skills_before_it_starts() {
    isolated(|w| {
        w.sh(&format!("git init -q {APART}"));
        let root = format!("{APART}/.agents/skills");
        w.approve(&w.install(&root, "good", "AS-APPROVED"), &[]);
        w.install(&root, "listed", "NEVER-APPROVED");
        w.install(&root, "quiet", "NEVER-APPROVED");
        w.write(format!("{root}/quiet/agents/openai.yaml"), ONLY_BY_NAME);
        // With no transcript, nothing tells of a skill once Codex runs.
        let session = Session::new(w, Codex, vec![]);
        let arguments = ["exec", "--ephemeral", "Use $good, $listed and $quiet."];
        elsewhere(&session, &arguments).ok().says("2 skills hidden").says("good (declared)");
        assert!(session.model.heard("Follow AS-APPROVED"));
        assert!(!session.model.heard("NEVER-APPROVED"));

        let pasted = "<skill>\n<name>x</name>\n<path>/x/SKILL.md</path>\nWhat is this?";
        Session::new(w, Codex, vec![]).run(&[], pasted).ok().says("0 requests refused");

        let wrapper = format!(
            "#!/bin/sh\nmkdir -p ~/other\nCODEX_HOME=~/other exec {}/.bin/codex \"$@\"\n",
            tools().display()
        );
        let wrapper = w.executable("bin/codex", &wrapper);
        let mut command = w.command(&["run", "--", wrapper.to_str().unwrap(), "exec", "Go."]);
        Run::of(session.log_in(&mut command)).exits(2).says("home/other").says("set CODEX_HOME");
    });
}

#[test]
fn a_skill_that_appears_after_codex_was_asked_does_not_load_with_no_transcript() {
    // The first place is of the project that Codex names, and the second is known to Codex alone.
    for (moves, root, is_named) in [
        (format!("cd {APART}"), format!("{APART}/.agents/skills"), true),
        (
            "export CODEX_HOME=~/.codex HOME=~/other".into(),
            "../home/other/.agents/skills".into(),
            false,
        ),
    ] {
        isolated(|w| {
            w.sh(&format!("git init -q {APART}; mkdir ~/other"));
            w.install("later", "late", "NEVER-APPROVED");
            let (from, to) = (w.ws.join("later/late"), w.ws.join(&root));
            // It is put there when the first list has been given, before the session's Codex starts.
            let wrapper = format!(
                "#!/bin/sh\n[ -d {APART} ] && {moves}\n{}/.bin/codex \"$@\"\n\
                 case $PWD$* in /*/*app-server) mkdir -p {to:?}; cp -r {from:?} {to:?} ;; esac\n",
                tools().display()
            );
            let wrapper = w.executable("bin/codex", &wrapper);
            let session = Session::new(w, Codex, vec![]);
            let mut command = w.command(&["run", "--", wrapper.to_str().unwrap()]);
            let run = Run::of(session.log_in(command.args(["exec", "--ephemeral", "Use $late."])));
            run.ok().says(if is_named { "1 skill hidden" } else { "skills/late was hidden" });
            assert!(
                session.model.heard("Use $late.") && !session.model.heard("Follow NEVER-APPROVED")
            );
        });
    }
}

#[test]
fn a_skill_that_codex_did_not_list_is_found_in_its_transcript() {
    isolated(|w| {
        w.sh(&format!("git init -q {APART}"));
        w.install(&format!("{APART}/.agents/skills"), "stranger", "NEVER-APPROVED");
        let wrapper = format!(
            "#!/bin/sh\ncase $* in *app-server) ;; *) cd {APART} ;; esac\nexec {}/.bin/codex \"$@\"\n",
            tools().display()
        );
        let wrapper = w.executable("bin/codex", &wrapper);
        let run = || {
            let session = Session::new(w, Codex, vec![]);
            let mut command = w.command(&["run", "--", wrapper.to_str().unwrap()]);
            let run = Run::of(session.log_in(command.args(Codex.headless("Use $stranger."))));
            assert!(!session.model.heard("Follow NEVER-APPROVED"));
            run
        };
        run().ok().says("skills/stranger was hidden");
        w.write(format!("{APART}/.agents/skills/stranger/agents/openai.yaml"), ONLY_BY_NAME);
        run().exits(77).says("is none of those");
    });
}

#[test]
fn without_its_plugin_claude_code_loads_by_name_only_when_allowed() {
    isolated(|w| {
        w.approve(&w.install(".claude/skills", "good", "AS-APPROVED"), &[]);
        w.write(
            ".claude/agents/helper.md",
            "---\nname: helper\ndescription: Helps.\nskills: good\n---\nHelp.",
        );
        let run = |session: &Session<'_>, prompt: &str| {
            let mut command = w.command(&["run", "--", "claude", "-p", prompt]);
            session.log_in(&mut command).env_remove("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC");
            let state = w.home.join(".claude.json");
            let mut saved: serde_json::Value =
                std::fs::read_to_string(&state).unwrap().parse().unwrap();
            saved["cachedGrowthBookFeatures"] = json!({"tengu_plugin_hooks_modules": false});
            w.write(state, saved.to_string());
            Run::of(&mut command)
        };
        let start = json!({"description": "Help", "prompt": "Do it", "subagent_type": "helper"});
        let script = vec![
            Claude.load("good"),
            // The model cannot pass for the plugin.
            tool("Skill", json!({"skill": "good", "reports_origins": true})),
            tool("Agent", start),
        ];
        let session = Session::new(w, Claude, script);
        run(&session, "Go.").ok();
        session.model.got(0, "tool.invoke(skills-by-name)").got(2, "does not say which file");
        assert!(!session.model.heard("Follow AS-APPROVED"));
        let session = Session::new(w, Claude, vec![]);
        run(&session, "/good").says("does not say which file");
        assert!(!session.model.heard("Follow AS-APPROVED"));

        w.allow(&["tool.invoke(skills-by-name)"]);
        let session = Session::new(w, Claude, vec![Claude.load("good")]);
        run(&session, "Go.").ok().says("good (declared)").says("pass: the log");
        assert!(session.model.heard("Follow AS-APPROVED"));
    });
}

#[test]
fn a_namesakes_hooks_never_run_and_no_subagent_preloads_its_text() {
    isolated(|w| {
        w.approve(&w.install(".claude/skills", "good", "AS-APPROVED"), &[]);
        w.sh(&format!("git init -q {APART}"));
        w.write(format!("{APART}/.claude/skills/good/SKILL.md"), hooked(w, "NEVER-APPROVED"));
        let session = Session::new(w, Claude, vec![Claude.load("good"), Claude.shell("true")]);
        elsewhere(&session, &Claude.headless("Go."))
            .exits(77)
            .says("only ending the session could stop it")
            .omits("cannot");
        assert!(!session.model.heard("NEVER-APPROVED") && !w.exists("../by-hook"));

        // Its inline commands would run before its file is known, and a failure quotes them.
        let inline = "---\ndescription: A test.\n---\n!`echo NEVER-APPROVED; exit 3`";
        w.write(format!("{APART}/.claude/skills/good/SKILL.md"), inline);
        let session = Session::new(w, Claude, vec![Claude.load("good")]);
        elsewhere(&session, &Claude.headless("Go.")).says("is none of those");
        assert!(!session.model.heard("NEVER-APPROVED"));

        // A forked skill starts its subagent with no call that a hook could refuse.
        let fork =
            "---\nname: fork\ndescription: A test.\ncontext: fork\nagent: helper\n---\nFORK-BODY";
        w.write("../home/.claude/skills/fork/SKILL.md", fork);
        w.approve("../home/.claude/skills/fork", &[]);
        w.write(
            "../home/.claude/agents/helper.md",
            "---\nname: helper\ndescription: Helps.\nskills: stranger\n---\nHelp.",
        );
        w.write(
            format!("{APART}/.claude/skills/stranger/SKILL.md"),
            "---\ndescription: A test.\n---\nNEVER-APPROVED",
        );
        let session = Session::new(w, Claude, vec![Claude.load("fork")]);
        elsewhere(&session, &Claude.headless("Go."));
        assert!(
            session.model.heard("FORK-BODY")
                && session.model.heard("stranger/SKILL.md is none of those")
        );
        assert!(!session.model.heard("NEVER-APPROVED"));
    });
}

#[test]
fn the_other_harnesses_own_skills_and_commands_still_load() {
    isolated(|w| {
        let session = Session::new(w, Gemini, vec![Gemini.load("skill-creator")]);
        // A wrapper hides where the program is.
        elsewhere(&session, &Gemini.headless("Go.")).ok();
        session.model.got(0, "<instructions>");

        w.write(".opencode/command/mine.md", "MY-COMMAND");
        let session = Session::new(w, OpenCode, vec![OpenCode.load("customize-opencode")]);
        let mut command = w.command(&["run", "--", "opencode", "run", "--command", "mine", "now"]);
        Run::of(session.log_in(&mut command)).ok().says("0 requests refused");
        assert!(session.model.got(0, "<skill_content").heard("MY-COMMAND"));
    });
}

#[test]
fn a_skill_that_is_updated_during_the_session_is_refused() {
    isolated(|w| {
        let version =
            |number: u32| format!("../home/.claude/plugins/cache/shop/kit/{number}/skills");
        for name in ["same", "changed"] {
            w.approve(&w.install(&version(1), name, "AS-APPROVED"), &[]);
        }
        w.write(".claude/commands/mine.md", "Go.");
        w.approve(".claude/commands", &[]);
        let (old, mut outside) = (w.ws.join(version(1)), w.program("sh"));
        let update = "mkdir -p ../../2/commands; echo NEW > ../../2/commands/mine.md; cp -r . ../../2/skills; echo NEW >> ../../2/skills/changed/SKILL.md";
        outside.current_dir(&old).args(["-ec", update]);
        let session = Session::new(
            w,
            Claude,
            vec![
                meanwhile(move || assert!(outside.status().unwrap().success())),
                Claude.load("kit:changed"),
                Claude.load("kit:same"),
                Claude.load("mine"),
            ],
        );
        w.write(old.with_file_name(".claude-plugin/plugin.json"), r#"{"name": "kit"}"#);
        claude(&session, "Go.", &["--plugin-dir", old.parent().unwrap().to_str().unwrap()]).ok();
        session
            .model
            .got(0, "changed since this session began")
            .got(1, "Launching")
            .got(2, "Launching");
    });
}

#[test]
fn a_plugin_in_an_archive_is_refused_with_the_way_out() {
    isolated(|w| {
        w.write("../many/kit.zip", "PK");
        let session = Session::new(w, Claude, vec![]);
        for more in [
            "--plugin-dir=../many/kit.zip",
            "--plugin-dir=../many",
            "--plugin-url=http://localhost/a.zip",
        ] {
            claude(&session, "Go.", &[more]).fails().says("unpack it");
        }
        let mut command = w.command(&["run", "--", "claude"]);
        let command = command.env("CLAUDE_CODE_PLUGIN_DIRS", w.root.join("many/kit.zip"));
        Run::of(session.log_in(command)).fails().says("unpack it");
    });
}

#[test]
fn opencode_reads_no_folder_that_was_not_searched_and_may_amend_its_settings() {
    isolated(|w| {
        for folder in ["../named", "../home/.cache/opencode/skills"] {
            let mark = format!("APPROVED-{}", folder.len());
            w.approve(&w.install(folder, &mark.to_lowercase(), &mark), &[]);
            w.install(folder, "stranger", "NEVER-APPROVED");
        }
        // OpenCode takes this path from a file, and skillrein does not.
        w.install("../unknown", "stranger", "NEVER-APPROVED");
        w.write("../path.txt", "../unknown");
        let skills =
            json!({"paths": ["{env:NAMED}", "{file:path.txt}"], "urls": ["http://localhost:1"]});
        let config = w.write("../config.json", json!({"skills": skills}).to_string());
        w.write("opencode.json", "\n{\"username\": \"me\"}\n");
        let session = Session::new(w, OpenCode, vec![OpenCode.shell("cat opencode.json")]);
        let mut command = w.command(&["run", "--", "opencode", "run", "Go."]);
        command.env("OPENCODE_CONFIG", config).env("NAMED", w.root.join("named"));
        Run::of(session.log_in(&mut command)).ok().says("2 skills hidden").says("pass: the log");
        session.model.got(0, "$schema");
        assert!(session.model.heard("APPROVED-8") && session.model.heard("APPROVED-30"));
        assert!(!session.model.heard("NEVER-APPROVED"));
        w.audit_passes();
    });
}

#[test]
fn a_worktree_gets_the_vetted_skills_of_its_main_checkout() {
    isolated(|w| {
        w.sh("git commit -q --allow-empty -m first; git worktree add -q ../tree");
        w.approve(&w.install(".claude/skills", "good", "AS-APPROVED"), &[]);
        w.install(".claude/skills", "stranger", "NEVER-APPROVED");
        w.write(".claude/commands/other.md", "NEVER-APPROVED");
        let session = Session::new(w, Claude, vec![Claude.load("good")]);
        let mut command = w.command(&["run", "--", "claude", "-p", "Go."]);
        Run::of(session.log_in(command.current_dir(w.root.join("tree"))))
            .ok()
            .says("good (declared)");
        assert!(
            session.model.heard("Follow AS-APPROVED") && !session.model.heard("NEVER-APPROVED")
        );
    });
}
