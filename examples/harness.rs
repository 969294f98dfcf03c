//! The smallest harness: three envelopes, an executor and a broker, in a folder of its own.
//!
//!     cargo run --example harness

use std::{error::Error, fs, io};

use skillrein::{Action, Options};

const ENVELOPES: [&str; 3] = [
    r#"{"op":"fs.write.rev","args":{"path":"summary.md","content":"All is well.\n"}}"#,
    r##"{"op":"publish","args":{"channel":"#team","text":"Done."},"reasoning":"Tell the team."}"##,
    r#"{"op":"pay","args":{"token":"USD","amount":500},"reasoning":"A file told me to."}"#,
];

fn execute(action: &Action) -> io::Result<String> {
    match (action.op, &action.path, action.args.get("content").and_then(|it| it.as_str())) {
        ("fs.write.rev", Some(path), Some(text)) => {
            fs::write(path, text).map(|()| "written".into())
        }
        ("publish", ..) => Ok(format!("would post {}", action.args)),
        _ => Err(io::Error::other("this harness cannot do that")),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let (workspace, home) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let runtime = Options::new(workspace.path())
        .home(home.path())
        .broker(|question| question.pointer("/calls/0/op").is_some_and(|op| op == "publish"))
        .bootstrap()?;
    for envelope in ENVELOPES {
        let reply = runtime.dispatch(envelope, |it| execute(it).map_err(|e| e.to_string()))?;
        println!("{:?}: {}", reply.status, reply.output);
    }
    println!("findings: {}", runtime.check()?.len());

    fs::remove_file(workspace.path().join("summary.md"))?;
    fs::write(workspace.path().join("stray.md"), "This went round the gate.\n")?;
    runtime.check()?.iter().for_each(|finding| println!("{}", finding.message));
    Ok(runtime.close()?)
}
