//! The view: for each folder of skills, a copy that holds only admitted, pinned bytes.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use skillrein_core::{
    audit::Workspace,
    base::{
        Context, Error, Result, files,
        home::resolve,
        text::{abridge, count, note},
    },
    skill::{Tree, is_skill_md},
};
use skillrein_sandbox::Role;

use super::{
    Habits,
    survey::{self, Candidate},
};
use crate::session::{Session, keeping};

pub struct Shelf {
    /// The paths by which the harness gets there.
    pub named: Vec<PathBuf>,
    /// What is shown there.
    pub bytes: PathBuf,
    pub role: Role,
    /// The folder is made if it is missing.
    pub is_kept: bool,
}

pub struct Shelves {
    /// By resolved path. None lies in another.
    pub all: BTreeMap<PathBuf, Shelf>,
    /// The names of skills that were found and not admitted.
    pub hidden: Vec<String>,
    empty: PathBuf,
}

/// One skill's bytes, and where on a shelf they go.
struct Item<'a> {
    place: PathBuf,
    tree: Tree,
    from: &'a Path,
}

impl Shelves {
    /// Admits what may be admitted, says what was not, and makes the copies.
    pub fn stock(
        session: &mut Session<'_>,
        habits: &Habits,
        found: Vec<Candidate>,
        admit_unapproved: bool,
    ) -> Result<Self> {
        let (boot, empty) = (session.boot, session.books.scratch.join("empty"));
        files::private_dir(&empty)?;
        let roots = survey::roots(boot, habits);
        let mut it = Self { all: BTreeMap::new(), hidden: Vec::new(), empty };
        let is_missing = |root: &Path| {
            habits
                .never_made
                .is_some_and(|name| root.ancestors().any(|up| up.ends_with(name) && !up.exists()))
        };
        for (root, may_make) in &roots {
            it.add(root, *may_make && !is_missing(root) && habits.agent.is_some());
        }

        let mut refusals = Vec::new();
        for Candidate { paths, judged } in found {
            let place = |path: &PathBuf| {
                let shelf = roots
                    .keys()
                    .find(|root| path.starts_with(root))
                    .map_or_else(|| shelf_of(path), PathBuf::as_path);
                it.add(shelf, false);
                resolve(shelf).join(path.strip_prefix(shelf).unwrap_or(path)).components().collect()
            };
            let mut shown_at: Vec<PathBuf> = paths.iter().map(place).collect();
            shown_at.sort();
            shown_at.dedup();
            let admission = match judged {
                Ok((dir, assessment)) => session.admit(dir, &assessment, admit_unapproved)?,
                Err(error) => Err(error),
            };
            match (admission, session.skills.last_mut()) {
                (Ok(said), Some(skill)) => {
                    said.iter().for_each(|line| note!("{line}"));
                    skill.shown_at = shown_at;
                }
                (admission, _) => {
                    it.hidden.extend(
                        paths
                            .iter()
                            .filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())),
                    );
                    refusals.extend(admission.err().map(|error| error.message));
                }
            }
        }
        if !refusals.is_empty() {
            note!(
                "skillrein: {} hidden; `skillrein status` says more",
                count(refusals.len(), "skill")
            );
            abridge(refusals.into_iter(), 5).iter().for_each(|line| note!("  {line}"));
        }
        if let Some(at) = it
            .all
            .keys()
            .find(|at| boot.workspace.root.starts_with(at) || boot.home.user.starts_with(at))
        {
            let message =
                format!("{} is a folder of skills, and holds the workspace", at.display());
            return Err(Error::input(message).help("start the session in a project outside it"));
        }
        it.fill(session, habits)?;
        it.freeze(session, habits)?;
        Ok(it)
    }

    /// An empty shelf, unless one covers that folder already. True if it is new.
    pub fn add(&mut self, named: &Path, is_kept: bool) -> bool {
        let at = resolve(named);
        if let Some(shelf) = self.all.get_mut(&at) {
            shelf.is_kept |= is_kept;
            shelf
                .named
                .extend((!shelf.named.iter().any(|it| it == named)).then(|| named.to_owned()));
            return false;
        }
        if self.holding(&at).is_some() {
            return false;
        }
        self.all.retain(|inner, _| !inner.starts_with(&at));
        let (named, bytes) = (vec![named.to_owned()], self.empty.clone());
        self.all.insert(at, Shelf { named, bytes, role: Role::Skills(Vec::new()), is_kept });
        true
    }

    pub fn holding(&self, path: &Path) -> Option<(&PathBuf, &Shelf)> {
        path.ancestors().find_map(|up| self.all.get_key_value(up))
    }

    pub fn is_empty(&self, shelf: &Shelf) -> bool {
        shelf.bytes == self.empty
    }

    fn fill(&mut self, session: &Session<'_>, habits: &Habits) -> Result<()> {
        let is_omitted =
            |path: &Path| habits.omitted.is_some_and(|name| path.iter().any(|it| it == name));
        for (at, shelf) in &mut self.all {
            let (mut items, mut links) = (Vec::new(), Vec::new());
            for skill in &session.skills {
                for shown in &skill.shown_at {
                    let Ok(place) = shown.strip_prefix(at).map(Path::to_owned) else { continue };
                    links.extend(
                        (*shown != skill.dir.path).then(|| (place.clone(), skill.dir.path.clone())),
                    );
                    let mut tree = skill.tree.clone();
                    tree.entries.retain(|path, _| !is_omitted(path));
                    items.push(Item { place, tree, from: &skill.bytes });
                }
            }
            let bundled = habits
                .bundled
                .as_ref()
                .and_then(|it| Some(resolve(it).strip_prefix(at).ok()?.to_owned()));
            items.extend(bundled.map(|place| Item {
                place,
                tree: Tree::default(),
                from: &self.empty,
            }));
            if !items.is_empty() {
                (shelf.bytes, shelf.role) =
                    (assemble(session.workspace(), items)?, Role::Skills(links));
            }
        }
        Ok(())
    }

    fn freeze(&mut self, session: &Session<'_>, habits: &Habits) -> Result<()> {
        for folder in &habits.frozen {
            let (at, is_new) = (resolve(folder), self.add(folder, true));
            let Some(shelf) = self.all.get_mut(&at).filter(|_| is_new) else { continue };
            shelf.role = Role::Files;
            let read = |mut tree: Tree| {
                // With that name, a file is loaded as a skill here too.
                tree.entries.retain(|path, _| !path.file_name().is_some_and(is_skill_md));
                assemble(session.workspace(), vec![Item { place: PathBuf::new(), tree, from: &at }])
            };
            match at.is_dir().then(|| Tree::read(&at).and_then(read)) {
                Some(Ok(bytes)) => shelf.bytes = bytes,
                Some(Err(error)) => {
                    note!("skillrein: {} is hidden: {}", folder.display(), error.message)
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// The folder to cover for a skill in no usual place, such as a plugin's.
pub fn shelf_of(skill: &Path) -> &Path {
    skill.ancestors().take(3).find(|up| up.ends_with("skills")).unwrap_or(skill)
}

/// Named by what it holds, so that a later session finds it made.
fn assemble(workspace: &Workspace, mut items: Vec<Item<'_>>) -> Result<PathBuf> {
    items.sort_by(|a, b| a.place.cmp(&b.place));
    // A skill inside another is part of that one's bytes, or was not approved with them.
    items.dedup_by(|inner, outer| inner.place.starts_with(&outer.place));
    let key =
        String::from_iter(items.iter().map(|it| format!("{:?} {}\n", it.place, it.tree.digest())));
    let dir = keeping::cached(workspace, &key);
    if dir.is_dir() {
        return Ok(dir);
    }
    files::private_dir(files::parent(&dir))?;
    let draft = tempfile::tempdir_in(files::parent(&dir)).at("create a folder beside", &dir)?;
    items.par_iter().try_for_each(|Item { place, tree, from }| {
        let to = draft.path().join(place);
        fs::create_dir_all(&to).at("create", &to).and_then(|()| tree.copy(from, &to))
    })?;
    // Another session may have made the same meanwhile.
    fs::rename(draft.path(), &dir)
        .or_else(|e| dir.is_dir().then_some(()).ok_or(e))
        .at("create", &dir)?;
    Ok(dir)
}
