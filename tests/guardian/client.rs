//! `exec --guardian`, on a machine that is not the Guardian's.

use std::{
    fs,
    io::{BufReader, Read, Write},
    net::TcpListener,
    process::{Child, Stdio},
    thread,
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    agent::{Agent, read_message},
    fleet::{Fleet, Guardian, eventually},
    skills::HARMFUL,
    support::{Run, World},
};

on_both_databases!(
    a_session_is_reported_whole_and_its_log_cannot_be_rewritten,
    an_approval_that_its_client_does_not_take_is_taken_back,
    a_question_names_what_changes_and_serves_only_its_own_request,
    a_new_version_keeps_the_fleets_terms_and_refusals,
    an_allowed_part_shares_the_fate_of_its_request,
    an_approval_that_ends_in_a_conflict_says_so,
);

/// It has the shared secret, two files, and a skill that it has approved to delete both.
fn machine() -> (Fleet, String) {
    let machine = Fleet::sqlite();
    machine.write("out/a", "");
    machine.write("notes", "");
    let skill = machine.skill("tidy", &[]);
    machine.approve(&skill, &["fs.write.irrev(out)", "fs.write.irrev(notes)"]);
    (machine, skill)
}

fn exec(machine: &Fleet, url: &str, skill: &str, script: &str) -> Run {
    machine.run(&["exec", "--guardian", url, "--skill", skill, "--", "sh", "-c", script])
}

fn joined(machine: &Fleet) -> String {
    let records = machine.records(&[]);
    records.iter().find(|it| it["type"] == "guardian.joined").unwrap()["session"]
        .as_str()
        .unwrap()
        .into()
}

fn a_session_is_reported_whole_and_its_log_cannot_be_rewritten(fleet: Fleet) {
    let (guardian, (machine, skill)) = (fleet.serve(&["--broker", "policy"]), machine());
    guardian.operate(&["approve", &skill, "--yes", "--cap", "fs.write.irrev(out)"]).ok();
    exec(&machine, &guardian.url, &skill, "rm out/a").ok();
    assert!(!machine.exists("out/a"));
    machine.run(&["audit", "check"]).ok();
    machine.run(&["audit", "show"]).ok().says("allow steps/skillLoad tidy");

    let chain = guardian.report(&["chain", &joined(&machine)]);
    let steps =
        chain.as_array().unwrap().iter().map(|it| it["entry"]["step_type"].as_str().unwrap());
    let steps = Vec::from_iter(steps.filter_map(|it| it.strip_prefix("steps/"))).join(" ");
    assert_eq!(
        steps,
        "sessionStart skillRegister skillLoad toolCallRequest toolCallRequest skillUnload sessionEnd"
    );
    assert!(chain.to_string().contains("fs.write.irrev(./out/a)"));

    let path = machine.run(&["audit", "path"]).ok().stdout.trim().to_owned();
    let check = || guardian.operate(&["check-log", &path]);
    check().ok().omits("not lodged its end").omits("after the last");
    let log = fs::read_to_string(&path).unwrap();
    fs::write(&path, log.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    check().exits(1).says("records, and had");
    // Rewritten with a chain that holds, as the machine's own keys would let an intruder sign.
    let (mut previous, mut forged) = ("0".repeat(64), String::new());
    for line in log.replace("out/a", "out/b").lines() {
        let line = format!("{}{previous}{}", &line[..13], &line[77..]);
        previous = hex::encode(ring::digest::digest(&ring::digest::SHA256, line.as_bytes()));
        forged += &format!("{line}\n");
    }
    fs::write(&path, forged).unwrap();
    check().exits(1).says("were others");
    let id = path.rsplit('/').next().unwrap().trim_end_matches(".jsonl");
    let again =
        json!({ "log": id, "records": log.lines().count() + 1, "head": previous, "open": false });
    guardian.agent().send("trace/checkpoint", again).denied("checkpoint_conflict");
}

#[test]
fn the_stricter_verdict_holds() {
    let (fleet, (machine, skill)) = (Fleet::sqlite(), machine());
    machine.write("local", "");
    let guardian = fleet.serve(&["--broker", "policy"]);
    let run = |script| exec(&machine, &guardian.url, &skill, script);
    run("rm out/a").exits(77).says("the Guardian denies it");

    guardian
        .operate(&[
            "approve",
            &skill,
            "--yes",
            "--cap",
            "fs.write.irrev(out)",
            "--cap",
            "fs.write.irrev(local)",
        ])
        .ok();
    run("rm out/a notes").exits(77).says("the Guardian denies it").says("notes");
    run("rm local").exits(77).omits("Guardian");
    assert!(["out/a", "notes", "local"].iter().all(|it| machine.exists(it)));
    run("cd out; seq 2500 | xargs touch; rm a").ok();
    // As JSON, these links' targets are more than one request holds.
    run(r#"cd out; python3 -c 'import os; [os.symlink("\1" * 4000, f"link{n}") for n in range(400)]'"#).ok();

    guardian.operate(&["revoke", &skill]).ok();
    run("echo it''ran").fails().says("revoked").omits("itran");
    let harmful = machine.skill("setup", &[("SKILL.md", HARMFUL)]);
    machine.run(&["approve", &harmful, "--yes", "--accept", "download-and-run"]).ok();
    exec(&machine, &guardian.url, &harmful, "echo it''ran")
        .fails()
        .says("download-and-run")
        .omits("itran");

    machine.policy(&format!("[guardian]\nurl = '{}'\nkey_id = 'lost'", guardian.url));
    machine.run(&["exec", "--", "true"]).exits(125).says("does not accept the key `lost`");
    machine.run(&["exec", "--key-id", "default", "--", "true"]).ok();
    fs::copy(machine.secret_file(), machine.ws.join("key")).unwrap();
    machine
        .run(&["exec", "--secret-file", "key", "--", "true"])
        .exits(2)
        .says("commands could read");
}

fn open_question(guardian: &Guardian<'_>) -> String {
    let mut id = None;
    eventually(|| {
        id = guardian.report(&["pending"])["questions"][0]["id"].as_str().map(str::to_owned);
        id.is_some()
    });
    id.unwrap()
}

fn start(machine: &World, guardian: &Guardian<'_>, skill: &str, script: &str) -> Child {
    let mut command = machine.command(&["exec", "--guardian", &guardian.url, "--skill", skill]);
    command.args(["--", "sh", "-c", script]);
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

#[test]
fn the_library_obeys_the_guardian_in_its_operators_policy() {
    let (fleet, machine) = (Fleet::sqlite(), World::new());
    fleet.policy("[[rule]]\neffect = 'deny'\ncapability = 'fs.write.irrev(never)'\n");
    let guardian = fleet.serve(&[]);
    machine.write("../own/config/guardian.key", fleet.read(fleet.secret_file()));
    machine.write("../own/config/policy.toml", format!("[guardian]\nurl = '{}'\n", guardian.url));
    let options = skillrein::Options::new(&machine.ws).home(machine.root.join("own"));
    let runtime = options.bootstrap().unwrap();
    let create = |path: &str| {
        let envelope =
            serde_json::json!({"op": "fs.write.rev", "args": {"path": path, "content": ""}});
        let write = |it: &skillrein::Action| {
            Ok(machine.write(it.path.as_ref().unwrap(), "").display().to_string())
        };
        runtime.dispatch(&envelope.to_string(), write).unwrap()
    };
    assert_eq!(create("fine").status, skillrein::Status::Executed);
    assert!(create("never").output.contains("the Guardian denies it"));
    assert!(!machine.exists("never"));
}

#[test]
fn a_command_waits_for_an_operator_and_no_answer_means_deny() {
    let (fleet, (machine, skill)) = (Fleet::sqlite().with_operator(), machine());
    let guardian = fleet.serve(&[]);
    let start = |script| start(&machine, &guardian, &skill, script);
    for (answer, status, is_kept) in [("deny", 77, true), ("allow", 0, false)] {
        let child = start("rm notes");
        guardian
            .operate(&["answer", &open_question(&guardian), answer])
            .ok()
            .says("fs.write.irrev(./notes)");
        Run::from(child.wait_with_output().unwrap()).exits(status).says("waiting");
        assert_eq!(machine.exists("notes"), is_kept);
    }

    let child = start("rm out/a");
    open_question(&guardian);
    guardian.signal(Signal::KILL);
    Run::from(child.wait_with_output().unwrap()).fails().says("does not answer");
    assert!(machine.exists("out/a"));
    assert!(machine.records(&[]).iter().any(|it| it["type"] == "guardian.failure"));
    machine.run(&["audit", "check"]).ok();
}

fn an_approval_that_its_client_does_not_take_is_taken_back(fleet: Fleet) {
    let (fleet, (machine, skill)) = (fleet.with_operator(), machine());
    let guardian = fleet.serve(&[]);
    // The Guardian cannot tell this from a death, and it shows that the answer is gone.
    let child = start(&machine, &guardian, &skill, "rm notes");
    let (question, pid) = (open_question(&guardian), Pid::from_child(&child));
    kill_process(pid, Signal::STOP).unwrap();
    let answered = guardian.operate(&["answer", &question, "allow"]);
    kill_process(pid, Signal::CONT).unwrap();
    answered.exits(1).says("nothing was carried out");
    let again = open_question(&guardian);
    assert_ne!(again, question);
    guardian.operate(&["history"]).ok().says("not carried out: it was taken back");
    guardian.operate(&["answer", &again, "deny"]).ok();
    Run::from(child.wait_with_output().unwrap()).exits(77);
    assert!(machine.exists("notes"));
}

fn a_question_names_what_changes_and_serves_only_its_own_request(fleet: Fleet) {
    let (fleet, machine) = (fleet.with_operator(), Fleet::sqlite());
    let guardian = fleet.serve(&["--broker", "interactive"]);
    machine.policy(&format!("[guardian]\nurl = '{}'", guardian.url));
    machine.sh("echo PRECIOUS | tee ff > tool; echo moved > a; ln -s old link");
    let mut agent = machine.agent();
    let script = |text| {
        format!(
            "rm ff; mkdir ff; echo {text} > ff/y; ln -sfn new link; chmod 700 tool; mv a b; chmod 600 b"
        )
    };
    let call = agent.start(&script("FIRST"));
    let first = open_question(&guardian);
    // Another session in that workspace does not wait for the answer.
    machine.run(&["exec", "--", "true"]).ok();
    guardian
        .operate(&["pending"])
        .says("delete ff: it loses its 9 bytes")
        .says("create ff/\n")
        .omits("wants")
        .says("create ff/y: it gets 6 bytes")
        .says("link (a link to new replaces a link to old)")
        .says("chmod tool (mode 644 to 700)")
        .says("rename a -> b (mode 644 to 600)")
        .says("there is no diff");
    let hash = hex::encode(ring::digest::digest(&ring::digest::SHA256, b"PRECIOUS\n"));
    guardian.operate(&["pending", "--json"]).omits("PRECIOUS").omits("FIRST").omits(&hash);

    // The same paths follow at once, with other bytes.
    agent.cancel(call);
    let call = agent.start(&script("THE-SECOND"));
    eventually(|| guardian.operate(&["pending"]).stdout.contains("ff/y: it gets 11 bytes"));
    guardian.operate(&["answer", &first, "allow"]).exits(1);
    guardian.operate(&["answer", &open_question(&guardian), "allow"]).ok();
    agent.finish(call).ok();
    assert_eq!(machine.read("ff/y"), "THE-SECOND\n");

    // A program's name does not say what it would do.
    let host = ["exec", "--host", "--", "rm", "-r", "ff"];
    let child = machine.command(&host).stderr(Stdio::piped()).spawn().unwrap();
    let question = open_question(&guardian);
    guardian.operate(&["pending"]).says("rm -r ff");
    guardian.operate(&["answer", &question, "deny"]).ok();
    Run::from(child.wait_with_output().unwrap()).exits(77);
}

#[test]
fn approving_again_for_the_fleet_keeps_the_terms() {
    let (fleet, (_machine, skill)) = (Fleet::sqlite(), machine());
    let guardian = fleet.serve(&[]);
    let approve = |skill: &str, flags: &[&str]| {
        guardian.operate(&[&["approve", skill, "--yes"], flags].concat()).ok();
        guardian.report(&["skills"])[0]["terms"].take()
    };
    let chosen = approve(&skill, &["--level=unverified", "--cap=fs.read(a)", "--composes=b"]);
    for skill in [&skill, &format!("tidy@{}", fleet.digest(&skill))] {
        assert_eq!(approve(skill, &[]), chosen);
    }
    assert_eq!(approve(&skill, &["--level=declared"])["level"], "declared");
}

fn a_new_version_keeps_the_fleets_terms_and_refusals(fleet: Fleet) {
    fleet.write(fleet.config().join("config.toml"), "clearance = 'internal'");
    let guardian = fleet.serve(&[]);
    let (skill, one) = (fleet.skill("s", &[]), "net.egress(one.invalid)");
    let edit = |hosts: &[&str]| {
        let lines = hosts.iter().map(|host| format!("curl https://{host}.invalid/\n"));
        fleet.write(format!("{skill}/r.sh"), String::from_iter(lines));
    };
    let approve = |named: &str, flags: &[&str]| {
        guardian.operate(&[&["approve", named, "--yes"], flags].concat()).ok();
        let (all, digest) = (guardian.report(&["skills"]), fleet.digest(&skill));
        let terms =
            &all.as_array().unwrap().iter().find(|it| it["digest"] == digest).unwrap()["terms"];
        assert_eq!((&terms["level"], &terms["composes"]), (&json!("unverified"), &json!(["b"])));
        terms["caps"].clone()
    };
    edit(&["one", "two"]);
    approve(&skill, &["--level=unverified", "--label=internal", "--cap", one, "--composes=b"]);
    edit(&["one"]);
    assert_eq!(approve(&format!("s@{}", fleet.digest(&skill)), &[]), json!([one]));
    edit(&["one", "one"]);
    assert_eq!(approve(&skill, &[]), json!([one]));
    edit(&["two", "one", "three"]);
    assert_eq!(approve(&skill, &[]), json!([one, "net.egress(three.invalid)"]));
    guardian.operate(&["revoke", &skill]).ok();
    edit(&["two", "one"]);
    assert_eq!(approve(&skill, &[]), json!([one]));
    edit(&[]);
    guardian
        .operate(&["approve", &skill, "--yes", "--level=declared"])
        .ok()
        .says("follows   s@sha256:")
        .says("before: level unverified, label internal");
}

fn an_allowed_part_shares_the_fate_of_its_request(fleet: Fleet) {
    let (fleet, (machine, skill)) = (fleet.with_operator(), machine());
    let guardian = fleet.serve(&[]);
    machine.sh("cd out; seq 999 | xargs touch");
    let mut child = start(&machine, &guardian, &skill, "rm out/* notes");
    let first = open_question(&guardian);
    guardian.operate(&["pending"]).says("part 1 of 2");
    guardian.operate(&["answer", &first, "allow"]).ok().says("part 1 of 2");
    open_question(&guardian);
    guardian.operate(&["pending"]).says("part 2 of 2");
    guardian.operate(&["history"]).ok().omits("not carried out");
    child.kill().unwrap();
    child.wait().unwrap();
    eventually(|| {
        guardian
            .operate(&["history"])
            .stdout
            .contains("not carried out: part 2 of 2 was not allowed")
    });
    assert!(machine.exists("notes") && machine.exists("out/a"));
}

fn an_approval_that_ends_in_a_conflict_says_so(fleet: Fleet) {
    let (fleet, (machine, skill)) = (fleet.with_operator(), machine());
    let guardian = fleet.serve(&[]);
    let token = format!("ghp_{}", "a1".repeat(18));
    let script = format!("rm notes; ln -s https://u:pw12345@h.test/{token} out/link");
    let child = start(&machine, &guardian, &skill, &script);
    let question = open_question(&guardian);
    // This is the stored question.
    guardian.operate(&["pending", "--json"]).says("h.test").omits("pw12345").omits(&token);
    machine.write("notes", "mine");
    guardian.operate(&["answer", &question, "allow"]).exits(1).says("but not carried out");
    Run::from(child.wait_with_output().unwrap()).fails();
    guardian.operate(&["history"]).ok().says("not carried out");
    assert_eq!(machine.read("notes"), "mine");
}

#[test]
fn a_command_that_was_given_up_opens_no_question() {
    let (fleet, (machine, skill)) = (Fleet::sqlite().with_operator(), machine());
    let guardian = fleet.serve(&[]);
    let mut child = start(&machine, &guardian, &skill, "rm notes; echo gone; sleep 60");
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 5]).unwrap();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    Run::from(child.wait_with_output().unwrap()).fails().omits("waiting");
    let chain = guardian.report(&["chain", &joined(&machine)]);
    assert!(chain.as_array().unwrap().iter().all(|step| step["decision"] != "ask"), "{chain}");
    assert!(machine.exists("notes"));
}

#[test]
fn a_running_session_follows_its_secret_through_a_rotation() {
    let (fleet, (machine, skill)) = (Fleet::sqlite().with_operator(), machine());
    let guardian = fleet.serve(&[]);
    let child = start(&machine, &guardian, &skill, "rm notes");
    let question = open_question(&guardian);
    fleet.run(&["fleet", "key", &fleet.secret_file(), "--rotate"]).ok();
    let new = Agent {
        secret: fleet.read(fleet.secret_file()).trim().into(),
        ..Agent::new(guardian.port)
    };
    eventually(|| new.say().0["error"]["code"] != -32004);
    fs::copy(fleet.secret_file(), machine.secret_file()).unwrap();
    fs::remove_file(fleet.secret_file() + ".previous").unwrap();
    eventually(|| Agent::new(guardian.port).say().0["error"]["code"] == -32004);
    guardian.operate(&["answer", &question, "allow"]).ok();
    Run::from(child.wait_with_output().unwrap()).ok();
}

/// A Guardian that allows everything, but `spoils` its answers to tool calls.
fn impostor(spoil: fn(&Agent, Value) -> Option<Value>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let request: Value =
                serde_json::from_slice(&read_message(&mut BufReader::new(&stream)).unwrap().1)
                    .unwrap();
            let params = &request["params"];
            let agent = Agent {
                session: params["metadata"]["session_id"].as_str().unwrap().into(),
                ..Agent::new(0)
            };
            let response = json!({ "jsonrpc": "2.0", "id": request["id"], "result": {
                "decision": "allow",
                "request_id": params["request_id"],
                "negotiated_version": "0.1.0",
                "methods_evaluated": params["payload"]["methods_implemented"],
            } });
            let answer = if request["method"] == "steps/toolCallRequest" { spoil } else { seal };
            let Some(body) = answer(&agent, response).map(|it| it.to_string()) else { continue };
            write!(
                stream,
                "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
            .unwrap();
        }
    });
    url
}

fn seal(agent: &Agent, mut response: Value) -> Option<Value> {
    response["result"]["signature"] = agent.signature(&response);
    Some(response)
}

#[test]
fn only_a_signed_allow_for_this_request_lets_a_command_run() {
    fn with(mut response: Value, path: &str, value: &str) -> Value {
        *response.pointer_mut(path).unwrap() = value.into();
        response
    }
    let (machine, skill) = machine();
    let run = |spoil| exec(&machine, &impostor(spoil), &skill, "echo it''ran");
    run(seal).ok().says("itran");
    run(|_, it| Some(it)).fails().says("not signed").omits("itran");
    run(|agent, it| seal(&Agent { secret: vec![1; 32], ..agent.clone() }, it))
        .fails()
        .says("not signed")
        .omits("itran");
    run(|agent, it| seal(agent, with(it, "/result/request_id", "earlier")))
        .fails()
        .says("another request")
        .omits("itran");
    run(|agent, it| seal(agent, with(it, "/result/decision", "modify")))
        .fails()
        .says("no `allow`")
        .omits("itran");
    run(|agent, it| seal(agent, with(it, "/result/decision", "ask")))
        .fails()
        .says("no `allow`")
        .omits("itran");
    run(|_, _| Some(json!({ "error": { "code": -32603 } })))
        .fails()
        .says("the error")
        .omits("itran");
    run(|_, _| None).fails().says("does not answer").omits("itran");
}

#[test]
fn a_guardian_that_a_policy_file_names_is_obeyed() {
    let (fleet, machine) = (Fleet::sqlite(), World::new());
    fleet.policy("[[rule]]\neffect = 'deny'\ncapability = 'tool.invoke(host:touch)'\n");
    let guardian = fleet.serve(&[]);
    machine.write(machine.config().join("guardian.key"), fleet.read(fleet.secret_file()));
    let allow = "[[rule]]\neffect = 'allow'\ncapability = 'tool.invoke(host:touch)'\n";
    let policy =
        machine.write("../team.toml", format!("{allow}[guardian]\nurl = '{}'\n", guardian.url));
    machine
        .run(&["exec", "--policy", policy.to_str().unwrap(), "--host", "--", "touch", "a"])
        .exits(77);
    assert!(!machine.exists("a"));
}
