//! Hosts that are not asked about: the project's registries, and those refused for the session.

use crate::internet::with_internet;

#[test]
fn a_host_can_be_refused_for_the_session() {
    with_internet(|net| {
        let (w, fetch) = (net.w, "curl -sSf https://other.test/");
        let (_watch, mut agent) = (w.watch_questions(), w.agent_of(net.command(&["mcp"])));
        for lasting in [&[][..], &["--session"]] {
            let (call, id) = (agent.start(fetch), w.question());
            w.run(&["pending"]).ok().says("[x] refuse other.test for this session");
            w.run(&[&["pending", "deny", &id], lasting].concat()).ok();
            agent.finish(call).fails().says("the person refused");
        }
        agent
            .exec(&format!("{fetch} http://other.test/"))
            .fails()
            .says("refused earlier in this session");
        let (call, id) = (agent.start("curl -sSf -d a https://registry.npmjs.org/"), w.question());
        w.run(&["pending", "deny", &id, "--session"]).ok();
        agent.finish(call).fails();
        agent.exec("curl -sSf https://registry.npmjs.org/a").fails().says("refused earlier");
        let (call, id) = (agent.start("echo 1 > .envrc"), w.question());
        w.run(&["pending", "deny", &id, "--session"]).exits(2).says("only a host");
        w.run(&["pending", "deny", &id]).ok();
        agent.finish(call).fails();
        agent.close();
        assert!(net.seen().is_empty());
    });
}

#[test]
fn only_downloads_from_the_projects_registries_ask_nothing() {
    with_internet(|net| {
        let w = net.w;
        w.write("web/package-lock.json", r#"{"resolved": "https://api.test/a.tgz"}"#);
        w.installed("plain", &[], &["fs.read(.)"]);
        let mut agent = w.agent_of(net.command(&["mcp"]));
        agent.exec("curl -sSf https://api.test/a.tgz https://registry.npmjs.org/a").ok();
        assert_eq!(net.seen().len(), 2);
        agent.exec("echo registry=https://other.test/ > .npmrc").ok();
        for request in [
            "https://other.test/a",
            "-d a https://api.test/",
            "-X PUT -d a https://registry.npmjs.org/a",
        ] {
            agent.exec(&format!("curl -sSf {request}")).fails().says("refused");
        }
        agent.activate("plain");
        agent.exec("curl -sSf https://api.test/a.tgz").fails().says("refused");
        agent.close();
        assert!(net.seen().is_empty());
        w.audit_passes();
    });
}

#[test]
fn an_agent_that_may_edit_the_project_installs_beside_a_skill_whose_script_may_not() {
    with_internet(|net| {
        let w = net.w;
        let download = "curl -sSf https://registry.npmjs.org/a";
        let install = "mkdir -p node_modules/.bin; echo 1 > node_modules/.bin/";
        let scripts = [("download.sh", download), ("install.sh", &format!("{install}own"))];
        w.installed("plain", &scripts, &["fs.read(.)"]);
        for is_first in [true, false] {
            let mut agent = w.agent_of(net.command(&["mcp"]));
            agent.activate("plain");
            if is_first {
                let _watch = w.watch_questions();
                let edit = agent.start("echo 1 > app.py");
                w.approve_next("p");
                agent.finish(edit).ok();
            }
            let environment = format!("timeout 60 python3 -m venv --without-pip .venv-{is_first}");
            agent.exec(&format!("mkdir -p node_modules/.bin; {download} && {environment}")).ok();
            assert_eq!(net.seen().len(), 1);
            // As pnpm links a package whose name is like a secret file's.
            agent.exec("ln -sfn .bin node_modules/path-key").ok();
            for refused in [
                "sh .agents/skills/plain/download.sh",
                "sh .agents/skills/plain/install.sh",
                "curl -sSf -d a https://registry.npmjs.org/a",
                "curl -sSf https://other.test/a",
                &format!("{install}git; {environment}"),
                &format!("{install}npm"),
                "mkdir -p v/site-packages; echo import os > v/site-packages/a.pth",
                &format!("mkdir -p x/bin; echo 1 > x/bin/git; ln -s x .venv; {environment}"),
            ] {
                agent.exec(refused).fails().says("refused");
            }
            agent.close();
            assert!(net.seen().is_empty() && !w.exists("node_modules/.bin/own"));
        }
    });
}

#[test]
fn npm_whose_settings_name_the_machines_authorities_still_reaches_its_registry() {
    with_internet(|net| {
        net.w.write(net.w.home.join(".npmrc"), "cafile=/etc/ssl/certs/ca-certificates.crt\n");
        let mut agent = net.w.agent_of(net.command(&["mcp"]));
        agent.exec("npm view left-pad --fetch-retries=0 --no-update-notifier").omits("refused");
        agent.close();
        assert!(!net.seen().is_empty());
    });
}
