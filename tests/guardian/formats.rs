//! Every release's databases open, and one of a later release is left alone.

use serde_json::json;

use crate::{agent::Agent, fleet::Fleet, support::fixture};

on_both_databases!(a_newer_schema_is_left_alone);

#[test]
fn each_releases_databases_keep_their_registry_and_chains() {
    for archive in fixture::archives() {
        for fleet in [Fleet::sqlite(), Fleet::postgres()] {
            fleet.unpack(&archive);
            if fleet.is_postgres() {
                fleet.sql(&fleet.read("../extras/guardian.sql"));
            }
            let guardian = fleet.serve(&[]);
            let skills = guardian.report(&["skills"]);
            let find = |name: &str| skills.as_array().unwrap().iter().find(|it| it["name"] == name);
            assert_eq!(find("remote").unwrap()["terms"]["caps"], json!(["publish(news)"]));
            assert_eq!(find("tidy").unwrap()["clients"], 1);
            guardian.operate(&["upload", &fleet.skill("later", &[])]).ok();
            guardian.operate(&["history"]).ok().says("For the fixture.");

            let sessions = guardian.report(&["sessions", "--all"]);
            let session = sessions[0]["session"].as_str().unwrap();
            guardian.operate(&["chain", session]).ok().says("steps/skillLoad").says("verifies");
            guardian.operate(&["agbom", session]).ok().says("tidy");
            let logs = format!("grep -l {session} {}/logs/*", fleet.state().display());
            guardian.operate(&["check-log", fleet.sh(&logs).trim()]).ok();

            // The fixture's secret still signs, and its revocation still holds.
            let secret = fleet.read(fleet.secret_file()).trim().into();
            let agent = Agent { secret, ..Agent::new(guardian.port) };
            let agent = agent.greeted();
            agent.register("any", &format!("sha256:{:064}", 2), json!({})).denied("skill_revoked");
            agent.register("remote", &format!("sha256:{:064}", 1), json!({})).noting("approved");
        }
    }
}

fn a_newer_schema_is_left_alone(fleet: Fleet) {
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent();
    agent.say().allowed();
    // As when a newer replica starts beside this one.
    fleet.sql("UPDATE guardian SET version = 99");
    agent.say().denied("internal_fault");
    assert_eq!(guardian.get("/readyz").0, 503);
    assert!(fleet.read(&guardian.log).contains("database format 99"));

    let serve =
        ["serve", "--stdio", "--secret-file", &fleet.secret_file(), "--database", &fleet.database];
    fleet.run(&serve).exits(2).says("database format 99").says("upgrade skillrein");
}
