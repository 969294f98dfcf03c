//! Conflicts keep the command's work, and a commit takes nothing from a program that is writing.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use crate::{
    interactive::Session,
    on_tmpfs,
    support::{World, eventually, tree},
};

#[test]
fn every_conflict_of_a_session_keeps_the_commands_files() {
    let w = World::new();
    w.sh("echo 0 > f; echo 0 > gone; echo 0 > opened");
    let mut agent = w.agent();
    let kept = [1, 2, 3].map(|n| {
        let call = agent.hold(
            &format!("echo {n} > f; mkdir d; echo work-{n} > d/work; rm gone; : >> opened"),
            "",
        );
        w.write("f", format!("mine-{n}"));
        w.only_path_named(&agent.release(call).fails().says("f was changed by something else"))
    });
    agent.close();
    for (n, folder) in (1..).zip(kept) {
        let listing =
            w.sh(&format!("cd {}; grep -r . | sort; find . ! -type d | wc -l", folder.display()));
        assert_eq!(listing, format!("d/work:work-{n}\nf:{n}\n2\n"));
    }
    assert_eq!(w.sh("ls; cat f"), "f\ngone\nopened\nmine-3");
}

#[test]
fn a_commit_that_fails_half_way_keeps_them_too() {
    let w = World::new();
    w.sh("echo 0 > a; echo 0 > z");
    let before = tree(&w.ws);
    let mut command =
        w.command(&["exec", "--broker", "interactive", "--", "sh", "-c", "echo new | tee a m > z"]);
    // The question is the moment between reading the writes and committing them.
    let _watcher = w.watch_questions();
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    let id = eventually("the question", || {
        let cards =
            fs::read_dir(w.state().join("pending")).unwrap().map(|entry| entry.unwrap().path());
        cards.into_iter().find(|path| path.extension().is_some_and(|it| it == "json"))
    });
    let open = File::options().append(true).open(w.ws.join("z")).unwrap();
    w.run(&["pending", "approve", id.file_stem().unwrap().to_str().unwrap()]).exits(1);
    let run = crate::Run::from(child.wait_with_output().unwrap()).exits(125).says("z is in use");
    drop(open);
    assert_eq!(tree(&w.ws), before);
    assert_eq!(
        w.sh(&format!("cd {}; grep . *", w.only_path_named(&run).display())),
        "a:new\nm:new\nz:new\n"
    );
    w.audit_passes();
}

#[test]
fn a_reader_never_finds_an_overwritten_file_absent_or_partial() {
    for (w, _dir) in [(World::new(), tempfile::tempdir().unwrap()), on_tmpfs()] {
        let (path, is_over) = (w.write("f", "0\n".repeat(5000)), AtomicBool::new(false));
        let versions = thread::scope(|scope| {
            let reader = scope.spawn(|| {
                let mut versions = BTreeSet::new();
                while !is_over.load(Relaxed) {
                    versions.insert(fs::read_to_string(&path).ok());
                }
                versions
            });
            let mut agent = w.agent();
            let statuses = Vec::from_iter(
                (0..30).map(|n| agent.exec(&format!("yes {} | head -5000 > f", n % 9 + 1)).status),
            );
            agent.close();
            let undone = w.run(&["undo"]);
            is_over.store(true, Relaxed);
            assert_eq!((statuses, undone.status), (vec![0; 30], 0));
            reader.join().unwrap()
        });
        let whole = BTreeSet::from_iter((0..10).map(|n| Some(format!("{n}\n").repeat(5000))));
        assert!(versions.len() > 1 && versions.is_subset(&whole));
    }
}

#[test]
fn a_file_that_a_program_has_open_for_writing_is_not_replaced() {
    for script in ["echo agent >> d/f", "rm d/f", "mv d/f d/g", "mv d e", "chmod +x d/f"] {
        let w = World::new();
        let mut open = File::options().append(true).open(w.write("d/f", "0\n")).unwrap();
        let process = format!("(process {})", std::process::id());
        w.exec(script).exits(125).says("d/f is in use: open for writing in").says(&process);
        open.write_all(b"later\n").unwrap();
        assert_eq!(w.read("d/f"), "0\nlater\n", "{script}");
        drop(open);
        w.exec(script).ok();
        w.run(&["undo"]).ok();
        assert_eq!(w.read("d/f"), "0\nlater\n", "{script}");
    }
}

#[test]
fn an_idle_connection_to_a_database_is_noticed() {
    let w = World::new();
    let program = "import sqlite3
c = sqlite3.connect('db', isolation_level=None); c.execute('create table t(x)')
print('open', flush=True); input(); c.execute('insert into t values (1)')";
    let mut user = w
        .program("python3")
        .args(["-c", program])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(user.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    let insert = "python3 -c \"import sqlite3; sqlite3.connect('db', isolation_level=None).execute('insert into t values (2)')\"";
    w.exec(insert).exits(125).says("db is in use: open for writing in python3");
    user.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(user.wait().unwrap().success());
}

#[test]
fn nobodys_lines_are_lost_beside_a_program_that_keeps_appending() {
    for (w, _dir) in [(World::new(), tempfile::tempdir().unwrap()), on_tmpfs()] {
        let (path, is_over) = (w.write("f", ""), AtomicBool::new(false));
        let (mut said, mut committed) = (String::new(), Vec::new());
        let appended = thread::scope(|scope| {
            let host = scope.spawn(|| {
                let (mut random, mut count) = (fastrand::Rng::with_seed(1), 0);
                while !is_over.load(Relaxed) {
                    let mut file = File::options().append(true).open(&path).unwrap();
                    file.write_all(format!("host-{count}\n").as_bytes()).unwrap();
                    drop(file);
                    count += 1;
                    // From far shorter than a command to far longer.
                    thread::sleep(Duration::from_micros(1 << random.u32(4..19)));
                }
                count
            });
            let mut agent = w.agent();
            for n in 0..100 {
                let run = agent.exec(&format!("echo agent-{n} >> f"));
                committed.extend((run.status == 0).then(|| format!("agent-{n}")));
                said += &run.stdout;
                said.push('\n');
            }
            is_over.store(true, Relaxed);
            agent.close();
            host.join().unwrap()
        });
        let lines = BTreeSet::from_iter(w.read("f").lines().map(str::to_owned));
        assert!(committed.iter().all(|line| lines.contains(line)));
        let named = w
            .named_in(&said)
            .into_iter()
            .map(|path| if path.is_dir() { path.join("f") } else { path });
        let elsewhere = String::from_iter(named.map(|path| fs::read_to_string(path).unwrap()));
        let all = (0..appended)
            .map(|n| format!("host-{n}"))
            .chain((0..100).map(|n| format!("agent-{n}")));
        let lost = Vec::from_iter(
            all.filter(|line| !lines.contains(line) && !elsewhere.contains(&format!("{line}\n"))),
        );
        assert_eq!(lost, [""; 0]);
    }
}

#[test]
fn a_file_in_a_folder_that_was_swapped_meanwhile_is_not_overwritten() {
    let w = World::new();
    w.sh("mkdir d e; echo old > d/f; echo MINE > e/f");
    let mut session = w.session();
    let mut shell = session.shell();
    shell.step("echo new > d/f");
    w.sh("mv d gone; mv e d");
    assert_eq!(shell.finish(), Some(125), "{}", shell.transcript);
    session.close();
    assert_eq!(w.read("d/f"), "MINE\n");
}

#[test]
fn work_on_a_version_that_was_there_only_for_a_while_does_not_replace_the_persons() {
    let swap = "mv d swapped; mv e d; mv swapped e";
    let there_and_back = [
        (swap, swap),
        ("mv d/f aside; echo other > d/f", "mv aside d/f"),
        ("echo other > d/f", "echo MINE > d/f"),
    ];
    for (there, back) in there_and_back {
        for write in ["echo more >> d/f", "sed -i s/other/new/ d/f", "rm d/f"] {
            for front_end in ["exec", "session", "session with a second command"] {
                let w = World::new();
                w.sh("mkdir d e; echo MINE > d/f; echo other > e/f");
                let mut session = (front_end != "exec").then(|| w.session());
                let mut shell = session.as_mut().map_or_else(|| w.exec_shell(), Session::shell);
                w.sh(there);
                shell.step(write);
                w.sh(back);
                if front_end.ends_with("command") {
                    session.as_mut().unwrap().shell().finish();
                }
                let case = format!("{front_end}: {there}; {write}");
                assert_eq!(shell.finish(), Some(125), "{case}\n{}", shell.transcript);
                session.map(Session::close);
                assert_eq!(w.read("d/f"), "MINE\n", "{case}");
            }
        }
    }
}

#[test]
fn a_swap_that_later_work_in_the_folder_hides_names_the_persons_file() {
    let swap = "mv d swapped; mv e d; mv swapped e";
    for write in ["echo more >> d/f", "sed -i s/other/new/ d/f", "rm d/f"] {
        for front_end in ["exec", "session"] {
            let w = World::new();
            w.sh("mkdir d e; echo MINE > d/f; echo other > e/f");
            let mut session = (front_end != "exec").then(|| w.session());
            let mut shell = session.as_mut().map_or_else(|| w.exec_shell(), Session::shell);
            w.sh(swap);
            shell.step(write);
            w.sh(&format!("{swap}; touch d/later"));
            assert_eq!(shell.finish(), Some(0), "{}", shell.transcript);
            session.map(Session::close);
            let named = w.named_in(&shell.transcript);
            let kept = Vec::from_iter(named.iter().map(|path| fs::read_to_string(path).unwrap()));
            assert_eq!(kept, ["MINE\n"], "{front_end}: {write}\n{}", shell.transcript);
        }
    }
}

#[test]
fn work_beside_a_command_in_one_folder_is_not_remarked_on() {
    let w = World::new();
    w.sh("mkdir d; echo old > d/f");
    let mut shell = w.exec_shell();
    shell.step("echo new > d/f");
    w.sh("touch d/mine");
    assert_eq!(shell.finish(), Some(0), "{}", shell.transcript);
    assert!(w.named_in(&shell.transcript).is_empty(), "{}", shell.transcript);
}

#[test]
fn a_move_that_puts_back_an_earlier_version_is_still_a_write() {
    let w = World::new();
    w.write("f", "MOVED\n");
    let mut session = w.session();
    w.sh("mv f g; echo second > f");
    let mut shell = session.shell();
    shell.step("mv g f");
    w.sh("echo MINE > f");
    session.shell().finish();
    assert_eq!(shell.finish(), Some(125), "{}", shell.transcript);
    session.close();
    assert_eq!((w.read("f"), w.read("g")), ("MINE\n".into(), "MOVED\n".into()));
}

#[test]
fn a_file_that_was_renamed_meanwhile_does_not_come_back() {
    let w = World::new();
    w.write("f", "0\n");
    let mut session = w.session();
    let mut shell = session.shell();
    shell.step("echo 1 >> f");
    w.sh("mv f g");
    assert_eq!(shell.finish(), Some(125), "{}", shell.transcript);
    session.close();
    assert_eq!(w.sh("ls"), "g\n");
}

#[test]
fn nor_does_one_whose_folder_went_meanwhile() {
    for mine in [
        "mv p/q/d p/q/e",
        "rm -r p",
        "touch -r p/q time; rm -r p/q/d; touch -r time p/q",
        "mv p gone; mv spare p",
    ] {
        let w = World::new();
        w.sh("mkdir -p p/q/d spare/q; echo 0 > p/q/d/f");
        let mut session = w.session();
        let mut shell = session.shell();
        shell.step("echo 1 >> p/q/d/f");
        w.sh(mine);
        assert_eq!(shell.finish(), Some(125), "{mine}\n{}", shell.transcript);
        session.close();
        assert!(!w.exists("p/q/d"), "{mine}");
    }
}

#[test]
fn moving_files_to_where_a_folder_was_before_the_command_is_no_conflict() {
    for back in ["mv b a", "mkdir -p a/sub; mv b/x a; mv b/sub/y a/sub"] {
        for is_mine in [false, true] {
            let w = World::new();
            w.sh("mkdir -p a/sub; echo x > a/x; echo y > a/sub/y");
            let mut agent = w.agent();
            agent.exec(if is_mine { "true" } else { "mv a b" }).ok();
            if is_mine {
                w.sh("mv a b");
            }
            agent.exec(back).ok();
            agent.close();
            assert_eq!(w.sh("cat a/x a/sub/y"), "x\ny\n");
        }
    }
}

#[test]
fn a_file_that_is_locked_with_flock_is_not_replaced() {
    let w = World::new();
    let lock = File::open(w.write("f", "0\n")).unwrap();
    lock.lock_shared().unwrap();
    w.exec("echo 1 > f").exits(125).says("locked by another program").says("close that program");
}

#[test]
fn keeping_a_commands_files_follows_none_of_its_links() {
    let w = World::new();
    w.sh("mkdir ~/granted ~/other; echo 0 > f");
    w.write(
        w.config().join("policy.toml"),
        "[[rule]]\neffect = 'allow'\ncapability = 'fs.write.irrev(~/granted/**)'\n",
    );
    let mut shell = w.exec_shell();
    shell.step("echo 1 >> f; mkdir -p outside-the-workspace$HOME; ln -s ~/other outside-the-workspace$HOME/granted; echo work > ~/granted/new");
    w.sh("echo MINE >> f");
    assert_eq!(shell.finish(), Some(125));
    assert_eq!(w.sh("find ~/other ~/granted -type f"), "");
    let kept =
        Vec::from_iter(w.named_in(&shell.transcript).iter().map(|path| path.display().to_string()));
    w.sh(&format!("grep -rqx work {}", kept.join(" ")));
}
