//! What is mounted for a harness, and what commands see of that.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{Context, Result, files, home::resolve},
    model::RawPath,
};
use skillrein_sandbox::{Access, Cover, Graft, Job, KIT, Layout, View};

use super::{HarnessLayout, LaunchSpec, SkillFolders, TemporaryAccess};
use crate::session::Session;

const TMP: &str = "/tmp";
/// In the session's scratch folder.
pub const ATTEMPTS: &str = "attempts";

pub struct HarnessMounts<'m, 'a> {
    pub session: &'m Session<'a>,
    /// The folder that the harness sees at `KIT`.
    pub kit: &'m Path,
    pub commands_view: &'m mut View,
    pub grafts: Vec<Graft>,
}

impl HarnessMounts<'_, '_> {
    /// Also returns the names in /tmp that stay the person's own.
    pub fn plan(
        mut self,
        launch: LaunchSpec,
        layout: &HarnessLayout,
        folders: &SkillFolders,
        stand_in: &Path,
        gits: &[PathBuf],
    ) -> Result<(Layout, Vec<PathBuf>)> {
        let (home, inside) = (&self.session.boot.home, Path::new(KIT));
        self.grafts.push(Graft::new(
            &View::tmp(&self.session.scratch),
            Path::new(TMP),
            Access::NoLinks,
        ));
        self.graft(self.kit, inside, Access::ReadOnly)?;
        for program in ["hook", "shell"] {
            self.graft(stand_in, &inside.join(program), Access::ReadOnly)?;
        }
        self.lend_temporary(&layout.temporary)?;
        let used = [&self.session.workspace().root, &home.user, &home.state, &home.config];
        let mut reserved = named_in_tmp(&launch.job, &used.map(PathBuf::as_path));
        reserved
            .retain(|path| path != inside && !layout.temporary.iter().any(|(at, _)| at == path));
        for path in &reserved {
            self.graft(path, path, Access::Writable)?;
        }
        let bundled = layout.bundled.as_deref().map(resolve).zip(launch.bundled);
        let covers = self.cover_skills(folders, bundled)?;

        let mut grafts = self.grafts;
        grafts.extend(launch.grafts);
        grafts.extend(gits.iter().map(|git| Graft::new(stand_in, git, Access::ReadOnly)));
        for secrets in [&home.config, &home.state].into_iter().filter(|dir| dir.exists()) {
            grafts.push(Graft { from: None, at: secrets.clone().into(), access: Access::ReadOnly });
        }
        let not_for_git = gits.iter().chain(folders.all.keys()).cloned().map(RawPath).collect();
        Ok((
            Layout {
                kit: self.kit.into(),
                grafts,
                covers,
                not_for_git,
                job: launch.job,
                workspace: self.session.workspace().root.clone().into(),
                attempts: self.session.scratch.join(ATTEMPTS).into(),
            },
            reserved,
        ))
    }

    /// For a path in the session's /tmp, where it makes the mount point.
    fn graft(&mut self, from: &Path, at: &Path, access: Access) -> Result<()> {
        let point = match at.strip_prefix(KIT) {
            Ok(rest) if at != Path::new(KIT) => self.kit.join(rest),
            _ => View::tmp(&self.session.scratch).join(at.strip_prefix(TMP).unwrap_or(at)),
        };
        self.grafts.push(Graft::new(from, at, access));
        let made =
            if from.is_dir() { fs::create_dir_all(&point) } else { File::create(&point).map(drop) };
        made.at("prepare", &point)
    }

    fn lend_temporary(&mut self, temporary: &[(PathBuf, TemporaryAccess)]) -> Result<()> {
        let mut lent = Vec::<(&PathBuf, PathBuf)>::new();
        for (number, (at, access)) in temporary.iter().enumerate() {
            let in_outer =
                lent.iter().find_map(|(outer, dir)| Some(dir.join(at.strip_prefix(outer).ok()?)));
            let dir =
                in_outer.unwrap_or_else(|| self.session.scratch.join(format!("tmp-{number}")));
            files::private_dir(&dir)?;
            match access {
                TemporaryAccess::Hidden => {
                    self.graft(&dir, at, Access::Writable)?;
                    self.commands_view.shut(at);
                }
                TemporaryAccess::Writable => {
                    self.graft(&dir, at, Access::NoLinks)?;
                    self.commands_view.lend(&dir, at, true);
                }
            }
            lent.push((at, dir));
        }
        Ok(())
    }

    /// `bundled` is where the harness looks for its own skills, and the folder that holds them.
    fn cover_skills(
        &mut self,
        folders: &SkillFolders,
        bundled: Option<(PathBuf, PathBuf)>,
    ) -> Result<Vec<Cover>> {
        let mut covers = Vec::new();
        for (number, (at, folder)) in folders.all.iter().enumerate() {
            let mut from = None;
            if let Some(bytes) = folder.bytes() {
                let source = Path::new(KIT).join(format!("skills-{number}"));
                self.graft(bytes, &source, Access::ReadOnly)?;
                if let Some((expected, installed)) = &bundled
                    && let Ok(place) = expected.strip_prefix(at)
                {
                    self.graft(installed, &source.join(place), Access::ReadOnly)?;
                    self.commands_view.lend(installed, expected, false);
                }
                from = Some(RawPath(source));
            }
            let cover = |at: &PathBuf, is_kept| Cover {
                from: from.clone(),
                at: at.clone().into(),
                is_kept,
            };
            covers.push(cover(at, folder.is_kept));
            covers.extend(
                folder.named.iter().filter(|named| *named != at).map(|named| cover(named, false)),
            );
        }
        Ok(covers)
    }
}

/// What is in the person's own /tmp that the harness still needs: whatever its command line and
/// environment name, and the display's sockets.
fn named_in_tmp(job: &Job, more: &[&Path]) -> Vec<PathBuf> {
    let program = job.command.first().map(|word| resolve(word));
    let words = job
        .command
        .iter()
        .chain(job.environment.iter().map(|(_, value)| value))
        .map(|word| &**word);
    let texts = words
        .chain(more.iter().copied())
        .chain(program.as_deref())
        .chain([Path::new("/tmp/.X11-unix")]);
    let mut found = BTreeSet::new();
    for text in texts.map(|text| text.as_os_str().as_bytes()) {
        let starts = text.windows(5).enumerate().filter(|(_, window)| *window == b"/tmp/");
        for rest in starts.filter_map(|(at, _)| text.get(at + 5..)) {
            // A name may hold any of these, or end at one.
            let name = rest.split(|byte| *byte == b'/').next().unwrap_or_default();
            let ends =
                name.iter().enumerate().filter(|(_, byte)| b":,;\"' \n".contains(byte)).take(8);
            let names = ends.filter_map(|(end, _)| name.get(..end)).chain([name]);
            found.extend(names.map(|name| Path::new(TMP).join(OsStr::from_bytes(name))));
        }
    }
    found.retain(|path| {
        path.file_name().is_some()
            && files::parent(path) == TMP
            && path.exists()
            && !path.is_symlink()
    });
    found.into_iter().collect()
}
