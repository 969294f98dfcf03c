//! The fleet's sessions, in the shape of this machine's.

use std::collections::BTreeSet;

use skillrein_core::base::{Error, Result, text::count};
use skillrein_guardian::{
    operator::{
        Order,
        report::{self, Step},
        whole_chain,
    },
    wire::{Uuid, hooks},
};

use super::{PREFIX, Team};
use crate::console::sessions::{Call, How, Row, Session, State, Summary, Verdict, tally};

/// The reason codes of a call that was put to someone.
const ASKED: [&str; 5] = [
    "approved_by_operator",
    "refused_by_operator",
    "approval_timeout",
    "approved_by_webhook",
    "refused_by_webhook",
];

fn summary(it: report::Session) -> Summary {
    Summary {
        id: format!("{PREFIX}{}", it.session),
        title: it.agent,
        place: format!("key {}", it.key_id),
        started: it.last_seen.to_string(),
        state: if it.ended { State::Ended } else { State::Running },
        records: it.steps.unsigned_abs(),
        ..Summary::default()
    }
}

fn row(seq: u64, Step { entry, decision, detail }: Step) -> Row {
    let at = |name| hooks::text_at(&entry, &[name]).unwrap_or_default().to_owned();
    let has = |codes: &[&str]| detail.reason_codes.iter().any(|it| codes.contains(&it.as_str()));
    let how = match decision.as_str() {
        "ask" => None,
        _ if has(&ASKED) => Some(How::Asked),
        "allow" if has(&["granted", "allowed_by_policy", "answered_earlier"]) => Some(How::Spared),
        "allow" => Some(How::Free),
        _ => Some(How::Blocked),
    };
    let reason = Some(detail.reasoning).filter(|it| !it.is_empty());
    let reason = reason.unwrap_or_else(|| detail.reason_codes.join(", "));
    let (allowed, by) = (decision == "allow", "guardian".to_owned());
    let call = Some(Call { how, allowed, by, reason, ..Call::default() });
    let (time, kind) = (at("timestamp"), at("step_type"));
    Row { seq, time, kind, text: detail.subject, files: Vec::new(), call }
}

impl Team<'_> {
    /// The one last heard from comes first.
    pub fn sessions(&self) -> Result<Vec<Summary>> {
        let all: Vec<report::Session> = self.order(Order::Sessions { all: true })?;
        Ok(all.into_iter().rev().map(summary).collect())
    }

    pub fn session(&self, id: &str) -> Result<Session> {
        let session: Uuid = id.parse().map_err(Error::input)?;
        let page = |from| self.order(Order::Chain { session: session.clone(), from });
        let (steps, verdict) = whole_chain(&session, page)?;
        let mut rows = Vec::from_iter((1..).zip(steps).map(|(seq, step)| row(seq, step)));
        let chain = Some(match verdict {
            Ok(()) => Verdict { ok: true, text: format!("{}, chained", count(rows.len(), "step")) },
            Err(error) => Verdict { ok: false, text: error.message },
        });
        // A client sends its call again and again until an operator answers.
        let mut waiting = BTreeSet::new();
        rows.retain(|row| match row.call.as_ref().and_then(|it| it.how) {
            None => waiting.insert(row.text.clone()),
            Some(_) => (waiting.remove(&row.text), true).1,
        });
        let listed = self.sessions()?.into_iter().find(|it| super::own(&it.id) == Some(&*session));
        let started = rows.first().map(|row| row.time.clone()).unwrap_or_default();
        let summary = Summary { started, tally: tally(&rows), chain, ..listed.unwrap_or_default() };
        Ok(Session { summary, rows })
    }
}
