//! Open questions, as files that another terminal or the console can answer.
//!
//! They are in the state folder, which no command and no harness can see.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use skillrein_core::base::{Context, Error, Result, files, format, home::Home};

use super::{Card, Outcome, Reply};

/// What no open question owns is cleared away at this age.
const LEFTOVERS_KEPT: Duration = Duration::from_secs(600);
const OUTCOME: &str = "outcome";
const DIFFS: &str = "diffs";
const DIFF_PATIENCE: Duration = Duration::from_secs(5);

/// The file `ID.answer`.
#[derive(Serialize, Deserialize)]
pub(super) struct Answered {
    #[serde(flatten)]
    pub reply: Reply,
    /// The operator, where the channel knows them by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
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
        // Clears leftovers even where nobody ever reads the inbox.
        self.posted();
        Ok(Posted { card: path, _held: held })
    }

    /// The ids of the questions that a session is waiting on, or is just taking the answer to.
    /// Those of dead sessions are cleared away.
    pub fn posted(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for path in files::children(&self.0) {
            let age = || path.metadata().ok()?.modified().ok()?.elapsed().ok();
            match path.extension().and_then(|it| it.to_str()) {
                Some("json") if is_held(&path) => {
                    ids.extend(path.file_stem().map(|id| id.to_string_lossy().into_owned()));
                }
                Some("json") => withdraw(&path),
                Some(OUTCOME | DIFFS)
                    if age() > Some(LEFTOVERS_KEPT) && !path.with_extension("json").exists() =>
                {
                    let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
                }
                _ => {}
            }
        }
        ids
    }

    /// `id` comes from `posted`. Its answer, outcome and diffs are in the card's version.
    pub fn card(&self, id: &str) -> Result<Option<Card>> {
        format::load_json(&self.0.join(id).with_extension("json"))
    }

    /// The open questions, the most urgent first.
    pub fn cards(&self) -> Result<Vec<Card>> {
        let open = self.posted().into_iter().filter(|id| self.is_open(id));
        let mut cards: Vec<Card> =
            open.filter_map(|id| self.card(&id).transpose()).collect::<Result<_>>()?;
        cards.sort_by_key(|card| card.expires);
        Ok(cards)
    }

    /// How a question that was `posted` a moment ago ended. A session that dies leaves no word.
    pub fn outcome(&self, id: &str) -> Option<Outcome> {
        read(&self.0.join(id).with_extension(OUTCOME)).ok()
    }

    /// `index` counts through the card's changes and then its settled effects. Only the session can
    /// read its staged files, so it is asked for a diff that the card lacks.
    pub fn diff(&self, card: &Card, index: usize) -> Result<Vec<String>> {
        if let Some(lines) = card.changes.get(index).and_then(|it| it.diff.clone()) {
            return Ok(lines);
        }
        if index >= card.changes.len() + card.settled.len() {
            return Err(Error::input("the question has no such file"));
        }
        let wish = self.0.join(&card.id).with_extension(DIFFS).join(format!("{index}.wanted"));
        files::private_dir(files::parent(&wish))?;
        files::write_unsynced(&wish, "")?;
        let start = Instant::now();
        while self.is_open(&card.id) && start.elapsed() < DIFF_PATIENCE {
            if let Ok(lines) = read(&wish.with_extension("json")) {
                return Ok(lines);
            }
            thread::sleep(Duration::from_millis(5));
        }
        Err(Error::check("its session did not send this diff: it is suspended, or has moved on"))
    }

    pub fn is_open(&self, id: &str) -> bool {
        let card = self.0.join(id).with_extension("json");
        id.bytes().all(|byte| byte.is_ascii_hexdigit())
            && is_held(&card)
            && !answer_path(&card).exists()
    }

    /// The first answer from any channel wins.
    pub fn answer(&self, id: &str, reply: &Reply) -> Result<()> {
        self.answer_as(id, reply, None)
    }

    /// The session's log names `by` in its decision.
    pub fn answer_as(&self, id: &str, reply: &Reply, by: Option<String>) -> Result<()> {
        let closed = || {
            Error::check(format!("question {id} is not open: it was answered, or has expired"))
                .help("`skillrein pending` lists the open ones")
        };
        let card = self.0.join(id).with_extension("json");
        if !self.is_open(id) {
            return Err(closed());
        }
        match write_new(&answer_path(&card), &Answered { reply: reply.clone(), by }) {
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
    pub(super) fn close(&self, own: Reply) -> io::Result<Answered> {
        let (path, own) = (answer_path(&self.card), Answered { reply: own, by: None });
        match write_new(&path, &own) {
            Err(e) if e.kind() == io::ErrorKind::AlreadyExists => read(&path),
            written => written.map(|_| own),
        }
    }

    /// Answers `Inbox::diff`.
    pub(super) fn send_diffs(&self, diff: impl Fn(usize) -> Vec<String>) {
        for wish in files::children(&self.card.with_extension(DIFFS)) {
            let index = wish.file_name().and_then(|it| it.to_str()?.strip_suffix(".wanted"));
            if let Some(Ok(index)) = index.map(str::parse) {
                let _ = write_new(&wish.with_extension("json"), &diff(index));
                let _ = fs::remove_file(&wish);
            }
        }
    }

    /// Withdraws the question, and leaves word for the consoles that show it.
    pub(super) fn end(self, outcome: &Outcome) {
        let _ = write_new(&self.card.with_extension(OUTCOME), outcome);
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
    let _ = fs::remove_dir_all(card.with_extension(DIFFS));
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// The file appears whole and locked, or not at all.
fn write_new(path: &Path, value: &impl Serialize) -> io::Result<File> {
    let mut file = tempfile::NamedTempFile::new_in(files::parent(path))?;
    file.write_all(&serde_json::to_vec(value)?)?;
    file.as_file().lock()?;
    Ok(file.persist_noclobber(path)?)
}
