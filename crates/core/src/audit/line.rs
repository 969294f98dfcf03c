//! One line of a log. A transaction's can run to hundreds of megabytes, so such a line is never
//! held whole: its effects are parsed straight from the file.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom},
    ops::Range,
    path::Path,
};

use jiff::Timestamp;
use serde::{Deserialize, de::DeserializeOwned};
use sha2::{Digest, Sha256};

use super::{Event, Record, RequestId, checkpoint::Position};
use crate::{
    base::{Context, Error, Result, format},
    model::Hash,
};

const MAX_HELD: u64 = 1 << 20;
/// Within a string the quotes would be escaped.
const EFFECTS_KEY: &[u8] = br#","effects":["#;

#[derive(Clone, Default)]
pub(super) struct Line {
    pub number: u64,
    /// The whole record or, of a long one, the keys before its effects.
    json: Vec<u8>,
    /// Where a long one is in the file.
    long: Option<Range<u64>>,
}

/// A record without its body.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    prev_hash: Hash,
    seq: u64,
    time: Timestamp,
    request_id: RequestId,
    #[serde(rename = "type")]
    kind: String,
}

impl Line {
    /// Becomes the line that follows `after`, and returns where that ends. `None` if it has no end.
    pub fn read_next(
        &mut self,
        reader: &mut impl BufRead,
        after: Position,
    ) -> io::Result<Option<Position>> {
        (self.number, self.long) = (after.records + 1, None);
        self.json.clear();
        let (mut hasher, mut end, mut piece) = (Sha256::new(), after.bytes, Vec::new());
        loop {
            let is_first = end == after.bytes;
            let buffer = if self.long.is_some() { &mut piece } else { &mut self.json };
            let start = buffer.len();
            let read = reader.take(MAX_HELD).read_until(b'\n', buffer)?;
            if read == 0 {
                return Ok(None);
            }
            end += read as u64;
            let is_last = buffer.pop_if(|byte| *byte == b'\n').is_some();
            hasher.update(buffer.get(start..).unwrap_or_default());
            piece.clear();
            if is_last {
                self.long = self.long.take().map(|_| after.bytes..end);
                let head = Hash(hasher.finalize().into());
                return Ok(Some(Position { records: self.number, bytes: end, head }));
            }
            if is_first && let Some(key) = memchr::memmem::find(&self.json, EFFECTS_KEY) {
                self.json.truncate(key);
                self.json.push(b'}');
                self.long = Some(after.bytes..end);
            }
        }
    }

    pub fn start(&self) -> &[u8] {
        &self.json
    }

    pub fn is_long(&self) -> bool {
        self.long.is_some()
    }

    /// Some of its keys. Those from a long line's effects on are absent.
    pub fn peek<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(&self.json).map_err(|e| self.malformed(e))
    }

    /// `log` is the file that it was read from.
    pub fn record(&self, log: &Path) -> Result<Record> {
        let Some(range) = &self.long else {
            // The second attempt is for its error, which names the file and any newer format.
            let again = |_| format::parse_json(log, &String::from_utf8_lossy(&self.json));
            let blame = |e: Error| if e.is_newer { e } else { self.malformed(e) };
            return serde_json::from_slice(&self.json).or_else(again).map_err(blame);
        };
        // Parsed as an `Event`, all of it would first be held as a tree of JSON values.
        let Header { prev_hash, seq, time, request_id, kind } = self.peek()?;
        let event = match kind.as_str() {
            "reversible.request" => Event::ReversibleRequest(self.parse(log, range)?),
            "irreversible.request" => Event::IrreversibleRequest(self.parse(log, range)?),
            "reversible.executed" => Event::ReversibleExecuted(self.parse(log, range)?),
            "irreversible.executed" => Event::IrreversibleExecuted(self.parse(log, range)?),
            _ => return self.parse(log, range),
        };
        Ok(Record { prev_hash, seq, time, request_id, event })
    }

    fn parse<T: DeserializeOwned>(&self, log: &Path, range: &Range<u64>) -> Result<T> {
        let mut file = File::open(log).at("open", log)?;
        file.seek(SeekFrom::Start(range.start)).at("read", log)?;
        let line = BufReader::with_capacity(256 << 10, file.take(range.end - range.start));
        serde_json::from_reader(line).map_err(|e| self.malformed(e))
    }

    fn malformed(&self, cause: impl std::fmt::Display) -> Error {
        Error::check(format!("record {}: {cause}", self.number))
    }
}
