//! What a skill was granted, beside what its code and its sessions show.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result},
    model::{Capability, Digest, Kind, Level, Manifest, Op, SkillName},
};
use skillrein_scan::Report;

use crate::{
    console::{Console, sessions::Session},
    install::{
        Sessions,
        needs::{Needs, covers},
    },
};

const RECENT_SESSIONS: usize = 100;
const MOST_SHOWN: usize = 200;

/// How often something was carried out, and how often refused.
#[derive(Clone, Copy, Default, Serialize)]
struct Times {
    done: usize,
    refused: usize,
}

type Uses = BTreeMap<(Kind, String), Times>;

/// The calls made while a skill of this name was active. No harness says which skill caused one.
fn observe(console: &Console, name: &SkillName) -> Result<(usize, Uses)> {
    let recent = console.summaries.all(&console.home).take(RECENT_SESSIONS);
    let mut sessions = recent.collect::<Result<Vec<_>>>()?;
    sessions.retain(|session| session.is_sound() && session.skills.contains_key(name.as_str()));
    let mut uses = Uses::new();
    for summary in &sessions {
        for row in Session::read(&console.home, &summary.id.parse().map_err(Error::input)?)?.rows {
            let is_active = |skills: &[String]| skills.iter().any(|skill| skill == name.as_str());
            let Some(call) = row.call.filter(|call| is_active(&call.skills)) else { continue };
            let written =
                row.files.iter().filter(|file| !file.dir || file.op != Op::Create).map(|file| {
                    let is_new = file.op == Op::Create && file.path.is_relative();
                    let kind = if is_new { Kind::FsWriteRev } else { Kind::FsWriteIrrev };
                    (kind, console.home.abbreviate(&file.path))
                });
            let target = console.home.abbreviate(row.text.as_ref());
            let inside = target.strip_prefix(&format!("{}/", summary.place)).unwrap_or(&target);
            let called = row.kind.parse().ok().filter(|_| !row.text.is_empty());
            for key in written.chain(called.map(|kind| (kind, inside.to_owned()))) {
                let times = uses.entry(key).or_default();
                times.done += usize::from(call.done);
                times.refused += usize::from(call.how.is_some() && !call.allowed);
            }
        }
    }
    Ok((sessions.len(), uses))
}

pub fn compare(
    console: &Console,
    name: &SkillName,
    digest: Digest,
    report: &Report,
    manifest: Option<&Manifest>,
) -> Result<Value> {
    let (sessions, uses) = observe(console, name)?;
    let recorded = Sessions::read(&console.home);
    let evidence = Needs::new(report, &recorded, Some(digest));
    let suggestions = evidence.suggestions();
    let granted = BTreeSet::from_iter(manifest.iter().flat_map(|manifest| &manifest.caps));
    let excesses = evidence.excesses(granted.iter().copied());
    let is_under = |grant: &Capability, (kind, target): &(Kind, String)| {
        grant.kind().includes(*kind) && covers(grant.scope(), target)
    };
    let shown = |found: Vec<(&(Kind, String), &Times)>| {
        let each = |((kind, target), times): &(&(Kind, String), &Times)| json!({ "kind": kind, "target": target, "done": times.done, "refused": times.refused });
        json!({ "total": found.len(), "some": Vec::from_iter(found.iter().take(MOST_SHOWN).map(each)) })
    };
    let all = &granted | &suggestions.iter().map(|suggestion| &suggestion.capability).collect();
    let line = |grant: &Capability| {
        let in_code = |activity: &&skillrein_scan::Activity| {
            is_under(grant, &(activity.kind(), activity.target.clone()))
        };
        json!({
            "capability": grant,
            "granted": granted.contains(grant),
            "code": report.activities.iter().find(in_code).map(|activity| activity.place.to_string()),
            "excess": excesses.iter().find(|excess| excess.capability == *grant).map(|excess| &excess.message),
            "observed": shown(uses.iter().filter(|(key, _)| is_under(grant, key)).collect()),
        })
    };
    let is_unverified = manifest.is_some_and(|it| it.verification == Level::Unverified);
    let mut beyond = Vec::from_iter(
        uses.iter()
            .filter(|(key, _)| is_unverified || !granted.iter().any(|grant| is_under(grant, key))),
    );
    beyond.sort_by_key(|((kind, _), times)| (kind.is_reversible(), times.refused == 0));
    let lines = Vec::from_iter(all.into_iter().map(line));
    Ok(json!({ "lines": lines, "beyond": shown(beyond), "sessions": sessions }))
}
