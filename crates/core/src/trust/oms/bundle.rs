//! A Sigstore bundle that holds a DSSE envelope, that holds an in-toto statement about files.

use std::{
    collections::BTreeMap,
    io::Read,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rustix::fs::CWD;
use serde::{Deserialize, Deserializer, de::Error as _};

use super::{
    FILE,
    sigstore::{Entry, Timestamps},
};
use crate::{
    base::{files, nofollow},
    model::Hash,
    skill::{EntryKind, Tree, is_outside_digest},
};

const MEDIA_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "https://model_signing/signature/v1.0";
/// Room for a hash of each of the most files that a skill may hold.
const LARGEST: u64 = 32 << 20;
/// Of log entries and timestamps, each of which costs signature checks.
const MOST_EVIDENCE: usize = 32;

#[derive(Debug, PartialEq, Eq)]
pub struct Base64(pub Vec<u8>);

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::from_iter(String::deserialize(deserializer)?.split_whitespace());
        STANDARD.decode(text).map(Self).map_err(D::Error::custom)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outer {
    media_type: String,
    verification_material: Material,
    dsse_envelope: Envelope,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Material {
    x509_certificate_chain: Option<Chain>,
    /// Keyless signing gives a lone certificate.
    certificate: Option<Certificate>,
    public_key: Option<KeyHint>,
    tlog_entries: Option<Vec<Entry>>,
    timestamp_verification_data: Option<Timestamps>,
}

#[derive(Debug, Deserialize)]
pub struct Chain {
    pub certificates: Vec<Certificate>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Certificate {
    pub raw_bytes: Base64,
}

#[derive(Deserialize)]
struct KeyHint {
    hint: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope {
    payload: Base64,
    payload_type: String,
    signatures: (Signature,),
}

#[derive(Deserialize)]
struct Signature {
    sig: Base64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Statement {
    #[serde(rename = "_type")]
    kind: String,
    subject: (Subject,),
    predicate_type: String,
    predicate: Predicate,
}

#[derive(Deserialize)]
struct Subject {
    digest: BTreeMap<String, Hash>,
}

#[derive(Deserialize)]
struct Predicate {
    serialization: Serialization,
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Serialization {
    method: String,
    hash_type: String,
    #[serde(default)]
    allow_symlinks: bool,
    #[serde(default)]
    ignore_paths: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Resource {
    name: PathBuf,
    digest: Hash,
}

/// Well-formed, but not yet checked against any key.
pub struct Bundle {
    /// DER, the signer's first. Empty when a bare key signed.
    pub certificates: Vec<Vec<u8>>,
    /// Whether they came as a chain, which this version of the bundle forbids for keyless signing.
    pub is_chain: bool,
    /// The SHA-256 of a bare key's PEM.
    pub key_hint: Option<String>,
    /// DSSE's pre-authentication encoding, which is what the signature covers.
    pub message: Vec<u8>,
    pub payload: Vec<u8>,
    pub signature: Vec<u8>,
    pub entries: Vec<Entry>,
    pub timestamps: Timestamps,
    serialization: Serialization,
    signed: BTreeMap<PathBuf, Hash>,
}

impl Bundle {
    pub fn read(root: &Path, tree: &Tree) -> Result<Self, String> {
        let mut bytes = Vec::new();
        nofollow::open_file(CWD, root.join(FILE))
            .and_then(|file| file.take(LARGEST).read_to_end(&mut bytes))
            .map_err(|e| e.to_string())?;
        if tree.entries.get(Path::new(FILE)).map(|entry| entry.hash) != Some(Hash::of(&bytes)) {
            return Err("it is over the limit of 32 MiB, or changed while it was read".to_owned());
        }
        let text = files::decode(&bytes).map_err(|_| "it is not text")?;
        let outer: Outer = serde_json::from_str(&text).map_err(|e| e.to_string())?;
        let Envelope { payload: Base64(payload), payload_type, signatures } = outer.dsse_envelope;
        let Statement { kind, subject, predicate_type, predicate } =
            serde_json::from_slice(&payload).map_err(|e| format!("in its payload, {e}"))?;
        let Predicate { serialization, resources } = predicate;
        for (found, expected) in [
            (&outer.media_type, MEDIA_TYPE),
            (&payload_type, PAYLOAD_TYPE),
            (&kind, STATEMENT_TYPE),
            (&predicate_type, PREDICATE_TYPE),
            (&serialization.method, "files"),
            (&serialization.hash_type, "sha256"),
        ] {
            if found != expected {
                return Err(format!("it uses {found}, and only {expected} is read"));
            }
        }
        let root_hash = Hash::of(Vec::from_iter(resources.iter().flat_map(|file| file.digest.0)));
        let listed = resources.len();
        let signed =
            BTreeMap::from_iter(resources.into_iter().map(|file| (file.name, file.digest)));
        if subject.0.digest.get("sha256") != Some(&root_hash) || signed.len() != listed {
            return Err("its list of files does not match its own digest".to_owned());
        }

        let Material {
            x509_certificate_chain: chain,
            certificate,
            public_key,
            tlog_entries: entries,
            timestamp_verification_data: timestamps,
        } = outer.verification_material;
        let (entries, timestamps) = (entries.unwrap_or_default(), timestamps.unwrap_or_default());
        if entries.len() + timestamps.count() > MOST_EVIDENCE {
            return Err("it is over the limit of 32 log entries and timestamps".to_owned());
        }
        let is_chain = chain.is_some();
        if u8::from(is_chain) + u8::from(certificate.is_some()) + u8::from(public_key.is_some()) > 1
        {
            return Err("it names its signer in more than one way".to_owned());
        }
        let certificates =
            chain.into_iter().flat_map(|chain| chain.certificates).chain(certificate);
        let header = format!("DSSEv1 {} {PAYLOAD_TYPE} {} ", PAYLOAD_TYPE.len(), payload.len());
        Ok(Self {
            certificates: certificates.map(|certificate| certificate.raw_bytes.0).collect(),
            is_chain,
            key_hint: public_key.and_then(|key| key.hint),
            message: [header.as_bytes(), &payload].concat(),
            payload,
            signature: signatures.0.sig.0,
            entries,
            timestamps,
            serialization,
            signed,
        })
    }

    /// How `tree` differs from what was signed, and which of its files the signer left out.
    pub fn compare(&self, tree: &Tree) -> (Vec<String>, Vec<String>) {
        let (mut changes, mut left_out) = (Vec::new(), Vec::new());
        let line = |how: &str, path: &Path| format!("{how}: {}", path.display());
        for (path, entry) in tree.entries.iter().filter(|(path, _)| *path != Path::new(FILE)) {
            let content = match entry.kind {
                EntryKind::File { .. } => Some(entry),
                EntryKind::Symlink { .. } => {
                    tree.resolve(path).filter(|_| self.serialization.allow_symlinks)
                }
            };
            let is_ignored =
                || self.serialization.ignore_paths.iter().any(|ignored| path.starts_with(ignored));
            match self.signed.get(path) {
                Some(hash) if content.is_some_and(|entry| entry.hash == *hash) => {}
                Some(_) => changes.push(line("changed", path)),
                None if is_ignored() => left_out.push(line("not signed", path)),
                None => changes.push(line("added", path)),
            }
        }
        let is_missing =
            |path: &&PathBuf| !tree.entries.contains_key(*path) && !is_outside_digest(path);
        changes.extend(self.signed.keys().filter(is_missing).map(|path| line("missing", path)));
        (changes, left_out)
    }
}
