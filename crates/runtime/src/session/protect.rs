//! Protected paths: files that something outside the sandbox will later run or obey.
//! Git's own are in `git`.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use skillrein_core::{
    audit::Snapshot,
    base::home::resolve,
    model::{Effect, Node},
};

use super::{Bootstrap, git};

/// At any depth, in any case of letters, with everything under them.
const FOR_AGENTS: &str = ".claude .claude-plugin .claude.json .codex .gemini .agents .opencode .cursor \
    .openclaw .windsurf .clinerules .cursorrules .windsurfrules opencode.json opencode.jsonc .mcp.json \
    AGENTS.md AGENTS.override.md AGENT.md CLAUDE.md CLAUDE.local.md GEMINI.md";
/// The same, except in installed packages: they often ship these, and nobody opens one as a project.
const FOR_PROJECTS: &str = ".github/copilot-instructions.md .github/instructions .github/hooks .github/skills \
    .envrc .vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json .zed .devcontainer \
    .devcontainer.json .idea/workspace.xml .idea/runConfigurations .exrc .nvim.lua .dir-locals.el \
    .husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml .skillrein skillrein.lock";
/// Under the home folder.
const IN_HOME: &str = ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin \
    .gitconfig .ssh .gnupg .npmrc .cargo/config.toml .local/bin .vimrc .config/git .config/fish .config/nvim \
    .config/systemd .config/autostart .config/environment.d .config/opencode";
/// What a harness runs by name, unconfined. They count in a folder of the workspace that is on PATH.
const ON_PATH: &str = "bash sh zsh env git rg node npx uvx claude codex gemini opencode skillrein";
/// These have no wildcard grant either, should the person be root.
const IN_SYSTEM: &str = "/etc /usr /boot /var/spool";

pub struct Protected {
    root: PathBuf,
    for_agents: Vec<Vec<&'static str>>,
    for_projects: Vec<Vec<&'static str>>,
    /// Absolute, with everything under them.
    trees: Vec<PathBuf>,
}

impl Protected {
    fn by_name(root: &Path) -> Self {
        let split = |list: &'static str| {
            list.split_whitespace().map(|it| it.split('/').collect()).collect()
        };
        let (for_agents, for_projects) = (split(FOR_AGENTS), split(FOR_PROJECTS));
        Self { root: root.to_owned(), for_agents, for_projects, trees: Vec::new() }
    }

    pub fn new(boot: &Bootstrap, baseline: &Snapshot) -> Self {
        let (home, root) = (&boot.home, &boot.workspace.root);
        let mut it = Self::by_name(root);
        let outside = IN_HOME
            .split_whitespace()
            .chain(IN_SYSTEM.split_whitespace())
            .map(|path| home.user.join(path));
        let on_path = boot.environment.paths("PATH").filter(|dir| !resolve(dir).starts_with(root));
        // A workspace may itself lie in one of these, as /usr/src/app does.
        let mut trees =
            Vec::from_iter(outside.chain(on_path).filter(|tree| !root.starts_with(resolve(tree))));
        let search = env::var_os("PATH").unwrap_or_default();
        let inside = env::split_paths(&search)
            .map(|dir| boot.cwd.join(dir))
            .filter(|dir| resolve(dir).starts_with(root));
        trees.extend(
            inside.flat_map(|dir| ON_PATH.split_whitespace().map(move |name| dir.join(name))),
        );
        trees.extend([home.config.clone(), home.state.clone()]);
        trees.extend(
            boot.policy_files
                .iter()
                .cloned()
                .chain(env::current_exe())
                .chain(git::configured_paths(root, &home.user)),
        );
        // A protected name is often a link, as CLAUDE.md to docs/agents.md or a hook to a script.
        let links = baseline
            .symlinks()
            .into_iter()
            .filter(|link| it.is_named(link, true) || git::is_hook(link));
        trees.extend(links.map(|link| follow(&root.join(link))));
        it.trees = trees
            .iter()
            .flat_map(|tree| [resolve(tree), tree.clone()])
            .map(|tree| tree.components().collect())
            .collect();
        it
    }

    pub fn covers(&self, path: &Path, effect: &Effect) -> bool {
        let is_link = matches!(effect.after, Some(Node::Symlink { .. }));
        let inside = path.strip_prefix(&self.root).ok();
        // A link can stand in for a folder above a protected path. Outside the workspace it
        // could also redirect a later session's grant.
        self.is_named(inside.unwrap_or(path), is_link)
            || is_link && inside.is_none()
            || self
                .trees
                .iter()
                .any(|tree| is_under(path, tree) || is_link && tree.starts_with(path))
    }

    fn is_named(&self, path: &Path, is_link: bool) -> bool {
        let names = Vec::from_iter(path.iter());
        let installed =
            names.iter().any(|name| *name == "node_modules" || *name == "site-packages");
        let for_projects = self.for_projects.iter().filter(|_| !installed);
        // All the patterns start with a dot or have an extension, which most names lack.
        names.iter().enumerate().filter(|(_, name)| name.as_encoded_bytes().contains(&b'.')).any(
            |(start, _)| {
                let rest = names.get(start..).unwrap_or_default();
                self.for_agents.iter().chain(for_projects.clone()).any(|pattern| {
                    (is_link || rest.len() >= pattern.len())
                        && rest
                            .iter()
                            .zip(pattern)
                            .all(|(name, part)| name.eq_ignore_ascii_case(part))
                })
            },
        )
    }
}

/// The part of `covers` that needs no file system, for a tidy path on another machine.
pub fn is_protected(path: &Path, workspace: &Path, home: &Path) -> bool {
    static NAMES: LazyLock<Protected> = LazyLock::new(|| Protected::by_name(Path::new("/")));
    static TREES: LazyLock<Vec<&str>> =
        LazyLock::new(|| IN_HOME.split_whitespace().chain(IN_SYSTEM.split_whitespace()).collect());
    let is_in_tree = || {
        let in_home = path.strip_prefix(home).ok();
        TREES.iter().map(Path::new).any(|tree| {
            (is_under(path, tree) || in_home.is_some_and(|path| is_under(path, tree)))
                && !workspace.starts_with(home.join(tree))
        })
    };
    NAMES.is_named(path.strip_prefix(workspace).unwrap_or(path), false)
        || git::dir_of(path, None).is_some()
        || is_in_tree()
}

/// For paths with no `.` and no doubled slash. Bytes first, since every write is compared with every
/// tree, and few are near any.
fn is_under(path: &Path, tree: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(tree.as_os_str().as_encoded_bytes())
        && path.starts_with(tree)
}

/// Where a link leads, also when nothing is there yet.
fn follow(link: &Path) -> PathBuf {
    let target = link.with_file_name(link.read_link().unwrap_or_default());
    link.canonicalize().unwrap_or_else(|_| resolve(&target))
}
