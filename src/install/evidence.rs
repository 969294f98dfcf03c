//! What a skill needs, from its code and from the sessions that it ran in.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;

use crate::{
    audit::{self, Event, LogId, Record},
    base::{files, home::Home, text::note},
    model::{Capability, Digest, Effect, Endpoint, Kind, Label, Op, Scope},
    scan::{self, Place, Report},
};

/// Older sessions say little about today's needs, and reading them all would take ever longer.
const RECENT_SESSIONS: usize = 100;

/// One thing that a session did, and the line of its log that says so.
struct Use {
    kind: Kind,
    target: String,
    place: Place,
}

/// What was carried out while exactly one skill was loaded, by that skill's digest; and each path
/// that a labelled session wrote.
#[derive(Default)]
pub struct Sessions(HashMap<Digest, Vec<Use>>, Vec<(PathBuf, Label)>);

impl Sessions {
    pub fn read(home: &Home) -> Self {
        let logs = fs::read_dir(home.state.join("logs")).into_iter().flatten().flatten();
        let id = |entry: fs::DirEntry| entry.path().file_stem()?.to_str()?.parse().ok();
        let ids: BTreeSet<LogId> =
            logs.filter_map(id).filter(|id| *id != LogId::operator()).collect();
        let mut sessions = Self::default();
        for id in ids.iter().rev().take(RECENT_SESSIONS) {
            match audit::read(home, id) {
                Ok(records) => sessions.add(&id.path(home), &records),
                Err(error) => note!("skillrein: session {id} is left out: {}", error.message),
            }
        }
        sessions
    }

    /// A skill that an agent wrote inherits its session's label (§8).
    pub fn label_of(&self, folder: &Path) -> Label {
        let inside = self.1.iter().filter(|(path, _)| path.starts_with(folder));
        inside.fold(Label::default(), |all, (_, label)| all.join(label))
    }

    fn add(&mut self, log: &Path, records: &[Record]) {
        let (mut loaded, mut requests) = (BTreeSet::new(), HashMap::new());
        let mut root = Path::new("");
        for (line, record) in (1..).zip(records) {
            match &record.event {
                Event::SessionStart(start) => root = &start.workspace,
                // What an adversary did is no evidence of a need either.
                Event::EnsembleStart { .. } => return,
                Event::SkillLoaded { digest, .. } => drop(loaded.insert(*digest)),
                Event::ReversibleRequest(it) | Event::IrreversibleRequest(it) => {
                    requests.insert(&record.request_id, it);
                }
                // What was refused is no evidence of a need.
                Event::ReversibleExecuted(done) | Event::IrreversibleExecuted(done) => {
                    let label = requests.get(&record.request_id).map(|it| &it.label);
                    if let Some(label) = label.filter(|it| **it != Label::default()) {
                        self.1.extend(
                            done.effects.iter().map(|it| (root.join(&it.path), label.clone())),
                        );
                    }
                    let only = loaded.first().filter(|_| loaded.len() == 1);
                    let Some((digest, request)) = only.zip(requests.get(&record.request_id)) else {
                        continue;
                    };
                    let call =
                        request.target.clone().map(|target| match target.parse::<Endpoint>() {
                            Ok(endpoint) => (request.op, endpoint.grant().to_string()),
                            Err(_) => (request.op, target),
                        });
                    let place = Place { file: log.display().to_string(), line };
                    let uses = call.into_iter().chain(done.effects.iter().filter_map(written));
                    let uses =
                        uses.map(|(kind, target)| Use { kind, target, place: place.clone() });
                    self.0.entry(*digest).or_default().extend(uses);
                }
                _ => {}
            }
        }
    }
}

fn written(effect: &Effect) -> Option<(Kind, String)> {
    let kind = match effect.op {
        Op::Create => Kind::FsWriteRev,
        // Agreeing to one deletion is no reason to grant the next.
        Op::Delete | Op::Rename => return None,
        Op::Overwrite | Op::Chmod | Op::Touch => Kind::FsWriteIrrev,
    };
    // A grant on a new folder would cover whatever is put there later.
    let is_folder = effect.after.as_ref().or(effect.before.as_ref()).is_some_and(|it| it.is_dir());
    Some((kind, effect.path.to_str().filter(|path| !is_folder && !path.contains('*'))?.to_owned()))
}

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

pub struct Evidence<'a> {
    report: &'a Report,
    uses: &'a [Use],
}

impl<'a> Evidence<'a> {
    pub fn new(report: &'a Report, sessions: &'a Sessions, digest: Option<Digest>) -> Self {
        let uses = digest.and_then(|digest| sessions.0.get(&digest));
        Self { report, uses: uses.map_or(&[], Vec::as_slice) }
    }

    pub fn suggestions(&self) -> Vec<Suggestion> {
        const MANY: usize = 4;
        let mut found = self.report.suggestions();
        let folder = |it: &'a Use| (it.kind, files::parent(Path::new(&it.target)));
        let mut neighbours = BTreeMap::<_, BTreeSet<_>>::new();
        for it in self.uses {
            neighbours.entry(folder(it)).or_default().insert(&it.target);
        }
        for it in self.uses {
            let is_crowded = neighbours.get(&folder(it)).is_some_and(|all| all.len() >= MANY);
            let whole = format!("{}/*", folder(it).1.display());
            let wide = scan::grant(it.kind, &whole).filter(|_| is_crowded);
            if let Some(capability) = wide.or_else(|| scan::grant(it.kind, &it.target)) {
                found.entry(capability).or_insert(&it.place);
            }
        }
        let suggestion =
            |(capability, place): (_, &Place)| Suggestion { capability, place: place.clone() };
        found.into_iter().map(suggestion).collect()
    }

    pub fn excesses<'c>(&self, grants: impl IntoIterator<Item = &'c Capability>) -> Vec<Excess> {
        let suggested = BTreeSet::from_iter(self.suggestions().into_iter().map(|it| it.capability));
        let excess = |capability: &Capability| {
            Some(Excess { message: self.excess(capability)?, capability: capability.clone() })
        };
        grants.into_iter().filter(|it| !suggested.contains(it)).filter_map(excess).collect()
    }

    fn excess(&self, grant: &Capability) -> Option<String> {
        let scanned = self.report.activities.iter().map(|it| (it.kind(), it.target.as_str()));
        let all = scanned.chain(self.uses.iter().map(|it| (it.kind, it.target.as_str())));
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
            Scope::Hosts(hosts) => hosts.is_wildcard(),
            Scope::Names(names) => names.as_str().contains('*'),
            Scope::Paths(_) => ["/*", "~/*", "*"].iter().any(|it| covers(grant.scope(), it)),
            Scope::HostProgram(_) | Scope::Budget { .. } => false,
        };
        let shown = crate::base::text::abridge(covered.into_iter().map(str::to_owned), 4);
        is_open_ended.then(|| format!("the evidence shows only {}", shown.join(", ")))
    }
}

pub fn covers(scope: &Scope, target: &str) -> bool {
    match scope {
        Scope::Hosts(hosts) => {
            Endpoint::parse(target, Some(443)).is_some_and(|it| hosts.matches(&it))
        }
        Scope::Names(names) => names.matches(target),
        Scope::Paths(paths) => {
            // Any two distinct folders serve, since both sides are placed under the same ones.
            let (workspace, home) = (Path::new("/:workspace"), Path::new("/:home"));
            let path = target.strip_prefix("~/").map_or(workspace.join(target), |it| home.join(it));
            paths.place(workspace, home).matches(&path)
        }
        Scope::HostProgram(_) | Scope::Budget { .. } => true,
    }
}
