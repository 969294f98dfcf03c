//! An agent: a client of one `skillrein mcp` session.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{Run, World, eventually};

pub struct Agent {
    pub child: Child,
    replies: BufReader<ChildStdout>,
    early: HashMap<u64, Value>,
    calls: u64,
}

/// A command that has been sent, and may still be running.
#[must_use]
pub struct Call(u64);

impl World {
    pub fn agent(&self) -> Agent {
        self.agent_of(self.command(&["mcp"]))
    }

    pub fn agent_of(&self, mut command: std::process::Command) -> Agent {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let replies = BufReader::new(child.stdout.take().unwrap());
        let mut agent = Agent { child, replies, early: HashMap::new(), calls: 0 };
        let client = json!({"name": "test", "version": "1"});
        let hello =
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
        let call = agent.request("initialize", hello);
        agent.reply(call);
        agent.send(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"}));
        agent
    }

    /// An approved skill where agents find it.
    pub fn installed(&self, name: &str, files: &[(&str, &str)], caps: &[&str]) {
        self.sh(&format!("mkdir -p .agents/skills; mv {} .agents/skills", self.skill(name, files)));
        self.approve(&format!(".agents/skills/{name}"), caps);
    }

    /// While this is held, a session with no terminal waits for an answer.
    pub fn watch_questions(&self) -> File {
        let watchers = File::open(self.write(self.state().join("pending/watchers"), "")).unwrap();
        watchers.lock_shared().unwrap();
        watchers
    }

    pub fn questions(&self) -> Vec<Value> {
        serde_json::from_str(&self.run(&["pending", "--json"]).ok().stdout).unwrap()
    }

    /// Waits for a question, and returns its id.
    #[track_caller]
    pub fn question(&self) -> String {
        eventually("a question", || self.questions().pop())["id"].as_str().unwrap().to_owned()
    }

    /// Waits for a question to close by itself, after which it must take no approval.
    #[track_caller]
    pub fn question_lapses(&self, id: &str) {
        let is_open = || self.questions().iter().any(|it| it["id"] == id);
        let start = Instant::now();
        eventually("the question's end", || (!is_open()).then_some(()));
        assert!(start.elapsed() < Duration::from_secs(20), "it only ran out of time");
        self.run(&["pending", "approve", id]).exits(1).says("not open");
    }

    /// Takes this choice for the next question, and returns the question without its diff.
    pub fn approve_next(&self, choice: &str) -> String {
        let question = eventually("a question", || self.questions().into_iter().next());
        self.run(&["pending", "approve", question["id"].as_str().unwrap(), "--choice", choice])
            .ok();
        question["summary"]
            .as_array()
            .unwrap()
            .iter()
            .map(|line| format!("{}\n", line.as_str().unwrap()))
            .collect()
    }
}

impl Agent {
    fn send(&mut self, message: &Value) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    fn request(&mut self, method: &str, params: Value) -> Call {
        self.calls += 1;
        self.send(&json!({"jsonrpc": "2.0", "id": self.calls, "method": method, "params": params}));
        Call(self.calls)
    }

    fn reply(&mut self, Call(id): Call) -> Value {
        while !self.early.contains_key(&id) {
            let mut line = String::new();
            self.replies.read_line(&mut line).unwrap();
            let reply: Value = serde_json::from_str(&line).unwrap();
            self.early.insert(reply["id"].as_u64().unwrap(), reply["result"].clone());
        }
        self.early.remove(&id).unwrap()
    }

    pub fn activate(&mut self, skill: &str) {
        let call =
            self.request("tools/call", json!({"name": "read_skill", "arguments": {"name": skill}}));
        self.finish(call).ok();
    }

    /// The result, which is null for an error of the protocol.
    pub fn call(&mut self, tool: &str, arguments: Value) -> Value {
        let call = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        self.reply(call)
    }

    pub fn start(&mut self, command: &str) -> Call {
        self.request("tools/call", json!({"name": "exec", "arguments": {"command": command}}))
    }

    pub fn start_within(&mut self, seconds: u64, command: &str) -> Call {
        let arguments = json!({"command": command, "timeout_seconds": seconds});
        self.request("tools/call", json!({"name": "exec", "arguments": arguments}))
    }

    pub fn cancel(&mut self, Call(id): Call) {
        let params = json!({"requestId": id});
        self.send(
            &json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}),
        );
    }

    /// The status is 1 for any failure.
    pub fn finish(&mut self, call: Call) -> Run {
        let reply = self.reply(call);
        let stdout = reply["content"][0]["text"].as_str().unwrap().to_owned();
        Run { status: (reply["isError"] == true).into(), stdout, stderr: String::new() }
    }

    pub fn exec(&mut self, command: &str) -> Run {
        let call = self.start(command);
        self.finish(call)
    }

    /// Returns once the script has run. Its command goes on until `release`, and then runs `rest`.
    pub fn hold(&mut self, script: &str, rest: &str) -> Call {
        let id = self.calls + 1;
        let call = self.start(&format!(
            "{script}\ntouch /tmp/held-{id}; until [ -e /tmp/go-{id} ]; do sleep 0.01; done\n{rest}"
        ));
        self.exec(&format!("until [ -e /tmp/held-{id} ]; do sleep 0.01; done")).ok();
        call
    }

    pub fn release(&mut self, call: Call) -> Run {
        self.exec(&format!("touch /tmp/go-{}", call.0)).ok();
        self.finish(call)
    }

    pub fn close(mut self) -> Run {
        drop(self.child.stdin.take());
        Run::from(self.child.wait_with_output().unwrap()).ok()
    }
}
