//! Asking an external provider. It answers about a folder and not about bytes, so its answer is
//! used only for bytes that were there, untouched, from before it started until they were copied.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{CWD, Mode, OFlags};
use serde::Deserialize;
use skillrein_core::{
    audit::Exposure,
    base::{files, nofollow},
    ledger::Ledger,
    model::{Digest, Hash},
    skill::{EntryKind, META_DIR, Tree, is_outside_digest, open_listed},
};

use super::{DecisionCommand, Failure, ProviderDecision, SkillState};
use crate::{
    content::Spool,
    protocol::{Mapping, ProviderAnswer},
    stat::{Meta, StatTree},
    version::{Live, Version},
};

const MOST_REASON: usize = 1000;

pub struct ExternalQuery<'a> {
    pub command: &'a DecisionCommand,
    pub spool: &'a Arc<Spool>,
    pub ledger: &'a Ledger,
    pub state: &'a SkillState,
    pub root: Meta,
    /// Taken before the query, and settled.
    pub stats: &'a StatTree,
}

/// The part of a skill-ledger manifest that lists a snapshot's files.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    file_hashes: Option<BTreeMap<PathBuf, Digest>>,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self::Other(message)
    }
}

impl ExternalQuery<'_> {
    /// `snapshots` has the digest of each that was served before. `meta_seen` gets the fingerprint
    /// of the `.skill-meta` that the answer is about.
    pub fn ask(
        &self,
        snapshots: &mut HashMap<PathBuf, Digest>,
        stat_meta_dir: &dyn Fn() -> StatTree,
        meta_seen: &mut Option<Hash>,
    ) -> Result<ProviderDecision, Failure> {
        let SkillState { name, folder, .. } = self.state;
        let tree = self.ledger.read(folder);
        let live = Live { root: self.root, stats: self.stats, tree: tree.as_ref().ok() };
        self.command.scan(folder)?;
        let mut last_snapshot = None;
        // A snapshot that `resolve` has only just written takes a second call to be sure of.
        for _ in 0..2 {
            let meta = stat_meta_dir();
            meta.settle();
            *meta_seen = Some(meta.fingerprint());
            let (answer, mapping) = ProviderAnswer::parse(&self.command.resolve(folder)?, name)
                .map_err(|why| format!("the provider's answer is rejected: {why}"))?;
            let (decision, version) = match mapping {
                Mapping::Hidden => (Exposure::Hidden, None),
                Mapping::Current => {
                    let tree = tree.as_ref().map_err(|e| Failure::Other(e.to_string()));
                    let version = tree.and_then(|tree| self.copy(folder, tree, self.stats, live));
                    // A file made in the tick in which the stats were taken has no stamp to show that it stayed.
                    let mut paths = live.tree.iter().flat_map(|tree| tree.entries.keys());
                    if !self.stats.still_holds(folder)
                        || paths.any(|path| self.stats.get(path).is_none())
                    {
                        return Err(Failure::Unsettled);
                    }
                    (Exposure::Current, Some(version?))
                }
                Mapping::Fallback(target) => {
                    let version = self.snapshot(&target, live)?;
                    let within = target.strip_prefix(META_DIR).unwrap_or(&target);
                    let is_steady =
                        stat_meta_dir().fingerprint_under(within) == meta.fingerprint_under(within);
                    if !is_steady && last_snapshot.replace(version.digest) != Some(version.digest) {
                        continue;
                    }
                    if *snapshots.entry(target.clone()).or_insert(version.digest) != version.digest
                    {
                        let target = target.display();
                        return Err(format!("{target} changed after it was first served").into());
                    }
                    (Exposure::Fallback, Some(version))
                }
            };
            let reason = answer.reason.map(|reason| reason.chars().take(MOST_REASON).collect());
            let found = live.tree.map(Tree::digest);
            return Ok(ProviderDecision {
                status: answer.status,
                decision,
                reason,
                found,
                version,
            });
        }
        Err("its snapshot keeps changing".to_owned().into())
    }

    fn snapshot(&self, target: &Path, live: Live<'_>) -> Result<Version, Failure> {
        let refuse = |why: &str| Failure::Other(format!("the snapshot {} {why}", target.display()));
        let path = self.state.folder.join(target);
        open_folder(&path).map_err(|_| refuse("is missing, or is not a real folder"))?;
        let tree =
            Tree::read(&path).map_err(|e| refuse(&format!("cannot be read: {}", e.message)))?;
        if tree.skill_md().is_none() {
            return Err(refuse("has no SKILL.md"));
        }
        if !matches_manifest(&path, &tree) {
            return Err(refuse("differs from the manifest beside it"));
        }
        // A failure here is never a reason to go on showing the live folder's earlier bytes.
        self.copy(&path, &tree, &StatTree::of_skill(&path, |_| {}), live).map_err(|failure| {
            match failure {
                Failure::Unsettled => refuse("changed while it was read"),
                other => other,
            }
        })
    }

    fn copy(
        &self,
        from: &Path,
        tree: &Tree,
        stats: &StatTree,
        live: Live<'_>,
    ) -> Result<Version, Failure> {
        let dir = open_folder(from).map_err(|_| Failure::Unsettled)?;
        Version::new(tree, from, stats.folders(), live, |path, entry| {
            let file = open_listed(&dir, path).map_err(|_| Failure::Unsettled)?;
            let held = self.state.shown.as_ref().and_then(|shown| shown.content(path));
            let content = match held.filter(|held| held.hash == entry.hash) {
                Some(held) => held.is_in(&file).map(|is_in| is_in.then(|| held.clone())),
                None => self.spool.keep(&file, entry).map(|kept| kept.map(Arc::new)),
            };
            let failed = |e| format!("cannot keep a copy of {}: {e}", path.display());
            content.map_err(failed)?.ok_or(Failure::Unsettled)
        })
    }
}

fn open_folder(path: &Path) -> rustix::io::Result<File> {
    nofollow::open(CWD, path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty()).map(File::from)
}

/// Whether the snapshot agrees with `VERSION.json`, if that lists files.
fn matches_manifest(snapshot: &Path, tree: &Tree) -> bool {
    let Ok(text) = files::read_text(&snapshot.with_extension("json")) else { return false };
    let listed = match text.map(|text| serde_json::from_str::<Manifest>(&text)) {
        None | Some(Ok(Manifest { file_hashes: None })) => return true,
        Some(Ok(Manifest { file_hashes: Some(listed) })) => listed,
        Some(Err(_)) => return false,
    };
    let found =
        tree.entries.iter().filter(|(_, entry)| matches!(entry.kind, EntryKind::File { .. }));
    let listed = listed.iter().filter(|(path, _)| !is_outside_digest(path));
    found.map(|(path, entry)| (path, entry.hash)).eq(listed.map(|(path, digest)| (path, digest.0)))
}
