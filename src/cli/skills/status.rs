//! `skillrein status`.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde::Serialize;
use skillrein_agents::Agent;
use skillrein_core::{
    base::{
        Result,
        home::Home,
        text::{abridge, count, note, say},
    },
    ledger::Status,
    lock::Project,
    model::Level,
    trust::oms::{Outcome, Publishers},
};

use crate::{
    cli::{BAD_INPUT, Exit, Operator, SUCCESS, named, print_details, print_json, progress, report},
    install::{Facts, Problem, Purpose, Row, Survey},
};

#[derive(clap::Args)]
pub struct Args {
    /// A skill's name or folder, or a folder to search [default: the agents' folders, in this project and at home]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Print an array with one object for each skill
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<Exit> {
    let operator = Operator::load()?;
    let survey = survey(&operator, &named::folders(&args.dirs)?, Purpose::Overview)?;
    if args.json {
        print_json(&Vec::from_iter(survey.rows.iter().map(|row| Json::new(row, &survey.rows))))?;
    } else {
        table(&survey.rows, &Paths::new(&operator.home)?);
    }
    Ok(finish(survey))
}

pub fn survey(operator: &Operator, dirs: &[PathBuf], purpose: Purpose) -> Result<Survey> {
    progress::showing(|progress| Survey::collect(operator, dirs, purpose, progress))
}

/// Says what the rows do not.
pub fn finish(survey: Survey) -> Exit {
    survey.notices.iter().for_each(|notice| note!("note: {notice}"));
    survey.errors.iter().for_each(report);
    if survey.errors.is_empty() { SUCCESS } else { BAD_INPUT }
}

pub fn explain(problem: &Problem, most: usize) {
    say!("  {}", problem.message);
    print_details(&problem.details, most);
    problem.help.iter().for_each(|help| say!("  help: {help}"));
}

pub fn explain_origin(facts: &Facts) {
    facts.origin.message.iter().for_each(|message| say!("  origin: {message}"));
    print_details(&facts.origin.files, 5);
}

/// Writes paths as a person would type them.
pub struct Paths<'a> {
    cwd: PathBuf,
    home: &'a Home,
}

impl<'a> Paths<'a> {
    pub fn new(home: &'a Home) -> Result<Self> {
        Ok(Self { cwd: Project::cwd()?, home })
    }

    pub fn short(&self, path: &Path) -> String {
        match path.strip_prefix(&self.cwd).ok().filter(|_| !self.home.user.starts_with(&self.cwd)) {
            Some(inside) if inside.as_os_str().is_empty() => ".".to_owned(),
            Some(inside) => inside.display().to_string(),
            None => self.home.abbreviate(path),
        }
    }
}

fn table(rows: &[Row], paths: &Paths<'_>) {
    if rows.is_empty() {
        return say!("No skills found. `skillrein add SOURCE` installs one.");
    }
    let width = rows.iter().map(|row| row.found.name().len()).max().unwrap_or(0).clamp(4, 32);
    let path_of = |at: &usize| rows.get(*at).map(|row| paths.short(&row.found.named));
    say!("STATUS   LEVEL      {:<width$}  PATH", "NAME");
    for Row { found, facts, source, within, collisions } in rows {
        let (name, path) = (found.name().to_string_lossy(), paths.short(&found.named));
        say!("{:<8} {:<10} {name:<width$}  {path}", facts.status, facts.level);
        found.also_at.iter().for_each(|path| say!("  also at {}", paths.short(path)));
        within.iter().filter_map(path_of).for_each(|outer| say!("  part of {outer}"));
        source.iter().for_each(|(source, file)| say!("  from {source} ({})", paths.short(file)));
        if facts.proved {
            say!("  proved: its certificate is checked at each load, and its commands run closed");
        } else if facts.level == Level::Formal {
            say!("  attested: a signer says that a tool proved it, which skillrein cannot check");
        }
        explain_origin(facts);
        if !facts.grants.is_empty() {
            let most = if rows.len() > 2 { 4 } else { usize::MAX };
            say!("  grants: {}", abridge(facts.grants.iter().cloned(), most).join(", "));
        }
        // The status says as much as the first problem of a skill that only awaits approval.
        facts
            .problems
            .iter()
            .skip(facts.is_unapproved.into())
            .for_each(|problem| explain(problem, 10));
        for other in collisions.iter().filter_map(path_of) {
            say!("  collision: a different skill has the same name, at {other}");
        }
        facts.warnings.iter().for_each(|warning| say!("  warning: {warning}"));
        if facts.status != Status::Pass && !facts.frontmatter.allowed_tools.is_empty() {
            say!("  asks to use without a prompt: {}", facts.frontmatter.allowed_tools.join(", "));
        }
    }

    say!("");
    say!("{}", tally(rows));
    if rows.iter().any(|row| row.facts.is_unapproved) {
        say!(
            "`skillrein scan NAME` shows what one does; `skillrein approve NAME` reviews and pins it."
        );
    }
    if rows.iter().any(|row| row.facts.origin.result == Outcome::UnknownSigner) {
        let folder = paths.short(&paths.home.config.join(Publishers::FOLDER));
        say!(
            "To recognise a signer, put their root certificate, public key or Sigstore identity in {folder}."
        );
    }
}

/// As in `3 skills: 1 none, 2 pass`.
pub fn tally(rows: &[Row]) -> String {
    let mut tally = BTreeMap::<String, usize>::new();
    rows.iter().for_each(|row| *tally.entry(row.facts.status.to_string()).or_default() += 1);
    let tally = Vec::from_iter(tally.iter().map(|(status, n)| format!("{n} {status}")));
    format!("{}: {}", count(rows.len(), "skill"), tally.join(", "))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Json<'a> {
    name: Cow<'a, str>,
    path: Cow<'a, str>,
    #[serde(flatten)]
    facts: &'a Facts,
    source: Option<&'a str>,
    source_file: Option<Cow<'a, str>>,
    agents: &'a BTreeSet<Agent>,
    also_at: Vec<Cow<'a, str>>,
    within: Option<Cow<'a, str>>,
    collisions: Vec<Cow<'a, str>>,
}

impl<'a> Json<'a> {
    fn new(row: &'a Row, rows: &'a [Row]) -> Self {
        let Row { found, facts, source, within, collisions } = row;
        let path_of = |at: &usize| rows.get(*at).map(|row| row.found.named.to_string_lossy());
        Self {
            name: found.name().to_string_lossy(),
            path: found.named.to_string_lossy(),
            facts,
            source: source.as_ref().map(|(source, _)| source.as_str()),
            source_file: source.as_ref().map(|(_, file)| file.to_string_lossy()),
            agents: &found.agents,
            also_at: found.also_at.iter().map(|path| path.to_string_lossy()).collect(),
            within: within.as_ref().and_then(path_of),
            collisions: collisions.iter().filter_map(path_of).collect(),
        }
    }
}
