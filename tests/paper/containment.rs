//! The checker of containment against Z3 and the gate's own matcher, and its use in every day.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use fastrand::Rng;
use skillrein_core::{
    gate::{Breach, Obligation, Places, newly_allowed},
    model::Capability,
};

use crate::support::{Run, World};

/// Z3's answer to each check of the script.
pub fn z3(script: &Path) -> Vec<String> {
    let z3 = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tools/z3/bin/z3");
    assert!(z3.exists(), "run scripts/install-test-tools");
    Run::of(Command::new(z3).arg(script)).ok().stdout.lines().map(str::to_owned).collect()
}

fn pick<'a>(rng: &mut Rng, words: &'a str) -> &'a str {
    rng.choice(Vec::from_iter(words.split(' '))).unwrap()
}

/// The parts of a capability's text, each with what else could stand there.
fn parts(rng: &mut Rng) -> Vec<&'static str> {
    const NAMES: &str = "/a /b /ab /é /* /* /** /** /a* /*b /*.md /a.md /*a* /a*b";
    let (head, most): (&[&str], _) = match rng.usize(..10) {
        0..5 => (&["fs.read( fs.write.rev( fs.write.irrev( fs.write.irrev(", ". . . ~ .."], 4),
        5..7 => {
            (&["net.egress(", "GET_ HEAD_ POST_ *_", "a.test *.test *.a.test *", ":443 :80 :8 "], 3)
        }
        7 => {
            (&["net.egress(", "a.test b.a.test *.test *.a.test * 10.0.0.1 8.8.8.8", ":443 :8 "], 0)
        }
        _ => (&["spawn.proc(", "a * a* /", "b * / ", "a *b * "], 0),
    };
    head.iter().copied().chain(std::iter::repeat_n(NAMES, rng.usize(..=most))).collect()
}

/// One capability, and up to three that are like it.
fn pair(rng: &mut Rng) -> (Capability, Vec<Capability>) {
    let parts = parts(rng);
    let own = Vec::from_iter(parts.iter().map(|choices| pick(rng, choices)));
    let parse = |words: &[&str]| (words.concat().replace('_', " ") + ")").parse().unwrap();
    let like = |rng: &mut Rng| loop {
        let mut words = own.clone();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..words.len());
            words[at] = pick(rng, parts[at]);
        }
        if parts.last().unwrap().starts_with("/a ") {
            match rng.usize(..4) {
                0 => drop(words.pop()),
                1 => words.push(pick(rng, "/** /* /a")),
                _ => {}
            }
        }
        if words != own {
            break parse(&words);
        }
    };
    (parse(&own), (0..rng.usize(1..4)).map(|_| like(rng)).collect())
}

/// `TEST_PAIRS` sets how many.
#[test]
fn z3_agrees_on_random_pairs_and_the_matcher_confirms_each_counterexample() {
    let pairs = std::env::var("TEST_PAIRS").map_or(300, |text| text.parse().unwrap());
    let places = Places::new("/h/w".into(), "/h".into(), Box::leak(Box::default()));
    let obligations = Vec::from_iter((0..pairs).map(|seed| {
        let (inner, outer) = pair(&mut Rng::with_seed(seed));
        let outer = outer.into_iter().map(|it| places.matcher(it)).collect();
        Obligation { claim: "a pair", inner: vec![places.matcher(inner)], outer }
    }));
    let (dir, mut contained) = (tempfile::tempdir().unwrap(), 0);
    for some in obligations.chunks(100) {
        fs::write(dir.path().join("pairs.smt2"), Obligation::smt(some)).unwrap();
        let answers = z3(&dir.path().join("pairs.smt2"));
        assert_eq!(answers.len(), some.len());
        for (it, answer) in some.iter().zip(answers) {
            let is_inside = |call| it.outer.iter().any(|outer| outer.allows(call));
            let (checked, example) = (it.check(), it.inner[0].example().unwrap());
            match &checked {
                Ok(()) => assert!(answer == "unsat" && is_inside(&example), "{answer}: {it:?}"),
                Err(Breach::Counterexample(call)) => {
                    assert_eq!(answer, "sat", "{call}: {it:?}");
                    assert!(it.inner[0].allows(call) && !is_inside(call), "{call}: {it:?}");
                }
                Err(undecided) => panic!("{undecided:?}: {it:?}"),
            }
            contained += u64::from(checked.is_ok());
        }
    }
    println!("{contained} of {pairs} are contained");
    assert!((pairs / 4..pairs * 3 / 4).contains(&contained), "{contained} of {pairs}");
}

fn wider(old: &[&str], new: &str) -> Option<String> {
    let set = |texts: &[&str]| BTreeSet::from_iter(texts.iter().map(|it| it.parse().unwrap()));
    newly_allowed(&set(old), &set(&[new])).pop()
}

#[test]
fn what_is_newly_allowed_has_an_example() {
    for (old, new, example) in [
        (&["fs.write.irrev(out)"][..], "fs.read(out/**/*.md)", None),
        (&["fs.read(a/*.md)", "fs.read(a/*/**/*.md)"], "fs.read(a/**/*.md)", None),
        (&["fs.read(*.md)"], "fs.read(**/*.md)", Some("fs.read(./example/example.md)")),
        (&["fs.read(.)"], "fs.read(../a)", Some("fs.read(../a)")),
        (&["fs.read(/*/*/a)"], "fs.read(~/a)", Some("fs.read(~/a)")),
        (&["fs.write.rev(a)"], "fs.write.irrev(a)", Some("fs.write.irrev(./a)")),
        (&["net.egress(a.test)"], "net.egress(GET a.test/v1/**)", None),
        (
            &["net.egress(GET a.test)"],
            "net.egress(* a.test/v)",
            Some("net.egress(POST a.test:443/v)"),
        ),
        (&["pay(USD, 5)"], "pay(USD, 4)", None),
        (&["pay(USD, 5)"], "pay(USD, 5.5)", Some("pay(USD, 5.5)")),
        // No wildcard covers these.
        (&["net.egress(*)"], "net.egress(10.0.0.1:80)", Some("net.egress(10.0.0.1:80)")),
        (&["fs.read(**)"], "fs.read(.env)", Some("fs.read(./.env)")),
        (
            &["fs.write.irrev(**)"],
            "fs.write.irrev(node_modules)",
            Some("fs.write.irrev(./node_modules)"),
        ),
        (&["tool.invoke(*)"], "tool.invoke(secret:KEY)", Some("tool.invoke(secret:KEY)")),
    ] {
        assert_eq!(wider(old, new).as_deref(), example, "{old:?} to {new}");
    }
}

#[test]
fn a_pair_that_is_made_to_explode_meets_the_limit() {
    let old = format!("fs.read(**/a{}/b)", "/*".repeat(40));
    let new = format!("fs.read({}b)", "**/a/".repeat(41));
    let example = wider(&[&old, "fs.read(**/b)"], &new).unwrap();
    assert!(example.contains("cannot be compared within the limit"), "{example}");
}

#[test]
fn an_update_says_whether_it_asks_for_more() {
    let w = World::new();
    let skill = w.skill("s", &[]);
    w.run(&["add", &skill, "--yes", "--cap", "fs.write.irrev(out/**)"]).ok();
    let update = |text: &str, cap: &str| {
        w.write(format!("{skill}/a.txt"), text);
        w.run(&["update", "s", "--yes", "--cap", cap]).ok()
    };
    update("1", "fs.write.irrev(out/*.md)").says("asks for nothing new");
    update("2", "fs.write.irrev(out/*.m*)")
        .says("for example, fs.write.irrev(./out/example.mexample)")
        .omits("nothing new");
}

#[test]
fn explain_names_what_decides_and_the_gate_agrees() {
    let w = World::new();
    let skill = w.approved(&["fs.write.irrev(out/**)"]);
    let rule = |effect, path| {
        format!("[[rule]]\neffect = '{effect}'\ncapability = 'fs.write.irrev({path})'\n")
    };
    w.configure(
        "policy.toml",
        &[rule("deny", "out/no"), rule("ask", "out/ask"), rule("allow", "tmp")].concat(),
    );
    for (path, answer) in [
        ("out/a", "allow fs.write.irrev(./out/a): s is granted fs.write.irrev(out/**)"),
        ("tmp/a", "allow fs.write.irrev(./tmp/a): the policy allows fs.write.irrev(tmp)"),
        ("out/no", "deny fs.write.irrev(./out/no): the policy denies fs.write.irrev(out/no)"),
        ("out/ask", "ask fs.write.irrev(./out/ask): the policy asks about fs.write.irrev(out/ask)"),
        ("out/.envrc", "ask fs.write.irrev(./out/.envrc): no wildcard covers it"),
        ("src/a", "ask fs.write.irrev(./src/a): no grant or rule"),
    ] {
        w.write(path, "old");
        w.run(&["explain", &format!("fs.write.irrev({path})"), "--skill", &skill])
            .ok()
            .says(answer);
        let status = if answer.starts_with("allow") { 0 } else { 77 };
        w.run(&["exec", "--skill", &skill, "--", "rm", path]).exits(status);
    }
    w.run(&["explain", "fs.write(a)"]).exits(2).says("fs.write.irrev");
}
