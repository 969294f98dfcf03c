//! Admission: which bytes each named skill runs as, and at what level.

use std::path::{Path, PathBuf};

use super::{Books, Bootstrap};
use crate::{
    audit::Event,
    base::{
        Error, Result, files,
        text::{abridge, note},
    },
    gate::Active,
    ledger::{Decision, Ledger},
    model::{Capability, Profile},
    skill::{self, SkillDir, Tree},
    trust::{Reason, Verified},
};

/// A skill that a session has loaded. Only `admit` makes one.
pub struct Admitted {
    pub dir: SkillDir,
    /// A private copy of the bytes that it runs as, and their listing.
    pub bytes: PathBuf,
    pub tree: Tree,
    /// Whether its own folder holds those same bytes.
    pub is_current: bool,
    verified: Option<Verified>,
    active: Active,
}

impl Admitted {
    pub fn active(&self) -> Active {
        self.active.clone()
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &Capability> {
        self.verified.iter().flat_map(|verified| &verified.manifest().caps)
    }

    fn event(&self) -> Event {
        let manifest = self.verified.as_ref().map(Verified::manifest);
        Event::SkillLoaded {
            name: self.dir.name.clone(),
            path: self.dir.path.clone().into(),
            digest: self.tree.digest(),
            level: manifest.map(|it| it.verification).unwrap_or_default(),
            label: manifest.map(|it| it.label.clone()).unwrap_or_default(),
            caps: self.capabilities().cloned().collect(),
            signer: manifest.map(|it| it.signer.clone()),
        }
    }
}

/// Finds the folder for each `--skill`.
pub fn locate(named: &[PathBuf], boot: &Bootstrap) -> Result<Vec<SkillDir>> {
    let mut found: Vec<SkillDir> = Vec::new();
    for argument in named {
        let copies = match SkillDir::open(argument) {
            Ok(skill) => vec![skill],
            Err(error) => by_name(argument, boot)?.ok_or(error)?,
        };
        for skill in copies {
            if !found.iter().any(|known| known.path == skill.path) {
                found.push(skill);
            }
        }
    }
    Ok(found)
}

/// Looks where agents do and then, failing that, wherever the name was approved. Every copy is
/// loaded, so that the command finds the approved bytes whichever it names.
fn by_name(argument: &Path, boot: &Bootstrap) -> Result<Option<Vec<SkillDir>>> {
    let Some(name) = argument.to_str().and_then(|text| text.parse().ok()) else { return Ok(None) };
    let ledger = Ledger::new(&boot.home);
    let mut folders = skill::by_name(&name, &boot.workspace.root, &boot.home.user);
    if folders.is_empty() {
        folders = ledger.places(&name)?;
    }
    let mut skills =
        Vec::from_iter(folders.iter().filter_map(|folder| SkillDir::open(folder).ok()));
    let first = skills.first().cloned().ok_or_else(|| {
        Error::input(format!("no skill named {name} was found"))
            .help("name the folder that holds its SKILL.md")
    })?;
    skills.retain(|other| other.path != first.path);
    // Installers put one skill in several agents' folders. What counts is the bytes that would run.
    let served = |skill: &SkillDir| {
        let assessment = ledger.assess(skill, &boot.trust).ok()?;
        assessment
            .pinned()
            .map(|pinned| pinned.tree().digest())
            .or_else(|| Some(assessment.tree.as_ref()?.digest()))
    };
    if skills.iter().all(|other| served(other) == served(&first)) {
        return Ok(Some([vec![first], skills].concat()));
    }
    let paths = [&first].into_iter().chain(&skills).map(|skill| skill.named.display().to_string());
    Err(Error::input(format!("different skills are named {name}"))
        .details(paths)
        .help("name one by its folder"))
}

pub fn admit(skills: Vec<SkillDir>, boot: &Bootstrap, books: &mut Books) -> Result<Vec<Admitted>> {
    let ledger = Ledger::new(&boot.home);
    let mut admitted = Vec::new();
    for dir in skills {
        let assessment = ledger.assess(&dir, &boot.trust)?;
        let (name, status, changes) =
            (dir.name.clone(), assessment.status(), assessment.changes_in(&dir.path));
        let may_run_unverified =
            |reason| reason == Reason::NotApproved && boot.profile == Profile::Open;
        if let Some(refusal) = assessment.refusal().filter(|it| !may_run_unverified(it.reason)) {
            let (reason, message, path) =
                (refusal.reason, refusal.message.clone(), dir.path.clone().into());
            books.log.note(Event::SkillRefused {
                name: name.clone(),
                path,
                step: reason.step(),
                reason,
                message,
            })?;
        }
        let skill = match (assessment.pinned(), &assessment.decision, &assessment.tree) {
            (Some(pinned), decision, _) => {
                if let Decision::Fallback(_, refusal) = decision {
                    let digest = pinned.manifest().digest.short();
                    note!(
                        "skillrein: {name} is {status}: {}. Using the approved {digest} instead.",
                        refusal.message
                    );
                    abridge(changes.into_iter(), 5).iter().for_each(|line| note!("  {line}"));
                }
                let (bytes, tree) = (pinned.dir().to_owned(), pinned.tree().clone());
                let is_current = matches!(decision, Decision::Current(_));
                Admitted {
                    dir,
                    bytes,
                    tree,
                    is_current,
                    verified: Some(pinned.verified().clone()),
                    active: Active::verified(pinned.verified()),
                }
            }
            (_, Decision::Hidden(refusal), Some(tree)) if may_run_unverified(refusal.reason) => {
                let bytes = books.scratch.join(format!("skill-{}", admitted.len()));
                files::private_dir(&bytes)?;
                tree.copy(&dir.path, &bytes)?;
                let active = Active::unverified(name.clone(), !ledger.places(&name)?.is_empty());
                Admitted {
                    dir,
                    bytes,
                    tree: tree.clone(),
                    is_current: true,
                    verified: None,
                    active,
                }
            }
            _ => {
                let (why, help) =
                    assessment.refusal().map_or(("", ""), |it| (&*it.message, it.reason.help()));
                return Err(Error::check(format!(
                    "the skill {name} was not loaded (status {status}): {why}"
                ))
                .help(help));
            }
        };
        books.log.note(skill.event())?;
        admitted.push(skill);
    }
    Ok(admitted)
}
