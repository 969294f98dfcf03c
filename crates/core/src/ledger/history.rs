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
        Context, Error, Result, files,
        format::{self, Format, Stored},
    },
    model::{Digest, KeyId, Manifest, RawPath},
    trust::{Reason, Refusal, Revocations, Signed},
};

pub const INDEX: &str = "index.json";

/// The file `v000001.json` and its successors. Never rewritten.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredEntry {
    format: Format<Self>,
    time: Timestamp,
    /// The canonical JSON as a string, so that storing it cannot change the signed bytes.
    manifest: String,
    signature: String,
    #[serde(default)]
    locked: bool,
}

impl Stored for StoredEntry {
    const NAME: &str = "ledger entry";
}

/// The file `index.json`. It repeats what identifies each entry, so that removing an entry's
/// file neither lowers the highest version seen nor makes its skill look never approved.
#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Index {
    format: Format<Self>,
    entries: BTreeMap<u32, Summary>,
    /// The entries accepted in each folder, in the order in which that happened.
    places: BTreeMap<RawPath, Vec<u32>>,
}

impl Stored for Index {
    const NAME: &str = "ledger index";
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Summary {
    pub signer: KeyId,
    pub source: Option<String>,
    pub version: u32,
    pub digest: Digest,
    /// It came from a lock file, and so is someone's approval and not a publisher's manifest.
    pub locked: bool,
}

impl Summary {
    pub fn new(claim: &Manifest, locked: bool) -> Self {
        let Manifest { signer, source, version, digest, .. } = claim.clone();
        Self { signer, source, version, digest, locked }
    }

    pub fn is_revoked(&self, revoked: &Revocations) -> bool {
        revoked.digests.contains(&self.digest) || revoked.signers.contains(&self.signer)
    }

    /// Versions count per signer and source.
    pub fn replaces(&self, other: &Self) -> bool {
        (&self.signer, &self.source) == (&other.signer, &other.source)
            && self.version > other.version
    }
}

pub struct History {
    dir: PathBuf,
    index: Index,
}

impl History {
    /// Fails if the index is damaged or was removed, which must not read as never approved.
    pub fn load(dir: PathBuf) -> Result<Self, Refusal> {
        let damaged = |cause| Reason::StoredCopyDamaged.because(format!("in the ledger, {cause}"));
        let path = dir.join(INDEX);
        // In this order because the index is written before the first entry.
        let has_entries = entry_path(&dir, 1).exists();
        match format::load_json(&path).map_err(|e| unless_newer(e, damaged))? {
            None if has_entries => Err(damaged(format!("{} is missing", path.display()))),
            index => Ok(Self { dir, index: index.unwrap_or_default() }),
        }
    }

    /// As `load`, but rebuilds a damaged index from the entries. Only their places are lost.
    pub fn load_or_rebuild(dir: PathBuf) -> Result<Self> {
        match Self::load(dir.clone()) {
            Ok(history) => return Ok(history),
            Err(newer) if newer.reason == Reason::NewerFormat => {
                return Err(Error::input(newer.message));
            }
            Err(_) => {}
        }
        let mut index = Index::default();
        for file in fs::read_dir(&dir).at("list", &dir)? {
            let name = file.at("list", &dir)?.file_name();
            let number =
                name.to_str().and_then(|name| name.strip_prefix('v')?.strip_suffix(".json"));
            let Some(Ok(number)) = number.map(str::parse) else { continue };
            match read_entry(&entry_path(&dir, number)) {
                Ok((signed, locked)) => {
                    _ = index.entries.insert(number, Summary::new(signed.claim(), locked))
                }
                // Passing it over would give its number to the next entry.
                Err(error) if error.is_newer => return Err(error),
                Err(_) => {}
            }
        }
        Ok(Self { dir, index })
    }

    /// Entries with their numbers, newest first.
    pub fn entries(&self) -> impl Iterator<Item = (u32, &Summary)> {
        self.index.entries.iter().rev().map(|(number, summary)| (*number, summary))
    }

    /// The entries accepted in one folder, the latest first.
    pub fn at(&self, place: &Path) -> impl Iterator<Item = (u32, &Summary)> {
        let numbers = self.index.places.get(&RawPath::from(place)).into_iter().flatten().rev();
        numbers.filter_map(|number| Some((*number, self.index.entries.get(number)?)))
    }

    pub fn places(&self) -> impl Iterator<Item = PathBuf> {
        self.index.places.keys().map(|place| place.to_path_buf())
    }

    /// Step 1 of §3.4, for a stored manifest.
    pub fn signed(&self, number: u32) -> Result<Signed, Refusal> {
        let (signed, _) = read_entry(&entry_path(&self.dir, number))
            .map_err(|e| unless_newer(e, |why| Reason::MalformedManifest.because(why)))?;
        Ok(signed)
    }

    pub fn next_version(&self, signer: &KeyId, source: &Option<String>) -> u32 {
        let line = self.entries().filter(|(_, e)| e.signer == *signer && e.source == *source);
        line.map(|(_, entry)| entry.version).max().unwrap_or(0).saturating_add(1)
    }

    /// Refuses a manifest when a newer, unrevoked one from its signer and source has been seen.
    pub fn check_replay(&self, claim: &Manifest, revoked: &Revocations) -> Result<(), Refusal> {
        let claimed = Summary::new(claim, false);
        let newer = self.entries().find(|(_, e)| e.replaces(&claimed) && !e.is_revoked(revoked));
        newer.map_or(Ok(()), |(_, newer)| {
            let (old, new) = (claim.version, newer.version);
            Err(Reason::Replayed.because(format!("it is version {old}, and {new} replaced that")))
        })
    }

    /// The entry that holds this very manifest.
    pub fn find(&self, signed: &Signed) -> Option<u32> {
        let numbers = self.entries().filter(|(_, e)| e.digest == signed.claim().digest);
        numbers.map(|(number, _)| number).find(|number| {
            read_stored(&entry_path(&self.dir, *number)).is_ok_and(|stored| {
                stored.manifest == signed.canonical() && stored.signature == signed.signature()
            })
        })
    }

    pub fn is_latest_at(&self, number: u32, place: &Path) -> bool {
        self.at(place).next().is_some_and(|(latest, _)| latest == number)
    }

    /// Notes that `signed` was accepted for the folder `place`. The caller holds the ledger's lock.
    pub fn record(&mut self, signed: &Signed, locked: bool, place: &Path) -> Result<()> {
        let number = match self.find(signed) {
            Some(number) => number,
            None => self.write_entry(signed, locked)?,
        };
        self.index.entries.entry(number).or_insert_with(|| Summary::new(signed.claim(), locked));
        let accepted = self.index.places.entry(place.into()).or_default();
        accepted.retain(|earlier| *earlier != number);
        accepted.push(number);
        self.save()
    }

    fn write_entry(&self, signed: &Signed, locked: bool) -> Result<u32> {
        let number = self.entries().next().map_or(1, |(newest, _)| newest + 1);
        let entry = StoredEntry {
            format: Format::CURRENT,
            time: Timestamp::now(),
            manifest: signed.canonical().to_owned(),
            signature: signed.signature().to_owned(),
            locked,
        };
        if number == 1 {
            files::private_dir(&self.dir)?;
            self.save()?;
            files::sync(files::parent(&self.dir))?;
        }
        files::save_json(&entry_path(&self.dir, number), &entry)?;
        Ok(number)
    }

    fn save(&self) -> Result<()> {
        files::save_json(&self.dir.join(INDEX), &self.index)
    }
}

/// What a newer release wrote is no sign of tampering.
fn unless_newer(error: Error, damage: impl FnOnce(String) -> Refusal) -> Refusal {
    if error.is_newer { Reason::NewerFormat.because(error.message) } else { damage(error.message) }
}

fn entry_path(dir: &Path, number: u32) -> PathBuf {
    dir.join(format!("v{number:06}.json"))
}

fn read_stored(path: &Path) -> Result<StoredEntry> {
    format::parse_json(path, &String::from_utf8_lossy(&fs::read(path).at("read", path)?))
}

fn read_entry(path: &Path) -> Result<(Signed, bool)> {
    let entry = read_stored(path)?;
    Ok((Signed::parse(path, &entry.manifest, entry.signature)?, entry.locked))
}
