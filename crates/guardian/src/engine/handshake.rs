//! `handshake/hello`.

use std::sync::Arc;

use serde_json::json;
use skillrein_core::{base::Result, model::Hash};

use super::{
    Response,
    sessions::Sessions,
    state::{State, TableInputs},
};
use crate::{
    Rules,
    step::Request,
    store::{Db, args},
    wire::{
        self,
        fault::{Code, Fault},
        hooks::{self, ClientHello, Producer},
        signing::ALGORITHM,
    },
};

const PROFILES: [&str; 4] = ["acs-core", "acs-inspect", "acs-inspect-dynamic", "acs-audit"];

pub fn negotiate(
    db: &mut Db,
    rules: &Rules,
    sessions: &mut Sessions,
    request: &Arc<Request>,
    hello: &ClientHello,
    hash: Hash,
) -> Result<Response> {
    let refuse = |code: Code, why: &str| Ok(Response::Refused(code.because(why)));
    let requires_provenance = rules.policies.iter().any(|policy| policy.require_provenance);
    // Behind a proxy that ends TLS, the client's `https` reaches us as `http`.
    let transports = [request.transport, if request.transport == "http" { "https" } else { "" }];
    let is_offered =
        |name: &&str| !name.is_empty() && hello.transports_supported.iter().any(|t| t == name);
    let is_ours = |method: &&wire::Name| hooks::find(method).is_some() || &***method == hooks::PING;
    let methods = Vec::from_iter(hello.methods_implemented.iter().filter(is_ours));

    if !hello.acs_versions_supported.iter().any(|version| wire::is_supported(version)) {
        return Ok(Response::Refused(Fault::unsupported_version()));
    }
    let Some(transport) = transports.into_iter().find(is_offered) else {
        let why = format!("`transports_supported` lacks {}, which is in use", request.transport);
        return refuse(Code::SESSION_REFUSED, &why);
    };
    if requires_provenance && hello.provenance_producer == Producer::None {
        return refuse(Code::PROVENANCE_REQUIRED, "this Guardian's policy requires provenance");
    }
    if methods.len() > 256 {
        return refuse(Code::SESSION_REFUSED, "over the limit of 256 methods");
    }

    match sessions.get(request) {
        Some(known) if !known.belongs_to(request) => {
            return refuse(Code::SESSION_REFUSED, "another key or agent opened this session");
        }
        Some(known) if known.is_replay(request) => {
            return refuse(Code::REPLAY, "this `request_id` or `nonce` was used before");
        }
        Some(known) if known.state.has_ended => {
            return refuse(Code::SESSION_REFUSED, "this session has ended");
        }
        Some(known) if known.state.hello != hash => {
            return refuse(Code::SESSION_REFUSED, "this session was negotiated on other terms");
        }
        Some(_) => {}
        None => open(db, sessions, request, hash, &methods)?,
    }
    sessions.append(request, None);

    let is_accepted = |profile: &&String| {
        PROFILES.contains(&profile.as_str()) || rules.traces && *profile == "acs-trace"
    };
    Ok(Response::Hello(json!({
        "negotiated_version": wire::VERSION,
        "methods_evaluated": methods,
        "selected_transport": transport,
        "signature_algorithms_supported": [ALGORITHM],
        "timeout_config": { "default_ms": wire::TIMEOUT.as_millis() },
        "skew_window_ms": wire::SKEW.as_millis(),
        "on_decision_failure": "deny",
        "approver_types_supported": ["human"],
        "policy_requires_provenance": requires_provenance,
        "agbom_serializations_supported": ["cyclonedx-1.6"],
        "trace_emission": { "otel_enabled": rules.traces, "ocsf_enabled": false },
        "profiles_accepted": Vec::from_iter(hello.profiles_supported.iter().filter(is_accepted)),
    })))
}

fn open(
    db: &mut Db,
    sessions: &mut Sessions,
    request: &Request,
    hello: Hash,
    methods: &[&wire::Name],
) -> Result<()> {
    // A subagent is told what to do by a model that has read its parent's skills.
    let parent = db.first(
        "SELECT session, state FROM heirs JOIN sessions ON session = parent
            WHERE heirs.id = $1 AND heirs.client = $2",
        &args![&*request.header.metadata.session_id, &*request.client],
    )?;
    let table_inputs = match &parent {
        Some(row) => row.json::<State>(1)?.table_inputs,
        None => TableInputs::default(),
    };
    let methods = methods.iter().copied().cloned().collect();
    let state =
        State { hello, methods, intent: None, is_placed: false, has_ended: false, table_inputs };
    let number = sessions.open(db, request, state)?;
    let inherit = "INSERT INTO presence SELECT $1, name, digest, state, $1 FROM presence
        WHERE session = $2";
    parent.map_or(Ok(()), |row| db.run(inherit, &args![number, row.int(0)?]))
}
