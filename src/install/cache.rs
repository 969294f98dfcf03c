//! What `status` found last time, with the evidence that it still holds. Losing it costs only time.

use std::{
    collections::HashMap,
    env, fs,
    io::Write as _,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use skillrein_agents::Found;
use skillrein_core::{
    base::{files, home::Home, stamp::Stamp},
    ledger::Status,
    lock::InLock,
    model::{Digest, Hash},
    skill::TreeStamp,
    trust::{Trust, oms::Publishers},
};
use skillrein_scan::RULES_VERSION;

use super::examine::Facts;

/// How many records of other folders are carried along.
const MOST_CARRIED: usize = 2_000;

pub type Key = [u8; 32];

pub fn key(found: &Found, in_lock: &InLock) -> Key {
    let entry = format!("{:?}{}", in_lock.entry(), matches!(in_lock, InLock::Omitted));
    let parts = [found.path.as_os_str().as_bytes(), found.name().as_bytes(), entry.as_bytes()];
    Hash::of(parts.join(&0)).0
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub folder: TreeStamp,
    pub ledger: Vec<TreeStamp>,
    /// Of the trust that they were judged under.
    pub trust: Key,
    pub scanned: Option<Status>,
    pub facts: Facts,
}

pub struct StatusCache {
    path: PathBuf,
    /// Another build may judge or encode differently, so each reads only what it wrote.
    build: String,
    pub trust: Key,
    records: HashMap<Key, Record>,
    scanned: HashMap<Digest, Status>,
}

impl StatusCache {
    pub fn load(home: &Home, trust: &Trust, publishers: &Publishers) -> Self {
        let program = env::current_exe().ok().and_then(|path| Stamp::at(&path));
        let build = format!("{} {RULES_VERSION} {program:?}", env!("CARGO_PKG_VERSION"));

        let inputs = format!("{} {publishers:?}", trust.fingerprint());
        let path = home.state.join("cache/status");
        let records: HashMap<Key, Record> = read(&path, &build).unwrap_or_default();
        let scanned =
            records.values().filter_map(|record| record.facts.digest.zip(record.scanned)).collect();
        Self { path, build, trust: Hash::of(inputs).0, records, scanned }
    }

    /// The record under `key`, if nothing that it rests on has changed.
    pub fn get(&self, key: &Key) -> Option<&Record> {
        self.records.get(key).filter(|record| {
            record.trust == self.trust
                && record.ledger.iter().all(TreeStamp::holds)
                && record.folder.holds()
        })
    }

    pub fn scanned(&self, digest: Digest) -> Option<Status> {
        self.scanned.get(&digest).copied()
    }

    /// Takes the key of each skill that this run looked at, with its record if that is new.
    pub fn save(mut self, looked_at: Vec<(Key, Option<Record>)>) {
        if looked_at.iter().all(|(_, fresh)| fresh.is_none()) {
            // The process is about to end, which frees these faster.
            return std::mem::forget(self.records);
        }
        let mut records = HashMap::new();
        for (key, fresh) in looked_at {
            records.extend(fresh.or(self.records.remove(&key)).map(|record| (key, record)));
        }
        records.extend(
            self.records.into_iter().filter(|(_, record)| record.folder.holds()).take(MOST_CARRIED),
        );
        // A state folder that cannot be written is no reason to withhold the answer.
        let _ = write(&self.path, &self.build, &records);
    }
}

fn read(path: &Path, build: &str) -> Option<HashMap<Key, Record>> {
    let bytes = fs::read(path).ok()?;
    let (sum, body) = bytes.strip_prefix(build.as_bytes())?.split_first_chunk()?;
    (Hash::of(body).0 == *sum).then(|| postcard::from_bytes(body).ok())?
}

/// Not synced: the checksum exposes a torn file.
fn write(path: &Path, build: &str, records: &HashMap<Key, Record>) -> Option<()> {
    let body = postcard::to_stdvec(records).ok()?;
    files::private_dir(files::parent(path)).ok()?;
    let mut file = tempfile::NamedTempFile::new_in(files::parent(path)).ok()?;
    file.write_all(&[build.as_bytes(), &Hash::of(&body).0, &body].concat()).ok()?;
    file.persist(path).ok().map(drop)
}
