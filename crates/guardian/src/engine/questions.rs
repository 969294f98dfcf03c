//! The broker of last resort: an operator. ACS has no method that delivers an answer, so the client
//! sends its call again, and an answer serves that very call once.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{Result, text::abridge},
    model::{Hash, Level},
};

use super::turn::Turn;
use crate::{
    registry::Standing,
    store::{self, args, to_json},
    tool_call::{self, ToolCall},
    wire::{self, clip, hooks::text_at, verdict::Verdict},
};

const MAX_OPEN: i64 = 32;

/// What an operator is shown.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub tool: String,
    pub calls: Vec<String>,
    pub skills: Vec<String>,
    /// The call's own words, as JSON.
    pub details: Option<String>,
    /// The level of each of the `skills`, by name.
    #[serde(default)]
    pub levels: Vec<(String, Level)>,
    /// Why, in the agent's own words.
    pub reason: Option<String>,
    #[serde(default)]
    pub asked: Timestamp,
    /// If it may be allowed for the session: that holds while the session stays on this footing.
    pub footing: Option<Hash>,
    /// What the operator who refused it had to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
}

impl Turn<'_> {
    /// `open` describes the calls that nothing else has approved.
    pub fn consult(&mut self, it: &ToolCall, open: Vec<String>, may_last: bool) -> Result<Verdict> {
        let brief = clip(&abridge(open.iter().cloned(), 5).join(", "), 2048);
        let client = &*self.request.client;
        if !self.rules.broker.asks_person() {
            let why = format!("{brief} was not granted, and the broker is {}", self.rules.broker);
            return Ok(Verdict::deny("not_granted", why));
        }
        if self.rules.policies.iter().any(|it| it.clients_without_ask.contains(client))
            || !self.rules.operators.exist()
        {
            let why = format!("{brief} was not granted, and no operator can be asked");
            return Ok(Verdict::deny("not_granted", why).noting("approver_unavailable"));
        }

        let mut essence = tool_call::essence(&self.request.method, &self.request.payload);
        let call = tool_call::fingerprint(&it.tool, &essence).to_string();
        let (session, now) = (self.session.number, store::now());
        let text = format!("Allow {brief}?");
        let footing = may_last.then_some(self.session.footing);
        let lasting = "SELECT question, operator FROM questions
            WHERE session = $1 AND state = 'lasting' AND call = $2";
        for row in self.db.query(lasting, &args![session, &*call])? {
            if may_last && row.json::<Question>(0)?.footing == footing {
                let why = format!("{} allowed it for the session", row.text(1)?);
                return Ok(Verdict::allow().noting("answered_earlier").because(why));
            }
        }
        let earlier = self.db.first(
            "SELECT id, state, expires, operator, question FROM questions
                WHERE session = $1 AND state IN ('open', 'allow', 'always', 'deny') AND call = $2",
            &args![session, &*call],
        )?;
        if let Some(row) = earlier {
            let (id, left, operator) = (row.text(0)?, row.int(2)? - now, row.text(3)?);
            let verdict = match row.text(1)? {
                "open" if left > 0 => return Ok(Verdict::ask(id, &text, left / 1_000_000)),
                "allow" | "always" if left > 0 => Verdict::allow()
                    .noting("approved_by_operator")
                    .because(format!("{operator} allowed it")),
                "deny" => {
                    let why = row.json::<Question>(4)?.refusal.map(|it| format!(": {it}"));
                    let why = format!("{operator} refused {brief}{}", why.unwrap_or_default());
                    Verdict::deny("refused_by_operator", why)
                }
                _ => Verdict::deny(
                    "approval_timeout",
                    format!("no operator allowed {brief} in time"),
                ),
            };
            let lasts = row.text(1)? == "always" && left > 0;
            let state = if lasts { "lasting" } else { "closed" };
            self.db.run("UPDATE questions SET state = $2 WHERE id = $1", &args![id, state])?;
            return Ok(verdict);
        }

        let waiting = self.db.first(
            "SELECT count(*) FROM questions WHERE session = $1 AND state = 'open' AND expires > $2",
            &args![session, now],
        )?;
        if waiting.map_or(Ok(0), |row| row.int(0))? >= MAX_OPEN {
            return Ok(Verdict::deny(
                "too_many_questions",
                "32 questions of this session are open",
            ));
        }
        essence
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.retain(|name, it| name != "tool" && !it.is_null()));
        let skills = self.session.state.footing.skills.iter();
        let mut levels = Vec::new();
        for held in skills.clone().take(50) {
            let standing = Standing::read(self.db, &held.name, &held.digest)?;
            levels.push((held.name.to_string(), standing.level()));
        }
        let reason = text_at(&self.request.payload, &["intent", "description"]);
        let question = Question {
            levels,
            reason: reason.map(|it| clip(it, 2048)),
            asked: Timestamp::now(),
            footing,
            refusal: None,
            tool: it.tool.to_string(),
            calls: abridge(open.iter().map(|line| clip(line, 1024)), 200),
            skills: abridge(skills.map(|it| format!("{} {:.19}", it.name, it.digest)), 50),
            details: (!it.is_native).then(|| clip(&essence.to_string(), 16 << 10)),
        };
        let id = hex::encode(wire::random::<6>()?);
        let seconds =
            i64::try_from(self.rules.patience.as_secs()).unwrap_or(i64::MAX).clamp(1, 86_400);
        self.db.run(
            "INSERT INTO questions VALUES ($1, $2, $3, $4, $5, 'open', '')",
            &args![&*id, session, &*call, &*to_json(&question)?, now + seconds * 1_000_000],
        )?;
        Ok(Verdict::ask(&id, &text, seconds))
    }
}
