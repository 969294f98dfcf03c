//! What a session did to each path, from its first change to its last.

use std::path::{Path, PathBuf};

use skillrein_core::{
    audit::Commit,
    model::{Effect, Node},
};
use skillrein_sandbox as sandbox;

/// Where a commit kept the old bytes of one of its effects.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    commit: u64,
    index: usize,
}

impl Slot {
    /// `kept` is the session's folder of old bytes.
    pub fn path(self, kept: &Path) -> PathBuf {
        kept.join(self.commit.to_string()).join(sandbox::old_name(self.index))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Change<'a> {
    pub effect: &'a Effect,
    pub slot: Slot,
}

#[derive(Debug)]
pub struct History<'a> {
    pub first: Change<'a>,
    last: &'a Effect,
    /// The latest change that found someone else's version at the path.
    pub over_foreign: Option<Box<Change<'a>>>,
    /// One of its changes was made outside the sandbox, and may include someone else's.
    pub is_observed: bool,
}

impl<'a> History<'a> {
    /// As the log spells it.
    pub fn path(&self) -> &'a Path {
        &self.last.path
    }

    pub fn original(&self) -> Option<&'a Node> {
        self.first.effect.before.as_ref()
    }

    pub fn result(&self) -> Option<&'a Node> {
        self.last.after.as_ref()
    }

    /// Whether the session's changes cancel out, and replaced nobody else's file on the way.
    pub fn is_void(&self) -> bool {
        let foreign = self.over_foreign.as_ref().and_then(|change| change.effect.before.as_ref());
        self.original() == self.result() && foreign.is_none_or(Node::is_dir)
    }
}

/// Each folder before what is inside it. An earlier undo is one of the commits, so it counts too.
pub fn histories<'a>(commits: &[Commit<'a>]) -> Vec<History<'a>> {
    let mut changes = Vec::new();
    for commit in commits {
        for (index, effect) in commit.effects.iter().enumerate() {
            let slot = Slot { commit: commit.number, index };
            changes.push((Change { effect, slot }, commit.is_observed(effect)));
        }
    }
    changes.sort_by(|(a, _), (b, _)| a.effect.path.cmp(&b.effect.path));

    let mut all: Vec<History<'a>> = Vec::new();
    for (change, is_observed) in changes {
        let Some(history) = all.last_mut().filter(|last| last.path() == &*change.effect.path)
        else {
            all.push(History {
                first: change,
                last: change.effect,
                over_foreign: None,
                is_observed,
            });
            continue;
        };
        // Someone who only put the original back has nothing to lose.
        let found = change.effect.before.as_ref();
        let is_original = Node::agree(found, history.original())
            && !history.original().is_some_and(Node::is_unhashed);
        if !Node::agree(found, history.result()) && !is_original {
            history.over_foreign = Some(Box::new(change));
        }
        history.last = change.effect;
        history.is_observed |= is_observed;
    }
    all
}
