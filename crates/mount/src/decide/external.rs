//! Asking an external provider. It answers about a folder and not about bytes, so its answer is
//! used only for bytes that were there, untouched, from before it started until they were copied.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};
use serde::Deserialize;
use skillrein_core::{
    audit::Exposure,
    base::files,
    ledger::Ledger,
    model::{Digest, Hash},
    skill::{EntryKind, META_DIR, Tree, is_outside_digest, is_skill_md, open_file},
};

use super::{DecisionCommand, Failure, Ruling, Ticket};
use crate::{
    content::Spool,
    protocol::{Answer, Mapping},
    survey::{Meta, Survey},
    version::{Live, Version},
};

const MOST_REASON: usize = 1000;

pub struct Inquiry<'a> {
    pub command: &'a DecisionCommand,
    pub spool: &'a Arc<Spool>,
    pub ledger: &'a Ledger,
    pub ticket: &'a Ticket,
    pub root: Meta,
    /// Taken before the inquiry, and settled.
    pub survey: &'a Survey,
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

impl Inquiry<'_> {
    /// `snapshots` has the digest of each that was served before. `meta_seen` gets the fingerprint
    /// of the `.skill-meta` that the answer is about.
    pub fn ask(
        &self,
        snapshots: &mut HashMap<PathBuf, Digest>,
        survey_meta: &dyn Fn() -> Survey,
        meta_seen: &mut Option<Hash>,
    ) -> Result<Ruling, Failure> {
        let Ticket { name, folder, .. } = self.ticket;
        let tree = self.ledger.read(folder);
        let live = Live { root: self.root, survey: self.survey, tree: tree.as_ref().ok() };
        self.command.scan(folder)?;
        let mut last_snapshot = None;
        // A snapshot that `resolve` has only just written takes a second call to be sure of.
        for _ in 0..2 {
            let meta = survey_meta();
            meta.settle();
            *meta_seen = Some(meta.fingerprint());
            let (answer, mapping) = Answer::parse(&self.command.resolve(folder)?, name)
                .map_err(|why| format!("the provider's answer is rejected: {why}"))?;
            let (decision, version) = match mapping {
                Mapping::Hidden => (Exposure::Hidden, None),
                Mapping::Current => {
                    let tree = tree.as_ref().map_err(|e| Failure::Other(e.to_string()));
                    let version = tree.and_then(|tree| self.copy(folder, tree, self.survey, live));
                    // A file made in the tick of the survey has no stamp to show that it stayed.
                    let mut paths = live.tree.iter().flat_map(|tree| tree.entries.keys());
                    if !self.survey.still_holds(folder)
                        || paths.any(|it| self.survey.get(it).is_none())
                    {
                        return Err(Failure::Unsettled);
                    }
                    (Exposure::Current, Some(version?))
                }
                Mapping::Fallback(target) => {
                    let version = self.snapshot(&target, live)?;
                    let within = target.strip_prefix(META_DIR).unwrap_or(&target);
                    let is_steady =
                        survey_meta().fingerprint_under(within) == meta.fingerprint_under(within);
                    if !is_steady && last_snapshot.replace(version.digest) != Some(version.digest) {
                        continue;
                    }
                    if *snapshots.entry(target.clone()).or_insert(version.digest) != version.digest
                    {
                        return Err(format!(
                            "{} changed after it was first served",
                            target.display()
                        )
                        .into());
                    }
                    (Exposure::Fallback, Some(version))
                }
            };
            let reason = answer.reason.map(|it| it.chars().take(MOST_REASON).collect());
            let found = live.tree.map(Tree::digest);
            return Ok(Ruling { status: answer.status, decision, reason, found, version });
        }
        Err("its snapshot keeps changing".to_owned().into())
    }

    fn snapshot(&self, target: &Path, live: Live<'_>) -> Result<Version, Failure> {
        let refuse = |why: &str| Failure::Other(format!("the snapshot {} {why}", target.display()));
        let path = self.ticket.folder.join(target);
        open_folder(&path).map_err(|_| refuse("is missing, or is not a real folder"))?;
        let tree =
            Tree::read(&path).map_err(|e| refuse(&format!("cannot be read: {}", e.message)))?;
        if !tree.entries.keys().any(|path| is_skill_md(path.as_os_str())) {
            return Err(refuse("has no SKILL.md"));
        }
        if !matches_manifest(&path, &tree) {
            return Err(refuse("differs from the manifest beside it"));
        }
        // A failure here is never a reason to go on showing the live folder's earlier bytes.
        self.copy(&path, &tree, &Survey::of_skill(&path, |_| {}), live).map_err(|it| match it {
            Failure::Unsettled => refuse("changed while it was read"),
            other => other,
        })
    }

    fn copy(
        &self,
        from: &Path,
        tree: &Tree,
        survey: &Survey,
        live: Live<'_>,
    ) -> Result<Version, Failure> {
        let dir = open_folder(from).map_err(|_| Failure::Unsettled)?;
        Version::new(tree, from, survey.folders(), live, |path, entry| {
            let file = open_file(&dir, path).map_err(|_| Failure::Unsettled)?;
            let held = self.ticket.shown.as_ref().and_then(|it| it.content(path));
            let content = match held.filter(|it| it.hash == entry.hash) {
                Some(held) => held.is_in(&file).map(|is_in| is_in.then(|| held.clone())),
                None => self.spool.keep(&file, entry).map(|it| it.map(Arc::new)),
            };
            let failed = |e| format!("cannot keep a copy of {}: {e}", path.display());
            content.map_err(failed)?.ok_or(Failure::Unsettled)
        })
    }
}

fn open_folder(path: &Path) -> rustix::io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    rustix::fs::openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).map(File::from)
}

/// Whether the snapshot agrees with `VERSION.json`, if that lists files.
fn matches_manifest(snapshot: &Path, tree: &Tree) -> bool {
    let Ok(text) = files::read_text(&snapshot.with_extension("json")) else { return false };
    let listed = match text.map(|text| serde_json::from_str::<Manifest>(&text)) {
        None | Some(Ok(Manifest { file_hashes: None })) => return true,
        Some(Ok(Manifest { file_hashes: Some(listed) })) => listed,
        Some(Err(_)) => return false,
    };
    let found = tree.entries.iter().filter(|(_, it)| matches!(it.kind, EntryKind::File { .. }));
    let listed = listed.iter().filter(|(path, _)| !is_outside_digest(path));
    found.map(|(path, it)| (path, it.hash)).eq(listed.map(|(path, it)| (path, it.0)))
}
