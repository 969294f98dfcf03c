//! What is said at the end of an agent's session.

use std::collections::BTreeSet;

use skillrein_core::{
    audit::{self, Attempt, Attribution, Author, LogId, Record, Replay},
    base::{
        Result,
        text::{abridge, count, note},
    },
    gate::Tally,
};
use skillrein_runtime::{Bootstrap, Supervisor, session::settle};

pub struct Summary {
    id: LogId,
    used: BTreeSet<String>,
    loaded: usize,
    tally: Tally,
    was_aborted: bool,
    attempts: (Vec<Attempt>, bool),
}

impl Summary {
    /// Comes before the session is closed.
    pub fn begin(supervisor: &mut Supervisor<'_>) -> Self {
        let active = supervisor.skills().iter().filter(|skill| skill.is_active);
        Self {
            used: active.map(|skill| format!("{} ({})", skill.dir().name, skill.level())).collect(),
            loaded: supervisor.skills().len(),
            tally: supervisor.gate().tally(),
            was_aborted: supervisor.ensure_running().is_err(),
            attempts: supervisor.attempts(),
            id: supervisor.log().id().clone(),
        }
    }

    pub fn print(self, boot: &Bootstrap) -> Result<()> {
        let Self { id, used, loaded, tally: Tally { asked, spared, refused }, was_aborted, .. } =
            self;
        let (attempts, has_all_attempts) = self.attempts;
        let records = audit::read_commits(&boot.home, &id)?;
        let (effects, paths) = count_effects(&records);
        let _lock = settle(&boot.home, &boot.workspace)?;
        let findings = Replay::of(&boot.home, &boot.workspace, &id)?.check()?;
        let used =
            if used.is_empty() { "none".to_owned() } else { Vec::from_iter(used).join(", ") };
        note!("skillrein: session {id}");
        note!("  skills used: {used}, of {loaded} loaded");
        note!(
            "  effects:     {effects} on {}; {} refused",
            count(paths, "path"),
            count(refused, "request")
        );
        note!("  questions:   {asked} asked, {spared} spared");
        let attribution =
            Attribution::new(&boot.workspace.root, &records, &attempts, has_all_attempts);
        let mut findings =
            Vec::from_iter(findings.iter().map(|it| (attribution.author_of(it), it)));
        findings.sort();
        let by = |author| findings.iter().filter(|(it, _)| *it == author).count();
        let verdict = match findings.first().map(|(author, _)| author) {
            None => "pass: the log matches the workspace".to_owned(),
            Some(author) if was_aborted || *author == Author::Agent => {
                "FAIL: the log does not match the workspace".to_owned()
            }
            Some(Author::Outsider) => format!(
                "pass: the agent did only what was logged; {} came from outside the session",
                count(findings.len(), "change")
            ),
            Some(_) => format!(
                "{} made outside the gate, by you or by a hook or server; skillrein cannot tell which",
                count(by(Author::Unknown), "change")
            ),
        };
        note!("  check:       {verdict}");
        let lines = findings.iter().map(|(author, finding)| match author {
            Author::Agent => finding.to_string(),
            Author::Unknown => {
                format!("yours or the agent's: {}: {}", finding.path.display(), finding.message)
            }
            Author::Outsider => format!("not the agent's: {}", finding.path.display()),
        });
        abridge(lines, 10).iter().for_each(|line| note!("    {line}"));
        if effects > 0 {
            note!("  to undo:     skillrein undo {id}");
        }
        Ok(())
    }
}

/// The agent's effects, and the paths that they were on.
fn count_effects(records: &[Record]) -> (usize, usize) {
    let commits = audit::commits_in(records);
    let effects =
        commits.iter().filter(|commit| !commit.is_housekeeping).flat_map(|commit| commit.effects);
    (effects.clone().count(), BTreeSet::from_iter(effects.map(|effect| &effect.path)).len())
}
