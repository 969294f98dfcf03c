//! The console under `serve`: named operators, and the fleet beside this machine.

mod sessions;
mod skills;

use std::{sync::Arc, thread, time::Duration};

use axum::{
    Router,
    body::Bytes,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, header::LOCATION, request::Parts},
    response::Response,
    routing::any,
};
use serde::de::DeserializeOwned;
use skillrein_core::base::{Context, Error, Result};
use skillrein_guardian::operator::{Admin, AdminRequest, report::OpenQuestion};
use skillrein_runtime::broker::{self, Choice, Inbox, Outcome, Prompt, Watch};

use super::{
    Caller, Console, access,
    inbox::{InboxItem, Totals},
    page, web,
};

/// Starts the id of whatever is the fleet's, and not this machine's.
const PREFIX: &str = "fleet-";

/// The Guardian's own id for something of the fleet.
pub fn own(id: &str) -> Option<&str> {
    id.strip_prefix(PREFIX)
}

pub struct Team<'a> {
    pub admin: &'a Admin,
    /// The operator: their key's comment and id.
    pub name: String,
}

/// What a Guardian serves under `/console`.
pub fn routes(console: Console, admin: Arc<Admin>) -> Router {
    let redirect = async || {
        ([(LOCATION, "console/")], web::reply(StatusCode::PERMANENT_REDIRECT, "text/plain", ""))
    };
    Router::new()
        .route("/console", any(redirect))
        .route("/console/", page::route())
        .route("/console/{*path}", any(async || web::not_found()))
        // The Guardian has held the body to its own limit.
        .route("/console/api/{*path}", any(api).layer(DefaultBodyLimit::disable()))
        .with_state((Arc::new(console), admin))
}

async fn api(
    State((console, admin)): State<(Arc<Console>, Arc<Admin>)>,
    head: Parts,
    body: Bytes,
) -> Response {
    let answer = move || match access::pass_holder(&head.headers, admin.id(), admin.operators()) {
        Ok(name) => {
            let team = Team { admin: &admin, name };
            Caller { console: &console, team: Some(&team) }.answer(&head, &body)
        }
        Err(refused) => refused.into(),
    };
    web::blocking(answer).await
}

/// A Guardian runs whether anyone looks or not, so this machine's sessions wait for an answer only
/// while an operator's page is polling.
pub struct LingeringWatch(Option<Watch>);

impl LingeringWatch {
    /// Until the page asks again.
    const LINGERS: Duration = Duration::from_secs(1);

    pub fn new(inbox: &Inbox) -> Result<Self> {
        inbox.watch().map(Some).map(Self)
    }
}

impl Drop for LingeringWatch {
    fn drop(&mut self) {
        let watch = self.0.take();
        let _ = thread::Builder::new().spawn(move || {
            thread::sleep(Self::LINGERS);
            drop(watch);
        });
    }
}

impl Team<'_> {
    fn order<T: DeserializeOwned>(&self, order: AdminRequest) -> Result<T> {
        serde_json::from_value(self.admin.act(&self.name, order)?)
            .doing("read the Guardian's answer")
    }

    pub fn requests(&self) -> Result<Vec<OpenQuestion>> {
        self.admin.questions()
    }

    pub fn outcome(&self, question: &str) -> Result<Option<Outcome>> {
        self.admin.outcome(question)
    }

    pub fn answer(&self, question: &str, reply: broker::Reply) -> Result<()> {
        let (allow, lasting) = match reply.choice.as_deref() {
            None if !reply.is_lasting => (false, false),
            Some("y") => (true, false),
            Some("s") => (true, true),
            _ => return Err(Error::input("that answer is not offered")),
        };
        let question = question.parse().map_err(Error::input)?;
        let order = AdminRequest::Answer { question, allow, lasting, reason: reply.reason };
        self.admin.act(&self.name, order).map(drop).map_err(|error| Error { help: None, ..error })
    }
}

pub fn item(OpenQuestion { id, expires, question, session }: &OpenQuestion) -> InboxItem {
    let mut choices = vec![Choice::new("y", "allow")];
    if question.table_inputs.is_some() {
        let what = match question.changes.is_empty() {
            true => "this exact call",
            false => "changing or deleting this same set of paths",
        };
        choices.push(Choice::new("s", format!("allow {what} for this session")));
    }
    let calls = question.prompt.calls.iter().skip(question.changes.len());
    let calls = calls.map(|call| format!("use {call}")).collect();
    let folder = question.workspace.as_ref().map(|folder| format!(" in {}", folder.display()));
    let part = question.part.map(|part| format!("{part} from ")).unwrap_or_default();
    InboxItem {
        id: format!("{PREFIX}{id}"),
        session: format!("{PREFIX}{}", session.session),
        place: format!(
            "{part}{} (key {}){}",
            session.agent,
            session.key_id,
            folder.unwrap_or_default()
        ),
        asked: question.asked,
        expires: *expires,
        prompt: Prompt { calls, ..question.prompt.clone() },
        totals: Totals::of(&question.changes),
        choices,
        refusal: None,
        closed: None,
    }
}
