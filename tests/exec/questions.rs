//! An answer counts once, and only while somebody waits for it.

use std::{
    fs::File,
    process::{Child, Stdio},
    thread,
    time::Duration,
};

use rustix::process::Signal;

use crate::{
    eventually, signal,
    support::{Run, World},
};

impl World {
    /// With a file `kept`, whose change is put to whoever watches for as long as the `File` is held.
    pub fn watched() -> (Self, File) {
        let w = Self::new();
        w.write("kept", "text");
        w.policy(&[("ask", "fs.write.irrev(**)")]);
        let watch = w.watch_questions();
        (w, watch)
    }

    pub fn spawn(&self, args: &[&str]) -> Child {
        self.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }
}

pub fn ended(child: Child) -> Run {
    child.wait_with_output().unwrap().into()
}

#[test]
fn a_cancelled_call_and_a_client_that_has_gone_leave_no_question() {
    let (w, _watch) = World::watched();
    let mut agent = w.agent();
    let running = agent.hold("echo changed > kept", "");
    agent.cancel(running);
    // Its writes are judged, and nobody is asked.
    let is_refused = || w.run(&["audit", "show"]).stdout.contains("its caller no longer waits");
    eventually("the refusal", || is_refused().then_some(()));

    agent.exec("true").says("which was interrupted").says("the files that it wrote are in");

    let call = agent.start("rm kept");
    let id = w.question();
    agent.cancel(call);
    w.question_lapses(&id);

    let _unanswered = agent.start("rm kept");
    let id = w.question();
    drop(agent.child.stdin.take());
    w.question_lapses(&id);
    agent.close();
    assert_eq!(w.read("kept"), "text");
    w.audit_passes();
}

#[test]
fn a_command_whose_writes_go_with_a_cancelled_ones_is_still_asked_about() {
    let (w, _watch) = World::watched();
    let mut agent = w.agent();
    let awaited = agent.start("echo b >> kept; touch /tmp/b; sleep 100");
    agent.exec("until [ -e /tmp/b ]; do sleep 0.02; done").ok();
    let cancelled = agent.hold("echo a >> kept", "");
    agent.cancel(cancelled);
    w.run(&["pending", "approve", &w.question()]).ok();
    assert_eq!(w.read("kept"), "textb\na\n");
    agent.cancel(awaited);
}

#[test]
fn a_background_command_is_not_asked_about_once_the_client_has_gone() {
    let (w, _watch) = World::watched();
    let mut agent = w.agent();
    agent.exec("(until [ -e /tmp/go ]; do sleep 0.02; done; rm kept) >/dev/null 2>&1 &").ok();
    let _unanswered = agent.start("touch /tmp/go");
    let id = w.question();
    drop(agent.child.stdin.take());
    w.question_lapses(&id);
    agent.close();
    assert_eq!(w.read("kept"), "text");
}

#[test]
fn pending_says_so_when_an_approval_ends_in_a_conflict() {
    let (w, _watch) = World::watched();
    let exec = w.spawn(&["exec", "--", "rm", "kept"]);
    let id = w.question();
    w.write("kept", "mine");
    w.run(&["pending", "approve", &id]).exits(1).says("not carried out").says("kept was changed");
    ended(exec).exits(125);
}

#[test]
fn lines_that_differ_only_in_a_secret_look_different() {
    let (w, _watch) = World::watched();
    let secret = |n: u8| format!("Zq{n}").repeat(12);
    let text = |n| {
        let (same, changed) = (secret(0), secret(n));
        let body = format!("{}{changed}\n{same}\n", format!("{same}\n").repeat(5));
        format!(
            "a ghp_{same}\nb ghp_{changed}\n-----BEGIN PRIVATE KEY-----\n{body}-----END PRIVATE KEY-----\n"
        )
    };
    w.write("kept", text(1));
    w.write("new", text(2));
    let exec = w.spawn(&["exec", "--", "cp", "new", "kept"]);
    let id = w.question();
    let shown = w.run(&["pending", "show", &id]).ok();
    w.run(&["pending", "deny", &id]).ok();
    ended(exec).exits(77);
    shown
        .omits("Zq")
        .says(" a [redacted GitHub token #1]\n-b [redacted GitHub token #2]\n+b [redacted GitHub token #5]\n")
        .says(" [redacted private key #3]\n-[redacted private key #4]\n+[redacted private key #6]\n")
        .says("\n -----END");
}

#[test]
fn a_commands_time_limit_does_not_end_its_question() {
    let (w, _watch) = World::watched();
    let mut agent = w.agent();
    let call = agent.start_within(1, "rm kept");
    w.question();
    thread::sleep(Duration::from_millis(1200));
    w.approve_next("y");
    agent.finish(call).ok();
    assert!(!w.exists("kept"));
}

#[test]
fn an_interrupt_withdraws_the_question_and_keeps_the_commands_files() {
    let (w, _watch) = World::watched();
    let exec = w.spawn(&["exec", "--", "sh", "-c", "rm kept; mkdir kept; echo y > kept/y"]);
    let id = w.question();
    w.run(&["pending"]).ok().says("      kept\n  create ").says("  delete 1 path");
    signal(&exec, Signal::INT);
    w.question_lapses(&id);
    ended(exec).exits(77).says("it was interrupted").says("the files that it wrote are in");
    assert_eq!(w.read("kept"), "text");
}

#[test]
fn a_session_that_is_suspended_past_its_deadline_takes_no_approval() {
    let (w, _watch) = World::watched();
    w.write(w.config().join("config.toml"), "prompt_timeout_seconds = 2");
    let suspended = || {
        let exec = w.spawn(&["exec", "--", "rm", "kept"]);
        let id = w.question();
        signal(&exec, Signal::STOP);
        (exec, id)
    };
    let (early, id) = suspended();
    w.run(&["pending", "approve", &id]).ok().says("has not taken the answer yet");
    let (late, id) = suspended();
    w.question_lapses(&id);
    for exec in [early, late] {
        signal(&exec, Signal::CONT);
        ended(exec).exits(77).says("nobody answered in time");
    }
    assert!(w.exists("kept"));
}

#[test]
fn of_answers_that_are_sent_together_one_counts_and_the_others_are_told() {
    let (w, _watch) = World::watched();
    let mut agent = w.agent();
    for round in 0..4 {
        w.write("kept", "text");
        let (call, id) = (agent.start("rm kept"), w.question());
        let mut verbs = ["approve", "deny"].repeat(2);
        verbs.rotate_left(round % 2);
        let sent =
            Vec::from_iter(verbs.iter().map(|verb| (*verb, w.spawn(&["pending", verb, &id]))));
        let counted =
            sent.into_iter().filter_map(|(verb, it)| (ended(it).status == 0).then_some(verb));
        let counted = Vec::from_iter(counted);
        agent.finish(call);
        assert_eq!(counted, [if w.exists("kept") { "deny" } else { "approve" }]);
    }
}

#[test]
fn pending_says_so_when_the_rule_cannot_be_saved() {
    let (w, _watch) = World::watched();
    w.policy(&[]);
    let exec = w.spawn(&["exec", "--broker", "interactive", "--", "rm", "kept"]);
    let id = w.question();
    w.run(&["pending"])
        .says("[a] always allow changing or deleting /")
        .says("kept: fs.write.irrev(/");
    w.write(w.config().join("policy.toml"), "not a policy");
    w.run(&["pending", "approve", &id, "--choice", "a"]).exits(1).says("the rule was not saved");
    ended(exec).exits(77);
    assert!(w.exists("kept"));
}
