//! Finding the writes that a running command has made and that are not judged yet.

use std::path::PathBuf;

use rustix::fs::FileType;
use skillrein_core::{
    audit::disk,
    base::{nofollow::open_to_read, stamp::Stamp},
};

use super::{Claims, claims};
use crate::{
    Area,
    area::{join, names_in},
    writers::is_open_for_writing,
};

impl Area {
    /// What seems to be pending, or is open for writing, and is not `claimed`.
    pub fn unclaimed(&self, claimed: &Claims) -> Claims {
        let (mut found, mut folders) = (Claims::default(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            // One that cannot be listed has just gone, or is shut to the commands as well.
            for name in names_in(&join(&self.upper, &folder)).unwrap_or_default() {
                let (path, upper) = (folder.join(&name), self.upper.join(&folder).join(&name));
                let Ok(Some(stat)) = disk::stat(&upper) else { continue };
                let (stamp, shown) = (Stamp::of(&stat), self.settled.shown(&path));
                let is_pending = match disk::kind(&stat) {
                    FileType::Directory => {
                        folders.push(path);
                        continue;
                    }
                    FileType::CharacterDevice if self.erased.contains(&path) => false,
                    FileType::CharacterDevice => shown.is_none_or(|shown| shown.node.is_some()),
                    _ if self.settled.is_unchanged(&path, stamp) => false,
                    FileType::RegularFile
                        if shown.is_some_and(|shown| shown.mtime == Some(stamp.mtime)) =>
                    {
                        open_to_read(&upper).is_ok_and(|file| is_open_for_writing(&file))
                    }
                    _ => shown.is_none_or(|shown| shown.mtime != Some(stamp.mtime)),
                };
                if is_pending && !claimed.covers(&path) {
                    found.add(claims::TREE, &path);
                }
            }
        }
        found
    }

    /// Whether something seems to be pending at or under one of these absolute paths. The workspace
    /// as a whole does not count.
    pub fn has_writes_in(&self, paths: &[PathBuf]) -> bool {
        let mut named = Claims::default();
        let inside = paths.iter().filter_map(|path| path.strip_prefix(&self.target).ok());
        inside
            .filter(|path| !path.as_os_str().is_empty())
            .for_each(|path| named.add(claims::TREE, path));
        self.unclaimed(&Claims::default()).overlaps(&named)
    }
}
