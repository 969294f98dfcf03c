//! A step as an OpenTelemetry span, under the names that the `acs-trace` profile fixes. No argument,
//! message or body is in it, although a denial's reason names the call's target.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use skillrein_core::model::Hash;

use crate::{
    engine::Response,
    step::{Request, Step},
    wire::{
        clip,
        hooks::{Hook, Provenance},
    },
};

const MAX_ITEMS: usize = 64;

/// Spans, their attribute, and where the payload has it. After a `*` comes a member of each item of
/// a list, and `#` counts the items.
const SOURCES: [(&[&str], &str, &str); 33] = [
    (&["acs.session.end"], "acs.session.reason", "/reason"),
    (&["acs.agent.trigger"], "acs.trigger.type", "/trigger_type"),
    (&["acs.message.user"], "acs.content.types", "/content*/type"),
    (&["gen_ai.tool.call", "gen_ai.tool.result"], "gen_ai.tool.name", "/tool/name"),
    (&["gen_ai.tool.call"], "acs.capability", "/capability"),
    (&["gen_ai.tool.result"], "acs.exit_status", "/exit_status"),
    (&["gen_ai.tool.result"], "acs.request_id_ref", "/request_id_ref"),
    (&["acs.knowledge.retrieval", "acs.memory.retrieval"], "acs.results.count", "/results#"),
    (&["acs.knowledge.retrieval"], "acs.source.type", "/source/type"),
    (&["acs.memory.store", "acs.memory.retrieval"], "acs.memory_store.name", "/memory_store/name"),
    (&["acs.memory.store"], "acs.operation", "/operation"),
    (&["acs.turn", "acs.turn.end"], "acs.turn.id", "/turn_id"),
    (&["acs.turn"], "acs.turn.triggered_by", "/triggered_by"),
    (&["acs.turn.end"], "acs.turn.outcome", "/outcome"),
    (&["acs.compact"], "acs.compact.entry_count", "/entries_to_compact#"),
    (&["acs.compact"], "acs.compact.triggered_by", "/triggered_by"),
    (&["acs.compact.complete"], "acs.compact.entry_count", "/entries_compacted#"),
    (&["acs.subagent", "acs.subagent.end"], "acs.subagent.session_id", "/subagent_session_id"),
    (&["acs.subagent"], "acs.subagent.parent_session_id", "/parent_session_id"),
    (&["acs.subagent"], "acs.subagent.intent_derivation", "/intent_derivation"),
    (&["acs.subagent.end"], "acs.subagent.outcome", "/outcome"),
    (&["acs.subagent.end"], "acs.subagent.final_chain_hash", "/final_chain_hash"),
    (&["acs.skill.register", "acs.skill.load", "acs.skill.unload"], "acs.skill.id", "/skill_id"),
    (&["acs.skill.register"], "acs.skill.digest.algorithm", "/definition/digest/algorithm"),
    (&["acs.skill.register"], "acs.skill.digest.value", "/definition/digest/value"),
    (&["acs.skill.register"], "acs.skill.declared_capabilities", "/declared_capabilities"),
    (&["acs.skill.load"], "acs.skill.digest.algorithm", "/digest/algorithm"),
    (&["acs.skill.load"], "acs.skill.digest.value", "/digest/value"),
    (&["acs.skill.load"], "acs.skill.load_trigger", "/load_trigger"),
    (&["acs.skill.load"], "acs.skill.load_path", "/load_path*/skill_id"),
    (&["acs.skill.unload"], "acs.skill.reason", "/reason"),
    (&["acs.agbom"], "acs.agbom.component_count", "/agbom/components#"),
    (&["acs.agbom"], "acs.agbom.change_reason", "/reason"),
];

fn pick(payload: &Value, path: &str) -> Option<Value> {
    if let Some(list) = path.strip_suffix('#') {
        return Some(payload.pointer(list)?.as_array()?.len().into());
    }
    let Some((list, member)) = path.split_once('*') else { return payload.pointer(path).cloned() };
    let items = payload.pointer(list)?.as_array()?;
    Some(items.iter().filter_map(|item| item.pointer(member).cloned()).collect())
}

/// Strings, integers and lists of strings. Anything else is left out.
pub fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let text = |value: &Value| Some(json!({ "stringValue": clip(value.as_str()?, 512) }));
    let any = |value: Value| match value {
        Value::Array(all) => {
            let values = Vec::from_iter(all.iter().take(MAX_ITEMS).filter_map(text));
            Some(json!({ "arrayValue": { "values": values } }))
        }
        Value::Number(number) => Some(json!({ "intValue": number.as_i64()?.to_string() })),
        _ => text(&value),
    };
    let pair = |(key, value)| Some(json!({ "key": key, "value": any(value)? }));
    pairs.into_iter().filter_map(pair).collect()
}

/// A `value` is data, whatever it looks like.
fn provenance(within: &Value, found: &mut Vec<Provenance>) {
    within.as_array().into_iter().flatten().for_each(|item| provenance(item, found));
    for (name, member) in
        within.as_object().into_iter().flatten().filter(|(name, _)| *name != "value")
    {
        match name.ends_with("provenance").then(|| Provenance::deserialize(member).ok()).flatten() {
            Some(parsed) if found.len() < MAX_ITEMS => found.push(parsed),
            _ => provenance(member, found),
        }
    }
}

pub fn of(hook: &Hook, request: &Request, answer: &Response, took: Duration) -> Value {
    let (header, end) = (&request.header, Timestamp::now().as_nanosecond());
    let mut about = vec![
        ("acs.request_id", (*header.request_id).into()),
        ("acs.session.id", (*header.metadata.session_id).into()),
        ("acs.agent.id", (*header.metadata.agent_id).into()),
        ("acs.tenant_id", header.tenant_id.as_deref().into()),
        ("acs.agbom.format", matches!(request.step, Step::Agbom(_)).then_some("canonical").into()),
        ("skillrein.key_id", (*request.client).into()),
        ("rpc.method", (*request.method).into()),
    ];
    let sources = SOURCES.iter().filter(|(spans, ..)| spans.contains(&hook.span));
    about
        .extend(sources.filter_map(|(_, name, path)| Some((*name, pick(&request.payload, path)?))));
    let mut found = Vec::new();
    provenance(&request.payload, &mut found);
    if !found.is_empty() {
        let sources = found
            .iter()
            .map(|provenance| provenance.source_id.as_ref().map_or("", |address| &address.0));
        let origins = found.iter().map(|provenance| provenance.origin.to_string());
        about.push(("acs.provenance.origin", origins.collect()));
        about.push(("acs.provenance.source_id", sources.collect()));
    }

    let (event, status, outcome) = match answer {
        Response::Verdict(verdict, head) => {
            let (codes, why) = (&verdict.codes, &verdict.reasoning);
            let outcome = attributes([
                ("acs.decision", verdict.decision.as_str().into()),
                ("acs.reason_codes", (!codes.is_empty()).then(|| codes.clone()).into()),
                ("acs.reasoning", (!why.is_empty()).then_some(why.as_str()).into()),
                ("acs.chain_hash", json!(head)),
            ]);
            ("acs.decision", 0, outcome)
        }
        Response::Refused(fault) => {
            let outcome = attributes([
                ("acs.failure.class", "guardian_error".into()),
                ("acs.failure.posture", "deny".into()),
                ("acs.failure.reported_by", "guardian".into()),
                ("acs.failure.error_code", fault.code.number.into()),
            ]);
            ("acs.decision.failure", 2, outcome)
        }
        Response::Hello(_) => ("acs.decision", 0, json!([])),
    };
    // A replay has its original's request hash, and needs an id of its own.
    let span_id = Hash::of(format!("{}{end}", request.request_hash));
    json!({
        "traceId": header.metadata.session_id.replace('-', ""),
        "spanId": format!("{span_id:.16}"),
        "name": hook.span,
        "kind": 2,
        "startTimeUnixNano": (end - i128::try_from(took.as_nanos()).unwrap_or(0)).to_string(),
        "endTimeUnixNano": end.to_string(),
        "attributes": attributes(about),
        "events": [{ "timeUnixNano": end.to_string(), "name": event, "attributes": outcome }],
        "status": { "code": status },
    })
}
