//! The review that comes before an approval.

use std::io::{self, IsTerminal};

use super::show;
use crate::{
    base::{
        Error, Result,
        text::{abridge, count, say},
    },
    cli::{Operator, confirm},
    ledger::{Pinned, Terms},
    model::{Capability, Label, Level},
    scan::{self, Finding, Report},
    skill::{SkillDir, Tree},
    trust::{Refusal, require_evidence},
};

/// The flags of every command that ends in an approval.
#[derive(Clone, clap::Args)]
pub struct ReviewArgs {
    /// How far you vouch for it
    #[arg(long, value_enum, default_value_t = Level::Declared)]
    pub level: Level,
    /// Grant exactly these, as in 'fs.write.irrev(out/**)' [default: what the review suggests,
    /// and what it was granted before]
    #[arg(long = "cap", value_name = "CAP")]
    pub caps: Vec<Capability>,
    /// Its classification: RANK[:COMPARTMENT,…][/AUDIENCE,…] [default: as before, or public]
    #[arg(long)]
    pub label: Option<Label>,
    /// Approve despite a deny finding, named by its id or its rule; this is logged
    #[arg(long, value_name = "FINDING")]
    pub accept: Vec<String>,
    /// Approve without being asked; this accepts no deny finding
    #[arg(long, short)]
    pub yes: bool,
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
}

impl<'a> Review<'a> {
    /// `before` is the approved version that this one replaces.
    pub fn prepare(
        skill: &'a SkillDir,
        before: Option<&Pinned>,
        args: &'a ReviewArgs,
        operator: &Operator,
    ) -> Result<Self> {
        args.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)?;
        require_evidence(args.level).map_err(refused)?;
        let tree = Tree::read(&skill.path)?;
        let report = scan::skill(&skill.path, &tree)?;
        let was = before.map(Pinned::manifest);
        let terms = Terms {
            level: args.level,
            label: args.label.as_ref().or(was.map(|m| &m.label)).cloned().unwrap_or_default(),
            caps: match was {
                Some(manifest) if args.caps.is_empty() => manifest.caps.clone(),
                _ => args.caps.iter().cloned().collect(),
            },
        };
        operator.trust.check_digest(tree.digest()).map_err(refused)?;
        operator.trust.check_clearance(&terms.label).map_err(refused)?;
        Ok(Self { skill, args, before: before.cloned(), tree, report, terms })
    }

    /// Shows the review and asks; `None` if the person declines.
    pub fn ask(self) -> Result<Option<Reviewed>> {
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
                let flags =
                    open.iter().map(|it| format!("--accept {}", show::finding_id(it, digest)));
                return Err(Error::check(format!("{name} is not approved: it has {findings}"))
                    .details(open.iter().map(|it| format!("{}: {}", it.place, it.message)))
                    .help(format!(
                        "if you have read them and trust these bytes, add {}",
                        Vec::from_iter(flags).join(" ")
                    )));
            }
            if !confirm(&format!("Accept {findings} for these bytes, on the record?"))? {
                return Ok(None);
            }
        }
        if !self.args.yes && !confirm(&format!("Approve {name}?"))? {
            return Ok(None);
        }
        let record = |it: &Finding| format!("{} at {}: {}", it.rule, it.place, it.message);
        let accepted = self.report.denials().map(record).collect();
        Ok(Some(Reviewed { tree: self.tree, terms: self.terms, accepted }))
    }

    fn show(&self) -> Result<()> {
        let Self { skill, tree, terms, report, before, .. } = self;
        say!("{}  {}", skill.name, skill.path.display());
        say!("  {}, {}", tree.digest(), count(tree.entries.len(), "file"));
        let lines = match before {
            Some(pinned) => tree.changes_since(pinned.tree()),
            None => tree.entries.keys().map(|path| path.display().to_string()).collect(),
        };
        abridge(lines.into_iter(), 20).iter().for_each(|line| say!("    {line}"));
        show::findings(&report.findings);
        say!("  level {}, label {}", terms.level, terms.label);
        terms.caps.iter().for_each(|cap| say!("  grant {cap}"));
        Ok(())
    }
}

fn refused(refusal: Refusal) -> Error {
    Error::check(refusal.message).help(refusal.reason.help())
}
