//! The login, settings and history of an agent that runs in the sandbox. It starts from the person's
//! own, and its changes stay apart: a setting can make it run anything when it is next used unconfined.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{files, home::resolve, stamp::Stamp, walk::Walk},
    model::{Hash, secret_file::SecretFormat},
};

use super::{Environment, Sight, View, view::Layer};

/// Each variable with its default under the home folder.
const BASES: [(&str, &str); 3] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_STATE_HOME", ".local/state"),
];

/// Where an agent of this name may keep its files.
pub fn agent_folders(name: &str, home: &Path, environment: &Environment) -> Vec<PathBuf> {
    let in_base = |(variable, default)| {
        environment.paths(variable).next().unwrap_or_else(|| home.join(default)).join(name)
    };
    BASES.map(in_base).into_iter().chain([home.join(format!(".{name}"))]).collect()
}

impl View {
    /// Gives the agent the folders and files that are named after it, which start empty unless it
    /// `sees_persons`. What it writes there is `kept` in that folder, which no other sandbox may be using.
    pub fn add_agent_settings(
        &mut self,
        name: &str,
        environment: &Environment,
        kept: &Path,
        sees_persons: bool,
    ) {
        let (home, hidden) = (self.home.user.clone(), format!(".{name}"));
        for folder in agent_folders(name, &home, environment) {
            let real = self.route(&folder).unwrap_or_else(|| resolve(&folder));
            if self.may_be_agents(&real) {
                let dir = kept.join(format!("{:.16}", Hash::of(real.as_os_str().as_bytes())));
                drop_outdated(&dir, &real);
                // No skill can be left there for a later session. Admitted ones are shown over this.
                let _ = fs::create_dir_all(dir.join("skills"));
                self.shut(&real.join("skills"));
                self.put(&real, Layer::Private { dir, over_host: sees_persons });
            }
        }
        let is_named = |path: &PathBuf| {
            let rest = path.file_name().and_then(|name| name.to_str()?.strip_prefix(&hidden));
            rest.is_some_and(|rest| rest.starts_with('.'))
                && path.is_file()
                && SecretFormat::of(path).is_none()
        };
        for file in files::children(&home).into_iter().filter(is_named) {
            if sees_persons
                && self.route(&file).is_some_and(|real| self.sight(&real) != Sight::Withheld)
            {
                self.show(&file);
            }
        }
    }

    /// A program called `ssh` or `local` gets no more for its name, and none gets a private copy of
    /// the workspace.
    fn may_be_agents(&self, folder: &Path) -> bool {
        let holds_more = |(at, layer): (&PathBuf, &Layer)| {
            at.starts_with(folder)
                && matches!(layer, Layer::Veil | Layer::Hidden | Layer::Live | Layer::Empty)
        };
        self.sight(folder) != Sight::Withheld
            && !BASES.iter().any(|(_, base)| self.home.user.join(base).starts_with(folder))
            && !folder.is_file()
            && !self.layers.iter().any(holds_more)
    }
}

/// Lets what the person has changed since, as by signing in again, show through the `kept` changes.
fn drop_outdated(kept: &Path, real: &Path) {
    for entry in Walk::new(kept).flatten().filter(|entry| !entry.kind.is_dir()) {
        let changed = |folder: &Path| Stamp::at(&folder.join(&entry.path)).map(|it| it.ctime);
        if changed(real) > entry.stat().ok().map(|stat| Stamp::of(&stat).ctime) {
            let _ = fs::remove_file(kept.join(&entry.path));
        }
    }
}
