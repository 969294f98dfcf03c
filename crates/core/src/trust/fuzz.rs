//! The fuzz target for manifests.

use std::path::Path;

use serde_json::{Value, json};

use super::Signed;
use crate::{
    fuzzing,
    model::{Hash, Manifest},
};

/// The canonical form, which is signed, makes the same claim. None grants the host.
#[test]
fn manifest() {
    let (digest, signer) = (format!("sha256:{}", Hash::ZERO), format!("SHA256:{}", "A".repeat(43)));
    let plain = json!({
        "format": 1, "name": "pdf", "digest": digest, "signer": signer, "version": 1,
        "label": {"rank": 1, "compartments": ["hr"], "releasability": ["acme"]},
        "caps": ["fs.read(./a/)", "tool.invoke(git)", "pay(USD, 1)"],
        "source": "git.example.com/a", "verification": "declared",
    });
    let with_evidence = |method: Value| {
        let mut manifest = plain.clone();
        manifest["evidence"] = json!({"signature": "", "statement": {
            "format": 1, "name": "pdf", "digest": digest, "signer": signer, "caps": [],
            "method": method,
        }});
        manifest.to_string()
    };
    let seeds = [
        format!("{plain:#}"),
        with_evidence(json!({"proof": {"tool": "t", "version": "1", "sha256": Hash::ZERO}})),
        with_evidence(json!({"ensemble": {
            "driver": "d", "seed": 1, "documents": 2, "agents": 3, "rounds": 4, "profile": "open",
            "examples": ["e"], "log": "l", "records": 5, "head": Hash::ZERO,
        }})),
    ];
    let parse = |json: &str| Signed::parse(Path::new("m"), json, String::new());
    assert!(parse(&seeds[2].replace(r#""records":5"#, r#""records":9007199254740993"#)).is_err());
    fuzzing::run(10_000, &seeds, move |input| {
        let Some(signed) = str::from_utf8(input).ok().and_then(|json| parse(json).ok()) else {
            return false;
        };
        // The signature covers the canonical form, so that must make the very same claim.
        let again = parse(signed.canonical()).unwrap();
        assert_eq!((again.claim(), again.canonical()), (signed.claim(), signed.canonical()));

        let claim = signed.claim();
        assert_eq!(&serde_json::from_value::<Manifest>(json!(claim)).unwrap(), claim);
        assert!(
            claim
                .caps
                .iter()
                .all(|capability| !capability.to_string().starts_with("tool.invoke(host:"))
        );
        let name = claim.name.as_str();
        assert_eq!(Path::new("/skills").join(name).file_name().unwrap(), name);
        true
    });
}
