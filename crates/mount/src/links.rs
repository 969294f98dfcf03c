//! Which symlinks are sure to stay within their skill.

use std::path::{Component, Path};

use skillrein_core::skill::is_outside_digest;

/// Whether `target` climbs only at its start, and no higher than the skill that holds `link`.
/// Among such links no chain can lead out, whatever the other names turn out to be.
pub fn is_plain(link: &Path, target: &Path) -> bool {
    let mut at = link.parent().unwrap_or(link).to_owned();
    let mut steps = target.components().filter(|step| *step != Component::CurDir).peekable();
    while steps.next_if_eq(&Component::ParentDir).is_some() {
        if !at.pop() {
            return false;
        }
    }
    let descends = steps.all(|step| {
        at.push(step);
        matches!(step, Component::Normal(_))
    });
    descends && !is_outside_digest(&at)
}
