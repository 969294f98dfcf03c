//! The `acs-core` profile.

use std::fs;

use base64::{Engine as _, engine::general_purpose::STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::{
    agent::{Agent, hello, message, uuid},
    fleet::{Fleet, eventually},
};

on_both_databases!(
    the_handshake_negotiates_and_binds_the_session,
    unsigned_forged_stale_and_replayed_envelopes_are_refused,
    the_chain_and_the_replay_window_outlive_the_process,
    a_batch_is_answered_in_order,
    an_internal_fault_is_a_signed_deny,
);

fn the_handshake_negotiates_and_binds_the_session(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = Agent::new(guardian.port);
    let offering = |member: &str, value: Value| {
        let mut payload = hello();
        payload[member] = value;
        agent.send("handshake/hello", payload)
    };
    assert_eq!(agent.say().refused(-32003)["method"], "steps/userMessage");
    let refusal = offering("acs_versions_supported", json!(["0.2.0", "1.1.0"])).refused(-32001);
    assert_eq!(refusal["supported_versions"], json!(["0.1.0"]));
    offering("transports_supported", json!(["stdio"])).refused(-32000);
    offering("provenance_producer", json!("some")).refused(-32602);

    let methods = json!(["steps/userMessage", "steps/invented", "protocols/A2A/send"]);
    let terms = offering("methods_implemented", methods.clone()).0["result"].take();
    assert_eq!(terms["methods_evaluated"], json!(["steps/userMessage"]));
    assert_eq!(terms["on_decision_failure"], "deny");
    assert_eq!(terms["profiles_accepted"], json!(["acs-core"]));
    assert_eq!(offering("methods_implemented", methods).0["result"], terms);
    agent.send("handshake/hello", hello()).refused(-32000);

    agent.say().allowed();
    agent.send("steps/sessionStart", json!({})).refused(-32003);
    agent.send("steps/invented", json!({})).refused(-32601);
    agent.send("steps/userMessage", json!({})).refused(-32602);
    let mut later = agent.unsigned("steps/userMessage", message());
    later["params"]["acs_version"] = "0.2.0".into();
    agent.post(&agent.sign(later)).refused(-32001);

    let intruder = Agent { session: agent.session.clone(), ..guardian.other_client("other") };
    assert_eq!(intruder.say().denied("key_not_bound").head(), None);
    intruder.send("handshake/hello", hello()).refused(-32000);
    let mut renamed = agent.unsigned("steps/userMessage", message());
    renamed["params"]["metadata"]["agent_id"] = "another".into();
    agent.post(&agent.sign(renamed)).denied("agent_not_bound");
}

fn unsigned_forged_stale_and_replayed_envelopes_are_refused(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent();
    let fresh = || agent.unsigned("steps/userMessage", message());
    let with = |member: &str, value: Value| {
        let mut request = fresh();
        request["params"][member] = value;
        agent.sign(request)
    };
    let edited = |path: &str, value: &str| {
        let mut request = agent.sign(fresh());
        *request.pointer_mut(path).unwrap() = value.into();
        request
    };
    for request in [
        fresh(),
        Agent { secret: vec![7; 32], ..agent.clone() }.sign(fresh()),
        Agent { key_id: "unknown".into(), ..agent.clone() }.sign(fresh()),
        Agent { session: uuid(), ..agent.clone() }.sign(fresh()),
        edited("/params/payload/content/0/value", "bye"),
        edited("/method", "steps/agentResponse"),
        edited("/id", "another"),
        edited("/params/signature/algorithm", "ECDSA-P256"),
        edited("/params/signature/value", ""),
    ] {
        let response = agent.try_post(&request).unwrap();
        assert_eq!(response["error"]["code"], -32004, "{request}");
        assert_eq!(response["error"].get("signature"), None);
    }

    let at =
        |seconds| with("timestamp", json!(Timestamp::now() + SignedDuration::from_secs(seconds)));
    assert_eq!(agent.post(&at(-302)).refused(-32006)["skew_window_ms"], 300_000);
    agent.post(&at(340)).refused(-32006);
    agent.post(&at(-260)).allowed();
    agent.post(&at(298)).allowed();

    let once = with("nonce", "sixteen letters!".into());
    agent.post(&once).allowed();
    agent.post(&once).refused(-32005);
    agent.post(&with("nonce", "sixteen letters!".into())).refused(-32005);
    let shouted = once["params"]["request_id"].as_str().unwrap().to_uppercase();
    agent.post(&with("request_id", shouted.into())).refused(-32005);
    let greeting = agent.request("handshake/hello", hello());
    agent.post(&greeting);
    agent.post(&greeting).refused(-32005);
    assert_eq!(guardian.report(&["chain", &agent.session]).as_array().unwrap().len(), 3);
}

fn the_chain_and_the_replay_window_outlive_the_process(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent();
    let first = agent.request("steps/sessionStart", json!({ "intent": { "raw": "tidy up" } }));
    let mut heads = vec![agent.post(&first).allowed().head().unwrap()];
    drop(guardian);

    let guardian = fleet.serve(&[]);
    let agent = agent.at(guardian.port);
    agent.post(&first).refused(-32005);
    let following = |head: &str| {
        let mut request = agent.unsigned("steps/userMessage", message());
        request["params"]["metadata"]["session_state"] = json!({ "chain_hash": head });
        agent.post(&agent.sign(request))
    };
    heads.extend(following(&heads[0]).allowed().head());
    assert_eq!(following(&heads[0]).refused(-32007)["chain_hash"], heads[1]);
    let other_intent = json!({ "intent": { "raw": "wipe it" } });
    heads.extend(agent.send("steps/sessionStart", other_intent).denied("intent_changed").head());
    let result = json!({ "tool": { "name": "t" }, "exit_status": "success", "outputs": [], "request_id_ref": uuid() });
    heads
        .extend(agent.send("steps/toolCallResult", result).noting("unresolved_request_ref").head());
    heads.extend(agent.send("steps/sessionEnd", json!({ "reason": "completed" })).allowed().head());
    assert_eq!(agent.say().denied("session_ended").head(), None);

    let chain = guardian.report(&["chain", &agent.session]);
    let stored =
        chain.as_array().unwrap().iter().map(|it| it["entry"]["entry_hash"].as_str().unwrap());
    assert_eq!(Vec::from_iter(stored), heads);
    assert_eq!(chain[0]["entry"]["step_id"], first["params"]["request_id"]);
    fleet.sql("UPDATE steps SET method = 'steps/turnEnd' WHERE entry = 2");
    guardian.operate(&["chain", &agent.session]).exits(1).says("entry 2 was edited");
}

fn a_batch_is_answered_in_order(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = Agent::new(guardian.port);
    let step = agent.request("steps/userMessage", message());
    let ping = agent.unsigned("system/ping", json!({ "echo": "é" }));
    let batch = json!([
        agent.request("handshake/hello", hello()),
        step,
        step,
        7,
        ping,
        agent.request("system/ping", json!({}))
    ]);
    let answers = agent.try_post(&batch).unwrap();
    let answer = |n: usize| agent.verify(answers[n].clone());
    assert_eq!(answer(0).0["result"]["selected_transport"], "http");
    answer(1).allowed();
    answer(2).refused(-32005);
    answer(3).refused(-32600);
    let pong = &answers[4]["result"];
    assert_eq!((&pong["decision"], &pong["payload"]["echo"]), (&json!("allow"), &json!("é")));
    assert_eq!((pong.get("signature"), pong.get("chain_hash")), (None, None));
    answer(5).allowed();
}

fn an_internal_fault_is_a_signed_deny(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent();
    agent.say().allowed();
    fleet.sql("ALTER TABLE steps RENAME TO aside");
    let unheard = agent.request("steps/userMessage", message());
    assert_eq!(agent.post(&unheard).denied("internal_fault").head(), None);
    Agent::new(guardian.port).send("handshake/hello", hello()).refused(-32603);
    assert!(
        fs::read_to_string(&guardian.log).unwrap().contains("denying, because the database failed")
    );

    fleet.sql("ALTER TABLE aside RENAME TO steps");
    agent.say().allowed();
    assert_eq!(guardian.report(&["chain", &agent.session]).as_array().unwrap().len(), 2);
}

#[test]
fn a_secret_is_read_both_ways_and_rotates_within_a_session() {
    let fleet = Fleet::sqlite();
    let file = fleet.root.join("keys/laptop.key");
    let key =
        |flags: &[&str]| fleet.run(&[&["fleet", "key", file.to_str().unwrap()], flags].concat());
    let text = || fs::read_to_string(&file).unwrap().trim().to_owned();
    key(&[]).ok();
    key(&[]).exits(2).says("--rotate");
    let guardian = fleet.serve(&[]);
    let holding =
        |secret: Vec<u8>| Agent { key_id: "laptop".into(), secret, ..Agent::new(guardian.port) };
    holding(STANDARD.decode(text()).unwrap()).greeted().say().allowed();
    let old = holding(text().into()).greeted();

    key(&["--rotate"]).ok();
    key(&["--rotate"]).exits(2).says("still in use");
    let new = Agent { secret: text().into(), ..old.clone() };
    eventually(|| new.say().head().is_some());
    old.say().allowed();
    fs::remove_file(file.with_extension("key.previous")).unwrap();
    eventually(|| old.say().0["error"]["code"] == -32004);
    new.say().allowed();
    fs::remove_file(&file).unwrap();
    eventually(|| new.say().0["error"]["code"] == -32004);
    guardian.agent().say().allowed();
}

#[test]
fn serve_explains_what_it_cannot_start_with() {
    let fleet = Fleet::sqlite();
    let secret = fleet.secret_file();
    let serve = |flags: &[&str]| {
        fleet.run(&[&["serve", "--stdio", "--secret-file", &secret], flags].concat())
    };
    fleet.write("short", "hunter2\n");
    fleet.run(&["serve", "--stdio"]).exits(2).says("--secret-file");
    fleet
        .run(&["serve", "--stdio", "--secret-file", "short"])
        .exits(2)
        .says("32 bytes")
        .says("fleet key");
    serve(&["--database", "mysql://me:hunter2@db/x"]).exits(2).says("postgres://").omits("hunter2");
    serve(&["--database", "postgres://me:hunter2@db/x?sslmode=maybe"]).exits(2).omits("hunter2");
    let nowhere = format!("postgres://me:hunter2@/x?host={}", fleet.root.display());
    serve(&["--database", &nowhere]).exits(1).says("cannot reach").omits("hunter2");
    serve(&["--database", "short"]).fails().says("not a database");
    assert_eq!(fleet.read("short"), "hunter2\n");
    serve(&["--operator", "short"]).exits(2).says("short:1: not a public key");
    fleet.write("typo.toml", "[guardian]\norigins = ['users']\n");
    serve(&["--policy", "typo.toml"]).exits(2).says("typo.toml:2").says("user_input");

    serve(&[]).ok();
    assert!(fleet.exists(&fleet.database), "the default database is in the state folder");
    fleet.run(&["serve", "--help"]).ok().says("[default: 127.0.0.1:8787]");
}
