//! Loading a skill. The view hides what was not admitted from the places that are known; this
//! refuses it wherever else the harness has found it: by name before it is read, and then by its file.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use skillrein_core::{
    admitted::Admitted,
    audit::Cause,
    base::{Result, files, home::resolve},
    gate::{Call, Delegate, Proposal},
    skill::{Tree, is_skill_md},
};

use super::{
    AgentView, Catalogue, SkillPlace, activate, lies_in_any,
    names::{self, Names},
};
use crate::{Gated, LoadedSkill, session::Session};

const HOW_TO_ADMIT: &str = "The person can put it in one of the agent's skill folders, approve it \
    and start a new session; `skillrein status` lists what was found";

pub struct Loading {
    catalogue: Box<dyn Catalogue>,
    /// In the order of the session's list.
    admitted: OnceCell<Vec<Names>>,
    /// Skills with bytes that were not admitted, which the harness may have read before they were
    /// covered.
    late: Vec<Names>,
    /// Those whose skills were all in order when they last started.
    subagents: BTreeSet<String>,
    /// The harness will say which file each skill came from.
    expects_origins: bool,
    /// The gate has allowed this session to do without that.
    may_go_by_name: bool,
}

impl Loading {
    pub fn new(catalogue: Box<dyn Catalogue>) -> Self {
        Self {
            catalogue,
            admitted: OnceCell::new(),
            late: Vec::new(),
            subagents: BTreeSet::new(),
            expects_origins: true,
            may_go_by_name: false,
        }
    }

    fn names_at(&self, place: &SkillPlace, tree: &Tree) -> Names {
        Names::of(&place.path, &place.path, tree, place.holds_commands)
            .qualified_by(self.catalogue.qualifiers(&place.path))
    }
}

impl AgentView {
    pub fn expect_origins(&mut self, does: bool) {
        self.loading.expects_origins = does;
    }

    /// Every skill that answers to the name counts.
    pub fn load_by_name(&mut self, session: &mut Session<'_>, name: &str) -> Gated<()> {
        self.cover_added(session)?;
        self.load(session, name.trim().trim_start_matches('/'))
    }

    /// A hidden skill is not there for the harness to preload, so the subagent starts without it.
    pub fn admit_subagent(
        &mut self,
        session: &mut Session<'_>,
        subagent: &str,
        is_starting: bool,
    ) -> Gated<()> {
        if !is_starting && self.loading.subagents.contains(subagent) {
            return Ok(());
        }
        self.loading.subagents.remove(subagent);
        self.cover_added(session)?;
        let preloaded = self.loading.catalogue.preloaded_by(subagent).ok_or_else(|| {
            session.refuse(format!(
                "the subagent {subagent} is of a plugin whose skills were not vetted"
            ))
        })?;
        for name in preloaded {
            if !self.skills_named(session, &name).is_empty() || !self.hides(&name) {
                self.load(session, &name)?;
            }
        }
        self.loading.subagents.insert(subagent.to_owned());
        Ok(())
    }

    /// A name can be another skill's too. Only the view's copies are sure to hold admitted bytes.
    pub fn check_origin(&mut self, session: &mut Session<'_>, skill: &LoadedSkill) -> Gated<()> {
        let LoadedSkill { name, path, ignores_refusal } = skill;
        // A SKILL.md that links out of its skill was accepted as such in the review.
        let locate = |path: &Path| {
            let is_file = path.file_name().is_some_and(is_skill_md);
            let path = if is_file { files::parent(path) } else { path };
            let found = self.enclosure.as_ref()?.resolve(path).ok()?;
            // Any other link may have taken the place of what the harness has read.
            (found == path || self.folders.was_found_at(path)).then_some(found)
        };
        let found = path.as_deref().and_then(locate);
        let holds = |skill: &Admitted| {
            skill.shown_at.iter().any(|at| found.as_ref().is_some_and(|it| it.starts_with(at)))
        };
        if let Some(index) = session.skills.iter().position(holds) {
            return activate(session, vec![index]);
        }
        // No file is named for a workflow, nor for a skill of the harness's own.
        let is_workflow = || self.files_named(session, name).any(|file| names::is_workflow(&file));
        if found.is_some_and(|found| lies_in_any(&found, &self.layout.bundled))
            || path.is_none() && (is_workflow() || self.loading.catalogue.is_built_in(name))
        {
            return Ok(());
        }
        let from = path.as_ref().map(|it| format!(" from {}", it.display())).unwrap_or_default();
        let why = format!("the skill {name}{from} is none of those that this session admitted");
        if *ignores_refusal {
            self.enclosure = None;
        }
        let ended =
            if *ignores_refusal { ", and only ending the session could stop it" } else { "" };
        let why = format!("{why}{ended}. {HOW_TO_ADMIT}");
        session.notices.push(format!("skillrein: {why}."));
        Err(session.refuse(why))
    }

    /// Such a command runs before the skill's file is known, so it must be in an admitted namesake.
    pub fn check_inline_command(
        &mut self,
        session: &mut Session<'_>,
        name: &str,
        command: &str,
    ) -> Gated<()> {
        self.load_by_name(session, name)?;
        let has_it = |file: PathBuf| {
            let text = files::decode_lossy(&fs::read(file).unwrap_or_default());
            self.layout.has_inline_command.is_some_and(|has| has(&text, command))
        };
        if self.files_named(session, name).any(has_it) {
            return Ok(());
        }
        Err(session.refuse(format!("the admitted skill {name} does not have this command")))
    }

    /// What the harness is shown of the admitted skills that answer to this name.
    fn files_named<'s>(
        &'s self,
        session: &'s Session<'_>,
        name: &str,
    ) -> impl Iterator<Item = PathBuf> + 's {
        self.skills_named(session, name).into_iter().flat_map(|index| {
            let holds_commands = self.folders.commands.contains(&index);
            session.skills.get(index).into_iter().flat_map(move |skill| {
                names::prompts(skill.tree(), holds_commands).map(|file| names::text_of(skill, file))
            })
        })
    }

    /// Covers those of these skills' `folders` that the view lacks, so that no command reads them.
    pub fn hide_unknown(&mut self, session: &mut Session<'_>, folders: &[PathBuf]) -> Result<()> {
        let is_unknown = |folder: &&PathBuf| {
            let found = self.enclosure.as_ref().and_then(|it| it.resolve(folder).ok());
            found.is_some_and(|found| !self.covers(&found) && found.join("SKILL.md").exists())
        };
        let unknown = Vec::from_iter(folders.iter().filter(is_unknown).cloned());
        session.notices.extend(unknown.iter().map(|folder| {
            format!("skillrein: the skill in {} was hidden, since this session had not admitted it. {HOW_TO_ADMIT}.", folder.display())
        }));
        self.cover(session, unknown)
    }

    fn load(&mut self, session: &mut Session<'_>, name: &str) -> Gated<()> {
        let named = self.skills_named(session, name);
        let replaces = |late: &Names| {
            let mut earlier =
                named.iter().filter_map(|index| self.loading.admitted.get()?.get(*index));
            late.include(name) && earlier.any(|earlier| late.may_replace(earlier))
        };
        let why = if self.loading.late.iter().any(replaces) {
            "has changed since this session began. The person can review it when they \
             start the next one"
                .to_owned()
        } else if !named.is_empty() || self.loading.catalogue.is_built_in(name) {
            self.ask_if_by_name(session)?;
            return activate(session, named);
        } else if self.hides(name) {
            "is not approved, so it is hidden in this session".to_owned()
        } else {
            format!("is none of those that this session admitted. {HOW_TO_ADMIT}")
        };
        Err(session.refuse(format!("the skill {name} {why}")))
    }

    /// A name alone may be that of another skill, in a place that is not known.
    fn ask_if_by_name(&mut self, session: &mut Session<'_>) -> Gated<()> {
        if self.loading.expects_origins || self.loading.may_go_by_name {
            return Ok(());
        }
        let cause = Cause::default();
        let proposal = Proposal::delegate(vec![Call::load_skills_by_name()], &cause);
        let refused = "The skill was not loaded, since the harness does not say which file it \
            would load. Reading its SKILL.md still works.";
        let (Delegate, request) = session.decide(proposal, refused)?.redeem();
        request.executed(&mut session.log, None)?;
        self.loading.may_go_by_name = true;
        Ok(())
    }

    /// By their places in the session's list.
    pub(super) fn skills_named(&self, session: &Session<'_>, name: &str) -> Vec<usize> {
        let names = |(index, skill): (usize, &Admitted)| {
            let holds_commands = self.folders.commands.contains(&index);
            let qualifiers = skill.folders().flat_map(|at| self.loading.catalogue.qualifiers(at));
            Names::of(&skill.dir().named, skill.bytes(), skill.tree(), holds_commands)
                .qualified_by(qualifiers.collect())
        };
        let all = || session.skills.iter().enumerate().map(names).collect();
        let all = self.loading.admitted.get_or_init(all).iter().enumerate();
        all.filter(|(_, names)| names.include(name)).map(|(index, _)| index).collect()
    }

    fn hides(&self, name: &str) -> bool {
        self.folders.hidden.iter().any(|place| {
            place.path.ends_with(name)
                || Tree::read(&place.path)
                    .is_ok_and(|tree| self.loading.names_at(place, &tree).include(name))
        })
    }

    /// Covers the skills that plugins and settings have brought since the start.
    pub(super) fn cover_added(&mut self, session: &mut Session<'_>) -> Result<()> {
        let mut folders = Vec::<PathBuf>::new();
        for place in self.loading.catalogue.added() {
            if !self.covers(&resolve(place.folder())) {
                let tree = Tree::read(&place.path).unwrap_or_default();
                if session.skills.iter().all(|skill| *skill.tree() != tree) {
                    self.loading.late.push(self.loading.names_at(&place, &tree));
                }
            }
            folders.push(place.folder().to_owned());
        }
        self.cover(session, folders)
    }
}
