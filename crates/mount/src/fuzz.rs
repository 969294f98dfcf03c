//! The fuzz target for a provider's output.

use std::path::{Component, Path};

use serde_json::{Value, json};

use super::protocol::{Mapping, ProviderAnswer, VERSIONS};
use crate::fuzzing;

/// The decision is the one that a plain JSON reader sees. A fallback lies in the versions folder.
#[test]
fn provider() {
    let seeds = [
        r#""status":"pass","decision":"current","declaredName":"d","currentVersion":"v2""#.into(),
        r#""status":"error","decision":"hidden","reason":"a \" [","target":null"#.into(),
        r#""status":"drifted","decision":"fallback","trustedVersion":"v1",
           "target":".skill-meta/versions/v1.snapshot","targetKind":"relative_to_skill_dir""#
            .into(),
        format!(r#""status":"none","decision":"hidden","more":{}"#, fuzzing::nested(63)),
    ];
    let seeds = seeds.map(|rest| format!(r#"{{"schemaVersion":1,"skillName":"s",{rest}}}"#));
    fuzzing::run(20_000, &seeds, |input| {
        let parse = |output: &[u8]| ProviderAnswer::parse(output, &"s".parse().unwrap());
        let Ok((answer, mapping)) = parse(input) else { return false };
        assert_eq!(parse(&serde_json::to_vec(&answer).unwrap()).unwrap().1, mapping);
        let decision = match &mapping {
            Mapping::Current => "current",
            Mapping::Hidden => "hidden",
            Mapping::Fallback(target) => {
                assert_eq!(target.parent(), Some(Path::new(VERSIONS)));
                assert!(target.components().all(|part| matches!(part, Component::Normal(_))));
                "fallback"
            }
        };
        // An unknown member is skipped, so it may hold what no `Value` can, such as 1e999.
        if let Ok(plain) = serde_json::from_slice::<Value>(input) {
            let read = [&plain["schemaVersion"], &plain["skillName"], &plain["decision"]];
            assert_eq!(json!(read), json!([1, "s", decision]));
            assert!(fuzzing::depth(&plain) <= 64);
        }
        true
    });
}
