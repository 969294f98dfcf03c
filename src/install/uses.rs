//! What skills did in recent sessions, by the logs.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use skillrein_core::{
    audit::{self, Event, LogId, Record},
    base::{home::Home, text::note},
    model::{Capability, Digest, Effect, Endpoint, Kind, Label, Manifest, Op},
};
use skillrein_scan::Place;

/// Older sessions say little about today's needs, and reading them all would take ever longer.
const RECENT_SESSIONS: usize = 100;

/// One thing that a session did, and the line of its log that says so.
pub struct Use {
    pub kind: Kind,
    pub target: String,
    pub place: Place,
    pub time: Timestamp,
}

#[derive(Default)]
pub struct Sessions {
    /// What was carried out while exactly one skill was loaded, by that skill's digest.
    uses: HashMap<Digest, Vec<Use>>,
    /// Each path that a labelled session wrote.
    labelled: Vec<(PathBuf, Label)>,
    /// When the operator last approved each digest.
    approved: HashMap<Digest, Timestamp>,
    /// Every grant that the operator has declined, by the skill's name and source.
    declined: HashMap<(String, Option<String>), BTreeSet<Capability>>,
}

impl Sessions {
    pub fn read(home: &Home) -> Self {
        let logs = fs::read_dir(home.state.join("logs")).into_iter().flatten().flatten();
        let id = |entry: fs::DirEntry| entry.path().file_stem()?.to_str()?.parse().ok();
        let mut ids: BTreeSet<LogId> = logs.filter_map(id).collect();
        let (operators, mut sessions) = (ids.take(&LogId::operator()), Self::default());
        for id in ids.iter().rev().take(RECENT_SESSIONS).chain(&operators) {
            match audit::read(home, id) {
                Ok(records) => sessions.add(&id.path(home), &records),
                Err(error) => note!("skillrein: session {id} is left out: {}", error.message),
            }
        }
        sessions
    }

    pub(super) fn uses_of(&self, digest: Digest) -> &[Use] {
        self.uses.get(&digest).map_or(&[], Vec::as_slice)
    }

    /// The uses that were known when these bytes were last approved.
    pub(super) fn reviewed_uses_of(&self, digest: Digest) -> impl Iterator<Item = &Use> {
        let approved = self.approved.get(&digest);
        self.uses_of(digest).iter().filter(move |used| Some(&used.time) < approved)
    }

    /// What was declined for any version from the source of `approval`, and is not granted in it.
    pub fn declined_with(&self, approval: &Manifest) -> BTreeSet<Capability> {
        let declined = self.declined.get(&line_of(approval));
        declined.map(|declined| declined - &approval.caps).unwrap_or_default()
    }

    /// A skill that an agent wrote inherits its session's label (§8).
    pub fn label_of(&self, folder: &Path) -> Label {
        let inside = self.labelled.iter().filter(|(path, _)| path.starts_with(folder));
        inside.fold(Label::default(), |all, (_, label)| all.join(label))
    }

    fn add(&mut self, log: &Path, records: &[Record]) {
        let (mut loaded, mut requests) = (BTreeSet::new(), HashMap::new());
        let mut root = Path::new("");
        for (line, record) in (1..).zip(records) {
            match &record.event {
                Event::SessionStart(start) => root = &start.workspace,
                // What an adversary does is no evidence of a need, and nor is what an undo puts back.
                Event::EnsembleStart { .. } | Event::SessionUndo { .. } => return,
                Event::SkillApproved { manifest, declined, .. } => {
                    self.declined.entry(line_of(manifest)).or_default().extend(declined.clone());
                    self.approved.insert(manifest.digest, record.time);
                }
                Event::SkillLoaded { digest, .. } => drop(loaded.insert(*digest)),
                Event::ReversibleRequest(request) | Event::IrreversibleRequest(request) => {
                    requests.insert(&record.request_id, request);
                }
                // What was refused is no evidence of a need.
                Event::ReversibleExecuted(done) | Event::IrreversibleExecuted(done) => {
                    let label = requests.get(&record.request_id).map(|request| &request.label);
                    if let Some(label) = label.filter(|label| **label != Label::default()) {
                        self.labelled.extend(
                            done.effects
                                .iter()
                                .map(|effect| (root.join(&effect.path), label.clone())),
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
                    let uses = uses.map(|(kind, target)| Use {
                        kind,
                        target,
                        place: place.clone(),
                        time: record.time,
                    });
                    self.uses.entry(*digest).or_default().extend(uses);
                }
                _ => {}
            }
        }
    }
}

fn line_of(approval: &Manifest) -> (String, Option<String>) {
    (approval.name.to_string(), approval.source.clone())
}

fn written(effect: &Effect) -> Option<(Kind, String)> {
    let kind = match effect.op {
        Op::Create => Kind::FsWriteRev,
        // Agreeing to one deletion is no reason to grant the next.
        Op::Delete | Op::Rename => return None,
        Op::Overwrite | Op::Chmod | Op::Touch => Kind::FsWriteIrrev,
    };
    // A grant on a new folder would cover whatever is put there later.
    let is_folder =
        effect.after.as_ref().or(effect.before.as_ref()).is_some_and(|node| node.is_dir());
    Some((kind, effect.path.to_str().filter(|path| !is_folder && !path.contains('*'))?.to_owned()))
}
