//! A signature's entries in transparency logs, of Rekor 1 and 2.

use std::collections::BTreeSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use ring::digest::{SHA256, SHA384, digest};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{Value, json};
use x509_parser::{certificate::X509Certificate, pem::parse_x509_pem};

use super::root::{Log, LogId, TrustedRoot};
use crate::{
    model::Hash,
    trust::oms::{Bundle, bundle::Base64},
};

/// Protobuf's JSON writes a large integer as a string, and leaves a zero out.
#[derive(Clone, Copy, Default)]
struct Number(u64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let number = value.as_u64().or_else(|| value.as_str()?.parse().ok());
        number.map(Self).ok_or_else(|| D::Error::custom("a log entry has a bad number"))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    log_id: LogId,
    #[serde(default)]
    log_index: Number,
    /// Only a claim, unless the promise covers it.
    #[serde(default)]
    integrated_time: Number,
    inclusion_promise: Option<Promise>,
    inclusion_proof: Option<Proof>,
    canonicalized_body: Base64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Promise {
    signed_entry_timestamp: Base64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Proof {
    #[serde(default)]
    log_index: Number,
    tree_size: Number,
    root_hash: Option<Base64>,
    #[serde(default)]
    hashes: Vec<Base64>,
    checkpoint: Option<Checkpoint>,
}

#[derive(Deserialize)]
struct Checkpoint {
    envelope: String,
}

/// The bundle's entries in the logs that the root knows.
fn known<'a>(
    root: &'a TrustedRoot,
    bundle: &'a Bundle,
) -> impl Iterator<Item = (&'a Entry, &'a Log)> {
    let log = |entry: &Entry| root.tlogs.iter().find(|log| log.log_id == entry.log_id);
    bundle.entries.iter().filter_map(move |entry| Some((entry, log(entry)?)))
}

/// There must be an entry, and each must hold. Returns the times that the logs have signed for.
pub fn verify(
    root: &TrustedRoot,
    signer: &X509Certificate<'_>,
    bundle: &Bundle,
) -> Result<Vec<Timestamp>, String> {
    known(root, bundle).next().ok_or("it is in no transparency log of the trusted root")?;
    let (mut times, mut seen) = (Vec::new(), BTreeSet::new());
    for (entry, log) in known(root, bundle) {
        if !seen.insert((&entry.log_id.key_id.0, entry.log_index.0)) {
            return Err("it has one log entry twice".to_owned());
        }
        if entry.records(signer, bundle) != Some(true) {
            return Err("its log entry does not record this signature".to_owned());
        }
        if entry.is_in(log) != Some(true) {
            return Err("it has no sound proof that the log holds its entry".to_owned());
        }
        if let Some(promise) = &entry.inclusion_promise {
            times.push(entry.time(log, promise).ok_or("the log did not sign its entry's time")?);
        }
    }
    Ok(times)
}

pub fn check_keys(root: &TrustedRoot, bundle: &Bundle, time: Timestamp) -> Result<(), String> {
    match known(root, bundle).all(|(_, log)| log.counts_at(time)) {
        true => Ok(()),
        false => Err(format!("its log's key did not count at {time}")),
    }
}

impl Entry {
    /// Whether it names this signature, this certificate, and what was signed.
    fn records(&self, signer: &X509Certificate<'_>, bundle: &Bundle) -> Option<bool> {
        let body: Value = serde_json::from_slice(&self.canonicalized_body.0).ok()?;
        let text = |path: &str| body.pointer(path)?.as_str();
        let hex = |path| hex::decode(text(path)?).ok();
        let base64 = |path| STANDARD.decode(text(path)?).ok();
        let pem = |path| Some(parse_x509_pem(&base64(path)?).ok()?.1.contents);
        let (signed, hash, signature, certificate) = match (text("/kind")?, text("/apiVersion")?) {
            ("dsse", "0.0.1") => (
                &bundle.payload,
                hex("/spec/payloadHash/value")?,
                base64("/spec/signatures/0/signature")?,
                pem("/spec/signatures/0/verifier")?,
            ),
            ("intoto", "0.0.2") => (
                &bundle.payload,
                hex("/spec/content/payloadHash/value")?,
                STANDARD.decode(base64("/spec/content/envelope/signatures/0/sig")?).ok()?,
                pem("/spec/content/envelope/signatures/0/publicKey")?,
            ),
            ("hashedrekord", "0.0.1") => (
                &bundle.message,
                hex("/spec/data/hash/value")?,
                base64("/spec/signature/content")?,
                pem("/spec/signature/publicKey/content")?,
            ),
            ("hashedrekord", "0.0.2") => (
                &bundle.message,
                base64("/spec/hashedRekordV002/data/digest")?,
                base64("/spec/hashedRekordV002/signature/content")?,
                base64("/spec/hashedRekordV002/signature/verifier/x509Certificate/rawBytes")?,
            ),
            _ => return None,
        };
        let is_of_it = [&SHA256, &SHA384].iter().any(|it| digest(it, signed).as_ref() == hash);
        Some(is_of_it && signature == bundle.signature && certificate == signer.as_raw())
    }

    /// Whether its proof leads to the top of a tree that the log has signed, as a C2SP note.
    fn is_in(&self, log: &Log) -> Option<bool> {
        let proof = self.inclusion_proof.as_ref()?;
        let (note, signatures) = proof.checkpoint.as_ref()?.envelope.split_once("\n\n")?;
        let stated = Vec::from_iter(note.split('\n').skip(1).take(2));
        let top = STANDARD.encode(proof.top(&self.canonicalized_body.0)?.0);
        let hint = log.checkpoint_key_id.as_ref().unwrap_or(&log.log_id).key_id.0.get(..4)?;
        let is_the_logs = |line: &str| {
            let bytes = STANDARD.decode(line.strip_prefix("— ")?.rsplit(' ').next()?).ok()?;
            Some(log.signed(format!("{note}\n").as_bytes(), bytes.strip_prefix(hint)?))
        };
        let is_signed = signatures.lines().any(|line| is_the_logs(line) == Some(true));
        Some(is_signed && stated == [proof.tree_size.0.to_string(), top])
    }

    fn time(&self, log: &Log, promise: &Promise) -> Option<Timestamp> {
        let promised = serde_json_canonicalizer::to_vec(&json!({
            "body": STANDARD.encode(&self.canonicalized_body.0),
            "integratedTime": self.integrated_time.0,
            "logID": hex::encode(&self.log_id.key_id.0),
            "logIndex": self.log_index.0,
        }));
        log.signed(&promised.ok()?, &promise.signed_entry_timestamp.0).then_some(())?;
        Timestamp::from_second(self.integrated_time.0.try_into().ok()?).ok()
    }
}

impl Proof {
    /// The hash of the whole tree, by RFC 9162, section 2.1.3.2.
    fn top(&self, entry: &[u8]) -> Option<Hash> {
        let mut index = self.log_index.0;
        let mut last = self.tree_size.0.checked_sub(1).filter(|last| index <= *last)?;
        let (mut hash, mut siblings) = (Hash::of([&[0], entry].concat()), self.hashes.iter());
        while last > 0 {
            // The last node of a level may have no sibling, and then moves up as it is.
            if index % 2 == 1 || index < last {
                let sibling = <[u8; 32]>::try_from(&*siblings.next()?.0).ok()?;
                let [left, right] =
                    if index % 2 == 1 { [sibling, hash.0] } else { [hash.0, sibling] };
                hash = Hash::of([&[1][..], &left, &right].concat());
            }
            (index, last) = (index / 2, last / 2);
        }
        let is_as_stated = self.root_hash.as_ref().is_none_or(|stated| stated.0 == hash.0);
        (siblings.next().is_none() && is_as_stated).then_some(hash)
    }
}
