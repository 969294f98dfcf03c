//! The interactive broker: one question, on the terminal and in the inbox at once.

use std::{
    fs::File,
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use skillrein_core::{
    audit::RequestId,
    base::Error,
    gate::{Answer, Broker, Question},
};

use super::{
    Choice, Ending, Inbox, Outcome, PendingQuestion, Reply,
    choices::{self, Extent},
    question::diff_at,
};
use crate::session::withdrawal::Withdrawal;

/// Keys count as an answer only after this much quiet, since they may be meant for something else.
pub(super) const QUIET: Duration = Duration::from_millis(700);
/// What a dialog shows in place of a question that `follows_missed`, until Enter is pressed.
pub(super) const MISSED_NOTICE: &str =
    "The last question closed before you answered it here. Press Enter to see the next one.";

/// Somewhere to put a question to the person.
pub trait Screen: Send {
    /// Fails if nobody is there.
    fn open(&self) -> io::Result<Box<dyn Dialog>>;
}

/// A screen, taken over for one question.
pub trait Dialog {
    /// Shows the question, and reads the person's answer. `None` if `is_over` said so first. If it
    /// `follows_missed`, the first line that is typed may be meant for the question before it.
    fn converse(
        &mut self,
        question: &PendingQuestion,
        follows_missed: bool,
        is_over: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>>;
}

pub(crate) struct Person {
    pub screen: Option<Box<dyn Screen>>,
    pub inbox: Inbox,
    /// Wait for the inbox although nobody is known to be watching it.
    pub is_patient: bool,
    pub session: String,
    pub timeout: Duration,
    /// The operator's policy, where "always" is saved.
    pub policy_file: PathBuf,
    /// More commands will follow, so an answer can be for the session.
    pub is_lasting: bool,
    /// Set when skillrein is told to stop, which denies an open question.
    pub stop: Arc<AtomicBool>,
    pub withdrawal: Withdrawal,
    pub last_approved: Option<UnderWay>,
}

/// An approved change to files, until it has been made or has failed.
pub(crate) struct UnderWay {
    request: RequestId,
    question: String,
    /// What the consoles were told.
    outcome: Outcome,
    _held: Option<File>,
}

impl Broker for Person {
    fn name(&self) -> &'static str {
        "interactive"
    }

    fn ask(&mut self, question: &Question<'_>) -> Answer {
        let dialog = self.screen.as_ref().and_then(|screen| screen.open().ok());
        if dialog.is_none() && !self.is_patient && !self.inbox.is_watched() {
            let reason = "it was not granted, and there is no terminal to ask on".to_owned();
            return Answer::Unasked { reason };
        }
        if let Some(refusal) = self.withdrawal.refusal() {
            return refusal;
        }
        self.converse(dialog, question).unwrap_or_else(|e| deny(&format!("asking failed: {e}")))
    }

    fn concluded(&mut self, request: &RequestId, failure: Option<&Error>) {
        let approved = self.last_approved.take_if(|last| last.request == *request);
        if let Some((approved, error)) = approved.zip(failure) {
            let failed = Outcome { failure: Some(error.with_details()), ..approved.outcome };
            self.inbox.set_outcome(&approved.question, &failed);
        }
    }
}

impl Person {
    fn converse(
        &mut self,
        mut dialog: Option<Box<dyn Dialog>>,
        question: &Question<'_>,
    ) -> io::Result<Answer> {
        let offered = choices::offered(question, self.is_lasting);
        let choices = offered.iter().map(|(choice, _)| choice.clone()).collect();
        let id = format!("{:08x}", getrandom::u32().map_err(|e| io::Error::other(e.to_string()))?);
        let mut pending =
            PendingQuestion::new(question, id, self.session.clone(), self.timeout, choices);
        pending.refusal = choices::lasting_refusal(question, self.is_lasting);
        let posted = self.inbox.post(&pending).map_err(io::Error::other)?;
        let start = Instant::now();
        let is_over = || {
            posted.send_diffs(|index| diff_at(question, index));
            self.lapse(&pending, start).is_some() || posted.is_answered()
        };
        let own = match &mut dialog {
            Some(dialog) => self.inbox.put(&mut **dialog, &pending, &is_over)?,
            None => {
                while !is_over() {
                    thread::sleep(Duration::from_millis(20));
                }
                None
            }
        };
        let Reply { choice, is_lasting, reason, by } = posted.close(own.unwrap_or_default())?;
        let who = by.as_deref().unwrap_or("the person");
        let chosen = offered.into_iter().find(|(offered, _)| choice.as_ref() == Some(&offered.key));
        let denied = |outcome: Outcome| (deny(&outcome.reason), outcome);
        // Looked at again, since this process may have been suspended while the answer came.
        let (answer, outcome) = match (self.lapse(&pending, start), chosen) {
            (Some(lapse), _) => denied(lapse),
            (None, Some((choice, extent))) => {
                self.accept(&choice, extent, who).unwrap_or_else(denied)
            }
            (None, None) => {
                let why = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
                if is_lasting && pending.refusal.is_some() {
                    let reason = format!("{who} refused this host for the session{why}");
                    let outcome = Outcome::new(Ending::Refused, &reason);
                    (Answer::DenyHost { reason }, outcome)
                } else {
                    denied(Outcome::new(Ending::Refused, format!("{who} refused{why}")))
                }
            }
        };
        let _held = self.inbox.set_outcome(&pending.id, &outcome);
        self.last_approved = (outcome.ending == Ending::Allowed && !question.effects.is_empty())
            .then(|| UnderWay {
                request: question.id.clone(),
                question: pending.id,
                outcome,
                _held,
            });
        Ok(answer)
    }

    /// Why no answer counts any more. `Instant` stands still while the machine sleeps, and the
    /// question's own time can be set back, so either ends it.
    fn lapse(&self, question: &PendingQuestion, asked: Instant) -> Option<Outcome> {
        if self.stop.load(Ordering::Relaxed) {
            Some(Outcome::new(Ending::Stopped, "skillrein was told to stop"))
        } else if self.withdrawal.has_happened() {
            Some(Outcome::new(Ending::Stopped, "it was interrupted, or its caller has gone"))
        } else {
            let is_late = asked.elapsed() >= self.timeout || question.has_expired();
            is_late.then(|| Outcome::new(Ending::Expired, "nobody answered in time"))
        }
    }

    fn accept(
        &self,
        choice: &Choice,
        extent: Extent,
        who: &str,
    ) -> Result<(Answer, Outcome), Outcome> {
        let allows_project =
            matches!(&extent, Extent::Save(rules) if rules.iter().any(|rule| rule.agent_only));
        let (reason, also, repeats) = match extent {
            Extent::Once => (format!("{who} allowed it"), Vec::new(), false),
            Extent::Also(also) => {
                (choice.to_string().replacen("allow", &format!("{who} allowed"), 1), also, false)
            }
            Extent::SameCommand => {
                (format!("{who} allowed this command for the session"), Vec::new(), true)
            }
            Extent::Save(rules) => {
                choices::save(&self.policy_file, &rules).map_err(|error| {
                    let reason = format!("the rule was not saved: {error}");
                    Outcome {
                        failure: Some(reason.clone()),
                        ..Outcome::new(Ending::Refused, reason)
                    }
                })?;
                let also = rules.into_iter().map(|rule| rule.capability).collect();
                (format!("{who} saved a rule"), also, false)
            }
        };
        let outcome = Outcome::new(Ending::Allowed, &reason);
        Ok((Answer::Approve { reason, also, repeats, allows_project }, outcome))
    }
}

fn deny(reason: &str) -> Answer {
    Answer::Deny { reason: reason.to_owned() }
}
