//! The variables that a command may see.

use std::{
    collections::BTreeMap,
    env,
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use skillrein_core::model::Profile;

/// Parts of a name that mark a credential.
const SECRET_PARTS: [&str; 10] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "CREDENTIAL",
    "APIKEY",
    "COOKIE",
    "WEBHOOK",
    "KUBECONFIG",
];
/// The same, but only as a whole word: GIT_AUTHOR_NAME and KEYMAP are harmless.
const SECRET_WORDS: [&str; 14] = [
    "KEY",
    "KEYS",
    "AUTH",
    "AUTHORIZATION",
    "PASS",
    "PW",
    "PWD",
    "PAT",
    "DSN",
    "JWT",
    "BEARER",
    "CREDS",
    "SESSION",
    "PRIVATE",
];
const SECRET_PREFIXES: [&str; 14] = [
    "sk-",
    "sk_",
    "rk_",
    "ghp_",
    "gho_",
    "ghs_",
    "ghu_",
    "github_pat_",
    "glpat-",
    "xox",
    "AKIA",
    "AIza",
    "hf_",
    "eyJ",
];
/// These point at things that the sandbox does not have, or that it sets itself.
const OUTSIDE: [&str; 16] = [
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

#[derive(Clone, Debug, Default)]
pub struct Environment {
    kept: BTreeMap<OsString, OsString>,
    /// The names of what was held back as a possible credential.
    withheld: Vec<String>,
}

impl Environment {
    /// These variables, less what looks like a credential and is not `granted` by name.
    pub fn filter(
        variables: impl Iterator<Item = (OsString, OsString)>,
        profile: Profile,
        granted: &[String],
    ) -> Self {
        let mut filtered = Self::default();
        for (name, value) in variables {
            let text = name.to_string_lossy();
            let listed = || {
                BASIC.contains(&&*text)
                    || text.starts_with("LC_")
                    || super::toolchains::is_variable(&text)
            };
            let suspect = is_credential(&text, &value.to_string_lossy())
                || profile == Profile::Enclaved && !listed();
            if OUTSIDE.contains(&&*text.to_ascii_uppercase()) {
                continue;
            } else if suspect && !granted.iter().any(|granted| *granted == text) {
                // Git fails if one of its numbered settings is missing.
                if text.starts_with("GIT_CONFIG_VALUE_") && profile == Profile::Open {
                    filtered.kept.insert(name.clone(), OsString::new());
                }
                filtered.withheld.push(text.into_owned());
            } else {
                filtered.kept.insert(name, value);
            }
        }
        filtered
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.kept.insert(name.into(), value.into());
    }

    pub fn kept(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.kept.clone().into_iter()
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

/// Whether a setting, judged by its name and by its value's shape, may be a credential.
pub fn is_credential(name: &str, value: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let by_name = SECRET_PARTS.iter().any(|part| name.contains(part))
        || name
            .split(|c: char| !c.is_ascii_alphanumeric())
            .any(|word| SECRET_WORDS.contains(&word));
    let url_with_login = value.split("://").skip(1).any(|rest| {
        let login = rest.split(['/', ' ']).next().and_then(|authority| authority.rsplit_once('@'));
        login.is_some_and(|(login, _)| login != "git")
    });
    let token = value.len() >= 20 && SECRET_PREFIXES.iter().any(|prefix| value.starts_with(prefix));
    let is_harmless = name == "PWD" || name.starts_with("GIT_CONFIG_KEY_");
    let header = value.to_ascii_lowercase().starts_with("authorization:");
    by_name && !is_harmless || url_with_login || token || header || value.contains("PRIVATE KEY")
}

/// No `NO_PROXY` is set: the proxy tells the sandbox's loopback from the host's.
pub fn proxy_variables(port: u16) -> impl Iterator<Item = (&'static str, String)> {
    let names =
        ["http_proxy", "https_proxy", "all_proxy", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];
    let urls = names.into_iter().map(move |name| (name, format!("http://127.0.0.1:{port}")));
    urls.chain([("NODE_USE_ENV_PROXY", "1".to_owned())])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_by_name_or_by_shape() {
        for (name, value) in [
            ("AWS_SECRET_ACCESS_KEY", "x"),
            ("npm_config__authToken", "x"),
            ("SSH_AUTH_SOCK", "/run/agent"),
            ("MYSQL_PWD", "x"),
            ("GIT_CONFIG_VALUE_0", "Authorization: Basic x"),
            ("DATABASE_URL", "postgres://user:pw@db.test/app"),
            ("X", "sk-0000000000000000000000"),
        ] {
            assert!(is_credential(name, value), "{name}");
        }
        for (name, value) in [
            ("PWD", "/w"),
            ("GIT_CONFIG_KEY_0", "core.pager"),
            ("GIT_AUTHOR_NAME", "A"),
            ("RUST_LOG", "debug"),
            ("REMOTE", "ssh://git@a.test/@x"),
        ] {
            assert!(!is_credential(name, value), "{name}");
        }
    }
}
