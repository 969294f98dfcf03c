//! A Guardian's answers, for a person.

use std::fmt::Display;

use serde_json::Value;
use skillrein_core::base::text::{say, shell_quote};
use skillrein_guardian::{
    operator::report::{Operation, Pending, Session, Sighting, Skill},
    wire::hooks::text_at,
};

fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [String; N]>, if_none: &str) {
    let rows = Vec::from_iter([heads.map(str::to_owned)].into_iter().chain(rows));
    if rows.len() == 1 {
        return say!("{if_none}");
    }
    let width = |column| {
        rows.iter().filter_map(|row| row.get(column)).map(|it: &String| it.chars().count()).max()
    };
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0).min(80));
    for row in &rows {
        let line =
            String::from_iter(row.iter().zip(widths).map(|(it, width)| format!("{it:width$}  ")));
        say!("{}", line.trim_end());
    }
}

fn field(name: &str, values: impl IntoIterator<Item: Display>) {
    let values = Vec::from_iter(values.into_iter().map(|it| it.to_string()));
    if !values.is_empty() {
        say!("  {name:9} {}", values.join(", "));
    }
}

pub fn sightings(found: &[Sighting]) {
    let rows = found.iter().map(|Sighting { name, digest, state, session: it, .. }| {
        let state = if it.ended { "ended" } else { state };
        let (skill, seen) = (format!("{name}@{digest:.19}"), format!("{:.0}", it.last_seen));
        [skill, state.to_owned(), it.key_id.clone(), it.agent.clone(), it.session.clone(), seen]
    });
    table(
        ["SKILL", "STATE", "KEY", "AGENT", "SESSION", "LAST SEEN"],
        rows,
        "it is in no such session",
    );
}

pub fn sessions(all: &[Session]) {
    let rows = all.iter().map(|it| {
        let seen = format!("{:.0}{}", it.last_seen, if it.ended { " (ended)" } else { "" });
        [it.session.clone(), it.key_id.clone(), it.agent.clone(), it.steps.to_string(), seen]
    });
    table(["SESSION", "KEY", "AGENT", "STEPS", "LAST SEEN"], rows, "there are no such sessions");
}

pub fn skills(all: &[Skill]) {
    let rows = all.iter().map(|it| {
        let level = it.terms.as_ref().map_or("-".into(), |terms| terms.level.to_string());
        let scan = it.claims.as_ref().map_or("-", |claims| claims.inspection.verdict());
        [
            it.name.clone(),
            it.status.clone(),
            level,
            scan.into(),
            it.clients.to_string(),
            it.digest.clone(),
        ]
    });
    table(["NAME", "STATUS", "LEVEL", "SCAN", "CLIENTS", "DIGEST"], rows, "the registry is empty");
}

pub fn skill(it: &Skill) {
    say!("{}  {}", shell_quote(format!("{}@{}", it.name, it.digest)), it.status);
    it.denials.iter().for_each(|why| field("denied", [why]));
    let Some(claims) = &it.claims else { return };
    let (said, found) = (&claims.registration, &claims.inspection);
    let findings = found.findings.iter().map(|it| format!("{} at line {}", it.rule, it.line));
    field("scan", [found.verdict().to_owned()].into_iter().chain(findings));
    field("version", &said.skill.version);
    field("provider", &said.skill.provider);
    field("ref", said.definition.reference.iter().map(|it| &it.0));
    let provenance = said.registration_provenance.iter();
    field(
        "origin",
        provenance.flat_map(|it| {
            [it.origin.to_string()].into_iter().chain(it.source_id.clone().map(|it| it.0))
        }),
    );
    field("declares", &said.declared_capabilities);
    field("composes", &said.composition.composed_skills);
    field("models", &said.composition.models);
}

pub fn pending(Pending { questions, skills }: &Pending) {
    for it in questions {
        let Session { agent, key_id, session, .. } = &it.session;
        say!(
            "question {} from {agent} (key {key_id}, session {session}), until {:.0}",
            it.id,
            it.expires
        );
        field("tool", &it.question.prompt.tool);
        it.question.prompt.calls.iter().for_each(|call| field("wants", [call]));
        field("details", &it.question.prompt.command);
        field("skills", &it.question.skills);
        say!("  to answer: skillrein fleet answer {} allow|deny", it.id);
    }
    skills.iter().for_each(skill);
    if !skills.is_empty() {
        say!("to approve one: skillrein fleet approve DIR, or without its bytes NAME@DIGEST");
    } else if questions.is_empty() {
        say!("nothing is waiting");
    }
}

pub fn history(all: &[Operation]) {
    let rows = all.iter().map(|it| {
        let (verb, terms) = it.order.as_object().and_then(|it| it.iter().next()).unzip();
        let terms = terms.unwrap_or(&Value::Null);
        let texts = ["name", "digest", "question", "reason"]
            .into_iter()
            .filter_map(|it| text_at(terms, &[it]));
        let values = ["/terms/level", "/terms/caps", "/allow", "/days"]
            .into_iter()
            .filter_map(|it| terms.pointer(it));
        let what =
            Vec::from_iter(texts.map(str::to_owned).chain(values.map(Value::to_string))).join(" ");
        [format!("{:.0}", it.at), it.operator.clone(), verb.cloned().unwrap_or_default(), what]
    });
    table(["TIME", "OPERATOR", "ORDER", "OF"], rows, "no operator has changed anything");
}
