//! The variables that a command may see.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
    process::Command,
};

use skillrein_core::model::{
    NameList, Profile, secret_file::is_plain_value, secrets::is_credential,
};

use super::package_settings::{without_logins, without_secret_options};

/// These point at things that the sandbox does not have, or that it sets itself.
const OUTSIDE: [&str; 18] = [
    "SKILLREIN_HOME",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "XDG_RUNTIME_DIR",
    "XDG_CACHE_HOME",
    "DOCKER_HOST",
    "TMUX",
    "TMPDIR",
    "TMP",
    "TEMP",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "FTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "GIT_SSL_CERT",
    "GIT_SSL_KEY",
];
/// All that `enclaved` passes on, with `LC_*` and the toolchains' own.
const BASIC: [&str; 13] = [
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "PWD",
    "LANG",
    "LANGUAGE",
    "TZ",
    "TERM",
    "COLORTERM",
    "NO_COLOR",
    "CI",
];

/// What says how to build and where packages come from. Credentials among them are still withheld.
static TOOLCHAINS: NameList = NameList::new(
    "PYTHON* PIP_* UV_* POETRY_* CONDA_* PYENV_* NODE_* NPM_CONFIG_* npm_config_* YARN_* PNPM_* COREPACK_* NVM_* BUN_* \
    DENO_* CARGO_* RUST* GOPATH GOPROXY GOFLAGS GOPRIVATE GONO* GOSUMDB GOTOOLCHAIN GOOS GOARCH CGO_* JAVA_* JDK_* \
    MAVEN_* GRADLE_* CLASSPATH GEM_* RUBY* PERL* DOTNET_* CC CXX AR CFLAGS CXXFLAGS CPPFLAGS LDFLAGS MAKEFLAGS CPATH \
    CMAKE_* LD_LIBRARY_PATH LIBRARY_PATH PKG_CONFIG_* MANPATH XDG_* NIX_* ASDF_* MISE_* PLAYWRIGHT_* GIT_AUTHOR_* \
    GIT_COMMITTER_* GIT_CONFIG_* GIT_EDITOR GIT_PAGER EDITOR VISUAL PAGER TERM_* TERMINFO* CLICOLOR* \
    PYTEST_* DJANGO_SETTINGS_MODULE FLASK_APP BUNDLE_GEMFILE BUNDLE_PATH BUNDLE_WITH* GOBIN GOEXPERIMENT GODEBUG \
    GOMEMLIMIT LESS EMAIL CONDARC SOURCE_DATE_EPOCH PREFIX DESTDIR",
);

#[derive(Clone, Debug, Default)]
pub struct Environment {
    kept: BTreeMap<OsString, OsString>,
    /// The names of what was held back as a possible credential.
    withheld: Vec<String>,
    /// Those of the rest that were held back, since a skill is active.
    unapproved: Vec<String>,
}

impl Environment {
    /// These variables, less what looks like a credential and is not approved by name.
    pub fn filter(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        profile: Profile,
        is_approved: impl Fn(&str) -> bool,
    ) -> Self {
        let mut filtered = Self::default();
        for (name, value) in variables {
            let text = name.to_string_lossy();
            let written = value.to_string_lossy();
            // With no registry at all, packages would come from the public one.
            let harmless = Some(without_credentials(&text, &written))
                .filter(|_| TOOLCHAINS.has(&text) && !text.starts_with("GIT_"));
            let suspect = is_credential(&text, &written)
                || harmless.as_ref().is_some_and(|harmless| *harmless != written)
                || profile == Profile::Enclaved && !is_basic(&text);
            if OUTSIDE.contains(&&*text.to_ascii_uppercase()) {
                continue;
            } else if suspect && !is_approved(&text) {
                // Git fails if one of its numbered settings is missing.
                let rest = text.starts_with("GIT_CONFIG_VALUE_").then(String::new);
                let rest = rest.or(harmless.filter(|harmless| !is_credential(&text, harmless)));
                if let Some(rest) = rest.filter(|_| profile == Profile::Open) {
                    filtered.kept.insert(name.clone(), rest.into());
                }
                filtered.withheld.push(text.into_owned());
            } else {
                filtered.kept.insert(name, value);
            }
        }
        filtered
    }

    /// For any command while a skill is active, since its text can have the model use a variable. Of
    /// the person's variables it keeps those that toolchains need, and those that can hold no secret.
    pub fn keep_for_skill(&mut self, is_approved: impl Fn(&str) -> bool) {
        self.kept.retain(|name, value| {
            let (name, text) = (name.to_string_lossy(), value.to_string_lossy());
            let is_path = env::split_paths(value).all(|path| path.is_absolute() && path.exists());
            let is_kept = is_basic(&name)
                || TOOLCHAINS.has(&name)
                || is_path
                || is_plain_value(&name, &text)
                || is_approved(&name);
            self.unapproved.extend((!is_kept).then(|| name.into_owned()));
            is_kept
        });
    }

    /// An agent or a shell may have loaded a secret file into its environment.
    pub fn withhold_values(
        &mut self,
        is_secret: impl Fn(&str) -> bool,
        is_approved: impl Fn(&str) -> bool,
    ) {
        self.kept.retain(|name, value| {
            let name = name.to_string_lossy().into_owned();
            let is_kept =
                is_basic(&name) || !is_secret(&value.to_string_lossy()) || is_approved(&name);
            self.withheld.extend((!is_kept).then_some(name));
            is_kept
        });
    }

    /// Comes after the person's own settings, and so outranks them.
    pub fn add_git_setting(&mut self, key: &str, value: impl Into<OsString>) {
        const COUNT: &str = "GIT_CONFIG_COUNT";
        let count = self.kept.get(OsStr::new(COUNT)).and_then(|count| count.to_str()?.parse().ok());
        let count: usize = count.unwrap_or(0);
        self.set(&format!("GIT_CONFIG_KEY_{count}"), key);
        self.set(&format!("GIT_CONFIG_VALUE_{count}"), value);
        self.set(COUNT, (count + 1).to_string());
    }

    /// Comes before the person's own options, which so outrank it.
    pub fn add_java_option(&mut self, option: &str) {
        let options = self.kept.entry("JAVA_TOOL_OPTIONS".into()).or_default();
        *options = format!("{option} {}", options.display()).trim_end().into();
    }

    pub(super) fn unapproved(&self) -> &[String] {
        &self.unapproved
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.kept.insert(name.into(), value.into());
    }

    /// For a credential, which then is no longer missing.
    pub fn set_placeholder(&mut self, name: &str, placeholder: &str) {
        self.withheld.retain(|other| other != name);
        self.unapproved.retain(|other| other != name);
        self.set(name, placeholder);
    }

    pub fn kept(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.kept.clone().into_iter()
    }

    /// Those of a process's `variables` that the command which started with these has set itself.
    /// What says which program runs is left out.
    pub fn added_in(&self, mut variables: Vec<(OsString, OsString)>) -> Vec<(OsString, OsString)> {
        static LEFT_OUT: NameList = NameList::new("PATH LD_* PWD OLDPWD SHLVL _ BASH_FUNC_* GIT_*");
        let mut proxied = Command::new("");
        use_proxy(&mut proxied, 0);
        variables.retain(|(name, value)| {
            let is_plain = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            self.kept.get(name) != Some(value)
                && name
                    .to_str()
                    .is_some_and(|it| !it.is_empty() && is_plain(it) && !LEFT_OUT.has(it))
                && proxied.get_envs().all(|(ours, _)| ours != name)
        });
        variables
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.kept.contains_key(OsStr::new(name))
    }

    pub(super) fn withheld(&self) -> &[String] {
        &self.withheld
    }

    /// The absolute paths in a variable, which may be a list like PATH.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.kept
            .get(OsStr::new(name))
            .into_iter()
            .flat_map(env::split_paths)
            .filter(|path| path.is_absolute())
    }
}

/// A toolchain's variable, less the logins in its URLs and options such as `-DproxyPassword=…`.
fn without_credentials(name: &str, value: &str) -> String {
    let value = without_logins(value);
    // To a C compiler, `-DKEY_TYPE=rsa` says what to build.
    if name.ends_with("FLAGS") { value } else { without_secret_options(&value) }
}

/// Whether commands need this variable as it is, or as the sandbox sets it.
pub fn is_reserved_variable(name: &str) -> bool {
    is_basic(name) || OUTSIDE.contains(&&*name.to_ascii_uppercase())
}

fn is_basic(name: &str) -> bool {
    BASIC.contains(&name) || name.starts_with("LC_") || super::toolchains::is_variable(name)
}

/// No `NO_PROXY` is set here: the proxy tells the sandbox's loopback from the host's.
pub fn use_proxy(command: &mut Command, port: u16) -> &mut Command {
    const GIT_SETTINGS: &str = "GIT_CONFIG_PARAMETERS";
    let names =
        ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    let urls = names.into_iter().map(move |name| (name, format!("http://127.0.0.1:{port}")));
    let git_ssh = format!("{} {port}", super::git_ssh::PROGRAM);
    let own = command.get_envs().find(|(name, _)| *name == GIT_SETTINGS).and_then(|(_, it)| it);
    // By this login the proxy knows Git LFS. It also outranks a repository's own proxy.
    let mut git_settings = OsString::from(own.unwrap_or_default());
    let space = if git_settings.is_empty() { "" } else { " " };
    git_settings.push(format!("{space}'http.proxy=http://git:git@127.0.0.1:{port}'"));
    command.env(GIT_SETTINGS, git_settings).envs(urls).envs([
        ("NODE_USE_ENV_PROXY", "1"),
        // Otherwise even `npm test` would ask for the registry, to look for a newer npm.
        ("npm_config_update_notifier", "false"),
        ("GIT_SSH_COMMAND", &git_ssh),
        ("GIT_SSH_VARIANT", "ssh"),
    ])
}
