//! Labels through a session (G3), and secrets.

use serde_json::json;

use crate::{World, publish, read, server::Server, token};

fn marking(table: &str, capability: &str, label: &str) -> String {
    format!("[[{table}]]\ncapability = '{capability}'\nlabel = '{label}'\n")
}

#[test]
fn a_command_reads_nothing_above_clearance_and_sends_nothing_down() {
    let (w, low, high) = (World::new(), Server::plain(), Server::plain());
    w.configure("config.toml", "lattice = 'tlp'\nclearance = 'amber'\n");
    let policy = [
        marking("label", "fs.read(hr)", "amber"),
        marking("label", "fs.read(board)", "red"),
        marking("clearance", &high.grant(), "amber"),
    ];
    w.configure("policy.toml", &policy.concat());
    w.sh("mkdir hr board; echo salaries > hr/a; echo merger > board/a");
    let skill = w.approved(&[&low.grant(), &high.grant()]);
    let exec = |script: &str| w.run(&["exec", "--skill", &skill, "--", "sh", "-ec", script]);
    exec("cat board/a").fails().omits("merger");
    exec(&format!("curl -sf {}; cat h*/a", low.url())).exits(1).says("served").omits("salaries");
    exec(&format!("cat hr/a; curl -sf {}; curl -sf {}", high.url(), low.url()))
        .exits(77)
        .says("salaries")
        .says("labelled amber");
    assert_eq!((low.seen().len(), high.seen().len()), (1, 1));
    w.run(&["audit", "show"]).says("to amber, by fs.read(hr)");
}

#[test]
fn skills_tools_and_envelopes_carry_labels_of_a_custom_lattice() {
    let w = World::new();
    w.configure("config.toml", "clearance = 'high:hr'\n[lattice]\nranks = ['low', 'mid', 'high', 'top']\ncompartments = ['hr']\n");
    let policy = [
        marking("label", "tool.invoke(crm)", "high"),
        marking("clearance", "tool.invoke(crm)", "mid"),
        marking("clearance", "publish(#mid)", "mid"),
        marking("clearance", "publish(#high)", "high"),
    ];
    w.configure("policy.toml", &policy.concat());
    w.write(".skillrein/policy.toml", marking("clearance", "publish(*)", "top:hr"));
    let skill = w.skill("s", &[]);
    let approve = |label| {
        w.run(&[
            "approve",
            &skill,
            "--yes",
            "--cap=publish(*)",
            "--cap=tool.invoke(*)",
            "--label",
            label,
        ])
    };
    approve("secret").exits(2).says("low, mid, high, top");
    approve("mid").ok().says("label mid");

    let mut lines = w.dispatch(&["--skill", &skill]);
    lines.expect(publish("#all", ""), "refused", "labelled mid");
    lines.expect(publish("#mid", ""), "approved", "");
    let call = lines.expect(json!({"op": "tool.invoke", "args": {"name": "crm"}}), "approved", "");
    lines.expect(
        json!({"executed": {"request": call["request"], "output": "rows"}}),
        "executed",
        r#""label":"high""#,
    );
    lines.expect(publish("#mid", ""), "refused", "labelled high");
    lines.expect(publish("#high", ""), "approved", "");
    let labelled = |label| json!({"op": "publish", "args": {"channel": "#high"}, "label": label});
    lines.expect(labelled("low:legal"), "malformed", "not in your lattice");
    lines.expect(labelled("top"), "refused", "above your clearance");
    lines.expect(labelled("low:hr"), "refused", "labelled high:hr");
    assert_eq!(lines.end(), 0);
}

#[test]
fn enclaved_reads_only_what_has_a_label() {
    let w = World::new();
    w.sh("echo 1 > a; echo 2 > b");
    w.configure("policy.toml", &marking("label", "fs.read(a)", "public"));
    let skill = w.approved(&["fs.read(.)", "fs.read(../skills)", "tool.invoke(*)"]);
    let mut lines = w.dispatch(&["--skill", &skill, "--profile=enclaved"]);
    lines.expect(read("a"), "executed", "1");
    lines.expect(read(&format!("{skill}/SKILL.md")), "executed", "A test.");
    lines.expect(read("b"), "refused", "no label");
    lines.expect(json!({"op": "tool.invoke", "args": {"name": "t"}}), "refused", "no label");
    assert_eq!(lines.end(), 0);
}

#[test]
fn a_secret_is_neither_sent_on_a_grant_nor_logged() {
    let (w, server) = (World::new(), Server::plain());
    let skill = w.approved(&[&server.grant(), "publish(#a)"]);
    let sent =
        w.run(&["exec", "--skill", &skill, "--", "curl", "-sf", "-d", &token(), &server.url()]);
    sent.exits(77).says("sends a secret").omits(&token());
    assert!(
        server.seen().is_empty()
            && w.log().contains("[redacted GitHub token]")
            && !w.log().contains(&token())
    );

    let mut lines = w.dispatch(&["--skill", &skill]);
    lines.expect(publish("#a", &token()), "refused", "sends a secret");
    lines.expect(json!({"op": token(), "args": {}}), "malformed", "redacted");
    lines.expect(
        json!({"op": "publish", "args": {"channel": "#a"}, "reasoning": token()}),
        "approved",
        "",
    );
    assert!(lines.end() == 0 && !w.log().contains(&token()));
}

#[test]
fn a_skill_that_an_agent_writes_inherits_the_sessions_label() {
    let w = World::new();
    w.configure("config.toml", "clearance = 'secret'\n");
    let mut lines = w.dispatch(&[]);
    let args = json!({"path": "new/SKILL.md", "content": "Be brief.\n"});
    lines.expect(json!({"op": "fs.write.rev", "args": args, "label": "internal"}), "executed", "");
    lines.end();
    w.run(&["approve", "new", "--yes"]).ok().says("label internal");
}
