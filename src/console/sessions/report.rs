//! A session as one file that needs nothing else.

use axum::response::Response;
use jiff::Timestamp;
use serde::Serialize;
use skillrein_core::{
    audit::LogId,
    base::{Result, home::Home, text::abridge},
};

use super::{Check, Handling, Session, check, open};
use crate::console::{Caller, page, web};

#[derive(Serialize)]
struct Report {
    made: Timestamp,
    version: &'static str,
    session: Session,
    check: Check,
}

pub fn report(home: &Home, id: &LogId) -> Result<String> {
    render(home, Session::read(home, id)?)
}

pub fn download(caller: Caller<'_>, id: &str) -> Result<Response> {
    Ok(web::html(render(&caller.console.home, open(caller, id)?)?, None))
}

fn render(home: &Home, session: Session) -> Result<String> {
    let check = check(home, &session.summary.id);
    let (plain_summary, version) = (plain_summary(&session, &check), env!("CARGO_PKG_VERSION"));
    page::report(&Report { made: Timestamp::now(), version, session, check }, &plain_summary)
}

fn plain_summary(Session { summary, .. }: &Session, check: &Check) -> Vec<String> {
    let verdict = |ok| match ok {
        Some(true) => "pass",
        Some(false) => "FAIL",
        None => "not checked",
    };
    let tally = |how| summary.tally.get(&how).copied().unwrap_or(0);
    let chain = summary.chain.as_ref().map_or("", |chain| &chain.text);
    let mut lines = vec![
        format!("session {}: {} (in {})", summary.id, summary.title, summary.place),
        format!(
            "  questions: {} asked, {} spared",
            tally(Handling::Asked),
            tally(Handling::Spared)
        ),
        format!("  chain:     {}: {}", verdict(Some(summary.is_sound())), chain),
        format!("  workspace: {}: {}", verdict(check.ok), check.text),
    ];
    lines.extend(summary.ensemble.iter().map(|ensemble| format!("  ensemble:  {}", ensemble.text)));
    lines.extend(abridge(check.findings.iter().map(|finding| format!("    {finding}")), 200));
    lines.push("  The timeline needs JavaScript, which runs from this file alone.".to_owned());
    lines
}
