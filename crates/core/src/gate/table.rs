//! The decision table: what the active skills, the policy and the profile make of one call.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
};

use super::{Active, Call, Flow, Guard, LabelledSource, Matcher, Places, Target, rules::Rules};
use crate::{
    model::{Amount, Kind, Label, Level, Profile, Rule, RuleEffect, Scope, SkillName},
    trust::Revocations,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Row {
    Denied(String),
    Runs,
    Manifest,
    Broker,
}

#[derive(Debug)]
pub struct Table {
    profile: Profile,
    places: Places,
    active: Vec<Active>,
    /// Each with its skill's place in `active`.
    granted: Vec<(usize, Matcher)>,
    rules: Rules,
    /// Absent where the labels are another machine's to keep, as skillrein's own client of a Guardian keeps its.
    flow: Option<Flow>,
    /// The join of all that the session has read.
    read: Label,
    /// For a test, which changes nothing outside this folder.
    fence: Option<PathBuf>,
    /// Payments approved so far, by currency.
    spent: HashMap<String, Amount>,
    /// An unverified skill is loaded, so its description has reached the model.
    is_wary: bool,
}

impl Table {
    /// `resolve` gives the forms of a capability to match with. It is told whether the capability
    /// restricts, since a restriction should follow every symlink and a grant should not.
    pub fn new(
        profile: Profile,
        places: Places,
        active: Vec<Active>,
        rules: &[Rule],
        resolve: impl Fn(Matcher, bool) -> Vec<Matcher>,
    ) -> Self {
        let mut granted = Vec::new();
        for (index, skill) in
            active.iter().enumerate().filter(|(_, skill)| skill.level > Level::Unverified)
        {
            let forms = skill
                .declared
                .iter()
                .flat_map(|capability| resolve(places.matcher(capability.clone()), false));
            granted.extend(forms.map(|matcher| (index, matcher)));
        }
        let rules = Rules::new(rules, &active, &places, resolve);
        let (flow, read, fence, spent) = Default::default();
        Self { profile, places, active, granted, rules, flow, read, fence, spent, is_wary: false }
    }

    #[must_use]
    pub fn labelled(self, flow: Flow) -> Self {
        Self { flow: Some(flow), ..self }
    }

    #[must_use]
    pub(super) fn fenced(self, fence: Option<PathBuf>) -> Self {
        Self { fence, ..self }
    }

    #[must_use]
    pub fn wary(self, is_wary: bool) -> Self {
        Self { is_wary, ..self }
    }

    /// Takes on the terms of `next`, but not its fresh budget and label. True if a stranger has joined.
    pub(super) fn succeed(&mut self, next: Self) -> bool {
        let strangers = |table: &Self| {
            table.active.iter().filter(|skill| skill.level == Level::Unverified).count()
        };
        let joined = strangers(&next) > strangers(self);
        *self = Self { spent: std::mem::take(&mut self.spent), read: self.read.clone(), ..next };
        joined
    }

    /// Turns each revoked skill into a stranger, and names it with the reason.
    pub(super) fn evict(&mut self, revoked: &Revocations) -> Vec<(SkillName, String)> {
        let mut evicted = Vec::new();
        for (index, skill) in self.active.iter_mut().enumerate() {
            let Some(why) = skill.revocation(revoked) else { continue };
            *skill = skill.evicted();
            self.granted.retain(|(owner, _)| *owner != index);
            self.rules.withdraw_skills_allowances();
            evicted.push((skill.name.clone(), why));
        }
        evicted
    }

    /// True if the session's label rose.
    pub fn raise(&mut self, label: &Label) -> bool {
        let rises = !self.label().dominates(label);
        self.read = self.read.join(label);
        rises
    }

    /// The label of what this call brings into the session.
    pub fn label_of(&self, call: &Call) -> Label {
        self.flow.as_ref().map(|flow| flow.label_of(call)).unwrap_or_default()
    }

    pub fn places(&self) -> &Places {
        &self.places
    }

    pub fn skills(&self) -> impl Iterator<Item = (&SkillName, Level)> {
        BTreeSet::from_iter(self.active.iter().map(|skill| (&skill.name, skill.level))).into_iter()
    }

    /// The lowest active level; `None` while no skill is active.
    pub fn level(&self) -> Option<Level> {
        self.active.iter().map(|skill| skill.level).min()
    }

    pub fn label(&self) -> Label {
        self.active.iter().fold(self.read.clone(), |label, skill| label.join(&skill.label))
    }

    /// What the manifests and the policy allow. The sandbox shows these paths and ports.
    pub fn allowances(&self) -> impl Iterator<Item = &Matcher> {
        self.granted().chain(self.rules.with(RuleEffect::Allow))
    }

    pub fn granted(&self) -> impl Iterator<Item = &Matcher> {
        self.granted.iter().map(|(_, matcher)| matcher)
    }

    /// Whether a manifest covers the call, whatever is left of its budget.
    pub fn is_granted(&self, call: &Call) -> bool {
        self.granted().any(|grant| grant.grants(call))
    }

    /// Whether a skill at `tested` or above is granted this call.
    pub fn is_in_tested_scope(&self, call: &Call) -> bool {
        let is_tested =
            |owner: usize| self.active.get(owner).is_some_and(|skill| skill.level >= Level::Tested);
        self.granted.iter().any(|(owner, grant)| is_tested(*owner) && grant.grants(call))
    }

    /// The labelled paths that are above the session's label.
    pub fn covered(&self) -> impl Iterator<Item = &LabelledSource> {
        let (label, sources) = (self.label(), self.flow.iter().flat_map(|flow| &flow.sources));
        sources
            .filter(move |source| source.matcher.paths.is_some() && !label.dominates(&source.label))
    }

    /// Paths that commands may not read. Reads are never asked about, so `ask` hides too.
    pub fn unreadable(&self) -> impl Iterator<Item = &Matcher> {
        let restrictions =
            self.rules.with(RuleEffect::Deny).chain(self.rules.with(RuleEffect::Ask));
        let ruled = restrictions.filter(|rule| rule.capability.kind() == Kind::FsRead);
        ruled.chain(self.covered().map(|source| &source.matcher))
    }

    /// The first matching row of the table in `docs/gate.md`.
    pub(super) fn row(&self, call: &Call) -> Row {
        let enclaved = self.profile == Profile::Enclaved;
        if let Some(why) = self.forbidden(call) {
            return Row::Denied(why);
        }
        if !self.is_routine(call) {
            return Row::Broker;
        }
        let mut declared = self.active.iter().flat_map(|skill| &skill.declared);
        if enclaved
            && !self.active.is_empty()
            && !declared.any(|capability| capability.kind().includes(call.kind))
        {
            return Row::Denied(format!("no active skill declares {}", call.kind));
        }
        let granted = self.granted().any(|grant| self.covers(grant, call));
        let is_free = !enclaved && call.guard != Guard::OutOfView;
        if call.guard == Guard::Bookkeeping || call.kind.is_reversible() && (granted || is_free) {
            return Row::Runs;
        }
        let needs_policy_too = enclaved && call.kind == Kind::NetEgress;
        let trusted = self.level() > Some(Level::Unverified);
        if granted && trusted && (!needs_policy_too || self.policy_allows(call)) {
            return Row::Manifest;
        }
        Row::Broker
    }

    /// Whether a wildcard, a folder or an earlier answer may stand for this call.
    pub fn is_routine(&self, call: &Call) -> bool {
        !call.guard.is_guarded() && !self.rules.ask_about(call)
    }

    /// Whether another grant or `allow` rule would get this call through.
    pub fn is_grantable(&self, call: &Call) -> bool {
        self.is_routine(call) && self.forbidden(call).is_none()
    }

    /// Whether a `deny` or an `ask` applies to this call.
    pub fn has_restriction(&self, call: &Call) -> bool {
        self.denial(call).is_some() || self.rules.ask_about(call)
    }

    /// The policy's `deny` rule for this call.
    pub fn denial(&self, call: &Call) -> Option<&Matcher> {
        self.rules.denial(call)
    }

    pub fn forbidden(&self, call: &Call) -> Option<String> {
        if let Some(rule) = self.denial(call) {
            return Some(format!("the policy denies {}", rule.capability));
        }
        let (enclaved, written) = (self.profile == Profile::Enclaved, call.written());
        let is_unconfined = matches!(call.target, Target::HostProgram(_));
        let leaves =
            |fence: &PathBuf| is_unconfined || written.is_some_and(|path| !path.starts_with(fence));
        let why = match call.guard {
            _ if enclaved && is_unconfined => {
                "the enclaved profile runs nothing outside the sandbox"
            }
            Guard::Secret if enclaved => {
                "its arguments hold a secret, and the enclaved profile sends none"
            }
            _ if self.fence.as_ref().is_some_and(leaves) => {
                "a test changes nothing outside its corpus"
            }
            _ if self.lacks_label(call) => "the enclaved profile reads nothing that has no label",
            _ => return self.flow.as_ref()?.objection(call, &self.label()),
        };
        Some(why.to_owned())
    }

    /// A command reads its whole workspace, so that needs a label before one starts.
    pub fn lacks_label(&self, call: &Call) -> bool {
        let Some(flow) = self.flow.as_ref().filter(|_| self.profile == Profile::Enclaved) else {
            return false;
        };
        let root = &self.places.workspace;
        if call.kind == Kind::SpawnProc {
            return flow.lacks_label(&Call::new(Kind::FsRead, Target::Path(root.clone())), true);
        }
        let is_inside = call.target.path().is_some_and(|path| path.starts_with(root));
        call.guard != Guard::OfSkill && flow.lacks_label(call, is_inside)
    }

    /// The policy's answer when it is the broker.
    pub(super) fn policy_allows(&self, call: &Call) -> bool {
        let mut allows = self.rules.with(RuleEffect::Allow);
        if call.guard.is_guarded() {
            return !self.rules.ask_about(call) && allows.any(|rule| rule.names(call));
        }
        let own = |path: &Path| {
            self.places
                .repository
                .iter()
                .chain([&self.places.workspace])
                .any(|folder| path.starts_with(folder))
        };
        let by_default = self.profile == Profile::Open
            && self.active.is_empty()
            && !self.is_wary
            && call.target.path().is_some_and(own);
        !self.rules.ask_about(call) && (by_default || allows.any(|rule| self.covers(rule, call)))
    }

    pub fn spend(&mut self, calls: &[Call]) {
        for call in calls {
            if let Target::Payment { token, amount } = &call.target {
                let spent = self.spent.entry(token.clone()).or_default();
                *spent = spent.plus(*amount);
            }
        }
    }

    fn covers(&self, grant: &Matcher, call: &Call) -> bool {
        grant.grants(call)
            && match (grant.capability.scope(), &call.target) {
                (Scope::Budget { amount: budget, .. }, Target::Payment { token, amount }) => {
                    self.spent.get(token).copied().unwrap_or_default().plus(*amount) <= *budget
                }
                _ => true,
            }
    }
}
