//! Skills' files, kept so that operators can read what they approve.
//!
//! They come from operators and from the serving account's ledger. A client's `body` is never
//! among them: the standard forbids keeping it, and nothing ties it to a digest. A listing is kept
//! under the digest that it hashes to, and a text under its own hash, so neither can stand in for
//! other bytes. The exception is a text with its secrets redacted, which is kept apart, and which
//! the console names as its uploader's word.

use std::{borrow::Cow, collections::BTreeSet, os::unix::ffi::OsStrExt, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{Error, Result, files},
    model::{Hash, secret_file::SecretFormat, secrets},
    skill::{EntryKind, Listing, Tree},
};
use skillrein_scan::{self as scan, Bundle, Severity};

use super::{
    inspect::{self, Finding},
    registry,
    store::{Db, args, to_json},
    wire::{Name, digest::AnyDigest},
};

/// Of one skill, so that its order stays within a request's limit.
const MOST_TEXT: u64 = 4 << 20;
const MOST_FINDINGS: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Upload {
    pub name: Name,
    pub listing: Listing,
    /// The same bytes' SHA-512 digest. As in an approval, that is the operator's word.
    twin: AnyDigest,
    /// The gravest first, each with its file.
    findings: Vec<(String, Finding)>,
    /// Text files and links' targets, in base64.
    pub texts: Vec<String>,
    /// Those that hold a secret, without it: each file's hash, and the text in base64.
    #[serde(default)]
    pub redacted: Vec<(Hash, String)>,
}

/// What a Guardian has of one version of a skill.
pub struct Uploaded {
    pub listing: Listing,
    pub findings: Vec<(String, Finding)>,
    /// The paths whose text it lacks.
    pub unread: Vec<String>,
    /// The paths whose text it has only with secrets redacted.
    pub redacted: Vec<String>,
}

impl Upload {
    /// Binary files and secret files stay behind, and so do the largest once the limit is reached.
    pub fn read(name: Name, dir: &Path, tree: &Tree) -> Result<Self> {
        let (bundle, mut room, mut texts) = (Bundle::open(dir, tree)?, MOST_TEXT, Vec::new());
        let (mut files, main) = (Vec::from_iter(bundle.files()), tree.skill_md());
        let mut redacted = Vec::new();
        files.sort_by_key(|(_, path, entry)| (Some(*path) != main, entry.size));
        for (file, path, entry) in files {
            let Some(left) = room.checked_sub(entry.size) else { continue };
            if let EntryKind::Symlink { target } = &entry.kind {
                texts.push(STANDARD.encode(target.as_os_str().as_bytes()));
            } else {
                let shown = bundle.shown(path)?.filter(|text| !is_secret_file(path, text));
                let Some(text) = shown else { continue };
                match secrets::redact_versions([&text]) {
                    [Cow::Owned(text)] => redacted.push((entry.hash, STANDARD.encode(text))),
                    [Cow::Borrowed(_)] => texts.push(STANDARD.encode(bundle.read(file)?)),
                }
            }
            room = left;
        }
        let mut found = scan::skill(dir, tree)?.findings;
        found.retain(|it| it.severity > Severity::Note);
        found.sort_by_key(|it| it.severity != Severity::Deny);
        let findings = found.into_iter().take(MOST_FINDINGS).map(|it| {
            let (rule, denies) = (it.rule.id().to_owned(), it.severity == Severity::Deny);
            (it.place.file, Finding { rule, denies, line: it.place.line })
        });
        let (listing, twin) = (Listing::of(tree), inspect::sha512_of(dir, tree)?);
        Ok(Self { name, listing, twin, findings: findings.collect(), texts, redacted })
    }

    pub(crate) fn store(&self, db: &mut Db) -> Result<()> {
        // The digest ends each path with a NUL, so one path could pass for several files.
        if self.listing.iter().any(|(path, _)| path.as_os_str().as_bytes().contains(&0)) {
            return Err(Error::input("a path of the skill holds a NUL"));
        }
        let listed = BTreeSet::from_iter(self.listing.iter().map(|(_, file)| file.hash));
        for text in &self.texts {
            let hash = STANDARD.decode(text).ok().map(Hash::of).filter(|it| listed.contains(it));
            let hash =
                hash.ok_or_else(|| Error::input("a text is of none of the skill's files"))?;
            let sql = "INSERT INTO texts VALUES ($1, $2) ON CONFLICT DO NOTHING";
            db.run(sql, &args![&*hash.to_string(), &**text])?;
        }
        for (hash, text) in &self.redacted {
            if !listed.contains(hash) || STANDARD.decode(text).is_err() {
                return Err(Error::input("a text is of none of the skill's files"));
            }
            let sql = "INSERT INTO redacted_texts VALUES ($1, $2)
                ON CONFLICT (hash) DO UPDATE SET content = excluded.content";
            db.run(sql, &args![&*hash.to_string(), &**text])?;
        }
        let (digest, name) = (self.listing.digest().to_string(), &*self.name);
        let (listing, findings) = (to_json(&self.listing)?, to_json(&self.findings)?);
        db.run(
            "INSERT INTO uploads VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (digest, name) DO UPDATE SET findings = excluded.findings",
            &args![&*digest, name, self.twin.as_str(), &*listing, &*findings],
        )
    }
}

/// A name such as `hotkeys.json` or `id_lookup.sh` is that of a key only if a key is inside.
fn is_secret_file(path: &Path, text: &str) -> bool {
    SecretFormat::of(path)
        .is_some_and(|it| it != SecretFormat::Key || it.mask(text.as_bytes(), "").is_some())
}

pub(crate) fn exists(db: &mut Db, digest: &str) -> Result<bool> {
    Ok(db.first("SELECT 1 FROM uploads WHERE digest = $1", &args![digest])?.is_some())
}

pub(crate) fn find(db: &mut Db, digest: &AnyDigest) -> Result<Option<Uploaded>> {
    let sql = if digest.sha256().is_some() {
        "SELECT listing, findings FROM uploads WHERE digest = $1"
    } else {
        "SELECT listing, findings FROM uploads WHERE twin = $1"
    };
    let Some(row) = db.first(sql, &args![digest.as_str()])? else { return Ok(None) };
    let (listing, mut unread, mut redacted): (Listing, _, _) = (row.json(0)?, vec![], vec![]);
    for (path, file) in listing.iter() {
        let mut has = |sql| db.first(sql, &args![&*file.hash.to_string()]).map(|it| it.is_some());
        if !has("SELECT 1 FROM texts WHERE hash = $1")? {
            let is_redacted = has("SELECT 1 FROM redacted_texts WHERE hash = $1")?;
            if is_redacted { &mut redacted } else { &mut unread }.push(path.display().to_string());
        }
    }
    Ok(Some(Uploaded { listing, findings: row.json(1)?, unread, redacted }))
}

pub(crate) fn text(db: &mut Db, hash: Hash) -> Result<Option<String>> {
    let mut row = |sql| db.first(sql, &args![&*hash.to_string()]);
    let bytes = if let Some(row) = row("SELECT content FROM texts WHERE hash = $1")? {
        STANDARD.decode(row.text(0)?).ok().filter(|bytes| Hash::of(bytes) == hash)
    } else if let Some(row) = row("SELECT content FROM redacted_texts WHERE hash = $1")? {
        STANDARD.decode(row.text(0)?).ok()
    } else {
        return Ok(None);
    };
    let bytes = bytes.ok_or_else(|| Error::check("the Guardian's copy of that file is damaged"))?;
    Ok(Some(files::decode_lossy(&bytes).replace("\r\n", "\n")))
}

/// The version that this one updates: the last that was approved under its name before it was.
pub(crate) fn previous(db: &mut Db, name: &str, digest: &AnyDigest) -> Result<Option<AnyDigest>> {
    let own = registry::both_digests(db, digest)?;
    let sql = "SELECT digest FROM approvals LEFT JOIN operations ON operations.id = operation
        WHERE name = $1 ORDER BY coalesce(at, 0)";
    let rows = db.query(sql, &args![name])?;
    let before = rows.iter().take_while(|row| !own.iter().any(|own| row.text(0).ok() == Some(own)));
    before.last().map(|row| row.parse(0)).transpose()
}
