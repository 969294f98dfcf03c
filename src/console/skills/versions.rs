//! A skill's files, in its folder and in the versions that the ledger keeps.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use skillrein_core::{
    audit::{self, Event, LogId},
    base::{Error, Result},
    ledger::Stored,
    model::{Digest, Manifest, Op, RawPath, SkillName},
    skill::{EntryKind, SkillDir, Tree},
};
use skillrein_scan::Bundle;

use super::Shelf;
use crate::console::{
    Console,
    files::{self, File, Side},
    web::Query,
};

/// A folder, and the listing that its files are proved against as they are read.
struct Version(PathBuf, Tree);

impl Version {
    fn side(&self, path: &Path) -> Result<Side> {
        Ok(match self.1.entries.get(path).map(|entry| (&entry.kind, entry.size)) {
            None => (Some(String::new()), 0),
            Some((EntryKind::Symlink { target }, size)) => {
                (Some(format!("a link to {}\n", target.display())), size)
            }
            Some((_, size)) => (Bundle::open(&self.0, &self.1)?.shown(path)?, size),
        })
    }
}

pub fn changed_meanwhile() -> Error {
    Error::check("the skill has changed since this page was loaded")
        .help("reload the page, and review what is there now")
}

impl Shelf<'_> {
    /// The newest first.
    pub(super) fn versions(&self, name: &SkillName) -> Result<Vec<Value>> {
        let log = audit::read(&self.console.home, &LogId::operator()).unwrap_or_default();
        let version = |it: &Manifest| {
            let approval = log.iter().rfind(|record| {
                matches!(&record.event, Event::SkillApproved { manifest, .. } if manifest == it)
            });
            let (root, revoked) = (self.trust.root(), self.trust.revoked());
            json!({
                "version": it.version,
                "digest": it.digest,
                "level": it.verification,
                "caps": it.caps,
                "signer": root.get(&it.signer).map_or(it.signer.to_string(), |it| it.name.clone()),
                "time": approval.map(|record| record.time),
                "revoked": revoked.digests.contains(&it.digest) || revoked.signers.contains(&it.signer),
            })
        };
        Ok(self.ledger.manifests(name).iter().map(version).collect())
    }

    /// The page names bytes by their digest, so it never shows others in their place.
    fn version(&self, skill: &SkillDir, digest: Digest) -> Result<Version> {
        if let Some(tree) = self.ledger.read(&skill.path).ok().filter(|it| it.digest() == digest) {
            return Ok(Version(skill.path.clone(), tree));
        }
        if !self.ledger.manifests(&skill.name).iter().any(|it| it.digest == digest) {
            return Err(changed_meanwhile());
        }
        match self.ledger.stored(digest) {
            Stored::Intact(dir, tree) => Ok(Version(dir, tree)),
            _ => Err(Error::check("the ledger's copy of that version is missing or was changed")),
        }
    }
}

fn named<const N: usize>(
    console: &Console,
    id: &str,
    query: &Query,
    names: [&str; N],
) -> Result<[Result<Version>; N]> {
    let shelf = Shelf::load(console)?;
    let skill = shelf.find(id)?.found.skill()?;
    Ok(names.map(|name| shelf.version(&skill, query.parse(name)?)))
}

fn path_in(query: &Query) -> Result<RawPath> {
    query.get("path").to_owned().try_into().map_err(Error::input)
}

pub fn between(old: &Tree, new: &Tree) -> Vec<File> {
    let change = |path: &PathBuf| {
        let (was, is) = (old.entries.get(path), new.entries.get(path));
        let op = match (was, is) {
            _ if was == is => return None,
            (None, _) => Op::Create,
            (_, None) => Op::Delete,
            (Some(was), Some(is)) if was.hash == is.hash => Op::Chmod,
            _ => Op::Overwrite,
        };
        let kind = is.map(|it| &it.kind).filter(|kind| was.is_none_or(|was| was.kind != **kind));
        let note = match kind {
            Some(EntryKind::File { executable: true }) => "now executable",
            Some(EntryKind::File { .. }) if was.is_some() => "now a plain file",
            Some(EntryKind::Symlink { .. }) => "a link",
            _ => "",
        };
        Some(File { op, path: path.as_path().into(), dir: false, note: note.to_owned() })
    };
    let paths = BTreeSet::from_iter(old.entries.keys().chain(new.entries.keys()));
    paths.into_iter().filter_map(change).collect()
}

pub fn file(console: &Console, id: &str, query: &Query) -> Result<Value> {
    let ([version], path) = (named(console, id, query, ["digest"])?, path_in(query)?);
    let version = version?;
    if !version.1.entries.contains_key(&*path) {
        return Err(Error::input("the skill has no such file"));
    }
    let (text, size) = version.side(&path)?;
    Ok(json!({ "text": text, "size": size }))
}

pub fn changes(console: &Console, id: &str, query: &Query) -> Result<Vec<File>> {
    let [old, new] = named(console, id, query, ["from", "to"])?;
    Ok(between(&old?.1, &new?.1))
}

pub fn diff(console: &Console, id: &str, query: &Query) -> Result<Vec<String>> {
    let ([old, new], path) = (named(console, id, query, ["from", "to"])?, path_in(query)?);
    let (old, new) = (old?, new?);
    let hash = |it: &Version| it.1.entries.get(&*path).map(|entry| entry.hash);
    let lines = files::diff(old.side(&path)?, new.side(&path)?);
    let is_subtle = lines.is_empty() && hash(&old).zip(hash(&new)).is_some_and(|(a, b)| a != b);
    Ok(if is_subtle { vec!["only line ends or the encoding changed".to_owned()] } else { lines })
}
