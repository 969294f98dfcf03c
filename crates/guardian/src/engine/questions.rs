//! The Guardian's brokers: an operator, or the webhook.
//!
//! ACS has no method that delivers an operator's answer, so the client sends its call again, and
//! an answer serves that very call once. The engine never waits for the webhook either: it hands
//! the question back undecided, and is given the same step again once that has its answer.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillrein_core::{
    audit::Cause,
    base::{Result, text::abridge},
    gate::{self, Call, Table},
    model::{Hash, Level, secrets::redact},
};
use skillrein_runtime::broker::Prompt;

use super::context::StepContext;
use crate::{
    registry::RegistryEntry,
    step::Request,
    store::{self, args, to_json},
    tool_call::{self, ToolCall},
    wire::{self, clip, hooks::text_at, verdict::Verdict},
};

const MAX_OPEN: usize = 32;
/// skillrein's own client sends its call again at least every 2 s while it waits.
const MAX_SILENCE: SignedDuration = SignedDuration::from_secs(5);

/// A question for an operator, as the database and `fleet pending` have it.
#[derive(Debug, Serialize, Deserialize)]
pub struct StoredQuestion {
    #[serde(flatten, with = "StoredPrompt")]
    pub prompt: Prompt,
    /// The session's skills, each with the start of its digest.
    pub skills: Vec<String>,
    #[serde(default)]
    pub asked: Timestamp,
    /// If it may be allowed for the session: that holds while the session stays on these table inputs.
    #[serde(rename = "footing")]
    pub table_inputs: Option<Hash>,
    /// What the operator who refused it had to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    /// When skillrein's own client last sent the call. Any other may wait in silence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_sent: Option<Timestamp>,
}

impl StoredQuestion {
    /// Its client was killed or suspended, or has taken the call back.
    pub fn is_abandoned(&self) -> bool {
        self.last_sent.is_some_and(|sent| Timestamp::now().duration_since(sent) > MAX_SILENCE)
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
    /// `open` describes the calls that nothing else has approved.
    pub fn consult(
        &mut self,
        call: &ToolCall,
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

        let essence = tool_call::essence(&self.request.method, &self.request.payload);
        let fingerprint = tool_call::fingerprint(&call.tool, &essence).to_string();
        let table_inputs = may_last.then_some(self.session.table_inputs);
        if let Some(verdict) = self.earlier_question(&fingerprint, table_inputs, &brief)? {
            return Ok(verdict);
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
        let question = to_json(&self.new_question(call, &open, essence, table_inputs)?)?;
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
        let verdict = match state {
            "open" if left > 0 => {
                if let Some(sent) = &mut question.last_sent {
                    *sent = Timestamp::now();
                    let sql = "UPDATE questions SET question = $2 WHERE id = $1 AND state = 'open'";
                    self.db.run(sql, &args![id, &*to_json(&question)?])?;
                }
                return Ok(Some(Verdict::ask(id, brief, left / 1_000_000)));
            }
            "allow" | "always" if left > 0 => Some(
                Verdict::allow()
                    .noting("approved_by_operator")
                    .because(format!("{operator} allowed it")),
            ),
            "deny" => {
                let why = question.refusal.map(|why| format!(": {why}"));
                let why = format!("{operator} refused {brief}{}", why.unwrap_or_default());
                Some(Verdict::deny("refused_by_operator", why))
            }
            // It was taken back, so this is a new call, which nobody has been asked about.
            _ if question.is_abandoned() => None,
            _ => Some(Verdict::deny(
                "approval_timeout",
                format!("no operator allowed {brief} in time"),
            )),
        };
        let state = if state == "always" && left > 0 { "lasting" } else { "closed" };
        self.db.run("UPDATE questions SET state = $2 WHERE id = $1", &args![id, state])?;
        Ok(verdict)
    }

    fn new_question(
        &mut self,
        call: &ToolCall,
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
        let prompt = Prompt {
            skills: levels,
            tool: Some(call.tool.to_string()),
            command: (!call.is_native).then(|| clip(&essence.to_string(), 16 << 10)),
            reason: stated_reason(self.request).map(|reason| clip(reason, 2048)),
            calls: abridge(open.iter().map(|line| clip(line, 1024)), 200),
        };
        let skills = skills.iter().map(|skill| format!("{} {:.19}", skill.name, skill.digest));
        let (skills, asked) = (abridge(skills, 50), Timestamp::now());
        let last_sent = call.is_native.then_some(asked);
        Ok(StoredQuestion { prompt, skills, asked, table_inputs, refusal: None, last_sent })
    }
}

fn stated_reason(request: &Request) -> Option<&str> {
    text_at(&request.payload, &["intent", "description"])
}

/// A question for the webhook, in the format of local sessions.
#[derive(Debug, PartialEq, Eq)]
pub struct WebhookQuestion {
    pub id: String,
    pub body: Value,
}

impl WebhookQuestion {
    /// `open` are the calls of `call` that nothing else has approved.
    pub fn new(request: &Request, call: &ToolCall, table: &Table, open: &[Call]) -> Self {
        let header = &request.header;
        let essence = tool_call::essence(&request.method, &request.payload);
        let (session, agent) = (&header.metadata.session_id, &header.metadata.agent_id);
        let id = format!("{session}/{}", header.request_id);
        let shown = |text: &str, most| clip(&redact(text), most);
        let cause = Cause {
            tool: Some(call.tool.to_string()),
            command: (!call.is_native).then(|| shown(&essence.to_string(), 16 << 10)),
            reason: stated_reason(request).map(|reason| shown(reason, 2048)),
        };
        let question = gate::Question {
            id: &id.clone().into(),
            table,
            calls: open,
            effects: &[],
            open: &Vec::from_iter(0..open.len()),
            diff: None,
            cause: &cause,
        };
        let mut body = question.to_json();
        if let Some(members) = body.as_object_mut() {
            let client = json!({ "keyId": request.client, "agent": agent, "session": session });
            members.insert("client".to_owned(), client);
        }
        Self { id, body }
    }

    /// The verdict, once the webhook has answered. Other steps may have come between, and an answer
    /// holds only for the very question that was put.
    pub fn verdict(&self, webhook_answer: &WebhookAnswer) -> Verdict {
        match &webhook_answer.answer {
            _ if webhook_answer.question != *self => {
                Verdict::deny("not_granted", "the session changed while the webhook was asked")
            }
            Ok(why) => Verdict::allow().noting("approved_by_webhook").because(why),
            Err(why) => Verdict::deny("refused_by_webhook", why),
        }
    }
}

#[derive(Debug)]
pub struct WebhookAnswer {
    pub question: WebhookQuestion,
    /// Why it is approved, or why not.
    pub answer: Result<String, String>,
}
