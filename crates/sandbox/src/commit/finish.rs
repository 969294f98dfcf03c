//! After the commit point: gathering the old bytes where `undo` looks for them.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::Path,
};

use skillrein_core::{
    audit::Workspace,
    base::{Context, Result, files, nofollow::PathAt, stamp::Stamp},
};

use super::journal::{Journal, Step, old_name};
use crate::{Writers, moves::copy_node};

/// `replaced` gives a step's old file as it was judged. Returns a line for each that has been
/// written to since, by a program that opened it just as it was moved.
pub fn finish(
    journal: &Journal,
    workspace: &Workspace,
    replaced: impl Fn(&Step<'_>) -> Option<Stamp>,
) -> Result<Vec<String>> {
    let kept = journal.slots.first().cloned().unwrap_or_default();
    let (writers, mut late, mut needed) = (Writers::default(), Vec::new(), Vec::new());
    // Those on another file system, or with other names; and how many of the names are slots.
    let (mut to_copy, mut names) = (Vec::new(), HashMap::new());
    for step in journal.steps().filter(Step::has_old) {
        let old = step.old_slot();
        let Ok(spot) = PathAt::open(&old) else { continue };
        let Ok(stat) = spot.stat() else { continue };
        if let Some(judged) = replaced(&step)
            && (!judged.has_same_bytes(&Stamp::of(&stat)) || writers.exclude(&spot, &stat).is_err())
        {
            let (name, old) = (step.name().display(), old.display());
            late.push(format!(
                "something opened {name} as it was replaced, and its writes are in {old}"
            ));
            needed.push(step.slots);
        } else if step.slots != 0 || stat.st_nlink > 1 {
            *names.entry((stat.st_dev, stat.st_ino)).or_insert(0) += 1;
            to_copy.push((step, (stat.st_dev, stat.st_ino), stat.st_nlink));
        }
    }

    let mut written = BTreeSet::new();
    for (step, inode, links) in to_copy {
        // Through a name that is still in use, kept bytes could change.
        if step.slots == 0 && names.get(&inode).is_some_and(|ours| links <= *ours) {
            continue;
        }
        let (copy, slot) = (kept.join("copy"), kept.join(old_name(step.index)));
        files::private_dir(files::parent(&slot))?;
        let keep = || {
            files::optional(fs::remove_file(&copy))?;
            copy_node(&step.old_slot(), &copy)?;
            fs::rename(&copy, &slot)
        };
        keep().at("keep the old", step.name())?;
        let is_file = slot.symlink_metadata().is_ok_and(|meta| meta.is_file());
        written.extend(slot.ancestors().take(3).skip(usize::from(!is_file)).map(Path::to_owned));
    }
    journal.sync(written)?;
    journal.close(workspace, true, &needed).map(|()| late)
}
