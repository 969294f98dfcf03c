//! The files in the system's folders that not everyone may read. A command runs as the person, who
//! may be root, or may own a service's files under /opt.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, FileType, access};
use skillrein_core::{base::walk::Walk, model::NameList};

use super::{View, view::Layer};

/// Where a machine's owner keeps settings. The rest of the system is its distribution's.
static FOLDERS: NameList =
    NameList::new("/etc /opt /usr/etc /usr/local/etc /usr/src /home/linuxbrew/.linuxbrew/etc");
/// Installed programs' own files, of which there can be millions.
static PROGRAM_FILES: NameList = NameList::new(
    "lib lib64 libexec include share pkgs node_modules site-packages hostedtoolcache alternatives linux-*",
);

/// The topmost paths that we can read and others cannot.
pub fn private_system_files() -> Vec<PathBuf> {
    FOLDERS.patterns().flat_map(|folder| private_in(Path::new(folder))).collect()
}

fn private_in(root: &Path) -> Vec<PathBuf> {
    let (mut walk, mut found) = (Walk::new(root), Vec::new());
    while let Some(entry) = walk.next() {
        let Some(entry) = entry.ok().filter(|entry| entry.kind != FileType::Symlink) else {
            continue;
        };
        let (path, is_folder) = (root.join(&entry.path), entry.kind.is_dir());
        let for_everyone = if is_folder { 0o005 } else { 0o004 };
        if entry.stat().is_ok_and(|stat| stat.st_mode & for_everyone != for_everyone) {
            walk.skip_contents();
            let wanted = if is_folder { Access::EXEC_OK } else { Access::READ_OK };
            let has_contents = is_folder || path.metadata().is_ok_and(|meta| meta.size() > 0);
            found.extend((has_contents && access(&path, wanted).is_ok()).then_some(path));
        } else if PROGRAM_FILES.has(&entry.name().to_string_lossy()) {
            walk.skip_contents();
        }
    }
    found
}

impl View {
    /// A grant that names one still shows it.
    pub fn withhold(&mut self, paths: &[PathBuf]) {
        paths.iter().for_each(|path| self.put(path, Layer::Veil));
    }
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::PermissionsExt};

    use super::*;

    #[test]
    fn only_what_others_cannot_read_is_private() {
        let root = tempfile::tempdir().unwrap();
        let at = |path: &str| root.path().join(path);
        for (folder, mode) in [("app", 0o755), ("keys", 0o711)] {
            fs::create_dir(at(folder)).unwrap();
            fs::set_permissions(at(folder), fs::Permissions::from_mode(mode)).unwrap();
        }
        for (file, mode) in [("app/open", 0o644), ("app/own", 0o640), ("keys/a", 0o600)] {
            fs::write(at(file), "text").unwrap();
            fs::set_permissions(at(file), fs::Permissions::from_mode(mode)).unwrap();
        }
        let mut found = private_in(root.path());
        found.sort();
        assert_eq!(found, [at("app/own"), at("keys")]);
    }
}
