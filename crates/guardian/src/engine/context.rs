//! One step of one session, within the batch's transaction.

use std::path::PathBuf;

use serde::Serialize;
use skillrein_core::{base::Result, model::Hash};

use super::{
    WebhookQuestion,
    calls::{Tables, home_of, tidy},
    session::Session,
};
use crate::{
    Rules,
    step::{Request, Step},
    store::{self, Db, args, to_json},
    wire::{hooks::Checkpoint, verdict::Verdict},
};

pub struct StepContext<'a> {
    pub db: &'a mut Db,
    pub rules: &'a Rules,
    pub tables: &'a mut Tables,
    pub request: &'a Request,
    pub session: &'a mut Session,
    /// What the step was about, for the record.
    pub subject: String,
}

impl StepContext<'_> {
    pub fn decide(&mut self) -> Result<Result<Verdict, WebhookQuestion>> {
        let verdict = match &self.request.step {
            Step::Tool(call) => return self.call(call),
            Step::Register(registration, inspection) => self.register(registration, inspection),
            Step::Load(load) => self.load(load),
            Step::Unload(name) => {
                self.subject = name.to_string();
                self.unload(name, |_| true).map(|()| Verdict::allow())
            }
            Step::Agbom(change) => self.inventory(change),
            Step::Start { workspace, home, intent } => self.start(workspace, home, *intent),
            Step::ToolResult(Some(id)) if !self.session.has_seen(id) => {
                Ok(Verdict::allow().noting("unresolved_request_ref"))
            }
            Step::Failed(failure) => self.note_failure(failure),
            Step::Subagent(id) => {
                self.subject = id.to_string();
                let sql = "INSERT INTO heirs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
                self.db.run(sql, &args![&**id, &*self.request.client, self.session.number])?;
                Ok(Verdict::allow())
            }
            Step::Checkpoint(checkpoint) => self.lodge(checkpoint),
            Step::End => {
                self.session.state.has_ended = true;
                self.save().map(|()| Verdict::allow())
            }
            Step::Hello(..) | Step::ToolResult(_) | Step::Observed => Ok(Verdict::allow()),
        };
        verdict.map(Ok)
    }

    pub fn save(&mut self) -> Result<()> {
        self.session.save(self.db)
    }

    /// What is stored of a verdict besides its decision.
    pub fn detail(&self, verdict: &Verdict) -> Result<String> {
        #[derive(Serialize)]
        struct Detail<'a> {
            #[serde(skip_serializing_if = "str::is_empty")]
            subject: &'a str,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            reason_codes: &'a [&'a str],
            #[serde(skip_serializing_if = "str::is_empty")]
            reasoning: &'a str,
        }
        let [subject, reasoning] = [&self.subject, &verdict.reasoning]
            .map(|text| text.get(..text.floor_char_boundary(1024)).unwrap_or_default());
        to_json(&Detail { subject, reason_codes: &verdict.codes, reasoning })
    }

    fn start(
        &mut self,
        workspace: &Option<PathBuf>,
        home: &Option<PathBuf>,
        intent: Option<Hash>,
    ) -> Result<Verdict> {
        let state = &mut self.session.state;
        if intent.zip(state.intent).is_some_and(|(new, old)| new != old) {
            let why = "a session's intent is fixed once it is set";
            return Ok(Verdict::deny("intent_changed", why));
        }
        state.intent = state.intent.or(intent);
        if (workspace.is_some() || home.is_some()) && !state.is_placed {
            state.is_placed = true;
            state.table_inputs.workspace = workspace.as_deref().map(tidy);
            state.table_inputs.home =
                home.as_deref().map(tidy).or_else(|| home_of(workspace.as_ref()?));
        }
        self.save().map(|()| Verdict::allow())
    }

    /// A log's checkpoints only ever grow, and only through the session that lodged the first.
    fn lodge(&mut self, checkpoint: &Checkpoint) -> Result<Verdict> {
        let (log, client, head) =
            (checkpoint.log.as_str(), &*self.request.client, checkpoint.head.to_string());
        let (records, session) = (i64::from(checkpoint.records), self.session.number);
        self.subject = format!("{log} to record {records}");
        let latest = self.db.first(
            "SELECT session, records, head FROM checkpoints WHERE log = $1 AND client = $2
                ORDER BY records DESC LIMIT 1",
            &args![log, client],
        )?;
        if let Some(row) = latest {
            let follows = records > row.int(1)? || records == row.int(1)? && head == row.text(2)?;
            if row.int(0)? != session || !follows {
                let why = "this does not follow from the checkpoints lodged for that log";
                return Ok(Verdict::deny("checkpoint_conflict", why));
            }
        }
        self.db.run(
            "INSERT INTO checkpoints VALUES ($1, $2, $3, $4, $5, $6, $7)
                ON CONFLICT (log, client, records) DO UPDATE SET open = checkpoints.open * $5",
            &args![log, client, records, &*head, i64::from(checkpoint.open), session, store::now()],
        )?;
        Ok(Verdict::allow())
    }

    /// Notes, for `fleet where`, what a skill is to this session. Registering changes no other state.
    pub fn set_presence(&mut self, name: &str, digest: &str, state: &str) -> Result<()> {
        self.db.run(
            "INSERT INTO presence VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (session, name, digest) DO UPDATE SET state = $4, since = $5
                WHERE $4 <> 'registered' OR presence.state = 'removed'",
            &args![self.session.number, name, digest, state, store::now()],
        )
    }
}
