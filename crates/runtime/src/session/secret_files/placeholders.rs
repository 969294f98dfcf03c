//! Keeping placeholders from taking the place of values, in files and in git.

use std::{
    ffi::OsStr,
    fs::{self, File},
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    path::{Path, PathBuf},
};

use rustix::fs::OFlags;
use skillrein_core::{
    audit::git_index::Index,
    base::{
        Context, Result,
        nofollow::{self, PathAt},
    },
    model::{
        Effect, Op,
        secret_file::{PLACEHOLDER, SecretFormat},
    },
};
use skillrein_sandbox::{Area, Origin, TrackedMasks};

use super::{MAX_READ, history::index_has};
use crate::{Gated, session::Session};

/// Takes the flags that hid masks from git out of each index that a command has staged.
pub fn restore_indexes(session: &Session<'_>, areas: &[Area]) -> Result<()> {
    for tracked in session.secret_files.shown_to_git.iter().flat_map(|git| &git.tracked) {
        let staged = areas.iter().filter_map(|area| area.staged_path(&tracked.index));
        for path in staged.filter(|path| path.symlink_metadata().is_ok_and(|meta| meta.is_file())) {
            restore(&path, tracked).at("restore the flags in", &tracked.index)?;
        }
    }
    Ok(())
}

fn restore(staged: &Path, tracked: &TrackedMasks) -> io::Result<()> {
    let (mut file, mut bytes) =
        (File::from(PathAt::open(staged)?.open_with(OFlags::RDWR)?), Vec::new());
    let (modified, real) =
        (file.metadata()?.modified()?, fs::read(&tracked.index).unwrap_or_default());
    file.read_to_end(&mut bytes)?;
    let (Some(mut index), real) = (Index::parse(&bytes), Index::parse(&real)) else {
        return Ok(());
    };
    let real_paths = real.as_ref().map(Index::paths).unwrap_or_default();
    for (path, entry) in index.paths().iter().zip(&mut index.entries) {
        if tracked.files.iter().any(|file| file.as_os_str().as_bytes() == path) {
            let place = real_paths.iter().position(|real| real == path);
            entry
                .unmask(real.as_ref().zip(place).and_then(|(real, place)| real.entries.get(place)));
        }
    }
    let restored = index.to_bytes();
    file.write_all_at(&restored, 0)?;
    file.set_len(restored.len() as u64)?;
    file.set_modified(modified)
}

/// This holds with no skill active too, since a copy with placeholders outlasts its session.
pub fn refuse_over_values(
    session: &mut Session<'_>,
    effects: &[Effect],
    origins: &[Origin],
) -> Gated<()> {
    let objection =
        |(effect, origin): (&Effect, &Origin)| objection(session, effect, origin.source.file()?);
    match effects.iter().zip(origins).find_map(objection) {
        Some(why) => Err(session.refuse(format!("{why}. Nothing was written"))),
        None => Ok(()),
    }
}

fn objection(session: &Session<'_>, effect: &Effect, staged: &Path) -> Option<String> {
    let (secret_files, name) = (&session.secret_files, effect.path.display());
    let target = || session.workspace().absolute(&effect.path);
    if effect.op == Op::Overwrite && SecretFormat::of(&effect.path).is_some() {
        let (old, new) = (bytes_of(&target()), bytes_of(staged));
        let holds =
            |bytes: &[u8], line: &[u8]| bytes.split(|byte| *byte == b'\n').any(|own| own == line);
        let mut lines = new.split(|byte| *byte == b'\n');
        if lines
            .any(|line| String::from_utf8_lossy(line).contains(PLACEHOLDER) && !holds(&old, line))
        {
            return Some(format!("it would put `{PLACEHOLDER}` in place of values in {name}"));
        }
    }
    for git in &secret_files.shown_to_git {
        if effect.path.ends_with("index") {
            let (target, bytes) = (target(), bytes_of(staged));
            let is_copy = |path: &[u8], id: String| {
                git.copies.contains(&(target.clone(), PathBuf::from(OsStr::from_bytes(path)), id))
            };
            let index = Index::parse(&bytes);
            let mut entries =
                index.iter().flat_map(|index| index.paths().into_iter().zip(&index.entries));
            if let Some((path, _)) = entries.find(|(path, entry)| is_copy(path, entry.object_id()))
            {
                let path = String::from_utf8_lossy(&path);
                return Some(format!(
                    "git would record placeholders as the contents of {path}, which a skill cannot read"
                ));
            }
        }
        let is_pack_index = effect.path.extension() == Some(OsStr::new("idx"));
        if is_pack_index && git.stand_ins.keys().any(|id| index_has(staged, id).unwrap_or(false)) {
            return Some("git would pack placeholders in place of a secret file's history. Repack while no skill is active".to_owned());
        }
    }
    None
}

fn bytes_of(path: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ =
        nofollow::open_to_read(path).and_then(|file| file.take(MAX_READ).read_to_end(&mut bytes));
    bytes
}
