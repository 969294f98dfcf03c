//! The biconditional during a session, which `tested` and `formal` skills require (§4.1).

use skillrein_core::{
    audit::{Event, Failure, Finding, Replay},
    base::{Error, Result, error::Fault, text::abridge},
    gate::{Call, Target},
    model::{Kind, Level},
};

use super::{Session, settle};

/// How many findings a record or a message lists.
const LISTED: usize = 20;

impl Session<'_> {
    /// Compares the log, as it is on disk, with the workspace.
    pub(super) fn findings(&mut self) -> Result<Vec<Finding>> {
        let (home, workspace, log) = (&self.boot.home, self.workspace(), &mut self.books.log);
        let _lock = settle(home, workspace)?;
        match log.flush().and_then(|()| Replay::of(home, workspace, log.id())) {
            Ok(replay) => replay.check(),
            Err(Error { fault: Fault::Check, message, .. }) => {
                let message = message.trim_start_matches("F2 audit forgery: ").to_owned();
                Ok(vec![Finding {
                    failure: Failure::F2,
                    path: (*log.id().path(home)).into(),
                    message,
                }])
            }
            Err(error) => Err(error),
        }
    }

    /// Checks, if an active skill's level calls for it, and halts the gate on a failure. What is
    /// `under_way` is a granted write that is still to be reported.
    pub(super) fn between_rounds(&mut self, under_way: impl Fn(&Finding) -> bool) -> Result<()> {
        if self.gate.halted().is_some() || self.active().all(|it| it.level() < Level::Tested) {
            return Ok(());
        }
        // A check that cannot run is a check that failed.
        let mut findings = self.findings().inspect_err(|e| self.gate.halt(e.message.clone()))?;
        findings.retain(|it| !under_way(it));
        let aborted = findings.iter().any(|it| self.is_fatal(it));
        if !aborted && findings == self.reported {
            return Ok(());
        }
        findings.sort_by_key(|it| !self.is_fatal(it));
        if let Some(first) = findings.first().filter(|_| aborted) {
            self.gate.halt(format!("the session was aborted, since its check failed: {first}"));
        }
        let (listed, log) =
            (abridge(findings.iter().map(ToString::to_string), LISTED), &mut self.books.log);
        let logged =
            log.note(Event::SessionCheck { findings: listed, aborted }).and_then(|()| log.seal());
        self.reported = findings;
        // A forged log takes no more records, and the halt already says so.
        logged.or_else(|error| if aborted { Ok(()) } else { Err(error) })
    }

    /// The person's own edit ends the session only where a tested skill may write.
    fn is_fatal(&self, finding: &Finding) -> bool {
        let path = self.workspace().absolute(&finding.path);
        let creation = Call::new(Kind::FsWriteRev, Target::Path(path));
        !finding.may_be_an_edit() || self.gate.table().is_in_tested_scope(&creation)
    }

    /// Fails once the session was aborted.
    pub(super) fn ensure_running(&self) -> Result<()> {
        self.gate.halted().map_or(Ok(()), |why| {
            let id = self.books.log.id();
            Err(Error::check(why).help(format!(
                "`skillrein audit check {id}` lists what differs, and `skillrein undo {id}` puts files back"
            )))
        })
    }
}
