//! How often the person is asked, and answering from another terminal.

use std::{
    io::{BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::Path,
    process::Stdio,
    thread,
};

use serde_json::json;

use crate::{
    harness::{Harness::*, Session},
    isolated,
    model::tool,
    support::{Run, World},
};

impl World {
    fn quiet_policy(&self) {
        self.write(self.config().join("config.toml"), "prompt_timeout_seconds = 30\n");
    }
}

/// Runs a session that waits for `pending`, where a person takes the widest answer for the session.
fn with_a_person(session: &Session) -> (Run, Vec<String>) {
    let (w, mut asked) = (session.world, Vec::new());
    w.quiet_policy();
    // The policy answers first only by default, so someone must be known to be watching.
    let mut watcher = w.program("flock");
    w.write(w.state().join("pending/watchers"), "");
    let mut watcher = watcher
        .arg("-s")
        .arg(w.state().join("pending/watchers"))
        .arg("cat")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let run = thread::scope(|scope| {
        let running = scope.spawn(|| session.run(&[], "Work."));
        while !running.is_finished() {
            for card in w.questions() {
                let lasts = card["choices"].as_array().unwrap().iter().any(|it| it["key"] == "s");
                w.run(&[
                    "pending",
                    "approve",
                    card["id"].as_str().unwrap(),
                    "--choice",
                    if lasts { "s" } else { "y" },
                ])
                .ok();
                asked.push(card["summary"].to_string());
            }
            thread::sleep(std::time::Duration::from_millis(200));
        }
        running.join().unwrap()
    });
    drop(watcher.stdin.take());
    watcher.wait().unwrap();
    (run, asked)
}

#[test]
fn ordinary_coding_and_fifty_granted_steps_ask_nothing() {
    isolated(|w| {
        let source = w.write("sum.c", "int main(void) {\nreturn 1;\n}\n");
        w.write("Makefile", "sum: sum.c\n\tcc -o sum sum.c\ntest: sum\n\t./sum\n");
        w.approve(&w.install(".claude/skills", "report", "REPORTS"), &["fs.write.irrev(out/**)"]);
        let mut script = vec![
            Claude.shell("make test"),
            Claude.read(&source),
            Claude.edit(&source, "return 1;", "return 0;"),
            Claude.shell("sleep 0.02; make test && rm sum && git add -A && git commit -m 'Fix it'"),
            Claude.load("report"),
        ];
        script.extend((0..50).map(|step| match step % 2 {
            0 => Claude.write(&w.ws.join(format!("out/{step}")), "text"),
            _ => Claude.shell(&format!("cat out/{} >> out/all && rm out/{0}", step - 1)),
        }));
        let session = Session::new(w, Claude, script);
        let (run, asked) = with_a_person(&session);
        run.ok().says("0 requests refused").says("0 asked").says("pass: the log matches");
        assert_eq!((asked.len(), w.read("out/all")), (0, "text\n".repeat(25)));
        assert_eq!(w.sh("git log --format=%s"), "Fix it\n");
    });
}

/// An npm registry with one package.
fn registry(w: &World) -> u16 {
    w.write("../pad/package.json", r#"{"name": "pad", "version": "1.0.0"}"#);
    w.write("../pad/index.js", "module.exports = (it) => `0${it}`");
    w.sh("cd ..; tar czf pad.tgz pad");
    let (archive, listener) =
        (std::fs::read(w.root.join("pad.tgz")).unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    let version = format!(
        r#"{{"name": "pad", "version": "1.0.0", "dist": {{"tarball": "http://127.0.0.1:{port}/pad.tgz"}}}}"#
    );
    let listing = format!(
        r#"{{"name": "pad", "dist-tags": {{"latest": "1.0.0"}}, "versions": {{"1.0.0": {version}}}}}"#
    );
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: String = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let body = if head.contains(".tgz") { &archive } else { listing.as_bytes() };
            let head = format!(
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            let _ = stream.write_all(&[head.as_bytes(), body].concat());
        }
    });
    port
}

#[test]
fn a_realistic_hour_asks_at_most_five_questions() {
    isolated(|w| {
        w.write("package.json", r#"{"name": "app", "scripts": {"test": "node test.js"}}"#);
        w.write("test.js", "console.log('padded', require('pad')(require('./app')))");
        w.write(
            "../home/.npmrc",
            format!(
                "registry=http://127.0.0.1:{}\naudit=false\nupdate-notifier=false\n",
                registry(w)
            ),
        );
        let (app, skill) = (
            w.write("app.js", "module.exports = 0;\n"),
            w.install(".claude/skills", "changelog", "CHANGES"),
        );
        w.write(format!("{skill}/write.sh"), "git log --format=%s > CHANGES\n");
        w.approve(&skill, &["fs.write.irrev(CHANGES)"]);
        w.sh("echo node_modules > .gitignore; git init -q --bare ../remote; git remote add origin ../remote; git add -A; git commit -qm Start");

        w.allow(&[&format!("fs.write.irrev({})", w.root.join("remote").display())]);

        let edit = |n: u32| Claude.edit(&app, &format!("= {};", n - 1), &format!("= {n};"));
        let mut script =
            vec![Claude.shell("npm install pad"), Claude.shell("npm test"), Claude.read(&app)];
        script.extend((1..=7).map(edit));
        script.extend([
            Claude.shell("npm test && git commit -qam One"),
            Claude.shell("git push -u origin main"),
        ]);
        script.extend([Claude.load("changelog"), Claude.shell(&format!("sh {skill}/write.sh"))]);
        script.extend((8..=15).map(edit));
        script.extend([
            Claude.shell("npm test && git add -A && git commit -qm Two"),
            Claude.shell("git push -u origin main"),
        ]);
        let session = Session::new(w, Claude, script);
        let (run, asked) = with_a_person(&session);
        run.ok().says("0 requests refused").says("2 asked").says("pass: the log matches");
        for (question, about) in asked.iter().zip(["connect to 127.0.0.1", "app.js"]) {
            assert!(question.contains(about), "{asked:#?}");
        }
        assert!(session.model.heard("padded 015"));
        assert_eq!(w.sh("git -C ../remote log --format=%s main"), "Two\nOne\nStart\n");
    });
}

#[test]
fn pending_answers_and_later_calls_wait() {
    isolated(|w| {
        w.quiet_policy();
        w.sh("mkdir notes; echo text | tee notes/a notes/b notes/c notes/d e");
        w.install(".claude/skills", "stranger", "NEVER-APPROVED");
        let script = r#"
            run 'rm notes/a' &
            await asked; run 'touch /tmp/later' &
            await waited; ls /tmp/later || echo held
            await looked; wait
            run 'rm notes/b' || true
            run 'rm notes/b'; run 'rm notes/c'; run 'rm e' || true
            tool skill '{"name": "stranger"}'; run 'rm notes/d' || true
        "#;
        let mut started = w.start(&["--broker", "interactive", "--unapproved", "admit"], script);
        let id = started.at("asked", || w.question());
        started.at("waited", || thread::sleep(std::time::Duration::from_millis(300)));
        started.at("looked", || {
            w.run(&["pending"]).ok().says("delete 1 path").says("command: rm notes/a");
            w.run(&["pending", "show", &id]).ok().says("-text");
            w.run(&["pending", "approve", &id, "--choice", "z"])
                .exits(2)
                .says("s: allow undoable workspace edits");
            w.run(&["pending", "approve", &id]).ok();
            w.run(&["pending", "deny", &id]).exits(1).says("not open");
        });
        w.run(&["pending", "deny", &w.question(), "--reason", "use the bin"]).ok();
        w.run(&["pending", "approve", &w.question(), "--choice", "f"]).ok().says("notes/**");
        // The folder's answer covers neither another file, nor anything once a stranger is active.
        for _ in 0..2 {
            w.run(&["pending", "deny", &w.question()]).ok();
        }
        started
            .finish()
            .ok()
            .says("held")
            .says("the person refused: use the bin")
            .says("5 asked, 1 spared");
        assert_eq!(w.sh("ls e notes/*"), "e\nnotes/d\n");
        w.run(&["pending"]).ok().says("no question is open");
    });
}

#[test]
fn a_question_is_withdrawn_when_its_shell_its_hook_or_its_harness_is_killed() {
    isolated(|w| {
        w.write("kept", "text");
        let script = r#"
            shell=/tmp/.skillrein/shell
            $shell -c 'echo new > kept' </dev/null &
            await shell; kill -KILL $!; await no-shell
            /tmp/.skillrein/hook <<< "{\"hook_event_name\": \"PreToolUse\", \"cwd\": \"$PWD\", \"tool_use_id\": \"1\",
                \"tool_name\": \"write\", \"tool_input\": {\"filePath\": \"kept\", \"content\": \"new\"}}" &
            await hook; kill -KILL $!; await no-hook
            $shell -c 'rm kept' </dev/null &
            await harness; kill -KILL $$
        "#;
        let mut started = w.start(&["--broker", "interactive"], script);
        for caller in ["shell", "hook"] {
            let id = started.at(caller, || w.question());
            started.at(&format!("no-{caller}"), || w.question_lapses(&id));
        }
        w.question_lapses(&started.at("harness", || w.question()));
        started.finish().exits(137).says("the files that it wrote are in");
        assert_eq!(w.read("kept"), "text");
    });
}

#[test]
fn nobody_is_asked_about_a_command_that_its_harness_killed_unless_it_was_a_server() {
    isolated(|w| {
        w.write(w.config().join("config.toml"), "prompt_timeout_seconds = 5\n");
        w.sh("echo old | tee INT TERM KILL server > other");
        let script = r#"
            set -m
            shell=/tmp/.skillrein/shell
            for signal in INT TERM KILL; do
                $shell -c "echo new > $signal; touch /tmp/$signal; exec sleep 100" </dev/null 2>/dev/null &
                until [ -e /tmp/$signal ]; do sleep 0.02; done
                kill -$signal $!; wait $! || true
                until run true 2>&1 | tee -a /tmp/said | grep "are in"; do sleep 0.02; done
            done
            grep about /tmp/said

            $shell -c 'rm other' </dev/null &
            await first
            $shell -c 'docker ps' </dev/null &
            sleep 0.3; kill -KILL $!; await killed; wait

            $shell -c 'echo new > server; exec python3 -m http.server 8123' </dev/null &>/dev/null &
            await listening; kill -KILL $!; await stopped
        "#;
        let mut started = w.start(&["--broker", "interactive"], script);
        let id = started.at("first", || w.question());
        started.at("killed", || w.run(&["pending", "approve", &id]).ok());
        started.at("listening", || {
            crate::eventually("the server", || TcpStream::connect("127.0.0.1:8123").ok())
        });
        started.at("stopped", || w.run(&["pending", "approve", &w.question()]).ok());
        let run = started.finish().ok().says("2 asked").says("`echo new > KILL; touch");
        assert_eq!(w.sh("cat INT TERM KILL server"), "old\nold\nold\nnew\n");
        let kept =
            run.stdout.lines().filter_map(|line| Some(Path::new(line.split_once(" are in ")?.1)));
        let kept =
            kept.zip(["INT", "TERM", "KILL"]).map(|(folder, name)| w.read(folder.join(name)));
        assert_eq!(Vec::from_iter(kept), ["new\n"; 3]);
    });
}

#[test]
fn a_command_that_a_real_harness_times_out_is_not_asked_about_and_the_agent_is_told() {
    isolated(|w| {
        w.write(w.config().join("config.toml"), "prompt_timeout_seconds = 5\n");
        w.write("kept", "text");
        let slow = json!({"command": "echo new > kept; sleep 100", "timeout": 1000});
        let next = || OpenCode.shell("sleep 0.2");
        let session = Session::new(w, OpenCode, vec![tool("bash", slow), next(), next()]);
        session.run(&["--broker", "interactive"], "Go.").ok().says("0 asked");
        assert!(session.model.heard("the files that it wrote are in"));
        assert_eq!(w.read("kept"), "text");
    });
}

#[test]
fn an_official_mcp_client_lists_a_skill_and_runs_a_command() {
    isolated(|w| {
        w.approve(&w.install(".claude/skills", "tidy", "AS-APPROVED"), &["fs.write.irrev(out/**)"]);
        w.install(".claude/skills", "stranger", "NEVER-APPROVED");
        w.sh("mkdir out; echo old | tee out/a kept");
        let mut node = w.program("node");
        node.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/run/mcp-client.cjs"))
            .arg(crate::support::bin());
        let calls = [
            r#"["list_skills", {}]"#,
            r#"["read_skill", {"name": "tidy"}]"#,
            r#"["read_skill", {"name": "stranger"}]"#,
            r#"["read_skill", {"name": "tidy", "file": "/etc/hosts"}]"#,
            r#"["exec", {"command": "echo new > out/a; ls .claude/skills"}]"#,
            r#"["exec", {"command": "rm kept"}]"#,
            r#"["exec", {"command": "sleep 100", "timeout_seconds": 1}]"#,
            r#"["exec", {"script": "true"}]"#,
        ];
        let run = Run::of(node.args(calls).env("NODE_PATH", crate::harness::tools()))
            .ok()
            .omits("NEVER-APPROVED");
        let wanted = [
            "list_skills read_skill exec",
            "About AS-APPROVED",
            "ok \"---",
            "error \"no vetted",
            "error \"tidy has no file",
            "ok \"tidy\\n\"",
            "Nothing was written",
            "out of time",
            "error \"the arguments do not fit exec: missing field `command`",
        ];
        assert_eq!(run.stdout.lines().count(), wanted.len(), "{}", run.stdout);
        run.stdout
            .lines()
            .zip(wanted)
            .for_each(|(line, wanted)| assert!(line.contains(wanted), "{line}"));
        assert_eq!((w.read("out/a"), w.read("kept")), ("new\n".into(), "old\n".into()));
        w.audit_passes();
    });
}
