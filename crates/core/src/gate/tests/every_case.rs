//! The whole gate against a table that shares no code with it.

use super::*;

/// Profile, level, reversible or not, and then the outcome where the call is covered, declared for
/// another target, and of an undeclared kind. `both` is the manifest, or for a host the broker.
const EXPECTED: &str = "
    open      none        rev    run      run  run
    open      none        irrev  ask      ask  ask
    open      unverified  rev    run      run  run
    open      unverified  irrev  ask      ask  ask
    open      declared    rev    run      run  run
    open      declared    irrev  manifest ask  ask
    open      tested      rev    run      run  run
    open      tested      irrev  manifest ask  ask
    open      formal      rev    run      run  run
    open      formal      irrev  manifest ask  ask
    enclaved  none        rev    ask      ask  ask
    enclaved  none        irrev  ask      ask  ask
    enclaved  unverified  rev    ask      ask  deny
    enclaved  unverified  irrev  ask      ask  deny
    enclaved  declared    rev    run      ask  deny
    enclaved  declared    irrev  both     ask  deny
    enclaved  tested      rev    run      ask  deny
    enclaved  tested      irrev  both     ask  deny
    enclaved  formal      rev    run      ask  deny
    enclaved  formal      irrev  both     ask  deny";

const REVERSIBLE: [&str; 3] = ["fs.read", "fs.write.rev", "spawn.proc"];

/// Each broker, whether the policy answers first, and whether anyone is asked.
const BROKERS: [(BrokerChoice, bool, bool); 6] = [
    (BrokerChoice::Default, true, true),
    (BrokerChoice::DenyAll, false, false),
    (BrokerChoice::Policy, true, false),
    (BrokerChoice::Interactive, false, true),
    (BrokerChoice::Webhook, false, true),
    (BrokerChoice::Library, true, true),
];

#[test]
fn every_profile_level_kind_coverage_and_answer_meets_the_table() {
    let answers = [
        (Answer::once("yes".into()), true),
        (Answer::Deny { reason: "no".into() }, false),
        (Answer::Unasked { reason: "nobody".into() }, false),
    ];
    let (mut rig, mut cases) = (Rig::refusing(table(Profile::Open, &[], &[])), 0);
    for line in EXPECTED.trim().lines() {
        let words = Vec::from_iter(line.split_whitespace());
        let profile: Profile = serde_json::from_value(words[0].into()).unwrap();
        let level: Option<Level> = serde_json::from_value(words[1].into()).ok();
        let is_meant = |kind: &Kind| REVERSIBLE.contains(&kind.as_str()) == (words[2] == "rev");
        for kind in Kind::ALL.into_iter().filter(is_meant) {
            let (call, covering, other) = sample(kind);
            let declared: [&[&str]; 3] = [&[&covering], &[&other], &[]];
            // The one default rule: in `open`, with no skill, files of the workspace may change.
            let by_default = words[..2] == ["open", "none"] && kind.as_str() == "fs.write.irrev";
            let each = BROKERS
                .iter()
                .flat_map(|broker| answers.iter().map(move |answer| (broker, answer)));
            for ((caps, cell), (&(choice, has_policy, asks), (answer, says_yes))) in declared
                .into_iter()
                .zip(&words[3..])
                .flat_map(|case| each.clone().map(move |b| (case, b)))
            {
                let expected = match *cell {
                    "deny" => (false, 0),
                    "run" | "manifest" => (true, 0),
                    "both" if kind.as_str() != "net.egress" => (true, 0),
                    _ if by_default && has_policy => (true, 0),
                    _ => (asks && *says_yes, u32::from(asks)),
                };
                let table = table(profile, &Vec::from_iter(level.map(|level| (level, caps))), &[]);
                rig.gate = Gate::with_table(
                    table,
                    choice,
                    Box::new(Scripted(answer.clone(), rig.asked.clone())),
                );
                let foreseen = (
                    rig.gate.would_approve(&call),
                    rig.gate.would_ask(std::slice::from_ref(&call)),
                );
                let found = (rig.approves(&call), rig.asked.take());
                assert_eq!(found, expected, "{line}: {call} {caps:?} {choice} {answer:?}");
                assert_eq!(foreseen, (expected == (true, 0), expected.1 == 1), "{line}: {call}");
                cases += 1;
            }
        }
    }
    assert_eq!(cases, 2 * 5 * 9 * 3 * 6 * 3);
    assert_eq!(rig.log.head().0, 2 * cases, "a request and a decision for each");
}
