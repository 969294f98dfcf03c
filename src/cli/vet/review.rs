//! The review that comes before an approval.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use skillrein_core::{
    approval::Reviewed,
    base::{
        Error, Result,
        text::{abridge, count, say},
    },
    ledger::{Pinned, Terms},
    model::{Capability, Digest, Label, Level},
    skill::{Frontmatter, SkillDir, Tree},
    trust::{Attested, read_evidence},
};
use skillrein_scan::{self as scan, Finding, Report, Severity};

use super::{diff, keys, show};
use crate::{
    cli::{Operator, confirm_approval, progress, terms::label},
    install::{
        Sessions,
        keys::{Proposal, propose},
        needs::{Excess, Needs, Suggestion},
    },
};

/// The format's own limit.
const LONGEST_DESCRIPTION: usize = 1024;

/// The flags of every command that ends in an approval.
#[derive(Clone, clap::Args)]
pub struct ReviewArgs {
    /// How far you vouch for it [default: as before, or declared]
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
    pub fn sets_terms(&self) -> bool {
        self.level.is_some() || self.label.is_some() || !self.caps.is_empty()
    }

    /// Refuses terms that no skill could be given.
    pub fn check(&self) -> Result<()> {
        self.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)
    }
}

/// A skill that has been read and scanned, and not yet shown.
pub struct Review<'a> {
    skill: &'a SkillDir,
    args: &'a ReviewArgs,
    /// With the scan of those bytes.
    before: Option<(Pinned, Report)>,
    /// The terms that these replace.
    was: Option<Terms>,
    tree: Tree,
    report: Report,
    terms: Terms,
    suggestions: Vec<Suggestion>,
    declined: Vec<Suggestion>,
    excesses: Vec<Excess>,
    keys: Vec<Proposal>,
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
        let earlier = |digest| {
            let digest = before.map_or(digest, |before| before.manifest().digest);
            let own = operator.ledger.latest_approval(skill, digest, &operator.trust);
            let was =
                own.as_ref().or(before.map(Pinned::verified)).map(|was| was.manifest().clone());
            was.map(|was| {
                // A publisher's level is not one that the person chose.
                let level = if own.is_some() { was.verification } else { Level::Declared };
                (digest, Terms { level, label: was.label, caps: was.caps, evidence: was.evidence })
            })
        };
        Self::prepare_after(skill, before, args, operator, sessions, earlier)
    }

    /// `earlier` is given the skill's digest, and finds the approval that this one replaces: of
    /// which bytes, and on which terms. Those terms stay unless `args` has others.
    pub fn prepare_after(
        skill: &'a SkillDir,
        before: Option<&Pinned>,
        args: &'a ReviewArgs,
        operator: &Operator,
        sessions: &Sessions,
        earlier: impl FnOnce(Digest) -> Option<(Digest, Terms)>,
    ) -> Result<Self> {
        args.check()?;
        let (tree, report) = progress::showing(|_| {
            let tree = Tree::read(&skill.path)?;
            scan::skill(&skill.path, &tree).map(|report| (tree, report))
        })?;
        let digest = tree.digest();
        let evidence = Needs::new(&report, sessions, Some(digest));
        let (old_digest, was) = earlier(digest).unzip();
        let unchanged = was.as_ref().filter(|_| old_digest == Some(digest));
        let earlier_report =
            before.map(|before| scan::skill(before.dir(), before.tree())).transpose()?;
        // What the earlier review suggested, and was not granted, has been declined.
        let offered = old_digest.map(|old| {
            let report = earlier_report.as_ref().unwrap_or(&report);
            Needs::as_reviewed(report, sessions, old).suggestions()
        });
        let (declined, suggestions) =
            evidence.suggestions().into_iter().partition::<Vec<_>, _>(|suggestion| {
                offered.iter().flatten().any(|it| it.capability == suggestion.capability)
                    && was.as_ref().is_some_and(|was| !was.caps.contains(&suggestion.capability))
            });
        let given = BTreeSet::from_iter(args.caps.iter().cloned());
        // Evidence is for one set of bytes and grants.
        let level = args.level.unwrap_or(match unchanged {
            Some(was) if given.is_empty() || given == was.caps => was.level,
            _ => was.iter().fold(Level::Declared, |level, was| level.min(was.level)),
        });
        let kept =
            was.as_ref().and_then(|was| was.evidence.clone()).filter(|_| level > Level::Declared);
        let named = args.evidence.as_deref().map(read_evidence).transpose()?;
        let label = args.label.as_ref().or(unchanged.map(|was| &was.label));
        let mut terms = Terms {
            level,
            evidence: named.map(Box::new).or(kept),
            label: label.cloned().unwrap_or_else(|| {
                was.iter().fold(sessions.label_of(&skill.path), |label, was| label.join(&was.label))
            }),
            caps: if given.is_empty() {
                let suggested = suggestions.iter().map(|suggestion| &suggestion.capability);
                suggested.chain(was.iter().flat_map(|was| &was.caps)).cloned().collect()
            } else {
                given
            },
        };
        if let Some(evidence) = terms.evidence.as_ref().filter(|_| args.caps.is_empty()) {
            terms.caps.clone_from(&evidence.claim().caps);
        }
        let attested =
            Attested { name: &skill.name, digest, caps: &terms.caps, level: terms.level };
        operator.trust.check_evidence(attested, terms.evidence.as_deref())?;
        let excesses = evidence.excesses(&terms.caps);
        operator.trust.check_digest(digest)?;
        operator.trust.check_clearance(&terms.label)?;
        let keys = propose(&operator.home, &skill.path, &tree, &terms.caps)?;
        let before = before.cloned().zip(earlier_report);
        Ok(Self {
            skill,
            args,
            before,
            was,
            tree,
            report,
            terms,
            suggestions,
            declined,
            excesses,
            keys,
        })
    }

    /// Shows the review, under the caller's heading, and asks. To decline is to fail a check.
    pub fn ask(mut self) -> Result<Reviewed> {
        self.show()?;
        let digest = self.tree.digest();
        let is_open = |finding: &&Finding| {
            let names = [finding.rule.id().to_owned(), show::finding_id(finding, digest)];
            !names.iter().any(|name| self.args.accept.contains(name))
        };
        let open = Vec::from_iter(self.report.denials().filter(is_open));
        let name = &self.skill.name;
        if !open.is_empty() {
            let findings = count(open.len(), "deny finding");
            if self.args.yes || !io::stdin().is_terminal() {
                let flags = open
                    .iter()
                    .map(|finding| format!("--accept {}", show::finding_id(finding, digest)));
                return Err(Error::check(format!("{name} is not approved: it has {findings}"))
                    .details(
                        open.iter()
                            .map(|finding| format!("{}: {}", finding.place, finding.message)),
                    )
                    .help(format!(
                        "if you have read them and trust these bytes, add {}",
                        Vec::from_iter(flags).join(" ")
                    )));
            }
            confirm_approval(
                name.as_str(),
                &format!("Accept {findings} for these bytes, on the record?"),
            )?;
        }
        if !self.args.yes {
            confirm_approval(name.as_str(), &format!("Approve {name}?"))?;
            if self.args.caps.is_empty() && self.terms.evidence.is_none() {
                self.terms.caps.extend(keys::ask(&self.keys, name.as_str())?);
            }
        }
        let accepted = self.report.denials().map(Finding::record).collect();
        Ok(Reviewed { tree: self.tree, terms: self.terms, accepted })
    }

    fn show(&self) -> Result<()> {
        let Self { skill, tree, terms, report, before, .. } = self;
        say!("  {}, {}", tree.digest(), count(tree.entries.len(), "file"));
        match before {
            Some((before, old)) => self.show_changes(before, old)?,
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
        let served = before.as_ref().map(|(before, _)| before.manifest());
        let was = served.map(|was| (was.verification, &was.label, &was.caps));
        let was = was.or(self.was.as_ref().map(|was| (was.level, &was.label, &was.caps)));
        if let Some((level, label, _)) = was
            && (level, label) != (terms.level, &terms.label)
        {
            say!("    before: level {level}, label {label}");
        }
        if terms.level == Level::Unverified && !terms.caps.is_empty() {
            say!(
                "    at this level, none of its grants takes effect; --level declared changes that"
            );
        }
        let held = was.map(|(.., caps)| caps);
        let is_new = |cap: &&Capability| held.is_none_or(|held| !held.contains(cap));
        for cap in terms.caps.iter().filter(is_new) {
            let why = self.suggestions.iter().find(|why| why.capability == *cap);
            let why = why.map(|why| format!("  {}", why.place)).unwrap_or_default();
            say!("  {}grant {cap}{why}", if held.is_some() { "new " } else { "" });
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            held.into_iter().flatten().partition(|cap| terms.caps.contains(cap));
        dropped.iter().for_each(|cap| say!("  no longer granted: {cap}"));
        for Suggestion { capability, place } in &self.declined {
            if !terms.caps.contains(capability) && !dropped.contains(&capability) {
                say!("  still not granted: {capability}  {place}");
            }
        }
        if !kept.is_empty() {
            say!("  keeps {}", count(kept.len(), "earlier grant"));
        }
        show::excesses(&self.excesses);
        keys::show(&self.keys);
        Ok(())
    }

    /// The diff and what it brings. A `deny` is shown even if it is old: it is accepted anew.
    fn show_changes(&self, before: &Pinned, old: &Report) -> Result<()> {
        diff::show(before, &self.skill.path, &self.tree)?;
        let done = BTreeSet::from_iter(
            old.activities.iter().map(|activity| (activity.verb, &activity.target)),
        );
        show::activities(
            self.report
                .activities
                .iter()
                .filter(|activity| !done.contains(&(activity.verb, &activity.target))),
        );
        let gist = |finding: &Finding| {
            (
                finding.rule,
                finding.severity,
                finding.place.file.clone(),
                finding.message.clone(),
                finding.excerpt.clone(),
            )
        };
        let seen = BTreeSet::from_iter(old.findings.iter().map(gist));
        let is_changed = |finding: &Finding| {
            let path = Path::new(&finding.place.file);
            finding.excerpt.is_empty()
                && self.tree.entries.get(path) != before.tree().entries.get(path)
        };
        let is_news = |finding: &&Finding| {
            finding.severity == Severity::Deny
                || is_changed(finding)
                || !seen.contains(&gist(finding))
        };
        show::findings(self.report.findings.iter().filter(is_news));
        Ok(())
    }
}
