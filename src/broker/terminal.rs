//! The interactive broker: one question on the terminal.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use super::{prompt, tty::Tty};
use crate::{
    base::{
        Context, Result,
        files::{self, Lock},
        home,
    },
    gate::{Answer, Broker, Call, Places, Question, Target, suggest_grants},
    model::{Capability, Level, PolicyFile, Rule, RuleEffect, SkillName},
};

/// The public package registries. An install needs several, so they are offered together.
const REGISTRIES: [&str; 8] = [
    "*.npmjs.org",
    "*.yarnpkg.com",
    "pypi.org",
    "*.pythonhosted.org",
    "crates.io",
    "*.crates.io",
    "*.golang.org",
    "rubygems.org",
];

pub struct Terminal {
    /// Shown with each question.
    pub command: String,
    pub timeout: Duration,
    /// The operator's policy, where "always" is saved.
    pub policy_file: PathBuf,
    /// Set when skillrein is told to stop, which denies an open question.
    pub stop: Arc<AtomicBool>,
}

impl Broker for Terminal {
    fn name(&self) -> &'static str {
        "interactive"
    }

    fn ask(&mut self, question: &Question<'_>) -> Answer {
        let Ok(mut tty) = Tty::open() else {
            return deny("it was not granted, and there is no terminal to ask on");
        };
        self.converse(&mut tty, question).unwrap_or_else(|e| deny(&format!("asking failed: {e}")))
    }
}

impl Terminal {
    fn converse(&self, tty: &mut Tty, question: &Question<'_>) -> io::Result<Answer> {
        let table = question.table;
        let open = Vec::from_iter(question.open.iter().filter_map(|i| question.calls.get(*i)));
        let routine = open.iter().all(|call| table.is_routine(call));
        let on_host = open.iter().any(|call| matches!(call.target, Target::HostProgram(_)));
        // A saved rule outlives this project, so it spells its paths in full. One for the host or
        // for an unvetted skill would cover far more than was shown, and is left to be written.
        let savable = if routine && !on_host && table.level() != Some(Level::Unverified) {
            suggest_grants(open.iter().copied(), table.places(), Places::spell_in_full)
        } else {
            Vec::new()
        };
        let registries = registries_covering(&open, question).filter(|_| routine);
        // A saved rule is for one skill or for all; with several active, neither is what was seen.
        let skills = Vec::from_iter(table.skills().map(|(name, _)| name));
        let can_save = !savable.is_empty() && skills.len() <= 1;

        let mut lines = prompt::summary(question);
        // On the host, the command line is all that the person has to go by.
        let cut = self
            .command
            .char_indices()
            .nth(300)
            .filter(|_| !on_host)
            .and_then(|(at, _)| self.command.get(..at));
        lines.push(format!(
            "  command: {}",
            cut.map_or(self.command.clone(), |start| format!("{start}…"))
        ));
        lines.push(String::new());
        let mut choices = vec!["[y] allow".to_owned(), "[n] refuse".to_owned()];
        choices.extend((!question.effects.is_empty()).then(|| "[d] show the diff".to_owned()));
        choices.extend(registries.is_some().then(|| "[r] allow all package registries".to_owned()));
        lines.push(format!("  {}", choices.join("   ")));
        if can_save {
            let whom = skills.first().map(|name| format!(" for {name}")).unwrap_or_default();
            let rules = Vec::from_iter(savable.iter().map(Capability::to_string)).join(", ");
            lines.push(format!("  [a] always allow{whom}: {rules}"));
        }
        let ask = format!("Allow? (refused in {} s) [y/N] ", self.timeout.as_secs());

        loop {
            tty.show(&lines)?;
            let Some(answer) = tty.ask(&ask, self.timeout, &self.stop)? else {
                return Ok(deny("nobody answered in time"));
            };
            match (answer.as_str(), &registries) {
                ("y" | "yes", _) => return Ok(approve("the person allowed it", Vec::new())),
                ("r", Some(all)) => {
                    return Ok(approve("the person allowed package registries", all.clone()));
                }
                ("a", _) if can_save => match self.save(&savable, skills.first().copied()) {
                    Ok(()) => return Ok(approve("the person saved a rule", savable)),
                    Err(error) => tty.show(&[format!("The rule was not saved: {error}")])?,
                },
                ("d", _) => prompt::details(question).try_for_each(|lines| tty.show(&lines))?,
                _ => return Ok(deny("the person refused")),
            }
        }
    }

    /// Appends, so that the person's comments and layout survive.
    fn save(&self, capabilities: &[Capability], skill: Option<&SkillName>) -> Result<()> {
        let _lock = Lock::exclusive(&self.policy_file.with_file_name(".policy.lock"))?;
        let path = home::resolve(&self.policy_file);
        let rule = |capability: &Capability| Rule {
            effect: RuleEffect::Allow,
            capability: capability.clone(),
            skill: skill.cloned(),
        };
        let mut table = toml::Table::new();
        let rules = toml::Value::try_from(Vec::from_iter(capabilities.iter().map(rule)));
        table.insert("rule".to_owned(), rules.map_err(io::Error::other).at("extend", &path)?);
        let text = format!("{}\n{table}", files::read_text(&path)?.unwrap_or_default());
        files::parse_toml::<PolicyFile>(&path, &text)?;
        files::replace(&path, text.as_bytes(), 0o600)
    }
}

fn registries_covering(open: &[&Call], question: &Question<'_>) -> Option<Vec<Capability>> {
    let [call @ Call { target: Target::Endpoint(_), .. }] = open else { return None };
    let all: Vec<Capability> = REGISTRIES
        .iter()
        .filter_map(|host| format!("net.egress({host}:443)").parse().ok())
        .collect();
    all.iter().any(|cap| question.table.places().matcher(cap.clone()).grants(call)).then_some(all)
}

fn approve(reason: &str, also: Vec<Capability>) -> Answer {
    Answer::Approve { reason: reason.to_owned(), also }
}

fn deny(reason: &str) -> Answer {
    Answer::Deny { reason: reason.to_owned() }
}
