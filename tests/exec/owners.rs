//! A command that runs a skill's own files has that skill's grants, and no other's.

use crate::support::{World, server::Server};

const FILES: [(&str, &str); 2] = [("run.sh", "eval \"$1\""), ("setup.md", "rm out/1")];

fn two_skills(caps: &[&str]) -> World {
    let w = World::new();
    w.installed("a", &FILES, caps);
    w.installed("b", &FILES, &["fs.write.irrev(both)"]);
    w.sh("mkdir out both; touch out/1 out/2 out/3 both/1; ln -s .agents/skills/b/run.sh link");
    w
}

#[test]
fn one_skills_script_cannot_use_anothers_grant() {
    let w = two_skills(&["fs.write.irrev(out)", "fs.write.irrev(both)"]);
    let run =
        |script: &str| w.exec(&["--skill", "a", "--skill", "b", "--broker", "deny-all"], script);
    for script in [
        "sh .agents/skills/b/run.sh 'rm out/1'",
        "cd .agents/skills; sh b/run.sh 'rm ../../out/1'",
        "sh link 'rm out/1'",
        "sh \"$PWD/.agents/skills/b/run.sh\" 'rm out/1'",
        "sh \"$(pwd)/.agents/skills/b/run.sh\" 'rm out/1'",
        "D=.agents/skills; sh $D/b/run.sh 'rm out/1'",
        "D=$(echo $PWD/.a*/*/b); sh $D/run.sh 'rm out/1'",
        "cd .agents && cd skills && sh b/run.sh 'rm ../../out/1'",
        "sh .agents/skills/b/setup.md",
        "sh .agents/skills/[b]/run.sh 'rm out/1'",
        "sh .agents/skills/a/run.sh :; sh .agents/skills/b/run.sh 'rm out/1'",
    ] {
        run(script).exits(77).says("delete out/1");
    }
    let reason = || w.of_type("irreversible.decision")[0]["reason"].clone();
    run("sh .agents/skills/a/run.sh 'rm out/1'").ok();
    assert_eq!(reason(), "granted to a");
    run("cat .agents/skills/b/SKILL.md; rm out/2").ok();
    assert_eq!(reason(), "granted to a");
    run("sh .agents/skills/a/run.sh :; sh .agents/skills/b/run.sh 'rm both/1'").ok();
    assert_eq!(reason(), "granted to a, b");
}

#[test]
fn nor_its_hosts_folders_secret_files_or_rules() {
    let server = Server::plain();
    let w = two_skills(&[&server.grant(), "fs.read(~/notes)", "fs.read(.env)"]);
    w.write(w.home.join("notes"), "private");
    w.write(".env", "KEY=private");
    w.write(
        w.config().join("policy.toml"),
        "[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(out)'\nskill = 'a'\n",
    );
    for script in
        [&*format!("curl -sf {}", server.url()), "cat ~/notes", "grep private .env", "rm out/1"]
    {
        let run = |skill| {
            w.exec(
                &["--skill", "a", "--skill", "b"],
                &format!("sh .agents/skills/{skill}/run.sh '{script}'"),
            )
        };
        run("b").fails();
        run("a").ok();
    }
    assert_eq!(server.seen().len(), 1);
}

#[test]
fn a_skills_own_script_keeps_its_level_beside_a_stranger() {
    let w = two_skills(&["fs.write.irrev(out)"]);
    let stranger = w.skill("stranger", &[]);
    let run = |script: &str| w.exec(&["--skill", "a", "--skill", &stranger], script);
    run("rm out/1").exits(77);
    run("sh .agents/skills/a/run.sh 'rm out/1'").ok();
}

#[test]
fn what_a_skill_leaves_running_gains_nothing_from_the_commands_beside_it() {
    let server = Server::plain();
    let w = two_skills(&["fs.write.irrev(out)", &server.grant()]);
    let mut agent = w.agent();
    agent.activate("a");
    let waiting = format!(
        "(until [ -e /tmp/go ]; do sleep 0.01; done; rm out/1; curl -s {}; touch /tmp/done; sleep 1000) &",
        server.url()
    );
    agent.exec(&format!("sh .agents/skills/b/run.sh '{waiting}'")).ok();
    agent.exec("touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done; rm out/2").ok();
    agent.close().says("delete out/1");
    assert_eq!((w.sh("ls out"), server.seen().len()), ("1\n3\n".into(), 0));
}
