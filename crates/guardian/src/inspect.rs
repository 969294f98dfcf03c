//! Looking into a skill. What comes out names rules and lines, and never quotes the skill.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha512};
use skillrein_core::{
    base::{Context, Error, Result, files, home},
    model::Hash,
    skill::{self, EntryKind, Tree},
};
use skillrein_scan::{self as scan, Report, Rule, Severity};

use super::wire::digest::AnyDigest;

const MAX_BODY: usize = 4 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    pub body_scanned: bool,
    pub artifact: Artifact,
    /// The first of each rule and severity.
    pub findings: Vec<Finding>,
}

/// What the Guardian's own ledger has under the claimed digest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Artifact {
    #[default]
    NotHeld,
    /// Its digest was computed again, and is the claimed one.
    Verified,
    Mismatch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub denies: bool,
    pub line: usize,
}

impl Inspection {
    pub fn is_scanned(&self) -> bool {
        self.body_scanned || self.artifact == Artifact::Verified
    }

    /// `pass`, `warn`, `deny` or `unscanned`.
    pub fn verdict(&self) -> &'static str {
        match self.findings.iter().map(|finding| finding.denies).max() {
            Some(true) => "deny",
            Some(false) => "warn",
            None if self.is_scanned() => "pass",
            None => "unscanned",
        }
    }

    pub fn denying_rules(&self) -> impl Iterator<Item = &String> {
        self.findings.iter().filter(|finding| finding.denies).map(|finding| &finding.rule)
    }

    pub fn scan_body(&mut self, body: &str) -> Result<()> {
        self.body_scanned = true;
        if body.len() > MAX_BODY {
            self.add(Rule::Unreadable, true, 1);
            return Ok(());
        }
        self.take(&scan::inline::text("SKILL.md", body)?);
        if body.trim_start_matches('\u{feff}').starts_with("#!") {
            self.take(&scan::inline::text("script", body)?);
        }
        Ok(())
    }

    pub fn scan_folder(&mut self, dir: &Path, tree: &Tree) -> Result<()> {
        self.take(&scan::skill(dir, tree)?);
        Ok(())
    }

    fn take(&mut self, report: &Report) {
        for finding in report.findings.iter().filter(|finding| finding.severity > Severity::Note) {
            self.add(finding.rule, finding.severity == Severity::Deny, finding.place.line);
        }
    }

    fn add(&mut self, rule: Rule, denies: bool, line: usize) {
        if !self.findings.iter().any(|known| known.rule == rule.id() && known.denies == denies) {
            self.findings.push(Finding { rule: rule.id().to_owned(), denies, line });
        }
    }
}

/// A skill's SKILL.md, which is the `body` that our own client sends.
pub fn body_of(dir: &Path) -> Result<Option<String>> {
    let is_main =
        |path: &&PathBuf| path.file_name().is_some_and(skill::is_skill_md) && path.is_file();
    // Capitals sort first, so SKILL.md wins over any other spelling.
    let children = files::children(dir);
    let Some(path) = children.iter().filter(is_main).min() else { return Ok(None) };
    // A link could make us send a stranger any file of this machine.
    if !home::resolve(path).starts_with(home::resolve(dir)) {
        return Err(Error::check(format!("{} leads out of its skill", path.display())));
    }
    let mut bytes = Vec::new();
    let file = File::open(path).and_then(|file| file.take(MAX_BODY as u64).read_to_end(&mut bytes));
    file.at("read", path)?;
    Ok(Some(files::decode_lossy(&bytes)))
}

/// The rules that deny in these bytes. Approving the bytes accepts those, and no others.
pub fn accepted_in(dir: &Path, tree: &Tree) -> Result<BTreeSet<String>> {
    let mut found = Inspection::default();
    found.scan_folder(dir, tree)?;
    body_of(dir)?.map_or(Ok(()), |body| found.scan_body(&body))?;
    Ok(found.denying_rules().cloned().collect())
}

/// A skill's digest, with SHA-512 in place of SHA-256 throughout.
pub fn sha512_of(dir: &Path, tree: &Tree) -> Result<AnyDigest> {
    let folder = File::open(dir).at("open", dir)?;
    let mut entries = Vec::from_iter(&tree.entries);
    entries.sort_by_key(|(path, _)| path.as_os_str().as_bytes());
    let (mut listing, mut buffer) =
        (Sha512::new_with_prefix("skillrein-digest-v1\0"), vec![0; 128 << 10]);
    for (path, entry) in entries {
        let (mut sha512, mut sha256) = (Sha512::new(), sha2::Sha256::new());
        let kind = match &entry.kind {
            EntryKind::Symlink { target } => {
                sha512.update(target.as_os_str().as_bytes());
                "l"
            }
            EntryKind::File { executable } => {
                let mut file = skill::open_listed(&folder, path).at("open", dir.join(path))?;
                while let n @ 1.. = file.read(&mut buffer).at("read", dir.join(path))? {
                    sha512.update(buffer.get(..n).unwrap_or_default());
                    sha256.update(buffer.get(..n).unwrap_or_default());
                }
                // Both digests must be of the same bytes.
                if Hash(sha256.finalize().into()) != entry.hash {
                    let message = format!("{} changed while it was read", dir.join(path).display());
                    return Err(Error::check(message));
                }
                if *executable { "x" } else { "f" }
            }
        };
        listing.update(format!("{kind} {} ", hex::encode(sha512.finalize())));
        listing.update([path.as_os_str().as_bytes(), b"\0"].concat());
    }
    Ok(AnyDigest::sha512(listing.finalize().into()))
}
