//! A skill's files, in its folder and in the versions that the ledger keeps.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use skillrein_core::{
    approval::Operator,
    audit::{self, Event, LogId},
    base::{Error, Result},
    gate::newly_allowed,
    ledger::{Ledger, Stored},
    model::{Digest, Manifest, Op, RawPath},
    skill::{EntryKind, SkillDir, Tree},
};
use skillrein_runtime::diff::{self, Side};
use skillrein_scan::Bundle;

use super::Inventory;
use crate::console::{Console, files::File, web::Query};

/// A folder, and the listing that its files are proved against as they are read.
struct SkillFiles {
    dir: PathBuf,
    tree: Tree,
}

impl SkillFiles {
    /// The page names bytes by their digest, so it never shows others in their place.
    fn open(ledger: &Ledger, skill: &SkillDir, digest: Digest) -> Result<Self> {
        if let Some(tree) = ledger.read(&skill.path).ok().filter(|tree| tree.digest() == digest) {
            return Ok(Self { dir: skill.path.clone(), tree });
        }
        if !ledger.manifests(skill).iter().any(|known| known.digest == digest) {
            return Err(changed_meanwhile());
        }
        match ledger.stored(digest) {
            Stored::Intact(dir, tree) => Ok(Self { dir, tree }),
            _ => Err(Error::check("the ledger's copy of that version is missing or was changed")),
        }
    }

    fn side(&self, path: &Path) -> Result<Side> {
        Ok(match self.tree.entries.get(path).map(|entry| (&entry.kind, entry.size)) {
            None => (Some(String::new()), 0),
            Some((EntryKind::Symlink { target }, size)) => {
                (Some(format!("a link to {}\n", target.display())), size)
            }
            Some((_, size)) => (Bundle::open(&self.dir, &self.tree)?.shown(path)?, size),
        })
    }
}

pub fn changed_meanwhile() -> Error {
    Error::check("the skill has changed since this page was loaded")
        .help("reload the page, and review what is there now")
}

/// The newest first.
pub fn list(operator: &Operator, skill: &SkillDir) -> Vec<Value> {
    let log = audit::read(&operator.home, &LogId::operator()).unwrap_or_default();
    let version = |approved: &Manifest, before: Option<&Manifest>| {
        let approval = log.iter().rfind(|record| {
                matches!(&record.event, Event::SkillApproved { manifest, .. } if manifest == approved)
            });
        let (root, revoked) = (operator.trust.root(), operator.trust.revoked());
        json!({
            "version": approved.version,
            "digest": approved.digest,
            "level": approved.verification,
            "caps": approved.caps,
            "wider": before.map(|before| newly_allowed(&before.caps, &approved.caps)),
            "signer": root.get(&approved.signer).map_or(approved.signer.to_string(), |signer| signer.name.clone()),
            "time": approval.map(|record| record.time),
            "revoked": revoked.digests.contains(&approved.digest) || revoked.signers.contains(&approved.signer),
        })
    };
    let all = operator.ledger.manifests(skill);
    all.iter().enumerate().map(|(at, approved)| version(approved, all.get(at + 1))).collect()
}

/// The version whose digest is each of the query's parameters `keys`.
fn open_versions<const N: usize>(
    console: &Console,
    id: &str,
    query: &Query,
    keys: [&str; N],
) -> Result<[Result<SkillFiles>; N]> {
    let inventory = Inventory::load(console)?;
    let skill = inventory.find(id)?.found.skill()?;
    Ok(keys.map(|key| SkillFiles::open(&inventory.operator.ledger, &skill, query.parse(key)?)))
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
        let kind =
            is.map(|entry| &entry.kind).filter(|kind| was.is_none_or(|was| was.kind != **kind));
        let note = match kind {
            Some(EntryKind::File { executable: true }) => "now executable",
            Some(EntryKind::File { .. }) if was.is_some() => "now a plain file",
            Some(EntryKind::Symlink { .. }) => "a link",
            _ => "",
        };
        Some(File {
            op,
            path: path.as_path().into(),
            dir: false,
            note: note.to_owned(),
            diff: None,
        })
    };
    let paths = BTreeSet::from_iter(old.entries.keys().chain(new.entries.keys()));
    paths.into_iter().filter_map(change).collect()
}

pub fn file(console: &Console, id: &str, query: &Query) -> Result<Value> {
    let ([version], path) = (open_versions(console, id, query, ["digest"])?, path_in(query)?);
    let version = version?;
    if !version.tree.entries.contains_key(&*path) {
        return Err(Error::input("the skill has no such file"));
    }
    let (text, size) = version.side(&path)?;
    Ok(json!({ "text": text, "size": size }))
}

pub fn changes(console: &Console, id: &str, query: &Query) -> Result<Vec<File>> {
    let [old, new] = open_versions(console, id, query, ["from", "to"])?;
    Ok(between(&old?.tree, &new?.tree))
}

pub fn diff(console: &Console, id: &str, query: &Query) -> Result<Vec<String>> {
    let ([old, new], path) = (open_versions(console, id, query, ["from", "to"])?, path_in(query)?);
    let (old, new) = (old?, new?);
    let hash = |files: &SkillFiles| files.tree.entries.get(&*path).map(|entry| entry.hash);
    if hash(&old) == hash(&new) {
        return Ok(Vec::new());
    }
    let lines = diff::between(old.side(&path)?, new.side(&path)?);
    let is_subtle = lines.is_empty() && hash(&old).and(hash(&new)).is_some();
    Ok(if is_subtle { vec!["only line ends or the encoding changed".to_owned()] } else { lines })
}
