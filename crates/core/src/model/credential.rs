//! The credentials that commands may use and never see: where each comes from, and where it may go.

use std::{collections::BTreeMap, fmt, path::PathBuf, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Endpoint, HostPattern};
use crate::base::{
    Result, files,
    format::{self, Format, Stored},
    home::Home,
};

/// It starts the name in `tool.invoke(secret:NAME)`.
pub const SECRET_GRANT: &str = "secret:";
/// The same for `tool.invoke(git:HOST/OWNER/REPO)`.
pub const GIT_GRANT: &str = "git:";

/// Clients check these, and they tell nothing of the rest. The longest that fits is kept.
const PREFIXES: &str = "sk- sk-ant- sk-ant-api03- sk-or-v1- sk-proj- sk_live_ sk_test_ rk_live_ rk_test_ ghp_ \
    gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- AKIA ASIA AIza hf_ npm_ pypi- r8_ gsk_ xai- pplx- tvly- fc- re_ SG.";

/// The variable that a command finds the placeholder in.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SecretName(String);

impl FromStr for SecretName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        // It may be the value, given by mistake.
        is_name.then(|| Self(text.to_owned())).ok_or_else(|| {
            "a secret's name is that of a variable, such as EXAMPLE_API_KEY, and not its value"
                .into()
        })
    }
}

crate::string_newtype!(SecretName);

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SecretsFile {
    #[serde(default)]
    format: Format<Self>,
    #[serde(default, rename = "secret")]
    pub secrets: BTreeMap<SecretName, Binding>,
}

impl Stored for SecretsFile {
    const NAME: &str = "secrets";
}

impl SecretsFile {
    pub fn path(home: &Home) -> PathBuf {
        home.config.join("secrets.toml")
    }

    pub fn load(home: &Home) -> Result<Self> {
        let path = Self::path(home);
        format::parse_toml(&path, &files::read_text(&path)?.unwrap_or_default())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Binding {
    pub hosts: Vec<HostPattern>,
    #[serde(default)]
    pub source: Source,
    /// The parameter of the query that may carry it, besides the headers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[serde(default)]
    pub shape: Shape,
}

impl Binding {
    /// A host with no port means HTTPS.
    pub fn is_for(&self, endpoint: &Endpoint) -> bool {
        // Anyone can have such a host of Amazon's, and read what it is sent.
        let is_tenants = endpoint.host().contains(".execute-api.");
        let fits = |hosts: &HostPattern| {
            (hosts.port().is_some() || endpoint.port() == 443)
                && !(is_tenants && hosts.is_wildcard())
        };
        self.hosts.iter().any(|hosts| hosts.matches(endpoint) && fits(hosts))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// The one of the secret's name, in skillrein's own environment.
    #[default]
    Variable,
    File(PathBuf),
    /// A line of shell that prints it.
    Command(String),
    /// What the package manager of a well-known registry has stored.
    Login,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable => f.write_str("its variable"),
            Self::File(path) => write!(f, "the file {}", path.display()),
            Self::Command(line) => write!(f, "the command `{line}`"),
            Self::Login => f.write_str("your package manager's login"),
        }
    }
}

/// What a placeholder has in common with the value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Shape {
    pub prefix: String,
    pub length: u16,
}

impl Shape {
    pub fn of(value: &str) -> Self {
        let fitting = PREFIXES.split_whitespace().filter(|prefix| value.starts_with(prefix));
        let prefix = fitting.max_by_key(|prefix| prefix.len()).unwrap_or_default().to_owned();
        Self { prefix, length: value.len().try_into().unwrap_or(u16::MAX) }
    }
}
