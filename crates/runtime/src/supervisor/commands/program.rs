//! What a capability calls a program: its bare name if that is what PATH finds, and otherwise its
//! whole path, so that `./git` cannot pass for `git`.

use std::{
    env,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use rustix::fs::{Access, access};
use skillrein_core::base::home::resolve;

use crate::Bootstrap;

pub fn in_sandbox(spelled: &OsStr, boot: &Bootstrap) -> String {
    if spelled.as_encoded_bytes().contains(&b'/') {
        name_of(spelled, boot, |_| false)
    } else {
        spelled.display().to_string()
    }
}

/// Any command can create a program in the workspace, so one there never gets a bare name.
pub fn on_host(spelled: &OsStr, boot: &Bootstrap) -> String {
    let root = &boot.workspace.root;
    name_of(spelled, boot, |path| path.starts_with(root) || resolve(path).starts_with(root))
}

fn name_of(spelled: &OsStr, boot: &Bootstrap, needs_path: impl Fn(&Path) -> bool) -> String {
    let name = Path::new(spelled).file_name().unwrap_or_default();
    let is_runnable = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let search = env::var_os("PATH").unwrap_or_default();
    let on_path =
        env::split_paths(&search).map(|dir| boot.cwd.join(dir).join(name)).find(is_runnable);
    let meant = if spelled == name { on_path.clone() } else { Some(boot.cwd.join(spelled)) };
    match meant {
        Some(path)
            if on_path.as_deref().map(resolve) != Some(resolve(&path)) || needs_path(&path) =>
        {
            PathBuf::from_iter(path.components()).display().to_string()
        }
        _ => name.display().to_string(),
    }
}
