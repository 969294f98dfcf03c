//! `skillrein dispatch`: the library's envelopes as JSON Lines.

use std::{
    io::{self, BufRead, Read},
    path::PathBuf,
};

use serde::Deserialize;
use serde_json::{Map, Value, json};
use skillrein_core::base::{Context, Result, home::Home};
use skillrein_runtime::{
    broker::Terminal,
    session::{
        Bootstrap,
        dispatch::{Asked, Dispatched, Dispatcher, Executor, MAX_ENVELOPE},
    },
};

use super::{
    Exit, SUCCESS, print_json,
    terms::{TermsArgs, fail},
};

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
        let terms = args.terms.terms()?;
        let boot = Bootstrap::for_envelopes(Home::from_env()?, &terms)?;
        let (command, asked) = (["dispatch".into()], Asked::Person(Some(Box::new(Terminal))));
        let mut dispatcher = Dispatcher::open(&boot, terms, &args.skills, &command, asked)?;
        let status = serve(&mut dispatcher).map_or_else(fail, |()| SUCCESS);
        dispatcher.close(status).map(|()| status)
    };
    run().unwrap_or_else(fail)
}

fn serve(dispatcher: &mut Dispatcher<'_>) -> Result<()> {
    let (mut input, mut line) = (io::stdin().lock(), Vec::new());
    while next_line(&mut input, &mut line).doing("read standard input")? {
        let text = str::from_utf8(&line).map(|it| it.trim_start_matches('\u{feff}').trim());
        if text == Ok("") {
            continue;
        }
        let mut fields: Map<_, _> =
            text.ok().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let id = fields.remove("id");
        let answered = match text {
            Ok(text) => answer(dispatcher, text, fields),
            Err(_) => dispatcher.malformed("it is not UTF-8").map(|reply| json!(reply)),
        };
        let aborted = |error: &skillrein_core::base::Error| json!({"status": "aborted", "output": error.message});
        let mut reply = answered.as_ref().map_or_else(aborted, Value::clone);
        reply
            .as_object_mut()
            .into_iter()
            .for_each(|it| it.extend(id.clone().map(|id| ("id".to_owned(), id))));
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
        Ok(Control::Executed(it)) => json!(dispatcher.finish(&it.request, Ok(it.output))?),
        Ok(Control::Failed(it)) => json!(dispatcher.finish(&it.request, Err(it.output))?),
        Ok(Control::Check {}) => {
            let findings = dispatcher.check()?;
            let status = if findings.is_empty() { "pass" } else { "fail" };
            json!({"status": status, "findings": findings, "session": dispatcher.log().id()})
        }
        Err(_) => {
            dispatcher.between_rounds()?;
            match dispatcher.dispatch(text, Executor::Sandbox)? {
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
