//! `serve --broker webhook`, against a service of the test's own.

use std::sync::{Mutex, mpsc};

use serde_json::{Value, json};

use crate::{
    agent::{made_up, tool_call},
    fleet::Fleet,
    support::server::{Request, Server, WEBHOOK_SECRET},
};

fn configure(fleet: &Fleet, server: &Server) {
    fleet.write(fleet.config().join("hook"), WEBHOOK_SECRET);
    let settings = format!("[webhook]\nurl = '{}'\nsecret_file = 'hook'\n", server.url());
    fleet.write(fleet.config().join("config.toml"), settings);
}

fn ruling(request: &Request, secret: &[u8], decision: &str) -> (u16, String, String) {
    let body = json!({"requestId": request.headers["webhook-id"], "decision": decision});
    request.signed_answer(secret, body.to_string())
}

#[test]
fn what_no_approval_grants_is_put_to_the_webhook_and_enters_the_chain_once() {
    let fleet = Fleet::sqlite();
    let serve = ["serve", "--stdio", "--broker=webhook", "--secret-file", &fleet.secret_file()];
    fleet.run(&serve).exits(2).says("[webhook]");
    let server = Server::start(|request, _| {
        let question: Value = serde_json::from_str(&request.body).unwrap();
        match question["calls"][0]["target"].as_str().unwrap() {
            "/work/yes" => ruling(request, WEBHOOK_SECRET, "approve"),
            "/work/forged" => ruling(request, b"another", "approve"),
            _ => ruling(request, WEBHOOK_SECRET, "deny"),
        }
    });
    configure(&fleet, &server);
    fleet.policy("[[rule]]\neffect = 'deny'\ncapability = 'fs.write.irrev(never)'\n");
    let digest = fleet.approved("pdf", &["fs.write.irrev(out/**)"]);
    let guardian = fleet.serve(&["--broker=webhook"]);
    let agent = guardian.agent();
    agent.send("steps/sessionStart", json!({"platform_context": {"cwd": "/work"}})).allowed();
    let agent = agent.using("pdf", &digest);

    agent.delete("out/a").allowed().noting("granted");
    agent.delete("never").denied("gate_denied");
    let call = tool_call("delete_file", "filesystem.delete", json!({"path": "yes"}));
    let request = agent.request("steps/toolCallRequest", call);
    agent.post(&request).allowed().noting("approved_by_webhook");
    agent.post(&request).refused(-32005);
    agent.delete("no").denied("refused_by_webhook");
    agent.delete("forged").denied("refused_by_webhook");

    let seen = server.seen();
    assert_eq!(seen.len(), 3);
    assert_eq!(seen[0].headers["webhook-signature"], seen[0].sign(WEBHOOK_SECRET, &seen[0].body));
    let question: Value = serde_json::from_str(&seen[0].body).unwrap();
    assert_eq!(question["skills"], json!([{"name": "pdf", "level": "declared"}]));
    assert_eq!(question["client"]["session"], agent.session);
    assert_eq!(guardian.report(&["chain", &agent.session]).as_array().unwrap().len(), 8);
}

#[test]
fn a_waiting_webhook_holds_up_nothing_and_its_ruling_does_not_outlive_its_question() {
    let ((asked, is_asked), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
    let (fleet, may_go_on) = (Fleet::sqlite(), Mutex::new(may_go_on));
    let server = Server::start(move |request, _| {
        asked.send(()).unwrap();
        let () = may_go_on.lock().unwrap().recv().unwrap();
        ruling(request, WEBHOOK_SECRET, "approve")
    });
    configure(&fleet, &server);
    let granting = fleet.approved("pdf", &["fs.write.irrev(notes)"]);
    let guardian = fleet.serve(&["--broker=webhook"]);
    for (name, digest) in [("stranger", made_up(1)), ("pdf", granting)] {
        let agent = guardian.agent();
        agent.send("steps/sessionStart", json!({"platform_context": {"cwd": "/work"}})).allowed();
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| agent.delete("notes"));
            is_asked.recv().unwrap();
            agent.at(guardian.port).using(name, &digest);
            go_on.send(()).unwrap();
            waiting.join().unwrap().denied("not_granted");
        });
    }
}
