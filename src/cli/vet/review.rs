//! The review that comes before an approval.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{
        Error, Result,
        text::{abridge, count, say},
    },
    ledger::{Pinned, Terms},
    model::{Capability, Label, Level},
    skill::{Frontmatter, SkillDir, Tree},
    trust::{Attested, read_evidence},
};
use skillrein_scan::{self as scan, Finding, Report, Severity};

use super::{diff, show};
use crate::{
    cli::{Operator, confirm, progress, terms::label},
    install::{
        Sessions,
        needs::{Evidence, Excess, Suggestion},
    },
};

/// The format's own limit.
const LONGEST_DESCRIPTION: usize = 1024;

/// The flags of every command that ends in an approval.
#[derive(Clone, clap::Args)]
pub struct ReviewArgs {
    /// How far you vouch for it [default: declared; for a locked skill, as before]
    #[arg(long, value_enum)]
    pub level: Option<Level>,
    /// Grant exactly these, as in 'fs.write.irrev(out/**)' [default: what the review suggests,
    /// and what it was granted before]
    #[arg(long = "cap", value_name = "CAP")]
    pub caps: Vec<Capability>,
    /// Its classification: RANK[:COMPARTMENT,…][/AUDIENCE,…] [default: as before, or public]
    #[arg(long, value_parser = label)]
    pub label: Option<Label>,
    /// What the level `tested` or `formal` rests on, as `skillrein test --evidence` writes it
    #[arg(long, value_name = "FILE", requires = "level")]
    pub evidence: Option<PathBuf>,
    /// Approve despite a deny finding, named by its id or its rule; this is logged
    #[arg(long, value_name = "FINDING")]
    pub accept: Vec<String>,
    /// Approve without being asked; this accepts no deny finding
    #[arg(long, short)]
    pub yes: bool,
}

impl ReviewArgs {
    pub fn level(&self) -> Level {
        self.level.unwrap_or(Level::Declared)
    }

    pub fn sets_terms(&self) -> bool {
        self.level.is_some() || self.label.is_some() || !self.caps.is_empty()
    }

    /// Refuses terms that no skill could be given.
    pub fn check(&self) -> Result<()> {
        self.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)
    }
}

/// What the person agreed to.
pub struct Reviewed {
    pub tree: Tree,
    pub terms: Terms,
    /// The `deny` findings that they accepted, as the log records them.
    pub accepted: Vec<String>,
}

/// A skill that has been read and scanned, and not yet shown.
pub struct Review<'a> {
    skill: &'a SkillDir,
    args: &'a ReviewArgs,
    before: Option<Pinned>,
    tree: Tree,
    report: Report,
    terms: Terms,
    suggestions: Vec<Suggestion>,
    excesses: Vec<Excess>,
}

impl<'a> Review<'a> {
    /// `before` is the approved version that this one replaces.
    pub fn prepare(
        skill: &'a SkillDir,
        before: Option<&Pinned>,
        args: &'a ReviewArgs,
        operator: &Operator,
        sessions: &Sessions,
    ) -> Result<Self> {
        args.check()?;
        let (tree, report) = progress::showing(|_| {
            let tree = Tree::read(&skill.path)?;
            scan::skill(&skill.path, &tree).map(|report| (tree, report))
        })?;
        let evidence = Evidence::new(&report, sessions, Some(tree.digest()));
        let suggestions = evidence.suggestions();
        let was = before.map(Pinned::manifest);
        let earlier =
            was.and_then(|m| m.evidence.clone()).filter(|_| args.level() > Level::Declared);
        let named = args.evidence.as_deref().map(read_evidence).transpose()?;
        let mut terms = Terms {
            level: args.level(),
            evidence: named.map(Box::new).or(earlier),
            label: args.label.clone().unwrap_or_else(|| {
                was.iter().fold(sessions.label_of(&skill.path), |label, m| label.join(&m.label))
            }),
            caps: if args.caps.is_empty() {
                let suggested = suggestions.iter().map(|it| &it.capability);
                suggested.chain(was.iter().flat_map(|m| &m.caps)).cloned().collect()
            } else {
                args.caps.iter().cloned().collect()
            },
        };
        if let Some(evidence) = terms.evidence.as_ref().filter(|_| args.caps.is_empty()) {
            terms.caps.clone_from(&evidence.claim().caps);
        }
        let attested = Attested {
            name: &skill.name,
            digest: tree.digest(),
            caps: &terms.caps,
            level: terms.level,
        };
        operator.trust.check_evidence(attested, terms.evidence.as_deref())?;
        let excesses = evidence.excesses(&terms.caps);
        operator.trust.check_digest(tree.digest())?;
        operator.trust.check_clearance(&terms.label)?;
        Ok(Self {
            skill,
            args,
            before: before.cloned(),
            tree,
            report,
            terms,
            suggestions,
            excesses,
        })
    }

    /// Shows the review, under the caller's heading, and asks. To decline is to fail a check.
    pub fn ask(self) -> Result<Reviewed> {
        self.show()?;
        let digest = self.tree.digest();
        let is_open = |finding: &&Finding| {
            let names = [finding.rule.id().to_owned(), show::finding_id(finding, digest)];
            !names.iter().any(|name| self.args.accept.contains(name))
        };
        let open = Vec::from_iter(self.report.denials().filter(is_open));
        let name = &self.skill.name;
        let agree = |question: String| match confirm(&question)? {
            true => Ok(()),
            false => Err(Error::check(format!("{name} was not approved, so nothing changed"))),
        };
        if !open.is_empty() {
            let findings = count(open.len(), "deny finding");
            if self.args.yes || !io::stdin().is_terminal() {
                let flags =
                    open.iter().map(|it| format!("--accept {}", show::finding_id(it, digest)));
                return Err(Error::check(format!("{name} is not approved: it has {findings}"))
                    .details(open.iter().map(|it| format!("{}: {}", it.place, it.message)))
                    .help(format!(
                        "if you have read them and trust these bytes, add {}",
                        Vec::from_iter(flags).join(" ")
                    )));
            }
            agree(format!("Accept {findings} for these bytes, on the record?"))?;
        }
        if !self.args.yes {
            agree(format!("Approve {name}?"))?;
        }
        let accepted = self.report.denials().map(Finding::record).collect();
        Ok(Reviewed { tree: self.tree, terms: self.terms, accepted })
    }

    fn show(&self) -> Result<()> {
        let Self { skill, tree, terms, report, before, .. } = self;
        say!("  {}, {}", tree.digest(), count(tree.entries.len(), "file"));
        match before {
            Some(before) => self.show_changes(before)?,
            None => {
                // In full, since it reaches the model in every session, whether it is used or not.
                if let Some(text) = Frontmatter::read(&skill.path, tree).0.description {
                    say!("  says      {}", scan::shorten(&text, LONGEST_DESCRIPTION));
                }
                let files = tree.entries.keys().map(|path| path.display().to_string());
                say!("  holds     {}", abridge(files, 16).join(", "));
                show::activities(&report.activities);
                show::findings(&report.findings);
            }
        }
        say!("  level {}, label {}", terms.level, terms.label);
        if let Some(was) = before.as_ref().map(Pinned::manifest)
            && (was.verification, &was.label) != (terms.level, &terms.label)
        {
            say!("    before: level {}, label {}", was.verification, was.label);
        }
        let held = before.as_ref().map(|before| &before.manifest().caps);
        let is_new = |cap: &&Capability| held.is_none_or(|held| !held.contains(cap));
        for cap in terms.caps.iter().filter(is_new) {
            let why = self.suggestions.iter().find(|it| it.capability == *cap);
            let why = why.map(|it| format!("  {}", it.place)).unwrap_or_default();
            say!("  {}grant {cap}{why}", if held.is_some() { "new " } else { "" });
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            held.into_iter().flatten().partition(|it| terms.caps.contains(it));
        dropped.iter().for_each(|cap| say!("  no longer granted: {cap}"));
        if !kept.is_empty() {
            say!("  keeps {}", count(kept.len(), "earlier grant"));
        }
        show::excesses(&self.excesses);
        Ok(())
    }

    /// The diff and what it brings. A `deny` is shown even if it is old: it is accepted anew.
    fn show_changes(&self, before: &Pinned) -> Result<()> {
        diff::show(before, &self.skill.path, &self.tree)?;
        let old = scan::skill(before.dir(), before.tree())?;
        let done = BTreeSet::from_iter(old.activities.iter().map(|it| (it.verb, &it.target)));
        show::activities(
            self.report.activities.iter().filter(|it| !done.contains(&(it.verb, &it.target))),
        );
        let gist = |it: &Finding| {
            (it.rule, it.severity, it.place.file.clone(), it.message.clone(), it.excerpt.clone())
        };
        let seen = BTreeSet::from_iter(old.findings.iter().map(gist));
        let is_changed = |it: &Finding| {
            let path = Path::new(&it.place.file);
            it.excerpt.is_empty() && self.tree.entries.get(path) != before.tree().entries.get(path)
        };
        let is_news = |it: &&Finding| {
            it.severity == Severity::Deny || is_changed(it) || !seen.contains(&gist(it))
        };
        show::findings(self.report.findings.iter().filter(is_news));
        Ok(())
    }
}
