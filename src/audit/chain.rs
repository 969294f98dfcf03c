//! Reading a log back, and proving that it is the one that was written.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Read},
};

use serde::{Deserialize, de::IgnoredAny};

use super::{
    LogId, Record, Verdict,
    checkpoint::{Checkpoint, Position},
};
use crate::{
    base::{Context, Error, Result, format, home::Home},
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
    let keep = |number, line: &[u8]| parse(home, id, number, line).map(|it| records.push(it));
    walk(home, id, keep).map(|_| records)
}

/// The first record of a log that verifies.
pub fn read_first(home: &Home, id: &LogId) -> Result<Option<Record>> {
    let mut first = None;
    let keep = |number, line: &[u8]| {
        if number == 1 {
            first = Some(parse(home, id, number, line)?);
        }
        Ok(())
    };
    walk(home, id, keep).map(|_| first)
}

/// Just enough of a record to sort it. Reading all of it takes several times as long.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Outline<'a> {
    request_id: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
}

/// Of a decision, or of what was executed.
#[derive(Deserialize)]
struct Upshot {
    decision: Option<Verdict>,
    #[serde(default)]
    effects: Vec<IgnoredAny>,
}

/// The session's own records, and those of the requests that changed files. A long log has few.
pub fn read_commits(home: &Home, id: &LogId) -> Result<Vec<Record>> {
    let (mut kept, mut open) = (Vec::new(), HashMap::<String, Vec<(u64, Vec<u8>)>>::new());
    let sift = |number, line: &[u8]| {
        let malformed = |e| Error::check(format!("record {number}: {e}"));
        let upshot = || serde_json::from_slice::<Upshot>(line).map_err(malformed);
        let Outline { request_id: request, kind } =
            serde_json::from_slice(line).map_err(malformed)?;
        match kind.trim_start_matches("ir").strip_prefix("reversible.") {
            _ if number == 1 || kind.starts_with("session.") => {
                kept.push(parse(home, id, number, line)?)
            }
            Some("executed") if !upshot()?.effects.is_empty() => {
                for (number, line) in open.remove(request).into_iter().flatten() {
                    kept.push(parse(home, id, number, &line)?);
                }
                kept.push(parse(home, id, number, line)?);
            }
            Some("executed" | "error") => drop(open.remove(request)),
            Some("decision") if upshot()?.decision == Some(Verdict::Deny) => {
                drop(open.remove(request))
            }
            Some(_) => open.entry(request.to_owned()).or_default().push((number, line.into())),
            None => {}
        }
        Ok(())
    };
    walk(home, id, sift).map(|_| kept)
}

fn parse(home: &Home, id: &LogId, number: u64, line: &[u8]) -> Result<Record> {
    // The second attempt is for its error, which names the file and any newer format.
    let again = |_| format::parse_json(&id.path(home), &String::from_utf8_lossy(line));
    let blame =
        |e: Error| if e.is_newer { e } else { Error::check(format!("record {number}: {e}")) };
    serde_json::from_slice(line).or_else(again).map_err(blame)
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
