//! The skills that a session has loaded. Only admission makes one, and only one of these can be
//! shown to a command or made active at the gate.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use rayon::prelude::*;

use crate::{
    admission::Admission,
    base::{Context, Error, Result, files},
    ledger::{Assessment, Decision, Ledger},
    model::{Capability, Level, Manifest},
    skill::{SkillDir, Tree},
    trust::{Reason, Trust, Verified},
};

/// A folder, with admission's decision on it.
pub struct Candidate {
    dir: SkillDir,
    assessment: Assessment,
}

impl Candidate {
    pub fn assess(
        dir: SkillDir,
        admission: &Admission,
        ledger: &Ledger,
        trust: &Trust,
    ) -> Result<Self> {
        Ok(Self { assessment: admission.assess(ledger, &dir, trust)?, dir })
    }

    pub fn dir(&self) -> &SkillDir {
        &self.dir
    }

    pub fn assessment(&self) -> &Assessment {
        &self.assessment
    }

    /// Whether nobody has approved or refused it.
    pub fn is_unapproved(&self) -> bool {
        matches!(&self.assessment.decision, Decision::Hidden(why) if why.reason == Reason::NotApproved)
    }

    /// As the approved bytes. With a folder to `copy_to`, an unapproved skill is admitted too, at the
    /// level `unverified`.
    pub fn admit(self, ledger: &Ledger, copy_to: Option<PathBuf>) -> Result<Admitted> {
        let copy_to = copy_to.filter(|_| self.is_unapproved());
        let Self { dir, assessment } = self;
        let (bytes, tree, verified) = match (assessment.pinned(), copy_to, &assessment.tree) {
            (Some(pinned), ..) => (pinned.dir().into(), pinned.tree(), Some(pinned.verified())),
            // A link may lead to a file of the person's, which only a review shows them.
            (None, Some(copy), Some(tree)) if tree.linked_files(&dir.path).is_empty() => {
                files::remove_tree(&copy)?;
                files::private_dir(&copy)?;
                tree.copy(&dir.path, &copy)?;
                (copy, tree, None)
            }
            _ => {
                let (name, status) = (&dir.name, assessment.status());
                let (why, help) = assessment
                    .refusal()
                    .map_or(("", ""), |refusal| (&*refusal.message, refusal.reason.help()));
                let message = format!("the skill {name} was not loaded (status {status}): {why}");
                return Err(Error::check(message).help(help));
            }
        };
        Ok(Admitted {
            is_namesake: verified.is_none() && !ledger.places(&dir.name)?.is_empty(),
            is_current: !matches!(assessment.decision, Decision::Fallback(..)),
            dir,
            bytes,
            tree: tree.clone(),
            verified: verified.cloned(),
            shown_at: Vec::new(),
            is_active: false,
        })
    }
}

pub struct Admitted {
    dir: SkillDir,
    bytes: PathBuf,
    tree: Tree,
    verified: Option<Verified>,
    is_current: bool,
    is_namesake: bool,
    /// Where a harness finds it, besides its own folder.
    pub shown_at: Vec<PathBuf>,
    /// From its first use until the session ends.
    pub is_active: bool,
}

impl Admitted {
    pub fn dir(&self) -> &SkillDir {
        &self.dir
    }

    /// A private copy of the bytes that it runs as.
    pub fn bytes(&self) -> &Path {
        &self.bytes
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// Whether its own folder held those same bytes when it was admitted.
    pub fn is_current(&self) -> bool {
        self.is_current
    }

    /// Whether it is unapproved, and another skill was approved under its name.
    pub(crate) fn is_namesake(&self) -> bool {
        self.is_namesake
    }

    pub(crate) fn verified(&self) -> Option<&Verified> {
        self.verified.as_ref()
    }

    /// Absent for a skill that nobody vouched for.
    pub fn manifest(&self) -> Option<&Manifest> {
        self.verified().map(Verified::manifest)
    }

    pub fn capabilities(&self) -> impl Iterator<Item = &Capability> {
        self.manifest().into_iter().flat_map(|manifest| &manifest.caps)
    }

    pub fn level(&self) -> Level {
        self.manifest().map(|manifest| manifest.verification).unwrap_or_default()
    }

    /// Every folder that stands for it, the one that a harness meets first.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.shown_at.iter().chain([&self.dir.path]).map(PathBuf::as_path)
    }

    /// The first of them.
    pub fn shown_path(&self) -> &Path {
        self.shown_at.first().unwrap_or(&self.dir.path)
    }

    /// The rest of an absolute path that lies in this skill.
    pub fn holds<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        self.folders().find_map(|folder| path.strip_prefix(folder).ok())
    }
}

/// A folder that holds the bytes of admitted skills, and nothing else.
#[derive(Clone, Debug)]
pub struct AdmittedFolder(PathBuf);

impl AdmittedFolder {
    /// Puts each skill at its place, without any folder named `omitted`, and with the `replaced`
    /// texts for those files. A place with no skill is an empty folder. `cached` gives the path for a
    /// key that tells all that it holds.
    pub fn assemble(
        mut skills: Vec<(PathBuf, Option<&Admitted>)>,
        omitted: Option<&str>,
        replaced: &BTreeMap<PathBuf, String>,
        cached: impl FnOnce(&str) -> PathBuf,
    ) -> Result<Self> {
        skills.sort_by(|(a, _), (b, _)| a.cmp(b));
        // A skill inside another is part of that one's bytes, or was not approved with them.
        skills.dedup_by(|(inner, _), (outer, _)| inner.starts_with(outer));
        let (mut key, mut copies) = (String::new(), Vec::new());
        for (place, skill) in skills {
            let mut tree = skill.map(|skill| skill.tree.clone()).unwrap_or_default();
            tree.entries.retain(|path, _| {
                !path.iter().any(|name| name.to_str().is_some_and(|name| Some(name) == omitted))
            });
            let is_replaced = |path: &PathBuf, _: &mut _| replaced.contains_key(&place.join(path));
            let texts = tree.entries.extract_if(.., is_replaced).map(|(path, _)| place.join(path));
            let texts = Vec::from_iter(texts.filter_map(|path| replaced.get_key_value(&path)));
            key += &format!("{place:?} {} {texts:?}\n", tree.digest());
            copies.push((place, tree, texts, skill.map_or(Path::new("/"), Admitted::bytes)));
        }
        let folder = cached(&key);
        fill_once(&folder, |draft| {
            copies.par_iter().try_for_each(|(place, tree, texts, from)| {
                let to = draft.join(place);
                fs::create_dir_all(&to).at("create", &to)?;
                tree.copy(from, &to)?;
                texts.iter().try_for_each(|(path, text)| {
                    let file = draft.join(path);
                    let folder = fs::create_dir_all(files::parent(&file));
                    folder.and_then(|()| fs::write(&file, text)).at("create", &file)
                })
            })
        })?;
        Ok(Self(folder))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

/// Makes `folder` whole or not at all, unless it is there already.
pub fn fill_once(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = files::parent(folder);
    files::private_dir(parent)?;
    let draft = tempfile::tempdir_in(parent).at("create a folder in", parent)?;
    fill(draft.path())?;
    match fs::rename(draft.path(), folder) {
        // Another session has made the same meanwhile.
        Err(_) if folder.is_dir() => Ok(()),
        renamed => renamed.at("create", folder),
    }
}
