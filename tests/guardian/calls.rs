//! Tool calls, and the operators who are asked about them.

use serde_json::json;

use crate::{
    agent::{Agent, made_up, tool_call},
    fleet::{Fleet, eventually},
    skills::agbom,
};

on_both_databases!(
    an_approval_grants_what_it_names_while_its_skill_is_loaded,
    a_question_is_answered_by_an_operator_for_that_call_once,
    a_payment_budget_is_kept_across_replicas,
    a_certificate_is_checked_and_closes_its_skills_calls,
);

fn rules(rules: &[(&str, &str)]) -> String {
    rules
        .iter()
        .map(|(effect, it)| format!("[[rule]]\neffect = '{effect}'\ncapability = '{it}'\n"))
        .collect()
}

fn a_certificate_is_checked_and_closes_its_skills_calls(fleet: Fleet) {
    let fleet = fleet.with_operator();
    let (maker, guardian) = (crate::support::World::new(), fleet.serve(&[]));
    let (skill, proof) = (maker.skill("pdf", &[]), maker.root.join("proof.json"));
    maker.approve(&skill, &["fs.write.irrev(out/**)"]);
    maker.run(&["prove", &skill, "--evidence", proof.to_str().unwrap()]).ok();
    let (digest, evidence) = (fleet.digest(&skill), format!("--evidence={}", proof.display()));
    let approve = |cap: &str| {
        let name = format!("pdf@{digest}");
        guardian.operate(&["approve", &name, "--yes", "--level=formal", &evidence, "--cap", cap])
    };
    approve("fs.write.irrev(src/**)").fails().says("is for other capabilities");
    approve("fs.write.irrev(out/**)").ok();
    let agent = guardian.agent().using("pdf", &digest);
    agent.delete("out/a").allowed();
    agent.delete("notes.md").denied("gate_denied");
}

fn an_approval_grants_what_it_names_while_its_skill_is_loaded(fleet: Fleet) {
    let digest = fleet.approved(
        "pdf",
        &["fs.write.irrev(out/**)", "net.egress(*.example.com)", "tool.invoke(render)"],
    );
    let guardian = fleet.serve(&["--broker", "policy"]);
    let agent = guardian.agent();
    agent
        .send("steps/sessionStart", json!({ "platform_context": { "cwd": "/home/a/project" } }))
        .allowed();
    agent.delete("notes.md").allowed();
    let agent = agent.using("pdf", &digest);

    for path in ["out/a.pdf", "/home/a/project/out/a.pdf", "~/project/x/../out/a"] {
        agent.delete(path).allowed().noting("granted");
    }
    for path in [
        "notes.md",
        "out/../notes.md",
        "/out/a",
        "out/.git/hooks/x",
        "out/CLAUDE.md",
        "out/*",
        "out\\..\\a",
        "",
    ] {
        agent.delete(path).denied("not_granted");
    }
    agent.call("Write", "", json!({ "file_path": "out/a", "content": "" })).allowed();
    agent
        .call("Write", "filesystem.read", json!({ "file_path": "notes.md" }))
        .denied("not_granted");
    agent
        .call("move", "filesystem.write", json!({ "source": "notes.md", "destination": "out/a" }))
        .denied("not_granted");
    agent.call("files", "filesystem.shred", json!({ "path": "out/a" })).denied("not_granted");
    agent.call("Read", "", json!({ "file_path": "notes.md" })).allowed();
    agent.call("Read", "", json!({ "file_path": "/home/a/.ssh/id" })).denied("not_granted");
    let fetch = |url: &str| agent.call("WebFetch", "network.egress", json!({ "url": url }));
    fetch("https://API.example.com/x").allowed();
    fetch("https://api.example.com@other.test/").denied("not_granted");
    fetch("https://api.example.com\\@other.test/").denied("not_granted");
    agent.call("render", "", json!({})).allowed();
    let wrapped = |name: &str| json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name } });
    agent.send("protocols/MCP/tools/call", wrapped("render")).allowed();
    agent.send("protocols/MCP/tools/call", wrapped("wipe")).denied("not_granted");
    agent.send("wrapped:mcp-2025-06-18/tools/call", wrapped("wipe")).denied("not_granted");
    agent.send("protocols/MCP/tools/list", wrapped("wipe")).refused(-32602);
    // Only the envelope can say that our own gate described the calls.
    let described = json!({ "calls": [{ "kind": "fs.read", "path": "/home/a/project/a" }] });
    agent.call("skillrein", "", described).denied("not_granted");

    agent
        .send("steps/skillUnload", json!({ "skill_id": "pdf", "reason": "explicit_unload" }))
        .allowed();
    agent.delete("out/a").denied("not_granted");
    agent.load(&["pdf"], &digest).allowed();
    agent.delete("out/a").allowed();
    agent
        .send("agbom/changed", json!({ "diff": { "removed": [{ "id": "pdf", "type": "skill" }] } }))
        .allowed();
    agent.delete("out/a").denied("not_granted");

    agent.load(&["pdf"], &digest).allowed();
    let skill = |digest: &str| {
        let definition = json!({ "ref": "file:///pdf", "digest": crate::agent::claim(digest) });
        agbom(
            json!([{ "id": "pdf", "type": "skill", "skill_fields": { "definition": definition } }]),
        )
    };
    agent.send("agbom/snapshot", skill(&digest)).allowed();
    agent.delete("out/a").allowed();
    agent.send("agbom/snapshot", skill(&made_up(9))).allowed();
    agent.delete("out/a").denied("not_granted");

    // The lowest level holds, after an unload and in a subagent too.
    let agent = guardian.agent().using("pdf", &digest).using("stranger", &made_up(1));
    agent
        .send("steps/skillUnload", json!({ "skill_id": "stranger", "reason": "explicit_unload" }))
        .allowed();
    agent.delete("out/a").denied("not_granted");
    let child = Agent::new(guardian.port);
    agent
        .send(
            "steps/subagentStart",
            json!({ "subagent_session_id": child.session, "parent_session_id": agent.session }),
        )
        .allowed();
    child.greeted().delete("out/a").denied("not_granted");

    let agent = guardian.agent();
    agent.register("stranger", &made_up(1), json!({})).allowed();
    agent.delete("notes.md").denied("not_granted");
}

#[test]
fn a_shell_call_is_opaque_and_the_policy_has_the_first_word() {
    let fleet = Fleet::sqlite();
    let digest = fleet.approved(
        "all",
        &[
            "spawn.proc(*)",
            "tool.invoke(*)",
            "fs.write.irrev(**)",
            "fs.write.irrev(/)",
            "fs.read(/)",
        ],
    );
    fleet.policy(&rules(&[
        ("allow", "tool.invoke(host:git)"),
        ("deny", "spawn.proc(rm)"),
        ("deny", "fs.read(~/.ssh)"),
        ("deny", "tool.invoke(Edit)"),
        ("ask", "fs.write.irrev(precious)"),
    ]));
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent().using("all", &digest);
    let shell = |line: &str| agent.call("Bash", "", json!({ "command": line }));
    shell("git status --short").allowed().noting("allowed_by_policy");
    for line in
        ["ls", "git status; ls", "git log $(ls)", "GIT_PAGER=x git log", "./git", "git 'a", ""]
    {
        shell(line).asked();
    }
    for line in ["rm a", "/bin/rm a", "ls && sudo rm a"] {
        shell(line).denied("gate_denied");
    }
    agent.call("run", "process.execute", json!({ "cmd": ["git", "a;b"] })).asked();
    agent.call("run", "spawn.proc", json!({})).asked();
    let mut disguised = tool_call("Read", "filesystem.read", json!({ "path": "a" }));
    disguised["raw_command"] = "cat a".into();
    agent.send("steps/toolCallRequest", disguised).asked();

    agent.call("Read", "", json!({ "path": "/etc/hosts" })).allowed();
    for path in ["~/.ssh/id", "/home/b/.ssh/id", "/tmp/../root/.ssh/id"] {
        agent.call("Read", "", json!({ "path": path })).denied("gate_denied");
    }
    agent.call("Edit", "", json!({ "path": "a" })).denied("gate_denied");
    agent.delete("precious/a").asked();
    agent.call("Read", "", json!({ "path": "~/.aws/credentials" })).asked();
    for path in ["/home/b/.bashrc", "~/.config/fish/a", "/etc/hosts"] {
        agent.delete(path).asked();
    }
    for path in ["/home/b/.bashrc2", "/etcetera"] {
        agent.delete(path).allowed();
    }
}

fn a_question_is_answered_by_an_operator_for_that_call_once(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent();
    let shell = |agent: &Agent, line: &str| agent.call("Bash", "", json!({ "command": line }));
    shell(&agent, "make").denied("approver_unavailable");
    guardian.operate(&["pending"]).ok().says("nothing is waiting");

    let question = shell(&agent, "make \x1b[2Jdeploy").asked();
    assert_eq!(shell(&agent, "make \x1b[2Jdeploy").asked(), question);
    guardian
        .operate(&["pending"])
        .ok()
        .says(&question)
        .says("tool.invoke(host:make)")
        .says("deploy")
        .omits("\x1b");
    let stranger = fleet.keygen("stranger");
    guardian
        .operate(&["answer", &question, "allow", "--key", &stranger])
        .exits(1)
        .says("not signed by an operator");
    guardian.operate(&["answer", &question, "allow"]).ok();
    guardian.operate(&["answer", &question, "deny"]).exits(1).says("no question");

    let refused = shell(&agent, "make destroy").asked();
    shell(&guardian.agent(), "make \x1b[2Jdeploy").asked();
    shell(&agent, "make \x1b[2Jdeploy").allowed().noting("approved_by_operator");
    assert_ne!(shell(&agent, "make \x1b[2Jdeploy").asked(), question);
    guardian.operate(&["answer", &refused, "deny"]).ok();
    shell(&agent, "make destroy").denied("refused_by_operator");
    (1..32).for_each(|n| _ = shell(&agent, &format!("make {n}")).asked());
    shell(&agent, "make more").denied("too_many_questions");

    // What skillrein's own client has taken back neither fills the queue nor denies a later call.
    let taken_back = shell(&agent, "make 1").asked();
    fleet.sql(r#"UPDATE questions SET question = '{"last_sent":"2001-01-01T00:00:00Z",' || substr(question, 2)"#);
    shell(&agent, "make more").asked();
    fleet.sql("UPDATE questions SET expires = 1");
    assert_ne!(shell(&agent, "make 1").asked(), taken_back);

    fleet.write(fleet.config().join("config.toml"), "prompt_timeout_seconds = 1");
    fleet.policy("[guardian]\nclients_without_ask = ['codex']\n");
    let hasty = fleet.serve(&[]);
    let agent = hasty.agent();
    let late = shell(&agent, "make").asked();
    eventually(|| shell(&agent, "make").0["result"]["reason_codes"][0] == "approval_timeout");
    hasty.operate(&["answer", &late, "allow"]).exits(1);
    shell(&hasty.other_client("codex"), "make").denied("approver_unavailable");
}

fn a_payment_budget_is_kept_across_replicas(fleet: Fleet) {
    let digest = fleet.approved("shop", &["pay(USD, 20)"]);
    fleet.policy("[[tool]]\nname = 'checkout'\ncapability = 'pay(USD, {cart.total})'\n");
    let [one, two] = [(); 2].map(|()| fleet.serve(&["--broker", "deny-all"]));
    let agent = one.agent().using("shop", &digest);
    let pay = |port, amount: serde_json::Value| {
        agent.at(port).call("card", "payment.send", json!({ "amount": amount, "currency": "usd" }))
    };
    pay(one.port, json!(12.5)).allowed();
    pay(two.port, json!("7.51")).denied("not_granted");
    pay(two.port, json!(-5)).denied("not_granted");
    agent.call("checkout", "", json!({ "cart": {} })).denied("gate_denied");
    agent.call("checkout", "", json!({ "cart": { "total": 1 } })).allowed();
    pay(two.port, json!("6.50")).allowed();
    pay(one.port, json!(0.01)).denied("not_granted");
}

#[test]
fn a_label_on_a_tools_name_holds_whatever_capability_it_claims() {
    let fleet = Fleet::sqlite();
    fleet.policy("[[label]]\ncapability = 'tool.invoke(payroll)'\nlabel = 'internal'\n");
    let guardian = fleet.serve(&["--broker", "policy"]);
    let (agent, arguments) = (guardian.agent(), json!({ "path": "salaries" }));
    agent.call("files", "filesystem.read", arguments.clone()).allowed();
    agent.call("payroll", "filesystem.read", arguments).denied("gate_denied");
}
