//! Labels on paths. What a command reads cannot be watched, so it is shown only what the session's
//! label covers, and the label rises beforehand for what it is about to be shown.

use std::path::Path;

use skillrein_core::{
    base::{Result, home::resolve},
    gate::{Call, Target},
    model::{Kind, PathGlob},
};

use super::{Session, live::script};

impl Session<'_> {
    /// Before a command: raises the label for the labelled paths that it names or starts in, and
    /// those that an active skill is granted. The rest stay hidden from it.
    pub(super) fn uncover_for(&mut self, script: &str, cwd: &Path) -> Result<()> {
        let (table, home) = (self.gate.table(), &self.boot.home.user);
        if table.covered().next().is_none() {
            return Ok(());
        }
        let place = |word: &str| {
            resolve(&word.strip_prefix("~/").map_or_else(|| cwd.join(word), |it| home.join(it)))
        };
        let words = script::words(script);
        let named = Vec::from_iter(words.iter().map(String::as_str).chain(["."]).map(place));
        let reading = table.granted().filter(|it| it.capability.kind().includes(Kind::FsRead));
        let granted = Vec::from_iter(reading.filter_map(|it| it.paths.clone()));
        self.uncover(|glob| {
            let overlaps = |it: &PathGlob| it.matches(&glob.base) || glob.matches(&it.base);
            named.iter().any(|path| glob.matches(path)) || granted.iter().any(overlaps)
        })
    }

    /// Before a tool reads one path.
    pub(super) fn uncover_path(&mut self, path: &Path) -> Result<()> {
        let read = Call::new(Kind::FsRead, Target::Path(path.to_owned()));
        if self.gate.table().forbidden(&read).is_some() {
            return Ok(());
        }
        self.uncover(|glob| glob.matches(path))
    }

    fn uncover(&mut self, is_wanted: impl Fn(&PathGlob) -> bool) -> Result<()> {
        let wanted = self.gate.table().covered().filter(|source| {
            self.boot.settings.clearance.dominates(&source.label)
                && source.matcher.paths.as_ref().is_some_and(&is_wanted)
        });
        Vec::from_iter(wanted.cloned()).into_iter().try_for_each(|source| {
            self.gate.raise(&source.label, &source.matcher.capability, &mut self.books.log)
        })
    }
}
