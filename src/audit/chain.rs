//! Reading a log back, and proving that it is the one that was written.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Read},
};

use super::{
    LogId, Record, Stage, Verdict,
    checkpoint::{Checkpoint, Position},
};
use crate::{
    base::{Context, Error, Result, files, home::Home},
    model::Hash,
    trust::OwnKey,
};

/// A log whose chain ends where its signed checkpoint says.
#[derive(Clone, Copy, Debug)]
pub struct Sealed {
    pub(super) end: Position,
    /// Whether it is still being written, or its writer died.
    pub open: bool,
    /// Bytes that an open log's writer has not sealed. They are not part of the log.
    pub unsealed_bytes: u64,
}

impl Sealed {
    pub fn records(&self) -> u64 {
        self.end.records
    }

    pub fn head(&self) -> Hash {
        self.end.head
    }
}

pub fn verify(home: &Home, id: &LogId) -> Result<Sealed> {
    walk(home, id, |_, _| Ok(()))
}

/// The records of a log that verifies.
pub fn read(home: &Home, id: &LogId) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    each_record(home, id, |record| records.push(record)).map(|()| records)
}

/// The first record, and those of the requests that changed files. A long session has few.
pub fn read_commits(home: &Home, id: &LogId) -> Result<Vec<Record>> {
    let (mut kept, mut open) = (Vec::new(), HashMap::<_, Vec<Record>>::new());
    each_record(home, id, |record| match record.event.stage() {
        _ if kept.is_empty() => kept.push(record),
        Some(Stage::Executed(done)) if !done.effects.is_empty() => {
            kept.extend(open.remove(&record.request_id).into_iter().flatten().chain([record]));
        }
        Some(Stage::Decision(it)) if it.decision == Verdict::Deny => {
            drop(open.remove(&record.request_id))
        }
        Some(Stage::Executed(_) | Stage::Error(_)) => drop(open.remove(&record.request_id)),
        Some(_) => open.entry(record.request_id.clone()).or_default().push(record),
        None => {}
    })
    .map(|()| kept)
}

fn each_record(home: &Home, id: &LogId, mut visit: impl FnMut(Record)) -> Result<()> {
    let path = id.path(home);
    walk(home, id, |number, line| {
        let record = files::parse_json(&path, &String::from_utf8_lossy(line));
        visit(record.map_err(|e| Error::check(format!("record {number}: {e}")))?);
        Ok(())
    })
    .map(drop)
}

fn walk(
    home: &Home,
    id: &LogId,
    mut visit: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<Sealed> {
    let path = id.path(home);
    let broken =
        |how: String| Error::check(format!("{} fails verification: {how}", path.display()));
    let key = OwnKey::Log.public(home)?.ok_or_else(|| broken("the log key is missing".into()))?;
    let file = File::open(&path).at("open", &path).map_err(Error::check)?;
    // Measuring first means that a writer who appends meanwhile cannot look like a forger.
    let length = file.metadata().at("read", &path)?.len();
    let Checkpoint { end, open, .. } = Checkpoint::read(&id.checkpoint_path(home), id, &key)?;

    let mut reader = BufReader::with_capacity(256 << 10, file).take(end.bytes);
    let (mut at, mut line) = (Position::START, Vec::new());
    while reader.read_until(b'\n', &mut line).at("read", &path)? > 0 {
        let number = at.records + 1;
        let Some(record) = line.strip_suffix(b"\n") else {
            return Err(broken(format!("record {number} was edited or cut short")));
        };
        let link = record.strip_prefix(br#"{"prevHash":""#);
        if !link.is_some_and(|link| link.starts_with(&at.head.hex())) {
            return Err(broken(format!(
                "line {number} does not follow from the one before it, so a record was edited, \
                 moved or removed"
            )));
        }
        visit(number, record)?;
        at = Position {
            records: number,
            bytes: at.bytes + line.len() as u64,
            head: Hash::of(record),
        };
        line.clear();
    }

    let unsealed_bytes = length.saturating_sub(end.bytes);
    if at.records < end.records {
        let (found, sealed) = (at.records, end.records);
        Err(broken(format!("it has {found} records, and its signed checkpoint counts {sealed}")))
    } else if at != end {
        Err(broken("its last record is not the one that its checkpoint signed".into()))
    } else if unsealed_bytes > 0 && !open {
        Err(broken(format!("something was added after its last record, number {}", end.records)))
    } else {
        Ok(Sealed { end, open, unsealed_bytes })
    }
}
