//! Protected paths: files that something outside the sandbox will later run or obey. These are the
//! ones that can be told by name. A session adds those that it finds on its machine.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use super::Places;

/// At any depth, in any case of letters, with everything under them. Installed packages are exempt:
/// they often ship these, and nobody opens one as a project.
const IN_PROJECTS: &str = ".github/copilot-instructions.md .github/instructions .github/hooks .github/skills \
    .envrc .vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json .zed .devcontainer \
    .devcontainer.json .idea/workspace.xml .idea/runConfigurations .exrc .nvim.lua .dir-locals.el \
    .husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml .skillrein skillrein.lock";
/// Under the home folder unless absolute. The system's count since the person may be root.
const TREES: &str = ".bashrc .bash_profile .bash_login .bash_logout .profile .zshrc .zshenv .zprofile .zlogin \
    .gitconfig .ssh .gnupg .npmrc .cargo/config.toml .local/bin .vimrc .config/git .config/fish .config/nvim \
    .config/systemd .config/autostart .config/environment.d /etc /usr /boot /var/spool";

impl Places {
    /// `path` is absolute, with no `.`, `..` or link in it.
    pub fn is_protected(&self, path: &Path) -> bool {
        let in_home = path.strip_prefix(&self.home).ok();
        // A workspace may itself lie in one of the trees, as /usr/src/app does.
        let holds = |tree: &Path| {
            (is_under(path, tree) || in_home.is_some_and(|inside| is_under(inside, tree)))
                && !self.workspace.starts_with(self.home.join(tree))
        };
        self.has_protected_name(path, false) || self.protected_trees().any(holds)
    }

    /// The workspace's or the home folder's hidden folder of skills that `path` lies in, is, or leads to.
    pub fn skill_folder_at(&self, path: &Path) -> Option<PathBuf> {
        [&self.workspace, &self.home].into_iter().find_map(|top| {
            let inside = path.strip_prefix(top).ok().filter(|it| !it.as_os_str().is_empty())?;
            let mut hidden = self.agents.skill_folders.iter().filter(|it| it.starts_with('.'));
            let folder =
                hidden.find(|it| inside.starts_with(it) || Path::new(it).starts_with(inside));
            folder.map(|it| top.join(it))
        })
    }

    /// Each is under the home folder unless absolute.
    pub fn protected_trees(&self) -> impl Iterator<Item = &'static Path> {
        static SPLIT: LazyLock<Vec<&str>> = LazyLock::new(|| TREES.split_whitespace().collect());
        SPLIT.iter().chain(&self.agents.home_settings).map(|tree| Path::new(*tree))
    }

    /// Agents keep worktrees among their settings. Names count afresh in each.
    pub(super) fn leads_to_worktrees(&self, names: &[&OsStr]) -> bool {
        let agent = names.first().and_then(|name| name.to_str()?.strip_prefix('.'));
        agent.is_some_and(|name| self.agents.programs.contains(&name))
            && names.get(1).is_some_and(|name| *name == "worktrees")
    }

    /// A link also counts where it stands in for a folder above a protected name.
    pub fn has_protected_name(&self, path: &Path, is_link: bool) -> bool {
        static SPLIT: LazyLock<Vec<Vec<&str>>> = LazyLock::new(|| {
            IN_PROJECTS.split_whitespace().map(|pattern| pattern.split('/').collect()).collect()
        });
        // From the top of the project, so that a workspace inside `.github` is no way round.
        let names = Vec::from_iter(path.strip_prefix(&self.project).unwrap_or(path));
        let in_workspace = path.strip_prefix(&self.workspace).unwrap_or(path);
        let is_installed =
            in_workspace.iter().any(|name| name == "node_modules" || name == "site-packages");
        let begins_with = |rest: &[&OsStr], pattern: &[&str]| {
            (is_link || rest.len() >= pattern.len())
                && rest.iter().zip(pattern).all(|(name, part)| name.eq_ignore_ascii_case(part))
        };
        // Every pattern's first name has a dot, which most folders' names lack.
        let is_dotted = |name: &&OsStr| name.as_encoded_bytes().contains(&b'.');
        let is_worktrees =
            |rest: &[&OsStr]| self.leads_to_worktrees(rest) && (!is_link || rest.len() > 3);
        let tails = (0..names.len()).filter_map(|start| names.get(start..));
        tails.filter(|rest| rest.first().is_some_and(is_dotted)).any(|rest| {
            !is_worktrees(rest)
                && self.agents.settings.iter().any(|name| begins_with(rest, &[name]))
                || !is_installed && SPLIT.iter().any(|pattern| begins_with(rest, pattern))
        })
    }
}

/// For paths with no `.` and no doubled slash. Bytes first, since every write is compared with every
/// tree, and few are near any.
pub fn is_under(path: &Path, tree: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(tree.as_os_str().as_encoded_bytes())
        && path.starts_with(tree)
}
