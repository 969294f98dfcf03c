//! Telling the person, or the agent, what was refused and what would allow it.

use skillrein_core::{
    base::text::{abridge, shell_quote},
    gate::{Call, Places, Refused, suggest_grants},
    model::{Capability, Level, PolicyFile},
};

use super::Session;

pub fn explain(session: &Session<'_>, refused: &Refused, consequence: &str) -> Vec<String> {
    let mut details = abridge(refused.calls.iter().map(|(_, line)| line.clone()), 20);
    if !refused.is_vetoed {
        let help = [
            how_to_be_asked(session, refused),
            how_to_grant(session, refused.calls.iter().map(|(call, _)| call)),
        ];
        details.extend(help.into_iter().flatten().map(|help| format!("help: {help}")));
    }
    let head = format!("skillrein: refused: {}. {consequence}", refused.reason);
    [head].into_iter().chain(details.iter().map(|line| format!("  {line}"))).collect()
}

fn how_to_be_asked(session: &Session<'_>, refused: &Refused) -> Option<String> {
    let table = session.gate.table();
    if refused.calls.iter().all(|(call, _)| table.is_routine(call) || table.is_nameable(call)) {
        return None;
    }
    let way = match session.boot.broker {
        _ if session.boot.is_lasting() => "only the person can allow it",
        broker if broker.asks_person() => "run it in a terminal, where you will be asked",
        _ => "to be asked, run it in a terminal with `--broker interactive`",
    };
    Some(format!("no grant covers all of this; {way}"))
}

pub fn how_to_grant<'c>(
    session: &Session<'_>,
    calls: impl Iterator<Item = &'c Call>,
) -> Option<String> {
    let (boot, table) = (session.boot, session.gate.table());
    let grantable = calls.filter(|call| table.is_grantable(call)).map(|call| table.to_offer(call));
    let grants = suggest_grants(Vec::from_iter(grantable).iter(), table.places(), Places::spell);
    if grants.is_empty() {
        return None;
    }
    // In a lasting session the agent reads this, and can do neither.
    if let Some(command) = approve_command(session, &grants) {
        let lead = if boot.is_lasting() {
            "the person can grant it for later sessions"
        } else {
            "to grant it"
        };
        return Some(format!("{lead}: {command}"));
    }
    let lead =
        if boot.is_lasting() { "for later sessions, the person can" } else { "to allow it," };
    let policy = boot.home.abbreviate(&boot.home.config.join(PolicyFile::OPERATOR));
    let grants = Vec::from_iter(grants.iter().map(shell_quote)).join(" and ");
    let also = if boot.broker.uses_policy() { "" } else { ", and use `--broker policy`" };
    Some(format!("{lead} add an `allow` rule to {policy} for {grants}{also}"))
}

/// If one skill is acting, and a manifest can hold the `grants`.
fn approve_command(session: &Session<'_>, grants: &[Capability]) -> Option<String> {
    let first = session.acting().next()?;
    // Approving a drifted skill again would also approve its changed bytes.
    let is_one_skill =
        session.acting().all(|skill| skill.is_current() && skill.dir().name == first.dir().name);
    if !is_one_skill || grants.iter().any(|grant| grant.fit_for_manifest().is_err()) {
        return None;
    }
    let folders = session.acting().map(|skill| shell_quote(skill.dir().to_name().display()));
    let flags = grants.iter().map(|cap| format!("--add-cap {}", shell_quote(cap)));
    // An approval keeps its level, and at this one no grant takes effect.
    let is_unverified = first.manifest().is_some() && first.level() == Level::Unverified;
    let words = folders.chain(is_unverified.then(|| "--level declared".to_owned())).chain(flags);
    Some(format!("skillrein approve {}", Vec::from_iter(words).join(" ")))
}
