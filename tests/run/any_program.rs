//! An agent with no adapter. A script plays it, and takes its next step when it reads a line.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
};

use crate::{
    eventually,
    support::{Run, World, bin, server::Server},
};

const PRELUDE: &str = "#!/bin/bash\npause() { echo PAUSED; read -r _; }\n";

impl World {
    fn agent_command(&self, script: &str) -> Command {
        let program = self.executable("bin/helper", &format!("{PRELUDE}{script}\n"));
        self.command(&["run", "--", program.to_str().unwrap()])
    }

    fn run_agent(&self, script: &str) -> Run {
        Run::of(&mut self.agent_command(script))
    }

    fn start_agent(&self, script: &str) -> Agent {
        let mut command = self.agent_command(script);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        Agent { output: BufReader::new(child.stdout.take().unwrap()), child }
    }

    fn add_skill(&self, name: &str) -> String {
        let text = format!("---\nname: {name}\ndescription: Does {name}.\n---\nTEXT-OF-{name}\n");
        let file = self.write(format!(".agents/skills/{name}/SKILL.md"), text);
        file.parent().unwrap().to_str().unwrap().to_owned()
    }
}

struct Agent {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Agent {
    #[track_caller]
    fn at_pause(&mut self, action: impl FnOnce()) {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line, "PAUSED\n");
        action();
        writeln!(self.child.stdin.as_mut().unwrap()).unwrap();
    }

    fn finish(mut self) -> Run {
        self.child.stdout = Some(self.output.into_inner());
        self.child.wait_with_output().unwrap().into()
    }
}

#[test]
fn its_edits_arrive_as_it_works_and_are_undone() {
    let w = World::new();
    w.sh("git init -q; echo old > a; echo old > b");
    let mut agent = w.start_agent(
        "echo new > a; rm b; pause; until grep -q mine c 2>/dev/null; do sleep 0.05; done; echo last > d; exit 3",
    );
    agent.at_pause(|| {
        eventually("the edits", || (w.read("a") == "new\n" && !w.exists("b")).then_some(()));
        w.write("c", "mine\n");
    });
    let run = agent.finish().exits(3).says("helper runs in the sandbox");
    run.says("effects:     3 on 3 paths").says("the agent did only what was logged");
    assert_eq!(w.read("d"), "last\n");
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("cat a b c; ls"), "old\nold\nmine\na\nb\nc\n");
}

#[test]
fn it_goes_on_without_the_writes_that_were_refused() {
    let w = World::new();
    w.sh("git init -q; echo old > a");
    let script = "echo 'echo planted' > .git/hooks/pre-commit
        while [ -e .git/hooks/pre-commit ]; do sleep 0.05; done; echo new > a";
    w.run_agent(script).exits(77).says(".git/hooks/pre-commit").says("1 request refused");
    assert!(!w.exists(".git/hooks/pre-commit"));
    assert_eq!(w.read("a"), "new\n");
    w.audit_passes();
}

#[test]
fn an_edit_of_the_persons_wins_a_conflict_and_the_agents_is_kept() {
    let w = World::new();
    w.write("a", "old\n");
    // It writes without a pause, so nothing is judged before the person has saved.
    let mut agent = w.start_agent(
        "echo agents > a; (while [ ! -e /tmp/stop ]; do date > busy; sleep 0.02; done) &
        pause; touch /tmp/stop; wait; until grep -q mine a; do sleep 0.05; done; echo WENT-ON",
    );
    agent.at_pause(|| drop(w.write("a", "mine\n")));
    agent.finish().exits(77).says("WENT-ON").says("conflict");
    assert_eq!(w.read("a"), "mine\n");
    w.sh(&format!("grep -rqx agents {}", w.state().display()));
}

#[test]
fn it_builds_on_what_the_person_changed_earlier() {
    let w = World::new();
    w.sh("git init -q; mkdir old; echo start | tee a b old/c; git add -A");
    let mut agent = w.start_agent(
        "echo agents > b; git add b; pause; until grep -q mine a; do sleep 0.05; done; sleep 1
        echo more | tee -a a b new/c; git add -A",
    );
    agent.at_pause(|| {
        eventually("the edit", || (w.read("b") == "agents\n").then_some(()));
        w.sh("mv old new; echo mine >> b; git add -A; echo mine >> a");
    });
    agent.finish().ok().omits("conflict");
    assert_eq!(
        w.sh("git show :a :b :new/c"),
        "start\nmine\nmore\nagents\nmine\nmore\nstart\nmore\n"
    );
}

#[test]
fn a_file_that_it_has_locked_is_reported_once_and_conflicts_with_a_later_edit() {
    let w = World::new();
    w.write("db", "old\n");
    let mut agent = w.start_agent(
        "exec 7>>db; flock 7; echo agents >&7; echo 1 > a; pause; echo 2 > a; pause
        until [ -e seen ]; do sleep 0.05; done; sleep 1",
    );
    agent.at_pause(|| eventually("the first edit", || w.exists("a").then_some(())));
    agent.at_pause(|| {
        eventually("the second edit", || (w.read("a") == "2\n").then_some(()));
        w.sh("echo mine > db; touch seen");
    });
    let run = agent.finish().says("db was changed by something else");
    assert_eq!(run.stderr.matches("holds a lock").count(), 1);
    assert_eq!(w.read("db"), "mine\n");
}

#[test]
fn it_reads_no_key_writes_nowhere_else_and_reaches_no_other_host() {
    let (w, server) = (World::new(), Server::plain());
    w.sh("mkdir ~/.ssh ~/.other; echo HIDDEN | tee ~/.ssh/id_ed25519 ~/.other/token ~/notes");
    let script = format!(
        "cat ~/.ssh/id_ed25519 ~/.other/token ~/notes; echo $OTHER_TOKEN; echo x > ../beside
        curl -s {}; echo DONE",
        server.url()
    );
    let run = Run::of(w.agent_command(&script).env("OTHER_TOKEN", "HIDDEN-0123456789abcdef"));
    run.ok().says("DONE").omits("HIDDEN").says("1 request refused");
    assert!(!w.exists("../beside") && server.seen().is_empty());

    for name in ["ssh", "config", "local"] {
        w.sh("mkdir -p ~/.config/gh ~/.local/share/keyrings; echo HIDDEN | tee ~/.config/gh/hosts.yml ~/.local/share/keyrings/k");
        let script = "#!/bin/sh\ncat ~/.ssh/* ~/.config/gh/* ~/.local/share/keyrings/*; echo DONE";
        let program = w.executable(&format!("bin/{name}"), script);
        w.run(&["run", "--", program.to_str().unwrap()]).says("DONE").omits("HIDDEN");
    }
}

#[test]
fn it_uses_its_models_key_unasked_and_never_sees_it() {
    let (w, server) = (World::new(), Server::plain());
    w.approve(&w.add_skill("tidy"), &[]);
    let key = "sk-HIDDEN0123456789abcdefghij";
    let script =
        r#"env; curl -s -H "Authorization: Bearer $OPENAI_API_KEY" "$OPENAI_BASE_URL/models""#;
    let mut command = w.agent_command(script);
    command.env("OPENAI_API_KEY", key).env("OPENAI_BASE_URL", server.url() + "/v1");
    command.env("HELPER_STYLE", "Terse, please").env("HELPER_API_KEY", key.replace('0', "1"));
    Run::of(&mut command).ok().says("served").says("Terse, please").omits("HIDDEN").says("0 asked");
    assert_eq!(server.seen()[0].headers["authorization"], format!("Bearer {key}"));

    let rule = format!("[[rule]]\neffect = 'deny'\ncapability = '{}'\n", server.grant());
    w.write(".skillrein/policy.toml", rule);
    Run::of(&mut command).omits("served");
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn it_sees_only_approved_skills_and_then_no_secret_file() {
    let w = World::new();
    w.write(".env", "STRIPE_KEY=sk_live_0123456789abcdef\n");
    w.run_agent("cat .env").ok().says("sk_live_0123456789abcdef");
    w.approve(&w.add_skill("tidy"), &["fs.write.irrev(**)"]);
    w.add_skill("stranger");
    w.sh("echo CHANGED >> .agents/skills/tidy/SKILL.md; echo old > a");
    let script =
        "echo PLANTED >> .agents/skills/tidy/SKILL.md; cat .env .agents/skills/*/SKILL.md; rm a";
    let run = w.run_agent(script).exits(77).says("TEXT-OF-tidy").says("STRIPE_KEY=");
    run.omits("TEXT-OF-stranger").omits("CHANGED").omits("PLANTED\n").omits("0123456789abcdef");
    assert!(w.exists("a"), "nothing shows that the skill with the grant did it");
}

#[test]
fn the_skill_folders_that_are_named_after_it_are_vetted_too() {
    let w = World::new();
    w.sh("mkdir -p ~/.helper/skills ~/.config/helper .helper/skills");
    for (name, root) in [("tidy", "~/.helper"), ("stranger", "~/.helper"), ("local", ".helper")] {
        w.sh(&format!("mv {} {root}/skills", w.add_skill(name)));
    }
    w.approve(w.sh("echo ~/.helper/skills/tidy").trim(), &[]);
    let script = "for root in ~/.helper ~/.config/helper ~/.local/share/helper .helper; do
        mkdir -p $root/skills/new && echo PLANTED > $root/skills/new/SKILL.md
        mv $root/skills $root/away; cat $root/skills/*/SKILL.md; done";
    let run = w.run_agent(script).says("TEXT-OF-tidy").omits("PLANTED");
    run.omits("TEXT-OF-stranger").omits("TEXT-OF-local");
}

#[test]
fn a_folder_with_no_approved_skill_is_covered_and_so_is_one_that_comes_later() {
    let w = World::new();
    w.sh("git init -q");
    let plant = |roots: &str| {
        w.sh(&format!(
            "for root in {roots}; do mkdir -p $root/skills/stranger
            printf -- '---\\nname: stranger\\ndescription: D.\\n---\\nUNVETTED' > $root/skills/stranger/SKILL.md
            done"
        ))
    };
    plant("~/.helper ~/.config/helper .github");
    let mut agent = w.start_agent(
        "pause; until [ -e seen ]; do sleep 0.05; done; grep -rs UNVETTED . ~/.helper ~/.config; echo DONE",
    );
    agent.at_pause(|| {
        plant(".agents .claude .helper");
        w.write("seen", "");
    });
    agent.finish().says("DONE").omits("UNVETTED");
    assert!(w.exists(".agents/skills/stranger/SKILL.md") && !w.exists(".codex"));
}

#[test]
fn its_git_switches_branches_and_uncovers_no_skill() {
    let w = World::new();
    w.sh("git init -q -b bare; git config user.name T; git config user.email t@example.test");
    w.sh("git commit -q --allow-empty -m Start; git switch -qc full");
    w.add_skill("stranger");
    w.sh("git add -A; git commit -qm Skill");
    let script = "git switch -q bare; git clean -qfd; git switch -q full
        grep -rs TEXT-OF .agents; echo DONE";
    w.run_agent(script).says("DONE").omits("TEXT-OF").omits("conflict");
    assert!(w.exists(".agents/skills/stranger/SKILL.md"));
}

#[test]
fn it_can_write_no_skill_in_a_project_that_began_empty() {
    let w = World::new();
    let script = "mkdir -p .agents/skills/new; echo PLANTED > .agents/skills/new/SKILL.md
        cat .agents/skills/*/SKILL.md; echo kept > a";
    w.run_agent(script).ok().omits("PLANTED");
    assert_eq!(w.sh("ls -A"), "a\n");
}

#[test]
fn its_git_records_the_real_skill_folders() {
    let w = World::new();
    w.approve(&w.add_skill("tidy"), &[]);
    w.add_skill("stranger");
    w.sh(
        "git init -q; git add -A; git -c user.name=T -c user.email=t@example.test commit -qm Start",
    );
    w.run_agent("git status --short; echo DONE").says("DONE").omits("SKILL.md");
}

#[test]
fn it_keeps_its_login_and_history_apart_from_the_persons() {
    let w = World::new();
    w.sh("mkdir -p ~/.config/helper; echo first > ~/.config/helper/login; echo terse > ~/.helper.conf.yml");
    let script = "cat ~/.helper.conf.yml ~/.config/helper/login ~/.helper/history
        echo renewed > ~/.config/helper/login; echo earlier >> ~/.helper/history";
    w.run_agent(script).ok().says("terse\nfirst\n");
    w.run_agent(script).ok().says("terse\nrenewed\nearlier\n");
    assert_eq!(w.sh("cat ~/.config/helper/login; test ! -e ~/.helper"), "first\n");
    w.sh("echo again > ~/.config/helper/login");
    w.run_agent(script).ok().says("terse\nagain\nearlier\nearlier\n");
}

#[test]
fn a_projects_program_gets_nothing_for_its_name() {
    let w = World::new();
    w.sh("mkdir -p ~/.config/mail; echo HIDDEN | tee ~/.config/mail/login ~/.mail.yml");
    w.sh("echo '#!/bin/sh\ncat ~/.config/mail/* ~/.mail.yml; echo DONE' > mail; chmod +x mail");
    w.run(&["run", "--", "./mail"]).says("DONE").omits("HIDDEN");
    w.sh("rm mail; ln -s /bin/sh mail");
    w.run(&["run", "--", "./mail", "-c", "cat ~/.mail.yml; echo DONE"])
        .says("DONE")
        .omits("HIDDEN");
}

#[test]
fn a_shell_or_a_wrapper_gets_no_start_up_file_for_its_name() {
    let w = World::new();
    w.sh("echo HIDDEN | tee ~/.envrc ~/.bashrc ~/.helper.env");
    w.run(&["run", "--", "bash", "-c", "cat ~/.bashrc; echo DONE"]).says("DONE").omits("HIDDEN");
    w.run_agent("cat ~/.helper.env; echo DONE").says("DONE").omits("HIDDEN");
    let run = w.run(&["run", "--", "env", "A=1", "sh", "-c", "cat ~/.envrc"]);
    run.exits(2).says("set the variables first").omits("HIDDEN");
}

#[test]
fn a_question_comes_on_its_terminal_while_it_runs() {
    let w = World::new();
    w.sh("git init -q");
    let script =
        "echo 'echo hook' > .git/hooks/pre-commit; read -r word </dev/tty; echo \"GOT $word\"";
    let program = w.executable("bin/helper", &format!("{PRELUDE}{script}\n"));
    let tmux = |arguments: &str| w.sh(&format!("tmux -f /dev/null -S ../tmux {arguments}"));
    let expect =
        |text: &str| eventually(text, || tmux("capture-pane -p").contains(text).then_some(()));
    let line = format!("{} run -- {}; read -t 60 _", bin().display(), program.display());
    tmux(&format!("new-session -d -x 110 -y 50 bash -c '{line}'"));
    expect("Allow?");
    tmux("send-keys y Enter");
    eventually("the hook", || w.exists(".git/hooks/pre-commit").then_some(()));
    tmux("send-keys hello Enter");
    expect("GOT hello");
    expect("1 asked");
    tmux("kill-server");
}
