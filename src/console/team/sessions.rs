//! The fleet's sessions, in the shape of this machine's.

use skillrein_core::base::{Error, Result, text::count};
use skillrein_guardian::{
    operator::{
        AdminRequest,
        report::{ChainStep, ListedSession, whole_chain},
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

fn summary(ListedSession { session, started, workspace, skills }: ListedSession) -> Summary {
    let place = workspace.map(|folder| format!(" in {}", folder.display())).unwrap_or_default();
    Summary {
        id: format!("{PREFIX}{}", session.session),
        title: format!("{}{place} ({:.8})", session.agent, session.session),
        place: format!("key {}", session.key_id),
        started: started.to_string(),
        state: if session.ended { State::Ended } else { State::Unended },
        last_heard: Some(session.last_seen),
        records: session.steps.unsigned_abs(),
        skills,
        ..Summary::default()
    }
}

/// A client sends its call again and again until an operator answers. One row stands for all of
/// those: the answer's, or else the first.
fn merge_repeats(rows: &mut Vec<Row>) {
    // The reason names the question.
    let mut waiting = Vec::<(u64, &str, &str)>::new();
    for row in rows.iter() {
        let Some(call) = &row.call else { continue };
        if call.how.is_none() {
            if !waiting.iter().any(|(.., reason)| *reason == call.reason) {
                waiting.push((row.seq, &row.text, &call.reason));
            }
        } else if let Some(place) = waiting.iter().position(|(_, text, _)| *text == row.text) {
            waiting.remove(place);
        }
    }
    let waiting = Vec::from_iter(waiting.into_iter().map(|(seq, ..)| seq));
    let is_decided = |row: &Row| row.call.as_ref().is_some_and(|call| call.how.is_some());
    rows.retain(|row| is_decided(row) || waiting.contains(&row.seq));
}

/// What skillrein's own client reports of a call that was not carried out goes in that call's row.
fn merge_failures(rows: &mut Vec<Row>) {
    rows.dedup_by(|result, request| {
        let is_failure = result.kind == hooks::TOOL_RESULT && !result.text.is_empty();
        let call = request.call.as_mut().filter(|_| is_failure && request.kind == hooks::TOOL_CALL);
        call.map(|call| call.error = Some(result.text.clone())).is_some()
    });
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
        let all: Vec<ListedSession> = self.order(AdminRequest::Sessions { all: true })?;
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
        merge_repeats(&mut rows);
        merge_failures(&mut rows);
        let listed =
            self.sessions()?.into_iter().find(|summary| super::own(&summary.id) == Some(&*session));
        let summary = Summary { tally: tally(&rows), chain, ..listed.unwrap_or_default() };
        Ok(Session { summary, rows })
    }
}
