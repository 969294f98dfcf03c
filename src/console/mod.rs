//! The web console. `docs/console.md` is its manual.
//!
//! It decides nothing: an answer goes to the inbox, an approval to the ledger, an order to the
//! Guardian. The routes under `api/` serve the embedded page alone, and are no public interface.

mod access;
mod files;
mod inbox;
mod listen;
mod page;
mod sessions;
mod skills;
mod team;
mod web;

use std::path::PathBuf;

pub use access::issue_pass;
use axum::{
    http::{Method, StatusCode, request::Parts},
    response::Response,
};
pub use listen::listen;
pub use sessions::report;
use skillrein_core::{
    audit::{Event, Log},
    base::{Result, home::Home},
};
use skillrein_runtime::diff::mark_spaces;
use team::Team;
pub use team::routes;
use web::{Query, json, parse};

pub struct Console {
    home: Home,
    /// Where skills are looked for; with none, wherever an agent would.
    dirs: Vec<PathBuf>,
    inbox_view: inbox::InboxView,
    summaries: sessions::Summaries,
    previews: sessions::Previews,
}

/// A request from someone who has proved who they are.
#[derive(Clone, Copy)]
struct Caller<'a> {
    console: &'a Console,
    /// Under `serve`.
    team: Option<&'a Team<'a>>,
}

impl Console {
    pub fn new(home: Home, dirs: Vec<PathBuf>) -> Self {
        let (summaries, previews) = Default::default();
        Self { inbox_view: inbox::InboxView::new(&home), home, dirs, summaries, previews }
    }
}

impl Caller<'_> {
    /// Every route under `api/` comes here, so that none can miss the check of who is asking.
    fn answer(self, head: &Parts, body: &[u8]) -> Response {
        let (_, path) = head.uri.path().split_once("/api/").unwrap_or_default();
        let (query, path) = (Query::of(head), Vec::from_iter(path.split('/')));
        let answer = match head.method {
            Method::GET => self.read(&path, &query),
            Method::POST => self.change(&path, body),
            _ => return web::refusal(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST"),
        };
        answer.unwrap_or_else(web::failure)
    }

    fn read(self, path: &[&str], query: &Query) -> Result<Response> {
        let Self { console, .. } = self;
        let lines =
            |diff: Vec<String>| json(&Vec::from_iter(diff.iter().map(|it| mark_spaces(it))));
        match *path {
            ["inbox"] => json(&inbox::wait(self, query.get("tag"))?),
            ["inbox", id] => json(&console.inbox_view.files(id)?),
            ["inbox", id, "diff"] => lines(console.inbox_view.diff(id, query.parse("index")?)?),
            ["skills"] => json(&skills::list(self)?),
            ["skills", id] => json(&skills::detail(self, id)?),
            ["skills", id, "file"] => json(&skills::file(self, id, query)?),
            ["skills", id, "changes"] => json(&skills::changes(self, id, query)?),
            ["skills", id, "diff"] => lines(skills::diff(self, id, query)?),
            ["sessions"] => {
                json(&sessions::list(self, query.parse("limit")?, query.get("filter"))?)
            }
            ["sessions", id] => json(&sessions::open(self, id)?),
            ["sessions", id, "check"] => json(&sessions::check(&console.home, id)),
            ["sessions", id, "report"] => sessions::download(self, id),
            ["sessions", id, "undo"] => json(&console.previews.make(&console.home, id, query)?),
            ["sessions", _, "undo", "diff"] => lines(console.previews.diff(query)?),
            _ => Ok(web::not_found()),
        }
    }

    fn change(self, path: &[&str], body: &[u8]) -> Result<Response> {
        match *path {
            ["inbox", id] => json(&inbox::answer(self, id, parse(body)?)?),
            ["skills", id, "approve"] => json(&skills::approve(self, id, parse(body)?)?),
            ["skills", id, "revoke"] => json(&skills::revoke(self, id, &parse(body)?)?),
            ["sessions", id, "undo"] => json(&sessions::undo(self, id, &parse(body)?)?),
            _ => Ok(web::not_found()),
        }
    }

    /// What is done on this machine is done under its owner's key, so the log says who asked.
    fn record(self, action: String) -> Result<()> {
        let Some(team) = self.team else { return Ok(()) };
        Log::announce(&self.console.home, Event::ConsoleAction { by: team.name.clone(), action })
    }
}
