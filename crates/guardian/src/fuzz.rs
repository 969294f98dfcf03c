//! The fuzz target for ACS requests, from their bytes to the step that the engine gets.

use serde_json::{Value, json};
use skillrein_core::model::Hash;

use super::{
    step::{self, Step},
    wire::{
        digest::AnyDigest,
        envelope::{self, Envelope},
        fault::Fault,
        hooks, json,
        signing::Secret,
    },
};
use crate::fuzzing;

fn seeds() -> Vec<String> {
    let uuid = "123e4567-e89b-42d3-a456-426614174000";
    let digest = json!({"algorithm": "sha-256", "value": Hash::ZERO});
    let definition = json!({"ref": "https://u:p@a.test/s?q", "digest": digest, "body": "b"});
    let skill = json!({"id": "s", "type": "skill", "skill_fields": {"definition": definition}});
    let call =
        |tool: &str, arguments: Value| json!({"tool": {"name": tool}, "arguments": arguments});
    let native =
        json!([{"kind": "pay", "payment": ["USD", "1"]}, {"kind": "fs.read", "path": "/"}]);
    let payloads = [
        (
            hooks::HELLO,
            json!({"acs_versions_supported": ["0.1.0"], "methods_implemented": [hooks::LOAD],
                   "transports_supported": ["http"], "provenance_producer": "none"}),
        ),
        (hooks::SESSION_START, json!({"platform_context": {"cwd": "/w"}, "intent": [-1.5, 1e21]})),
        (hooks::TOOL_CALL, call("bash", json!({"command": {"value": "env A=1 ls 'a' | wc"}}))),
        (hooks::TOOL_CALL, call("web_fetch", json!({"url": {"value": ["https://a.test"]}}))),
        (hooks::TOOL_CALL, call("write", json!({"path": {"value": "~/a"}}))),
        (hooks::TOOL_CALL, call("skillrein", json!({"calls": {"value": native}}))),
        (
            hooks::REGISTER,
            json!({"skill_id": "s", "definition": definition, "declared_capabilities": ["a"]}),
        ),
        (
            hooks::LOAD,
            json!({"skill_id": "s", "digest": digest, "load_trigger": "user", "load_path": []}),
        ),
        (hooks::SNAPSHOT, json!({"agbom": {"components": [skill], "agbom_hash": Hash::ZERO}})),
        (hooks::CHANGED, json!({"diff": {"changed": [{"id": "t", "after": skill}]}})),
        (
            hooks::CHECKPOINT,
            json!({"log": "operator", "records": 1, "head": Hash::ZERO, "open": true}),
        ),
        ("wrapped:mcp-1/tools/call", json!({"method": "tools/call", "params": {"name": "t"}})),
        ("steps/userMessage", json!({"content": {"\u{fb33}": 1, "\u{1f600}": "\u{7f}\n"}})),
        ("steps/memoryStore", json!({"content": fuzzing::nested(61).parse::<Value>().unwrap()})),
    ];
    let request = |(method, payload)| {
        json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {
            "acs_version": "0.1.0", "request_id": uuid, "timestamp": "2026-01-01T00:00:00Z",
            "metadata": {"agent_id": "a", "session_id": uuid, "platform": "skillrein"},
            "signature": {"algorithm": "HMAC-SHA256", "key_id": "k", "value": ""},
            "payload": payload,
        }})
    };
    payloads.map(request).map(|request| request.to_string()).into()
}

/// The signed form is the one that an RFC 8785 library makes. A refusal can be read and verified.
#[test]
fn acs() {
    let key = Secret::new(&[0; 32]).session_key("session").unwrap();
    fuzzing::run(3000, &seeds(), move |input| {
        let Err(refusal) = read(input) else { return true };
        let (id, fault) = *refusal;
        // Any refusal is a short answer that a client can read and verify.
        assert!(fault.message.len() < 500);
        let mut answer = json::parse(&envelope::refuse(&id, fault, Some((&key, "k")))).unwrap();
        let signature = answer["error"].as_object_mut().unwrap().remove("signature").unwrap();
        let signed = serde_json_canonicalizer::to_vec(&answer).unwrap();
        assert!(key.verifies(&signed, signature["value"].as_str().unwrap()));
        false
    });
}

fn read(input: &[u8]) -> Result<(), Box<(Value, Fault)>> {
    let mut request = json::parse(input).map_err(|fault| Box::new((Value::Null, fault)))?;
    assert_eq!(request, serde_json::from_slice::<Value>(input).unwrap());
    assert!(fuzzing::depth(&request) <= 64);

    let mut envelope = Envelope::read(request.clone())?;
    request["params"].as_object_mut().unwrap().remove("signature");
    let canonical = |value: &Value| serde_json_canonicalizer::to_vec(value).unwrap();
    assert_eq!(
        envelope.signed_form(),
        (canonical(&request), Hash::of(canonical(&request["params"])))
    );
    read_step(&mut envelope).map_err(|fault| Box::new((envelope.id, fault)))
}

fn read_step(envelope: &mut Envelope) -> Result<(), Fault> {
    let (header, mut payload) = (envelope.header()?, envelope.take_payload());
    let Some(hook) = hooks::find(&envelope.method) else { return Step::hello(&payload).map(drop) };
    if hook.method == hooks::REGISTER {
        step::take_body(&mut payload)?;
    }
    match Step::read(hook, &envelope.method, &payload, &header)? {
        Step::Tool(call) => assert!(call.is_native || !call.calls.is_empty(), "it asks nothing"),
        Step::Register(registration, _) => {
            // It is stored as JSON, and read again.
            let stored = json!(registration);
            let again: hooks::Registration = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!(json!(again), stored);
            let address = registration
                .definition
                .reference
                .and_then(|address| url::Url::parse(&address.0).ok());
            assert!(address.is_none_or(|url| url.password().is_none() && url.query().is_none()));
        }
        Step::Load(load) => {
            if let Some(digest) = load.digest.digest() {
                assert_eq!(digest.to_string().parse::<AnyDigest>().as_ref(), Ok(&digest));
                assert_eq!(digest.claim().digest(), Some(digest));
            }
        }
        _ => assert_ne!(hook.method, hooks::TOOL_CALL),
    }
    Ok(())
}
