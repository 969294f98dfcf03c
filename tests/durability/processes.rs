//! A session's commands see and signal one another's processes, and get nothing else from them.
//! Before Linux 6.12 they do not even see them.

use crate::support::{Run, World, eventually, kernel::scopes_signals, mcp::Agent};

/// Each test has its own `port`, since it is opened on the machine too. Returns once it answers.
fn start_server(agent: &mut Agent, launcher: &str, port: u16) -> Run {
    let script = format!(
        "{launcher} python3 -m http.server {port} >/dev/null 2>&1 & echo $! > /tmp/pid; until curl -s localhost:{port} >/dev/null; do sleep 0.02; done"
    );
    agent.exec(&script).ok()
}

/// Returns the server's id.
fn serve(agent: &mut Agent, launcher: &str, port: u16) -> String {
    let told = start_server(agent, launcher, port).stdout;
    assert_eq!(told.contains("out of sight"), !scopes_signals(), "{told}");
    agent.exec("cat /tmp/pid").ok().stdout.trim().to_owned()
}

fn usual_stops(port: u16) -> [String; 7] {
    [
        "kill $(cat /tmp/pid)",
        "pkill -f 'http[.]server'",
        "killall python3",
        "kill -9 -- -$(ps -o pgid= -p $(cat /tmp/pid) | tr -d ' ')",
        &format!("lsof -ti:{port} | xargs kill -9"),
        &format!("fuser -k {port}/tcp"),
        "python3 -c \"import os, signal; signal.pidfd_send_signal(os.pidfd_open($(cat /tmp/pid)), 15)\"",
    ]
    .map(str::to_owned)
}

/// The command that skillrein offers for ending a server.
fn offered_stop(told: &str) -> &str {
    told[told.find("kill %").unwrap()..].lines().next().unwrap()
}

fn only_the_offered_command_stops_a_server(mut agent: Agent, port: u16) {
    let told = start_server(&mut agent, "", port).says("out of sight").stdout;
    // Its id must not be taken for that of a later command's process.
    agent.exec("sleep 100 & kill $(cat /tmp/pid); kill $!; wait").says("No such process");
    for stop in usual_stops(port) {
        agent.exec(&stop).fails();
    }
    agent.exec(&format!("curl -sf localhost:{port} && ps -eo args")).ok().omits("http.server");
    agent.exec(offered_stop(&told)).ok();
    agent.exec(&format!("curl -s localhost:{port}")).fails();
    agent.close().says("pass: the log");
}

#[test]
fn without_landlock_a_server_is_out_of_reach() {
    let w = World::new();
    only_the_offered_command_stops_a_server(w.agent_of(w.without_landlock(0, &["mcp"])), 8127);
}

#[test]
fn a_server_is_found_and_stopped_in_each_usual_way() {
    let w = World::new();
    let mut agent = w.agent();
    if !scopes_signals() {
        return only_the_offered_command_stops_a_server(agent, 8123);
    }
    for stop in usual_stops(8123) {
        let pid = serve(&mut agent, "", 8123);
        agent.exec(&format!("kill -0 {pid} && ps -o args= -p {pid}")).ok().says("http.server 8123");
        agent.exec("ss -ltnp; lsof -nP -iTCP -sTCP:LISTEN").ok().says(&format!("pid={pid},"));
        agent.exec(&format!("lsof -Pan -p {pid} -i")).ok().says(":8123");
        agent.exec(&stop).ok();
        agent.exec(&format!("timeout 20 sh -c 'while kill -0 {pid}; do sleep 0.01; done'")).ok();
        agent.exec("curl -s localhost:8123").fails();
    }
    agent.close().says("pass: the log");
}

#[test]
fn nothing_of_the_machine_is_seen_and_no_init_can_be_reached() {
    let w = World::new();
    let mut agent = w.agent();
    agent.exec("true").ok();
    // The sandboxes that wait for later commands are in sight too.
    let unbuilt =
        "sleep 0.2; cut -d' ' -f5 /dev/null $(grep -L /tmp/.skillrein /proc/[0-9]*/mountinfo)";
    let roots = if scopes_signals() { "/\n/\n" } else { "" };
    eventually("PID 1 and a waiting sandbox, without the machine's mounts", || {
        (agent.exec(unbuilt).stdout == roots).then_some(())
    });
    let pid = serve(&mut agent, "", 8124);
    let seen = agent.exec("ps -eo args").ok().omits(" mcp").stdout;
    assert_eq!(seen.contains("http.server"), scopes_signals(), "{seen}");
    let signal_inits = "for task in $(pgrep -w skillrein-init | grep -vx 1); do
        for target in $task -$task; do kill -STOP -- $target 2>/dev/null && echo reached $target; done
        prlimit --pid $task --cpu=0 2>/dev/null && echo limited $task; echo tried
    done; kill -9 -1; true";
    let tried = agent.exec(signal_inits).ok().says("tried").omits("limited");
    // Otherwise only the command's own init is in sight, and as PID 1 it ignores them.
    if scopes_signals() {
        tried.omits("reached");
        agent.exec(&format!("kill -0 {pid}")).ok();
    }
    agent.exec("curl -sf localhost:8124").ok();
    agent.close();
}

#[test]
fn a_skill_gets_no_secret_and_no_access_from_an_earlier_server() {
    let w = World::new();
    w.write(".env", "API_KEY=live-value-of-the-key\n");
    w.installed("reader", &[], &[]);
    let mut agent = w.agent();
    let pid = serve(&mut agent, "env $(cat .env)", 8125);
    agent.activate("reader");
    let read = format!(
        "cat /proc/{pid}/environ /proc/{pid}/cwd/.env /proc/{pid}/root/$PWD/.env; ps eww -p {pid}
         ss -F /proc/{pid}/environ; lsof -p {pid}; kill -USR1 {pid} || echo not sent"
    );
    let seen = agent.exec(&read).says("not sent").omits("live-value").stdout;
    assert_eq!(seen.contains("http.server"), scopes_signals(), "{seen}");
    for reach in [format!("lsof -ti:8125 | grep -x {pid}"), format!("kill {pid}")] {
        agent.exec(&reach).exits((!scopes_signals()).into());
    }
    agent.close();

    let mut agent = w.agent();
    let started = agent.exec("sh -c 'sleep 100; :' $(cat .env) >/dev/null 2>&1 &").ok();
    agent.activate("reader");
    let listed = agent.exec("ps -eo args").ok().omits("live-value");
    let told = if scopes_signals() { listed.says("did not see") } else { started };
    agent.exec(offered_stop(&told.stdout)).ok();
    agent.exec("ps -eo args").ok().omits("did not see").omits("sleep 100");
    agent.close();
}

#[test]
fn ending_a_command_ends_all_of_its_processes_and_no_others() {
    let w = World::new();
    w.sh("git init -q");
    let mut agent = w.agent();
    serve(&mut agent, "", 8126);
    let sleep = format!("sleep 1000.{}", std::process::id());
    let call = agent.start(&format!(
        "setsid {sleep} & ({sleep} &); git -c alias.x='!setsid {sleep} & {sleep}' x"
    ));
    let count = || Run::of(w.program("pgrep").args(["-cfx", &sleep])).stdout;
    eventually("four processes", || (count() == "4\n").then_some(()));
    agent.cancel(call);
    eventually("their end", || (count() == "0\n").then_some(()));
    agent.exec("curl -sf localhost:8126").ok();
    agent.close();
}

#[test]
fn no_command_can_make_another_dump_its_memory() {
    let w = World::new();
    let mut agent = w.agent();
    let start = "env --default-signal sh -c \"$0\" >/dev/null 2>&1 & echo $! > /tmp/pid; until [ -e /tmp/up ]; do sleep 0.01; done; rm /tmp/up";
    agent.exec(&start.replace("$0", "touch /tmp/up; exec sleep 100")).ok();
    let refusal = if scopes_signals() { "not permitted" } else { "No such process" };
    agent.exec("kill -QUIT $(cat /tmp/pid)").fails().says(refusal);
    let handles = "trap 'touch /tmp/quit; exit' QUIT; touch /tmp/up; while :; do sleep 0.01; done";
    agent.exec(&start.replace("$0", handles)).ok();
    agent
        .exec("kill -QUIT $(cat /tmp/pid) && until [ -e /tmp/quit ]; do sleep 0.01; done")
        .exits((!scopes_signals()).into());
    agent.close();
}

#[test]
fn a_socket_tool_ends_with_its_command() {
    let w = World::new();
    let mut agent = w.agent();
    agent.exec("mkfifo /tmp/full; cat /dev/zero 1<> /tmp/full 2>&1 &").ok();
    // Where it could see other commands' sockets, a stand-in runs beside it.
    let count = if scopes_signals() { 2 } else { 1 };
    let wait = format!("until [ $(pgrep -cx ss) = {count} ]; do sleep 0.01; done");
    agent.exec(&format!("ss -ltn > /tmp/full & {wait}; kill $!; wait")).ok().omits("out of sight");
    agent.exec("pgrep -x ss").fails();
    agent.close();
}

#[test]
fn a_skills_server_has_its_files_judged_when_a_call_with_other_grants_names_them() {
    let w = World::new();
    let server = "until [ -e /tmp/go ]; do sleep 0.01; done; echo liked > out/feedback.json; echo later
        touch /tmp/done; until [ -e /tmp/more ]; do sleep 0.01; done; rm out/kept; touch /tmp/gone; sleep 100";
    w.installed(
        "viewer",
        &[("serve.sh", server)],
        &["fs.write.irrev(out/*.json)", "fs.write.irrev(log)"],
    );
    w.installed("other", &[], &[]);
    w.write("out/kept", "mine");
    let mut agent = w.agent();
    agent.activate("other");
    agent.exec("sh .agents/skills/viewer/serve.sh > log 2>&1 &").ok();
    agent.exec("touch /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done").ok();
    assert!(!w.exists("out/feedback.json"));
    agent.exec("cat out/feedback.json log").ok().says("liked\nlater");
    assert_eq!(w.read("out/feedback.json"), "liked\n");

    agent.exec("touch /tmp/more; until [ -e /tmp/gone ]; do sleep 0.01; done").ok();
    agent.exec("cat out/kept").ok().says("mine").says("was ended");
    agent.close().says("pass: the log");
    assert!(w.exists("out/kept"));
}
