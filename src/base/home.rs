//! Where skillrein keeps its configuration and state.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use super::{Context, Error, Result};

/// All three paths are absolute, with symlinks resolved as far as they exist.
#[derive(Clone, Debug)]
pub struct Home {
    /// The person's home folder.
    pub user: PathBuf,
    /// Keys, the trust root, the policy and settings.
    pub config: PathBuf,
    /// The ledger, logs and old bytes.
    pub state: PathBuf,
}

impl Home {
    pub fn from_env() -> Result<Self> {
        let var = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let user = env::home_dir().filter(|home| home.is_absolute()).ok_or_else(|| {
            Error::input("cannot tell where your home folder is")
                .help("set HOME to an absolute path")
        })?;
        // The XDG specification has relative paths ignored.
        let xdg = |name, default| {
            let base = var(name).filter(|path| path.is_absolute());
            base.unwrap_or_else(|| user.join(default)).join("skillrein")
        };
        let (config, state) =
            (xdg("XDG_CONFIG_HOME", ".config"), xdg("XDG_STATE_HOME", ".local/state"));
        let home = Self { user: resolve(&user), config: resolve(&config), state: resolve(&state) };
        match var("SKILLREIN_HOME") {
            Some(root) => home.moved_to(&root),
            None => Ok(home),
        }
    }

    /// With configuration and state both under `root`.
    pub fn moved_to(self, root: &Path) -> Result<Self> {
        let root = path::absolute(root).at("resolve", root)?;
        Ok(Self {
            config: resolve(&root.join("config")),
            state: resolve(&root.join("state")),
            ..self
        })
    }

    /// A path as a person would write it: `~/…` when it is under their home folder.
    pub fn abbreviate(&self, path: &Path) -> String {
        match path.strip_prefix(&self.user) {
            Ok(rest) if self.user.parent().is_some() => format!("~/{}", rest.display()),
            _ => path.display().to_string(),
        }
    }
}

/// Resolves the symlinks in the part of an absolute path that exists.
pub fn resolve(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}
