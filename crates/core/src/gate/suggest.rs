//! The grants that would have let some calls through.

use std::{collections::BTreeSet, path::Path};

use super::{Call, Guard, Places, Target, dependency_folder};
use crate::model::{Capability, Kind};

/// A few capabilities that together would cover these calls, as narrow as a few can be.
/// The calls that no grant covers are left out.
pub fn suggest_grants<'a>(
    calls: impl Iterator<Item = &'a Call>,
    places: &Places,
    spell: fn(&Places, &Path) -> String,
) -> Vec<Capability> {
    const FEW: usize = 4;
    let (mut texts, mut paths) = (BTreeSet::new(), BTreeSet::new());
    let mut installs = BTreeSet::new();
    for call in calls.filter(|call| !call.guard.is_guarded() || call.guard.is_nameable()) {
        match &call.target {
            Target::Path(path) if call.guard == Guard::Install => {
                installs.insert(dependency_folder(path).unwrap_or_else(|| path.clone()))
            }
            Target::Path(path) if call.kind == Kind::FsRead || call.guard.is_nameable() => {
                texts.insert(format!("{}({})", call.kind, spell(places, path)))
            }
            Target::Path(path) | Target::NewFolder(path) => paths.insert(path.as_path()),
            Target::Endpoint(to) => texts.insert(format!("{}({})", call.kind, to.grant())),
            Target::Request(request) => texts.insert(format!("{}({})", call.kind, request.grant())),
            // A budget is for the session, so no one payment says what it should be.
            Target::Payment { .. } => continue,
            _ => texts.insert(call.to_string()),
        };
    }
    paths.retain(|path| !installs.iter().any(|folder| path.starts_with(folder)));
    texts.extend(
        installs.iter().map(|folder| format!("{}({})", Kind::FsWriteIrrev, spell(places, folder))),
    );
    // In a capability, a star would be a wildcard.
    texts.retain(|text| !text.contains('*'));
    // Widening stops at the workspace, and never reaches the home folder or above it.
    let can_widen = |path: &Path| {
        path != places.workspace && path.parent().is_some_and(|up| !places.home.starts_with(up))
    };
    let mut folders = BTreeSet::new();
    loop {
        let all = paths.clone();
        paths.retain(|path| !path.ancestors().skip(1).any(|up| all.contains(up)));
        let depths = paths.iter().filter(|path| can_widen(path)).map(|path| path.iter().count());
        let Some(deepest) = depths.max().filter(|_| paths.len() > FEW) else { break };
        let widen = |path: &'a Path| match path.parent() {
            Some(up) if can_widen(path) && path.iter().count() == deepest => {
                (folders.insert(up), up).1
            }
            _ => path,
        };
        paths = paths.into_iter().map(widen).collect();
    }
    for path in
        paths.into_iter().filter(|path| path.to_str().is_some_and(|text| !text.contains('*')))
    {
        let spelled = spell(places, path);
        let tail = if folders.contains(path) { "/**" } else { "" };
        texts.insert(format!("{}({spelled}{tail})", Kind::FsWriteIrrev));
    }
    texts.iter().filter_map(|text| text.parse().ok()).collect()
}
