//! Following a path's symlinks one at a time, as the kernel would.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use rustix::io::Errno;

const MAX_LINKS: usize = 40;

/// Where an absolute path leads. `target_of` is asked about each name on the way.
pub fn follow(
    path: &Path,
    mut target_of: impl FnMut(&Path) -> io::Result<Option<PathBuf>>,
) -> io::Result<PathBuf> {
    let (mut at, mut rest, mut links) = (PathBuf::from("/"), path.to_owned(), 0);
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return Ok(at) };
        let mut after = components.as_path().to_owned();
        match component {
            Component::RootDir => at = PathBuf::from("/"),
            Component::ParentDir => drop(at.pop()),
            Component::Normal(name) => match target_of(&at.join(name))? {
                Some(_) if links == MAX_LINKS => return Err(Errno::LOOP.into()),
                Some(target) => (links, after) = (links + 1, target.join(after)),
                None => at.push(name),
            },
            Component::CurDir | Component::Prefix(_) => {}
        }
        rest = after;
    }
}
