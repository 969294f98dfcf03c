use std::fs;

use crate::support::World;

fn digest(w: &World, dir: &str) -> String {
    w.run(&["digest", dir]).ok().stdout.trim().to_owned()
}

/// The vector and the recipe in the help.
#[test]
fn the_published_vector_holds_and_ordinary_tools_reproduce_it() {
    let w = World::new();
    let page = w.run(&["help", "digest"]).ok().stdout;
    let block =
        |marker: &str| page.split("\n\n").find(|it| it.contains(marker)).unwrap().to_owned();
    w.sh(&block("mkdir -p vector"));
    let ours = digest(&w, "vector");
    assert!(page.contains(&ours), "{ours}");
    let theirs = w.sh(&format!("cd vector\n{}", block("| sha256sum")));
    assert_eq!(ours, format!("sha256:{}", &theirs[..64]));
}

#[test]
fn every_covered_change_moves_the_digest() {
    let w = World::new();
    let dir = w.skill("s", &[("a/run.sh", "x")]);
    let mut seen = vec![digest(&w, &dir)];
    for change in [
        "printf y > a/run.sh",
        "chmod +x a/run.sh",
        "mv a/run.sh a/go.sh",
        ": > empty",
        "ln -s a/go.sh link",
        "ln -sfn empty link",
        "rm link; printf empty > link",
        "mkdir a/.git; : > a/.git/config",
        "mkdir a/.skill-meta; : > a/.skill-meta/x",
    ] {
        w.sh(&format!("cd {dir}; {change}"));
        let now = digest(&w, &dir);
        assert!(!seen.contains(&now), "{change}");
        seen.push(now);
    }
}

#[test]
fn litter_times_and_the_folders_name_do_not() {
    let w = World::new();
    let dir = w.skill("s", &[("a/run.py", "x")]);
    let before = digest(&w, &dir);
    for path in [".git/HEAD", ".skill-meta/x", "a/__pycache__/run.pyc", "a/.DS_Store"] {
        w.write(format!("{dir}/{path}"), "x");
    }
    w.sh(&format!("touch -d 2001-01-01 {dir}/a/run.py; chmod 600 {dir}/SKILL.md; mv {dir} moved"));
    assert_eq!(digest(&w, "moved"), before);
}

#[test]
fn limits_and_odd_folders_are_refused_by_name() {
    let w = World::new();
    w.run(&["digest", "absent"]).exits(2).says("absent");
    w.run(&["digest", "."]).exits(2).says("has no SKILL.md");

    let deep = w.skill("deep", &[(&format!("{}f", "d/".repeat(64)), "")]);
    w.run(&["digest", &deep]).exits(2).says("64 levels");
    w.run(&["digest", &w.skill("deepest", &[(&format!("{}f", "d/".repeat(63)), "")])]).ok();

    let long = w.skill("long", &[("SKILL.md", &"x".repeat((4 << 20) + 1))]);
    w.run(&["digest", &long]).exits(2).says("4 MiB");

    let fifo = w.skill("fifo", &[]);
    w.sh(&format!("mkfifo {fifo}/pipe"));
    w.run(&["digest", &fifo]).exits(2).says("pipe is a FIFO");

    let many = w.skill("many", &[("0", ""), ("1", "")]);
    for n in 2..100_000 {
        fs::hard_link(format!("{many}/{}", n % 2), format!("{many}/{n}")).unwrap();
    }
    w.run(&["digest", &many]).exits(2).says("100,000 files");
}
