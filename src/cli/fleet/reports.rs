//! A Guardian's answers, for a person.

use std::{borrow::Cow, fmt::Display};

use serde_json::Value;
use skillrein_core::{
    base::text::{say, shell_quote},
    model::Effect,
};
use skillrein_guardian::operator::report::{
    OpenQuestion, Operation, Pending, Session, Skill, SkillInSession,
};
use skillrein_runtime::diff::sizes_of;

fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>, if_none: &str) {
    let rows = Vec::from_iter([heads.map(str::to_owned)].into_iter().chain(rows));
    if rows.len() == 1 {
        return say!("{if_none}");
    }
    let width = |column| {
        rows.iter()
            .filter_map(|row| row.get(column))
            .map(|cell: &String| cell.chars().count())
            .max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).min(80));
    for row in &rows {
        let line = String::from_iter(
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")),
        );
        say!("{}", line.trim_end());
    }
}

fn field(name: &str, values: impl IntoIterator<Item: Display>) {
    let values = Vec::from_iter(values.into_iter().map(|value| value.to_string()));
    if !values.is_empty() {
        say!("  {name:9} {}", values.join(", "));
    }
}

pub fn skill_presence(found: &[SkillInSession]) {
    let rows = found.iter().map(|SkillInSession { name, digest, state, session, .. }| {
        let Session { session, key_id, agent, last_seen, ended, .. } = session;
        let state = if *ended { "ended" } else { state };
        let (skill, seen) = (format!("{name}@{digest:.19}"), format!("{last_seen:.0}"));
        [skill, state.to_owned(), key_id.clone(), agent.clone(), session.clone(), seen]
    });
    table(
        ["SKILL", "STATE", "KEY", "AGENT", "SESSION", "LAST SEEN"],
        rows,
        "it is in no such session",
    );
}

pub fn sessions(all: &[Session]) {
    let rows = all.iter().map(|Session { session, key_id, agent, steps, last_seen, ended }| {
        let seen = format!("{last_seen:.0}{}", if *ended { " (ended)" } else { "" });
        [session.clone(), key_id.clone(), agent.clone(), steps.to_string(), seen]
    });
    table(["SESSION", "KEY", "AGENT", "STEPS", "LAST SEEN"], rows, "there are no such sessions");
}

pub fn skills(all: &[Skill]) {
    let rows = all.iter().map(|Skill { name, digest, status, terms, clients, claims, .. }| {
        let level = terms.as_ref().map_or("-".into(), |terms| terms.level.to_string());
        let scan = claims.as_ref().map_or("-", |claims| claims.inspection.verdict());
        [name.clone(), status.clone(), level, scan.into(), clients.to_string(), digest.clone()]
    });
    table(["NAME", "STATUS", "LEVEL", "SCAN", "CLIENTS", "DIGEST"], rows, "the registry is empty");
}

pub fn skill(skill: &Skill) {
    say!("{}  {}", shell_quote(format!("{}@{}", skill.name, skill.digest)), skill.status);
    skill.denials.iter().for_each(|why| field("denied", [why]));
    let Some(claims) = &skill.claims else { return };
    let (registration, found) = (&claims.registration, &claims.inspection);
    let findings =
        found.findings.iter().map(|finding| format!("{} at line {}", finding.rule, finding.line));
    field("scan", [found.verdict().to_owned()].into_iter().chain(findings));
    field("version", &registration.skill.version);
    field("provider", &registration.skill.provider);
    field("ref", registration.definition.reference.iter().map(|address| &address.0));
    if let Some(provenance) = &registration.registration_provenance {
        let source = provenance.source_id.iter().map(|address| address.0.clone());
        field("origin", [provenance.origin.to_string()].into_iter().chain(source));
    }
    field("declares", &registration.declared_capabilities);
    field("composes", &registration.composition.composed_skills);
    field("models", &registration.composition.models);
}

fn effect(name: &str, effect: &Effect, guard: &str) {
    let guard = if guard.is_empty() { String::new() } else { format!(" [{guard}]") };
    // Taken apart, a rename would not say where it leads.
    let parts =
        if effect.to.is_some() { vec![Cow::Borrowed(effect)] } else { effect.parts().collect() };
    for part in parts {
        let sizes = sizes_of(&part).map(|sizes| format!(": {sizes}")).unwrap_or_default();
        field(name, [format!("{part}{sizes}{guard}")]);
    }
}

pub fn pending(Pending { questions, skills }: &Pending) {
    for OpenQuestion { id, expires, question, session } in questions {
        let Session { agent, key_id, session, .. } = session;
        say!("question {id} from {agent} (key {key_id}, session {session}), until {expires:.0}");
        if let Some(part) = question.part {
            say!("  this is {part}: nothing is carried out unless every part is allowed");
        }
        field("in", question.workspace.iter().map(|folder| folder.display()));
        field("tool", &question.prompt.tool);
        // The first calls are the changes.
        let calls = question.prompt.calls.iter().skip(question.changes.len());
        calls.for_each(|call| field("wants", [call]));
        question.changes.iter().for_each(|change| effect("would", &change.effect, &change.guard));
        question.settled.iter().for_each(|settled| effect("and also", settled, ""));
        if !question.changes.is_empty() {
            say!("  there is no diff, since the files' contents stay on the client's machine");
        }
        field("details", &question.prompt.command);
        field("reason", &question.prompt.reason);
        field("skills", &question.skills);
        say!("  to answer: skillrein fleet answer {id} allow|deny");
    }
    skills.iter().for_each(skill);
    if !skills.is_empty() {
        say!("to approve one: skillrein fleet approve DIR, or without its bytes NAME@DIGEST");
    } else if questions.is_empty() {
        say!("nothing is waiting");
    }
}

pub fn history(all: &[Operation]) {
    let rows = all.iter().map(|Operation { at, operator, order, failure }| {
        let (verb, terms) = order.as_object().and_then(|members| members.iter().next()).unzip();
        let term = |path| terms?.pointer(path);
        let texts = ["/name", "/digest", "/question", "/reason"].into_iter().filter_map(term);
        let values =
            ["/terms/level", "/terms/caps", "/allow", "/days"].into_iter().filter_map(term);
        let mut words = Vec::from_iter(texts.filter_map(Value::as_str).map(str::to_owned));
        words.extend(values.map(Value::to_string));
        words.extend(failure.iter().map(|why| format!("(not carried out: {why})")));
        [format!("{at:.0}"), operator.clone(), verb.cloned().unwrap_or_default(), words.join(" ")]
    });
    table(["TIME", "OPERATOR", "ORDER", "OF"], rows, "no operator has changed anything");
}
