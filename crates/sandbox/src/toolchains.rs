//! What ordinary programs need in order to run: the system, toolchains, and somewhere to cache.

use std::{
    fs,
    net::Ipv4Addr,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{
        Result, files,
        home::{escapes_by_link, resolve},
    },
    model::{AgentFiles, Hash},
};

use super::{Environment, View, view::Layer};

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
    .local/share/fonts .fonts";
/// Variables that say where a toolchain, a library or a certificate bundle is.
const VARIABLES: &str = "RUSTUP_HOME PYENV_ROOT NVM_DIR VIRTUAL_ENV CONDA_PREFIX JAVA_HOME GOROOT \
    SSL_CERT_FILE SSL_CERT_DIR CURL_CA_BUNDLE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS PIP_CERT GIT_SSL_CAINFO";
/// Beside a `bin` folder on PATH, what its programs load.
const PREFIX_PARTS: &str = "lib lib64 libexec include share pyvenv.cfg";

/// Under the home folder. They start from the person's own, and writes stay private.
const CACHES: &str = ".npm .cache/pip .cache/uv .cache/go-build .cache/node .cache/yarn .cache/pnpm \
    .cache/ms-playwright .cache/huggingface/hub .yarn/berry .bun/install/cache .local/share/pnpm go/pkg \
    .m2/repository .gradle/caches .gradle/wrapper";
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
    pub fn add_toolchains(
        &mut self,
        environment: &Environment,
        agents: &AgentFiles,
        workspace: &Path,
    ) -> Result<()> {
        let home = self.home.user.clone();
        let in_home = |list: &'static str| list.split_whitespace().map(|path| home.join(path));
        in_home(TOOLCHAINS).for_each(|path| self.show(&path));
        for path in environment.paths("HOME") {
            self.route(&path);
        }
        let mut named =
            Vec::from_iter(VARIABLES.split_whitespace().flat_map(|it| environment.paths(it)));
        for bin in environment.paths("PATH") {
            named.push(bin.clone());
            // Its programs are links into the packages beside it.
            if bin.ends_with("node_modules/.bin") {
                named.push(files::parent(&bin).to_owned());
            }
            // ~/.local/share holds keyrings and mail, so it is no toolchain's prefix.
            let prefix = bin.parent().filter(|prefix| {
                bin.ends_with("bin") && *prefix != home && !prefix.ends_with(".local")
            });
            if let Some(prefix) = prefix {
                named.extend(PREFIX_PARTS.split_whitespace().map(|part| prefix.join(part)));
            }
        }
        let is_trusted = |path: &PathBuf| !escapes_by_link(path, workspace);
        named.into_iter().filter(is_trusted).for_each(|path| self.show(&path));

        let cargo =
            environment.paths("CARGO_HOME").find(is_trusted).unwrap_or_else(|| home.join(".cargo"));
        self.cache(&home.join(".cache"), false);
        for cache in in_home(CACHES).chain([cargo.clone()]) {
            // The rest are made, where needed, inside the private ~/.cache.
            if cache.exists() || !cache.starts_with(home.join(".cache")) {
                self.cache(&cache, true);
            }
        }
        // Read-only, so that `cargo install` fails instead of seeming to work.
        Some(cargo.join("bin")).into_iter().filter(is_trusted).for_each(|bin| self.show(&bin));

        let credentials = agents.all_credentials().map(|path| home.join(path));
        for path in credentials.filter(|path| path.exists()) {
            self.put(&resolve(&path), Layer::Veil);
        }
        // Cargo fails on one that it cannot read, even with its token in a variable.
        let cargo_secrets = ["credentials", "credentials.toml"].map(|name| cargo.join(name));
        for path in cargo_secrets.iter().filter(|path| path.exists()) {
            self.substitute(path, "")?;
        }
        self.add_resolver()?;
        // It is gone if skillrein has been upgraded meanwhile.
        if let Some(own) = std::env::current_exe().ok().filter(|own| own.exists()) {
            self.lend(&own, Path::new(super::git_ssh::PROGRAM), false);
        }
        self.add_package_settings(environment, &cargo, workspace)?;
        self.add_git_settings(environment, workspace)
    }

    /// Every name but loopback's is looked up at the proxy, so that it is gated as that name.
    fn add_resolver(&mut self) -> Result<()> {
        let hosts = fs::read_to_string("/etc/hosts").unwrap_or_default();
        let is_elsewhere = |line: &&str| {
            let address = line.split_whitespace().next().and_then(|word| word.parse().ok());
            address.is_some_and(|address: Ipv4Addr| !address.is_loopback())
        };
        // A container's may be a mount of a file that is gone, and nothing can be mounted on that.
        let mut replace = |path: &str, text: &str| match fs::metadata(path) {
            Ok(file) if file.nlink() > 0 => self.substitute(Path::new(path), text),
            _ => Ok(()),
        };
        if hosts.lines().any(|line| is_elsewhere(&line)) {
            let kept = Vec::from_iter(hosts.lines().filter(|line| !is_elsewhere(line)));
            replace("/etc/hosts", &(kept.join("\n") + "\n"))?;
        }
        replace("/etc/resolv.conf", "nameserver 127.0.0.1\n")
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

    /// For a session's only command, once it has a private home. A mount point there costs disk work,
    /// so a nested cache that nobody has filled yet is left to that home. Returns each one's place in
    /// it, and the folder among `caches` that should get it afterwards.
    pub fn defer_empty_caches(&mut self, caches: &Path) -> Vec<(PathBuf, PathBuf)> {
        let nested = CACHES.split_whitespace().filter(|it| it.starts_with('.') && it.contains('/'));
        let defer = |name| {
            let at = self.home.user.join(name);
            let mut layers = at.ancestors().filter_map(|up| self.layers.get(up));
            let (Layer::Private { dir, .. }, Layer::Home(home)) =
                (self.layers.get(&at)?, layers.nth(1)?)
            else {
                return None;
            };
            let (place, kept) = (home.join(name), caches.join(dir));
            (!kept.exists() && !at.exists()).then(|| self.layers.remove(&at)).map(|_| (place, kept))
        };
        nested.filter_map(defer).collect()
    }

    fn cache(&mut self, path: &Path, over_host: bool) {
        let real = self.route(path).unwrap_or_else(|| resolve(path));
        let dir = format!("{:.16}", Hash::of(real.as_os_str().as_bytes())).into();
        self.put(&real, Layer::Private { dir, over_host });
    }
}
