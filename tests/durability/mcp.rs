//! An agent: a client of one `skillrein mcp` session.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Stdio},
};

use serde_json::{Value, json};

use crate::support::{Run, World};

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
        let mut command = self.command(&["mcp"]);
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

    pub fn start(&mut self, command: &str) -> Call {
        self.request("tools/call", json!({"name": "exec", "arguments": {"command": command}}))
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
