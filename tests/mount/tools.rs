//! Ordinary tools on the mount miss no file.

use std::{
    io::{Read, Write},
    path::PathBuf,
    process::Stdio,
};

use crate::{
    rig::{Mount, chmod, eventually},
    support::{Run, World},
};

/// The example skill, one with awkward names, and whatever `TEST_REAL_SKILLS` holds.
fn fill(w: &World) {
    let example = [
        ("SKILL.md", include_str!("../../examples/tidy-notes/SKILL.md")),
        ("scripts/index.sh", include_str!("../../examples/tidy-notes/scripts/index.sh")),
    ];
    w.skill("tidy-notes", &example);
    let dir = w.skill(
        "awkward",
        &[
            ("scripts/main.py", "#!/usr/bin/env python3\nimport helper\nprint(helper.WORD)\n"),
            ("scripts/helper.py", "WORD = 'imported'\n"),
            ("a/b/c/d/e/nested/SKILL.md", "# Nested"),
            ("with space/ünï\ncode.txt", "crlf\r\n"),
            ("empty.txt", ""),
            ("large.txt", &"0123456789\n".repeat(150_001)),
        ],
    );
    (0..700).for_each(|n| w.put(&format!("awkward/many/a-file-with-a-long-name-{n}.txt"), "x"));
    chmod(PathBuf::from(&dir).join("scripts/main.py"), 0o755);
    w.sh(&format!("cd {dir}; ln -s scripts/helper.py link; ln -s ../a scripts/up; cp /bin/echo echo; echo x >\"$(printf 'caf\\351')\""));
    if let Ok(real) = std::env::var("TEST_REAL_SKILLS") {
        w.sh(&format!("cp -r '{real}'/. ../skills"));
    }
}

fn exercise(w: &World, m: &Mount<'_>) {
    let (source, out) = (w.source().display().to_string(), w.ws.display().to_string());
    m.sh(&format!(
        r#"
        same() {{ diff -r --no-dereference -x skill-discover {source} "$1"; }}
        facts() {{ find . -mindepth 1 -name skill-discover -prune -o -printf '%p %y %m %s %T@ %l\n' | sort; }}
        same .
        facts >{out}/mounted; (cd {source}; facts) | cmp - {out}/mounted
        test -z "$(find . -printf '%i\n' | sort | uniq -d)"
        cp -r . {out}/cp; same {out}/cp
        cp -a . {out}/cp-a; same {out}/cp-a
        mkdir {out}/tar; tar -cf {out}/all.tar .; tar -C {out}/tar -xf {out}/all.tar; same {out}/tar
        rsync -aH ./ {out}/rsync; same {out}/rsync
        export GIT_DIR={out}/git GIT_WORK_TREE=.
        git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm all
        test -z "$(git status --porcelain)"
        test "$(git ls-files -z | tr -dc '\0' | wc -c)" = "$(find . ! -type d -printf x | wc -c)"
        awkward/scripts/main.py; awkward/echo ran
        test ! -e {source}/awkward/scripts/__pycache__
        "#
    ))
    .ok()
    .says("imported\nran\n");
}

#[test]
fn tools_read_everything_that_the_ledger_approved() {
    let w = World::new();
    fill(&w);
    w.run(&["approve", w.source().to_str().unwrap(), "--yes"]).ok();
    exercise(&w, &w.mount(&[]));
}

#[test]
fn tools_read_everything_on_a_read_only_mount() {
    let w = World::new();
    fill(&w);
    exercise(&w, &w.mount_scripted(&["--read-only"]));
}

#[test]
fn tools_write_through_the_mount() {
    let w = World::new();
    w.skill("s", &[("old/gone.txt", "x"), ("a.txt", "one\n")]);
    w.sh("mkdir -p new/sub/deep; echo '# New' >new/SKILL.md; echo b >new/sub/deep/b; ln -s deep/b new/sub/link");
    let m = w.mount_scripted(&[]);
    let out = w.ws.display();
    m.sh(&format!(
        r#"
        cd s
        export GIT_DIR={out}/git GIT_WORK_TREE=.
        git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm all
        sed -i s/one/two/ a.txt; cp a.txt copy.txt; sed -i s/two/three/ copy.txt; cat copy.txt
        rsync -a --delete {out}/new/ ./; diff -r {out}/new .
        git reset -q --hard; git clean -qfd; test -z "$(git status --porcelain)"; cat a.txt
        rm -r ./*; tar -C {out}/new -c . | tar -x; diff -r {out}/new .
        "#
    ))
    .ok()
    .says("three\none\n");
    w.sh("diff -r new ../skills/s");
    m.sh("rm -r s").ok();
    eventually("it is gone", || m.names().is_empty() && !w.exists(w.source().join("s")));
}

#[test]
fn no_skill_is_dropped() {
    let w = World::new();
    (0..1100).for_each(|n| drop(w.skill(&format!("skill-{n}"), &[])));
    let m = w.mount_scripted(&[]);
    assert_eq!(m.names().len(), 1100);
    m.sh("cat skill-[0-9]*/SKILL.md | grep -c ^name:; grep -c '^| skill-' skill-discover/SKILL.md")
        .says("1100\n1100\n");
}

/// As when another machine writes to NFS, a write behind a FUSE mount raises no event on it.
#[test]
fn a_secret_file_that_comes_with_no_event_does_not_leave_a_running_command() {
    let w = World::new();
    let (project, skill) = (w.approved("project", &[]), w.approved("reader", &[]));
    let m = w.mount_scripted(&[]);
    let workspace = m.skills.join("project");
    let options = ["--workspace", workspace.to_str().unwrap(), "--skill", &skill];
    let script = format!("echo held; read _; cat {workspace:?}/.env; sleep 5");
    let mut command = w.command(&[&["exec"], &options[..], &["--", "sh", "-c", &script]].concat());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut held = command.spawn().unwrap();
    let started = held.stdout.as_mut().unwrap().read_exact(&mut [0; 5]);
    assert!(started.is_ok(), "{:?}", held.wait_with_output());
    w.write(PathBuf::from(project).join(".env"), "STRIPE=LiveValue7731\n");
    eventually("the file", || workspace.join(".env").exists());
    held.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    Run::from(held.wait_with_output().unwrap()).exits(77).says("fs.read(.env)").omits("LiveValue");
}
