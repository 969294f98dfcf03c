//! The policy's rules that apply while some skills are active.

use std::path::Path;

use super::{Active, Call, Matcher, Places};
use crate::model::{Kind, Level, PathGlob, Rule, RuleEffect, SkillName};

#[derive(Debug)]
pub struct Rules(Vec<Placed>);

#[derive(Debug)]
struct Placed {
    effect: RuleEffect,
    matcher: Matcher,
    skill: Option<SkillName>,
    agent_only: bool,
}

impl Rules {
    /// `resolve` is as for [`super::Table::new`].
    pub fn new(
        policy: &[Rule],
        active: &[Active],
        places: &Places,
        resolve: impl Fn(Matcher, bool) -> Vec<Matcher>,
    ) -> Self {
        let mut placed: Vec<Placed> = Vec::new();
        for rule in policy.iter().filter(|rule| applies(rule, active)) {
            let effect = rule.effect;
            let restricts: bool = effect != RuleEffect::Allow;
            let spellings = rule.capability.spellings(restricts).into_iter();
            let forms =
                spellings.flat_map(|capability| resolve(places.matcher(capability), restricts));
            // One that was kept for a project must not open that project to every other's agent.
            let is_elsewhere = |glob: &PathGlob| !glob.base.starts_with(&places.workspace);
            let forms = forms.filter(|it| {
                restricts || !rule.agent_only || !it.paths.as_ref().is_some_and(is_elsewhere)
            });
            placed.extend(forms.map(|matcher| Placed {
                effect,
                matcher,
                skill: rule.skill.clone(),
                agent_only: rule.agent_only,
            }));
        }
        Self(placed)
    }

    pub fn all(&self) -> impl Iterator<Item = &Matcher> {
        self.0.iter().map(|rule| &rule.matcher)
    }

    pub fn with(&self, effect: RuleEffect) -> impl Iterator<Item = &Matcher> {
        self.0.iter().filter(move |rule| rule.effect == effect).map(|rule| &rule.matcher)
    }

    pub fn has_agent_only(&self) -> bool {
        self.0.iter().any(|rule| rule.agent_only && rule.effect == RuleEffect::Allow)
    }

    /// Whether one of those lets the model change anything in this folder.
    pub fn allow_agent_all_of(&self, folder: &Path) -> bool {
        let is_all = |glob: &PathGlob| glob.is_whole_tree() && glob.base == folder;
        self.0.iter().any(|Placed { effect, matcher, agent_only, .. }| {
            (*effect, matcher.capability.kind()) == (RuleEffect::Allow, Kind::FsWriteIrrev)
                && *agent_only
                && matcher.paths.as_ref().is_some_and(is_all)
        })
    }

    /// The `allow` rules that are for all skills, or for one that `is_entitled`.
    pub fn allowing(
        &self,
        is_trusted_agent: bool,
        is_entitled: impl Fn(&SkillName) -> bool,
    ) -> impl Iterator<Item = &Matcher> {
        let allows = self.0.iter().filter(|rule| rule.effect == RuleEffect::Allow);
        allows
            .filter(move |rule| is_trusted_agent || !rule.agent_only)
            .filter(move |rule| rule.skill.as_ref().is_none_or(&is_entitled))
            .map(|rule| &rule.matcher)
    }

    pub fn denial(&self, call: &Call) -> Option<&Matcher> {
        self.with(RuleEffect::Deny).find(|rule| rule.restricts(call))
    }

    pub fn ask_about(&self, call: &Call) -> bool {
        self.with(RuleEffect::Ask).any(|rule| rule.restricts(call))
    }

    /// For when an active skill turns into a stranger.
    pub fn withdraw_skills_allowances(&mut self) {
        self.0.retain(|rule| rule.effect != RuleEffect::Allow || rule.skill.is_none());
    }
}

/// An `allow` for one skill is not for a stranger beside it, or one that took its name.
fn applies(rule: &Rule, active: &[Active]) -> bool {
    let Some(name) = &rule.skill else { return true };
    let is_entitled = |skill: &Active| {
        if skill.name == *name { !skill.is_namesake } else { skill.level > Level::Unverified }
    };
    active.iter().any(|skill| skill.name == *name)
        && (rule.effect != RuleEffect::Allow || active.iter().all(is_entitled))
}
