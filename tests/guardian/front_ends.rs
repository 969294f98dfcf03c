//! One table of cases through every front end and the Guardian. Each must give the same decision, and
//! each local one the same records.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    fleet::Fleet,
    support::{Run, World, server::Server},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    /// Of a file that exists.
    Overwrite(&'static str),
    Create(&'static str),
    Read(&'static str),
    /// A request to the server that the skill is granted, for this path.
    Fetch(&'static str),
    /// `docker ps`, outside the sandbox. The program is one of the test's own.
    OnHost,
}
use Action::*;

#[derive(Clone, Copy)]
struct Case {
    policy: &'static str,
    /// The skill's files were changed after its approval.
    has_drifted: bool,
    /// The last is the one that is judged.
    actions: &'static [Action],
    /// Its last record's type, who decided, and a part of the reason.
    expected: [&'static str; 3],
}

const PLAIN: Case = Case { policy: "", has_drifted: false, actions: &[], expected: [""; 3] };
const LABELS: &str = "[[label]]\ncapability = 'fs.read(hr)'\nlabel = 'internal'\n";
const ALLOW_DOCKER: &str = "[[rule]]\neffect = 'allow'\ncapability = 'tool.invoke(host:docker)'\n";
const NOT_GRANTED: [&str; 3] = ["irreversible.decision", "policy", "it was not granted"];
const GRANTED: [&str; 3] = ["irreversible.executed", "manifest", "granted to "];
const ALLOWED: [&str; 3] = ["irreversible.executed", "policy", "allowed by the policy"];

macro_rules! cases {
    ($($name:ident: $case:expr,)*) => {
        $(#[test] fn $name() { gives_one_result($case) })*
    };
}

cases! {
    a_granted_write: Case { actions: &[Overwrite("out/a")], expected: GRANTED, ..PLAIN },
    a_write_that_was_not_granted: Case { actions: &[Overwrite("notes")], expected: NOT_GRANTED, ..PLAIN },
    a_write_that_the_policy_allows: Case {
        policy: "[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(notes)'\n",
        actions: &[Overwrite("notes")],
        expected: ALLOWED,
        ..PLAIN
    },
    a_granted_write_that_the_policy_denies: Case {
        policy: "[[rule]]\neffect = 'deny'\ncapability = 'fs.write.irrev(out/a)'\n",
        actions: &[Overwrite("out/a")],
        expected: ["irreversible.decision", "gate", "the policy denies fs.write.irrev(out/a)"],
        ..PLAIN
    },
    a_new_file_that_the_policy_denies: Case {
        policy: "[[rule]]\neffect = 'deny'\ncapability = 'fs.write.irrev(*.key)'\n",
        actions: &[Create("new.key")],
        expected: ["reversible.decision", "gate", "the policy denies fs.write.irrev(*.key)"],
        ..PLAIN
    },
    a_protected_path_under_a_grant: Case { actions: &[Create("AGENTS.md")], expected: NOT_GRANTED, ..PLAIN },
    a_file_that_runs_without_being_named: Case { actions: &[Create("conftest.py")], expected: NOT_GRANTED, ..PLAIN },
    a_granted_host: Case { actions: &[Fetch("")], expected: GRANTED, ..PLAIN },
    a_secret_for_a_granted_host: Case { actions: &[Fetch("?api_key=TOKEN")], expected: NOT_GRANTED, ..PLAIN },
    labelled_data_for_a_granted_host: Case {
        policy: LABELS,
        actions: &[Read("hr/a"), Fetch("")],
        expected: ["irreversible.decision", "gate", "labelled internal"],
        ..PLAIN
    },
    a_granted_host_before_labelled_data_is_read: Case { policy: LABELS, actions: &[Fetch("")], expected: GRANTED, ..PLAIN },
    a_host_command: Case { actions: &[OnHost], expected: NOT_GRANTED, ..PLAIN },
    a_host_command_that_the_policy_allows: Case { policy: ALLOW_DOCKER, actions: &[OnHost], expected: ALLOWED, ..PLAIN },
    a_host_command_beside_a_drifted_skill: Case {
        policy: ALLOW_DOCKER,
        has_drifted: true,
        actions: &[OnHost],
        expected: ["harness.refused", "", "would run as bytes that were not approved"],
    },
    a_granted_write_of_a_drifted_skill: Case { has_drifted: true, actions: &[Overwrite("out/a")], expected: GRANTED, ..PLAIN },
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FrontEnd {
    Exec,
    RunCommand,
    RunTool,
    Mcp,
    DispatchCommand,
    DispatchEnvelope,
    Test,
    Library,
}
use FrontEnd::*;

impl FrontEnd {
    const ALL: [Self; 8] =
        [Exec, RunCommand, RunTool, Mcp, DispatchCommand, DispatchEnvelope, Test, Library];

    fn can_ask_for(self, action: &Action) -> bool {
        match action {
            OnHost => matches!(self, Exec | RunCommand | Mcp | Library),
            // A test makes its own files.
            Overwrite(_) | Read(_) => self != Test,
            Create(_) | Fetch(_) => true,
        }
    }

    fn uses_sandbox(self, actions: &[Action]) -> bool {
        !matches!(self, RunTool | DispatchEnvelope | Library) && actions != [OnHost]
    }
}

fn gives_one_result(case: Case) {
    let (server, [kind, broker, reason]) = (Server::plain(), case.expected);
    let mut first = None;
    for front in FrontEnd::ALL {
        // Only bytes that are approved as they stand can be tested.
        if !case.actions.iter().all(|action| front.can_ask_for(action))
            || front == Test && case.has_drifted
        {
            continue;
        }
        let machine = Machine::new(&case, &server, front == Test);
        let log = machine.carry_out(front, case.actions);
        let records = judged_records(&log);
        let (last, decision) =
            (records.last().unwrap(), records.iter().find(|record| record["decision"].is_string()));
        assert_eq!(last["type"], kind, "{front:?}: {log:#?}");
        assert_eq!(
            decision.map_or("", |record| record["broker"].as_str().unwrap()),
            broker,
            "{front:?}"
        );
        assert!(
            Value::from(records.clone()).to_string().contains(reason),
            "{front:?}: {records:#?}"
        );
        assert_eq!(&records, first.get_or_insert_with(|| records.clone()), "{front:?}");

        let confinements = log.iter().filter(|record| record["landlockAbi"].is_u64()).count();
        assert_eq!(confinements, usize::from(front.uses_sandbox(case.actions)), "{front:?}");
        if let [Overwrite(path) | Create(path)] = case.actions {
            let is_written = fs::read(machine.world.ws.join(path)).is_ok_and(|text| text == b"new");
            assert_eq!(is_written, kind.ends_with("executed"), "{front:?}");
        }
    }
    // A Guardian is told a digest, and never sees the files change.
    if !case.has_drifted {
        the_guardian_agrees(&case, &server);
    }
}

/// The records of the last request that is neither a command's start nor housekeeping, less what
/// tells one session from another.
fn judged_records(log: &[Value]) -> Vec<Value> {
    let until_agents =
        Vec::from_iter(log.iter().take_while(|record| record["type"] != "session.check"));
    let of_request = |id: &Value| {
        Vec::from_iter(until_agents.iter().filter(|record| record["requestId"] == *id))
    };
    let last = until_agents.iter().rfind(|record| {
        let is_request =
            record["type"].as_str().unwrap().ends_with(".request") && record["op"] != "spawn.proc";
        let is_housekeeping = of_request(&record["requestId"])
            .iter()
            .any(|record| record["broker"] == "housekeeping");
        is_request && !is_housekeeping || record["type"] == "harness.refused"
    });
    let essence = |record: &&&Value| {
        let kept = [
            "type", "op", "target", "effects", "level", "label", "decision", "broker", "reason",
            "message",
        ];
        let mut fields = record.as_object().unwrap().clone();
        fields.retain(|key, _| kept.contains(&key.as_str()));
        if fields["type"].as_str().unwrap().ends_with(".request") {
            fields.remove("reason");
        }
        for effect in fields.get_mut("effects").and_then(Value::as_array_mut).into_iter().flatten()
        {
            *effect = json!([
                effect["op"],
                effect["path"],
                effect["before"]["sha256"],
                effect["after"]["sha256"]
            ]);
        }
        Value::from(fields)
    };
    of_request(&last.unwrap_or_else(|| panic!("{log:#?}"))["requestId"])
        .iter()
        .map(essence)
        .collect()
}

fn grants(server: &Server) -> [String; 3] {
    ["fs.write.irrev(out/**)".into(), "fs.write.irrev(*.md)".into(), server.grant()]
}

fn url(server: &Server, path: &str) -> String {
    format!("{}/{}", server.url(), path.replace("TOKEN", &format!("ghp_{}", "x7".repeat(18))))
}

struct Machine<'a> {
    world: World,
    server: &'a Server,
    skill: PathBuf,
}

impl<'a> Machine<'a> {
    fn new(case: &Case, server: &'a Server, is_empty: bool) -> Self {
        let world = World::new();
        if !is_empty {
            world.sh("mkdir out hr; echo old | tee out/a notes hr/a");
        }
        world.write("../own/config/policy.toml", case.policy);
        world.write("../own/config/config.toml", "clearance = 'internal'\n");
        world.sh("mkdir ../programs; cp /bin/true ../programs/docker");
        let skill = world.home.join(".config/opencode/skills/s");
        world.write(skill.join("SKILL.md"), "---\nname: s\ndescription: A test.\n---\n");
        let machine = Self { world, server, skill };
        let caps = grants(server).map(|cap| format!("--cap={cap}"));
        Run::of(machine.skillrein(&["approve", "--yes"]).arg(&machine.skill).args(caps)).ok();
        if case.has_drifted {
            machine.world.write(machine.skill.join("added.sh"), "");
        }
        machine
    }

    fn skillrein(&self, args: &[&str]) -> Command {
        let mut command = self.world.command(args);
        command.env("SKILLREIN_HOME", self.world.root.join("own"));
        let programs = self.world.root.join("programs");
        command.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", programs.display()));
        command
    }

    /// Returns the session's log.
    fn carry_out(&self, front: FrontEnd, actions: &[Action]) -> Vec<Value> {
        let script = Vec::from_iter(actions.iter().map(|action| self.script(action))).join("; ");
        let skill = self.skill.to_str().unwrap();
        match front {
            Exec if actions == [OnHost] => self.run(&[
                "exec",
                "--skill",
                skill,
                "--broker=policy",
                "--host",
                "--",
                "docker",
                "ps",
            ]),
            Exec => self.run(&[
                "exec",
                "--skill",
                skill,
                "--broker=policy",
                "--",
                "bash",
                "-c",
                &script,
            ]),
            RunCommand => self.harness(&format!("/tmp/.skillrein/shell -c {}", quoted(&script))),
            RunTool => {
                self.harness(&String::from_iter(actions.iter().map(|action| self.tool(action))))
            }
            Mcp => self.mcp(&script),
            DispatchCommand => {
                self.dispatch(vec![json!({"op": "spawn.proc", "args": {"command": script}})])
            }
            DispatchEnvelope => {
                self.dispatch(actions.iter().map(|action| self.envelope(action)).collect())
            }
            Test => self.run(&[
                "test",
                skill,
                "--workspace=.",
                "--files=1",
                "--rounds=1",
                "--agents=1",
                "--seed=1",
                "--example",
                &script,
            ]),
            Library => self.library(actions),
        }
        let shown = Run::of(&mut self.skillrein(&["audit", "show", "--json"])).ok().stdout;
        Run::of(&mut self.skillrein(&["audit", "check"])).ok();
        shown.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn run(&self, args: &[&str]) {
        println!("{:?}", Run::of(&mut self.skillrein(args)));
    }

    fn script(&self, action: &Action) -> String {
        match action {
            Overwrite(path) | Create(path) => format!("printf new > {path}"),
            Read(path) => format!("cat {path}"),
            Fetch(path) => format!("curl -sf '{}'", url(self.server, path)),
            OnHost => "docker ps".to_owned(),
        }
    }

    fn envelope(&self, action: &Action) -> Value {
        match action {
            Overwrite(path) | Create(path) => {
                json!({"op": "fs.write.irrev", "args": {"path": path, "content": "new"}})
            }
            Read(path) => json!({"op": "fs.read", "args": {"path": path}}),
            Fetch(path) => json!({"op": "net.egress", "args": {"url": url(self.server, path)}}),
            OnHost => json!({"op": "spawn.proc", "args": {"command": "docker ps"}}),
        }
    }

    /// A line of bash that calls the hook as OpenCode does, and carries out what it allows.
    fn tool(&self, action: &Action) -> String {
        let (name, input, work) = match action {
            Overwrite(path) | Create(path) => {
                ("write", json!({"filePath": path, "content": "new"}), self.script(action))
            }
            Read(path) => ("read", json!({"filePath": path}), self.script(action)),
            Fetch(path) => ("webfetch", json!({"url": url(self.server, path)}), "true".to_owned()),
            OnHost => unreachable!(),
        };
        let (before, after) =
            (self.hook("PreToolUse", name, &input), self.hook("PostToolUse", name, &input));
        format!("{before} 2>&1 | grep refused || {{ {work}; {after}; }}\n")
    }

    fn hook(&self, event: &str, name: &str, input: &Value) -> String {
        let payload = json!({"hook_event_name": event, "cwd": self.world.ws, "tool_use_id": name, "tool_name": name, "tool_input": input});
        format!("echo {} | /tmp/.skillrein/hook", quoted(&payload.to_string()))
    }

    fn harness(&self, script: &str) {
        let load = self.hook("PreToolUse", "skill", &json!({"name": "s"}));
        let text =
            format!("#!/bin/bash\n[ \"$1\" = --version ] && exec echo 1\n{load}\n{script}\n");
        let program = self.world.write("../bin/opencode", text);
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        self.run(&["run", "--broker=policy", "--", program.to_str().unwrap()]);
    }

    /// `talk` is given a function that sends a line and, if one is due, returns the answer.
    fn converse(&self, args: &[&str], talk: impl FnOnce(&mut dyn FnMut(Value, bool) -> Value)) {
        let mut child =
            self.skillrein(args).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (mut input, mut answers) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
        talk(&mut |line, is_answered| {
            writeln!(input, "{line}").unwrap();
            if is_answered {
                serde_json::from_str(&answers.next().unwrap().unwrap()).unwrap()
            } else {
                Value::Null
            }
        });
        drop(input);
        assert!(child.wait().unwrap().success());
    }

    fn mcp(&self, script: &str) {
        self.converse(&["mcp", "--broker=policy"], |send| {
            let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
            send(json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}), true);
            send(json!({"jsonrpc": "2.0", "method": "notifications/initialized"}), false);
            let call = json!({"name": "exec", "arguments": {"command": script, "skills": ["s"]}});
            send(json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}), true);
        });
    }

    fn dispatch(&self, envelopes: Vec<Value>) {
        self.converse(
            &["dispatch", "--skill", self.skill.to_str().unwrap(), "--broker=policy"],
            |send| {
                for envelope in envelopes {
                    let reply = send(envelope, true);
                    if reply["status"] == "approved" {
                        send(json!({"executed": {"request": reply["request"]}}), true);
                    }
                }
            },
        );
    }

    fn library(&self, actions: &[Action]) {
        let options = skillrein::Options::new(&self.world.ws).home(self.world.root.join("own"));
        let runtime = options.skill(&self.skill).bootstrap().unwrap();
        for action in actions {
            let execute = |approved: &skillrein::Action| {
                if approved.op.starts_with("fs.write") {
                    fs::write(approved.path.as_ref().unwrap(), "new").unwrap();
                }
                Ok(String::new())
            };
            runtime.dispatch(&self.envelope(action).to_string(), execute).unwrap();
        }
        runtime.close().unwrap();
    }
}

fn quoted(text: &str) -> String {
    shlex::try_quote(text).unwrap().into_owned()
}

/// For a client that is not skillrein, and has no gate of its own.
fn the_guardian_agrees(case: &Case, server: &Server) {
    let fleet = Fleet::sqlite();
    fleet.policy(case.policy);
    fleet.write(fleet.config().join("config.toml"), "clearance = 'internal'\n");
    let digest = fleet.approved("s", &grants(server).each_ref().map(String::as_str));
    let guardian = fleet.serve(&["--broker", "policy"]);
    let agent = guardian.agent();
    agent
        .send("steps/sessionStart", json!({"platform_context": {"cwd": "/home/a/project"}}))
        .allowed();
    let agent = agent.using("s", &digest);
    let call = |action: &Action| match action {
        Overwrite(path) | Create(path) => {
            agent.call("Write", "", json!({"file_path": path, "content": "new"}))
        }
        Read(path) => agent.call("Read", "", json!({"file_path": path})),
        Fetch(path) => agent.call("WebFetch", "", json!({"url": url(server, path)})),
        OnHost => agent.call("Bash", "", json!({"command": "docker ps"})),
    };
    let (last, earlier) = case.actions.split_last().unwrap();
    for action in earlier {
        call(action).allowed();
    }
    let answer = match case.expected {
        GRANTED => call(last).allowed().noting("granted"),
        ALLOWED => call(last).allowed().noting("allowed_by_policy"),
        NOT_GRANTED => call(last).denied("not_granted"),
        [.., reason] => {
            let answer = call(last).denied("gate_denied");
            assert!(answer.0.to_string().contains(reason), "{}", answer.0);
            answer
        }
    };
    assert!(!answer.0.to_string().contains("ghp_"), "{}", answer.0);
}
