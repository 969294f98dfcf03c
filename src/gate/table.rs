//! The decision table: what the active skills, the policy and the profile make of one call.

use std::{
    collections::{BTreeSet, HashMap},
    path::Path,
};

use unicode_normalization::UnicodeNormalization;

use super::{Call, Guard, Matcher, Places, Target};
use crate::{
    model::{Amount, Capability, Kind, Label, Level, Profile, Rule, RuleEffect, Scope, SkillName},
    trust::Verified,
};

/// A skill registered with the gate: step 7 of §3.4.
#[derive(Clone, Debug)]
pub struct Active {
    name: SkillName,
    level: Level,
    label: Label,
    declared: Vec<Capability>,
    /// It is not the skill that was approved under its name.
    is_namesake: bool,
}

impl Active {
    pub fn verified(verified: &Verified) -> Self {
        let manifest = verified.manifest();
        Self {
            name: manifest.name.clone(),
            level: manifest.verification,
            label: manifest.label.clone(),
            declared: manifest.caps.iter().cloned().collect(),
            is_namesake: false,
        }
    }

    /// On the word of a Guardian's registry.
    pub fn approved(
        name: SkillName,
        level: Level,
        label: Label,
        declared: Vec<Capability>,
    ) -> Self {
        Self { name, level, label, declared, is_namesake: false }
    }

    /// A folder that nobody vouched for.
    pub fn unverified(name: SkillName, is_namesake: bool) -> Self {
        Self {
            name,
            level: Level::Unverified,
            label: Label::default(),
            declared: Vec::new(),
            is_namesake,
        }
    }

    #[cfg(test)]
    pub(super) fn claiming(level: Level, declared: Vec<Capability>) -> Self {
        Self { level, declared, ..Self::unverified("skill".parse().unwrap(), false) }
    }
}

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
    granted: Vec<Matcher>,
    rules: Vec<(RuleEffect, Matcher)>,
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
        let vouched = active.iter().filter(|skill| skill.level > Level::Unverified);
        let granted = vouched
            .flat_map(|skill| &skill.declared)
            .flat_map(|capability| resolve(places.matcher(capability.clone()), false))
            .collect();
        // An `allow` for one skill is not for a stranger beside it, or one that took its name.
        let applies = |rule: &&Rule| {
            let Some(name) = &rule.skill else { return true };
            let entitled = |it: &Active| {
                if it.name == *name { !it.is_namesake } else { it.level > Level::Unverified }
            };
            active.iter().any(|skill| skill.name == *name)
                && (rule.effect != RuleEffect::Allow || active.iter().all(entitled))
        };
        let rules = rules
            .iter()
            .filter(applies)
            .flat_map(|rule| {
                let restricts = rule.effect != RuleEffect::Allow;
                let mut spellings = BTreeSet::from([rule.capability.clone()]);
                if restricts {
                    // An accent can be one character or two, and the person cannot see which they typed.
                    let text = rule.capability.to_string();
                    let both: [String; 2] = [text.nfc().collect(), text.nfd().collect()];
                    spellings.extend(both.iter().filter_map(|it| it.parse().ok()));
                }
                let forms =
                    spellings.into_iter().flat_map(|it| resolve(places.matcher(it), restricts));
                Vec::from_iter(forms.map(|matcher| (rule.effect, matcher)))
            })
            .collect();
        Self { profile, places, active, granted, rules, spent: HashMap::new(), is_wary: false }
    }

    #[must_use]
    pub fn wary(self, is_wary: bool) -> Self {
        Self { is_wary, ..self }
    }

    /// Takes on the terms of `next`, but not its fresh budget. True if a stranger has joined.
    pub(super) fn succeed(&mut self, next: Self) -> bool {
        let strangers =
            |it: &Self| it.active.iter().filter(|skill| skill.level == Level::Unverified).count();
        let joined = strangers(&next) > strangers(self);
        *self = Self { spent: std::mem::take(&mut self.spent), ..next };
        joined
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
        self.active.iter().fold(Label::default(), |label, skill| label.join(&skill.label))
    }

    /// What the manifests and the policy allow. The sandbox shows these paths and ports.
    pub fn allowances(&self) -> impl Iterator<Item = &Matcher> {
        self.granted.iter().chain(self.rules(RuleEffect::Allow))
    }

    /// Paths that the policy keeps from being read. Reads are never asked about, so `ask` hides too.
    pub fn unreadable(&self) -> impl Iterator<Item = &Matcher> {
        let restrictions = self.rules(RuleEffect::Deny).chain(self.rules(RuleEffect::Ask));
        restrictions.filter(|rule| rule.capability.kind() == Kind::FsRead)
    }

    /// The first matching row of the table in `docs/gate.md`.
    pub fn row(&self, call: &Call) -> Row {
        let enclaved = self.profile == Profile::Enclaved;
        if let Some(why) = self.forbidden(call) {
            return Row::Denied(why);
        }
        if !self.is_routine(call) {
            return Row::Broker;
        }
        let mut declared = self.active.iter().flat_map(|skill| &skill.declared);
        if enclaved && !self.active.is_empty() && !declared.any(|it| it.kind().includes(call.kind))
        {
            return Row::Denied(format!("no active skill declares {}", call.kind));
        }
        let granted = self.granted.iter().any(|grant| self.covers(grant, call));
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
        !call.guard.is_guarded() && !self.must_ask(call)
    }

    /// Whether another grant or `allow` rule would get this call through.
    pub fn is_grantable(&self, call: &Call) -> bool {
        self.is_routine(call) && self.forbidden(call).is_none()
    }

    pub fn forbidden(&self, call: &Call) -> Option<String> {
        let rule = self.rules(RuleEffect::Deny).find(|rule| rule.restricts(call));
        let unconfined =
            self.profile == Profile::Enclaved && matches!(call.target, Target::HostProgram(_));
        rule.map(|rule| format!("the policy denies {}", rule.capability)).or_else(|| {
            unconfined.then(|| "the enclaved profile runs nothing outside the sandbox".to_owned())
        })
    }

    /// The policy's answer when it is the broker.
    pub fn policy_allows(&self, call: &Call) -> bool {
        let mut allows = self.rules(RuleEffect::Allow);
        if call.guard.is_guarded() {
            return !self.must_ask(call) && allows.any(|rule| rule.names(call));
        }
        let own = |path: &Path| {
            self.places
                .repository
                .iter()
                .chain([&self.places.workspace])
                .any(|it| path.starts_with(it))
        };
        let by_default = self.profile == Profile::Open
            && self.active.is_empty()
            && !self.is_wary
            && call.target.path().is_some_and(own);
        !self.must_ask(call) && (by_default || allows.any(|rule| self.covers(rule, call)))
    }

    pub fn spend(&mut self, calls: &[Call]) {
        for call in calls {
            if let Target::Payment { token, amount } = &call.target {
                let spent = self.spent.entry(token.clone()).or_default();
                *spent = spent.plus(*amount);
            }
        }
    }

    fn must_ask(&self, call: &Call) -> bool {
        self.rules(RuleEffect::Ask).any(|rule| rule.restricts(call))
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

    fn rules(&self, effect: RuleEffect) -> impl Iterator<Item = &Matcher> {
        self.rules.iter().filter(move |(it, _)| *it == effect).map(|(_, matcher)| matcher)
    }
}
