//! Labels, secrets, revocation and halting.

use std::cell::RefCell;

use super::*;
use crate::{
    base::format::Format,
    model::{Digest, Hash, Label, Manifest, Settings, SkillName},
    trust::{Signed, Trust},
};

fn label(text: &str) -> Label {
    text.parse().unwrap()
}

fn flow(sources: &[(&str, &str)], sinks: &[(&str, &str)]) -> Flow {
    let mark = |(cap, text): &(&str, &str)| (places().matcher(cap.parse().unwrap()), label(text));
    let source = |(matcher, label)| LabelledSource { matcher, label, is_operators: true };
    let (sources, sinks) =
        (sources.iter().map(mark).map(source).collect(), sinks.iter().map(mark).collect());
    Flow { clearance: label("confidential:hr"), sources, sinks }
}

const ALL: &[&str] =
    &["net.egress(*)", "publish(*)", "tool.invoke(*)", "fs.write.irrev(/)", "spawn.proc(*)"];

fn trusting(profile: Profile) -> Table {
    table(profile, &[(Level::Declared, ALL)], &[])
}

#[test]
fn the_label_rises_with_what_is_read_and_bounds_what_is_sent() {
    let sources = [
        ("fs.read(hr)", "internal:hr"),
        ("fs.read(board)", "secret"),
        ("tool.invoke(crm)", "confidential"),
    ];
    let sinks = [("net.egress(hr.test)", "internal:hr"), ("tool.invoke(crm)", "internal:hr")];
    let labelled = || trusting(Profile::Open).labelled(flow(&sources, &sinks));
    let mut rig = Rig::new(labelled(), Answer::once("yes".into()));
    assert!(!rig.approves(&read("board/a")) && !rig.approves(&write("board/a")));
    assert!(rig.approves(&read("plain")) && rig.approves(&reach("any.test:1")));
    assert_eq!(rig.gate.table().unreadable().count(), 2);

    assert!(rig.approves(&read("hr/a")) && rig.approves(&read("hr/b")));
    rig.gate.change_table(labelled());
    assert_eq!(rig.gate.table().label(), label("internal:hr"));
    assert_eq!(rig.gate.table().unreadable().count(), 1);
    assert!(!rig.approves(&reach("any.test:1")) && !rig.approves(&named(Kind::Publish, "#a")));
    assert!(rig.approves(&reach("hr.test:1")) && rig.approves(&named(Kind::SpawnProc, "sh")));

    assert!(rig.approves(&named(Kind::ToolInvoke, "crm")) && !rig.approves(&reach("hr.test:1")));
    let raised = rig.records().into_iter().filter(|record| record["type"] == "label.raised");
    assert_eq!((raised.count(), rig.asked.get()), (2, 0));
}

#[test]
fn enclaved_denies_what_has_no_label() {
    let denied = |profile, flow: &Flow| {
        let (table, skill) = (
            trusting(profile).labelled(flow.clone()),
            Call { guard: Guard::OfSkill, ..read("/s") },
        );
        [
            read("a"),
            read("b"),
            read("/etc/a"),
            named(Kind::ToolInvoke, "t"),
            named(Kind::SpawnProc, "sh"),
            skill,
        ]
        .map(|call| if table.forbidden(&call).is_some() { 'D' } else { '.' })
    };
    let shown = |profile, flow: &Flow| String::from_iter(denied(profile, flow));
    assert_eq!(shown(Profile::Open, &flow(&[], &[])), "......");
    assert_eq!(shown(Profile::Enclaved, &flow(&[], &[])), "..DD..");
    assert_eq!(shown(Profile::Enclaved, &flow(&[("tool.invoke(t)", "public")], &[])), "..D...");
    assert_eq!(shown(Profile::Enclaved, &flow(&[("fs.read(a)", "public")], &[])), ".DDDD.");
    let mut whole = flow(&[("fs.read(/)", "public")], &[]);
    assert_eq!(shown(Profile::Enclaved, &whole), "...D..");
    whole.sources[0].is_operators = false;
    assert_eq!(shown(Profile::Enclaved, &whole), "..DD..");
}

#[test]
fn no_grant_sends_a_secret_and_an_answer_covers_one_command() {
    let (host, token) = (reach("a.test:1"), format!("ghp_{}", "a1".repeat(18)));
    let mut rig = Rig::new(trusting(Profile::Open), Answer::once("yes".into()));
    let mut asks =
        |call: &Call, command: &str| (drop(rig.decide(call, command).unwrap()), rig.asked.take()).1;
    assert_eq!([asks(&host, "plain"), asks(&write("a"), &token)], [0, 0]);
    assert_eq!(
        [asks(&host, &token), asks(&host, &token), asks(&host, &format!("{token} b"))],
        [1, 0, 1]
    );
    let post = named(Kind::Publish, &token);
    assert_eq!([asks(&post, "plain"), asks(&post, "plain")], [1, 1]);
    assert!(!serde_json::json!(rig.records()).to_string().contains(&token));

    let mut rig = Rig::new(trusting(Profile::Enclaved), Answer::once("yes".into()));
    let refused = rig.decide(&post, "plain").unwrap_err();
    assert_eq!(refused.calls[0].1, "publish([redacted GitHub token])  [sends a secret]");
}

#[test]
fn a_revoked_skill_is_evicted_at_the_next_event_and_stays_so() {
    let digest = |name: &str| Digest(Hash::of(name));
    let skill = |name: &str| {
        let caps = vec![format!("fs.write.irrev({name})").parse().unwrap()];
        Active::approved(name.parse().unwrap(), Level::Tested, label("internal"), caps)
            .of(digest(name))
    };
    let policy: PolicyFile = toml::from_str(
        "rule = [{effect='allow', capability='publish(own)', skill='a'}, {effect='allow', capability='publish(*any)'},
                 {effect='deny', capability='publish(not-any)', skill='a'}]",
    )
    .unwrap();
    let both = || {
        Table::new(
            Profile::Open,
            places(),
            vec![skill("a"), skill("b")],
            &policy.rules,
            |matcher, _| vec![matcher],
        )
    };
    let also = vec!["fs.write.irrev(c)".parse().unwrap()];
    let mut rig = Rig::new(
        both(),
        Answer::Approve { reason: String::new(), also, repeats: false, allows_project: false },
    );
    let listed = Rc::new(RefCell::new(Vec::new()));
    let source = Rc::clone(&listed);
    rig.gate.read_revocations = Box::new(move || {
        let mut revoked = Revocations::default();
        revoked.digests.extend(source.take());
        Ok(revoked)
    });
    assert!(
        rig.approves(&write("a"))
            && rig.approves(&write("c"))
            && rig.gate.would_approve(&write("c"))
    );

    listed.borrow_mut().push(digest("a"));
    assert!(rig.decide(&write("b"), "").unwrap_err().reason.contains("a was evicted"));
    for _ in 0..2 {
        let (table, post) =
            (rig.gate.table(), |name| rig.gate.would_approve(&named(Kind::Publish, name)));
        assert_eq!((table.level(), table.label()), (Some(Level::Unverified), label("internal")));
        assert_eq!(["a", "b"].map(|path| table.is_granted(&write(path))), [false, true]);
        assert_eq!(["a", "b"].map(|path| table.is_in_tested_scope(&write(path))), [false, true]);
        assert_eq!(["own", "any", "not-any"].map(post), [false, true, false]);
        assert!(!rig.gate.would_approve(&write("c")));
        rig.gate.change_table(both());
    }
    assert!(
        skill("a").revocation(&rig.gate.revocations).is_some_and(|why| why.contains("revoked"))
    );
    assert_eq!(skill("b").revocation(&rig.gate.revocations), None);
    assert!(rig.approves(&named(Kind::Publish, "any")));
    assert_eq!(rig.records().iter().filter(|record| record["type"] == "skill.evicted").count(), 1);
}

#[test]
fn revoking_a_signer_evicts_their_skill_and_its_label_stays() {
    let (_dir, home, _) = open_log();
    let mut settings = Settings::default();
    settings.clearance = label("internal");
    let (key, trust) = Trust::for_approving(&home, &settings).unwrap();
    let (name, digest) = ("a".parse::<SkillName>().unwrap(), Digest(Hash::ZERO));
    let manifest = Manifest {
        format: Format::CURRENT,
        name: name.clone(),
        digest,
        label: label("internal"),
        caps: [].into(),
        signer: key.public().id(),
        source: None,
        version: 1,
        verification: Level::Declared,
        evidence: None,
    };
    let verified = trust.verify(&Signed::sign(manifest, &key).unwrap(), &name, digest).unwrap();
    let active = vec![Active::verified(&verified)];
    let mut table = Table::new(Profile::Open, places(), active, &[], |matcher, _| vec![matcher]);
    let mut revoked = Revocations::default();
    revoked.signers.insert(key.public().id());
    assert_eq!(table.evict(&revoked).len(), 1);
    assert_eq!((table.level(), table.label()), (Some(Level::Unverified), label("internal")));
}

#[test]
fn a_halted_gate_denies_everything() {
    let mut rig = Rig::new(trusting(Profile::Open), Answer::once("yes".into()));
    assert_eq!(rig.gate.halted(), None);
    assert!(!rig.gate.table().is_in_tested_scope(&write("a")));
    rig.gate.halt("first".into());
    rig.gate.halt("second".into());
    assert_eq!(rig.gate.halted(), Some("first"));
    assert_eq!(rig.decide(&read("a"), "").unwrap_err().reason, "first");
}

#[test]
fn a_fence_keeps_writes_in_whatever_is_granted() {
    let fenced = trusting(Profile::Open).fenced(Some(places().workspace));
    let calls = [write("a"), read("/h/a"), write("/h/a"), on_host("git")];
    assert_eq!(calls.map(|call| fenced.forbidden(&call).is_some()), [false, false, true, true]);
}
