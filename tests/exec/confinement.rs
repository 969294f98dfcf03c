use std::{fs::File, io::Seek, os::unix::net::UnixListener};

use crate::support::{Run, World, tree};

#[test]
fn the_home_folder_is_absent_until_granted_and_the_hint_names_the_grant() {
    let w = World::new();
    w.write(w.home.join("my notes/a.txt"), "private");
    w.write(w.home.join("my notes/b.txt"), "other");
    let read = "cat ~/'my notes'/a.txt";
    w.exec(&[], read).fails().omits("private").says("grant fs.read(~/my notes/a.txt)");
    w.exec(&[], "python3 -c 'import os; open(os.path.expanduser(\"~/my notes/a.txt\"))'")
        .fails()
        .says("grant fs.read(");
    w.granted(&["fs.read(~/my notes/a.txt)"], read).ok().says("private");
    w.granted(&["fs.read(~/my notes/a*)"], "cat ~/my*/*").ok().says("private").omits("other");
    w.granted(&["fs.read(~/my notes)"], "echo x > ~/'my notes'/a.txt")
        .fails()
        .says("grant fs.write.irrev(");
    assert_eq!(w.read(w.home.join("my notes/a.txt")), "private");
}

#[test]
fn no_hint_names_a_folder_above_the_workspace() {
    let w = World::new();
    for line in ["3 | // not found", "not found: ../", "cannot find `/`"] {
        let complain = format!("python3 -c 'exit(\"{line}\")'");
        w.exec(&[], &complain).fails().says(line).omits("grant");
    }
}

#[test]
fn writing_outside_the_workspace_fails_visibly() {
    let w = World::new();
    w.write("../beside", "x");
    for script in [
        "echo y > ../beside",
        "echo y > ../new",
        "echo y > ~/new",
        "mkdir /new",
        ": > /etc/new",
        "chmod 666 /dev/null",
    ] {
        w.exec(&[], script).fails();
    }
    w.exec(&[], "ln -s ../beside link; echo y > link").fails();
    assert_eq!(w.read("../beside"), "x");
    assert!(!w.exists("../new") && !w.home.join("new").exists());
    let private = format!("/tmp/{}-private", w.root.file_name().unwrap().display());
    w.exec(&[], &format!("echo y > {private}; cat {private}")).ok();
    assert!(!w.exists(private));
}

#[test]
fn granted_paths_outside_the_workspace_are_staged_like_the_rest() {
    let w = World::new();
    w.sh("mkdir ~/notes; echo old > ~/notes/a; echo old > ~/log.txt; echo hidden > ~/secret");
    let caps =
        ["fs.write.irrev(~/notes/**)", "fs.write.irrev(~/log.txt)", "fs.write.irrev(~/new/deep)"];
    let script =
        "cd; test ! -e secret; rm notes/a; echo new >> log.txt; mkdir -p new/deep; : > new/deep/f";
    w.granted(&caps, &format!("{script}; : > stray")).exits(77).says("stray");
    w.granted(&caps, "echo x > ~/secret").exits(125);
    w.granted(&caps, "ln -s ~/secret ~/notes/link").exits(77).says("protected");
    w.granted(&caps, script).ok();
    assert_eq!(
        w.sh("cd; ls . notes new/deep; cat log.txt secret"),
        ".:\nlog.txt\nnew\nnotes\nsecret\n\nnew/deep:\nf\n\nnotes:\nold\nnew\nhidden\n"
    );
    w.audit_passes();
    w.run(&["undo"]).ok();
    assert_eq!(w.sh("cd; ls; cat log.txt notes/a"), "log.txt\nnotes\nsecret\nold\nold\n");
}

#[test]
fn a_grant_for_one_file_in_tmp_leaves_the_rest_of_it_private() {
    let w = World::new();
    let file = format!("/tmp/{}.txt", w.root.file_name().unwrap().display());
    w.granted(
        &[&format!("fs.write.irrev({file})")],
        &format!("mktemp; echo out > {file}; : > inside"),
    )
    .ok();
    assert_eq!(w.read(&file), "out\n");
    std::fs::remove_file(file).unwrap();
    assert_eq!(w.of_type("irreversible.executed")[0]["effects"].as_array().unwrap().len(), 2);
}

#[test]
fn no_grant_shows_our_keys_and_no_folder_grant_shows_credentials() {
    let w = World::new();
    w.sh("mkdir ~/.ssh; echo made-up-key > ~/.ssh/id; echo made-up-login > ~/.netrc; echo plain > ~/plain");
    for cap in ["fs.read(~)", "fs.write.irrev(~)", "fs.read(/)", "fs.read(~/.*)"] {
        let run = w.granted(&[cap], "cat ~/plain ~/.config/skillrein/* ~/.local/state/skillrein/logs/* ~/.ssh/id ~/.netrc").fails();
        let run = run.omits("PRIVATE KEY").omits("prevHash");
        if !cap.contains('*') {
            run.says("plain\n").omits("made-up");
        }
    }
    w.granted(&["fs.read(~/.config/skillrein/operator_ed25519)"], "cat ~/.config/skillrein/*")
        .fails();
    w.granted(&["fs.read(~/.ssh/id)"], "cat ~/.ssh/id").ok().says("made-up-key");
}

#[test]
fn a_link_in_the_workspace_does_not_carry_a_grant_out_of_it() {
    let w = World::new();
    w.sh("mkdir ~/private; echo kept > ~/private/f; ln -s ~/private out");
    w.granted(&["fs.write.irrev(out/**)"], "cat out/f || echo x > out/f").fails().omits("kept");
    assert_eq!(w.read("out/f"), "kept\n");
}

#[test]
fn a_policy_can_hide_files_of_the_workspace() {
    let w = World::new();
    w.sh("mkdir -p app keys; echo made-up > app/.env; echo made-up > keys/k");
    w.policy(&[("deny", "fs.read(**/.env)"), ("ask", "fs.read(keys)")]);
    let before = tree(&w.ws);
    w.exec(&[], "mv app moved || rm -rf moved; cat app/.env moved/.env keys/k")
        .fails()
        .omits("made-up");
    assert_eq!(tree(&w.ws), before);
}

#[test]
fn credentials_in_the_environment_are_withheld_unless_named() {
    let w = World::new();
    let run = |options: &[&str], script| {
        let variables = [
            ("MY_API_KEY", "made-up"),
            ("DB", "postgres://u:made-up@db.test"),
            ("RUST_LOG", "debug"),
        ];
        Run::of(w.exec_command(options, script).envs(variables))
    };
    run(&[], "env; cat /proc/*/environ || :").ok().says("RUST_LOG=debug").omits("made-up");
    run(&[], ": ${MY_API_KEY?}").fails().says("--env MY_API_KEY");
    run(&["--env", "MY_API_KEY"], "env").ok().says("MY_API_KEY=made-up");
    w.policy(&[("allow", "spawn.proc(sh)")]);
    run(&["--profile", "enclaved"], "env").ok().omits("RUST_LOG");
}

#[test]
fn no_unix_socket_of_the_host_can_be_reached() {
    let w = World::new();
    w.sh("mkdir ~/shared");
    for path in
        [w.root.join("beside.sock"), w.ws.join("inside.sock"), w.home.join("shared/granted.sock")]
    {
        let server = UnixListener::bind(&path).unwrap();
        server.set_nonblocking(true).unwrap();
        let connect = format!(
            "python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{}\")'",
            path.display()
        );
        w.granted(&["fs.read(~/shared)"], &connect).fails();
        assert!(server.accept().is_err());
        w.sh(&connect);
    }
    let own = "import socket as s; a = s.socket(s.AF_UNIX); a.bind('own.sock'); a.listen(); s.socket(s.AF_UNIX).connect('own.sock')";
    w.exec(&[], &format!("python3 -c \"{own}\"")).ok();
    assert!(!w.exists("own.sock"));
}

#[test]
fn inherited_descriptors_do_not_lead_to_the_real_files() {
    let w = World::new();
    w.write("file", "line 1\nline 2\n");
    let before = tree(&w.ws);
    let bin = crate::support::bin();
    let exec = format!("{} exec --broker deny-all -- sh -c", bin.display());
    w.sh(&format!("! {exec} 'echo x >&7' 7>> file"));
    w.sh(&format!("! {exec} 'echo x > /proc/self/fd/0 || chmod 600 /proc/self/fd/0' < file"));
    w.sh(&format!("! {exec} 'echo x > /proc/self/fd/0/file' < ."));
    assert_eq!(tree(&w.ws), before);

    let mut input = File::open(w.ws.join("file")).unwrap();
    Run::of(w.exec_command(&[], "read a; echo $a").stdin(input.try_clone().unwrap()))
        .ok()
        .says("line 1");
    assert_eq!(input.stream_position().unwrap(), 7);
}

#[test]
fn the_command_has_no_power_over_the_sandbox() {
    let w = World::new();
    let run = w
        .exec(
            &[],
            "grep -E 'CapPrm|NoNewPrivs|Seccomp:' /proc/self/status; ls -d /proc/[0-9]* | wc -l",
        )
        .ok();
    assert!(
        run.stdout.starts_with("CapPrm:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\n"),
        "{run:?}"
    );
    assert!(run.stdout.lines().last().unwrap().parse::<u32>().unwrap() < 6);
    for script in ["readlink /proc/1/fd/3", "test -w /proc/sys/kernel/core_pattern"] {
        w.exec(&[], script).fails();
    }
    w.exec(&[], "cp /bin/true t; chmod 6755 t").ok();
    assert_eq!(w.sh("stat -c %a t"), "755\n");
    // `kill 0` ends the command's own group, and not the supervisor.
    w.exec(&[], ": > made; kill 0").exits(143);
    assert!(w.exists("made"));
}

#[test]
fn nothing_outlives_the_command() {
    let w = World::new();
    // Waiting for the output's end would hang if the loop survived.
    w.exec(
        &[],
        "setsid sh -c 'while :; do echo x >> growing; done' & until test -s growing; do :; done",
    )
    .ok();
    w.audit_passes();
}

#[test]
fn a_workspace_may_not_hold_the_home_folder_or_our_state() {
    let w = World::new();
    w.exec(&["--workspace", w.home.to_str().unwrap()], ":").exits(2).says("home folder");
    Run::of(w.exec_command(&[], ":").env("SKILLREIN_HOME", ".state"))
        .exits(2)
        .says("SKILLREIN_HOME");
    assert!(tree(&w.ws).is_empty());
}

#[test]
fn a_user_namespace_inside_has_no_mounts_and_no_sockets() {
    let w = World::new();
    let socket = |family: &str| format!("python3 -c 'from socket import *; socket({family})'");
    w.exec(&[], &format!("unshare -Upnf true; unshare -Un {}", socket("AF_UNIX"))).ok();
    for family in ["AF_INET", "AF_NETLINK, SOCK_RAW"] {
        w.exec(&[], &format!("unshare -U {}", socket(family))).ok();
        w.exec(&[], &format!("unshare -Un {}", socket(family))).fails().says("not supported");
    }
    w.exec(&[], "unshare -Um true").fails().says("propagation");
    w.exec(&[], "unshare -Ui true").fails();
}
