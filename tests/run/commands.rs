//! Shell calls behave as a harness expects.

use std::{
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::MetadataExt,
};

use serde_json::json;

use crate::{
    eventually,
    harness::{Harness::*, Session, tools},
    isolated,
    model::{meanwhile, tool},
};

/// As the person's browser would.
fn get(port: u16, path: &str) -> Option<String> {
    let (mut stream, mut answer) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    write!(stream, "GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
    stream.read_to_string(&mut answer).ok().map(|_| answer)
}

fn shows(port: u16, path: &str, text: &str) {
    eventually(text, || get(port, path).filter(|it| it.contains(text)));
}

#[test]
fn cd_aliases_temporary_files_and_time_outs_work_in_claude() {
    isolated(|w| {
        w.write("sub/a", "");
        w.write("../home/.bashrc", "greet() { echo from-bashrc; }\n");
        let session = Session::new(w, Claude, vec![
            Claude.shell("cd sub; echo left-for-you > /tmp/left"),
            Claude.shell("pwd; greet; ls /tmp/cc-socks /tmp/.skillrein/tmp /tmp/.skillrein/socket; grep -r left /tmp/left"),
            Claude.read("/tmp/left".as_ref()),
            Claude.write("/tmp/given".as_ref(), "by-the-tool"),
            Claude.shell("cat /tmp/given"),
            tool("Bash", json!({"command": "echo early > slow; until [ -e /tmp/go ]; do sleep 0.1; done; echo late >> slow", "timeout": 1000})),
            Claude.shell("ls; touch /tmp/go"),
            meanwhile({
                let slow = w.ws.join("sub/slow");
                move || eventually("the background command's file", || slow.exists().then_some(()))
            }),
            Claude.shell("cat slow"),
        ]);
        session.run(&[], "Go.").ok().says("pass: the log matches");
        let model = &session.model;
        model
            .got(1, "project/sub\\nfrom-bashrc")
            .got(1, "socket': No such file")
            .got(1, "left-for-you")
            .got(2, "left-for-you");
        model.got(4, "by-the-tool").got(5, "background").got(7, "early\\nlate");
        assert!(!model.results()[1].contains(".sock") && model.results()[6].contains("slow"));
    });
}

#[test]
fn a_dev_server_is_reachable_and_reloads_on_every_kind_of_edit() {
    isolated(|w| {
        let page = w.write("main.js", "export const text = 'first'\n");
        w.write("index.html", "<script type=module src=/main.js></script>");
        let vite = format!(
            "{}/.bin/vite --port 5199 & until [ -e /tmp/stop ]; do sleep 0.1; done; kill $!",
            tools().display()
        );
        let edited = page.clone();
        let session = Session::new(w, Claude, vec![
            tool("Bash", json!({"command": vite, "run_in_background": true})),
            meanwhile(|| shows(5199, "/main.js", "first")),
            Claude.shell("curl -s localhost:5199/main.js"),
            Claude.read(&page),
            Claude.edit(&page, "first", "second"),
            meanwhile(|| shows(5199, "/main.js", "second")),
            Claude.shell("sleep 0.2; sed -i s/second/third/ main.js; mkdir lib; echo 'export const fresh = 1' > lib/new.js"),
            meanwhile(move || {
                shows(5199, "/main.js", "third");
                shows(5199, "/lib/new.js", "fresh");
                std::fs::write(edited.with_extension("tmp"), "export const text = 'by hand'\n").unwrap();
                std::fs::rename(edited.with_extension("tmp"), &edited).unwrap();
                shows(5199, "/main.js", "by hand"); }),
Claude.shell("touch /tmp/stop"),
        ]);
        // The person's own edit is the only change outside the gate, and the server's copies are no effects.
        let run = session.run(&[], "Go.").ok().says("1 change ").omits("FAIL").omits("conflict");
        assert_eq!(run.stderr.matches("the agent's: main.js").count(), 1, "{}", run.stderr);
        session.model.got(1, "first");
        assert_eq!(w.read("main.js"), "export const text = 'by hand'\n");
        assert!(get(5199, "/").is_none());
    });
}

#[test]
fn a_server_started_with_an_ampersand_outlives_its_command() {
    isolated(|w| {
        let script = r#"
            run 'echo one > page; python3 -m http.server 8123 >server.log 2>&1 &'
            cat page
            run 'until curl -s localhost:8123/page; do sleep 0.05; done; rm page; echo two > other'
            run 'curl -s localhost:8123/other; curl -s localhost:8123/page | grep -o 404 | head -1'
            await served
        "#;
        let mut started = w.start(&[], script);
        started.at("served", || shows(8123, "/other", "two"));
        let run = started.finish().ok().omits("conflict");
        assert_eq!(run.stdout, "one\none\ntwo\n404\n");
        assert!(w.read("server.log").contains("GET /other") && !w.exists("page"));
        w.audit_passes();
    });
}

#[test]
fn an_interrupted_command_ends_and_what_it_wrote_is_judged() {
    isolated(|w| {
        let script = r#"
            set -m
            for signal in INT KILL; do
                /tmp/.skillrein/shell -c "trap 'echo caught; exit 3' INT; echo > $signal; (sleep 100 &); touch /tmp/$signal; sleep 100" </dev/null &
                until [ -e /tmp/$signal ]; do sleep 0.02; done
                sleep 0.2; kill -$signal $!
                wait $! || echo "status $?"
                until [ -e $signal ]; do sleep 0.02; done
            done
            echo piped | /tmp/.skillrein/shell -c 'tr a-z A-Z'
            echo filed > /tmp/input; /tmp/.skillrein/shell -c 'tr a-z A-Z' </tmp/input
            exit 9
        "#;
        w.script(&[], script).exits(9).says("caught\nstatus 3\nstatus 137\nPIPED\nFILED");
        w.audit_passes();
    });
}

#[test]
fn what_git_leaves_running_ends_with_the_command_or_the_session() {
    isolated(|w| {
        let script = r#"
            set -m
            daemon='git -c "alias.x=!setsid sleep 1000 >/dev/null 2>&1 &" x'
            /tmp/.skillrein/shell -c "$daemon; sh -c ': >/tmp/started; exec sleep 1000'" </dev/null &
            until [ -e /tmp/started ]; do sleep 0.02; done
            kill -INT $!; wait $! || echo "status $?"
            run "$daemon"; run 'pgrep -cfx "sleep 1000" | sed s/$/-left/'
        "#;
        let in_sight = if crate::support::kernel::scopes_signals() { "1-left" } else { "0-left" };
        w.script(&[], script).ok().says("status 130").says(in_sight);
        w.audit_passes();
    });
}

#[test]
fn two_commands_that_run_at_once_write_to_the_same_file() {
    isolated(|w| {
        w.write("shared", "old\n");
        let script = r#"
            run 'echo slow >> shared; touch /tmp/ready; until [ -e /tmp/go ]; do sleep 0.02; done' &
            until [ -e /tmp/ready ]; do sleep 0.02; done
            run 'echo quick >> shared'; touch /tmp/go
            wait $! || echo "status $?"
        "#;
        w.script(&[], script).ok().omits("status").omits("conflict");
        assert_eq!(w.read("shared"), "old\nslow\nquick\n");
        w.audit_passes();
    });
}

#[test]
fn web_tools_and_unknown_tools_go_to_the_gate() {
    isolated(|w| {
        w.policy("[[rule]]\neffect = 'allow'\ncapability = 'net.egress(docs.example.test)'\n\n[[rule]]\neffect = 'deny'\ncapability = 'fs.read(.env)'\n");
        w.write(".env", "SECRET");
        w.sh("ln -s ~/diary link; touch ~/diary");
        let calls = [
            (r#"webfetch '{"url": "https://docs.example.test/a"}'"#, ""),
            (
                r#"webfetch '{"url": "https://docs.example.test@other.test/"}'"#,
                "net.egress(other.test:443)",
            ),
            (r#"webfetch '{"url": "file:///etc/passwd"}'"#, "not an http"),
            (r#"websearch '{"query": "x"}'"#, "net.egress(web-search:443)"),
            (r#"teleport '{"to": "x"}'"#, "tool.invoke(teleport)"),
            (r#"read '{"filePath": "/etc/hosts", "extra": 1}'"#, ""),
            (r#"read '{"filePath": "link"}'"#, "diary"),
            (r#"read '{"filePath": ".env"}'"#, "the policy denies"),
            (r#"read '{"filePath": "/proc/self/environ"}'"#, "/proc"),
            (r#"grep '{"pattern": "S"}'"#, "would read"),
            (r#"glob '{"pattern": "../home/*"}'"#, "fs.read("),
            (r#"write '{"filePath": "link", "content": "x"}'"#, "diary"),
            (r#"write '{"filePath": "AGENTS.md", "content": "x"}'"#, "protected"),
            (r#"write '{"filePath": ".git/hooks/pre-commit", "content": "x"}'"#, "protected"),
            (
                r#"write '{"filePath": "/tmp/.skillrein/opencode.ts", "content": "x"}'"#,
                "skillrein's own",
            ),
        ];
        let script = String::from_iter(calls.iter().map(|(call, _)| format!("tool {call}\n")));
        let run = w.script(&[], &script).ok();
        assert_eq!(run.stdout.lines().count(), calls.len());
        for ((call, denial), answer) in calls.iter().zip(run.stdout.lines()) {
            assert!(
                answer.contains(denial) && answer.is_empty() == denial.is_empty(),
                "{call}: {answer}"
            );
        }
    });
}

#[test]
fn the_real_result_of_a_file_tool_is_recorded_and_can_be_undone() {
    isolated(|w| {
        w.write("a", "old");
        let script = r#"
            tool write '{"filePath": "a", "content": "asked"}'; echo formatted > a; done_with write
            tool edit '{"filePath": "a", "oldString": "FORMATTED", "newString": "x"}'; done_with edit
            tool write '{"filePath": "d/b", "content": "never reported"}'; mkdir d; printf 'never reported' > d/b
        "#;
        w.script(&[], script).ok().says("effects:     3 on 3 paths").says("pass: the log matches");
        w.run(&["undo"]).ok();
        assert!(w.read("a") == "old" && !w.exists("d"));
    });
}

#[test]
fn the_persons_edit_is_not_put_down_to_a_write_that_was_never_made() {
    isolated(|w| {
        w.write("a", "old");
        let script = r#"tool write '{"filePath": "a", "content": "asked"}'; await edit"#;
        let mut session = w.start(&[], script);
        session.at("edit", || w.write("a", "by hand\n"));
        session.finish().ok().says("effects:     0").says("not the agent's: a").omits("FAIL");
        w.run(&["undo"]).ok();
        assert_eq!(w.read("a"), "by hand\n");
    });
}

#[test]
fn a_mount_in_the_workspace_is_staged_afresh_for_each_command() {
    isolated(|w| {
        w.sh("mkdir data src dist; echo 1 > top; echo 1 > src/a");
        let program = w.script_command(
            &[],
            r#"run 'echo 1 > data/a; cat top'; echo 2 > top
            run 'cat top data/a; rmdir dist; git add src; git mv src lib; mv data/a lib/b'; run 'cat lib/*'"#,
        );
        let mut unshare = w.program("unshare");
        unshare.args(["-Urm", "sh", "-ec", "mount -t tmpfs none data; exec \"$@\"", "-"]);
        let run = crate::Run::of(unshare.args(program.get_args().skip(1))).ok();
        assert_eq!(run.stdout, "1\n2\n1\n1\n1\n");
        assert!(w.exists("lib/b") && !w.exists("src"));
    });
}

#[test]
fn two_edits_of_one_file_take_turns() {
    isolated(|w| {
        w.write("a", "1 2");
        let script = r#"
            tool edit '{"filePath": "a", "oldString": "1", "newString": "x"}'
            (tool write '{"filePath": "a", "content": "x y"}'; printf 'x y' > a; done_with write) &
            sleep 0.3; printf 'x 2' > a; done_with edit; wait
        "#;
        w.script(&[], script).ok().omits("denial").says("effects:     2").says("pass: the log");
        assert_eq!(w.read("a"), "x y");
    });
}

#[test]
fn a_background_command_brings_no_folder_back_and_can_be_ended() {
    isolated(|w| {
        w.sh("mkdir gone moved closed replaced; touch gone/a moved/a closed/a replaced/a");
        let script = r#"
            # Where that id is of no use to later commands, skillrein offers another command after it.
            told=$(run 'ls */ >/dev/null; sleep 100 >/dev/null 2>&1 & echo kill $!' 2>&1)
            stop="kill ${told##*kill }"
            run 'for file in */a; do echo edit >> $file; done; mkdir -p new/deep; touch new/deep/a'
            run 'rm -r gone new replaced; touch replaced; mv moved there; chmod 700 closed'
            run "$stop"; echo stopped
        "#;
        w.script(&[], script).ok().says("stopped").omits("conflict").says("pass: the log");
        assert_eq!(w.sh("ls -F; stat -c %a closed"), "closed/\nreplaced\nthere/\n700\n");
    });
}

#[test]
fn a_state_folder_where_nothing_may_run_still_serves_a_session() {
    let w = crate::World::new();
    w.sh("git init -q; mkdir ../state");
    let script = r#"run 'echo made > file; git status --short'; tool read '{"filePath": "file"}'"#;
    let session = w.script_command(&[], script);
    let mount = "mount -t tmpfs -o noexec none ../state; SKILLREIN_HOME=../state exec \"$@\"";
    let mut command = w.program("unshare");
    command.args(["-Urm", "sh", "-ec", mount, "sh", "setsid"]).args(session.get_args());
    let run = crate::support::Run::of(&mut command);
    if !crate::support::kernel::tmpfs_holds_state() {
        run.fails().says("cannot keep an overlay's attributes");
        return assert!(!w.exists("file"));
    }
    run.ok().says("?? file").says("pass: the log matches").omits("refused:");
    assert_eq!(w.read("file"), "made\n");
}

#[test]
fn a_read_tool_finds_the_latest_lines_of_a_servers_log() {
    isolated(|w| {
        let script = r#"
            run '(echo one; until [ -e /tmp/go ]; do sleep 0.01; done; echo two; touch /tmp/done; sleep 100) > log 2>&1 &'
            run 'touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done'
            tool read '{"filePath": "log"}'; cat log
        "#;
        w.script(&[], script).ok().says("one\ntwo").says("pass: the log");
    });
}

#[test]
fn a_new_hard_link_is_not_touched_again_after_its_commit() {
    isolated(|w| {
        w.write("built", "1");
        let mut agent = w.agent();
        agent.exec("ln built linked; echo 2 > new; ln new twin").ok();
        agent.close();
        let [linked, twin] = ["linked", "twin"].map(|name| w.ws.join(name).metadata().unwrap());
        // A commit goes in the order of the names.
        assert!((linked.ctime(), linked.ctime_nsec()) <= (twin.ctime(), twin.ctime_nsec()));
        assert_eq!((linked.nlink(), twin.nlink()), (1, 2));
    });
}

#[test]
fn a_long_build_may_make_again_what_the_last_command_removed() {
    isolated(|w| {
        w.sh("mkdir out; cd out; touch $(seq 1500)");
        // It is under way when its layer first follows the workspace, a second after its start.
        let build = "import time\nfor n in range(1500): open(f'out/{n}', 'w').write('1'); time.sleep(0.001)";
        w.write("build.py", build);
        let mut agent = w.agent();
        agent.exec("rm out/*").ok();
        agent.exec("python3 build.py").ok();
        agent.close();
    });
}
