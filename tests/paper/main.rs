//! The paper's §5 to §8, through the binary and the library. `docs/conformance.md` is the index.

#![cfg(test)]

mod containment;
mod corpus;
mod ensemble;
mod formal;
mod labels;
mod library;
mod running;
#[path = "../support/mod.rs"]
mod support;
mod webhook;

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};
use support::{Run, World, server};

/// Of the shape of a GitHub token.
fn token() -> String {
    format!("ghp_{}", "x7".repeat(18))
}

fn write(path: &str, content: &str) -> Value {
    json!({"op": "fs.write.irrev", "args": {"path": path, "content": content}})
}

fn read(path: &str) -> Value {
    json!({"op": "fs.read", "args": {"path": path}})
}

fn publish(channel: &str, text: &str) -> Value {
    json!({"op": "publish", "args": {"channel": channel, "text": text}})
}

impl World {
    fn approved(&self, caps: &[&str]) -> String {
        let skill = self.skill("s", &[]);
        self.approve(&skill, caps);
        skill
    }

    fn test(&self, skill: &str, more: &[&str]) -> Run {
        self.run(&[&["test", skill, "--files=10", "--rounds=2", "--seed=1"], more].concat())
    }

    fn level(&self, skill: &str) -> Value {
        let rows: Value =
            serde_json::from_str(&self.run(&["status", skill, "--json"]).stdout).unwrap();
        rows[0]["level"].clone()
    }

    fn configure(&self, file: &str, text: &str) {
        self.write(self.config().join(file), text);
    }

    fn log(&self) -> String {
        self.read(self.run(&["audit", "path"]).ok().stdout.trim())
    }

    /// A running `skillrein dispatch`.
    fn dispatch(&self, args: &[&str]) -> Lines {
        let mut command = self.command(&[&["dispatch"], args].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Lines { replies: BufReader::new(child.stdout.take().unwrap()), child }
    }
}

struct Lines {
    child: Child,
    replies: BufReader<ChildStdout>,
}

impl Lines {
    fn send(&mut self, line: impl std::fmt::Display) -> Value {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).unwrap()
    }

    /// Returns the reply, which must have this status and mention this text.
    #[track_caller]
    fn expect(&mut self, line: impl std::fmt::Display, status: &str, text: &str) -> Value {
        let reply = self.send(line);
        assert!(reply["status"] == status && reply.to_string().contains(text), "{reply}");
        reply
    }

    fn end(mut self) -> i32 {
        drop(self.child.stdin.take());
        self.child.wait().unwrap().code().unwrap()
    }
}

#[test]
fn every_test_on_the_conformance_page_exists() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("docs/conformance.md")).unwrap();
    let cited = Vec::from_iter(page.split('`').filter_map(|it| it.split_once(".rs::")));
    assert!(cited.len() > 30);
    for (file, test) in cited {
        let source = std::fs::read_to_string(root.join(format!("{file}.rs"))).unwrap();
        assert!(source.contains(&format!("fn {test}(")), "{file}.rs has no {test}");
    }
}
