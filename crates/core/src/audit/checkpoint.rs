//! A signed statement of how long a log is. A bare chain cannot show that its end was cut off.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use serde::{Deserialize, Serialize};

use super::{LogId, Record};
use crate::{
    base::{
        Context, Error, Result,
        format::{self, Format, Stored},
    },
    model::Hash,
    trust::{PublicKey, SecretKey},
};

/// One disk sector, so that overwriting it in place is atomic.
const SIZE: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub records: u64,
    pub bytes: u64,
    /// The hash of the last line.
    pub head: Hash,
}

impl Position {
    pub const START: Self = Self { records: 0, bytes: 0, head: Hash::ZERO };
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checkpoint {
    format: Format<Self>,
    pub end: Position,
    /// A writer had the log open, so bytes past `end` may be a write that it never finished.
    pub open: bool,
    signature: String,
}

/// Its version is its log's: later releases append to old logs, and every reader comes here first.
impl Stored for Checkpoint {
    const NAME: &str = Record::NAME;
    const VERSION: u32 = Record::VERSION;
}

impl Checkpoint {
    fn message(id: &LogId, end: Position, open: bool) -> String {
        let Position { records, bytes, head } = end;
        format!("skillrein-checkpoint-v1 {id} {records} {bytes} {head} {open}")
    }

    pub fn write(
        file: &File,
        id: &LogId,
        end: Position,
        open: bool,
        key: &SecretKey,
    ) -> io::Result<()> {
        let signature = hex::encode(key.sign(Self::message(id, end, open).as_bytes()));
        let mut json = serde_json::to_vec(&Self { format: Format::CURRENT, end, open, signature })?;
        json.resize(SIZE - 1, b' ');
        json.push(b'\n');
        file.lock()?;
        let written = file.write_all_at(&json, 0);
        file.unlock()?;
        written.and_then(|()| file.sync_data())
    }

    pub fn read(path: &Path, id: &LogId, key: &PublicKey) -> Result<Self> {
        let mut text = String::new();
        let read = File::open(path).and_then(|file| {
            file.lock_shared()?;
            file.take(2 * SIZE as u64).read_to_string(&mut text)
        });
        read.at("read the checkpoint", path).map_err(Error::check)?;
        let checkpoint: Self = format::parse_json(path, &text)
            .map_err(|e| if e.is_newer { e } else { Error::check(e) })?;
        let message = Self::message(id, checkpoint.end, checkpoint.open);
        if !hex::decode(&checkpoint.signature)
            .is_ok_and(|sig| key.verifies(message.as_bytes(), &sig))
        {
            return Err(Error::check(format!("the signature of {} is wrong", path.display())));
        }
        Ok(checkpoint)
    }
}
