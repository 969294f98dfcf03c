//! The webhook broker, against a service of the test's own.

use std::sync::{Arc, Barrier};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    World, publish,
    server::{Server, WEBHOOK_SECRET as SECRET},
    token,
};

#[test]
fn only_a_signed_approval_of_this_very_request_approves() {
    let w = World::new();
    let first = std::sync::OnceLock::new();
    let server = Server::start(move |request, _| {
        let question: Value = serde_json::from_str(&request.body).unwrap();
        let ruling =
            |id: &Value, decision| json!({"requestId": id, "decision": decision}).to_string();
        let signed = |secret, body| request.signed_answer(secret, body);
        let (id, yes) = (&question["requestId"], ruling(&question["requestId"], "approve"));
        match question["calls"][0]["target"].as_str().unwrap() {
            "yes" => first.get_or_init(|| signed(SECRET, yes)).clone(),
            "replayed" => first.get().unwrap().clone(),
            "no" => signed(SECRET, ruling(id, "deny")),
            "unsigned" => (200, String::new(), yes),
            "wrong-key" => signed(b"another", yes),
            "wrong-id" => signed(SECRET, ruling(&json!("other"), "approve")),
            "unclear" => signed(SECRET, ruling(id, "Approve")),
            "echoed" => signed(SECRET, request.body.clone()),
            "failing" => (500, signed(SECRET, yes.clone()).1, yes),
            "moved" => (307, "Location: /elsewhere\r\n".into(), String::new()),
            _ => (0, String::new(), String::new()),
        }
    });
    w.run(&["dispatch", "--broker=webhook"]).exits(2).says("[webhook]");
    w.configure("hook", &format!("whsec_{}\r\n", BASE64_STANDARD.encode(SECRET)));
    w.configure(
        "config.toml",
        &format!(
            "[webhook]\nurl = '{}'\nsecret_file = 'hook'\ntimeout_seconds = 4\n",
            server.url()
        ),
    );

    let mut lines = w.dispatch(&["--broker=webhook"]);
    lines.expect(publish("yes", &token()), "approved", "");
    let refusals = [
        "replayed",
        "no",
        "unsigned",
        "wrong-key",
        "wrong-id",
        "unclear",
        "echoed",
        "failing",
        "moved",
        "silent",
    ];
    refusals
        .iter()
        .for_each(|case| drop(lines.expect(publish(case, ""), "refused", "the webhook")));
    assert_eq!(lines.end(), 0);
    let seen = server.seen();
    assert_eq!(seen.len(), 1 + refusals.len());
    assert!(seen.iter().all(|it| it.headers["webhook-signature"] == it.sign(SECRET, &it.body)));
    assert!(!seen[0].body.contains(&token()) && w.log().contains(&seen[0].headers["webhook-id"]));
}

#[test]
fn an_approval_that_comes_after_its_call_was_cancelled_does_nothing() {
    let (w, turns) = (World::new(), Arc::new(Barrier::new(2)));
    let theirs = Arc::clone(&turns);
    let server = Server::start(move |request, _| {
        let question: Value = serde_json::from_str(&request.body).unwrap();
        theirs.wait();
        theirs.wait();
        let yes = json!({"requestId": question["requestId"], "decision": "approve"});
        request.signed_answer(SECRET, yes.to_string())
    });
    w.configure("hook", &format!("whsec_{}", BASE64_STANDARD.encode(SECRET)));
    w.configure(
        "config.toml",
        &format!("[webhook]\nurl = '{}'\nsecret_file = 'hook'\n", server.url()),
    );
    w.write("kept", "text");
    let mut agent = w.agent_of(w.command(&["mcp", "--broker=webhook"]));
    let call = agent.start("rm kept");
    turns.wait();
    agent.cancel(call);
    // Messages are read in order, so the cancellation has arrived.
    agent.call("no_such_tool", json!({}));
    turns.wait();
    agent.exec("true").says("no longer waits");
    assert!(w.exists("kept"));
}
