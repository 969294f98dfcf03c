//! A session's commands that run at the same time.

use crate::support::{World, eventually, mcp::Agent, tree};

/// Keeps `db` open, and runs each line of its input as SQL.
const SERVER: &str = "import sqlite3, sys
c = sqlite3.connect('db', isolation_level=None, timeout=0)
for line in sys.stdin:
    try: print(c.execute(line).fetchall(), flush=True)
    except sqlite3.Error as error: print(error, flush=True)
";

fn sql(statement: &str) -> String {
    format!("echo \"{statement}\" | python3 server.py")
}

/// With the server that `serve` started.
fn ask(statement: &str) -> String {
    format!("echo \"{statement}\" > /tmp/in; head -1 /tmp/out")
}

fn serve(w: &World) -> String {
    w.write("server.py", SERVER);
    "mkfifo /tmp/in /tmp/out; python3 server.py <> /tmp/in 1<> /tmp/out 2>/dev/null &".to_owned()
}

/// A session with a server on the person's database, which has one empty table.
fn serving(w: &World, mode: &str) -> Agent {
    let start = serve(w);
    for statement in [&format!("pragma journal_mode={mode}"), "create table t(x)"] {
        w.sh(&sql(statement));
    }
    let mut agent = w.agent();
    agent.exec(&start).ok();
    agent
}

#[test]
fn a_server_and_other_commands_share_one_database() {
    for (mode, exists) in [("delete", true), ("wal", true), ("delete", false), ("wal", false)] {
        let w = World::new();
        let start = serve(&w);
        let setup = [format!("pragma journal_mode={mode}"), "create table t(x)".to_owned()];
        if exists {
            setup.iter().for_each(|statement| drop(w.sh(&sql(statement))));
        }
        let mut agent = w.agent();
        // The file lands with this command. Otherwise the person's look would make another.
        agent.exec(&format!("{start} until [ -e db ]; do sleep 0.01; done")).ok();
        for statement in setup.iter().filter(|_| !exists) {
            agent.exec(&ask(statement)).ok();
        }
        agent.exec(&ask("insert into t values ('server 1')")).ok().says("[]");
        agent.exec(&sql("insert into t values ('command')")).ok().says("[]");
        agent.exec(&ask("insert into t values ('server 2')")).ok().says("[]");
        let all = "[('server 1',), ('command',), ('server 2',)]";
        agent.exec(&ask("select * from t")).ok().says(all);
        agent.exec(&sql("select * from t")).ok().says(all);
        // The person looks at it meanwhile.
        w.sh(&sql("select * from t"));

        agent.exec(&ask("begin immediate")).ok().says("[]");
        agent.exec(&sql("insert into t values ('blocked')")).ok().says("database is locked");
        agent.exec(&ask("commit")).ok().says("[]");
        agent.close().omits("conflict");
        assert_eq!(w.sh(&sql("select * from t")), format!("{all}\n"), "{mode}");
        assert_eq!(w.sh(&sql("pragma integrity_check")), "[('ok',)]\n");
    }
}

#[test]
fn a_servers_rows_are_kept_when_its_session_is_killed() {
    let w = World::new();
    let mut agent = serving(&w, "wal");
    agent.exec(&ask("insert into t values (7)")).ok();
    agent.child.kill().and_then(|()| agent.child.wait()).unwrap();
    let kept = w.only_path_named(&w.exec(":").ok());
    assert_eq!(
        w.sh(&format!("rm db; cp {}/* .; {}", kept.display(), sql("select * from t"))),
        "[(7,)]\n"
    );
}

#[test]
fn each_command_commits_its_own_writes_and_sees_the_others() {
    let w = World::new();
    let mut session = w.session();
    let [mut first, mut second, mut third] = [(); 3].map(|()| session.shell());
    first.step("mkdir d; echo 1 > d/first");
    second.step("cat d/first > d/second");
    third.step("mkdir e; cat d/* > e/third; mv e moved");
    assert_eq!(second.finish(), Some(0));
    assert_eq!(w.sh("grep -r . | sort"), "d/second:1\n");
    assert_eq!(first.finish(), Some(0));
    assert_eq!(w.sh("grep -r . | sort"), "d/first:1\nd/second:1\n");
    third.step("rm d/second");
    assert_eq!(third.finish(), Some(0));
    assert!(session.close().contains("pass: the log matches"));
    assert_eq!(w.sh("grep -r . | sort"), "d/first:1\nmoved/third:1\nmoved/third:1\n");
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("ls"), "");
}

#[test]
fn refused_writes_are_taken_from_the_others_and_never_land() {
    let w = World::new();
    w.sh("mkdir d; echo thesis > d/thesis; echo 0 > log; echo 0 > f");
    w.deny("fs.write.irrev(d/thesis)");
    let mut session = w.session();
    let mut server = session.shell();
    server.step("exec 7>> log; echo before >&7; echo own > own");
    let mut command = session.shell();
    command.step("rm -r d; echo refused | tee -a f > new");
    assert_eq!(command.finish(), Some(77));
    let expected = "d\nf\nlog\nown\nthesis\n0\n0\nbefore\nafter\n";
    assert_eq!(server.step("echo after >&7; ls; cat d/thesis f log"), expected);
    assert_eq!(server.finish(), Some(0));
    session.close();
    assert_eq!(w.sh("ls; cat d/thesis f log"), expected);
}

#[test]
fn commands_that_change_the_same_files_stand_or_fall_together() {
    for (first, second) in [
        ("echo good >> f", "echo bad >> f; rm keep"),
        ("echo good >> f; rm keep", "echo innocent >> f"),
        ("mv d/x y; echo good > g; rm keep", "rmdir d"),
    ] {
        for has_bystander_first in [false, true] {
            let w = World::new();
            w.sh("mkdir d; echo x > d/x; echo 0 > f; echo 0 > keep");
            w.deny("fs.write.irrev(keep)");
            let mut session = w.session();
            let before = tree(&w.ws);
            let early = has_bystander_first.then(|| session.shell());
            let mut running = session.shell();
            running.step(first);
            let (mut bystander, mut ending) =
                (early.unwrap_or_else(|| session.shell()), session.shell());
            bystander.step("echo own > own");
            ending.step(second);
            assert_eq!(
                (ending.finish(), running.finish()),
                (Some(77), Some(125)),
                "{}",
                ending.transcript
            );
            assert!(
                running.transcript.contains("this command was ended"),
                "{}",
                running.transcript
            );
            assert_eq!(tree(&w.ws), before);
            w.sh(&format!("grep -rq good {}", w.named_in(&ending.transcript)[0].display()));
            assert_eq!(bystander.step("ls . d; cat f"), ".:\nd\nf\nkeep\nown\n\nd:\nx\n0\n");
            assert_eq!(bystander.finish(), Some(0));
            session.close();
            assert_eq!(w.sh("ls; cat f d/x"), "d\nf\nkeep\nown\n0\nx\n");
        }
    }
}

#[test]
fn overlapping_git_commands_leave_a_sound_repository() {
    for (first, second) in [
        ("echo b >> f; git commit -qam one", "echo g > g; git add g; git commit -qm two"),
        ("echo n > n; git add n", "sleep 0.01; touch -c n; git status"),
        ("echo n > n; git add n; : > .git/index.lock", "git status; git tag t"),
    ] {
        let w = World::new();
        w.sh("echo a > f; echo 0 > keep");
        w.init_git();
        w.deny("fs.write.irrev(keep)");
        let mut session = w.session();
        let mut running = session.shell();
        running.step(first);
        let mut ending = session.shell();
        ending.step(second);
        assert_eq!(ending.finish(), Some(0), "{}", ending.transcript);
        w.sh("git fsck; test ! -e .git/index.lock");
        running.step("rm keep");
        assert_eq!(running.finish(), Some(77));
        assert!(running.transcript.contains("some of its earlier writes may be in"));
        session.close();
        w.sh("git fsck; git commit -q --allow-empty -m mine; git gc -q");
    }
}

#[test]
fn a_refused_command_does_not_change_a_servers_database() {
    for mode in ["delete", "wal"] {
        let w = World::new();
        let start = serve(&w);
        for statement in [
            &format!("pragma journal_mode={mode}"),
            "create table t(x)",
            "insert into t values (1)",
        ] {
            w.sh(&sql(statement));
        }
        w.deny("fs.write.irrev(denied)");
        let mut agent = w.agent();
        agent.exec(&start).ok();
        agent.exec(&ask("select * from t")).ok();
        agent.exec(&format!("{}; : > denied", sql("delete from t"))).fails().says("has been ended");
        agent.exec(&sql("select * from t")).ok().says("[(1,)]");
        agent.close();
        assert_eq!(w.sh(&sql("select * from t")), "[(1,)]\n");
    }
}

#[test]
fn a_stale_journal_is_not_put_beside_the_persons_newer_database() {
    let w = World::new();
    let mut agent = serving(&w, "wal");
    agent.exec(&ask("insert into t values ('server')")).ok();
    w.sh(&sql("insert into t values ('MINE')"));
    let closing = agent.close().says("db was changed by something else");
    assert_eq!(w.sh(&sql("select * from t")), "[('MINE',)]\n");
    let kept =
        format!("cd {}; cp {}/server.py .", w.only_path_named(&closing).display(), w.ws.display());
    assert_eq!(w.sh(&format!("{kept}; {}", sql("select * from t"))), "[('server',)]\n");
}

#[test]
fn writes_through_links_and_in_read_only_folders_are_followed() {
    let w = World::new();
    w.sh("ln -s target link; mkdir ro; chmod 555 ro");
    let mut session = w.session();
    let (mut server, mut command) = (session.shell(), session.shell());
    command.step(
        "echo 1 > link; echo 2 > /proc/self/cwd/own; chmod u+w ro; echo 3 > ro/n; chmod u-w ro",
    );
    command.step("mkdir -p m/n; echo 4 > m/n/q; chmod 0 m/n/q; chmod 500 m/n m");
    assert_eq!(command.finish(), Some(0));
    assert_eq!(w.sh("cat target own ro/n"), "1\n2\n3\n");
    w.sh("chmod -R u+rwx ro m; rm -r ro/n m; echo 5 > ro/p; chmod 555 ro");
    let mut next = session.shell();
    assert_eq!(
        (next.finish(), server.step("ls . ro; cat ro/p")),
        (Some(0), ".:\nlink\nown\nro\ntarget\n\nro:\np\n5\n".to_owned())
    );
    assert_eq!(server.finish(), Some(0));
    session.close();
}

#[test]
fn renaming_a_folder_uncovers_no_hidden_file_in_it() {
    let w = World::new();
    w.deny("fs.read(conf/secret)");
    let mut agent = w.agent();
    let running = agent.hold(":", "cat c2/secret; :");
    agent.exec("mkdir conf; echo a > conf/a").ok();
    w.write("conf/secret", "SECRET");
    agent.exec("cat conf/secret; mv conf c2; cat c2/secret").omits("SECRET");
    agent.exec("cat c2/secret conf/secret").omits("SECRET");
    agent.release(running).omits("SECRET");
    agent.close();
    assert_eq!(w.read("conf/secret"), "SECRET");
}

const DUMP: &str = "find a -printf '%p %y %m\\n' | sort; grep -r . a | sort";

#[test]
fn a_command_that_only_reads_follows_every_change_and_meets_no_conflict() {
    let changes = [
        "echo 2 >> a/f; echo 2 > a/new; mv a/new a/g",
        "rm a/f; mkdir a/f; echo 3 > a/f/inner",
        "mv a/f a/swap; mv a/g a/f; mv a/swap a/g",
        "rm -r a/g; ln -s f a/g; chmod 700 a/d; chmod +x a/f",
        "rm -r a; mkdir -p a/d/e; echo 4 > a/d/e/f; head -c 9000000 /dev/zero > a/large",
        "mv a b; mv b/d a; rm -r b; cd a; seq 2100 | xargs touch",
        "rm -r a; mkdir a; echo 5 > a/f",
    ];
    for is_the_persons in [[true; 2], [false; 2], [false, true], [true, false]] {
        let w = World::new();
        w.sh("mkdir -p a/d; echo 1 | tee a/f a/g > a/d/f");
        let mut session = w.session();
        let mut reader = session.shell();
        for (number, change) in changes.iter().enumerate() {
            reader.step(&format!("{DUMP}; cat a/new a/f/inner a/d/e/f 2>/dev/null; :"));
            if is_the_persons[number % 2] {
                w.sh(change);
            } else {
                let mut command = session.shell();
                command.step(change);
                assert_eq!(command.finish(), Some(0), "{change}: {}", command.transcript);
            }
            let real = w.sh(DUMP);
            eventually(change, || (reader.step(DUMP) == real).then_some(()));
        }
        reader.step("echo done > report");
        let last = w.sh(DUMP);
        assert_eq!(reader.finish(), Some(0), "{}", reader.transcript);
        session.close();
        assert_eq!((w.sh(DUMP), w.read("report")), (last, "done\n".to_owned()));
    }
}

#[test]
fn a_command_does_not_overwrite_an_edit_that_it_was_shown_meanwhile() {
    let w = World::new();
    w.write("f", "0\n");
    let mut session = w.session();
    let mut slow = session.shell();
    slow.step("old=$(cat f)");
    w.write("f", "MINE\n");
    assert_eq!(session.shell().step("cat f"), "MINE\n");
    slow.step("echo $old-changed > f");
    assert_eq!(slow.finish(), Some(125));
    session.close();
    assert_eq!(w.read("f"), "MINE\n");
}

#[test]
fn a_new_command_sees_the_workspace_even_if_a_running_one_cannot() {
    let w = World::new();
    w.sh("mkdir d; echo old > d/f");
    let mut session = w.session();
    let mut stuck = session.shell();
    stuck.step("cd d");
    w.sh("rm -r d; mkdir d; echo new > d/g");
    let mut command = session.shell();
    assert_eq!(command.step("grep -r . d"), "d/g:new\n");
    assert_eq!(command.finish(), Some(0));
    assert!(command.transcript.contains("Restart them"), "{}", command.transcript);
    assert_eq!(stuck.finish(), Some(0));
    session.close();
    assert_eq!(w.sh("grep -r . d"), "d/g:new\n");
}

#[test]
fn following_an_edit_uncovers_no_hidden_file() {
    let w = World::new();
    w.write(".env", "SECRET=1\n");
    w.deny("fs.read(.env)");
    let mut session = w.session();
    let mut server = session.shell();
    w.sh("echo SECRET=2 > new; mv new .env");
    for shell in [&mut session.shell(), &mut server] {
        assert!(!shell.step("cat .env; grep -r SECRET=; :").contains("SECRET"));
        assert_eq!(shell.finish(), Some(0));
    }
    session.close();
    assert_eq!(w.read(".env"), "SECRET=2\n");
}

#[test]
fn a_shell_with_job_control_does_not_notice_other_commands_commits() {
    let w = World::new();
    let mut agent = w.agent();
    let call = agent.start("set -m; bash -c 'touch /tmp/up; until [ -e /tmp/go ]; do sleep 0.01; done'; echo status $?");
    agent.exec("until [ -e /tmp/up ]; do sleep 0.01; done").ok();
    (0..30).for_each(|n| drop(agent.exec(&format!("echo {n} > f")).ok()));
    agent.exec("touch /tmp/go").ok();
    agent.finish(call).ok().says("status 0").omits("Stopped");
    agent.close();
}

#[test]
fn a_background_job_does_not_overwrite_an_edit_either() {
    let w = World::new();
    w.write("f", "0\n");
    let mut agent = w.agent();
    agent.exec("(old=$(cat f); until [ -e /tmp/go ]; do sleep 0.01; done; echo $old-changed > f; : > /tmp/done) >/dev/null 2>&1 &").ok();
    w.write("f", "MINE\n");
    let last = agent.exec(": > /tmp/go; until [ -e /tmp/done ]; do sleep 0.01; done");
    assert!(format!("{last:?}{:?}", agent.close()).contains("f was changed by something else"));
    assert_eq!(w.read("f"), "MINE\n");
}

#[test]
fn a_server_that_was_started_in_an_empty_workspace_shares_its_files() {
    let w = World::new();
    let mut session = w.session();
    let mut server = session.shell();
    assert_eq!(server.step("ls -A; echo 1 > pending"), "");
    w.write("mine", "2\n");
    let mut command = session.shell();
    assert_eq!(command.step("cat pending mine"), "1\n2\n");
    assert_eq!((command.finish(), server.finish()), (Some(0), Some(0)));
    session.close();
    assert_eq!(w.sh("ls -A"), "mine\npending\n");
}

#[test]
fn a_journal_is_judged_as_its_database_whose_old_bytes_are_kept() {
    let unclosed = &unclosed("delete from t");
    let w = World::new();
    serving(&w, "wal").close();
    w.sh(&sql("insert into t values ('PRECIOUS')"));
    w.exec(unclosed).ok();
    assert_eq!(w.sh(&format!("ls db-wal; {}", sql("select * from t"))), "db-wal\n[]\n");
    let refusal = w.run(&["undo"]).exits(1).says("db has taken in the session's journal");
    w.sh(&format!("cp {} db", w.only_path_named(&refusal).display()));

    w.deny("fs.write.irrev(db)");
    w.exec(unclosed).exits(77);
    assert_eq!(w.sh(&sql("select * from t")), "[('PRECIOUS',)]\n");
}

#[test]
fn the_person_may_look_at_a_servers_database_and_remove_its_log() {
    let w = World::new();
    let mut agent = serving(&w, "wal");
    let logger = agent.hold("exec 7>> log; echo 1 >&7", "echo 2 >&7");
    agent.exec(&format!("echo x >> log; {}", ask("insert into t values (7)"))).ok();
    w.sh("rm log; python3 -c \"import sqlite3; sqlite3.connect('file:db?mode=ro', uri=True).execute('select * from t')\"; test -e db-shm");
    agent.exec(": > log").ok();
    agent.release(logger).ok();
    agent.close().omits("conflict");
    assert_eq!(w.sh(&format!("cat log; {}", sql("select * from t"))), "2\n[(7,)]\n");
}

#[test]
fn a_deletion_that_came_to_nothing_is_not_held_against_a_later_command() {
    let w = World::new();
    w.write("f", "0\n");
    let mut session = w.session();
    let mut first = session.shell();
    first.step("rm f");
    w.sh("rm f");
    let mut reader = session.shell();
    assert_eq!(first.finish(), Some(0));
    w.write("f", "MINE\n");
    assert_eq!(reader.finish(), Some(0), "{}", reader.transcript);
    session.close();
    assert_eq!(w.read("f"), "MINE\n");
}

/// A database whose one row is still in its journal.
fn with_a_row_in_the_journal(w: &World) {
    w.write("server.py", SERVER);
    w.sh(&format!("{}; {}", sql("pragma journal_mode=wal"), sql("create table t(x)")));
    w.sh(&unclosed("insert into t values (1)"));
}

fn unclosed(statement: &str) -> String {
    format!(
        "python3 -c \"import os, sqlite3; c = sqlite3.connect('db'); c.execute('{statement}'); c.commit(); os._exit(0)\""
    )
}

#[test]
fn a_journal_that_is_copied_in_leaves_its_database_in_place() {
    let w = World::new();
    with_a_row_in_the_journal(&w);
    w.sh("mv db-wal saved; rm db-shm");
    let mut session = w.session();
    let (mut idle, mut command) = (session.shell(), session.shell());
    command.step("cp saved db-wal");
    assert_eq!(command.finish(), Some(0));
    idle.step("ls db");
    assert_eq!(idle.finish(), Some(0));
    session.close();
    assert_eq!(w.sh(&sql("select * from t")), "[(1,)]\n");

    w.sh("mkdir d; mv db d");
    w.exec("rm -r d; mkdir d; cp saved d/db-wal").ok();
    assert_eq!(w.sh("ls d"), "db-wal\n");
}

#[test]
fn dropping_a_journal_is_judged_as_changing_its_database() {
    let w = World::new();
    with_a_row_in_the_journal(&w);
    w.deny("fs.write.irrev(db)");
    for command in ["rm db-wal", ": > db-wal", "mv db-wal elsewhere"] {
        w.exec(command).exits(77);
    }
    w.sh("chmod 0 db");
    w.exec("rm db-wal").exits(77);
    w.sh("chmod 644 db");
    assert_eq!(w.sh(&sql("select * from t")), "[(1,)]\n");
}

#[test]
fn an_undo_never_pairs_a_journal_with_another_version_of_its_database() {
    let w = World::new();
    with_a_row_in_the_journal(&w);
    w.exec("rm db-wal db-shm").ok();
    w.run(&["undo"]).ok();
    assert_eq!(w.sh(&sql("select * from t")), "[(1,)]\n");

    w.sh(&unclosed("insert into t values (2)"));
    w.exec("rm db-wal db-shm").ok();
    w.sh(&format!("{}; {}", sql("create table u(y)"), sql("insert into t values (9)")));
    w.run(&["undo"]).exits(1).says("db-wal belongs to db, which has changed since");
    w.run(&["undo", "--skip-edited"]).ok();
    assert_eq!(w.sh(&sql("select * from t")), "[(1,), (9,)]\n");

    w.exec(&format!("{}; {}", sql("create table v(z)"), unclosed("insert into v values (3)"))).ok();
    w.sh(&unclosed("insert into v values (4)"));
    w.run(&["undo", "--skip-edited"]).ok().says("db has a journal that has to stay");
    assert_eq!(w.sh(&sql("select * from v")), "[(3,), (4,)]\n");
}

#[test]
fn a_traced_process_runs_on_after_another_commands_commit() {
    let w = World::new();
    let mut session = w.session();
    let mut tracer = session.shell();
    tracer.step("strace -o /dev/null sh -c 'while :; do : > /tmp/tick; done' & :");
    for round in 0..5 {
        let mut command = session.shell();
        command.step(&format!("echo {round} > f"));
        assert_eq!(command.finish(), Some(0));
        tracer.step(
            "rm -f /tmp/tick; timeout 20 sh -c 'until [ -e /tmp/tick ]; do sleep 0.01; done'",
        );
    }
    tracer.step("kill $!");
    tracer.finish();
    session.close();
}
