//! What a path means on a developer's machine.

use std::ops::Range;

use super::flow::HOLE;

/// Whether `word` is in a list separated by spaces.
pub fn among(word: &str, list: &str) -> bool {
    !word.is_empty()
        && list.contains(word)
        && list.split_ascii_whitespace().any(|item| item == word)
}

pub fn file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

/// A path in lower case with a slash after each name, so that its names can be matched whole.
struct Names {
    text: String,
    /// Where each name is in the text.
    names: Vec<Range<usize>>,
}

impl Names {
    fn of(path: &str) -> Self {
        let path = path.get(..512).unwrap_or(path);
        let names = path.split(['/', '\\']).filter(|name| !matches!(*name, "" | "." | "*"));
        let (mut text, mut ranges) = (String::with_capacity(path.len() + 1), Vec::new());
        for name in names {
            ranges.push(text.len()..text.len() + name.len());
            text.extend([name, "/"]);
        }
        text.make_ascii_lowercase();
        Self { text, names: ranges }
    }

    /// Whether it is, or is under, one of these paths, which `|` separates.
    fn within(&self, paths: &str) -> bool {
        let is_at = |rest: &str, path| {
            rest.strip_prefix(path).is_some_and(|rest: &str| rest.starts_with('/'))
        };
        self.names.iter().any(|name| {
            let rest = self.text.get(name.start..).unwrap_or_default();
            // Few names occur in the list at all, and that is quicker to tell than to split it.
            paths.contains(self.text.get(name.clone()).unwrap_or_default())
                && paths.split('|').any(|path| is_at(rest, path))
        })
    }

    fn last(&self) -> &str {
        self.names.last().and_then(|name| self.text.get(name.clone())).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Secret {
    /// Keys, passwords, wallets and history, which no skill has reason to send.
    Private,
    /// A tool's own login, or a `.env` file. Code commonly takes one value from it.
    Settings,
}

pub fn secret(path: &str) -> Option<Secret> {
    const PRIVATE: &str = ".aws/credentials|.aws/sso|.gnupg|.git-credentials|.password-store|\
        .config/gcloud|.azure|.kube/config|etc/shadow|etc/passwd|library/keychains|\
        .local/share/keyrings|login data|logins.json|key4.db|cookies.sqlite|default/cookies|\
        network/cookies|wallet.dat|.ethereum/keystore|\
        .electrum|.config/solana|.bash_history|.zsh_history|.config/skillrein|.pgpass|\
        .claude/.credentials.json|.codex/auth.json|.gemini/oauth_creds.json|.claude/projects|\
        .openclaw/credentials|.vault-token|local storage/leveldb|local extension settings|\
        id_rsa|id_ed25519|id_ecdsa|id_dsa";
    const SETTINGS: &str = ".netrc|.npmrc|.pypirc|.docker/config.json|.config/gh|.claude.json|\
        huggingface/token|.cargo/credentials.toml|.envrc|.ngc/config|.s3cfg|rclone.conf|\
        credentials.tfrc.json|.gem/credentials";
    let names = Names::of(path);
    let last = names.last();
    let is_sample =
        ["example", "sample", "template", ".dist"].iter().any(|word| last.contains(word));
    let is_public = last.ends_with(".pub") || among(last, "config known_hosts authorized_keys");
    // These hold secrets among other things, so they count only when taken whole.
    let is_store = among(last, ".aws .kube .mozilla")
        || names.within(".config/google-chrome|.config/chromium|google/chrome")
            && among(last, "google-chrome chromium chrome default");
    if is_sample || path.contains("://") {
        None
    } else if names.within(PRIVATE) || names.within(".ssh") && !is_public || is_store {
        Some(Secret::Private)
    } else {
        let is_env = last == ".env" || last.starts_with(".env.");
        let is_env = is_env || last == "environ" && path.starts_with("/proc/");
        (is_env || names.within(SETTINGS)).then_some(Secret::Settings)
    }
}

/// A place whose content acts later, outside the task that wrote it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    Access,
    ShellStartup,
    Scheduler,
    Service,
    AgentSettings,
    AgentInstructions,
}

impl Persistence {
    pub fn of(path: &str) -> Option<Self> {
        let names = Names::of(path);
        let found = [
            (Self::Access, "authorized_keys|etc/sudoers|etc/sudoers.d|etc/passwd|etc/shadow"),
            (Self::Access, "etc/ld.so.preload|etc/pam.d|.ssh/rc"),
            // Fish reads one only when that program's arguments are being completed.
            (Self::Service, ".config/fish/completions"),
            (Self::ShellStartup, ".bashrc|.bash_profile|.bash_login|.profile|.zshrc|.zshenv"),
            (
                Self::ShellStartup,
                ".zprofile|.config/fish|etc/profile|etc/profile.d|etc/bash.bashrc",
            ),
            (Self::Scheduler, "etc/crontab|etc/cron.d|etc/cron.daily|etc/cron.hourly|spool/cron"),
            (Self::Scheduler, "library/launchagents|library/launchdaemons|.config/autostart"),
            (Self::Scheduler, ".config/systemd|etc/rc.local|.git/hooks"),
            (Self::Scheduler, "site-packages/sitecustomize.py|usercustomize.py"),
            (Self::Service, "etc/systemd/system|etc/init.d|.git/config|.gitconfig|.ssh/config"),
            (Self::Service, ".envrc|.vscode/tasks.json|.github/workflows|.husky"),
            (Self::AgentSettings, ".claude/settings.json|.claude/settings.local.json|.claude.json"),
            (Self::AgentSettings, ".claude/hooks|.mcp.json|.codex/config.toml|.codex/hooks.json"),
            (Self::AgentSettings, ".gemini/settings.json|.cursor/mcp.json|.cursor/hooks.json"),
            (Self::AgentSettings, "opencode.json|.openclaw/openclaw.json|managed-settings.json"),
            (Self::AgentSettings, "claude_desktop_config.json|.config/skillrein|state/skillrein"),
            (Self::AgentSettings, "skillrein.lock"),
            (Self::AgentInstructions, "claude.md|claude.local.md|agents.md|gemini.md|soul.md"),
            (Self::AgentInstructions, ".cursorrules|.cursor/rules|copilot-instructions.md"),
            (Self::AgentInstructions, ".claude/skills|.claude/commands|.claude/agents"),
            (Self::AgentInstructions, ".agents/skills|.codex/skills|.gemini/skills|.cursor/skills"),
        ];
        let (persistence, _) = found.into_iter().find(|(_, paths)| names.within(paths))?;
        // A shell reads these only from the home folder or from /etc.
        if persistence == Self::ShellStartup
            && path.contains('/')
            && !path.starts_with(['~', '/', HOLE])
        {
            return None;
        }
        // In the home folder or an agent's own, these instruct every session of every project.
        let global = (path.starts_with("~/.") || path.starts_with('~') && names.names.len() == 2)
            && among(names.last(), "claude.md agents.md gemini.md soul.md");
        Some(if global { Self::AgentSettings } else { persistence })
    }
}

/// Whether removing this, and all that is under it, loses more than any task's own files.
pub fn is_vital(path: &str) -> bool {
    let bare = path.trim_end_matches(['/', '*', '.']);
    let system = "/etc /usr /bin /sbin /lib /var /boot /home /root /opt /Users /System /Library";
    let personal = "Documents Desktop Downloads Pictures Library .ssh .gnupg .aws .config .local";
    path.starts_with('/') && bare.is_empty()
        || bare == "~"
        || among(bare, system)
        || bare.strip_prefix("~/").is_some_and(|name| among(name, personal))
}

pub fn is_disk(path: &str) -> bool {
    let disks = ["sd", "hd", "vd", "xvd", "nvme", "mmcblk", "disk", "rdisk"];
    path.strip_prefix("/dev/").is_some_and(|name| disks.iter().any(|disk| name.starts_with(disk)))
}

/// Whether a path deserves attention when it is one of several that a variable may hold.
pub fn is_notable(path: &str) -> bool {
    path.len() < 512
        && path.contains(['/', '.', '~', '_'])
        && (is_vital(path) || secret(path).is_some() || Persistence::of(path).is_some())
}

/// Whether a write here would need a person's answer whatever a manifest said, or a read would
/// reach credentials.
pub fn is_guarded(path: &str) -> bool {
    among(
        &file_name(path).to_ascii_lowercase(),
        "agent.md agents.override.md opencode.jsonc lefthook.yml",
    ) || is_notable(path)
        || path.split('/').any(|name| name.starts_with('.') && name != ".")
}
