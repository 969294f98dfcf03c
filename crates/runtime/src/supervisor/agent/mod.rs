//! What an agent that finds its own skills is shown: in place of each folder of skills, a copy that
//! holds only admitted bytes. Its harness, if it has one, runs in an enclosure with those mounted.

mod drafts;
mod housekeeping;
mod layout;
mod loading;
mod mentions;
mod mounts;
mod names;
mod placeholders;
mod skill_folders;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
    sync::{Arc, atomic::Ordering, mpsc::Sender},
};

pub(super) use drafts::{DRAFT_SAVED, is_draft, show_edits};
pub use layout::{
    Catalogue, Discovery, FoundSkill, HarnessLayout, LaunchSpec, Rewritten, SkillPlace,
    TemporaryAccess,
};
pub(super) use mentions::{activate, in_command, owners_of, skills_holding, spelled_out};
pub(super) use mounts::ATTEMPTS;
use skillrein_core::{
    audit::Event,
    base::{Context, Error, Result, files, home::resolve},
    model::Level,
};
use skillrein_sandbox::{Cover, Enclosure, Ending, KIT, Mask, Restored, Running, View, stand_in};

use self::{
    drafts::Drafts, loading::Loading, mounts::HarnessMounts, placeholders::Placeholders,
    skill_folders::SkillFolders,
};
use super::{Command, FrontEnd, Handle, Message, commands::docker, views};
use crate::{
    ConfinedAgent, Gated,
    session::{Session, retention::Caches, secret_files::Masks},
};

pub(super) struct AgentView {
    layout: HarnessLayout,
    folders: SkillFolders,
    drafts: Drafts,
    project_roots: Vec<PathBuf>,
    loading: Loading,
    /// What every command sees, before skills and grants.
    base: View,
    enclosure: Option<Enclosure>,
    /// The names in /tmp that are not the session's own.
    reserved: Vec<PathBuf>,
    placeholders: Placeholders,
    /// Where an agent in the sandbox keeps its changes to its own folders.
    own_settings: Option<Caches>,
    /// How often a folder has been covered or covered again, or its drafts have changed.
    version: usize,
}

impl AgentView {
    /// Admits what may be admitted.
    pub fn new(session: &mut Session<'_>, discovery: Discovery) -> Result<Self> {
        let Discovery { found, admits_unapproved, roots, project_roots, catalogue, layout } =
            discovery;
        Ok(Self {
            folders: SkillFolders::admit(session, &roots, found, admits_unapproved, &layout)?,
            drafts: Drafts::default(),
            layout,
            project_roots,
            loading: Loading::new(catalogue),
            base: views::plain(session)?,
            enclosure: None,
            reserved: Vec::new(),
            placeholders: Placeholders::join(session)?,
            own_settings: None,
            version: 0,
        })
    }

    /// Opens the front end, and starts its harness if it has one.
    pub fn start(
        &mut self,
        session: &mut Session<'_>,
        front: &mut dyn FrontEnd,
        sender: &Sender<Message>,
    ) -> Result<()> {
        let (boot, scratch) = (session.boot, &session.scratch);
        let (kit, tmp) = (session.kit(), View::tmp(scratch));
        files::private_dir(&kit)?;
        files::private_dir(&tmp)?;
        fs::set_permissions(&tmp, fs::Permissions::from_mode(0o1777)).at("prepare", &tmp)?;
        let stand_in = stand_in::install(scratch)?;
        let gits = stand_in::places("git", &boot.environment, &boot.workspace.root);

        if let Some(launch) = front.open(&kit, &boot.workspace.root, Handle(sender.clone()))? {
            let mounts = HarnessMounts {
                session,
                kit: &kit,
                commands_view: &mut self.base,
                grafts: Vec::new(),
            };
            let (layout, reserved) =
                mounts.plan(launch, &self.layout, &self.folders, &stand_in, &gits)?;
            self.reserved = reserved;
            // The placeholders are in the log before the harness can do anything.
            self.placeholders.make(session, self.folders.to_keep())?;
            let (enclosure, sender) =
                (Enclosure::start(&layout, front.streams()?)?, sender.clone());
            let interrupts = Arc::clone(&session.interrupts);
            enclosure.harness.watch(move |ending| {
                // Its hook or shell may outlive it, and would keep a question open.
                let is_gone = !matches!(ending, Ok(Ending::Stopped));
                interrupts.fetch_add(is_gone.into(), Ordering::Relaxed);
                let _ = sender.send(Message::HarnessEnded(ending));
            })?;
            self.enclosure = Some(enclosure);
        }
        self.layout.shown.iter().for_each(|path| self.base.show(path));
        if let Some(ConfinedAgent { program, name }) = &boot.confined_agent {
            let kept = self.own_settings.insert(Caches::claim_for_agent(&boot.workspace, name)?);
            // A project could name its program after any of the person's.
            let project = &boot.setup.places.project;
            let is_installed = !lies_in_any(&resolve(files::parent(program)), [project])
                && !lies_in_any(&resolve(program), [project]);
            self.base.add_agent_settings(name, &boot.environment, &kept.dir, is_installed);
            self.base.are_skills_read_only = true;
            self.placeholders.make(session, self.folders.to_keep())?;
        }
        self.base.share_tmp(&self.reserved);
        self.base.stand_in_for_git(&stand_in, &gits);
        docker::serve(session, &stand_in, &mut self.base, Handle(sender.clone()))
    }

    pub fn harness(&self) -> Option<&Running> {
        self.enclosure.as_ref().map(|enclosure| &enclosure.harness)
    }

    pub fn end_harness(&mut self) {
        if let Some(enclosure) = &mut self.enclosure {
            enclosure.harness.finish();
        }
    }

    /// Comes when nothing runs any more.
    pub fn close(mut self, session: &mut Session<'_>) -> Result<()> {
        self.enclosure = None;
        self.record_own_edits(session)?;
        self.placeholders.leave(session)?;
        housekeeping::record_own_files(session, self.layout.own_files)
    }

    /// Comes before the first call, which may change the same files.
    pub fn record_own_edits(&mut self, session: &mut Session<'_>) -> Result<()> {
        housekeeping::record_own_edits(session, &std::mem::take(&mut self.layout.own_edits))
    }

    pub fn version(&self) -> usize {
        self.version
    }

    /// What a command sees, before grants.
    pub fn view(&self, session: &Session<'_>) -> View {
        let (mut view, erased) = (self.base.clone(), self.erased(session));
        erased.iter().for_each(|folder| view.erase(folder));
        self.folders.show_in(&mut view, &session.workspace().root, &erased, &self.drafts);
        self.drafts.show_edits_in(&mut view);
        view
    }

    /// The workspace's folders, if it is empty but for placeholders. `git clone URL .` and its like
    /// need it to look so. An agent in the sandbox would load the skills that came with such a clone.
    pub fn erased(&self, session: &Session<'_>) -> Vec<PathBuf> {
        if session.boot.confined_agent.is_some() {
            return Vec::new();
        }
        let entries = fs::read_dir(&session.workspace().root).into_iter().flatten().flatten();
        let top = Vec::from_iter(entries.take(8).map(|entry| entry.path()));
        let is_hidden = |path: &PathBuf| {
            path.file_name()
                .is_some_and(|name| name != ".git" && name.as_encoded_bytes().starts_with(b"."))
        };
        let empty = if top.iter().all(is_hidden) { self.empty_placeholders() } else { Vec::new() };
        if top.iter().all(|path| empty.contains(path)) { top } else { Vec::new() }
    }

    pub fn empty_placeholders(&self) -> Vec<PathBuf> {
        self.placeholders.empty_in_workspace()
    }

    /// Whether the agent sees a copy at this path, and not the real file.
    pub fn covers(&self, path: &Path) -> bool {
        self.folders.covers(path)
    }

    /// In the session's own /tmp, which goes when it ends.
    pub fn is_temporary(&self, path: &Path) -> bool {
        let is_lent = self.layout.temporary.iter().any(|(at, _)| path.starts_with(at));
        let is_reserved =
            self.reserved.iter().any(|at| path.starts_with(at)) || path.starts_with(KIT);
        self.enclosure.is_some() && (is_lent || path.starts_with("/tmp") && !is_reserved)
    }

    /// Whether the harness's tools may read this although no command sees it.
    pub fn may_read(&self, path: &Path) -> bool {
        let HarnessLayout { notes, memory, shown, .. } = &self.layout;
        lies_in_any(path, notes.iter().chain(memory).chain(shown))
            || self.covers(path)
            || self.is_temporary(path)
            || !path.exists()
    }

    /// Whether they may write this unasked, and unrecorded.
    pub fn is_scratch(&self, session: &Session<'_>, path: &Path) -> bool {
        let has_read_no_skill = session
            .skills
            .iter()
            .all(|skill| !skill.is_active && skill.level() > Level::Unverified);
        self.is_temporary(path)
            || lies_in_any(path, &self.layout.notes)
            || has_read_no_skill && lies_in_any(path, &self.layout.memory)
    }

    /// Where a tool's path leads. Any skill folder on the way is covered first.
    pub fn locate(
        &mut self,
        session: &mut Session<'_>,
        path: &Path,
        cwd: &Path,
    ) -> Result<PathBuf> {
        let spelled = spelled_out(session, path, cwd);
        self.cover(session, self.roots_above(&spelled))?;
        let follow = |path: &Path| match &self.enclosure {
            Some(enclosure) => enclosure.resolve(path).map_err(|why| {
                Error::check(format!("refused: {} cannot be used: {why}", path.display()))
            }),
            None => Ok(resolve(path)),
        };
        let found = follow(&spelled)?;
        // Whether a harness drops `link/..` or follows it is its own affair.
        if path.components().any(|name| name == Component::ParentDir)
            && follow(&cwd.join(path))? != found
        {
            return Err(Error::check(format!("refused: {} has `..` after a link", path.display()))
                .help("name it in full"));
        }
        Ok(found)
    }

    /// `/name`, `$name` and `@path` each bring a skill in with no tool call.
    pub fn notice_prompt(
        &mut self,
        session: &mut Session<'_>,
        text: &str,
        cwd: &Path,
    ) -> Gated<()> {
        let (names, paths) = mentions::in_prompt(text);
        let mut used =
            Vec::from_iter(names.iter().flat_map(|name| self.skills_named(session, name)));
        self.cover_added(session)?;
        let mut roots = Vec::new();
        for path in paths {
            let path = spelled_out(session, path, cwd);
            used.extend(skills_holding(session, &path));
            roots.extend(self.roots_above(&path));
        }
        self.cover(session, roots)?;
        activate(session, used)
    }

    /// Activates the skills whose files a command names, or that it starts in.
    pub fn notice_command(&mut self, session: &mut Session<'_>, command: &Command) -> Gated<()> {
        self.cover(session, Vec::new())?;
        let mut paths = mentions::in_command(session, command);
        paths.extend(Vec::from_iter(
            paths.iter().filter(|path| path.is_file()).map(|path| resolve(path)),
        ));
        paths.retain(|path| self.covers(path) || path.iter().any(|name| name == "skills"));
        let used = paths.iter().flat_map(|path| skills_holding(session, path)).collect();
        activate(session, used)
    }

    /// Has this command see the drafts as they are now.
    pub fn refresh_drafts(&mut self, session: &Session<'_>, command: &Command) -> Result<()> {
        self.version += usize::from(self.drafts.refresh(session, &self.folders, command)?);
        Ok(())
    }

    /// The skill folders that a harness would come upon by working at `path`.
    fn roots_above(&self, path: &Path) -> Vec<PathBuf> {
        path.ancestors()
            .flat_map(|folder| self.project_roots.iter().map(|root| folder.join(root)))
            .collect()
    }

    /// Makes sure of the harness's mounts, with these `folders` of skills added to them as empty.
    fn cover(&mut self, session: &mut Session<'_>, folders: Vec<PathBuf>) -> Result<()> {
        let mut new = Vec::new();
        for folder in folders.iter().filter(|folder| folder.is_dir()) {
            let at = resolve(folder);
            // A link back to the workspace would hide all of it; the skills in it are found one by one.
            let holds_project = session.workspace().root.starts_with(&at)
                || session.boot.home.user.starts_with(&at);
            if !holds_project && self.folders.add(folder, false) {
                new.push(Cover { from: None, at: at.into(), is_kept: false });
            }
        }
        self.version += new.len();
        let Some(enclosure) = &self.enclosure else { return Ok(()) };
        let restored = enclosure.cover(new)?;
        self.note_restored(session, restored)
    }

    /// Has the harness's own tools see the secret files as commands do.
    pub fn mask_secret_files(&mut self, session: &mut Session<'_>) -> Result<()> {
        let Some(enclosure) = self.enclosure.as_ref().filter(|_| session.gate.table().has_skill())
        else {
            return Ok(());
        };
        let (masks, kit) = (Masks::for_tool(session)?, session.kit());
        // Outside the workspace a tool's read is gated, and the file may be the harness's own.
        let inside =
            masks.files.iter().filter(|file| file.path.starts_with(&session.workspace().root));
        let masks = inside.map(|file| Mask {
            from: Path::new(KIT).join(file.copy.strip_prefix(&kit).unwrap_or(&file.copy)).into(),
            at: file.path.clone().into(),
        });
        let restored = enclosure.mask(masks.collect())?;
        self.note_restored(session, restored)
    }

    fn note_restored(&mut self, session: &mut Session<'_>, restored: Restored) -> Result<()> {
        self.version += restored.lost.len();
        for path in restored.lost {
            session.log.note(Event::ViewRestored { path })?;
        }
        if restored.made.is_empty() {
            return Ok(());
        }
        let lock = session.lock_workspace()?;
        self.placeholders.adopt(
            session,
            restored.made.into_iter().map(|path| path.0).collect(),
            &lock,
        )
    }
}

fn lies_in_any<'f>(path: &Path, folders: impl IntoIterator<Item = &'f PathBuf>) -> bool {
    folders.into_iter().any(|folder| path.starts_with(resolve(folder)))
}
