//! Several Guardians on one database, and what survives their deaths and the database's.

use std::{
    collections::HashSet,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    thread,
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    agent::{Agent, made_up, message},
    cluster::Cluster,
    fleet::{Fleet, Guardian, eventually},
};

on_both_databases!(
    replicas_share_the_replay_window_and_the_registry,
    a_long_session_is_read_back_whole,
    killing_a_replica_under_load_loses_nothing_and_forks_nothing,
);

fn replicas_share_the_replay_window_and_the_registry(fleet: Fleet) {
    // Another machine, with no ledger. Both start at once, on an empty database.
    let elsewhere = Fleet::on(fleet.database.clone());
    let [one, two] = thread::scope(|scope| {
        [&fleet, &elsewhere]
            .map(|it| scope.spawn(|| it.serve(&["--broker", "policy"])))
            .map(|it| it.join().unwrap())
    });
    let digest = fleet.approved("pdf", &["fs.write.irrev(out)"]);
    let here = one.agent().using("pdf", &digest);
    let there = here.at(two.port);

    let request = here.request("steps/userMessage", message());
    here.post(&request).allowed();
    there.post(&request).refused(-32005);
    for _ in 0..20 {
        let request = here.request("steps/userMessage", message());
        let race = thread::scope(|scope| {
            [&here, &there].map(|it| scope.spawn(|| it.post(&request))).map(|it| it.join().unwrap())
        });
        let [won, lost] = if race[0].head().is_some() {
            race
        } else {
            let [a, b] = race;
            [b, a]
        };
        won.allowed();
        lost.refused(-32005);
    }
    thread::scope(|scope| {
        for (port, order) in [(one.port, [1, 2, 3]), (two.port, [3, 2, 1])].repeat(3) {
            scope.spawn(move || {
                order
                    .into_iter()
                    .fold(Agent::new(port).greeted(), |it, n| it.using("a", &made_up(n)))
            });
        }
    });

    here.delete("out/a").allowed();
    there.delete("out/a").allowed();
    one.operate(&["revoke", &digest]).ok();
    // With no wait at all.
    there.delete("out/a").denied("skill_revoked");
    here.delete("out/a").denied("skill_revoked");
    two.agent().register("pdf", &digest, json!({})).denied("skill_revoked");

    let there = two.agent().using("a", &made_up(1));
    fleet.run(&["trust", "revoke", &made_up(1)]).ok();
    eventually(|| there.delete("a").0["result"]["reason_codes"][0] == "skill_revoked");
}

/// Longer than a page of the replay window, or of `fleet chain`.
fn a_long_session_is_read_back_whole(fleet: Fleet) {
    let [one, two] = [(); 2].map(|()| fleet.serve(&[]));
    let agent = one.agent();
    let steps = Vec::from_iter((0..4352).map(|_| agent.request("steps/userMessage", message())));
    steps.chunks(256).for_each(|batch| _ = agent.try_post(&json!(batch)).unwrap());
    for step in steps.iter().step_by(255) {
        agent.at(two.port).post(step).refused(-32005);
    }
    two.operate(&["chain", &agent.session]).ok().says("verifies: 4352 steps");
}

/// Clients that share three sessions across `ports`, while `upset` runs. It is given a way to wait
/// for more acknowledgements. Returns each acknowledged step: session, request id and chain head.
fn under_load(ports: [u16; 2], upset: impl FnOnce(&dyn Fn())) -> Vec<(String, String, String)> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let sessions = [(); 3].map(|()| Agent::new(ports[0]).greeted());
    let (is_over, count) = (AtomicBool::new(false), AtomicUsize::new(0));
    let work = |agent: Agent| {
        let mut acknowledged = Vec::new();
        while !is_over.load(Relaxed) {
            let request = agent.request("steps/userMessage", message());
            match agent.try_post(&request).map(|it| agent.verify(it)) {
                Ok(answer) if answer.head().is_some() => {
                    let id = request["params"]["request_id"].as_str().unwrap().to_owned();
                    acknowledged.push((
                        agent.session.clone(),
                        id,
                        answer.allowed().head().unwrap(),
                    ));
                    count.fetch_add(1, Relaxed);
                    continue;
                }
                Ok(answer) => _ = answer.denied("internal_fault"),
                Err(_) => {}
            }
            thread::sleep(std::time::Duration::from_millis(20));
        }
        acknowledged
    };
    thread::scope(|scope| {
        let agents =
            sessions.iter().flat_map(|it| ports.repeat(2).into_iter().map(|port| it.at(port)));
        let workers = Vec::from_iter(agents.map(|agent| scope.spawn(|| work(agent))));
        let stop = Stop(&is_over);
        upset(&|| {
            let goal = count.load(Relaxed) + 150;
            eventually(|| count.load(Relaxed) > goal);
        });
        drop(stop);
        workers.into_iter().flat_map(|it| it.join().unwrap()).collect()
    })
}

/// `fleet chain` proves one unbroken line, so a step that is on it is on no fork.
fn assert_all_kept(guardian: &Guardian<'_>, acknowledged: &[(String, String, String)]) {
    let mut stored = HashSet::new();
    for session in HashSet::<&String>::from_iter(acknowledged.iter().map(|(it, ..)| it)) {
        for step in guardian.report(&["chain", session]).as_array().unwrap() {
            let text = |name: &str| step["entry"][name].as_str().unwrap().to_owned();
            stored.insert((session.clone(), text("step_id"), text("entry_hash")));
        }
    }
    let lost = acknowledged.iter().filter(|it| !stored.contains(it)).count();
    assert!(lost == 0 && acknowledged.len() > 300, "{lost} of {} were lost", acknowledged.len());
}

fn killing_a_replica_under_load_loses_nothing_and_forks_nothing(fleet: Fleet) {
    let [one, two] = [(); 2].map(|()| fleet.serve(&[]));
    let acknowledged = under_load([one.port, two.port], |progress| {
        progress();
        one.signal(Signal::KILL);
        progress();
        two.signal(Signal::KILL);
    });
    assert_all_kept(&fleet.serve(&[]), &acknowledged);
}

#[test]
fn crashing_postgresql_under_load_loses_nothing_and_forks_nothing() {
    let cluster = Cluster::new(&[], "");
    let fleet = Fleet::on(cluster.url("postgres"));
    let [one, two] = [(); 2].map(|()| fleet.serve(&[]));
    let bystander = one.agent();
    let acknowledged = under_load([one.port, two.port], |progress| {
        for _ in 0..2 {
            progress();
            cluster.crash();
            bystander.say().denied("internal_fault");
            assert_eq!((one.get("/healthz").0, one.get("/readyz").0), (200, 503));
            cluster.start();
        }
        progress();
    });
    assert_eq!((one.get("/readyz").0, two.get("/readyz").0), (200, 200));
    assert_all_kept(&two, &acknowledged);
}
