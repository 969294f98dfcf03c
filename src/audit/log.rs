//! Writing a log. A record counts once it is synced and a checkpoint covers it.

use std::{
    fmt,
    fs::{self, File},
    io::{self, Seek},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
    str::FromStr,
};

use jiff::Timestamp;

use super::{
    Event, Record, RequestId, chain,
    checkpoint::{Checkpoint, Position},
};
use crate::{
    base::{Context, Error, Result, files, home::Home, text},
    model::{Hash, serde_as_text},
    trust::{OwnKey, SecretKey},
};

const OPERATOR: &str = "operator";

/// Names a session's log, or the operator's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogId(String);

impl LogId {
    /// The length of every session's id.
    pub const LEN: usize = "20260101-120000-0123abcd".len();

    /// The log of approvals and changes to trust.
    pub fn operator() -> Self {
        Self(OPERATOR.to_owned())
    }

    pub fn new_session() -> Result<Self> {
        let random = getrandom::u32().map_err(|e| Error::runtime(format!("no randomness: {e}")))?;
        Ok(Self(format!("{}-{random:08x}", Timestamp::now().strftime("%Y%m%d-%H%M%S"))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn path(&self, home: &Home) -> PathBuf {
        home.state.join("logs").join(format!("{self}.jsonl"))
    }

    pub(super) fn checkpoint_path(&self, home: &Home) -> PathBuf {
        home.state.join("checkpoints").join(format!("{self}.json"))
    }

    /// Whether there is any trace of this log.
    pub fn exists(&self, home: &Home) -> bool {
        self.path(home).exists() || self.checkpoint_path(home).exists()
    }
}

impl FromStr for LogId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let session =
            text.len() == Self::LEN && text.chars().all(|c| c == '-' || c.is_ascii_hexdigit());
        if !session && text != OPERATOR {
            return Err(format!("`{text}` is not a session: `skillrein audit list` shows them"));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(LogId);

/// The one writer of a log; it holds a lock on the file.
pub struct Log {
    id: LogId,
    path: PathBuf,
    file: File,
    checkpoint: File,
    key: SecretKey,
    /// Where the chain ends, counting `unsealed`.
    end: Position,
    unsealed: Vec<u8>,
    /// After a failed write nobody knows what the disk holds, so nothing more is written.
    broken: Option<Error>,
}

impl Log {
    /// Starts a new log, or continues one that verifies, waiting for its writer to finish.
    pub fn open(home: &Home, id: &LogId) -> Result<Self> {
        let (path, checkpoint_path) = (id.path(home), id.checkpoint_path(home));
        let key = OwnKey::Log.load_or_create(home)?;
        home.prepare_state()?;
        let file = open_file(&path)?;
        file.lock().at("lock", &path)?;
        let checkpoint = open_file(&checkpoint_path)?;
        let is_empty = |file: &File| file.metadata().is_ok_and(|meta| meta.len() == 0);
        let is_new = is_empty(&file) && is_empty(&checkpoint);
        let found = (!is_new).then(|| chain::verify(home, id)).transpose().map_err(|e| {
            let (log, checkpoint) = (path.display(), checkpoint_path.display());
            e.help(format!("restore it, or keep it as evidence by moving {log} and {checkpoint}"))
        })?;

        let end = found.map_or(Position::START, |sealed| sealed.end);
        let mut log = Self {
            id: id.clone(),
            path,
            file,
            checkpoint,
            key,
            end,
            unsealed: Vec::new(),
            broken: None,
        };
        log.write(true)?;
        match found {
            None => {
                files::sync(files::parent(&log.path))?;
                files::sync(files::parent(&checkpoint_path))?;
            }
            Some(sealed) if sealed.open => log.recover(sealed.unsealed_bytes)?,
            Some(_) => {}
        }
        Ok(log)
    }

    /// Adds one record to the operator's log.
    pub fn announce(home: &Home, event: Event) -> Result<()> {
        let mut log = Self::open(home, &LogId::operator())?;
        log.note(event)?;
        log.close()
    }

    /// Whether a live process is writing this log.
    pub fn is_in_use(home: &Home, id: &LogId) -> bool {
        File::open(id.path(home)).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    /// Closes a log whose writer has died, and leaves any other as it is.
    pub fn close_abandoned(home: &Home, id: &LogId) -> Result<()> {
        if !Self::is_in_use(home, id) && chain::verify(home, id)?.open {
            Self::open(home, id)?.close()?;
        }
        Ok(())
    }

    pub fn id(&self) -> &LogId {
        &self.id
    }

    /// How many records there are, and the hash of the last.
    pub fn head(&self) -> (u64, Hash) {
        (self.end.records, self.end.head)
    }

    /// An id that no other request has: the log's, and the number of the next record.
    pub fn new_request(&self) -> RequestId {
        RequestId(format!("{}/{}", self.id, self.end.records + 1))
    }

    /// Appends a record that belongs to no call.
    pub fn note(&mut self, event: Event) -> Result<()> {
        self.append(&self.new_request(), event)
    }

    /// Appends in memory; `seal` makes it count.
    pub fn append(&mut self, request: &RequestId, mut event: Event) -> Result<()> {
        event.redact();
        let Position { records, bytes, head } = self.end;
        let (seq, request_id) = (records + 1, request.clone());
        let record = Record { prev_hash: head, seq, time: Timestamp::now(), request_id, event };
        let line = text::json_line(&record).at("encode a record for", &self.path)?;
        self.unsealed.extend(line.as_bytes());
        self.unsealed.push(b'\n');
        self.end =
            Position { records: seq, bytes: bytes + line.len() as u64 + 1, head: Hash::of(line) };
        Ok(())
    }

    pub fn seal(&mut self) -> Result<()> {
        self.write(true)
    }

    /// Seals, if anything was appended since the last time.
    pub fn flush(&mut self) -> Result<()> {
        if self.unsealed.is_empty() && self.broken.is_none() { Ok(()) } else { self.seal() }
    }

    pub fn close(mut self) -> Result<()> {
        self.write(false)
    }

    fn write(&mut self, open: bool) -> Result<()> {
        self.broken.clone().map_or(Ok(()), Err)?;
        self.write_out(open).inspect_err(|error| self.broken = Some(error.clone()))
    }

    fn write_out(&mut self, open: bool) -> Result<()> {
        let lines = std::mem::take(&mut self.unsealed);
        if !lines.is_empty() {
            let sealed = self.end.bytes - lines.len() as u64;
            // Writing on would cover up the forgery.
            if self.file.metadata().at("read", &self.path)?.len() != sealed {
                let path = self.path.display();
                return Err(Error::check(format!(
                    "F2 audit forgery: something else wrote to {path}"
                )));
            }
            let written = self.file.write_all_at(&lines, sealed);
            written.and_then(|()| self.file.sync_data()).at("write", &self.path)?;
        }
        Checkpoint::write(&self.checkpoint, &self.id, self.end, open, &self.key)
            .at("write the checkpoint of", &self.path)
    }

    /// Sets aside what a dead writer left unsealed. Nothing was done on the strength of it.
    fn recover(&mut self, unsealed_bytes: u64) -> Result<()> {
        if unsealed_bytes > 0 {
            let aside = self.path.with_extension("unsealed");
            let mut set_aside = || {
                self.file.seek(io::SeekFrom::Start(self.end.bytes))?;
                let mut aside = File::options().append(true).create(true).open(&aside)?;
                io::copy(&mut self.file, &mut aside)?;
                self.file.set_len(self.end.bytes)
            };
            set_aside().at("write", &aside)?;
        }
        self.note(Event::SessionRecovered { unsealed_bytes })
    }
}

fn open_file(path: &Path) -> Result<File> {
    files::private_dir(files::parent(path))?;
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true).create(true).truncate(false).mode(0o600);
    options.open(path).at("open", path)
}
