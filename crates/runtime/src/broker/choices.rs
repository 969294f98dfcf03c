//! The ways of saying yes to a question.

use std::{collections::BTreeSet, fmt, io, path::Path};

use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{
        Context, Result,
        files::{self, Lock},
        format::{self, Stored},
        home,
    },
    gate::{Call, Guard, Places, Question, Table, Target, suggest_grants},
    model::{Capability, Kind, Level, PolicyFile, Rule, RuleEffect, Scope},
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub key: String,
    /// In plain words.
    pub label: String,
    /// The capabilities that it allows, as a policy would spell them.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rules: String,
}

impl Choice {
    pub fn new(key: &str, label: impl Into<String>) -> Self {
        Self { key: key.to_owned(), label: label.into(), rules: String::new() }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let colon = if self.rules.is_empty() { "" } else { ": " };
        write!(f, "{}{colon}{}", self.label, self.rules)
    }
}

/// What taking a choice allows.
pub enum Extent {
    Once,
    /// These too, for the session.
    Also(Vec<Capability>),
    /// This very command line, for the session.
    SameCommand,
    /// These rules of the policy, and their capabilities for the session.
    Save(Vec<Rule>),
}

/// The way of saying no to a host for good. Each command may otherwise ask about it once.
pub fn lasting_refusal(question: &Question<'_>, is_lasting: bool) -> Option<Choice> {
    let host = question.host().filter(|_| is_lasting)?;
    Some(Choice::new("x", format!("refuse {} for this session", host.grant())))
}

pub fn offered(question: &Question<'_>, is_lasting: bool) -> Vec<(Choice, Extent)> {
    let mut choices = vec![(Choice::new("y", "allow"), Extent::Once)];
    let (table, places) = (question.table, question.table.places());
    let open = question.open.iter().filter_map(|index| question.calls.get(*index));
    let open = Vec::from_iter(open.map(|call| table.to_offer(call)));
    let open = Vec::from_iter(&open);
    if !open.iter().all(|call| table.is_routine(call) || table.is_nameable(call)) {
        choices.extend(for_drafts(&open, table).filter(|_| is_lasting));
        return choices;
    }
    if open.iter().any(|call| matches!(call.target, Target::HostProgram(_))) {
        let choice = Choice::new("s", "allow this exact command for this session");
        choices.extend(is_lasting.then_some((choice, Extent::SameCommand)));
        return choices;
    }

    let mut add_if_covering = |key, what: String, grants: Vec<Capability>| {
        let matchers = Vec::from_iter(grants.iter().map(|grant| places.matcher(grant.clone())));
        let covers = open
            .iter()
            .all(|call| matchers.iter().any(|matcher| table.is_answered_by(matcher, call)));
        if covers {
            let choice =
                Choice { rules: listed(&grants), ..Choice::new(key, format!("allow {what}")) };
            choices.push((choice, Extent::Also(grants)));
        }
        covers
    };
    let registries = REGISTRIES.map(|host| format!("net.egress({host}:443)"));
    add_if_covering("r", "all package registries".to_owned(), parsed(registries));
    let mut has_edits = false;
    // A secret file that is allowed once stays allowed.
    if is_lasting && open.iter().all(|call| call.guard != Guard::SecretFile) {
        let installs = open.iter().copied().filter(|call| call.guard == Guard::Install);
        let installs = suggest_grants(installs, places, Places::spell);
        let what = if installs.is_empty() { "" } else { " and installs there" };
        let edits = format!("undoable workspace edits{what} for this session");
        let grants = [parsed(["fs.write.irrev(**)".to_owned()]), installs].concat();
        has_edits = add_if_covering("s", edits, grants);
        let narrow = folder(&open, places)
            .filter(|_| what.is_empty())
            .unwrap_or_else(|| suggest_grants(open.iter().copied(), places, Places::spell));
        // A host that is allowed once stays allowed.
        if !open.iter().all(|call| matches!(call.target, Target::Endpoint(_))) {
            let key = if has_edits { "f" } else { "s" };
            add_if_covering(key, format!("{} for this session", in_words(&narrow)), narrow);
        }
    }

    if has_edits
        && table.has_skill()
        && table.is_trusted_agent()
        && open.iter().all(|call| table.is_routine(call) || table.is_install_in_workspace(call))
    {
        choices.extend(for_project(places));
    }

    // A saved rule outlives this project, so it spells its paths in full. One for an unvetted
    // skill would cover far more than was shown; with several active, it would be for none of them.
    let rules = suggest_grants(open.iter().copied(), places, Places::spell_in_full);
    let skills = Vec::from_iter(table.skills().map(|(name, _)| name.clone()));
    if !rules.is_empty() && skills.len() <= 1 && table.level() != Some(Level::Unverified) {
        let skill = skills.into_iter().next();
        let whom = skill.as_ref().map(|name| format!(" for {name}")).unwrap_or_default();
        let label = format!("always allow {}{whom}", in_words(&rules));
        let choice = Choice { rules: listed(&rules), ..Choice::new("a", label) };
        let rules = rules.into_iter().map(|it| Rule { skill: skill.clone(), ..allowing(it) });
        choices.push((choice, Extent::Save(rules.collect())));
    }
    choices
}

fn allowing(capability: Capability) -> Rule {
    Rule { effect: RuleEffect::Allow, capability, skill: None, agent_only: false }
}

/// Lets the agent edit and install beside approved skills as it does with none.
fn for_project(places: &Places) -> Option<(Choice, Extent)> {
    let folder = Some(places.spell_in_full(&places.workspace)).filter(|it| !it.contains('*'))?;
    let capability: Capability = format!("{}({folder}/**)", Kind::FsWriteIrrev).parse().ok()?;
    let label = "allow undoable workspace edits for this session, and from now on the agent's own edits and any package that it installs";
    let choice = Choice { rules: capability.to_string(), ..Choice::new("p", label) };
    Some((choice, Extent::Save(vec![Rule { agent_only: true, ..allowing(capability) }])))
}

/// If all that is open lies in skills that the session is writing.
fn for_drafts(open: &[&Call], table: &Table) -> Option<(Choice, Extent)> {
    let folders =
        open.iter().map(|call| table.folder_of_draft(call)).collect::<Option<BTreeSet<_>>>()?;
    let grant = |folder| {
        let call = Call::new(Kind::FsWriteIrrev, Target::Path(folder));
        Some(table.places().matcher_for(&call)?.capability)
    };
    let grants = folders.into_iter().map(grant).collect::<Option<Vec<_>>>()?;
    let label = "allow writing new skills there for this session";
    Some((Choice { rules: listed(&grants), ..Choice::new("f", label) }, Extent::Also(grants)))
}

/// The nearest folder that holds every path, unless that is the workspace or as wide as home.
fn folder(open: &[&Call], places: &Places) -> Option<Vec<Capability>> {
    let strongest = open.iter().max_by_key(|call| call.kind)?;
    let holds_all = |up: &&Path| {
        open.iter().all(|call| call.target.path().is_some_and(|path| path.starts_with(up)))
    };
    let folder = strongest.target.path()?.ancestors().skip(1).find(holds_all)?;
    let spelled = places.spell(folder);
    (folder != places.workspace && !places.home.starts_with(folder) && !spelled.contains('*'))
        .then(|| parsed([format!("{}({spelled}/**)", strongest.kind)]))
}

fn parsed(texts: impl IntoIterator<Item = String>) -> Vec<Capability> {
    texts.into_iter().filter_map(|text| text.parse().ok()).collect()
}

fn listed(capabilities: &[Capability]) -> String {
    Vec::from_iter(capabilities.iter().map(Capability::to_string)).join(", ")
}

fn in_words(capabilities: &[Capability]) -> String {
    let doing = |kind| match kind {
        Kind::FsRead => "reading",
        Kind::FsWriteRev => "creating",
        Kind::FsWriteIrrev => "changing or deleting",
        Kind::NetEgress => "connecting to",
        Kind::SpawnProc => "running",
        Kind::ToolInvoke => "using",
        Kind::Publish => "publishing to",
        Kind::Pay => "paying",
        Kind::MutateSchema => "changing the schema of",
    };
    let target = |capability: &Capability| {
        let rule = capability.to_string();
        let scope = rule.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')'))?;
        let folder = scope.strip_suffix("/**").map(|folder| format!("anything in {folder}/"));
        folder.or(Some(scope.to_owned()))
    };
    let phrase = |alike: &[Capability]| {
        let targets = Vec::from_iter(alike.iter().filter_map(target)).join(", ");
        Some(format!("{} {targets}", doing(alike.first()?.kind())))
    };
    let kinds = capabilities.chunk_by(|a, b| a.kind() == b.kind());
    Vec::from_iter(kinds.filter_map(phrase)).join(", and ")
}

/// Appends, so that the person's comments and layout survive.
pub fn save(policy: &Path, rules: &[Rule]) -> Result<()> {
    let _lock = Lock::exclusive(&policy.with_file_name(".policy.lock"))?;
    let path = home::resolve(policy);
    let mut table = toml::Table::new();
    let written = toml::Value::try_from(rules);
    table.insert("rule".to_owned(), written.map_err(io::Error::other).at("extend", &path)?);
    let mut text = format!("{}\n{table}", files::read_text(&path)?.unwrap_or_default());
    format::parse_toml::<PolicyFile>(&path, &text)?;
    if rules.iter().any(|it| it.agent_only || matches!(it.capability.scope(), Scope::Requests(_))) {
        raise_format(&path, &mut text)?;
    }
    files::replace(&path, text.as_bytes(), 0o600)
}

/// So that a release which cannot read a rule asks to be upgraded, and does not blame the rule.
fn raise_format(path: &Path, policy: &mut String) -> Result<()> {
    #[derive(Deserialize)]
    struct Versioned {
        format: Option<toml::Spanned<u32>>,
    }
    let version = PolicyFile::VERSION.to_string();
    match files::parse_toml::<Versioned>(path, policy)?.format {
        Some(old) => policy.replace_range(old.span(), &version),
        None => policy.insert_str(0, &format!("format = {version}\n")),
    }
    Ok(())
}
