//! The mounts that a harness runs in. It is trusted and keeps the person's network and files:
//! only the skill folders, secret files, /tmp and skillrein's own files look different.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
    path::{Path, PathBuf},
};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    audit::Attempt,
    base::{Context, Error, Result, nofollow},
    model::RawPath,
};

use super::{
    Job, Running, Sandbox,
    init::Part,
    launch::unexpected,
    links,
    wire::{Channel, Reply},
};

/// In `KIT`, the folder of the secret files' copies. It is made with the first.
pub const MASKS: &str = "masks";
/// How a list of attempts begins that has lost none.
const WATCHED: &str = "watched\n";

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Access {
    Writable,
    ReadOnly,
    /// Writable. Commands write here too, so no link in it is followed.
    NoLinks,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Graft {
    /// A path of the host; none is an empty folder.
    pub from: Option<RawPath>,
    pub at: RawPath,
    pub access: Access,
}

impl Graft {
    pub fn new(from: &Path, at: &Path, access: Access) -> Self {
        Self { from: Some(from.into()), at: at.into(), access }
    }
}

/// A read-only mount over a folder of skills, for whenever that folder exists.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cover {
    /// A path of the enclosure; none is an empty folder.
    pub from: Option<RawPath>,
    pub at: RawPath,
    /// The folder is made when it is missing, so that nothing can appear in it uncovered.
    pub is_kept: bool,
}

/// A secret file's copy with placeholders, mounted over it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mask {
    /// A path of the enclosure, in `MASKS`.
    pub from: RawPath,
    pub at: RawPath,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// These as well as the earlier ones.
    Cover(Vec<Cover>),
    /// These in place of the earlier ones.
    Mask(Vec<Mask>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Layout {
    /// The host's folder that is grafted at `KIT`.
    pub kit: RawPath,
    pub grafts: Vec<Graft>,
    pub covers: Vec<Cover>,
    pub not_for_git: Vec<RawPath>,
    pub job: Job,
    pub workspace: RawPath,
    /// The file in which its attempts to change the workspace are listed.
    pub attempts: RawPath,
}

/// What keeping the covers in place has taken since the last look.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Restored {
    pub made: Vec<RawPath>,
    pub lost: Vec<RawPath>,
}

pub struct Enclosure {
    root: OwnedFd,
    covers: Channel,
    pub harness: Running,
}

impl Enclosure {
    /// Starts the harness. `streams` put it on a terminal of its own, which is its output.
    pub fn start(layout: &Layout, streams: Option<[OwnedFd; 3]>) -> Result<Self> {
        let keeper = Sandbox::spawn(Part::Enclosure, streams.is_some())?;
        let recorder = Sandbox::spawn(Part::Recorder, false)?;
        let fds = Vec::from_iter(streams.iter().flatten().map(AsFd::as_fd));
        // If this fails, the keeper has already said why.
        let _ = keeper.channel.send(layout, &fds);
        match keeper.channel.receive().doing("start the harness")? {
            (Reply::Ready { .. }, listener) => {
                listener.into_iter().next().map_or(Ok(()), |it| record(recorder, it, layout))?
            }
            (other, _) => return Err(unexpected(other)),
        }
        match keeper.channel.receive().doing("start the harness")? {
            (Reply::Mounted, fds) => {
                let [root, covers] = fds.try_into().map_err(|_| Error::runtime("no enclosure"))?;
                Ok(Self { root, covers: Channel(covers.into()), harness: Running(keeper) })
            }
            (other, _) => Err(unexpected(other)),
        }
    }

    /// Returns once these covers, and all earlier ones, are in place.
    pub fn cover(&self, more: Vec<Cover>) -> Result<Restored> {
        self.ask(&Request::Cover(more))
    }

    /// Returns once these are the only masks, and all covers are in place.
    pub fn mask(&self, masks: Vec<Mask>) -> Result<Restored> {
        self.ask(&Request::Mask(masks))
    }

    fn ask(&self, request: &Request) -> Result<Restored> {
        let asked = self.covers.send(request, &[]).and_then(|()| self.covers.receive());
        asked.map(|(restored, _)| restored).doing("check the view of the skills")
    }

    /// Where an absolute path leads for the harness, also if its end does not exist yet.
    pub fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        links::follow(path, |at| {
            // What these links mean depends on who follows them.
            if at.parent().is_some_and(|up| up.starts_with("/proc")) {
                return Err(io::Error::other("it leads through /proc"));
            }
            match nofollow::read_link(&self.root, at.strip_prefix("/").unwrap_or(at)) {
                Ok(target) => Ok(Some(target)),
                Err(Errno::INVAL | Errno::NOENT | Errno::NOTDIR) => Ok(None),
                Err(e) => Err(e.into()),
            }
        })
    }
}

fn record(recorder: Sandbox, listener: OwnedFd, layout: &Layout) -> Result<()> {
    let path = &layout.attempts;
    let mut list = File::options().append(true).create_new(true).open(path).at("create", path)?;
    list.write_all(WATCHED.as_bytes()).at("write", path)?;
    let sent = recorder.channel.send(&layout.workspace, &[list.as_fd(), listener.as_fd()]);
    sent.doing("watch the harness").map(|()| recorder.leave())
}

/// Those in a `Layout`'s list, and whether they are all that were made.
pub fn read_attempts(list: &Path) -> (Vec<Attempt>, bool) {
    let text = fs::read_to_string(list).unwrap_or_default();
    let lines = text.trim_start_matches(WATCHED).lines();
    let read = Vec::from_iter(lines.map(|line| serde_json::from_str(line).ok()));
    let is_complete = text.starts_with(WATCHED) && read.iter().all(Option::is_some);
    (read.into_iter().flatten().collect(), is_complete)
}

impl Drop for Enclosure {
    /// Only the keeper can end all that the harness started, so it is not killed before it has.
    fn drop(&mut self) {
        self.harness.finish();
    }
}
