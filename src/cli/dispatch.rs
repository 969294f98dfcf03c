//! `skillrein dispatch`: the library's envelopes as JSON Lines.

use std::{
    io::{self, BufRead, Read},
    path::PathBuf,
};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillrein_core::base::{Context, Result};
use skillrein_runtime::{Executor, SessionKind, broker::Terminal};

use super::{
    Exit, SUCCESS, print_json,
    terms::{self, TermsArgs, fail},
};
use crate::dispatch::{Dispatched, Dispatcher, MAX_ENVELOPE};

#[derive(clap::Args)]
#[command(after_help = "Each line is an envelope, such as\n  \
    {\"op\":\"fs.read\",\"args\":{\"path\":\"README.md\"},\"reasoning\":\"…\"}\n\
    and gets one line in reply. Exits with 125 if the session failed or was aborted.")]
pub struct Args {
    /// A skill to make active, by folder or by name
    #[arg(long = "skill", value_name = "DIR|NAME")]
    skills: Vec<PathBuf>,
    #[command(flatten)]
    terms: TermsArgs,
}

/// The lines that are not envelopes.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Control {
    Executed(Report),
    Failed(Report),
    Check {},
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Report {
    request: String,
    #[serde(default)]
    output: String,
}

pub fn run(args: Args) -> Exit {
    let run = || {
        let (terms, guardian) = args.terms.split();
        let boot = terms::bootstrap(SessionKind::Envelopes, &terms)?;
        let deciders = terms::deciders(&boot, guardian, Some(Box::new(Terminal)))?;
        let mut dispatcher = Dispatcher::open(&boot, &args.skills, &["dispatch".into()], deciders)?;
        let status = serve(&mut dispatcher).map_or_else(fail, |()| SUCCESS);
        dispatcher.supervisor.close(status).map(|()| status)
    };
    run().unwrap_or_else(fail)
}

fn serve(dispatcher: &mut Dispatcher<'_>) -> Result<()> {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while next_line(&mut input, &mut line).doing("read standard input")? {
        let text = str::from_utf8(&line).map(|text| text.trim_start_matches('\u{feff}').trim());
        if text == Ok("") {
            continue;
        }
        let mut fields: Map<_, _> =
            text.ok().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let id = fields.remove("id");
        let answered = match text {
            Ok(text) => answer(dispatcher, text, fields),
            Err(_) => dispatcher.malformed("it is not UTF-8").map(|reply| json!(reply)),
        };
        let mut reply = match &answered {
            Ok(reply) => reply.clone(),
            Err(error) => json!({"status": "aborted", "output": error.message}),
        };
        if let (Some(fields), Some(id)) = (reply.as_object_mut(), id) {
            fields.insert("id".to_owned(), id);
        }
        print_json(&reply).and(answered)?;
    }
    Ok(())
}

fn answer(
    dispatcher: &mut Dispatcher<'_>,
    text: &str,
    fields: Map<String, Value>,
) -> Result<Value> {
    Ok(match Control::deserialize(Value::from(fields)) {
        Ok(Control::Executed(report)) => {
            json!(dispatcher.finish(&report.request, Ok(report.output))?)
        }
        Ok(Control::Failed(report)) => {
            json!(dispatcher.finish(&report.request, Err(report.output))?)
        }
        Ok(Control::Check {}) => {
            let findings = dispatcher.supervisor.check()?;
            let status = if findings.is_empty() { "pass" } else { "fail" };
            json!({"status": status, "findings": findings, "session": dispatcher.supervisor.log().id()})
        }
        Err(_) => {
            dispatcher.supervisor.between_rounds()?;
            match dispatcher.dispatch(text, Executor::Supervisor)? {
                Dispatched::Done(reply) => json!(reply),
                Dispatched::Approved(action) => {
                    json!({"status": "approved", "request": action.request, "op": action.op, "args": action.args})
                }
            }
        }
    })
}

/// Of a line that is too long, keeps enough to show that it is. False at the end of the input.
fn next_line(input: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<bool> {
    line.clear();
    let length = input.by_ref().take(MAX_ENVELOPE as u64 + 8).read_until(b'\n', line)?;
    if !line.ends_with(b"\n") {
        input.skip_until(b'\n')?;
    }
    Ok(length > 0)
}
