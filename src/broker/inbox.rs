//! Open questions, as files that another terminal or the console can answer.
//!
//! They are in the state folder, which no command and no harness can see.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    base::{
        Context, Error, Result,
        files::{self, Format},
        home::Home,
    },
    model::{Effect, RawPath},
};

/// A question, with all that is needed to answer it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Card {
    pub format: Format<1>,
    /// Short enough to type, and never used again.
    pub id: String,
    pub session: String,
    pub workspace: RawPath,
    pub expires: Timestamp,
    /// The active skills, each with its level.
    pub skills: Vec<(String, String)>,
    pub command: Option<String>,
    /// Why, in the agent's own words.
    pub reason: Option<String>,
    pub summary: Vec<String>,
    pub changes: Vec<Change>,
    /// The ways to say yes.
    pub choices: Vec<Choice>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub effect: Effect,
    pub guarded: bool,
    /// Absent once the diffs before it have used up their room.
    pub diff: Option<Vec<String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub key: String,
    pub label: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    /// A choice's key; none is a refusal.
    pub choice: Option<String>,
    /// Passed on to the agent with a refusal.
    pub reason: Option<String>,
}

#[derive(Clone, Debug)]
pub struct Inbox(PathBuf);

/// A question is open for as long as this lives, and its process.
pub struct Posted {
    card: PathBuf,
    _held: File,
}

/// While this is held, sessions that have no terminal wait for an answer.
#[must_use]
pub struct Watch(#[expect(dead_code, reason = "held for its lock")] File);

impl Inbox {
    const WATCHERS: &str = "watchers";

    pub fn new(home: &Home) -> Self {
        Self(home.state.join("pending"))
    }

    pub fn watch(&self) -> Result<Watch> {
        files::private_dir(&self.0)?;
        let path = self.0.join(Self::WATCHERS);
        let file = File::create(&path).at("open", &path)?;
        file.lock_shared().at("lock", &path).map(|()| Watch(file))
    }

    pub(super) fn is_watched(&self) -> bool {
        File::open(self.0.join(Self::WATCHERS)).is_ok_and(|file| file.try_lock().is_err())
    }

    pub(super) fn post(&self, card: &Card) -> Result<Posted> {
        files::private_dir(&self.0)?;
        let path = self.0.join(&card.id).with_extension("json");
        let held = write_new(&path, card).at("write", &path)?;
        Ok(Posted { card: path, _held: held })
    }

    /// The open questions, the most urgent first. Those of dead sessions are cleared away.
    pub fn cards(&self) -> Vec<Card> {
        let mut cards = Vec::new();
        for path in files::children(&self.0) {
            if path.extension().is_none_or(|it| it != "json") {
                continue;
            }
            if !is_held(&path) {
                withdraw(&path);
            } else if !answer_path(&path).exists() {
                cards.extend(files::load_json::<Card>(&path).ok().flatten());
            }
        }
        cards.sort_by_key(|card| card.expires);
        cards
    }

    pub fn is_open(&self, id: &str) -> bool {
        let card = self.0.join(id).with_extension("json");
        id.bytes().all(|byte| byte.is_ascii_hexdigit())
            && is_held(&card)
            && !answer_path(&card).exists()
    }

    /// The first answer from any channel wins.
    pub fn answer(&self, id: &str, reply: &Reply) -> Result<()> {
        let closed = || {
            Error::check(format!("question {id} is not open: it was answered, or has expired"))
                .help("`skillrein pending` lists the open ones")
        };
        let card = self.0.join(id).with_extension("json");
        if !self.is_open(id) {
            return Err(closed());
        }
        match write_new(&answer_path(&card), reply) {
            Err(e) if e.kind() == io::ErrorKind::AlreadyExists => Err(closed()),
            written => written.map(drop).at("answer", &card),
        }
    }
}

impl Posted {
    pub(super) fn is_answered(&self) -> bool {
        answer_path(&self.card).exists()
    }

    /// Closes the question with `own`, unless another answer came first.
    pub(super) fn close(self, own: Reply) -> io::Result<Reply> {
        let path = answer_path(&self.card);
        match write_new(&path, &own) {
            Err(e) if e.kind() == io::ErrorKind::AlreadyExists => {
                Ok(serde_json::from_slice(&fs::read(path)?)?)
            }
            written => written.map(|_| own),
        }
    }
}

impl Drop for Posted {
    fn drop(&mut self) {
        withdraw(&self.card);
    }
}

fn answer_path(card: &Path) -> PathBuf {
    card.with_extension("answer")
}

fn is_held(card: &Path) -> bool {
    File::open(card).is_ok_and(|file| file.try_lock_shared().is_err())
}

fn withdraw(card: &Path) {
    [card, &answer_path(card)].iter().for_each(|path| drop(fs::remove_file(path)));
}

/// The file appears whole and locked, or not at all.
fn write_new(path: &Path, value: &impl Serialize) -> io::Result<File> {
    let mut file = tempfile::NamedTempFile::new_in(files::parent(path))?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().lock()?;
    Ok(file.persist_noclobber(path)?)
}
