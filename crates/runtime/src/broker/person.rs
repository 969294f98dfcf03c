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

use jiff::Timestamp;
use skillrein_core::{
    base::format::Format,
    gate::{Answer, Broker, Question},
};

use super::{
    Card, Choice, Ending, Gist, Inbox, Outcome, Reply,
    inbox::Answered,
    offer::{self, Meaning, Offer},
    prompt,
};

/// Somewhere to put a question to the person.
pub trait Screen: Send {
    /// Fails if nobody is there.
    fn open(&self) -> io::Result<Box<dyn Dialog>>;
}

/// A screen, taken over for one question.
pub trait Dialog {
    /// Shows the card, and reads the person's answer. `None` if `is_over` said so first.
    fn converse(&mut self, card: &Card, is_over: &dyn Fn() -> bool) -> io::Result<Option<Reply>>;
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
        let offers = offer::offers(question, self.is_lasting);
        let card = self.card(question, &offers)?;
        let posted = self.inbox.post(&card).map_err(io::Error::other)?;
        let start = Instant::now();
        let is_stopped = || self.stop.load(Ordering::Relaxed);
        let is_over = || {
            posted.send_diffs(|index| prompt::diff_at(question, index));
            start.elapsed() >= self.timeout || is_stopped() || posted.is_answered()
        };
        let own = match &mut dialog {
            Some(dialog) => dialog.converse(&card, &is_over)?,
            None => {
                while !is_over() {
                    thread::sleep(Duration::from_millis(20));
                }
                None
            }
        };
        let is_unanswered = own.is_none() && !posted.is_answered();
        let own = own.unwrap_or(Reply { choice: None, reason: None });
        let Answered { reply, by } = posted.close(own)?;
        let who = by.as_deref().unwrap_or("the person");
        let chosen = offers.into_iter().find(|it| reply.choice.as_deref() == Some(it.key));
        let (answer, if_denied) = match (chosen, reply.reason) {
            (Some(offer), _) => (self.accept(offer, who), Ending::Refused),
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

    fn accept(&self, offer: Offer, who: &str) -> Answer {
        let (reason, also, repeats) = match offer.meaning {
            Meaning::Once => (format!("{who} allowed it"), Vec::new(), false),
            Meaning::Also(what, also) => (format!("{who} allowed {what}"), also, false),
            Meaning::SameCommand => {
                (format!("{who} allowed this command for the session"), Vec::new(), true)
            }
            Meaning::Save(also, skill) => match offer::save(&self.policy_file, &also, skill) {
                Ok(()) => (format!("{who} saved a rule"), also, false),
                Err(error) => return deny(&format!("the rule was not saved: {error}")),
            },
        };
        Answer::Approve { reason, also, repeats }
    }

    fn card(&self, question: &Question<'_>, offers: &[Offer]) -> io::Result<Card> {
        let choice = |it: &Offer| Choice { key: it.key.to_owned(), label: it.label.clone() };
        let (skills, changes) = (question.table.skills(), prompt::changes(question));
        let asked = Timestamp::now();
        Ok(Card {
            format: Format::CURRENT,
            id: format!("{:08x}", getrandom::u32().map_err(|e| io::Error::other(e.to_string()))?),
            session: self.session.clone(),
            workspace: question.table.places().workspace.clone().into(),
            asked,
            expires: asked.checked_add(self.timeout).unwrap_or(Timestamp::MAX),
            gist: Gist {
                skills: skills.map(|(name, level)| (name.to_string(), level.to_string())).collect(),
                tool: question.cause.tool.clone(),
                command: question.cause.command.clone(),
                reason: question.cause.reason.clone(),
                calls: prompt::calls(question),
            },
            summary: prompt::summary(question),
            changes,
            settled: prompt::settled(question),
            choices: offers.iter().map(choice).collect(),
        })
    }
}

fn deny(reason: &str) -> Answer {
    Answer::Deny { reason: reason.to_owned() }
}
