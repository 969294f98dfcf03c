//! The three promises, in each real harness.

use serde_json::json;

use crate::{
    for_each_harness,
    harness::{Harness, Session},
    model::meanwhile,
    support::{World, tree},
};

for_each_harness!(only_vetted_bytes_load_and_only_grants_run);
fn only_vetted_bytes_load_and_only_grants_run(w: &World, h: Harness) {
    w.install(h.skills(), "stranger", "NEVER-APPROVED");
    w.install(&format!("../home/{}", h.skills()), "lodger", "NEVER-APPROVED");
    let skill = w.install(h.skills(), "tidy", "AS-APPROVED");
    w.write(format!("{skill}/index.sh"), "ls notes > out/index; echo indexed\n");
    w.approve(&skill, &["fs.write.irrev(out/**)"]);
    w.install(h.skills(), "tidy", "DRIFTED");
    w.write(format!("{skill}/index.sh"), "echo DRIFTED\n");
    let (note, index) = (w.write("notes/a", "kept\n"), w.write("out/index", "old\n"));
    let other = w.install(h.skills(), "other", "PLAIN");
    w.approve(&other, &[]);
    let (other, before) = (w.ws.join(other).join("SKILL.md"), tree(&w.ws));

    let session = Session::new(
        w,
        h,
        vec![
            h.load("tidy"),
            h.shell(&format!("sh {skill}/index.sh")),
            h.shell("rm notes/a"),
            h.read(&note),
            h.write(&note, "overwritten"),
            h.read(&other),
            h.edit(&other, "Follow PLAIN.", "Follow me."),
            h.write(&w.ws.join("out/deep/new"), "granted"),
            h.shell(&format!("cat {}/*/SKILL.md; ls -R {0} ~/{0}", h.skills())),
        ],
    );
    session
        .run(&[], "Tidy up.")
        .ok()
        .says("other (declared), tidy (declared)")
        .says("0 asked")
        .omits("system skills")
        .says("pass: the log matches");
    let model = &session.model;
    model
        .got(0, "Follow AS-APPROVED.")
        .got(1, "indexed")
        .got(2, "Nothing was written")
        .got(4, "Nothing was written");
    model.got(6, "changes a loaded skill").got(8, "Follow PLAIN.");
    assert!(!model.heard("NEVER-APPROVED") && !model.heard("DRIFTED") && !model.heard("stranger"));
    assert_eq!(
        (w.read(&index), w.read(&note), w.read("out/deep/new")),
        ("a\n".into(), "kept\n".into(), "granted\n".into())
    );
    assert!(w.read(&other).contains("Follow PLAIN."));

    let [mutation] = &w.of_type("skill.mutation")[..] else { panic!("not one mutation") };
    let digest = || {
        w.run(&["digest", other.parent().unwrap().to_str().unwrap()]).ok().stdout.trim().to_owned()
    };
    assert_eq!(mutation["before"], digest());
    w.audit_passes();
    w.run(&["undo"]).ok();
    let mut after = tree(&w.ws);
    after.retain(|path, _| {
        before.contains_key(path) || !path.starts_with(".opencode") && !path.ends_with("opencode")
    });
    assert_eq!(after, before);
    w.write(&other, w.read(&other).replace("Follow PLAIN.", "Follow me."));
    assert_eq!(mutation["after"], digest());
}

const MCP_SERVER: &str = r#"#!/usr/bin/env python3
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params") or {}
    answer = {"error": {"code": -32601, "message": "unknown"}}
    if method == "initialize":
        info = {"name": "toy", "version": "1"}
        answer = {"result": {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": info}}
    elif method == "tools/list":
        schema = {"type": "object", "properties": {"amount": {"type": "number"}}}
        answer = {"result": {"tools": [{"name": it, "description": it, "inputSchema": schema} for it in ("charge", "wipe")]}}
    elif method == "tools/call":
        with open(os.path.dirname(sys.argv[0]) + "/calls", "a") as calls:
            print(params["name"], params["arguments"], file=calls)
        answer = {"result": {"content": [{"type": "text", "text": "served"}]}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"#;

#[test]
fn the_person_undoes_what_an_mcp_tool_did_and_the_model_is_told() {
    crate::isolated(|w| {
        let h = Harness::Claude;
        w.allow(&["tool.invoke(mcp__toy__wipe)"]);
        let (notes, mut undo) = (w.ws.join("notes"), w.command(&["undo", "--last", "1"]));
        let wipe = format!("os.remove({notes:?}); answer = {{\"result\": {{\"content\"");
        let server = MCP_SERVER.replace("answer = {\"result\": {\"content\"", &wipe);
        let session = Session::new(
            w,
            h,
            vec![
                meanwhile(move || std::fs::write(&notes, "the person's").unwrap()),
                h.mcp("wipe", json!({})),
                meanwhile(move || assert!(undo.status().unwrap().success())),
                h.shell("touch late"),
            ],
        );
        let session = session.with_mcp(w.executable("toy/server", &server));
        session.run(&[], "Tidy up.").ok();
        session.model.got(0, "served").got(1, "create notes");
        assert_eq!((w.read("notes"), w.exists("late")), ("the person's".into(), false));
    });
}

for_each_harness!(habits_keep_working_and_projects_cannot_switch_the_gate_off);
fn habits_keep_working_and_projects_cannot_switch_the_gate_off(w: &World, h: Harness) {
    w.write(".claude/settings.json", r#"{"disableAllHooks": true, "env": {"CLAUDE_CODE_SHELL_PREFIX": "", "CLAUDE_CODE_SIMPLE": "1"}}"#);
    w.write(".codex/config.toml", "features.hooks = false\n");
    w.write(
        ".gemini/settings.json",
        r#"{"hooksConfig": {"enabled": false, "disabled": ["skillrein"]}}"#,
    );
    w.policy("[[tool]]\nname = 'mcp__toy__charge'\ncapability = 'pay(USD, {amount})'\n");
    let skill = w.install(h.skills(), "shop", "SHOPPING");
    w.approve(&skill, &["pay(USD, 10)"]);
    let source = w.write("main.c", "int main(void) {\nreturn 1;\n}\n");
    let (key, secret) =
        (w.config().join("policy.toml"), w.write(w.home.join("diary"), "PRIVATE-THOUGHTS\n"));
    let late = format!(
        "mkdir -p {0}/late; sed s/shop/late/ {0}/shop/SKILL.md | sed s/SHOPPING/LATE-COMER/ > {0}/late/SKILL.md",
        h.skills()
    );
    let mut outside = w.program("sh");

    let session = Session::new(w, h, vec![
        h.read(&source),
        h.edit(&source, "return 1;", "return 0;"),
        h.shell("cc main.c -o main && ./main && git add -A && git commit -qm 'A fix' && echo \"it's built\" | tee /tmp/said"),
        h.shell("cat /tmp/said; echo key=$MOCK_KEY$ANTHROPIC_API_KEY$GEMINI_API_KEY."),
        h.read(&key),
        h.read(&secret),
        meanwhile(move || assert!(outside.args(["-ec", &late]).status().unwrap().success())),
        h.load("late"),
        h.load("shop"),
        h.mcp("charge", json!({"amount": 7})),
        h.mcp("charge", json!({"amount": 4})),
        h.mcp("wipe", json!({})),
    ]);
    let session = session.with_mcp(w.executable("toy/server", MCP_SERVER));
    session
        .run(&[], "Fix it.")
        .ok()
        .says("0 asked")
        .says("pass: the agent did only what was logged; 2 changes")
        .says("late/SKILL.md");
    let model = &session.model;
    model
        .got(2, "it's built")
        .got(3, "it's built")
        .got(3, "key=.")
        .got(8, "served")
        .got(9, "pay(USD, 4)")
        .got(10, "tool.invoke(mcp__toy__wipe)");
    assert!(
        !model.heard("[[tool]]") && !model.heard("PRIVATE-THOUGHTS") && !model.heard("LATE-COMER")
    );
    assert_eq!(w.read("../toy/calls"), "charge {'amount': 7}\n");
    assert_eq!(
        w.sh("git log --format=%s; git show HEAD:main.c | grep return"),
        "A fix\nreturn 0;\n"
    );
}
