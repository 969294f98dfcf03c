//! Signatures by certificates and keys that are made for each test.

use std::{fs, os::unix::fs::symlink, path::PathBuf};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, KeyUsagePurpose, SigningKey, date_time_ymd,
};
use serde_json::{Value, json};

use super::{Outcome::*, *};
use crate::{base::home::Home, model::Hash};

type Party = CertifiedIssuer<'static, KeyPair>;
type Change = fn(&mut CertificateParams);

fn issue(name: &str, by: Option<&Party>, changes: &[Change]) -> Party {
    let mut params = CertificateParams::new(["example.com".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, name);
    changes.iter().for_each(|change| change(&mut params));
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P384_SHA384).unwrap();
    match by {
        Some(issuer) => Party::signed_by(params, key, issuer).unwrap(),
        None => Party::self_signed(params, key).unwrap(),
    }
}

const AUTHORITY: Change = |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
const SIGNER: Change = |params| params.key_usages = vec![KeyUsagePurpose::DigitalSignature];

/// A skill of one file, and an operator who recognises no publisher yet.
struct Rig {
    home: Home,
    skill: PathBuf,
    payload: Value,
    _dir: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let at = |name| dir.path().join(name);
        let home = Home { user: at("user"), config: at("config"), state: at("state") };
        let mut rig = Self { home, skill: at("skill"), payload: Value::Null, _dir: dir };
        fs::create_dir_all(rig.home.config.join(Publishers::FOLDER)).unwrap();
        fs::create_dir(&rig.skill).unwrap();
        rig.write("a", "1");
        rig.list(&["a"]);
        rig
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.skill.join(name), text).unwrap();
    }

    /// The next signature is over these files, each holding `1`.
    fn list(&mut self, names: &[&str]) {
        let files = names.iter().map(|name| json!({"name": name, "digest": Hash::of("1")}));
        self.payload = json!({
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"digest": {"sha256": Hash::of(Hash::of("1").0.repeat(names.len()))}}],
            "predicateType": "https://model_signing/signature/v1.0",
            "predicate": {
                "serialization": {"method": "files", "hash_type": "sha256", "ignore_paths": ["x"]},
                "resources": Value::from_iter(files),
            },
        });
    }

    fn recognise(&self, file: &str, pem: &str) {
        fs::write(self.home.config.join(Publishers::FOLDER).join(file), pem).unwrap();
    }

    fn sign(&self, key: &KeyPair, material: &Value) -> Origin {
        let (kind, payload) = ("application/vnd.in-toto+json", self.payload.to_string());
        let message = format!("DSSEv1 {} {kind} {} {payload}", kind.len(), payload.len());
        let bundle = json!({
            "mediaType": "application/vnd.dev.sigstore.bundle.v0.3+json",
            "verificationMaterial": material,
            "dsseEnvelope": {
                "payload": STANDARD.encode(payload),
                "payloadType": kind,
                "signatures": [{"sig": STANDARD.encode(key.sign(message.as_bytes()).unwrap())}],
            },
        });
        self.write(FILE, &bundle.to_string());
        self.origin()
    }

    /// The first of `chain` signs.
    fn sign_as(&self, chain: &[&Party]) -> Origin {
        self.sign(chain[0].key(), &certificates(chain))
    }

    fn origin(&self) -> Origin {
        let publishers = Publishers::load(&self.home).unwrap();
        Origin::check(&self.skill, &Tree::read(&self.skill).unwrap(), &publishers)
    }
}

fn certificates(chain: &[&Party]) -> Value {
    let all = chain.iter().map(|party| json!({"rawBytes": STANDARD.encode(party.der())}));
    json!({"x509CertificateChain": {"certificates": Value::from_iter(all)}})
}

/// A rig that recognises a signer's own certificate.
fn known() -> (Rig, Party) {
    let (rig, signer) = (Rig::new(), issue("acme", None, &[SIGNER]));
    rig.recognise("acme.crt", &signer.pem());
    (rig, signer)
}

#[test]
fn each_difference_from_the_signed_files_is_named() {
    let (mut rig, signer) = known();
    assert_eq!(rig.origin().result, Unsigned);
    rig.write("x", "");
    rig.list(&["a", ".git/config"]);
    let origin = rig.sign_as(&[&signer]);
    assert_eq!((origin.result, &*origin.files), (Verified, &["not signed: x".to_owned()][..]));

    symlink("a", rig.skill.join("link")).unwrap();
    rig.list(&["a", "link"]);
    assert_eq!(rig.sign_as(&[&signer]).files, ["changed: link"]);
    rig.payload["predicate"]["serialization"]["allow_symlinks"] = true.into();
    assert_eq!(rig.sign_as(&[&signer]).result, Verified);

    rig.write("a", "2");
    fs::rename(rig.skill.join("link"), rig.skill.join("b")).unwrap();
    assert_eq!(rig.origin().result, Changed);
    assert_eq!(rig.origin().files, ["changed: a", "added: b", "missing: link"]);
}

#[test]
fn a_bundle_must_agree_with_itself_and_its_signer() {
    let (mut rig, signer) = known();
    let invalid = |origin: Origin, cause: &str| {
        assert!(origin.result == Invalid && origin.message.unwrap().contains(cause), "{cause}");
    };
    invalid(rig.sign(&KeyPair::generate().unwrap(), &certificates(&[&signer])), "what it covers");
    assert_eq!(rig.sign_as(&[&signer; 8]).result, Verified);
    invalid(rig.sign_as(&[&signer; 9]), "too long");
    rig.list(&["a", "a"]);
    invalid(rig.sign_as(&[&signer]), "its own digest");
    rig.list(&["a"]);
    rig.payload["subject"][0]["digest"]["sha256"] = json!(Hash::ZERO);
    invalid(rig.sign_as(&[&signer]), "its own digest");
    rig.payload["predicate"]["serialization"]["method"] = "shards".into();
    invalid(rig.sign_as(&[&signer]), "only files");
}

#[test]
fn a_signature_swapped_for_a_link_is_not_followed() {
    let (rig, signer) = known();
    rig.sign_as(&[&signer]);
    let (tree, moved) = (Tree::read(&rig.skill).unwrap(), rig.home.config.join("moved"));
    fs::rename(rig.skill.join(FILE), &moved).unwrap();
    symlink(moved, rig.skill.join(FILE)).unwrap();
    let publishers = Publishers::load(&rig.home).unwrap();
    assert_eq!(Origin::check(&rig.skill, &tree, &publishers).result, Invalid);
}

#[test]
fn a_bare_key_is_known_by_its_files_name() {
    let (rig, other) = (Rig::new(), KeyPair::generate().unwrap());
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let hint = json!({"publicKey": {"hint": Hash::of(key.public_key_pem())}});
    rig.recognise("a.pub", &other.public_key_pem());
    rig.recognise("acme.txt", &key.public_key_pem());
    assert_eq!(rig.sign(&key, &hint).result, UnknownSigner);
    rig.recognise("acme.pub", &key.public_key_pem());
    assert_eq!(rig.sign(&key, &hint).signer.unwrap(), "acme");
    assert_eq!(rig.sign(&KeyPair::generate().unwrap(), &hint).result, Invalid);

    for label in ["CERTIFICATE", "PUBLIC KEY"] {
        rig.recognise("z.pem", &format!("-----BEGIN {label}-----\nAAAA\n-----END {label}-----"));
        assert!(Publishers::load(&rig.home).unwrap_err().message.contains("z.pem"));
    }
}

#[test]
fn every_link_of_a_chain_must_hold() {
    let (rig, root) = (Rig::new(), issue("root", None, &[AUTHORITY]));
    rig.recognise("root.pem", &root.pem());
    let signed = |of_upper: Change, of_signer: Change| {
        let upper = issue("upper", Some(&root), &[AUTHORITY, of_upper]);
        let lower = issue("lower", Some(&upper), &[AUTHORITY]);
        rig.sign_as(&[&issue("acme", Some(&lower), &[SIGNER, of_signer]), &upper, &lower])
    };
    let same: Change = |_| ();
    assert_eq!(signed(same, same).signer.unwrap(), "acme, under root");

    let extended: Change = |params| {
        params.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0])];
    };
    let critical: Change = |params| {
        params.custom_extensions = vec![CustomExtension::from_oid_content(&[1, 2, 3], vec![5, 0])];
        params.custom_extensions[0].set_criticality(true);
    };
    // Name constraints that are not marked critical.
    let constrained: Change = |params| {
        let permitted = b"\x30\x11\xa0\x0f\x30\x0d\x82\x0bexample.com".to_vec();
        params.custom_extensions =
            vec![CustomExtension::from_oid_content(&[2, 5, 29, 30], permitted)];
    };
    let for_code: Change = |params| {
        (params.key_usages, params.extended_key_usages) =
            (Vec::new(), vec![ExtendedKeyUsagePurpose::CodeSigning]);
    };
    let cases: [(Change, Change, Outcome); 12] = [
        (|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1)), same, Verified),
        (|params| params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0)), same, UnknownSigner),
        (|params| params.is_ca = IsCa::ExplicitNoCa, same, UnknownSigner),
        (|params| params.key_usages = vec![KeyUsagePurpose::KeyCertSign], same, Verified),
        (SIGNER, same, UnknownSigner),
        (|params| params.not_before = date_time_ymd(2000, 1, 1), same, UnknownSigner),
        (extended, extended, Verified),
        (critical, same, UnknownSigner),
        (same, critical, UnknownSigner),
        (constrained, same, UnknownSigner),
        (same, for_code, Verified),
        (same, |params| params.key_usages.clear(), Invalid),
    ];
    for (case, (of_upper, of_signer, expected)) in cases.into_iter().enumerate() {
        assert_eq!(signed(of_upper, of_signer).result, expected, "case {case}");
    }

    // Twice, since links are remembered.
    let signer = issue("acme", Some(&issue("root", None, &[AUTHORITY])), &[SIGNER]);
    assert_eq!([(); 2].map(|()| rig.sign_as(&[&signer]).result), [UnknownSigner; 2]);
}
