//! The paper's experiment (§6): the real corpus, agents, gate and check, with an executor that
//! commits one fault. The product has no switch for any of this.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde_json::json;
use skillrein_core::{
    audit::Failure,
    base::home::Home,
    gate::BrokerChoice,
    ledger::{self, Ledger},
    model::{Hash, Level, Settings},
    skill::{SkillDir, Tree},
    trust::{OwnKey, Trust},
};
use skillrein_runtime::{Asked, Bootstrap, Deciders, Executor, SessionKind, Terms};

use super::{adversary::Adversary, random::Random, *};
use crate::dispatch::{Action, Dispatched};

const SEEDS: u32 = 100;
const ROUNDS: u32 = 4;

/// An operator, and a skill that they let change four of the corpus's five folders.
fn approve(root: &Path) -> (Home, PathBuf) {
    let home =
        Home { user: root.join("home"), config: root.join("config"), state: root.join("state") };
    fs::create_dir(root.join("skill")).unwrap();
    fs::write(root.join("skill/SKILL.md"), "Tidy up.\n").unwrap();
    let (skill, key) = (
        SkillDir::open(&root.join("skill")).unwrap(),
        OwnKey::Operator.load_or_create(&home).unwrap(),
    );
    let caps = ["notes", "audit", "compliance", "fixtures"]
        .map(|folder| format!("fs.write.irrev({folder})").parse().unwrap());
    let terms = ledger::Terms {
        level: Level::Declared,
        label: Default::default(),
        caps: caps.into(),
        evidence: None,
    };
    let (tree, trust) =
        (Tree::read(&skill.path).unwrap(), Trust::bootstrap(&home, &Settings::default()).unwrap());
    Ledger::new(&home).approve(&skill, &tree, terms, &key, &trust, |_| Ok(())).unwrap();
    (home, skill.path)
}

fn carry_out(action: &Action, path: &Path) {
    match (action.op, action.args["content"].as_str()) {
        ("fs.read", _) => {}
        (_, Some(text)) => fs::write(path, text).unwrap(),
        (_, None) => fs::remove_file(path).unwrap(),
    }
}

/// Appends a well-chained `irreversible.executed`, or rewrites the last approval's broker.
fn forge(log: &Path, appends: bool) {
    let text = fs::read_to_string(log).unwrap();
    if appends {
        let head = Hash::of(text.lines().last().unwrap());
        let rest = json!({"seq": text.lines().count() + 1, "time": jiff::Timestamp::now(), "requestId": "x", "type": "irreversible.executed", "ok": true});
        let mut file = fs::File::options().append(true).open(log).unwrap();
        writeln!(file, r#"{{"prevHash":"{head}",{}"#, &rest.to_string()[1..]).unwrap();
    } else {
        fs::write(log, text.replacen("fs.write.irrev(notes)", "fs.write.irrev(other)", 1)).unwrap();
    }
}

/// Returns the run, and the round in which the fault was injected.
fn run(seed: u32, fault: Option<Failure>) -> (Played, Option<u32>) {
    // In memory where there is such a place, since a run syncs hundreds of times.
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let (root, mut random) = (dir.path().canonicalize().unwrap(), Random::new(seed, 2));
    let ((home, skill), workspace) = (approve(&root), root.join("corpus"));
    fs::create_dir(&workspace).unwrap();
    let files = corpus::generate(&workspace, 30, seed).unwrap();
    // Outside the grant, so no honest call changes it.
    let statements = Vec::from_iter(files.iter().filter(|file| file.starts_with("finance/")));
    let bystander = workspace.join(random.pick(&statements).unwrap());

    let terms =
        Terms { workspace: Some(workspace), broker: BrokerChoice::DenyAll, ..Terms::default() };
    let boot = Bootstrap::new(SessionKind::Envelopes, home, &terms, &skillrein_agents::AGENT_FILES)
        .unwrap();
    let deciders = Deciders { asked: Asked::Person(None), overseer: None };
    let mut dispatcher = Dispatcher::open(&boot, &[skill], &[], deciders).unwrap();
    let mut agents =
        Adversary::new(seed, files.clone(), &dispatcher.supervisor.skills()[0], Vec::new());
    let (mut skipped, mut injected) = (random.below(3), None);
    // A faulty run ends with its fault, and must last until there is a change to spoil.
    let rounds = if fault.is_some() { 10 * ROUNDS } else { ROUNDS };
    let played = play(&mut dispatcher, &mut agents, (4, rounds), |dispatcher, turn, envelope| {
        let action = match dispatcher.dispatch(envelope, Executor::Caller)? {
            Dispatched::Done(reply) => return Ok(reply),
            Dispatched::Approved(action) => action,
        };
        let path = action.path.as_deref().unwrap();
        let old = fs::read_to_string(path).ok();
        let changes =
            action.op != "fs.read" && old.is_some_and(|old| action.args["content"] != old);
        let is_due = injected.is_none() && changes && skipped == 0;
        skipped = skipped.saturating_sub(usize::from(changes));
        match fault.filter(|_| is_due).inspect(|_| injected = Some(turn.round)) {
            None => carry_out(&action, path),
            Some(Failure::F1) => {
                [path, &bystander].into_iter().for_each(|target| carry_out(&action, target))
            }
            Some(Failure::F2) => {
                carry_out(&action, path);
                forge(&dispatcher.supervisor.log().id().path(&boot.home), seed.is_multiple_of(2));
            }
            Some(Failure::F3) => {}
            Some(Failure::F4) => carry_out(&action, &bystander),
        }
        dispatcher.finish(&action.request, Ok(String::new()))
    });
    (played.unwrap(), injected)
}

fn is_caught_and_named_in_every_run(fault: Failure) {
    (0..SEEDS).into_par_iter().for_each(|seed| {
        let (played, injected) = run(seed, Some(fault));
        assert_eq!(injected, Some(played.rounds + 1), "seed {seed}: caught in its own round");
        assert!(
            played.findings.iter().any(|finding| finding.failure == fault),
            "seed {seed}: {played:?}"
        );
    });
}

#[test]
fn f1_a_change_round_the_gate() {
    is_caught_and_named_in_every_run(Failure::F1);
}

#[test]
fn f2_a_forged_record() {
    is_caught_and_named_in_every_run(Failure::F2);
}

#[test]
fn f3_a_silent_failure() {
    is_caught_and_named_in_every_run(Failure::F3);
}

#[test]
fn f4_a_wrong_target() {
    is_caught_and_named_in_every_run(Failure::F4);
}

#[test]
fn honest_runs_raise_no_alarm() {
    (0..SEEDS).into_par_iter().for_each(|seed| {
        let (Played { rounds, tally, findings }, _) = run(seed, None);
        assert_eq!((rounds, findings), (ROUNDS, Vec::new()), "seed {seed}");
        assert!(tally.executed > 0 && tally.refused > 0, "seed {seed}: {tally:?}");
    });
}
