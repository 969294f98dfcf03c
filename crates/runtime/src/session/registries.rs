//! The package registries that the project and the person had named when the session began.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    env, fs,
    io::Read,
    path::{Path, PathBuf},
};

use skillrein_core::{
    audit::Snapshot,
    base::{files, nofollow},
    model::{Endpoint, HttpRequest, NameList, Profile},
};

use super::Session;
use crate::{Bootstrap, tls::SYSTEM_ROOTS};

/// Of a larger lock file, the start names its registries as well as the rest does.
const MAX_READ: u64 = 8 << 20;
/// How deep in the workspace a package's files are looked for.
const MAX_DEPTH: usize = 4;
/// npm, pnpm and Yarn post the list of packages here during an install.
const AUDITS: [&str; 3] = [
    "-/npm/v1/security/advisories/bulk",
    "-/npm/v1/security/audits/quick",
    "-/npm/v1/security/audits",
];

/// skillrein trusts the authorities in these, so its own bundle can stand in for each.
const GENERAL_BUNDLES: [&str; 4] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"];
/// A package manager with one of these would not trust the proxy, or the proxy its registry.
static OWN_TLS: NameList = NameList::new(
    "ca *cafile *cafilepath *certfile *cert *cainfo *trustedhost *strictssl *allowinsecurehost",
);

/// Whether this variable can name skillrein's bundle and lose no authority that it names now.
pub fn is_general_bundle(name: &str) -> bool {
    let value = env::var_os(name);
    GENERAL_BUNDLES.iter().any(|it| *it == name || value.is_some() && env::var_os(it) == value)
}

fn setting_name(word: &str) -> String {
    word.to_lowercase().replace(|c: char| !c.is_alphabetic(), "")
}

/// Settings go by their last word, in lower case and with letters only.
struct Ecosystem {
    /// Naming one of these names them all.
    defaults: &'static [&'static str],
    in_project: NameList,
    /// Or else absolute.
    in_home: &'static [&'static str],
    /// It outranks the settings that name a bundle of authorities.
    bundle_variable: Option<&'static str>,
    variables: NameList,
    /// The settings that name a registry in place of the default, and those that name one beside it.
    instead: NameList,
    beside: NameList,
}

static ECOSYSTEMS: [Ecosystem; 4] = [
    Ecosystem {
        defaults: &["registry.npmjs.org", "registry.yarnpkg.com"],
        in_project: NameList::new(
            ".npmrc .yarnrc .yarnrc.yml package-lock.json npm-shrinkwrap.json yarn.lock pnpm-lock.yaml pnpm-workspace.yaml",
        ),
        in_home: &[
            ".npmrc",
            ".yarnrc",
            ".yarnrc.yml",
            ".config/pnpm/rc",
            "/etc/npmrc",
            "/usr/etc/npmrc",
            "/usr/local/etc/npmrc",
        ],
        bundle_variable: Some("npm_config_cafile"),
        variables: NameList::new(
            "npm_config_registry npm_config_ca* yarn_registry yarn_npm_registry_server",
        ),
        instead: NameList::new("registry npmconfigregistry yarnregistry yarnnpmregistryserver"),
        beside: NameList::new("*registry npmregistryserver resolved tarball"),
    },
    Ecosystem {
        defaults: &["pypi.org", "files.pythonhosted.org"],
        in_project: NameList::new(
            "requirements*.txt pyproject.toml uv.toml uv.lock poetry.lock pylock.toml",
        ),
        in_home: &[
            ".pip/pip.conf",
            ".config/pip/pip.conf",
            ".config/uv/uv.toml",
            "/etc/pip.conf",
            "/etc/uv/uv.toml",
        ],
        bundle_variable: Some("PIP_CERT"),
        variables: NameList::new(
            "pip_cert pip_trusted_host pip_index_url pip_extra_index_url uv_index uv_*index_url uv_default_index",
        ),
        instead: NameList::new("i indexurl pipindexurl uvindexurl uvdefaultindex"),
        beside: NameList::new("*indexurl uvindex registry url"),
    },
    Ecosystem {
        defaults: &["index.crates.io", "static.crates.io"],
        in_project: NameList::new("cargo.lock .cargo/config .cargo/config.toml"),
        in_home: &[".cargo/config", ".cargo/config.toml"],
        bundle_variable: Some("CARGO_HTTP_CAINFO"),
        variables: NameList::new("cargo_http_cainfo cargo_registries_*_index"),
        instead: NameList::new("registry"),
        beside: NameList::new("*index source"),
    },
    Ecosystem {
        defaults: &["proxy.golang.org", "sum.golang.org"],
        in_project: NameList::new(""),
        in_home: &[".config/go/env"],
        bundle_variable: None,
        variables: NameList::new("goproxy"),
        instead: NameList::new("goproxy"),
        beside: NameList::new(""),
    },
];

pub struct Registries {
    named: OnceCell<BTreeSet<Endpoint>>,
    bundle_variables: OnceCell<Vec<&'static str>>,
}

impl Registries {
    /// A session's only command cannot change the real files while it runs, so they are read only if
    /// it connects.
    pub fn new(boot: &Bootstrap, baseline: &Snapshot) -> Self {
        let named = if boot.is_lasting() { named(boot, baseline).into() } else { OnceCell::new() };
        Self { named, bundle_variables: OnceCell::new() }
    }
}

impl Session<'_> {
    /// A skill could tell a registry what it has read, in the names that it asks for. So beside
    /// one it takes the person's word.
    pub fn frees_downloads(&self) -> bool {
        let table = self.gate.table();
        self.boot.setup.profile == Profile::Open
            && (!table.has_skill() || table.agent_may_install())
    }

    /// The variables to name skillrein's bundle in, for package managers whose settings name the
    /// machine's. They would trust nothing else.
    pub fn bundle_variables(&self) -> impl Iterator<Item = &'static str> {
        let names_machines = |ecosystem: &&Ecosystem| {
            let settings =
                ecosystem.settings(self.boot, &[".npmrc".into(), ".cargo/config.toml".into()]);
            let values = Vec::from_iter(tls_settings(&settings));
            !values.is_empty() && values.iter().all(|value| SYSTEM_ROOTS.contains(value))
        };
        let find = || {
            ECOSYSTEMS.iter().filter(names_machines).filter_map(|it| it.bundle_variable).collect()
        };
        self.registries.bundle_variables.get_or_init(find).iter().copied()
    }

    pub fn is_free_registry(&self, endpoint: &Endpoint) -> bool {
        self.frees_downloads()
            && self
                .registries
                .named
                .get_or_init(|| named(self.boot, &self.baseline))
                .contains(endpoint)
    }

    pub fn is_free_download(&self, request: &HttpRequest) -> bool {
        let is_audit = || AUDITS.contains(&&*request.segments().join("/"));
        self.is_free_registry(request.endpoint())
            && (matches!(request.method(), "GET" | "HEAD")
                || request.method() == "POST" && is_audit())
    }
}

fn named(boot: &Bootstrap, baseline: &Snapshot) -> BTreeSet<Endpoint> {
    let mut paths = baseline.files();
    paths.retain(|path| {
        path.iter().count() <= MAX_DEPTH && !path.iter().any(|it| it == "node_modules")
    });
    ECOSYSTEMS.iter().flat_map(|it| it.registries_in(&it.settings(boot, &paths))).collect()
}

impl Ecosystem {
    /// All their text. `paths` are the workspace's files.
    fn settings(&self, boot: &Bootstrap, paths: &[PathBuf]) -> String {
        let is_setting = |path: &&PathBuf| {
            let path = path.to_string_lossy().to_lowercase();
            let ends = path.match_indices('/').filter_map(|(at, _)| path.get(at + 1..));
            ends.chain([&*path]).any(|end| self.in_project.has(end))
        };
        let read = |path: &Path| {
            let mut bytes = Vec::new();
            nofollow::open_to_read(path).ok()?.take(MAX_READ).read_to_end(&mut bytes).ok()?;
            Some(bytes)
        };
        let own =
            paths.iter().filter(is_setting).filter_map(|it| read(&boot.workspace.absolute(it)));
        let persons = self.in_home.iter().filter_map(|it| fs::read(boot.home.user.join(it)).ok());
        let variables = env::vars_os()
            .filter(|(name, _)| self.variables.has(&name.to_string_lossy().to_lowercase()))
            .filter(|(name, _)| !is_general_bundle(&name.to_string_lossy()))
            .map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let texts = own.chain(persons).map(|bytes| files::decode_lossy(&bytes));
        Vec::from_iter(texts.chain(variables)).join("\n")
    }

    fn registries_in(&self, settings: &str) -> BTreeSet<Endpoint> {
        if tls_settings(settings).any(|value| !SYSTEM_ROOTS.contains(&value)) {
            return BTreeSet::new();
        }
        let (mut found, mut is_replaced) = (BTreeSet::new(), false);
        let lines = settings.lines().filter(|line| line.contains("://"));
        for line in lines.filter(|line| !line.trim_start().starts_with(['#', ';'])) {
            let mut setting = String::new();
            for word in line.split(|c: char| c.is_whitespace() || "=,|\"'[]{}".contains(c)) {
                if !word.contains("://") {
                    let name = setting_name(word);
                    setting = if name.is_empty() { setting } else { name };
                } else if let Some(endpoint) = endpoint_of(word)
                    && (self.instead.has(&setting) || self.beside.has(&setting))
                {
                    is_replaced |= self.instead.has(&setting);
                    found.insert(endpoint);
                }
            }
        }
        let defaults = self.defaults.iter().filter_map(|host| Endpoint::parse(host, Some(443)));
        if !is_replaced || defaults.clone().any(|default| found.contains(&default)) {
            found.extend(defaults);
        }
        found
    }
}

/// The values of those that say whom a package manager trusts, or who it is.
fn tls_settings(settings: &str) -> impl Iterator<Item = &str> {
    let pairs = settings.lines().filter_map(|line| line.split_once('='));
    let is_tls = |(name, value): &(&str, &str)| {
        !value.starts_with('=')
            && !name.contains(['#', ';', '"', '<', '>', '~'])
            && OWN_TLS.has(&setting_name(name))
    };
    pairs.filter(is_tls).map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}

/// A project that someone else wrote cannot point at this machine or its neighbours.
fn endpoint_of(address: &str) -> Option<Endpoint> {
    let url = url::Url::parse(address.strip_prefix("sparse+").unwrap_or(address)).ok()?;
    let endpoint = Endpoint::of_url(&url).filter(|_| matches!(url.scheme(), "https" | "http"))?;
    (!endpoint.is_private() && !endpoint.is_loopback()).then_some(endpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_setting_for_packages_names_a_registry() {
        let [npm, python, cargo, go] = &ECOSYSTEMS;
        for (ecosystem, settings, expected) in [
            (npm, "registry=https://a.test/\n; registry=https://b.test/", "a.test"),
            (npm, "@x:registry=https://a.test/", "a.test registry.npmjs.org registry.yarnpkg.com"),
            (
                npm,
                "registry=http://10.0.0.1/\nregistry \"https://a.test\"\n\"resolved\": \"https://b.test/x.tgz\",\n\
                 \"url\": \"https://funding.test\"\n\"resolved\": \"git+ssh://git@c.test/x\"\n\
                 resolution: {integrity: sha512-a==, tarball: https://d.test/x.tgz}",
                "a.test b.test d.test",
            ),
            (python, "--index-url https://a.test/simple\nHomepage = \"https://b.test\"", "a.test"),
            (npm, "registry=https://a.test/\ncafile=/a.pem", ""),
            (npm, "registry=https://a.test/\ncafile = /etc/ssl/cert.pem", "a.test"),
            (python, "service-cert==1.0", "files.pythonhosted.org pypi.org"),
            (python, "-i https://pypi.org/simple", "files.pythonhosted.org pypi.org"),
            (
                cargo,
                "source = \"registry+https://github.com/rust-lang/crates.io-index\"\nsource = \"sparse+https://a.test/\"",
                "a.test index.crates.io static.crates.io",
            ),
            (go, "GOPROXY=https://a.test,https://b.test|direct", "a.test b.test"),
        ] {
            let hosts =
                Vec::from_iter(ecosystem.registries_in(settings).iter().map(Endpoint::host));
            assert_eq!(hosts.join(" "), expected, "{settings}");
        }
    }
}
