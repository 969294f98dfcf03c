//! What the provider writes in a skill's `.skill-meta`. The folder is untrusted, so no link in
//! it is followed.
//!
//! It is written from the ledger whatever is there, so that a skill cannot keep a stale decision by
//! claiming a newer format.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rustix::{
    fs::{Mode, OFlags, XattrFlags, fsetxattr, mkdirat},
    io::Errno,
};
use skillrein_core::{
    base::{
        Context, Error, Result, files,
        nofollow::{self, proc_path},
    },
    ledger::Pinned,
    skill::META_DIR,
};

use crate::protocol::{Mapping, SNAPSHOT_SUFFIX, VERSIONS};

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY);
const ACTIVATION: &str = "activation.json";
const ACTIVATION_XATTR: &str = "user.agent_sec.skill_ledger.activation";

pub struct MetaDir {
    skill: File,
}

impl MetaDir {
    pub fn of(skill: &Path) -> Result<Self> {
        Ok(Self { skill: File::open(skill).at("open", skill)? })
    }

    /// Proves the snapshot of `version`, writing it from the ledger if it is missing or wrong.
    pub fn snapshot(&self, version: &str, pinned: &Pinned) -> Result<PathBuf> {
        let name = format!("{version}{SNAPSHOT_SUFFIX}");
        let target = Path::new(VERSIONS).join(&name);
        let open = |path: &Path| nofollow::open_beneath(&self.skill, path, FOLDER);
        let is_proved =
            || open(&target).is_ok_and(|copy| pinned.is_copied_at(proc_path(&copy).as_ref()));
        if is_proved() {
            return Ok(target);
        }
        let versions = self.writable(Path::new(VERSIONS))?;
        versions.lock().at("lock", VERSIONS)?;
        if is_proved() {
            return Ok(target);
        }
        let dir = PathBuf::from(proc_path(&versions));
        let (incoming, place) = (dir.join(".incoming"), dir.join(name));
        remove(&incoming).and_then(|()| fs::create_dir(&incoming)).at("write in", VERSIONS)?;
        let copy = open(&Path::new(VERSIONS).join(".incoming")).at("open", VERSIONS)?;
        pinned.tree().copy(pinned.dir(), proc_path(&copy).as_ref())?;
        remove(&place).and_then(|()| fs::rename(&incoming, &place)).at("write", &target)?;
        Ok(target)
    }

    /// Writes SkillFS's activation record, which can name only a snapshot.
    pub fn activate(&self, mapping: &Mapping) -> Result<()> {
        let target = match mapping {
            Mapping::Fallback(target) => target.to_str(),
            Mapping::Current | Mapping::Hidden => None,
        };
        let json = serde_json::json!({ "schemaVersion": 1, "target": target }).to_string();
        let meta = self.writable(Path::new(META_DIR))?;
        let path = Path::new(&proc_path(&meta)).join(ACTIVATION);
        if files::read_text(&path).ok().flatten().as_ref() != Some(&json) || path.is_symlink() {
            files::replace(&path, json.as_bytes(), 0o644)?;
        }
        // SkillFS prefers the attribute, so one that another tool left must agree with the file.
        match fsetxattr(&self.skill, ACTIVATION_XATTR, json.as_bytes(), XattrFlags::REPLACE) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(()),
            result => result.doing(format_args!("set {ACTIVATION_XATTR}")),
        }
    }

    fn writable(&self, path: &Path) -> Result<File> {
        // Root could write there, but the modes say what the owner wants.
        if self.skill.metadata().is_ok_and(|meta| meta.permissions().readonly()) {
            return Err(Error::check("the skill's folder is read-only"));
        }
        self.create(path).map_err(|errno| match errno {
            Errno::ROFS | Errno::ACCESS => Error::check("the skill's folder is read-only"),
            Errno::LOOP | Errno::NOTDIR => {
                Error::check(format!("{} is not a real folder", path.display())).help("remove it")
            }
            errno => Error::runtime(format!("cannot create {}: {errno}", path.display())),
        })
    }

    fn create(&self, path: &Path) -> Result<File, Errno> {
        let mut dir = nofollow::open_last(&self.skill, ".", FOLDER)?;
        for name in path {
            match mkdirat(&dir, name, Mode::from_raw_mode(0o755)) {
                Ok(()) | Err(Errno::EXIST) => dir = nofollow::open_last(&dir, name, FOLDER)?,
                Err(errno) => return Err(errno),
            }
        }
        Ok(dir.into())
    }
}

fn remove(path: &Path) -> io::Result<()> {
    match files::optional(path.symlink_metadata())? {
        Some(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}
