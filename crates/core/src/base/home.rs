//! Where skillrein keeps its configuration and state.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    Context, Error, Result, files,
    format::{self, Format, Stored},
};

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

/// The version of all in the state folder that has none of its own: where things are, the lists
/// of sessions and commits, the slots of old bytes, and the stored copies of skills.
#[derive(Default, Serialize, Deserialize)]
struct Layout {
    format: Format<Self>,
}

impl Stored for Layout {
    const NAME: &str = "state folder";
}

impl Home {
    const LAYOUT: &str = "layout.json";

    pub fn from_env() -> Result<Self> {
        Self::open(None)
    }

    /// With a `root`, configuration and state are both under it, whatever the environment says.
    pub fn open(root: Option<PathBuf>) -> Result<Self> {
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
        let (config, state) = match root.or_else(|| var("SKILLREIN_HOME")) {
            Some(root) => {
                let root = path::absolute(&root).at("resolve", &root)?;
                (root.join("config"), root.join("state"))
            }
            None => (xdg("XDG_CONFIG_HOME", ".config"), xdg("XDG_STATE_HOME", ".local/state")),
        };
        let layout = state.join(Self::LAYOUT);
        // A folder that cannot be entered is reported by whatever needs it.
        // It holds nothing but the version, and each file that matters has its own.
        match layout.exists().then(|| format::load_json::<Layout>(&layout)) {
            Some(Err(error)) if error.is_newer => return Err(error),
            Some(Err(_)) => drop(files::save_json(&layout, &Layout::default())),
            _ => {}
        }
        Ok(Self { user: resolve(&user), config: resolve(&config), state: resolve(&state) })
    }

    /// Makes the state folder, marked with its version. An unmarked one is of the first.
    pub fn prepare_state(&self) -> Result<()> {
        let layout = self.state.join(Self::LAYOUT);
        if layout.exists() {
            return Ok(());
        }
        files::private_dir(&self.state)?;
        files::save_json(&layout, &Layout::default())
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
    // Finding out that it is missing takes one system call this way, and not one for each name.
    let real = path.exists().then(|| path.canonicalize().ok()).flatten();
    real.unwrap_or_else(|| match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => resolve(parent).join(name),
        _ => path.to_owned(),
    })
}

/// Whether a toolchain's path leads out of the workspace by a link there, which anyone may have left.
/// A link to a virtual environment or to `node_modules` does not count, since projects share those.
pub fn escapes_by_link(path: &Path, workspace: &Path) -> bool {
    let is_workspaces_link =
        |up: &Path| up.is_symlink() && resolve(files::parent(up)).starts_with(workspace);
    path.exists() && path.ancestors().any(is_workspaces_link) && {
        let real = resolve(path);
        let is_packages =
            |up: &Path| up.ends_with("node_modules") || up.join("pyvenv.cfg").exists();
        !real.starts_with(workspace) && !real.ancestors().take(2).any(is_packages)
    }
}
