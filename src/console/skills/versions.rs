//! A skill's files: in its folder, in the versions that the ledger keeps, or at a Guardian.

use std::{collections::BTreeSet, fmt::Display, path::PathBuf};

use serde_json::{Value, json};
use skillrein_core::{
    approval::Operator,
    audit::{self, Event, LogId},
    base::{Error, Result},
    gate::newly_allowed,
    ledger::{Ledger, Stored},
    model::{Digest, Manifest, Op, RawPath},
    skill::{Entry, EntryKind, ListedFile, Listing, SkillDir, Tree},
};
use skillrein_guardian::operator::Admin;
use skillrein_runtime::diff::{self, Side};
use skillrein_scan::Bundle;

use super::Inventory;
use crate::console::{Caller, files::File, team, web::Query};

const NOT_UPLOADED: &str =
    "the Guardian lacks its text, since it is binary, large or a secret file";

/// One version, and the listing that its files are proved against as they are read.
struct SkillFiles<'a> {
    listing: Listing,
    store: Store<'a>,
}

enum Store<'a> {
    Folder(PathBuf, Tree),
    Guardian(&'a Admin),
}

impl SkillFiles<'_> {
    /// The page names bytes by their digest, so it never shows others in their place.
    fn open(ledger: &Ledger, skill: &SkillDir, digest: Digest) -> Result<Self> {
        let in_folder =
            |dir, tree| Self { listing: Listing::of(&tree), store: Store::Folder(dir, tree) };
        if let Some(tree) = ledger.read(&skill.path).ok().filter(|tree| tree.digest() == digest) {
            return Ok(in_folder(skill.path.clone(), tree));
        }
        if !ledger.manifests(skill).iter().any(|known| known.digest == digest) {
            return Err(changed_meanwhile());
        }
        match ledger.stored(digest) {
            Stored::Intact(dir, tree) => Ok(in_folder(dir, tree)),
            _ => Err(Error::check("the ledger's copy of that version is missing or was changed")),
        }
    }

    /// `None` if a Guardian has only the file's hash.
    fn side(&self, path: &RawPath) -> Result<Option<Side>> {
        let link = |target: &dyn Display| format!("a link to {target}\n");
        let Some(file) = self.listing.get(path) else { return Ok(Some((Some(String::new()), 0))) };
        Ok(match &self.store {
            Store::Guardian(admin) => admin.text(file.hash)?.map(|text| {
                let size = text.len() as u64;
                (Some(if file.is_link() { link(&text) } else { text }), size)
            }),
            Store::Folder(dir, tree) => match tree.entries.get(&**path) {
                Some(Entry { kind: EntryKind::Symlink { target }, size, .. }) => {
                    Some((Some(link(&target.display())), *size))
                }
                Some(entry) => Some((Bundle::open(dir, tree)?.shown(path)?, entry.size)),
                None => None,
            },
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
fn open_versions<'a, const N: usize>(
    Caller { console, team }: Caller<'a>,
    id: &str,
    query: &Query,
    keys: [&str; N],
) -> Result<[Result<SkillFiles<'a>>; N]> {
    if let Some((team, _)) = team.zip(team::own(id)) {
        return Ok(keys.map(|key| {
            let uploaded = team.admin.uploaded(&query.parse(key)?)?;
            let uploaded =
                uploaded.ok_or_else(|| Error::input("nobody has uploaded that version"))?;
            Ok(SkillFiles { listing: uploaded.listing, store: Store::Guardian(team.admin) })
        }));
    }
    let inventory = Inventory::load(console)?;
    let skill = inventory.find(id)?.found.skill()?;
    Ok(keys.map(|key| SkillFiles::open(&inventory.operator.ledger, &skill, query.parse(key)?)))
}

fn path_in(query: &Query) -> Result<RawPath> {
    query.get("path").to_owned().try_into().map_err(Error::input)
}

pub fn between(old: &Listing, new: &Listing) -> Vec<File> {
    let change = |path: &RawPath| {
        let (was, is) = (old.get(path), new.get(path));
        let op = match (was, is) {
            _ if was == is => return None,
            (None, _) => Op::Create,
            (_, None) => Op::Delete,
            (Some(was), Some(is)) if was.hash == is.hash => Op::Chmod,
            _ => Op::Overwrite,
        };
        let kind = |file: ListedFile| (file.is_executable(), file.is_link());
        let note = match is.map(kind).filter(|is| was.map(kind) != Some(*is)) {
            Some((true, _)) => "now executable",
            Some((_, true)) => "a link",
            Some(_) if was.is_some() => "now a plain file",
            _ => "",
        };
        Some(File { op, path: path.clone(), dir: false, note: note.to_owned(), diff: None })
    };
    let paths = BTreeSet::from_iter(old.iter().chain(new.iter()).map(|(path, _)| path));
    paths.into_iter().filter_map(change).collect()
}

pub fn file(caller: Caller<'_>, id: &str, query: &Query) -> Result<Value> {
    let ([version], path) = (open_versions(caller, id, query, ["digest"])?, path_in(query)?);
    let version = version?;
    version.listing.get(&path).ok_or_else(|| Error::input("the skill has no such file"))?;
    Ok(match version.side(&path)? {
        Some((text, size)) => json!({ "text": text, "size": size }),
        None => json!({ "text": null, "size": 0, "why": NOT_UPLOADED }),
    })
}

pub fn changes(caller: Caller<'_>, id: &str, query: &Query) -> Result<Vec<File>> {
    let [old, new] = open_versions(caller, id, query, ["from", "to"])?;
    Ok(between(&old?.listing, &new?.listing))
}

pub fn diff(caller: Caller<'_>, id: &str, query: &Query) -> Result<Vec<String>> {
    let ([old, new], path) = (open_versions(caller, id, query, ["from", "to"])?, path_in(query)?);
    let (old, new) = (old?, new?);
    let hash = |files: &SkillFiles<'_>| files.listing.get(&path).map(|file| file.hash);
    if hash(&old) == hash(&new) {
        return Ok(Vec::new());
    }
    let Some((was, is)) = old.side(&path)?.zip(new.side(&path)?) else {
        return Ok(vec![NOT_UPLOADED.to_owned()]);
    };
    let subtle = match is.0.as_ref().is_some_and(|text| text.contains("[redacted ")) {
        true => "only a redacted value, line ends or the encoding changed",
        false => "only line ends or the encoding changed",
    };
    let lines = diff::between(was, is);
    let is_subtle = lines.is_empty() && hash(&old).and(hash(&new)).is_some();
    Ok(if is_subtle { vec![subtle.to_owned()] } else { lines })
}
