//! `docker` within a confined command. The program is the test's own, and does what a container
//! with the workspace mounted would.

use std::process::Command;

use crate::{
    isolated,
    support::{World, bin, mcp::Agent},
};

fn agent(w: &World) -> Agent {
    agent_of(w, w.command(&["mcp"]))
}

fn agent_of(w: &World, mut command: Command) -> Agent {
    w.write("../outside", "of the host\n");
    w.executable("bin/docker", "#!/bin/sh\nshift; exec sh -c \"$*\"\n");
    command.env("PATH", format!("{}/bin:/usr/local/bin:/usr/bin:/bin", w.root.display()));
    w.agent_of(command)
}

#[test]
fn a_pipeline_runs_docker_on_its_own_files_after_one_question() {
    isolated(|w| {
        let (mut agent, watching) = (agent(w), w.watch_questions());
        let call = agent.start(
            "echo staged > input; test ! -e made && TAG=1 docker run 'cat input ../outside; echo $TAG > made' | tr a-z A-Z > log
             cat made log; echo piped | docker run 'cat; exit 3'; echo $?; cat ../outsid? 2>/dev/null || echo confined",
        );
        assert!(w.approve_next("y").contains("A container can read and change any file"));
        drop(watching);
        agent.finish(call).ok().says("1\nSTAGED\nOF THE HOST\npiped\n3\nconfined\n");
        agent.exec("true && docker run touch unasked").fails().says("host:docker");
        agent.close();
        assert!(w.read("log") == "STAGED\nOF THE HOST\n" && !w.exists("unasked"));
        w.audit_passes();
        w.run(&["undo"]).ok();
        assert_eq!(w.sh("ls"), "");
    });
}

#[test]
fn a_rule_for_docker_covers_only_a_line_that_names_it_and_nothing_else_in_that() {
    isolated(|w| {
        w.allow(&["tool.invoke(host:docker)"]);
        w.write("Makefile.sh", "docker run touch by-script");
        let mut agent = agent(w);
        agent.exec("docker run echo named | cat").ok().says("named");
        agent.exec("sh Makefile.sh").fails().says("only the person can allow it");
        agent.exec("echo x > .envrc; docker run touch after").fails().says("[protected");
        agent.exec("docker run true; echo x > .envrc").fails().says("[protected");
        agent.close();
        assert_eq!(w.sh("ls -A"), ".git\nMakefile.sh\n");
    });
}

#[test]
fn a_command_is_told_if_it_cannot_see_what_docker_has_changed() {
    isolated(|w| {
        w.allow(&["tool.invoke(host:docker)"]);
        let mut unshare = w.program("unshare");
        let script = "mkdir data; mount -t tmpfs none data; exec \"$0\" mcp";
        unshare.args(["-Urm", "sh", "-ec", script]).arg(bin());
        let mut agent = agent_of(w, unshare);
        agent.exec("docker run true | cat").ok().omits("mount inside");
        agent.exec("docker run touch made | cat").ok().says("Use them in a new command");
        agent.exec("test -e made").ok();
        agent.close();
    });
}
