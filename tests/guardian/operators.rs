//! Approving, revoking and asking, from the command line.

use std::fs;

use serde_json::{Value, json};
use skillrein_core::model::Hash;

use crate::{
    agent::{Http, made_up, uuid},
    fleet::{Fleet, Guardian},
    skills::HARMFUL,
    support::{World, server::Server},
};

on_both_databases!(
    an_operator_elsewhere_approves_finds_and_revokes,
    an_order_needs_an_operators_key_and_works_once,
    an_upload_holds_only_what_its_digest_covers_and_approves_nothing,
    pruning_takes_only_silent_sessions,
);

fn an_operator_elsewhere_approves_finds_and_revokes(fleet: Fleet) {
    let (laptop, listed) = (World::new(), fleet.write("operators", "# The security team\r\n"));
    let guardian = fleet.serve(&["--profile", "enclaved", "--operator", listed.to_str().unwrap()]);
    laptop.write(
        laptop.config().join("policy.toml"),
        format!("[guardian]\nurl = '{}'", guardian.url),
    );
    let operate = |args: &[&str]| laptop.run(&[&["fleet"], args].concat());
    let dir = laptop.skill("pdf", &[("run.sh", "ls\n")]);
    let digest = fleet.digest(&dir);

    let key = operate(&["approve", &dir, "--yes"]).exits(1).says("--operator").stderr;
    fs::write(&listed, key.lines().find(|it| it.contains("ssh-ed25519")).unwrap()).unwrap();
    operate(&["approve", &dir, "--yes", "--cap", "tool.invoke(host:git)"]).exits(2);
    operate(&["approve", &laptop.skill("bad", &[("SKILL.md", HARMFUL)]), "--yes"])
        .exits(1)
        .says("deny finding");
    let approved =
        operate(&["approve", &dir, "--yes", "--cap", "fs.write.irrev(out)"]).ok().says(&digest);
    let wide = approved.stdout.lines().last().unwrap().trim();

    let loaded = guardian.agent().using("pdf", &digest);
    let other = guardian.other_client("build-7").using("pdf", wide);
    let gone = guardian.agent().using("pdf", &digest);
    gone.send("steps/sessionEnd", json!({ "reason": "completed" })).allowed();
    let idle = guardian.agent();
    idle.register("pdf", &digest, json!({})).allowed();
    for skill in [&digest, wide, "pdf"] {
        let found = operate(&["where", skill]).ok().says(&loaded.session).says("build-7");
        found.omits(&gone.session).omits(&idle.session);
    }
    operate(&["where", &digest, "--all"]).ok().says(&gone.session).says(&idle.session);
    operate(&["where", &made_up(1)]).ok().says("no such session");
    operate(&["where", &digest[..19]]).exits(2).says("in full");
    operate(&["sessions"]).ok().says(&idle.session).omits(&gone.session);
    operate(&["skills"]).ok().says("approved");

    loaded.delete("out/a").allowed();
    operate(&["revoke", &digest, "--reason", "phones home"]).ok().says("loaded in 2 sessions");
    loaded.delete("out/a").denied("skill_revoked");
    other.delete("out/a").denied("skill_revoked");
    idle.load(&["pdf"], &digest).denied("skill_revoked");
    operate(&["approve", &dir, "--yes"]).exits(1).says("is revoked");
    operate(&["history"]).ok().says("approve").says("phones home").omits("where");
    assert!(
        laptop.records(&["operator"]).iter().any(|it| it["order"]["revoke"]["digest"] == digest)
    );

    fs::write(&listed, "").unwrap();
    operate(&["skills"]).exits(1).says("not signed by an operator");
}

/// Signed by OpenSSH, as an operator without skillrein would.
fn signed(fleet: &Fleet, namespace: &str, document: &Value) -> Value {
    fleet.write("order", document.to_string());
    let key = fleet.config().join("operator_ed25519");
    let signature =
        fleet.sh(&format!("ssh-keygen -q -Y sign -n {namespace} -f {} <order", key.display()));
    json!({ "document": document.to_string(), "signature": signature })
}

fn submit(guardian: &Guardian<'_>, order: &Value) -> u16 {
    Http::to(guardian.port).unwrap().send("POST /admin", order.to_string().as_bytes()).unwrap().0
}

fn an_order_needs_an_operators_key_and_works_once(fleet: Fleet) {
    let fleet = fleet.with_operator();
    let [guardian, replica] = [(); 2].map(|()| fleet.serve(&[]));
    let agent = guardian.agent().using("a", &made_up(1));
    let id = serde_json::from_str::<Value>(&guardian.get("/admin").1).unwrap()["guardian"].take();
    let order = json!({ "revoke": { "digest": made_up(1) } });
    let document = json!({ "format": 1, "guardian": id, "id": uuid(), "time": jiff::Timestamp::now(), "order": order });
    let altered = |member: &str, value: &str| {
        let mut document = document.clone();
        document[member] = value.into();
        signed(&fleet, "skillrein-fleet-order", &document)
    };

    let by_agent = json!({ "document": document.to_string(), "signature": agent.signature(&document)["value"] });
    assert_eq!(submit(&guardian, &by_agent), 401);
    assert_eq!(submit(&guardian, &agent.request("admin/revoke", order.clone())), 401);
    agent.send("admin/revoke", order).refused(-32601);
    guardian
        .operate(&["revoke", &made_up(1), "--key", &fleet.secret_file()])
        .exits(2)
        .says("not a usable key");
    assert_eq!(submit(&guardian, &signed(&fleet, "git", &document)), 401);
    assert_eq!(submit(&guardian, &altered("guardian", "another")), 409);
    assert_eq!(submit(&guardian, &altered("time", "2020-01-01T00:00:00Z")), 409);
    let mut newer = document.clone();
    newer["format"] = 2.into();
    let newer = signed(&fleet, "skillrein-fleet-order", &newer).to_string();
    let (status, body) =
        Http::to(guardian.port).unwrap().send("POST /admin", newer.as_bytes()).unwrap();
    assert!(status == 400 && String::from_utf8_lossy(&body).contains("order format 2"), "{status}");
    agent.load(&["a"], &made_up(1)).allowed();

    let genuine = signed(&fleet, "skillrein-fleet-order", &document);
    assert_eq!((submit(&guardian, &genuine), submit(&replica, &genuine)), (200, 409));
    agent.load(&["a"], &made_up(1)).denied("skill_revoked");
}

fn an_upload_holds_only_what_its_digest_covers_and_approves_nothing(fleet: Fleet) {
    let fleet = fleet.with_operator();
    let guardian = fleet.serve(&["--profile", "enclaved"]);
    // Only one of the two large files is within the limit.
    let large = ["a\n", "b\n"].map(|line| line.repeat(1_100_000));
    let key = ("api.py", "API_KEY = 'kept-here-12345'");
    let dir =
        fleet.skill("pdf", &[("a.csv", &large[0]), ("b.csv", &large[1]), (".env", "A=1"), key]);
    let digest = fleet.digest(&dir);
    for _ in 0..2 {
        let sent = guardian.report(&["upload", &dir]);
        assert_eq!(sent, json!({ "name": "pdf", "digest": digest, "files": 5, "texts": 3 }));
    }
    guardian.operate(&["skills"]).ok().says(&digest);
    guardian.agent().register("pdf", &digest, json!({})).denied("skill_not_approved");

    let id = serde_json::from_str::<Value>(&guardian.get("/admin").1).unwrap()["guardian"].take();
    let upload = |path: &str, text: &str| {
        let (listing, twin) =
            (json!({ path: format!("f {}", Hash::of("abc")) }), format!("sha512:{:0128}", 1));
        let upload = json!({ "name": "x", "listing": listing, "twin": twin, "findings": [], "texts": [text] });
        let document = json!({ "format": 1, "guardian": id, "id": uuid(), "time": jiff::Timestamp::now(), "order": { "upload": upload } });
        submit(&guardian, &signed(&fleet, "skillrein-fleet-order", &document))
    };
    assert_eq!(
        [upload("a", "YWJj"), upload("a", "YWJk"), upload("a\x0000b", "YWJj")],
        [200, 400, 400]
    );
}

fn pruning_takes_only_silent_sessions(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let old = guardian.agent().using("a", &made_up(1));
    let age = "- 259200000000";
    fleet.sql(&format!(
        "UPDATE heads SET last = last {age}; UPDATE steps SET id = id {age}; \
         UPDATE steps SET earlier = earlier {age} WHERE earlier > 0"
    ));
    let recent = guardian.agent().using("a", &made_up(1));
    guardian.operate(&["prune", "--older-than", "4"]).ok().says("deleted 0 sessions");
    guardian.operate(&["prune", "--older-than", "2"]).ok().says("deleted 1 session");
    guardian.operate(&["chain", &old.session]).exits(1).says("no session");
    guardian.operate(&["chain", &recent.session]).ok().says("verifies: 2 steps");
    // This fails unless exactly the recent session's handshake and two steps are left.
    fleet.sql(
        "UPDATE guardian SET registry = (SELECT 0 FROM steps GROUP BY nonce HAVING count(*) = 3)",
    );
}

#[test]
fn over_plain_http_only_an_answer_that_the_known_key_signed_for_this_order_counts() {
    let fleet = Fleet::sqlite().with_operator();
    let guardian = fleet.serve(&[]);
    let identity: Value = serde_json::from_str(&guardian.get("/admin").1).unwrap();
    let impostor = |identity: Value| {
        let forged = json!({ "result": [] });
        Server::start(move |request, _| {
            let body = if request.line.starts_with("GET") { &identity } else { &forged };
            (200, format!("skillrein-signature: {}\r\n", "00".repeat(64)), body.to_string())
        })
    };
    let ask =
        |server: &Server| fleet.run(&["fleet", "skills", "--guardian", &server.url()]).exits(1);
    ask(&impostor(json!({ "guardian": identity["guardian"] }))).says("does not sign its answers");
    ask(&impostor(identity.clone())).says("does not have the Guardian's signature");

    let mut elsewhere = identity.clone();
    elsewhere["guardian"] = "another".into();
    let server = impostor(elsewhere);
    ask(&server).says("the id that");
    assert_eq!(server.seen().len(), 1);

    let other_key = fs::read_to_string(fleet.keygen("other") + ".pub").unwrap();
    let server = impostor(json!({ "guardian": identity["guardian"], "key": other_key }));
    let known = fleet.config().join(format!("guardians/127.0.0.1:{}.pub", server.port));
    fleet.write(known, identity["key"].as_str().unwrap());
    ask(&server).says("which you do not trust");
    assert_eq!(server.seen().len(), 1);
}
