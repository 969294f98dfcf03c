//! The summary at the end of a session.

use std::collections::BTreeSet;

use skillrein_core::{
    audit::{self, Replay},
    base::{
        Result,
        text::{abridge, count},
    },
    gate::Tally,
};

use crate::session::{Session, settle};

pub struct Closing {
    pub status: u8,
    pub summary: Vec<String>,
}

pub(super) fn close(session: Session<'_>, status: u8) -> Result<Closing> {
    let (home, workspace, id) =
        (&session.boot.home, session.workspace(), session.books.log.id().clone());
    let used =
        BTreeSet::from_iter(session.active().map(|it| format!("{} ({})", it.dir.name, it.level())));
    let used = if used.is_empty() { "none".to_owned() } else { Vec::from_iter(used).join(", ") };
    let (loaded, Tally { asked, spared, refused }) = (session.skills.len(), session.gate.tally());
    session.close(status)?;

    let (effects, paths) = {
        let records = audit::read_commits(home, &id)?;
        let commits = audit::commits_in(&records);
        let effects = commits.iter().filter(|it| !it.is_housekeeping).flat_map(|it| it.effects);
        (effects.clone().count(), BTreeSet::from_iter(effects.map(|it| &it.path)).len())
    };
    let findings =
        settle(home, workspace).and_then(|_lock| Replay::of(home, workspace, &id)?.check())?;
    let mut summary = vec![
        format!("skillrein: session {id}"),
        format!("  skills used: {used}, of {loaded} loaded"),
        format!(
            "  effects:     {effects} on {}; {} refused",
            count(paths, "path"),
            count(refused, "request")
        ),
        format!("  questions:   {asked} asked, {spared} spared"),
    ];
    summary.push(match findings.len() {
        0 => "  check:       pass: the log matches the workspace".to_owned(),
        _ => "  check:       FAIL: these changes are not in the log; your own edits count too"
            .to_owned(),
    });
    summary.extend(
        abridge(findings.iter().map(ToString::to_string), 10)
            .iter()
            .map(|line| format!("    {line}")),
    );
    summary.extend((effects > 0).then(|| format!("  to undo:     skillrein undo {id}")));
    Ok(Closing { status, summary })
}
