//! What a skill needs, from its code and from the sessions that it ran in.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use serde::Serialize;
use skillrein_core::{
    base::{files, text::abridge},
    model::{Capability, Digest, Endpoint, Kind, Scope, credential::SECRET_GRANT},
};
use skillrein_scan::{self as scan, Place, Report};

use super::{Sessions, uses::Use};

#[derive(Serialize)]
pub struct Suggestion {
    pub capability: Capability,
    #[serde(flatten)]
    pub place: Place,
}

/// A grant that covers more than the evidence shows a need for.
#[derive(Serialize)]
pub struct Excess {
    pub capability: Capability,
    pub message: String,
}

pub struct Needs<'a> {
    report: &'a Report,
    uses: Vec<&'a Use>,
}

impl<'a> Needs<'a> {
    pub fn new(report: &'a Report, sessions: &'a Sessions, digest: Option<Digest>) -> Self {
        Self { report, uses: digest.iter().flat_map(|digest| sessions.uses_of(*digest)).collect() }
    }

    /// As they were when these bytes were last approved.
    pub fn as_reviewed(report: &'a Report, sessions: &'a Sessions, digest: Digest) -> Self {
        Self { report, uses: sessions.reviewed_uses_of(digest).collect() }
    }

    pub fn suggestions(&self) -> Vec<Suggestion> {
        const MANY: usize = 4;
        let mut found = self.report.suggestions();
        let folder = |used: &'a Use| (used.kind, files::parent(Path::new(&used.target)));
        let mut neighbours = BTreeMap::<_, BTreeSet<_>>::new();
        for used in &self.uses {
            neighbours.entry(folder(used)).or_default().insert(&used.target);
        }
        for used in &self.uses {
            let is_crowded = neighbours.get(&folder(used)).is_some_and(|all| all.len() >= MANY);
            let whole = format!("{}/*", folder(used).1.display());
            let wide = scan::grant(used.kind, &whole).filter(|_| is_crowded);
            if let Some(capability) = wide.or_else(|| scan::grant(used.kind, &used.target)) {
                found.entry(capability).or_insert(&used.place);
            }
        }
        let suggestion =
            |(capability, place): (_, &Place)| Suggestion { capability, place: place.clone() };
        found.into_iter().map(suggestion).collect()
    }

    pub fn excesses<'c>(&self, grants: impl IntoIterator<Item = &'c Capability>) -> Vec<Excess> {
        let suggested = BTreeSet::from_iter(
            self.suggestions().into_iter().map(|suggestion| suggestion.capability),
        );
        let excess = |capability: &Capability| {
            Some(Excess { message: self.excess(capability)?, capability: capability.clone() })
        };
        grants.into_iter().filter(|grant| !suggested.contains(grant)).filter_map(excess).collect()
    }

    fn excess(&self, grant: &Capability) -> Option<String> {
        // The review weighs credentials by themselves.
        if matches!(grant.scope(), Scope::Names(name) if name.as_str().starts_with(SECRET_GRANT)) {
            return None;
        }
        let scanned = self
            .report
            .activities
            .iter()
            .map(|activity| (activity.kind(), activity.target.as_str()));
        let all = scanned.chain(self.uses.iter().map(|used| (used.kind, used.target.as_str())));
        let is_covered = |(kind, target): &(Kind, &str)| {
            let is_write = |kind| matches!(kind, Kind::FsWriteRev | Kind::FsWriteIrrev);
            (*kind == grant.kind() || is_write(*kind) && is_write(grant.kind()))
                && covers(grant.scope(), target)
        };
        let covered = BTreeSet::from_iter(all.filter(is_covered).map(|(_, target)| target));
        if covered.is_empty() {
            return Some("nothing in its code or its sessions shows a need for this".to_owned());
        }
        let is_open_ended = match grant.scope() {
            scope @ (Scope::Hosts(_) | Scope::Requests(_)) => {
                scope.hosts().is_some_and(|it| it.is_wildcard())
            }
            Scope::Names(names) => names.as_str().contains('*'),
            Scope::Paths(_) => ["/*", "~/*", "*"].iter().any(|all| covers(grant.scope(), all)),
            Scope::HostProgram(_) | Scope::Budget { .. } => false,
        };
        let shown = abridge(covered.into_iter().map(str::to_owned), 4);
        is_open_ended.then(|| format!("the evidence shows only {}", shown.join(", ")))
    }
}

pub fn covers(scope: &Scope, target: &str) -> bool {
    match scope {
        Scope::Hosts(_) | Scope::Requests(_) => {
            let both = scope.hosts().zip(Endpoint::parse(target, Some(443)));
            both.is_some_and(|(hosts, endpoint)| hosts.matches(&endpoint))
        }
        Scope::Names(names) => names.matches(target),
        Scope::Paths(paths) => {
            // Any two distinct folders serve, since both sides are placed under the same ones.
            let (workspace, home) = (Path::new("/:workspace"), Path::new("/:home"));
            let path =
                target.strip_prefix("~/").map_or(workspace.join(target), |rest| home.join(rest));
            paths.place(workspace, home).matches(&path)
        }
        Scope::HostProgram(_) | Scope::Budget { .. } => true,
    }
}
