//! The transactions in a log, each with what approved it.

use std::collections::{HashMap, HashSet};

use super::{Record, RequestId, Ruling, Stage, Verdict};
use crate::model::{Effect, Kind, Node};

/// What the log shows of the decision behind an executed transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Approval<'a> {
    Missing,
    For(&'a [Effect]),
    /// A harness's file tool was let write these paths, and what it wrote was observed afterwards.
    ForPaths(&'a [Effect]),
    /// A command was let out of the sandbox, and its effects were observed afterwards.
    ForHost,
}

/// A transaction that the log says was executed.
#[derive(Clone, Copy, Debug)]
pub struct Commit<'a> {
    pub number: u64,
    pub request: &'a RequestId,
    pub effects: &'a [Effect],
    /// The harness's own files, or the view's empty folders: no work of the agent's.
    pub is_housekeeping: bool,
    /// Output that the person's shell sent to a file, which anyone may have written to as well.
    pub(super) is_redirection: bool,
    pub(super) approval: Approval<'a>,
}

impl Commit<'_> {
    /// Whether this effect was only seen afterwards, so that it may hold an edit that someone else
    /// made meanwhile.
    pub fn is_observed(&self, effect: &Effect) -> bool {
        let bytes = |effect: &Effect| effect.after.as_ref().map(Node::content_hash);
        match self.approval {
            Approval::For(_) => self.is_redirection,
            Approval::ForPaths(asked) => !asked
                .iter()
                .any(|asked| asked.path == effect.path && bytes(asked) == bytes(effect)),
            Approval::ForHost | Approval::Missing => true,
        }
    }
}

pub fn commits_in(records: &[Record]) -> Vec<Commit<'_>> {
    let (mut requested, mut approved, mut commits) = (HashMap::new(), HashMap::new(), Vec::new());
    let (mut housekeeping, mut redirections) = (HashSet::new(), HashSet::new());
    for Record { request_id: request, event, .. } in records {
        match event.stage() {
            Some(Stage::Request(asked)) => drop(requested.insert(request, asked)),
            Some(Stage::Decision(ruling)) if ruling.decision == Verdict::Approve => {
                approved.extend(requested.remove_entry(request));
                redirections.extend((ruling.reason == Ruling::REDIRECTED).then_some(request));
                housekeeping.extend((ruling.broker == Ruling::HOUSEKEEPING).then_some(request));
            }
            Some(Stage::Decision(_)) => drop(requested.remove(request)),
            Some(Stage::Error(_)) => drop(approved.remove(request)),
            Some(Stage::Executed(done)) if done.ok && !done.effects.is_empty() => {
                let approval = match approved.remove(request) {
                    None => Approval::Missing,
                    Some(asked) if asked.effects.is_empty() && acts_outside(asked.op) => {
                        Approval::ForHost
                    }
                    Some(asked) if asked.cause.tool.is_some() => Approval::ForPaths(&asked.effects),
                    Some(asked) => Approval::For(&asked.effects),
                };
                let number = done.commit.unwrap_or(u64::MAX);
                let is_housekeeping = housekeeping.contains(request);
                commits.push(Commit {
                    number,
                    request,
                    effects: &done.effects,
                    is_housekeeping,
                    is_redirection: redirections.contains(request),
                    approval,
                });
            }
            _ => {}
        }
    }
    commits
}

fn acts_outside(op: Kind) -> bool {
    matches!(op, Kind::ToolInvoke | Kind::Publish | Kind::Pay | Kind::MutateSchema)
}
