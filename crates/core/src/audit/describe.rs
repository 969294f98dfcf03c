//! The log's records, in words.

use crate::{
    audit::{Event, Record, Stage, Start, Steps},
    base::text::{abridge, count, shell_quote},
    model::Effect,
};

/// One line for a whole session.
pub fn session(records: &[Record]) -> String {
    let (mut command, mut status) = (String::new(), "no status".to_owned());
    for record in records {
        match &record.event {
            Event::SessionStart(start) => command = command_line(start),
            Event::SessionEnd { status: code } => status = format!("status {code}"),
            _ => {}
        }
    }
    let Steps { commits, own, in_force, has_skipped, .. } = Steps::of(records);
    let undone = match in_force.len() {
        left if left == own.len() && !has_skipped => "",
        0 if !has_skipped => ", undone",
        _ => ", partly undone",
    };
    let effects = own.iter().filter_map(|step| commits.get(*step)).map(|it| it.effects.len()).sum();
    if let Some(first) = records.first().filter(|_| command.is_empty()) {
        return summarise(&first.event).0;
    }
    format!("{status}, {}{undone}  {command:.100}", count(effects, "effect"))
}

pub fn record(record: &Record) -> Vec<String> {
    let (summary, effects) = summarise(&record.event);
    let kind = serde_json::to_value(&record.event).ok();
    let kind = kind.as_ref().and_then(|event| event.get("type")?.as_str()).unwrap_or_default();
    let head = format!("{:>4} {} {kind:<21} {summary}", record.seq, record.time.strftime("%FT%TZ"));
    let effects = abridge(effects.iter().map(Effect::to_string), 50);
    [head].into_iter().chain(effects.iter().map(|line| format!("{:48}{line}", ""))).collect()
}

pub fn command_line(start: &Start) -> String {
    Vec::from_iter(start.command.iter().map(|word| shell_quote(word.display()))).join(" ")
}

pub fn summarise(event: &Event) -> (String, &[Effect]) {
    let summary = match (event, event.stage()) {
        (_, Some(Stage::Request(request))) => {
            let target =
                request.target.clone().unwrap_or_else(|| count(request.effects.len(), "effect"));
            let cause = [&request.cause.tool, &request.cause.command].into_iter().flatten();
            let cause = String::from_iter(cause.map(|text| format!("  {text:.100}")));
            return (format!("{} {target}{cause}", request.op), &request.effects);
        }
        (_, Some(Stage::Decision(ruling))) => {
            format!("{} by {}: {}", ruling.decision, ruling.broker, ruling.reason)
        }
        (_, Some(Stage::Executed(done))) if done.effects.is_empty() => "ok".to_owned(),
        (_, Some(Stage::Executed(done))) => {
            return (count(done.effects.len(), "effect"), &done.effects);
        }
        (_, Some(Stage::Error(failed))) => failed.message.clone(),
        (Event::SessionStart(start), _) => {
            format!("{} (in {})", command_line(start), start.workspace.display())
        }
        (Event::SessionEnd { status }, _) => format!("status {status}"),
        (Event::SessionRecovered { .. }, _) => "its process had died".to_owned(),
        (Event::SessionUndo { skipped, from, redo }, _) => {
            let what = if *redo { "redo, taking back" } else { "from" };
            let from = from.as_ref().map(|from| format!("{what} request {}; ", from.number()));
            format!("{}{} skipped", from.unwrap_or_default(), count(skipped.len(), "path"))
        }
        (Event::SkillLoaded { name, digest, level, .. }, _) => {
            format!("{name} {} at {level}", digest.short())
        }
        (Event::SkillActivated { name, digest }, _) => format!("{name} {}", digest.short()),
        (Event::SessionCheck { findings, .. }, _) if findings.is_empty() => "pass".to_owned(),
        (Event::SessionCheck { findings, aborted }, _) => {
            let head = if *aborted { "aborted" } else { "outside the gate" };
            format!("{head}: {}", abridge(findings.iter().cloned(), 3).join("; "))
        }
        (Event::EnsembleStart { driver, seed, documents, agents, rounds }, _) => {
            format!("{driver}, seed {seed}, N={documents} K={agents} R={rounds}")
        }
        (Event::EnsembleVerdict { failure, executed, failed, refused, malformed }, _) => format!(
            "{} ({executed} executed, {refused} refused, {failed} failed, {malformed} malformed)",
            failure.as_ref().map_or("pass".to_owned(), |why| format!("fail: {why}"))
        ),
        (Event::LabelRaised { label, source }, _) => format!("to {label}, by {source}"),
        (Event::SkillEvicted { name, message } | Event::SkillRefused { name, message, .. }, _) => {
            format!("{name}: {message}")
        }
        (Event::HarnessRefused { message } | Event::SandboxUnavailable { message }, _) => {
            message.clone()
        }
        (Event::ViewRestored { path }, _) => path.display().to_string(),
        (Event::SkillMutation { name, before, after }, _) => {
            format!("{name} {} -> {}", before.short(), after.short())
        }
        (Event::SandboxReady { landlock_abi, .. }, _) => format!("Landlock ABI {landlock_abi}"),
        (Event::SandboxDiscarded { reasons, .. }, _) => {
            abridge(reasons.iter().cloned(), 3).join("; ")
        }
        (Event::SandboxPort { port }, _) => format!("reachable at 127.0.0.1:{port}"),
        (Event::RequestCovered { target, decision }, _) => {
            format!("{target}, under decision {}", decision.number())
        }
        (Event::SkillApproved { manifest, .. }, _) => {
            format!("{} {} at {}", manifest.name, manifest.digest.short(), manifest.verification)
        }
        (Event::SkillInstalled { name, source, .. }, _) => format!("{name} from {source}"),
        (Event::TrustAdded { signer }, _) => format!("{} {}", signer.name, signer.public_key.id()),
        (Event::TrustRevoked { subject } | Event::TrustRestored { subject }, _) => subject.clone(),
        (Event::ConsoleAction { by, action }, _) => format!("{by}: {action}"),
        (Event::Mount(event), _) => event.to_string(),
        (Event::Fleet(event), _) => event.to_string(),
        (_, None) => String::new(),
    };
    (summary, &[])
}
