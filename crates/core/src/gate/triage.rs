//! What the table, the policy and earlier answers settle without asking anyone.

use super::{Call, Gate, Guard, Row, Target};
use crate::audit::Verdict;

/// The numbers are places among the calls.
pub(super) enum Triage {
    Approved(&'static str, &'static str),
    Denied(String, Vec<usize>),
    Open(Vec<usize>),
}

impl Gate {
    pub(super) fn triage(&self, calls: &[Call], command: Option<&String>) -> Triage {
        let (mut denied, mut open) = (Vec::new(), Vec::new());
        // Of all that approve a part, the log names the one that was hardest to satisfy.
        let mut best = (0, "gate", "it needs no approval");
        let mut denial = None;
        for (i, call) in calls.iter().enumerate() {
            let approval = match (self.table.row(call), self.earlier_answer(call, command)) {
                (Row::Denied(why), _) => {
                    denial.get_or_insert(why);
                    denied.push(i);
                    continue;
                }
                (Row::Runs, _) => continue,
                (Row::Manifest, _) => (1, "manifest", "granted to an active skill"),
                (Row::Broker, _) if self.choice.uses_policy() && self.table.policy_allows(call) => {
                    (2, "policy", "allowed by the policy")
                }
                (Row::Broker, Some(Verdict::Approve)) => {
                    (3, self.broker.name(), "answered earlier")
                }
                (Row::Broker, Some(Verdict::Deny)) => {
                    return Triage::Denied("refused earlier in this session".to_owned(), vec![i]);
                }
                (Row::Broker, None) => {
                    open.push(i);
                    continue;
                }
            };
            best = best.max(approval);
        }
        match denial {
            Some(why) => Triage::Denied(why, denied),
            None if open.is_empty() => Triage::Approved(best.1, best.2),
            None => Triage::Open(open),
        }
    }

    fn earlier_answer(&self, call: &Call, command: Option<&String>) -> Option<Verdict> {
        let for_host = match &call.target {
            target if call.guard == Guard::Secret => self
                .disclosures
                .contains(&(target.to_string(), command.cloned()))
                .then_some(Verdict::Approve),
            Target::Endpoint(endpoint) => self.hosts.get(endpoint).copied(),
            Target::HostProgram(_) => {
                command.filter(|it| self.commands.contains(*it)).map(|_| Verdict::Approve)
            }
            _ => None,
        };
        let covered = self.table.is_routine(call) && self.answers.iter().any(|it| it.grants(call));
        for_host.or(covered.then_some(Verdict::Approve))
    }
}
