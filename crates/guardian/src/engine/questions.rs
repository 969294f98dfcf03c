//! Putting a call to the operators.
//!
//! ACS has no method that delivers an operator's answer, so the client sends its call again, and
//! an answer serves that very call once.
//!
//! A question's state is `open` until an operator makes it `allow`, `always` or `deny`. When its
//! client takes that answer, it becomes `served`, `lasting` or `refused`. One that its
//! client gives up while it is open becomes `withdrawn`, and any other end is `closed`.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillrein_core::{
    base::{Result, text::abridge},
    model::{Effect, Hash, Level, secrets::redact},
};
use skillrein_runtime::broker::{Change, Prompt};

use super::context::StepContext;
use crate::{
    native::{COMMAND, EFFECTS, Failure, PART, Part, REQUEST, WITHDRAWN},
    registry::RegistryEntry,
    step::Request,
    store::{self, args, to_json},
    tool_call::{self, ToolCall},
    wire::{self, clip, hooks::text_at, verdict::Verdict},
};

const MAX_OPEN: usize = 32;
/// skillrein's own client sends its call again at least every 2 s while it waits.
pub const MAX_SILENCE: SignedDuration = SignedDuration::from_secs(5);

/// A question for an operator, as the database and `fleet pending` have it.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredQuestion {
    #[serde(flatten, with = "StoredPrompt")]
    pub prompt: Prompt,
    /// The session's skills, each with the start of its digest.
    pub skills: Vec<String>,
    #[serde(default)]
    pub asked: Timestamp,
    /// If its client said where it works.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<PathBuf>,
    /// If it may be allowed for the session: that holds while the session stays on these table inputs.
    #[serde(rename = "footing")]
    pub table_inputs: Option<Hash>,
    /// What the operator who refused it had to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// When skillrein's own client last sent the call. Any other may wait in silence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_sent: Option<Timestamp>,
    /// That client's id for its request. No other request takes the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<String>,
    /// Nothing is carried out unless the request's other parts are allowed too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part: Option<Part>,
    /// What the first of the calls would do to that client's files.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    /// Its other changes, which need no approval here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub settled: Vec<Effect>,
    /// Why that client did not carry it out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl StoredQuestion {
    /// Its client was killed or suspended, or has taken the call back.
    pub fn is_abandoned(&self) -> bool {
        self.was_abandoned_by(Timestamp::now())
    }

    pub(crate) fn was_abandoned_by(&self, time: Timestamp) -> bool {
        self.last_sent.is_some_and(|sent| time.duration_since(sent) > MAX_SILENCE)
    }
}

/// The names that a prompt's fields have here.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Prompt")]
struct StoredPrompt {
    tool: Option<String>,
    calls: Vec<String>,
    #[serde(rename = "details")]
    command: Option<String>,
    #[serde(rename = "levels", default)]
    skills: Vec<(String, Level)>,
    reason: Option<String>,
}

impl StepContext<'_> {
    /// `open` describes the calls that nothing else has approved, which are at these `indices`.
    pub fn consult(
        &mut self,
        call: &ToolCall,
        indices: &[usize],
        open: Vec<String>,
        may_last: bool,
    ) -> Result<Verdict> {
        let brief = clip(&abridge(open.iter().cloned(), 5).join(", "), 2048);
        let (rules, client) = (self.rules, &*self.request.client);
        if !rules.broker.asks_person() {
            let why = format!("{brief} was not granted, and the broker is {}", rules.broker);
            return Ok(Verdict::deny("not_granted", why));
        }
        if rules.policies.iter().any(|policy| policy.clients_without_ask.contains(client))
            || !rules.operators.exist()
        {
            let why = format!("{brief} was not granted, and no operator can be asked");
            return Ok(Verdict::deny("not_granted", why).noting("approver_unavailable"));
        }

        let mut essence = tool_call::essence(&self.request.method, &self.request.payload);
        // An answer for the session is for the same calls, whatever they write.
        if let Some(Value::Object(arguments)) =
            essence.get_mut("arguments").filter(|_| call.is_native)
        {
            arguments
                .retain(|name, _| ![REQUEST, EFFECTS, PART, WITHDRAWN].contains(&name.as_str()));
        }
        let fingerprint = tool_call::fingerprint(&call.tool, &essence).to_string();
        let table_inputs = may_last.then_some(self.session.table_inputs);
        if let Some(verdict) = self.earlier_question(call, &fingerprint, table_inputs, &brief)? {
            return Ok(verdict);
        }
        if call.is_withdrawn {
            let why =
                format!("{brief} was not granted, and its command no longer waits for an answer");
            return Ok(Verdict::deny("not_granted", why));
        }
        let (session, now) = (self.session.number, store::now());
        let unanswered =
            "SELECT question FROM questions WHERE session = $1 AND state = 'open' AND expires > $2";
        let mut waiting = 0;
        for row in self.db.query(unanswered, &args![session, now])? {
            waiting += usize::from(!row.json::<StoredQuestion>(0)?.is_abandoned());
        }
        if waiting >= MAX_OPEN {
            return Ok(Verdict::deny(
                "too_many_questions",
                "32 questions of this session are open",
            ));
        }
        let question = to_json(&self.new_question(call, indices, &open, essence, table_inputs)?)?;
        let id = hex::encode(wire::random::<6>()?);
        let seconds = rules.prompt_timeout.as_secs().clamp(1, 86_400).cast_signed();
        self.db.run(
            "INSERT INTO questions VALUES ($1, $2, $3, $4, $5, 'open', '')",
            &args![&*id, session, &*fingerprint, &*question, now + seconds * 1_000_000],
        )?;
        Ok(Verdict::ask(&id, &brief, seconds))
    }

    /// The verdict, if this very call was asked about before.
    fn earlier_question(
        &mut self,
        call: &ToolCall,
        fingerprint: &str,
        table_inputs: Option<Hash>,
        brief: &str,
    ) -> Result<Option<Verdict>> {
        let key = args![self.session.number, fingerprint];
        let lasting = "SELECT question, operator FROM questions
            WHERE session = $1 AND state = 'lasting' AND call = $2";
        for row in self.db.query(lasting, &key)? {
            if table_inputs.is_some() && row.json::<StoredQuestion>(0)?.table_inputs == table_inputs
            {
                let why = format!("{} allowed it for the session", row.text(1)?);
                return Ok(Some(Verdict::allow().noting("answered_earlier").because(why)));
            }
        }
        let unserved = "SELECT id, state, expires, operator, question FROM questions
            WHERE session = $1 AND state IN ('open', 'allow', 'always', 'deny') AND call = $2";
        let Some(row) = self.db.first(unserved, &key)? else { return Ok(None) };
        let (id, state, operator) = (row.text(0)?, row.text(1)?, row.text(3)?);
        let left = row.int(2)? - store::now();
        let mut question: StoredQuestion = row.json(4)?;
        let (state_after, verdict) = match state {
            _ if question.request.as_deref() != native_argument(self.request, call, REQUEST) => {
                (if state == "open" && left > 0 { "withdrawn" } else { "closed" }, None)
            }
            "open" if left > 0 => {
                if let Some(sent) = &mut question.last_sent {
                    *sent = Timestamp::now();
                    let sql = "UPDATE questions SET question = $2 WHERE id = $1 AND state = 'open'";
                    self.db.run(sql, &args![id, &*to_json(&question)?])?;
                }
                return Ok(Some(Verdict::ask(id, brief, left / 1_000_000)));
            }
            "allow" | "always" if left > 0 => {
                let allowed = Verdict::allow().noting("approved_by_operator");
                let allowed = allowed.because(format!("{operator} allowed it"));
                (if state == "always" { "lasting" } else { "served" }, Some(allowed))
            }
            "deny" => {
                let why = question.refusal.map(|why| format!(": {why}"));
                let why = format!("{operator} refused {brief}{}", why.unwrap_or_default());
                ("refused", Some(Verdict::deny("refused_by_operator", why)))
            }
            // It was taken back, so this is a new call, which nobody has been asked about.
            _ if question.is_abandoned() => ("closed", None),
            _ => {
                let why = format!("no operator allowed {brief} in time");
                ("closed", Some(Verdict::deny("approval_timeout", why)))
            }
        };
        // Another replica may just have told the operator that nobody took their answer.
        let sql =
            "UPDATE questions SET state = $2 WHERE id = $1 AND state <> 'closed' RETURNING id";
        Ok(self.db.first(sql, &args![id, state_after])?.and(verdict))
    }

    fn new_question(
        &mut self,
        call: &ToolCall,
        indices: &[usize],
        open: &[String],
        mut essence: Value,
        table_inputs: Option<Hash>,
    ) -> Result<StoredQuestion> {
        if let Some(members) = essence.as_object_mut() {
            members.retain(|name, value| name != "tool" && !value.is_null());
        }
        let skills = &self.session.state.table_inputs.skills;
        let mut levels = Vec::new();
        for skill in skills.iter().take(50) {
            let registry_entry = RegistryEntry::read(self.db, &skill.name, &skill.digest)?;
            levels.push((skill.name.to_string(), registry_entry.level()));
        }
        let (mut changes, mut settled) = (Vec::new(), Vec::new());
        for (index, (effect, made)) in call.effects.iter().cloned().zip(&call.calls).enumerate() {
            match indices.binary_search(&index) {
                Ok(_) => changes.push(Change::new(effect, made.guard, None)),
                Err(_) => settled.push(effect),
            }
        }
        let prompt = Prompt {
            skills: levels,
            tool: Some(call.tool.to_string()),
            command: command_of(self.request, call, &essence).map(|text| clip(&text, 16 << 10)),
            reason: stated_reason(self.request).map(|reason| clip(reason, 2048)),
            calls: abridge(open.iter().map(|line| clip(line, 1024)), changes.len() + 200),
        };
        let skills = skills.iter().map(|skill| format!("{} {:.19}", skill.name, skill.digest));
        let (skills, asked) = (abridge(skills, 50), Timestamp::now());
        Ok(StoredQuestion {
            prompt,
            skills,
            asked,
            workspace: self.session.state.table_inputs.workspace.clone(),
            table_inputs,
            refusal: None,
            last_sent: call.is_native.then_some(asked),
            request: native_argument(self.request, call, REQUEST).map(str::to_owned),
            part: call.part,
            changes,
            settled,
            failure: None,
        })
    }

    /// Closes those of the questions that still wait, and keeps the reason with the others.
    pub fn note_failure(&mut self, failure: &Failure) -> Result<Verdict> {
        let message = clip(&redact(&failure.message), 2048);
        for id in &failure.questions {
            let close = "UPDATE questions SET state =
                    CASE WHEN state = 'open' AND expires > $3 THEN 'withdrawn'
                    WHEN state IN ('open', 'allow', 'always') THEN 'closed' ELSE state END
                WHERE id = $1 AND session = $2 RETURNING question";
            let Some(row) =
                self.db.first(close, &args![&**id, self.session.number, store::now()])?
            else {
                break;
            };
            let question = StoredQuestion { failure: Some(message.clone()), ..row.json(0)? };
            let sql = "UPDATE questions SET question = $2 WHERE id = $1";
            self.db.run(sql, &args![&**id, &*to_json(&question)?])?;
        }
        self.subject = format!("not carried out: {message}");
        Ok(Verdict::allow())
    }
}

fn native_argument<'r>(request: &'r Request, call: &ToolCall, name: &str) -> Option<&'r str> {
    text_at(&request.payload, &["arguments", name, "value"]).filter(|_| call.is_native)
}

/// What the call is to do, in its client's words.
pub fn command_of(request: &Request, call: &ToolCall, essence: &Value) -> Option<String> {
    let own = native_argument(request, call, COMMAND).map(str::to_owned);
    if call.is_native { own } else { Some(essence.to_string()) }
}

pub fn stated_reason(request: &Request) -> Option<&str> {
    text_at(&request.payload, &["intent", "description"])
}
