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
    gate::newly_allowed,
    ledger::{Pinned, Terms},
    model::{Capability, Label, Level},
    skill::{Frontmatter, SkillDir, Tree},
    trust::{Attested, read_evidence},
};
use skillrein_scan::{self as scan, Finding, Report, Rule, Severity};

use super::{diff, keys, show};
use crate::{
    cli::{Operator, confirm_approval, progress, terms::label},
    install::{
        Earlier, Sessions,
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
    /// Grant this too, and keep the rest
    #[arg(long, value_name = "CAP", conflicts_with_all = ["caps", "evidence"])]
    pub add_cap: Vec<Capability>,
    /// Take this grant away, and keep the rest
    #[arg(long, value_name = "CAP", conflicts_with_all = ["caps", "evidence"])]
    pub remove_cap: Vec<Capability>,
    /// Its classification: RANK[:COMPARTMENT,…][/AUDIENCE,…] [default: as before, or public]
    #[arg(long, value_parser = label)]
    pub label: Option<Label>,
    /// What the level `tested` or `formal` rests on, as `skillrein test` or `prove` writes it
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
        self.level.is_some() || self.label.is_some() || !self.caps.is_empty() || self.changes_caps()
    }

    pub fn changes_caps(&self) -> bool {
        !self.add_cap.is_empty() || !self.remove_cap.is_empty()
    }

    /// Applies `--add-cap` and `--remove-cap`. A mistyped removal must not leave its grant standing.
    pub fn change(&self, mut caps: BTreeSet<Capability>) -> Result<BTreeSet<Capability>> {
        caps.extend(self.add_cap.iter().cloned());
        if let Some(absent) = self.remove_cap.iter().find(|cap| !caps.contains(cap)) {
            return Err(Error::input(format!("{absent} is not among the skill's grants"))
                .details(caps.iter().map(|cap| format!("grant {cap}")))
                .help("give --remove-cap a grant exactly as it is written"));
        }
        caps.retain(|cap| !self.remove_cap.contains(cap));
        Ok(caps)
    }

    /// Refuses terms that no skill could be given.
    pub fn check(&self) -> Result<()> {
        self.caps
            .iter()
            .chain(&self.add_cap)
            .try_for_each(Capability::fit_for_manifest)
            .map_err(Error::input)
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
    origin: Option<String>,
    /// Each grant that the person has had the choice of, now or for an earlier version.
    offered: BTreeSet<Capability>,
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
        let earlier = |tree: &Tree| Earlier::find(skill, tree, before, operator, sessions);
        Self::prepare_after(skill, before, args, operator, sessions, earlier)
    }

    /// `earlier` is given the skill's bytes, and finds the approval that this one replaces. Its
    /// terms stay unless `args` has others.
    pub fn prepare_after(
        skill: &'a SkillDir,
        before: Option<&Pinned>,
        args: &'a ReviewArgs,
        operator: &Operator,
        sessions: &Sessions,
        earlier: impl FnOnce(&Tree) -> Result<Option<Earlier>>,
    ) -> Result<Self> {
        args.check()?;
        let (tree, report) = progress::showing(|_| {
            let tree = Tree::read(&skill.path)?;
            scan::skill(&skill.path, &tree).map(|report| (tree, report))
        })?;
        let digest = tree.digest();
        let evidence = Needs::new(&report, sessions, Some(digest));
        let earlier = earlier(&tree)?;
        let earlier_report =
            before.map(|before| scan::skill(before.dir(), before.tree())).transpose()?;
        let mut refused = BTreeSet::new();
        if let Some(earlier) = &earlier {
            refused.clone_from(&earlier.declined);
            // What the earlier review suggested, and was not granted, has been declined. Without
            // its bytes, that may be anything which is suggested now.
            if !earlier.is_complete {
                let report = earlier_report.as_ref().unwrap_or(&report);
                let offered =
                    Needs::as_reviewed(report, sessions, earlier.digest.unwrap_or(digest))
                        .suggestions();
                refused.extend(offered.into_iter().map(|it| it.capability));
            }
            refused = &refused - &earlier.terms.caps;
        }
        let (declined, suggestions) = evidence
            .suggestions()
            .into_iter()
            .partition::<Vec<_>, _>(|suggestion| refused.contains(&suggestion.capability));
        let standing = earlier.as_ref().filter(|earlier| !earlier.only_narrows);
        let unchanged = standing.filter(|it| it.digest == Some(digest)).map(|it| &it.terms);
        let was = earlier.as_ref().map(|earlier| earlier.terms.clone());
        let suggested = suggestions.iter().map(|suggestion| &suggestion.capability);
        let proposed: BTreeSet<_> =
            suggested.chain(standing.iter().flat_map(|it| &it.terms.caps)).cloned().collect();
        let given = match args.changes_caps() {
            true => Some(args.change(unchanged.map_or(&proposed, |was| &was.caps).clone())?),
            false => (!args.caps.is_empty()).then(|| args.caps.iter().cloned().collect()),
        };
        let is_given = given.is_some();
        // Evidence is for one set of bytes and grants.
        let level = args.level.unwrap_or(match unchanged {
            Some(was) if given.as_ref().is_none_or(|given| *given == was.caps) => was.level,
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
            caps: given.unwrap_or(proposed),
        };
        if let Some(evidence) = terms.evidence.as_ref().filter(|_| !is_given) {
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
        let mut offered = refused;
        offered.extend(suggestions.iter().map(|suggestion| suggestion.capability.clone()));
        offered.extend(standing.iter().flat_map(|it| it.terms.caps.clone()));
        Ok(Self {
            origin: earlier.and_then(|earlier| earlier.origin),
            offered,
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
        if self.args.yes {
            self.check_links_are_accepted()?;
        } else {
            confirm_approval(name.as_str(), &format!("Approve {name}?"))?;
            if self.args.caps.is_empty()
                && !self.args.changes_caps()
                && self.terms.evidence.is_none()
            {
                self.terms.caps.extend(keys::ask(&self.keys, name.as_str())?);
            }
        }
        let accepted = self.report.denials().map(Finding::record).collect();
        let declined = Vec::from_iter(&self.offered - &self.terms.caps);
        Ok(Reviewed { tree: self.tree, terms: self.terms, accepted, declined })
    }

    /// The repository around a stranger's skill may be the person's own, so its files are not given unseen.
    fn check_links_are_accepted(&self) -> Result<()> {
        let (Self { skill, tree, before, args, .. }, rule) = (self, Rule::LinkEscape.id());
        let is_settled = args.accept.iter().any(|accepted| accepted == rule)
            || before.as_ref().is_some_and(|(before, _)| before.tree() == tree)
            // A folder of commands, whose pages tools for dotfiles link one by one.
            || tree.skill_md().is_none();
        if is_settled || tree.linked_files(&skill.path).is_empty() {
            return Ok(());
        }
        let name = &skill.name;
        Err(Error::check(format!("{name} is not approved: it takes files from outside its folder"))
            .help(format!("if the skill may have those files, add --accept {rule}")))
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
        let linked = tree.linked_files(&skill.path);
        abridge(linked.into_iter(), 16).iter().for_each(|line| say!("  takes     {line}"));
        self.origin.iter().for_each(|origin| say!("  follows   {origin}"));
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
        if let Some((level, _, held)) = was.filter(|_| terms.level > Level::Unverified) {
            let in_effect = if level > Level::Unverified { held } else { &BTreeSet::new() };
            let wider = newly_allowed(in_effect, &terms.caps);
            wider.iter().for_each(|example| say!("  newly allows, for example, {example}"));
            if wider.is_empty() {
                say!("  asks for nothing new");
            }
            if level == Level::Formal && terms.level < level {
                say!(
                    "  its commands will not run closed until `skillrein prove` has passed for it"
                );
            }
        }
        let (kept, dropped): (Vec<_>, Vec<_>) =
            held.into_iter().flatten().partition(|cap| terms.caps.contains(cap));
        dropped.iter().for_each(|cap| say!("  no longer granted: {cap}"));
        for Suggestion { capability, place } in &self.declined {
            if !terms.caps.contains(capability) && !dropped.contains(&capability) {
                say!("  still not granted: {capability}  {place}");
            }
        }
        if self.origin.is_some() || self.args.changes_caps() {
            kept.iter().for_each(|cap| say!("  keeps grant {cap}"));
        } else if !kept.is_empty() {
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
