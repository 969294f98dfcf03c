//! Every manifest accepted under one skill name, and where its bytes were seen.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    base::{
        Context, Result,
        files::{self, Format},
    },
    model::{Digest, KeyId, Manifest, RawPath},
    trust::{Reason, Refusal, Revocations, Signed},
};

/// The file `v000001.json` and its successors. Never rewritten.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredEntry {
    format: Format<1>,
    time: Timestamp,
    /// The canonical JSON as a string, so that storing it cannot change the signed bytes.
    manifest: String,
    signature: String,
}

/// The file `index.json`. It repeats what identifies each entry, so that removing an entry's
/// file neither lowers the highest version seen nor makes its skill look never approved.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    format: Format<1>,
    entries: BTreeMap<u32, Summary>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    pub signer: KeyId,
    pub source: Option<String>,
    pub version: u32,
    pub digest: Digest,
    pub places: Vec<RawPath>,
}

impl Summary {
    pub fn is_revoked(&self, revoked: &Revocations) -> bool {
        revoked.digests.contains(&self.digest) || revoked.signers.contains(&self.signer)
    }

    pub fn was_at(&self, place: &Path) -> bool {
        self.places.iter().any(|seen| **seen == *place)
    }
}

pub struct History {
    dir: PathBuf,
    index: Index,
}

impl History {
    pub fn load(dir: PathBuf) -> Result<Self> {
        let index = files::load_json(&dir.join("index.json"))?.unwrap_or_default();
        Ok(Self { dir, index })
    }

    /// Entries with their numbers, newest first.
    pub fn entries(&self) -> impl Iterator<Item = (u32, &Summary)> {
        self.index.entries.iter().rev().map(|(number, summary)| (*number, summary))
    }

    pub fn places(&self) -> impl Iterator<Item = PathBuf> {
        self.entries().flat_map(|(_, entry)| &entry.places).map(|place| place.to_path_buf())
    }

    /// Step 1 of §3.4, for a stored manifest.
    pub fn signed(&self, number: u32) -> Result<Signed, Refusal> {
        let path = self.entry_path(number);
        let read = || {
            let bytes = fs::read(&path).at("read", &path)?;
            let entry: StoredEntry = files::parse_json(&path, &String::from_utf8_lossy(&bytes))?;
            Signed::parse(&path, &entry.manifest, entry.signature)
        };
        read().map_err(|e| Reason::MalformedManifest.because(e.message))
    }

    pub fn next_version(&self, signer: &KeyId, source: &Option<String>) -> u32 {
        let line = self.entries().filter(|(_, e)| e.signer == *signer && e.source == *source);
        line.map(|(_, entry)| entry.version).max().unwrap_or(0).saturating_add(1)
    }

    /// Refuses a manifest when a newer, unrevoked one from its signer and source has been seen.
    pub fn check_replay(&self, claim: &Manifest, revoked: &Revocations) -> Result<(), Refusal> {
        let newer = self.entries().find(|(_, entry)| {
            (&entry.signer, &entry.source) == (&claim.signer, &claim.source)
                && entry.version > claim.version
                && !entry.is_revoked(revoked)
        });
        newer.map_or(Ok(()), |(_, newer)| {
            let (old, new) = (claim.version, newer.version);
            Err(Reason::Replayed.because(format!("it is version {old}, and {new} replaced that")))
        })
    }

    /// The entry that holds this very manifest.
    pub fn find(&self, signed: &Signed) -> Option<(u32, &Summary)> {
        self.entries().filter(|(_, entry)| entry.digest == signed.claim().digest).find(|(n, _)| {
            self.signed(*n).is_ok_and(|stored| stored.canonical() == signed.canonical())
        })
    }

    /// Notes that `signed` was accepted for the folder `place`. The caller holds the ledger's lock.
    pub fn record(&mut self, signed: &Signed, place: &Path) -> Result<()> {
        let number = match self.find(signed) {
            Some((number, _)) => number,
            None => self.write_entry(signed)?,
        };
        let claim = signed.claim();
        let summary = self.index.entries.entry(number).or_insert_with(|| Summary {
            signer: claim.signer.clone(),
            source: claim.source.clone(),
            version: claim.version,
            digest: claim.digest,
            places: Vec::new(),
        });
        if !summary.was_at(place) {
            summary.places.push(place.into());
        }
        files::save_json(&self.dir.join("index.json"), &self.index)
    }

    fn write_entry(&self, signed: &Signed) -> Result<u32> {
        let number = self.entries().next().map_or(1, |(newest, _)| newest + 1);
        let entry = StoredEntry {
            format: Format,
            time: Timestamp::now(),
            manifest: signed.canonical().to_owned(),
            signature: signed.signature().to_owned(),
        };
        files::private_dir(&self.dir)?;
        files::save_json(&self.entry_path(number), &entry)?;
        files::sync(files::parent(&self.dir))?;
        Ok(number)
    }

    fn entry_path(&self, number: u32) -> PathBuf {
        self.dir.join(format!("v{number:06}.json"))
    }
}
