//! What a skill's write may do later, where the gate cannot tell that from the file's name.

use std::{
    collections::HashSet,
    env,
    path::{Path, PathBuf},
};

use serde_json::Value;
use skillrein_core::{
    base::{files, home::resolve},
    gate::{Call, Guard, Target},
    model::{Effect, Kind, Node, secret_file::SecretFormat},
};

use super::{Session, read_text, scripts};

/// One of these is at the top of each Python environment.
const ENVIRONMENT_MARKS: [&str; 2] = ["pyvenv.cfg", "conda-meta"];
const CRATE_MARK: &str = "Cargo.toml";
/// The scripts that npm runs by itself during an install.
const INSTALL_SCRIPTS: [&str; 8] = [
    "preinstall",
    "install",
    "postinstall",
    "prepublish",
    "preprepare",
    "prepare",
    "postprepare",
    "dependencies",
];

/// The review suggests these for the scripts that a model writes.
const SCRIPT_GRANTS: [&str; 2] = ["fs.write.rev(*.js)", "fs.write.rev(*.py)"];
/// What Node and bundlers try for an import that names no extension.
pub(super) const MODULES: [&str; 8] = ["js", "json", "node", "cjs", "mjs", "jsx", "ts", "tsx"];

pub struct RunsLater<'a> {
    session: &'a Session<'a>,
    /// The workspace's folders that are on the person's PATH.
    on_path: Vec<PathBuf>,
    /// The folders that this transaction makes environments.
    new_environments: HashSet<PathBuf>,
    /// And those that it makes crates.
    new_crates: HashSet<PathBuf>,
}

impl<'a> RunsLater<'a> {
    pub fn new(session: &'a Session<'a>, effects: &[Effect]) -> Self {
        let boot = session.boot;
        let (workspace, search) = (&boot.workspace, env::var_os("PATH").unwrap_or_default());
        let on_path = env::split_paths(&search).map(|dir| boot.cwd.join(dir));
        let folders_given = |marks: &[&str]| {
            let paths = effects.iter().map(|effect| &effect.path);
            paths
                .filter(|path| marks.iter().any(|mark| path.ends_with(mark)))
                .map(|mark| files::parent(&workspace.absolute(mark)).to_owned())
                .collect()
        };
        Self {
            session,
            on_path: on_path
                .filter(|dir| dir.starts_with(&workspace.root))
                .map(|dir| resolve(&dir))
                .collect(),
            new_environments: folders_given(&ENVIRONMENT_MARKS),
            new_crates: folders_given(&[CRATE_MARK]),
        }
    }

    /// `staged` is the new file, if the effect has one.
    pub fn guard(&self, path: &Path, effect: &Effect, staged: Option<&Path>) -> Guard {
        let (folder, places) = (files::parent(path), &self.session.boot.setup.places);
        let is_program = match &effect.after {
            Some(Node::File { mode, .. }) => mode.bits() & 0o111 != 0,
            node => matches!(node, Some(Node::Symlink { .. })),
        };
        let is_file = effect.after.as_ref().is_some_and(|node| !node.is_dir());
        match staged {
            // The link's name is all that marks what it leads to, except among packages, which are
            // not searched.
            _ if matches!(effect.before, Some(Node::Symlink { .. }))
                && !is_installed(&effect.path)
                && SecretFormat::of(&effect.path).is_some() =>
            {
                Guard::SecretFile
            }
            _ if is_file
                && folder.ends_with("bin")
                && self.is_environment(files::parent(folder)) =>
            {
                places.guard_for_program(&path.file_name().unwrap_or_default().to_string_lossy())
            }
            _ if is_program
                && !folder.ends_with("node_modules/.bin")
                && self.on_path.iter().any(|dir| dir == folder) =>
            {
                Guard::Protected
            }
            Some(new) if path.ends_with("package.json") && adds_install_script(path, new) => {
                Guard::Protected
            }
            _ if is_file && is_entry_points(path) && staged.is_none_or(registers_plugin) => {
                if is_installed(path) {
                    Guard::Install
                } else {
                    Guard::Protected
                }
            }
            _ if is_file && path.ends_with("build.rs") && self.is_crate(folder) => Guard::Protected,
            _ if is_file && self.poses_as_script(path, effect) => Guard::Protected,
            _ if is_file && effect.before.is_none() && hides_module(path) => Guard::Code,
            _ => Guard::None,
        }
    }

    /// Whether only one of the `SCRIPT_GRANTS` covers a new file that is no mere script.
    fn poses_as_script(&self, path: &Path, effect: &Effect) -> bool {
        let call = Call::new(Kind::FsWriteRev, Target::Path(path.to_owned()));
        let mut grants =
            self.session.gate.table().granted().filter(|it| it.grants(&call)).peekable();
        effect.before.is_none()
            && grants.peek().is_some()
            && grants.all(|grant| SCRIPT_GRANTS.contains(&grant.capability.to_string().as_str()))
            && (effect.path.iter().count() > 1
                || matches!(effect.after, Some(Node::Symlink { .. }))
                || !scripts::runs_only_when_named(self.session, &effect.path))
    }

    fn is_crate(&self, folder: &Path) -> bool {
        !is_installed(folder)
            && (self.new_crates.contains(folder) || folder.join(CRATE_MARK).exists())
    }

    fn is_environment(&self, folder: &Path) -> bool {
        self.new_environments.contains(folder)
            || ENVIRONMENT_MARKS.iter().any(|mark| folder.join(mark).exists())
    }
}

pub(super) fn is_installed(path: &Path) -> bool {
    path.iter().any(|name| name == "node_modules" || name == "site-packages")
}

/// For `require("./util")`, Node and bundlers run a file named `util` before they try `util.js`.
fn hides_module(path: &Path) -> bool {
    path.extension().is_none() && MODULES.iter().any(|kind| path.with_extension(kind).exists())
}

/// Python finds this metadata in any folder on its path, such as the one that it is started in.
fn is_entry_points(path: &Path) -> bool {
    let folder = files::parent(path).to_string_lossy().to_ascii_lowercase();
    path.ends_with("entry_points.txt")
        && (folder.ends_with("egg-info") || folder.ends_with("dist-info"))
}

/// Pytest and other tools load the entry points of their groups whenever they start.
fn registers_plugin(entry_points: &Path) -> bool {
    read_text(entry_points).is_none_or(|text| {
        let groups = text.replace("[console_scripts]", "").replace("[gui_scripts]", "");
        // Python ends a line at a form feed too.
        groups
            .split(|c: char| c.is_control() || !c.is_ascii())
            .any(|line| line.trim().starts_with('['))
    })
}

fn adds_install_script(real: &Path, new: &Path) -> bool {
    if is_installed(real) {
        return false;
    }
    let parse =
        |text: String| serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')).ok();
    // A package manager may read what we cannot.
    let Some(new) = read_text(new).and_then(parse) else { return true };
    let old = read_text(real).and_then(parse).unwrap_or_default();
    INSTALL_SCRIPTS.iter().any(|name| {
        let [old, new] = [&old, &new]
            .map(|package| package.get("scripts").and_then(|scripts| scripts.get(name)));
        new.is_some() && new != old
    })
}
