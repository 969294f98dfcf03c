//! §3.4, a step at a time.

use std::{fs, path::Path};

use jiff::Timestamp;

use super::*;
use crate::{
    base::{format::Format, home::Home},
    model::{Digest, Hash, Level, Manifest, Method, Settings, Statement},
    skill::META_DIR,
};

/// An operator cleared for `confidential`, and two publishers' keys.
struct Rig {
    home: Home,
    acme: SecretKey,
    lab: SecretKey,
    dir: tempfile::TempDir,
}

impl Rig {
    fn new() -> Self {
        let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let at = |name| Home {
            user: dir.path().into(),
            config: dir.path().join(name),
            state: dir.path().into(),
        };
        let key = |name| OwnKey::Operator.load_or_create(&at(name)).unwrap();
        let rig = Self { home: at("own"), acme: key("acme"), lab: key("lab"), dir };
        rig.trust(&rig.acme, Level::Formal, "secret", None);
        rig
    }

    fn trust(
        &self,
        key: &SecretKey,
        max_level: Level,
        clearance: &str,
        expires: Option<Timestamp>,
    ) {
        let (public_key, max_clearance) = (key.public().clone(), clearance.parse().unwrap());
        let signer =
            Signer { name: "signer".into(), public_key, max_clearance, max_level, expires };
        TrustRoot::load(&self.home).unwrap().add(signer, &self.home).unwrap();
    }

    fn revoke(&self, change: impl FnOnce(&mut Revocations) -> bool) {
        let mut revoked = Revocations::default();
        change(&mut revoked);
        revoked.save(&self.home).unwrap();
    }

    fn locked(&self) -> Trust {
        let mut settings = Settings::default();
        settings.clearance = "confidential".parse().unwrap();
        Trust::bootstrap(&self.home, &settings).unwrap()
    }

    fn manifest(&self) -> Manifest {
        Manifest {
            format: Format::CURRENT,
            name: "s".parse().unwrap(),
            digest: digest("bytes"),
            label: "internal".parse().unwrap(),
            caps: ["fs.read(a)".parse().unwrap()].into(),
            signer: self.acme.public().id(),
            source: None,
            version: 1,
            verification: Level::Declared,
            evidence: None,
        }
    }

    /// Why a manifest with this change, signed by acme, is refused.
    fn refusal(&self, change: impl FnOnce(&mut Manifest)) -> Option<Reason> {
        let mut manifest = self.manifest();
        change(&mut manifest);
        let signed = Signed::sign(manifest, &self.acme).unwrap();
        self.locked()
            .verify(&signed, &"s".parse().unwrap(), digest("bytes"))
            .err()
            .map(|refusal| refusal.reason)
    }

    /// The same for a manifest at `level`, with a proof by the lab that has this change.
    fn with_proof(&self, level: Level, change: impl FnOnce(&mut Statement)) -> Option<Reason> {
        let (Manifest { name, digest, caps, .. }, signer) =
            (self.manifest(), self.lab.public().id());
        let method =
            Method::Proof { tool: "prover".into(), version: "1".into(), sha256: Hash::ZERO };
        let mut statement =
            Statement { format: Format::CURRENT, name, digest, caps, signer, method };
        change(&mut statement);
        let evidence = sign_evidence(&statement, &self.lab).unwrap();
        self.refusal(|claim| (claim.verification, claim.evidence) = (level, Some(evidence.into())))
    }
}

fn digest(text: &str) -> Digest {
    Digest(Hash::of(text))
}

#[track_caller]
fn refused(found: Option<Reason>, reason: Reason, step: u8) {
    assert_eq!((found, reason.step()), (Some(reason), Some(step)));
}

#[test]
fn step_1_takes_a_whole_well_formed_manifest() {
    let rig = Rig::new();
    let (signed, skill) = (Signed::sign(rig.manifest(), &rig.acme).unwrap(), rig.dir.path());
    assert!(Signed::read_published(skill).unwrap().is_none());
    signed.publish(skill).unwrap();
    let read = Signed::read_published(skill).unwrap().unwrap();
    assert!(read.claim() == &rig.manifest() && read.is_signed_by(rig.acme.public()));
    let parse = |json: &str| Signed::parse(Path::new("m"), json, signed.signature().to_owned());
    assert!(parse(signed.canonical()).unwrap().is_signed_by(rig.acme.public()));
    for (old, new) in [
        ("{", r#"{"__proto__":{},"#),
        ("{", r#"{"version":2,"#),
        (r#""name":"s","#, ""),
        ("fs.read(a)", "tool.invoke(host:git)"),
        (r#"{"compartments":[],"rank":1,"releasability":null}"#, "[1]"),
    ] {
        assert!(parse(&signed.canonical().replacen(old, new, 1)).is_err(), "{new}");
    }
    fs::remove_file(skill.join(META_DIR).join("manifest.json.sig")).unwrap();
    assert!(Signed::read_published(skill).is_err());

    let padded = |n| Manifest { source: Some("x".repeat(n)), ..rig.manifest() };
    let room = (1 << 20) - Signed::sign(padded(0), &rig.acme).unwrap().canonical().len();
    assert_eq!([room, room + 1].map(|n| Signed::sign(padded(n), &rig.acme).is_ok()), [true, false]);
}

#[test]
fn step_2_takes_a_signer_who_is_trusted_now() {
    let rig = Rig::new();
    refused(rig.refusal(|claim| claim.signer = rig.lab.public().id()), Reason::UnknownSigner, 2);
    rig.trust(&rig.acme, Level::Declared, "internal", Some(Timestamp::MAX));
    assert_eq!(rig.refusal(|_| ()), None);
    rig.trust(&rig.acme, Level::Declared, "internal", Some(Timestamp::UNIX_EPOCH));
    refused(rig.refusal(|_| ()), Reason::SignerExpired, 2);
    rig.revoke(|list| list.signers.insert(rig.acme.public().id()));
    refused(rig.refusal(|_| ()), Reason::SignerRevoked, 2);
    assert!(rig.locked().revoked().signers.contains(&rig.acme.public().id()));
}

#[test]
fn step_3_takes_a_signature_over_this_name_and_content() {
    let rig = Rig::new();
    rig.trust(&rig.lab, Level::Formal, "secret", None);
    refused(rig.refusal(|claim| claim.signer = rig.lab.public().id()), Reason::BadSignature, 3);
    refused(rig.refusal(|claim| claim.name = "t".parse().unwrap()), Reason::NameMismatch, 3);
    refused(rig.refusal(|claim| claim.digest = digest("other")), Reason::ContentChanged, 3);
    rig.revoke(|list| list.digests.insert(digest("bytes")));
    refused(rig.refusal(|_| ()), Reason::DigestRevoked, 3);

    let (key, signature) = (rig.acme.public(), rig.acme.sshsig("one", b"text").unwrap());
    assert!(key.verifies_sshsig("one", b"text", &signature.replace('\n', " \r\n\n")));
    assert!(!key.verifies_sshsig("two", b"text", &signature));
    assert!(!key.verifies_sshsig("one", b"next", &signature));
    assert!(key.verifies(b"text", &rig.acme.sign(b"text")));
}

#[test]
fn steps_4_and_5_bound_the_label() {
    let rig = Rig::new();
    let labelled = |text: &str| rig.refusal(|claim| claim.label = text.parse().unwrap());
    refused(labelled("top-secret"), Reason::AboveSignerClearance, 4);
    refused(labelled("secret"), Reason::AboveOperatorClearance, 5);
    assert_eq!(labelled("confidential"), None);
}

#[test]
fn step_6_takes_authority_and_evidence() {
    let rig = Rig::new();
    for level in [Level::Tested, Level::Formal] {
        refused(rig.refusal(|claim| claim.verification = level), Reason::EvidenceMissing, 6);
    }
    refused(rig.with_proof(Level::Formal, |_| ()), Reason::UnknownSigner, 2);
    rig.trust(&rig.lab, Level::Tested, "public", None);
    refused(rig.with_proof(Level::Formal, |_| ()), Reason::LevelNotAuthorised, 6);
    rig.trust(&rig.lab, Level::Formal, "public", None);
    assert_eq!(rig.with_proof(Level::Formal, |_| ()), None);
    for found in [
        rig.with_proof(Level::Tested, |_| ()),
        rig.with_proof(Level::Formal, |proof| proof.caps.clear()),
        rig.with_proof(Level::Formal, |proof| proof.digest = digest("other")),
        rig.with_proof(Level::Formal, |proof| proof.name = "t".parse().unwrap()),
    ] {
        refused(found, Reason::EvidenceMissing, 6);
    }
    refused(
        rig.with_proof(Level::Formal, |proof| proof.signer = rig.acme.public().id()),
        Reason::BadSignature,
        3,
    );
    rig.trust(&rig.acme, Level::Unverified, "secret", None);
    refused(rig.refusal(|_| ()), Reason::LevelNotAuthorised, 6);
}

#[test]
fn a_locked_root_has_the_operator_and_takes_no_later_signer() {
    let rig = Rig::new();
    let own = OwnKey::Operator.load_or_create(&rig.home).unwrap().public().clone();
    let locked = rig.locked();
    rig.trust(&rig.lab, Level::Formal, "secret", None);
    assert!(locked.root().get(&rig.lab.public().id()).is_none());
    assert_eq!(locked.root().signers().count(), 2);
    assert!(
        locked.root().is_operator(&own.id()) && !locked.root().is_operator(&rig.acme.public().id())
    );
    assert!(rig.home.user.ends_with(own.comment()) && !own.comment().is_empty());
    assert!(OwnKey::Log.public(&rig.home).unwrap().is_none());
}

#[test]
fn a_key_is_read_from_either_file_and_a_weak_one_from_none() {
    let rig = Rig::new();
    let key = OwnKey::Log.load_or_create(&rig.home).unwrap();
    let private = rig.home.config.join("log_ed25519");
    for path in [private.with_extension("pub"), private] {
        assert_eq!(PublicKey::read(&path).unwrap().to_string(), key.public().to_string());
    }
    assert_eq!(key.public().to_string().parse::<PublicKey>().unwrap().id(), key.public().id());
    // The curve's neutral point, under which one signature fits every message.
    let neutral = ssh_key::public::Ed25519PublicKey(std::array::from_fn(|at| u8::from(at == 0)));
    let weak = ssh_key::PublicKey::from(neutral).to_openssh().unwrap();
    assert!(weak.parse::<PublicKey>().unwrap_err().contains("not a sound"));
}

#[test]
fn revocations_only_grow() {
    let (mut all, mut more) = (Revocations::default(), Revocations::default());
    all.digests.insert(digest("a"));
    more.digests.insert(digest("b"));
    more.signers.insert(Rig::new().acme.public().id());
    all.absorb(more);
    assert_eq!((all.digests.len(), all.signers.len()), (2, 1));
}

#[test]
fn a_refusal_names_the_command_that_helps() {
    assert!(Reason::UnknownSigner.help().contains("skillrein trust add"));
    assert!(Reason::EvidenceMissing.help().contains("skillrein test"));
}

#[test]
fn the_fingerprint_changes_with_the_trust_root() {
    let rig = Rig::new();
    let before = rig.locked().fingerprint();
    assert_eq!(rig.locked().fingerprint(), before);
    rig.trust(&rig.acme, Level::Formal, "secret", Some(Timestamp::UNIX_EPOCH));
    assert_ne!(rig.locked().fingerprint(), before);
}
