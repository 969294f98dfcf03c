//! Labels on paths. What a command reads cannot be watched, so it is shown only what the session's
//! label covers, and the label rises beforehand for what it is about to be shown.

use std::path::Path;

use skillrein_core::{
    base::{Result, home::resolve},
    gate::{Call, Target},
    model::{Kind, PathGlob},
};

use super::Session;
use crate::Command;

/// Raises the label for the labelled paths that a command names or starts in, and those that an
/// active skill is granted. The rest stay hidden from it.
pub fn raise_for_command(session: &mut Session<'_>, command: &Command) -> Result<()> {
    let (table, home) = (session.gate.table(), &session.boot.home.user);
    if table.covered().next().is_none() {
        return Ok(());
    }
    let place = |word: &str| match word.strip_prefix("~/") {
        Some(rest) => resolve(&home.join(rest)),
        None => resolve(&command.cwd.join(word)),
    };
    let words = command.possible_paths();
    let named = Vec::from_iter(words.iter().map(String::as_str).chain(["."]).map(place));
    let reading = table.granted().filter(|grant| grant.capability.kind().includes(Kind::FsRead));
    let granted = Vec::from_iter(reading.filter_map(|grant| grant.paths.clone()));
    raise(session, |labelled| {
        let overlaps =
            |grant: &PathGlob| grant.matches(&labelled.base) || labelled.matches(&grant.base);
        named.iter().any(|path| labelled.matches(path)) || granted.iter().any(overlaps)
    })
}

/// Before a tool reads one path.
pub fn raise_for_path(session: &mut Session<'_>, path: &Path) -> Result<()> {
    let read = Call::new(Kind::FsRead, Target::Path(path.to_owned()));
    if session.gate.table().forbidden(&read).is_some() {
        return Ok(());
    }
    raise(session, |labelled| labelled.matches(path))
}

fn raise(session: &mut Session<'_>, is_wanted: impl Fn(&PathGlob) -> bool) -> Result<()> {
    let wanted = session.gate.table().covered().filter(|source| {
        session.boot.settings.clearance.dominates(&source.label)
            && source.matcher.paths.as_ref().is_some_and(&is_wanted)
    });
    for source in Vec::from_iter(wanted.cloned()) {
        session.gate.raise(&source.label, &source.matcher.capability, &mut session.log)?;
    }
    Ok(())
}
