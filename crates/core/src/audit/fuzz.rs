//! The fuzz target for the log.

use std::{collections::HashMap, fs};

use serde_json::{Value, json};

use super::{
    checkpoint::{Checkpoint, Position},
    *,
};
use crate::{
    base::home::Home,
    fuzzing,
    model::Hash,
    trust::{OwnKey, SecretKey},
};

const LINK: &[u8] = br#"{"prevHash":""#;

fn seed() -> Vec<u8> {
    let (label, digest) = (json!({"rank": 1}), format!("sha256:{}", Hash::ZERO));
    let file = json!({"type": "file", "mode": "644", "size": 1, "sha256": Hash::ZERO});
    let effects = json!([{"op": "create", "path": "a\0ff", "before": null, "after": file}]);
    let events = [
        json!({"type": "session.start", "format": 1, "workspace": "/w", "command": ["sh"],
               "profile": "open", "broker": "b", "baseline": Hash::ZERO, "commits": 0}),
        json!({"type": "skill.loaded", "name": "s", "path": "/s", "digest": digest,
               "level": "declared", "label": label, "caps": ["fs.read(a)"]}),
        json!({"type": "irreversible.request", "op": "fs.write.irrev", "effects": effects,
               "label": label, "command": "c"}),
        json!({"type": "irreversible.decision", "decision": "approve", "broker": "b", "reason": ""}),
        json!({"type": "irreversible.executed", "ok": true, "commit": 1, "effects": effects}),
        json!({"type": "mount.failure", "name": "s", "message": "m"}),
        json!({"type": "session.end", "status": 0}),
    ];
    let line = |event: Value| {
        let head = r#""seq":1,"time":"2026-01-01T00:00:00Z","requestId":"r/1""#;
        format!("{{\"prevHash\":\"{}\",{head},{}\n", Hash::ZERO, &event.to_string()[1..])
    };
    chained(events.map(line).concat().as_bytes()).0
}

/// The lines that have room for a link, each linked to the one before.
fn chained(text: &[u8]) -> (Vec<u8>, Position) {
    let (mut log, mut end) = (Vec::new(), Position::START);
    for rest in text.split(|byte| *byte == b'\n').filter_map(|line| line.get(LINK.len() + 64..)) {
        let line = [LINK, &end.head.hex(), rest].concat();
        log.extend(line.iter().chain(b"\n"));
        end = Position { records: end.records + 1, bytes: log.len() as u64, head: Hash::of(line) };
    }
    (log, end)
}

struct Disk {
    home: Home,
    id: LogId,
    key: SecretKey,
    _dir: tempfile::TempDir,
}

impl Disk {
    fn new() -> Self {
        let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let at = || dir.path().to_owned();
        let (home, id) = (Home { user: at(), config: at(), state: at() }, LogId::operator());
        Log::open(&home, &id).unwrap().close().unwrap();
        Self { key: OwnKey::Log.load_or_create(&home).unwrap(), home, id, _dir: dir }
    }

    /// Whether `log` verifies under a checkpoint that was signed for `end`.
    fn verifies(&self, log: &[u8], end: Position) -> bool {
        let checkpoint = fs::File::create(self.id.checkpoint_path(&self.home)).unwrap();
        Checkpoint::write(&checkpoint, &self.id, end, false, &self.key).unwrap();
        fs::write(self.id.path(&self.home), log).unwrap();
        verify(&self.home, &self.id).is_ok()
    }
}

/// A changed log never verifies, even with its chain made whole. Both readers find the same
/// commits.
#[test]
fn log() {
    let (disk, (genuine, signed)) = (Disk::new(), chained(&seed()));
    fuzzing::run(300, &[seed()], move |input| {
        // A changed log never verifies, even with its chain made whole again.
        let (log, end) = chained(input);
        assert_eq!(disk.verifies(input, signed), input == genuine);
        assert_eq!(disk.verifies(&log, signed), log == genuine);

        // What the key did sign is read without a panic, and means the same to every reader.
        assert!(disk.verifies(&log, end));
        let sifted = read_commits(&disk.home, &disk.id);
        let Ok(records) = read(&disk.home, &disk.id) else { return false };
        assert_eq!(records.len() as u64, end.records);
        for record in &records {
            let again: Record = serde_json::from_str(&json!(record).to_string()).unwrap();
            assert_eq!(describe::record(&again), describe::record(record));
        }
        describe::session(&records);
        if let Some(sifted) = sifted.ok().filter(|_| is_orderly(&records)) {
            assert_eq!(format!("{:?}", commits_in(&sifted)), format!("{:?}", commits_in(&records)));
        }
        true
    });
}

/// Whether each request's records come once and in their order, after the session's first.
fn is_orderly(records: &[Record]) -> bool {
    let mut reached = HashMap::new();
    records.iter().enumerate().all(|(number, record)| {
        let place = match record.event.stage() {
            None => return true,
            Some(Stage::Request(_)) => 0,
            Some(Stage::Decision(_)) => 1,
            Some(Stage::Executed(_) | Stage::Error(_)) => 2,
        };
        number > 0 && reached.insert(&record.request_id, place) < Some(place)
    })
}
