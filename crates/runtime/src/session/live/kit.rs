//! Starting a harness: what is mounted for it, and what commands see of that.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use skillrein_core::{
    base::{Context, Result, files, home::resolve},
    model::RawPath,
};
use skillrein_sandbox::{
    Access, Cover, Enclosure, Graft, Job, KIT, Layout, View, init::git, stand_in,
};

use super::{FrontEnd, Handle, Live, Outfit, Temporary, step::Message};
use crate::session::network::Report;

const TMP: &str = "/tmp";

impl Live<'_, '_> {
    pub(super) fn start(&mut self, front: &mut dyn FrontEnd) -> Result<()> {
        let (boot, scratch) = (self.session.boot, self.session.books.scratch.clone());
        let (kit, tmp, root) = (scratch.join("kit"), View::tmp(&scratch), &boot.workspace.root);
        [&kit, &tmp].into_iter().try_for_each(|dir| files::private_dir(dir))?;
        fs::set_permissions(&tmp, fs::Permissions::from_mode(0o1777)).at("prepare", &tmp)?;
        let own = stand_in::install(&scratch)?;
        let gits = git::programs(&boot.environment, root);

        if let Some(outfit) = front.open(&kit, root, Handle(self.sender.clone()))? {
            let layout = self.layout(outfit, &kit, &own, &gits)?;
            // The placeholders are in the log before the harness can do anything.
            self.make_placeholders()?;
            let enclosure = Enclosure::start(&layout, front.streams()?)?;
            let sender = self.sender.clone();
            enclosure
                .harness
                .watch(move |it| drop(sender.send(Message::Report(Report::Ended(it)))))?;
            self.enclosure = Some(enclosure);
        }
        self.habits.shown.iter().for_each(|path| self.view.show(path));
        self.view.share_tmp(&self.reserved);
        self.view.stand_in_for_git(&own, &gits);
        self.prepare_spare();
        Ok(())
    }

    fn layout(
        &mut self,
        outfit: Outfit,
        kit: &Path,
        own: &Path,
        gits: &[PathBuf],
    ) -> Result<Layout> {
        let (boot, scratch) = (self.session.boot, &self.session.books.scratch);
        let (tmp, inside) = (View::tmp(scratch), Path::new(KIT));
        let mut grafts = vec![Graft::new(&tmp, Path::new(TMP), Access::NoLinks)];
        let mut graft = |from: &Path, at: &Path, access| {
            let point = match (at.strip_prefix(inside), at.strip_prefix(TMP)) {
                (Ok(rest), _) if at != inside => kit.join(rest),
                (_, rest) => tmp.join(rest.unwrap_or(at)),
            };
            let made = if from.is_dir() {
                fs::create_dir_all(&point)
            } else {
                File::create(&point).map(drop)
            };
            grafts.push(Graft::new(from, at, access));
            made.at("prepare", &point)
        };

        graft(kit, inside, Access::ReadOnly)?;
        for program in ["hook", "shell"] {
            graft(own, &inside.join(program), Access::ReadOnly)?;
        }
        let mut lent = Vec::new();
        for (number, (at, access)) in self.habits.temporary.iter().enumerate() {
            let outer = lent.iter().find_map(|(up, dir): &(&PathBuf, PathBuf)| {
                Some(dir.join(at.strip_prefix(up).ok()?))
            });
            let dir = outer.clone().unwrap_or_else(|| scratch.join(format!("tmp-{number}")));
            files::private_dir(&dir)?;
            match access {
                Temporary::Hidden => {
                    graft(&dir, at, Access::Writable)?;
                    self.view.shut(at);
                }
                Temporary::Writable => {
                    graft(&dir, at, Access::NoLinks)?;
                    self.view.lend(&dir, at, true);
                }
            }
            lent.push((at, dir));
        }
        let used = [&boot.workspace.root, &boot.home.user, &boot.home.state, &boot.home.config]
            .map(PathBuf::as_path);
        self.reserved = named_in_tmp(&outfit.job, &used);
        self.reserved.retain(|path| path != inside && !lent.iter().any(|(at, _)| *at == path));
        self.reserved.iter().try_for_each(|path| graft(path, path, Access::Writable))?;

        let mut covers = Vec::new();
        for (number, (at, shelf)) in self.shelves.all.iter().enumerate() {
            let from =
                (!self.shelves.is_empty(shelf)).then(|| inside.join(format!("shelf-{number}")));
            if let Some(from) = &from {
                graft(&shelf.bytes, from, Access::ReadOnly)?;
                if let Some(bundled) = self.habits.bundled.as_deref().map(resolve)
                    && let Ok(place) = bundled.strip_prefix(at)
                    && let Some(dir) = &outfit.bundled
                {
                    graft(dir, &from.join(place), Access::ReadOnly)?;
                    self.view.lend(dir, &bundled, false);
                }
            }
            let cover = |at: &PathBuf, is_kept| Cover {
                from: from.clone().map(RawPath),
                at: at.clone().into(),
                is_kept,
            };
            covers.push(cover(at, shelf.is_kept));
            covers
                .extend(shelf.named.iter().filter(|it| *it != at).map(|named| cover(named, false)));
        }

        grafts.extend(outfit.grafts);
        grafts.extend(gits.iter().map(|git| Graft::new(own, git, Access::ReadOnly)));
        let secrets = [&boot.home.config, &boot.home.state].into_iter().filter(|dir| dir.exists());
        grafts.extend(secrets.map(|dir| Graft {
            from: None,
            at: dir.clone().into(),
            access: Access::ReadOnly,
        }));
        let not_for_git =
            gits.iter().chain(self.shelves.all.keys()).cloned().map(RawPath).collect();
        Ok(Layout { kit: kit.into(), grafts, covers, not_for_git, job: outfit.job })
    }
}

/// What is in the person's own /tmp that the harness still needs: whatever its command line and
/// environment name, and the display's sockets.
fn named_in_tmp(job: &Job, more: &[&Path]) -> Vec<PathBuf> {
    let program = job.command.first().map(|it| resolve(it));
    let words =
        job.command.iter().chain(job.environment.iter().map(|(_, value)| value)).map(|it| &**it);
    let texts = words
        .chain(more.iter().copied())
        .chain(program.as_deref())
        .chain([Path::new("/tmp/.X11-unix")]);
    let mut found = BTreeSet::new();
    for text in texts.map(|it| it.as_os_str().as_bytes()) {
        let starts = text.windows(5).enumerate().filter(|(_, it)| *it == b"/tmp/");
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
