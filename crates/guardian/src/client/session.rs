//! A local session under a Guardian. Only a signed `allow` lets anything through.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillrein_core::{
    audit::{Event, FleetEvent, Log, LogId, RequestId},
    base::{
        Error, Result,
        text::{abridge, note},
    },
    gate::{Call, IsWithdrawn, Overseer, Places, Question, Subject},
    model::{Effect, Hash, secrets::redact},
};
use skillrein_runtime::broker::as_shown;
use skillrein_sandbox as sandbox;

use super::{Address, HttpClient, channel::Channel};
use crate::{
    capabilities, inspect,
    native::{NATIVE, Part, tool_call},
    wire::{self, Name, clip, digest::AnyDigest, hooks},
};

/// The standard has a client take any other method as allowed, so a Guardian must evaluate these.
const ESSENTIAL: [&str; 3] = [hooks::REGISTER, hooks::LOAD, hooks::TOOL_CALL];
const OPTIONAL: [&str; 5] = [
    hooks::SESSION_START,
    hooks::TOOL_RESULT,
    hooks::UNLOAD,
    hooks::CHECKPOINT,
    hooks::SESSION_END,
];
const CALLS_AT_ONCE: usize = 1000;

pub struct Client {
    channel: Channel,
    evaluated: BTreeSet<String>,
    is_withdrawn: IsWithdrawn,
    /// The last request got no verdict, so what is only for the record is not waited for.
    is_cut_off: bool,
    /// The gate's latest request, and the questions that it became for the operators.
    judged: Option<RequestId>,
    questions: BTreeSet<String>,
    status: u8,
}

#[derive(Deserialize)]
struct ReceivedVerdict {
    decision: String,
    #[serde(default)]
    reasoning: String,
    chain_hash: Option<Hash>,
    #[serde(default)]
    ask_details: Value,
    #[serde(default)]
    policy_data: Value,
}

impl ReceivedVerdict {
    fn question(&self) -> Option<&str> {
        hooks::text_at(&self.policy_data, &["question_id"]).filter(|_| self.decision == "ask")
    }
}

impl Client {
    pub fn new(
        address: Address,
        roots: Option<&Path>,
        key_id: Name,
        secret_file: &Path,
    ) -> Result<Self> {
        let channel =
            Channel::new(HttpClient::new(address.0, roots, wire::TIMEOUT)?, key_id, secret_file)?;
        let (evaluated, is_withdrawn) = (BTreeSet::new(), Box::new(|| false));
        let (judged, questions) = Default::default();
        Ok(Self {
            channel,
            evaluated,
            is_withdrawn,
            is_cut_off: false,
            judged,
            questions,
            status: 0,
        })
    }

    fn send(&mut self, method: &str, payload: &Value) -> Result<ReceivedVerdict> {
        let result = self.channel.ask(method, payload);
        self.is_cut_off = result.is_err();
        let verdict = ReceivedVerdict::deserialize(result?)
            .map_err(|e| Error::check(format!("the Guardian's verdict is unreadable: {e}")))?;
        self.questions.extend(verdict.question().map(str::to_owned));
        Ok(verdict)
    }

    /// Sends the step again while an operator has yet to answer.
    fn send_until_answered(&mut self, method: &str, payload: &Value) -> Result<ReceivedVerdict> {
        let mut verdict = self.send(method, payload)?;
        let seconds =
            verdict.ask_details.get("timeout_seconds").and_then(Value::as_u64).unwrap_or(0);
        let deadline = Instant::now() + Duration::from_secs(seconds.min(86_400) + 5);
        let Some(id) = verdict.question() else { return Ok(verdict) };
        note!(
            "skillrein: waiting up to {seconds} s for the Guardian's operators to answer question {id}"
        );
        let mut pause = 2;
        while verdict.decision == "ask" && Instant::now() < deadline {
            for _ in 0..pause {
                thread::sleep(Duration::from_millis(50));
                if (self.is_withdrawn)() {
                    return Err(Error::check(
                        "the wait for the Guardian's operators was interrupted",
                    ));
                }
            }
            pause = (pause + 2).min(40);
            verdict = self.send(method, payload)?;
        }
        Ok(verdict)
    }

    /// Logs the verdict, or its absence.
    fn step(
        &mut self,
        method: &str,
        subject: String,
        payload: &Value,
        log: &mut Log,
    ) -> Result<(), String> {
        let (verdict, method) = (self.send_until_answered(method, payload), method.to_owned());
        let (event, outcome) = match verdict {
            Ok(ReceivedVerdict { decision, reasoning, chain_hash, .. }) => {
                let reason = clip(&reasoning, 2048);
                let outcome = match decision.as_str() {
                    "allow" => Ok(()),
                    "deny" => Err(format!("the Guardian denies it: {reason}")),
                    other => Err(format!(
                        "the Guardian answers `{other:.20}`, which is no `allow`: {reason}"
                    )),
                };
                (FleetEvent::Verdict { method, subject, decision, reason, chain_hash }, outcome)
            }
            Err(error) => {
                let message = error.to_string();
                (FleetEvent::Failure { method, subject, message: message.clone() }, Err(message))
            }
        };
        log.note(Event::Fleet(event)).map_err(|error| error.to_string()).and(outcome)
    }

    fn negotiate(&mut self) -> Result<()> {
        let hello = json!({
            "acs_versions_supported": [wire::VERSION],
            "methods_implemented": Vec::from_iter(ESSENTIAL.iter().chain(&OPTIONAL)),
            "transports_supported": ["http", "https"],
            "provenance_producer": "deterministic",
        });
        let answer = self.channel.ask(hooks::HELLO, &hello)?;
        let methods = answer
            .get("methods_evaluated")
            .and_then(|list| BTreeSet::<String>::deserialize(list).ok());
        let methods = methods.unwrap_or_default();
        if !hooks::text_at(&answer, &["negotiated_version"]).is_some_and(wire::is_supported) {
            return Err(Error::check("the Guardian does not speak ACS 0.1"));
        }
        if let Some(method) = ESSENTIAL.iter().find(|method| !methods.contains(**method)) {
            return Err(Error::check(format!("the Guardian does not evaluate {method}")));
        }
        if !methods.contains(hooks::CHECKPOINT) {
            note!(
                "skillrein: this Guardian keeps no checkpoints, so the log's stay on this machine"
            );
        }
        self.evaluated = methods;
        Ok(())
    }
}

impl Overseer for Client {
    fn start(&mut self, places: &Places, is_withdrawn: IsWithdrawn, log: &mut Log) -> Result<()> {
        self.is_withdrawn = is_withdrawn;
        let mut visible =
            sandbox::SYSTEM.split_whitespace().map(Path::new).chain([&*places.workspace]);
        if visible.any(|folder| self.channel.secret_file.starts_with(folder)) {
            let secret = self.channel.secret_file.display();
            return Err(Error::input(format!("commands could read the secret {secret}"))
                .help("move it to skillrein's configuration folder, as guardian.key"));
        }
        if let Err(error) = self.negotiate() {
            let (method, subject) = (hooks::HELLO.to_owned(), self.channel.http.url.to_string());
            let message = error.to_string();
            log.note(Event::Fleet(FleetEvent::Failure { method, subject, message }))?;
            return Err(error);
        }
        let Channel { http, session, key_id, .. } = &self.channel;
        let (url, session, key_id) =
            (http.url.to_string(), session.to_string(), key_id.to_string());
        log.note(Event::Fleet(FleetEvent::Joined { url, session, key_id }))?;
        if !self.evaluated.contains(hooks::SESSION_START) {
            return Ok(());
        }
        let (workspace, home) = (places.workspace.to_string_lossy(), places.home.to_string_lossy());
        let payload = json!({ "platform_context": { "workspace": workspace, "home": home, "log": log.id() } });
        self.step(hooks::SESSION_START, workspace.into(), &payload, log).map_err(Error::check)
    }

    fn register(&mut self, skill: Subject<'_>, log: &mut Log) -> Result<(), String> {
        let body = inspect::body_of(skill.bytes).map_err(|error| error.to_string())?;
        let caps = skill.manifest.iter().flat_map(|manifest| &manifest.caps);
        let source = skill.manifest.and_then(|manifest| manifest.source.clone());
        let mut definition = Map::new();
        definition.insert("digest".into(), json!(AnyDigest::from(skill.digest).claim()));
        if let Ok(url) = url::Url::from_directory_path(skill.source) {
            definition.insert("ref".into(), url.as_str().into());
        }
        definition.extend(body.map(|body| ("body".into(), body.into())));
        let payload = json!({
            "skill_id": skill.name,
            "skill": { "name": skill.name },
            "definition": definition,
            "declared_capabilities": BTreeSet::from_iter(caps.map(|cap| capabilities::name_of(cap.kind()))),
            "registration_provenance": {
                "provenance_id": skill.digest,
                "origin": "user_input",
                "source_id": source.unwrap_or_else(|| skill.source.display().to_string()),
            },
        });
        self.step(hooks::REGISTER, describe(skill), &payload, log)
    }

    fn load(&mut self, skill: Subject<'_>, log: &mut Log) -> Result<(), String> {
        let payload = json!({
            "skill_id": skill.name,
            "digest": AnyDigest::from(skill.digest).claim(),
            "digest_verified": true,
            "load_trigger": "user",
            "load_path": [{ "skill_id": skill.name }],
        });
        self.step(hooks::LOAD, describe(skill), &payload, log)
    }

    fn unload(&mut self, skill: Subject<'_>, log: &mut Log) {
        if self.evaluated.contains(hooks::UNLOAD) && !self.is_cut_off {
            let payload = json!({ "skill_id": skill.name, "reason": "session_end" });
            let _ = self.step(hooks::UNLOAD, describe(skill), &payload, log);
        }
    }

    fn judge(&mut self, question: &Question<'_>, log: &mut Log) -> Result<(), String> {
        (self.judged, self.questions) = (Some(question.id.clone()), BTreeSet::new());
        let effects = as_shown(question.effects);
        let mut parts = Vec::new();
        let mut effects = effects.chunks(CALLS_AT_ONCE);
        for calls in question.calls.chunks(CALLS_AT_ONCE) {
            split(question, (calls, effects.next().unwrap_or_default()), &mut parts);
        }
        let of = parts.len();
        (1..).zip(parts).try_for_each(|(number, (calls, effects))| {
            let part = (of > 1).then_some(Part { number, of });
            // What needs no question is still allowed, as it is without a Guardian.
            let payload = tool_call(question, calls, effects, part, (self.is_withdrawn)());
            let subject = abridge(calls.iter().map(Call::to_string), 3).join(", ");
            self.step(hooks::TOOL_CALL, subject, &payload, log)
        })
    }

    /// Closes the request's open question, and tells whoever allowed one that nothing came of it.
    fn failed(&mut self, request: &RequestId, why: &str) {
        let is_heard = self.evaluated.contains(hooks::TOOL_RESULT) && !self.is_cut_off;
        if is_heard && self.judged.as_ref() == Some(request) && !self.questions.is_empty() {
            let failure =
                json!({ "questions": self.questions, "message": clip(&redact(why), 2048) });
            let payload = json!({
                "tool": { "name": NATIVE, "provider": NATIVE },
                "exit_status": "failure",
                "outputs": [{ "value": failure }],
            });
            let _ = self.send(hooks::TOOL_RESULT, &payload);
        }
    }

    fn lodge(&mut self, log: &LogId, records: u64, head: Hash, closed: bool) -> Result<()> {
        if self.evaluated.contains(hooks::CHECKPOINT) {
            let records = records.try_into().map_err(Error::runtime)?;
            let checkpoint = hooks::Checkpoint { log: log.clone(), records, head, open: !closed };
            let unlodged = |why: &dyn std::fmt::Display| {
                Error::check(format!("the log's checkpoint is not lodged: {why}"))
            };
            let verdict = self
                .send(hooks::CHECKPOINT, &json!(checkpoint))
                .map_err(|error| unlodged(&error))?;
            if verdict.decision != "allow" {
                return Err(unlodged(&verdict.reasoning));
            }
        }
        // This seals the Guardian's chain, so it follows the last checkpoint. Without it the
        // session only looks abandoned.
        if closed && self.evaluated.contains(hooks::SESSION_END) {
            let reason = if self.status == 0 { "completed" } else { "error" };
            let _ = self.send(hooks::SESSION_END, &json!({ "reason": reason }));
        }
        Ok(())
    }

    fn end(&mut self, status: u8, _: &mut Log) {
        self.status = status;
    }
}

/// Some calls of a question, with the effects behind the first of them.
type Share<'a> = (&'a [Call], &'a [Cow<'a, Effect>]);

/// Halves a share until each of its `parts` fits in a request.
fn split<'a>(question: &Question<'_>, (calls, effects): Share<'a>, parts: &mut Vec<Share<'a>>) {
    let size = || tool_call(question, calls, effects, None, false).to_string().len();
    if calls.len() < 2 || size() <= wire::MAX_REQUEST / 2 {
        return parts.push((calls, effects));
    }
    let (first, rest) = calls.split_at(calls.len() / 2);
    let (own, others) = effects.split_at(first.len().min(effects.len()));
    split(question, (first, own), parts);
    split(question, (rest, others), parts);
}

fn describe(skill: Subject<'_>) -> String {
    format!("{} {}", skill.name, skill.digest.short())
}
