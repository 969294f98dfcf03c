//! What the table, the policy and earlier answers settle without asking anyone. A session's gate
//! and a Guardian both decide by this.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use super::{BrokerChoice, Call, Grant, Guard, Host, Matcher, Owners, Row, Table, Target};
use crate::{
    audit::Verdict,
    model::{Endpoint, HostPattern, Kind},
};

/// The numbers are places among the calls.
#[derive(Debug, PartialEq, Eq)]
pub enum Evaluation {
    Approved(Approver),
    Denied {
        reason: String,
        calls: Vec<usize>,
    },
    /// These are for the broker. The rest are approved.
    Open(Vec<usize>),
}

/// Of all that approve a part of a request, the last in this order is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Approver {
    /// It needs no approval.
    Gate,
    Manifest,
    Policy,
    EarlierAnswer,
}

/// It reads nothing but its arguments. The `calls` have been through [`Call::guarded`], and `command`
/// is what led to them.
pub fn evaluate(
    table: &Table,
    broker: BrokerChoice,
    answers: &Answers,
    calls: &[Call],
    command: Option<&str>,
) -> Evaluation {
    let (mut approver, mut open) = (Approver::Gate, Vec::new());
    let (mut denial, mut denied) = (None, Vec::new());
    for (place, call) in calls.iter().enumerate() {
        let refused = || {
            let reason = "refused earlier in this session".to_owned();
            Evaluation::Denied { reason, calls: vec![place] }
        };
        // That answer also holds for what would need none, such as a registry's downloads.
        let endpoint = call.target.endpoint();
        if endpoint.is_some_and(|to| answers.refused_hosts.iter().any(|host| host.matches(to))) {
            return refused();
        }
        let is_allowed = || table.policy_allows(call) || table.allows_agents_install(call, command);
        match table.row(call) {
            Row::Denied(reason) => {
                denial.get_or_insert(reason);
                denied.push(place);
            }
            Row::Runs => {}
            Row::Manifest => approver = approver.max(Approver::Manifest),
            Row::Broker if broker.uses_policy() && is_allowed() => {
                approver = approver.max(Approver::Policy);
            }
            Row::Broker => match answers.verdict(table, call, command) {
                Some(Verdict::Approve) => approver = Approver::EarlierAnswer,
                Some(Verdict::Deny) => return refused(),
                None => open.push(place),
            },
        }
    }
    match denial {
        Some(reason) => Evaluation::Denied { reason, calls: denied },
        None if open.is_empty() => Evaluation::Approved(approver),
        None => Evaluation::Open(open),
    }
}

/// Proof that a command was allowed to run a program on the host.
#[derive(Clone)]
pub struct HostAnswer(());

impl HostAnswer {
    pub fn of(_: &Grant<Host>) -> Self {
        Self(())
    }
}

/// The broker's earlier answers that still hold.
#[derive(Default)]
pub struct Answers {
    /// What the person allowed for the rest of the session, and whose own command had asked.
    pub(super) allowed: Vec<(Matcher, Owners)>,
    /// A command opens many connections to one host, and is asked about it once.
    pub(super) hosts: HashMap<Endpoint, Verdict>,
    /// Those that no later command may reach.
    pub(super) refused_hosts: Vec<HostPattern>,
    /// Command lines that may run on the host again.
    pub(super) commands: HashSet<String>,
    /// The next program on the host is one that its caller has been allowed before.
    pub(super) for_caller: Option<HostAnswer>,
    /// Targets, each with a command line whose secret it may be sent.
    disclosures: HashSet<(String, Option<String>)>,
    /// Those whose values may be read.
    secret_files: HashSet<PathBuf>,
    /// Those that may be sent to their hosts, each with the skills whose own command it was allowed for.
    credentials: Vec<(String, Owners)>,
}

impl Answers {
    /// One command may open many connections, but each call of a tool is a question of its own.
    pub(super) fn allow_secrets(&mut self, calls: &[Call], command: Option<&str>, owners: &Owners) {
        for call in calls {
            if call.guard == Guard::Secret && call.kind == Kind::NetEgress {
                self.disclosures.insert((call.target.to_string(), command.map(str::to_owned)));
            }
            if call.guard == Guard::Credential {
                self.credentials.push((call.target.to_string(), owners.clone()));
            }
            if call.guard == Guard::SecretFile && call.kind == Kind::FsRead {
                self.secret_files.extend(call.target.path().map(PathBuf::from));
            }
        }
    }

    fn verdict(&self, table: &Table, call: &Call, command: Option<&str>) -> Option<Verdict> {
        let is_allowed = match &call.target {
            target if call.guard == Guard::Secret => {
                self.disclosures.contains(&(target.to_string(), command.map(str::to_owned)))
            }
            Target::Endpoint(endpoint) if let Some(verdict) = self.hosts.get(endpoint) => {
                return Some(*verdict);
            }
            Target::Request(request)
                if !table.narrows(request.endpoint())
                    && let Some(verdict) = self.hosts.get(request.endpoint()) =>
            {
                return Some(*verdict);
            }
            Target::Name(name) if table.is_nameable(call) => {
                self.credentials.contains(&(name.clone(), table.owners().clone()))
            }
            Target::HostProgram(_) => {
                self.for_caller.is_some()
                    || command.is_some_and(|line| self.commands.contains(line))
            }
            Target::Path(path) if call.kind == Kind::FsRead && table.is_nameable(call) => {
                self.secret_files.contains(path)
            }
            _ => false,
        };
        // These act in the person's name, and the question said for which skill. And the model may go
        // on with any draft, but no other skill's script may leave one.
        let is_personal = call.guard == Guard::Credential
            || matches!(call.kind, Kind::Publish | Kind::Pay | Kind::MutateSchema)
            || call.guard == Guard::Draft && !table.owners().0.is_empty();
        let is_covered = self.allowed.iter().any(|(allowed, owners)| {
            table.is_answered_by(allowed, call) && (!is_personal || owners == table.owners())
        });
        (is_allowed || is_covered).then_some(Verdict::Approve)
    }
}
