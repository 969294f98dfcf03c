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
use skillrein_core::base::{Context, Error, Result, text::note};
use skillrein_guardian::operator::{Desk, Order, report::OpenQuestion};
use skillrein_runtime::broker::{self, Choice, Ending, Inbox, Outcome, Prompt, Watch};

use super::{Console, Visit, access, inbox::Brief, page, web};

/// Starts the id of whatever is the fleet's, and not this machine's.
const PREFIX: &str = "fleet-";

/// The Guardian's own id for something of the fleet.
pub fn own(id: &str) -> Option<&str> {
    id.strip_prefix(PREFIX)
}

pub struct Team<'a> {
    desk: &'a Desk,
    /// The operator: their key's comment and id.
    pub name: String,
}

/// What a Guardian serves under `/console`.
pub fn routes(console: Console, desk: Arc<Desk>) -> Router {
    let redirect = async || {
        ([(LOCATION, "console/")], web::reply(StatusCode::PERMANENT_REDIRECT, "text/plain", ""))
    };
    Router::new()
        .route("/console", any(redirect))
        .route("/console/", page::route())
        .route("/console/{*path}", any(async || web::not_found()))
        // The Guardian has held the body to its own limit.
        .route("/console/api/{*path}", any(api).layer(DefaultBodyLimit::disable()))
        .with_state((Arc::new(console), desk))
}

async fn api(
    State((console, desk)): State<(Arc<Console>, Arc<Desk>)>,
    head: Parts,
    body: Bytes,
) -> Response {
    let answer = move || {
        let keys = desk.operators().inspect_err(|error| note!("skillrein: {error}"));
        match access::pass_holder(&head.headers, desk.id(), keys.unwrap_or_default()) {
            Ok(name) => {
                let team = Team { desk: &desk, name };
                Visit { console: &console, team: Some(&team) }.answer(&head, &body)
            }
            Err(refused) => refused.into(),
        }
    };
    web::blocking(answer).await
}

/// A Guardian runs whether anyone looks or not, so this machine's sessions wait for an answer only
/// while an operator's page is asking for news.
pub struct Presence(Option<Watch>);

impl Presence {
    /// Until the page asks again.
    const LINGERS: Duration = Duration::from_secs(1);

    pub fn new(inbox: &Inbox) -> Result<Self> {
        inbox.watch().map(Some).map(Self)
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        let watch = self.0.take();
        let _ = thread::Builder::new().spawn(move || {
            thread::sleep(Self::LINGERS);
            drop(watch);
        });
    }
}

impl Team<'_> {
    fn order<T: DeserializeOwned>(&self, order: Order) -> Result<T> {
        serde_json::from_value(self.desk.act(&self.name, order)?)
            .doing("read the Guardian's answer")
    }

    pub fn requests(&self) -> Result<Vec<Brief>> {
        Ok(self.desk.questions()?.into_iter().map(brief).collect())
    }

    pub fn answer(&self, question: &str, reply: broker::Reply) -> Result<Outcome> {
        let (allow, lasting) = match reply.choice.as_deref() {
            None => (false, false),
            Some("y") => (true, false),
            Some("s") => (true, true),
            Some(_) => return Err(Error::input("that answer is not offered")),
        };
        let name = &self.name;
        let (ending, reason) = match &reply.reason {
            _ if allow => (Ending::Allowed, format!("{name} allowed it")),
            Some(why) => (Ending::Refused, format!("{name} refused: {why}")),
            None => (Ending::Refused, format!("{name} refused")),
        };
        let question = question.parse().map_err(Error::input)?;
        let order = Order::Answer { question, allow, lasting, reason: reply.reason };
        self.desk.act(name, order).map_err(|error| Error { help: None, ..error })?;
        Ok(Outcome { ending, reason })
    }
}

fn brief(OpenQuestion { id, expires, question, session }: OpenQuestion) -> Brief {
    let mut choices = vec![Choice::new("y", "allow")];
    if question.footing.is_some() {
        choices.push(Choice::new("s", "allow this exact call for this session"));
    }
    let calls = question.prompt.calls.iter().map(|call| format!("use {call}")).collect();
    Brief {
        id: format!("{PREFIX}{id}"),
        session: format!("{PREFIX}{}", session.session),
        place: format!("{} (key {})", session.agent, session.key_id),
        asked: question.asked,
        expires,
        prompt: Prompt { calls, ..question.prompt },
        counts: Default::default(),
        folders: false,
        guarded: 0,
        choices,
        closed: None,
    }
}
