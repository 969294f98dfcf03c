//! Admission: which bytes each named skill runs as, and at what level.

use std::path::{Path, PathBuf};

use skillrein_core::{
    audit::Event,
    base::{
        Error, Result, files,
        text::{abridge, note},
    },
    gate::{Active, Subject},
    ledger::{Assessment, Decision, Ledger},
    model::{Capability, Level, Profile},
    skill::{SkillDir, Tree},
    trust::{Reason, Verified},
};

use super::Session;

/// A skill that a session has loaded. Only `admit` makes one.
pub struct Admitted {
    pub dir: SkillDir,
    /// A private copy of the bytes that it runs as, and their listing.
    pub bytes: PathBuf,
    pub tree: Tree,
    /// Whether its own folder holds those same bytes.
    pub is_current: bool,
    /// The folders of a whole session's view that show it.
    pub shown_at: Vec<PathBuf>,
    /// From its first use until the session ends.
    pub is_active: bool,
    verified: Option<Verified>,
    active: Active,
}

impl Admitted {
    pub fn subject(&self) -> Subject<'_> {
        Subject {
            name: &self.dir.name,
            digest: self.tree.digest(),
            manifest: self.verified.as_ref().map(Verified::manifest),
            source: &self.dir.path,
            bytes: &self.bytes,
        }
    }

    pub fn level(&self) -> Level {
        self.verified.as_ref().map(|it| it.manifest().verification).unwrap_or_default()
    }

    /// The rest of an absolute path that lies in this skill.
    pub fn holds<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        [&self.dir.path].into_iter().chain(&self.shown_at).find_map(|at| path.strip_prefix(at).ok())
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
            level: self.level(),
            label: manifest.map(|it| it.label.clone()).unwrap_or_default(),
            caps: self.capabilities().cloned().collect(),
            signer: manifest.map(|it| it.signer.clone()),
        }
    }
}

/// What to tell the person about a skill that was admitted, or why it was not.
pub type Remarks = Result<Vec<String>>;

impl Session<'_> {
    /// A folder that was never approved is admitted only `as_unverified`, and only in `open`.
    pub(super) fn admit(
        &mut self,
        dir: SkillDir,
        assessment: &Assessment,
        as_unverified: bool,
    ) -> Result<Remarks> {
        let (name, status, mut said) = (dir.name.clone(), assessment.status(), Vec::new());
        let may_run_unverified = |reason| {
            as_unverified && reason == Reason::NotApproved && self.boot.profile == Profile::Open
        };
        if let Some(refusal) = assessment.refusal().filter(|it| !may_run_unverified(it.reason)) {
            let (reason, message, path) =
                (refusal.reason, refusal.message.clone(), dir.path.clone().into());
            let (name, step) = (name.clone(), reason.step());
            self.books.log.note(Event::SkillRefused { name, path, step, reason, message })?;
        }
        let (bytes, tree, verified, active) =
            match (assessment.pinned(), &assessment.decision, &assessment.tree) {
                (Some(pinned), decision, _) => {
                    if let Decision::Fallback(_, refusal) = decision {
                        let digest = pinned.manifest().digest.short();
                        said.push(format!(
                        "skillrein: {name} is {status}: {}. Using the approved {digest} instead.",
                        refusal.message
                    ));
                        let changes = abridge(assessment.changes_in(&dir.path).into_iter(), 5);
                        said.extend(changes.iter().map(|line| format!("  {line}")));
                    }
                    let verified = pinned.verified();
                    (
                        pinned.dir().to_owned(),
                        pinned.tree(),
                        Some(verified.clone()),
                        Active::verified(verified),
                    )
                }
                (_, Decision::Hidden(refusal), Some(tree))
                    if may_run_unverified(refusal.reason) =>
                {
                    let bytes = self.books.scratch.join(format!("skill-{}", self.skills.len()));
                    files::remove_tree(&bytes).and_then(|()| files::private_dir(&bytes))?;
                    if let Err(error) = tree.copy(&dir.path, &bytes) {
                        return Ok(Err(error));
                    }
                    let is_namesake = !Ledger::new(&self.boot.home).places(&name)?.is_empty();
                    (
                        bytes,
                        tree,
                        None,
                        Active::unverified(name.clone(), is_namesake).of(tree.digest()),
                    )
                }
                _ => {
                    let (why, help) = assessment
                        .refusal()
                        .map_or(("", ""), |it| (&*it.message, it.reason.help()));
                    let message =
                        format!("the skill {name} was not loaded (status {status}): {why}");
                    return Ok(Err(Error::check(message).help(help)));
                }
            };
        let is_current = !matches!(assessment.decision, Decision::Fallback(..));
        let (tree, shown_at) = (tree.clone(), Vec::new());
        let skill =
            Admitted { dir, bytes, tree, is_current, shown_at, is_active: false, verified, active };
        let log = &mut self.books.log;
        if let Some(Err(why)) =
            self.gate.overseer.as_mut().map(|it| it.register(skill.subject(), log))
        {
            return Ok(Err(Error::check(format!("the skill {name} was not loaded: {why}"))));
        }
        log.note(skill.event())?;
        self.skills.push(skill);
        self.update_table();
        Ok(Ok(said))
    }

    /// For a session whose skills are all active from the start.
    pub(super) fn start_with(&mut self, skills: Vec<SkillDir>) -> Result<()> {
        self.start_overseer()?;
        for (index, dir) in skills.into_iter().enumerate() {
            let assessment = self.boot.assess(&dir)?;
            self.admit(dir, &assessment, true)??.iter().for_each(|line| note!("{line}"));
            self.activate(index)?.map_err(Error::check)?;
        }
        Ok(())
    }

    /// The skills that were revoked since they were admitted, each with the reason.
    pub(super) fn revoked(&self) -> impl Iterator<Item = (usize, &Admitted, String)> {
        let all = self.skills.iter().enumerate();
        all.filter_map(|(index, it)| Some((index, it, self.gate.revocation_of(&it.active)?)))
    }

    /// The inner error is a revocation, or the overseer's refusal.
    pub(super) fn activate(&mut self, index: usize) -> Result<Result<(), String>> {
        self.gate.evict(&mut self.books.log)?;
        if let Some((_, skill, why)) = self.revoked().find(|(it, ..)| *it == index) {
            return Ok(Err(format!("the skill {} was evicted: {why}", skill.dir.name)));
        }
        let Some(skill) = self.skills.get_mut(index).filter(|it| !it.is_active) else {
            return Ok(Ok(()));
        };
        let (name, log) = (skill.dir.name.clone(), &mut self.books.log);
        if let Some(Err(why)) = self.gate.overseer.as_mut().map(|it| it.load(skill.subject(), log))
        {
            return Ok(Err(format!("the skill {name} was not loaded: {why}")));
        }
        if self.boot.is_lasting {
            log.note(Event::SkillActivated { name, digest: skill.tree.digest() })?;
        }
        skill.is_active = true;
        self.update_table();
        Ok(Ok(()))
    }

    fn update_table(&mut self) {
        let table = self.boot.table(self.active().map(|it| it.active.clone()).collect());
        let is_wary = self.skills.iter().any(|it| it.level() == Level::Unverified);
        self.gate.change_table(table.wary(is_wary));
    }
}
