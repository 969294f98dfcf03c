//! The interactive broker: one question, on the terminal and in the inbox at once.

use std::{
    io,
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use skillrein_core::gate::{Answer, Broker, Question};

use super::{
    Ending, Inbox, Outcome, PendingQuestion, Reply,
    choices::{self, Extent},
    question::diff_at,
};

/// Somewhere to put a question to the person.
pub trait Screen: Send {
    /// Fails if nobody is there.
    fn open(&self) -> io::Result<Box<dyn Dialog>>;
}

/// A screen, taken over for one question.
pub trait Dialog {
    /// Shows the question, and reads the person's answer. `None` if `is_over` said so first.
    fn converse(
        &mut self,
        question: &PendingQuestion,
        is_over: &dyn Fn() -> bool,
    ) -> io::Result<Option<Reply>>;
}

pub struct Person {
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
        self.converse(dialog, question).unwrap_or_else(|e| deny(&format!("asking failed: {e}")))
    }
}

impl Person {
    fn converse(
        &self,
        mut dialog: Option<Box<dyn Dialog>>,
        question: &Question<'_>,
    ) -> io::Result<Answer> {
        let offered = choices::offered(question, self.is_lasting);
        let choices = offered.iter().map(|(choice, _)| choice.clone()).collect();
        let id = format!("{:08x}", getrandom::u32().map_err(|e| io::Error::other(e.to_string()))?);
        let pending =
            PendingQuestion::new(question, id, self.session.clone(), self.timeout, choices);
        let posted = self.inbox.post(&pending).map_err(io::Error::other)?;
        let start = Instant::now();
        let is_stopped = || self.stop.load(Ordering::Relaxed);
        let is_over = || {
            posted.send_diffs(|index| diff_at(question, index));
            start.elapsed() >= self.timeout || is_stopped() || posted.is_answered()
        };
        let own = match &mut dialog {
            Some(dialog) => dialog.converse(&pending, &is_over)?,
            None => {
                while !is_over() {
                    thread::sleep(Duration::from_millis(20));
                }
                None
            }
        };
        let is_unanswered = own.is_none() && !posted.is_answered();
        let Reply { choice, reason, by } = posted.close(own.unwrap_or_default())?;
        let who = by.as_deref().unwrap_or("the person");
        let chosen = offered.into_iter().find(|(offered, _)| choice.as_ref() == Some(&offered.key));
        let (answer, if_denied) = match (chosen, reason) {
            (Some((_, extent)), _) => (self.accept(extent, who), Ending::Refused),
            (None, Some(reason)) => (deny(&format!("{who} refused: {reason}")), Ending::Refused),
            _ if !is_unanswered || by.is_some() => {
                (deny(&format!("{who} refused")), Ending::Refused)
            }
            _ if is_stopped() => (deny("skillrein was told to stop"), Ending::Stopped),
            _ => (deny("nobody answered in time"), Ending::Expired),
        };
        let (ending, reason) = match &answer {
            Answer::Approve { reason, .. } => (Ending::Allowed, reason),
            Answer::Deny { reason } | Answer::Unasked { reason } => (if_denied, reason),
        };
        posted.end(&Outcome { ending, reason: reason.clone() });
        Ok(answer)
    }

    fn accept(&self, extent: Extent, who: &str) -> Answer {
        let (reason, also, repeats) = match extent {
            Extent::Once => (format!("{who} allowed it"), Vec::new(), false),
            Extent::Also(what, also) => (format!("{who} allowed {what}"), also, false),
            Extent::SameCommand => {
                (format!("{who} allowed this command for the session"), Vec::new(), true)
            }
            Extent::Save(also, skill) => match choices::save(&self.policy_file, &also, skill) {
                Ok(()) => (format!("{who} saved a rule"), also, false),
                Err(error) => return deny(&format!("the rule was not saved: {error}")),
            },
        };
        Answer::Approve { reason, also, repeats }
    }
}

fn deny(reason: &str) -> Answer {
    Answer::Deny { reason: reason.to_owned() }
}
