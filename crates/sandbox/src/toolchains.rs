//! What ordinary programs need in order to run: the system, toolchains, and somewhere to cache.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::Path,
    process::{Command, Stdio},
};

use skillrein_core::{
    base::{Context, Result, files, home::resolve},
    model::{AgentFiles, Hash},
};

use super::{Environment, View, environment::is_credential, view::Layer};

pub const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /sys /nix/store /gnu/store \
    /snap /home/linuxbrew/.linuxbrew /var/lib/ca-certificates /var/lib/texmf /var/cache/fontconfig";
/// Secrets that root could read among the system's files.
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh /etc/ssl/private \
    /etc/pki/tls/private /etc/krb5.keytab /etc/letsencrypt /etc/wireguard /etc/kubernetes /etc/apt/auth.conf.d \
    /etc/NetworkManager/system-connections";

/// Under the home folder, read-only.
const TOOLCHAINS: &str = ".rustup .pyenv .nvm .volta .fnm .asdf .rbenv .rvm .sdkman .ghcup .opam .deno/bin \
    .bun/bin go/bin miniconda3 anaconda3 miniforge3 mambaforge .conda/envs .local/bin .local/lib .local/pipx \
    .local/share/pipx .local/share/uv/python .local/share/uv/tools .local/share/mise .local/share/fnm \
    .local/share/fonts .fonts .config/git/ignore .config/git/attributes .gitignore_global";
/// Variables that say where a toolchain, a library or a certificate bundle is.
const VARIABLES: &str = "RUSTUP_HOME PYENV_ROOT NVM_DIR VIRTUAL_ENV CONDA_PREFIX JAVA_HOME GOROOT \
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT GIT_SSL_CAINFO";
/// Beside a `bin` folder on PATH, what its programs load.
const PREFIX_PARTS: &str = "lib lib64 libexec include share pyvenv.cfg";

/// Under the home folder. They start from the person's own, and writes stay private.
const CACHES: &str = ".npm .cache/pip .cache/uv .cache/go-build .cache/node .cache/yarn .cache/pnpm \
    .cache/ms-playwright .cache/huggingface/hub .yarn/berry .bun/install/cache .local/share/pnpm go/pkg/mod \
    .m2/repository .gradle/caches .gradle/wrapper";
/// Under the home folder; shown without their lines that hold credentials.
const SETTINGS: &str = ".npmrc .config/pip/pip.conf .pip/pip.conf .config/uv/uv.toml";
/// The parts of the person's git configuration that hold no secret and need no key or helper.
const GIT_SECTIONS: &str = "user.name user.email init.defaultbranch core.autocrlf core.eol core.excludesfile \
    core.quotepath alias. color. diff. merge. pull. rebase. filter.lfs. advice. safe.";

pub fn is_variable(name: &str) -> bool {
    name == "CARGO_HOME" || VARIABLES.split_whitespace().any(|variable| variable == name)
}

impl View {
    /// The system's programs and libraries, and nothing of the person's.
    pub fn add_system(&mut self) {
        SYSTEM.split_whitespace().for_each(|path| self.show(Path::new(path)));
        // Nobody else could read them anyway, and each costs a mount.
        if rustix::process::geteuid().is_root() {
            SYSTEM_SECRETS
                .split_whitespace()
                .for_each(|path| self.put(Path::new(path), Layer::Veil));
        }
    }

    /// The person's toolchains, and their caches.
    pub fn add_toolchains(&mut self, environment: &Environment, agents: &AgentFiles) -> Result<()> {
        let home = self.home.user.clone();
        let in_home = |list: &'static str| list.split_whitespace().map(|path| home.join(path));
        in_home(TOOLCHAINS).for_each(|path| self.show(&path));
        for path in environment.paths("HOME") {
            self.route(&path);
        }
        for variable in VARIABLES.split_whitespace() {
            environment.paths(variable).for_each(|path| self.show(&path));
        }
        for bin in environment.paths("PATH") {
            self.show(&bin);
            // ~/.local/share holds keyrings and mail, so it is no toolchain's prefix.
            let prefix = bin.parent().filter(|prefix| {
                bin.ends_with("bin") && *prefix != home && !prefix.ends_with(".local")
            });
            if let Some(prefix) = prefix {
                PREFIX_PARTS.split_whitespace().for_each(|part| self.show(&prefix.join(part)));
            }
        }

        let cargo = environment.paths("CARGO_HOME").next().unwrap_or_else(|| home.join(".cargo"));
        self.cache(&home.join(".cache"), false);
        for cache in in_home(CACHES).chain([cargo.clone()]) {
            // The rest are made, where needed, inside the private ~/.cache.
            if cache.exists() || !cache.starts_with(home.join(".cache")) {
                self.cache(&cache, true);
            }
        }
        // Read-only, so that `cargo install` fails instead of seeming to work.
        self.show(&cargo.join("bin"));

        let credentials = agents.all_credentials().map(|path| home.join(path));
        let cargo_secrets = ["credentials", "credentials.toml"].map(|name| cargo.join(name));
        for path in credentials.chain(cargo_secrets).filter(|path| path.exists()) {
            self.put(&resolve(&path), Layer::Veil);
        }
        for path in in_home(SETTINGS).chain(["config", "config.toml"].map(|name| cargo.join(name)))
        {
            if let Ok(Some(text)) = files::read_text(&path) {
                self.substitute(&path, &without_credentials(&text))?;
            }
        }
        if home.join(".gitconfig").exists() || home.join(".config/git/config").exists() {
            self.substitute(&home.join(".gitconfig"), &git_settings())?;
        }
        Ok(())
    }

    /// Read-only, if it exists.
    pub fn show(&mut self, path: &Path) {
        let real = path.exists().then(|| self.route(path)).flatten();
        // A careless PATH must not bring the whole home folder, or the host's /tmp, into view.
        let too_wide = |real: &Path| {
            real == self.home.user
                || real == "/home"
                || ["/tmp", "/var/tmp"].iter().any(|tmp| real == *tmp)
                || real == self.home.user.join("tmp")
        };
        if let Some(real) = real.filter(|real| !too_wide(real)) {
            self.put(&real, Layer::System);
        }
    }

    fn cache(&mut self, path: &Path, over_host: bool) {
        let real = self.route(path).unwrap_or_else(|| resolve(path));
        let dir = format!("{:.16}", Hash::of(real.as_os_str().as_bytes())).into();
        self.put(&real, Layer::Private { dir, over_host });
    }

    fn substitute(&mut self, path: &Path, text: &str) -> Result<()> {
        let real = self.route(path).unwrap_or_else(|| path.to_owned());
        let file = self.staging.join(format!("{:.16}", Hash::of(real.as_os_str().as_bytes())));
        fs::write(&file, text).at("write", &file)?;
        self.put(&real, Layer::Substitute(file));
        Ok(())
    }
}

fn without_credentials(text: &str) -> String {
    let harmless = |line: &&str| {
        let (name, value) = line.split_once('=').unwrap_or(("", line));
        let name = name.trim();
        // The sandbox has its own proxy.
        !is_credential(name, value.trim_matches([' ', '"', '\''])) && !name.ends_with("proxy")
    };
    text.lines().filter(harmless).flat_map(|line| [line, "\n"]).collect()
}

/// Git, for the supervisor's own use. The person's PATH may lead into the workspace, where any
/// command can create a program named `git`.
pub fn system_git() -> Command {
    let mut git = Command::new("git");
    git.env("PATH", "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin");
    git.stdin(Stdio::null()).stderr(Stdio::null());
    git
}

/// Git reads its own configuration, so that includes and conditions apply.
fn git_settings() -> String {
    let mut git = system_git();
    git.args(["config", "--global", "--includes", "--list", "-z"]);
    let listed = git.output().map(|output| output.stdout).unwrap_or_default();
    let quote = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let entry = |entry: &str| {
        let (key, value) = entry.split_once('\n').unwrap_or((entry, "true"));
        GIT_SECTIONS
            .split_whitespace()
            .find(|start| key.starts_with(start) && !is_credential("", value))?;
        let (section, name) = key.rsplit_once('.')?;
        let section = section
            .split_once('.')
            .map_or(section.to_owned(), |(section, sub)| format!("{section} \"{}\"", quote(sub)));
        Some(format!("[{section}]\n{name} = \"{}\"\n", quote(value)))
    };
    String::from_utf8_lossy(&listed).split('\0').filter_map(entry).collect()
}
