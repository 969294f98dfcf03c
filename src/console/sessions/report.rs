//! A session as one file that needs nothing else.

use axum::response::Response;
use jiff::Timestamp;
use serde::Serialize;
use skillrein_core::{
    audit::LogId,
    base::{Result, home::Home, text::abridge},
};

use super::{Check, How, Session, check, open};
use crate::console::{Visit, page, web};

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

pub fn download(visit: Visit<'_>, id: &str) -> Result<Response> {
    Ok(web::html(render(&visit.console.home, open(visit, id)?)?, None))
}

fn render(home: &Home, session: Session) -> Result<String> {
    let check = check(home, &session.summary.id);
    let (gist, version) = (gist(&session, &check), env!("CARGO_PKG_VERSION"));
    page::report(&Report { made: Timestamp::now(), version, session, check }, &gist)
}

fn gist(Session { summary: it, .. }: &Session, check: &Check) -> Vec<String> {
    let verdict = |ok| match ok {
        Some(true) => "pass",
        Some(false) => "FAIL",
        None => "not checked",
    };
    let tally = |how| it.tally.get(&how).copied().unwrap_or(0);
    let chain = it.chain.as_ref().map_or("", |chain| &chain.text);
    let mut lines = vec![
        format!("session {}: {} (in {})", it.id, it.title, it.place),
        format!("  questions: {} asked, {} spared", tally(How::Asked), tally(How::Spared)),
        format!("  chain:     {}: {}", verdict(Some(it.is_sound())), chain),
        format!("  workspace: {}: {}", verdict(check.ok), check.text),
    ];
    lines.extend(it.ensemble.iter().map(|it| format!("  ensemble:  {}", it.text)));
    lines.extend(abridge(check.findings.iter().map(|finding| format!("    {finding}")), 200));
    lines.push("  The timeline needs JavaScript, which runs from this file alone.".to_owned());
    lines
}
