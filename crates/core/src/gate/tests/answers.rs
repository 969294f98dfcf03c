//! What the gate remembers, counts and logs.

use serde_json::json;

use super::*;

fn stranger() -> Table {
    table(Profile::Open, &[(Level::Unverified, &[])], &[])
}

#[test]
fn answers_last_until_a_stranger_joins() {
    let also = vec!["fs.write.irrev(a)".parse().unwrap()];
    let mut rig = Rig::new(
        stranger(),
        Answer::Approve { reason: String::new(), also, repeats: true, allows_project: false },
    );
    let (git, host) = (on_host("git"), reach("a.test:1"));
    for (call, command, asked) in [
        (&git, "push", 1),
        (&git, "push", 0),
        (&git, "pull", 1),
        (&host, "", 1),
        (&write("a"), "", 0),
    ] {
        assert_eq!(
            (rig.decide(call, command).is_ok(), rig.asked.take()),
            (true, asked),
            "{call} {command}"
        );
    }
    rig.gate.forget_refusals();
    rig.gate.change_table(stranger());
    assert!(rig.gate.would_approve(&host) && rig.gate.would_approve(&write("a")));
    rig.gate.change_table(table(
        Profile::Open,
        &[(Level::Unverified, &[]), (Level::Unverified, &[])],
        &[],
    ));
    assert!(!rig.gate.would_approve(&host) && !rig.gate.would_approve(&write("a")));
}

#[test]
fn a_refused_host_is_asked_about_again_by_the_next_command() {
    let (mut rig, host) = (Rig::refusing(stranger()), [reach("a.test:1")]);
    assert!(!rig.approves(&host[0]) && !rig.gate.would_ask(&host));
    rig.gate.forget_refusals();
    assert!(rig.gate.would_ask(&host));
}

#[test]
fn a_program_is_asked_about_every_connection() {
    let mut rig = Rig::refusing(stranger());
    let broker = Scripted(Answer::once("yes".into()), rig.asked.clone());
    rig.gate = Gate::with_table(stranger(), BrokerChoice::Webhook, Box::new(broker));
    assert!(rig.approves(&reach("a.test:1")) && rig.approves(&reach("a.test:1")));
    assert_eq!(rig.asked.get(), 2);
}

#[test]
fn each_request_is_counted_and_has_its_whole_lifecycle() {
    let mut rig =
        Rig::refusing(table(Profile::Open, &[(Level::Declared, &["fs.write.irrev(a)"])], &[]));
    rig.decide(&read("a"), "").unwrap().failed(&mut rig.log, "gone").unwrap();
    for _ in 0..2 {
        rig.decide(&write("a"), "").unwrap().redeem().1.executed(&mut rig.log, None).unwrap();
    }
    let calls = vec![read("a"), write("b")];
    let outcome = rig.gate.decide(Proposal::delegate(calls, &Cause::default()), &mut rig.log);
    let Ok(Outcome::Refused(refused)) = outcome else { panic!("approved") };
    assert_eq!(
        (refused.is_vetoed, &*refused.calls),
        (false, &[(write("b"), "fs.write.irrev(/h/w/b)".to_owned())][..])
    );
    let Tally { asked, spared, refused } = rig.gate.tally();
    assert_eq!((asked, spared, refused), (1, 2, 1));

    let records = rig.records();
    let types = [0, 1, 2, 3, 4, 5, 9].map(|at| records[at]["type"].as_str().unwrap());
    assert_eq!(
        types.join(" "),
        "reversible.request reversible.decision reversible.error irreversible.request \
         irreversible.decision irreversible.executed irreversible.request"
    );
    assert_eq!(
        [1, 4, 10].map(|at| records[at]["broker"].clone()),
        ["gate", "manifest", "scripted"]
    );
    assert_eq!((&records[3]["target"], &records[3]["command"]), (&json!("/h/w/a"), &json!("")));
    assert_eq!(records[3]["requestId"], records[5]["requestId"]);
}

#[test]
fn a_grant_carries_its_effects_and_brokers_are_named() {
    let mut rig = Rig::refusing(stranger());
    let effect = |path: &str| vec![Effect::new(std::path::Path::new(path).into(), None, None)];
    let (mut gate, cause) = (Gate::for_operator("/h/w".as_ref(), "undo"), Cause::default());
    let changes = effect("a").into_iter().map(|effect| (effect, Guard::Asked));
    let proposal = Proposal::commit(changes, gate.table(), &cause);
    let Ok(Outcome::Approved(grant)) = gate.decide(proposal, &mut rig.log) else {
        panic!("refused")
    };
    let decision = rig.records().pop().unwrap();
    assert_eq!([&decision["broker"], &decision["reason"]], ["operator", "undo"]);
    let (Commit, request) = grant.redeem();
    assert_eq!(**request.effects(), effect("a"));
    assert_eq!(**request.with_observed(effect("b")).effects(), effect("b"));
    for choice in [BrokerChoice::DenyAll, BrokerChoice::Policy] {
        rig.gate = Gate::with_table(stranger(), choice, Box::new(NoOne(choice)));
        assert_eq!(
            rig.decide(&write("a"), "").unwrap_err().reason.contains("deny-all"),
            choice == BrokerChoice::DenyAll
        );
        assert_eq!(rig.gate.tally().asked, 0);
        assert_eq!(rig.records().pop().unwrap()["broker"], choice.to_string());
    }
    assert_eq!(BrokerChoice::DenyAll.to_string(), "deny-all");
}

#[test]
fn a_program_is_asked_about_the_open_calls_only() {
    let (rig, calls) =
        (Rig::refusing(stranger()), [read("a"), Call { guard: Guard::Protected, ..write("b") }]);
    let (id, cause) = (rig.log.new_request(), Cause::default());
    let question = Question {
        id: &id,
        table: rig.gate.table(),
        calls: &calls,
        effects: &[],
        open: &[1],
        diff: None,
        cause: &cause,
    };
    let json = question.to_json();
    assert_eq!(
        json["calls"],
        json!([{"op": "fs.write.irrev", "target": "/h/w/b", "guarded": true, "effect": null}])
    );
    assert_eq!(json["skills"], json!([{"name": "skill", "level": "unverified"}]));
}
