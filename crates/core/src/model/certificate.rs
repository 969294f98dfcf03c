//! The certificate of a formal skill, and the part of its check that is the same on every machine.
//! `docs/formal.md` says what it proves.

use std::{collections::BTreeSet, path::Path};

use serde::{Deserialize, Serialize};

use super::{Capability, Hash, Kind, Scope, language::FRESH};

/// What every closed command can read: the system's libraries, and what those need.
pub const BASE_READS: &str = "/lib /lib32 /lib64 /usr/lib /usr/lib32 /usr/lib64 /usr/share \
    /usr/local/lib /usr/local/share /etc/alternatives /etc/fonts /etc/ld.so.cache /etc/locale.alias \
    /etc/localtime /etc/mime.types /etc/nsswitch.conf /etc/pki/ca-trust /etc/pki/tls/certs \
    /etc/python3* /etc/ssl/certs /etc/ssl/openssl.cnf /sys/devices/system/cpu /var/cache/fontconfig";
/// What it can start: the shell that reads a command line, and the usual first word of a script.
pub const BASE_PROGRAMS: [&str; 2] = ["bash", "env"];
/// What it can read beside the `bin` folder of a program that it may start.
pub const BASE_LIBRARIES: [&str; 3] = ["lib", "lib64", "pyvenv.cfg"];

const MAX_GRANTS: usize = 256;
const MAX_WILDCARDS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    /// What the proof leaves to the skill besides its manifest.
    pub base: Base,
    /// The commands that did their work closed.
    pub examples: Vec<String>,
    /// Their log, and the hash of its last record.
    pub log: String,
    pub head: Hash,
}

/// Each is a list of words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Base {
    reads: String,
    programs: String,
    libraries: String,
}

impl Base {
    /// The one that this release's sandbox gives.
    pub fn current() -> Self {
        let (programs, libraries) = (BASE_PROGRAMS.join(" "), BASE_LIBRARIES.join(" "));
        Self { reads: BASE_READS.to_owned(), programs, libraries }
    }

    fn beyond<'a>(&'a self, other: &Self) -> Option<&'a str> {
        let beyond = |own: &'a str, theirs: &str| {
            own.split(' ').find(|word| !theirs.split(' ').any(|it| it == *word))
        };
        beyond(&self.reads, &other.reads)
            .or_else(|| beyond(&self.programs, &other.programs))
            .or_else(|| beyond(&self.libraries, &other.libraries))
    }
}

impl Certificate {
    /// The error is why it proves nothing of a skill with these capabilities.
    pub fn check(&self, caps: &BTreeSet<Capability>) -> Result<(), String> {
        let current = Base::current();
        if self.base != current {
            if let Some(more) = current.beyond(&self.base) {
                return Err(format!("it assumes a sandbox without {more}, which this one gives"));
            } else if let Some(more) = self.base.beyond(&current) {
                return Err(format!("it counts {more} into the base, and this sandbox does not"));
            }
        }
        check_provable(caps)
    }
}

/// Refuses capabilities of which a proof would say nothing anywhere, or be too long to check.
pub fn check_provable(caps: &BTreeSet<Capability>) -> Result<(), String> {
    if caps.len() > MAX_GRANTS {
        return Err(format!("it has more than the limit of {MAX_GRANTS} grants"));
    }
    let (workspace, home) = (Path::new("/home/\u{2}/\u{3}/\u{4}"), Path::new("/home/\u{2}"));
    for capability in caps {
        capability.fit_for_manifest()?;
        if capability.to_string().replace("**", "*").matches('*').count() > MAX_WILDCARDS {
            let shown = capability.to_string();
            return Err(format!(
                "{shown:.80} has more than the limit of {MAX_WILDCARDS} wildcards"
            ));
        }
        check_narrow(capability, workspace, home)?;
    }
    Ok(())
}

/// Refuses a capability that, placed here, leaves nothing of its kind out.
pub fn check_narrow(capability: &Capability, workspace: &Path, home: &Path) -> Result<(), String> {
    // Only a wildcard matches this name, and that matches any other too.
    let any = char::from(FRESH).to_string();
    let all = match capability.scope() {
        Scope::Paths(pattern) => {
            let glob = pattern.place(workspace, home);
            // `*.*` and `*/*` leave out next to nothing, and `~/.*` has all of a person's keys.
            let has_all_in = |folder: &Path| {
                glob.matches(&folder.join(format!("{any}/{any}.{any}")))
                    || glob.matches(&folder.join(format!("{any}.{any}")))
            };
            match () {
                () if has_all_in(Path::new("/")) => Some("every file"),
                () if has_all_in(home) || glob.matches(&home.join(format!(".{any}"))) => {
                    Some("the whole home folder")
                }
                () if capability.kind() == Kind::FsWriteIrrev && has_all_in(workspace) => {
                    Some("the whole workspace")
                }
                () => None,
            }
        }
        Scope::Names(names) => {
            let is_any = names.matches(&any)
                || capability.kind() == Kind::SpawnProc
                    && ["/usr/bin", "/bin"].iter().any(|it| names.matches(&format!("{it}/{any}")));
            is_any.then_some("every name")
        }
        scope => scope.hosts().filter(|hosts| hosts.is_anyones()).map(|_| "anyone's host"),
    };
    all.map_or(Ok(()), |all| {
        Err(format!("{capability} covers {all}, so a proof would say nothing"))
    })
}
