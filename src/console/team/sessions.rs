//! The fleet's sessions, in the shape of this machine's.

use std::collections::BTreeSet;

use skillrein_core::base::{Error, Result, text::count};
use skillrein_guardian::{
    operator::{
        AdminRequest,
        report::{self, ChainStep, whole_chain},
    },
    wire::{Uuid, hooks},
};

use super::{PREFIX, Team};
use crate::console::sessions::{
    CallDetails, Handling, Row, Session, State, Summary, Verification, tally,
};

/// The reason codes of a call that was put to someone.
const ASKED: [&str; 5] = [
    "approved_by_operator",
    "refused_by_operator",
    "approval_timeout",
    "approved_by_webhook",
    "refused_by_webhook",
];

fn summary(session: report::Session) -> Summary {
    Summary {
        id: format!("{PREFIX}{}", session.session),
        title: session.agent,
        place: format!("key {}", session.key_id),
        started: session.last_seen.to_string(),
        state: if session.ended { State::Ended } else { State::Running },
        records: session.steps.unsigned_abs(),
        ..Summary::default()
    }
}

fn row(seq: u64, ChainStep { entry, decision, detail }: ChainStep) -> Row {
    let at = |name| hooks::text_at(&entry, &[name]).unwrap_or_default().to_owned();
    let has =
        |codes: &[&str]| detail.reason_codes.iter().any(|code| codes.contains(&code.as_str()));
    let how = match decision.as_str() {
        "ask" => None,
        _ if has(&ASKED) => Some(Handling::Asked),
        "allow" if has(&["granted", "allowed_by_policy", "answered_earlier"]) => {
            Some(Handling::Spared)
        }
        "allow" => Some(Handling::Free),
        _ => Some(Handling::Blocked),
    };
    let reason = Some(detail.reasoning).filter(|text| !text.is_empty());
    let reason = reason.unwrap_or_else(|| detail.reason_codes.join(", "));
    let (allowed, by) = (decision == "allow", "guardian".to_owned());
    let call = Some(CallDetails { how, allowed, by, reason, ..CallDetails::default() });
    let (time, kind) = (at("timestamp"), at("step_type"));
    Row { seq, time, kind, text: detail.subject, files: Vec::new(), call }
}

impl Team<'_> {
    /// The one last heard from comes first.
    pub fn sessions(&self) -> Result<Vec<Summary>> {
        let all: Vec<report::Session> = self.order(AdminRequest::Sessions { all: true })?;
        Ok(all.into_iter().rev().map(summary).collect())
    }

    pub fn session(&self, id: &str) -> Result<Session> {
        let session: Uuid = id.parse().map_err(Error::input)?;
        let page = |from| self.order(AdminRequest::Chain { session: session.clone(), from });
        let (steps, verified) = whole_chain(&session, page)?;
        let mut rows = Vec::from_iter((1..).zip(steps).map(|(seq, step)| row(seq, step)));
        let chain = Some(match verified {
            Ok(()) => {
                Verification { ok: true, text: format!("{}, chained", count(rows.len(), "step")) }
            }
            Err(error) => Verification { ok: false, text: error.message },
        });
        // A client sends its call again and again until an operator answers.
        let mut waiting = BTreeSet::new();
        rows.retain(|row| match row.call.as_ref().and_then(|call| call.how) {
            None => waiting.insert(row.text.clone()),
            Some(_) => {
                waiting.remove(&row.text);
                true
            }
        });
        let listed =
            self.sessions()?.into_iter().find(|summary| super::own(&summary.id) == Some(&*session));
        let started = rows.first().map(|row| row.time.clone()).unwrap_or_default();
        let summary = Summary { started, tally: tally(&rows), chain, ..listed.unwrap_or_default() };
        Ok(Session { summary, rows })
    }
}
