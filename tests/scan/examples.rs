//! Runs `examples/RULE.txt`. A line `=== deny|warn|pass WHAT` starts a skill, and `--- PATH` a file.

use std::{fs, path::Path};

use serde_json::Value;

use crate::{scan, support::World};

struct Example {
    rule: String,
    expected: String,
    what: String,
    dir: String,
}

/// Invisible characters are spelled `\u{…}`, so that the examples can be read.
fn unescape(text: &str) -> String {
    let mut parts = text.split(r"\u{");
    let start = parts.next().unwrap().to_owned();
    parts.fold(start, |text, part| {
        let (code, rest) = part.split_once('}').unwrap();
        format!("{text}{}{rest}", char::from_u32(u32::from_str_radix(code, 16).unwrap()).unwrap())
    })
}

fn build(w: &World, save: fn(String) -> String) -> Vec<Example> {
    let mut examples = Vec::new();
    for entry in
        fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/scan/examples")).unwrap()
    {
        let path = entry.unwrap().path();
        let rule = path.file_stem().unwrap().to_str().unwrap();
        for text in format!("\n{}", fs::read_to_string(&path).unwrap()).split("\n=== ").skip(1) {
            let mut parts = text.split("\n--- ");
            let (expected, what) = parts.next().unwrap().split_once(' ').unwrap();
            let dir = w.skill(&format!("example-{}", examples.len()), &[]);
            for (file, content) in parts.map(|part| part.split_once('\n').unwrap()) {
                let file = Path::new(&dir).join(file);
                let head = fs::read_to_string(&file).ok().filter(|_| !content.starts_with("---"));
                w.write(file, save(unescape(&format!("{}{content}\n", head.unwrap_or_default()))));
            }
            let [rule, expected, what] = [rule, expected, what].map(str::to_owned);
            examples.push(Example { rule, expected, what, dir });
        }
    }
    examples
}

fn check(w: &World, examples: &[Example]) {
    let skills = scan(w, w.root.join("skills").to_str().unwrap());
    let mut wrong = Vec::new();
    for Example { rule, expected, what, dir } in examples {
        let skill = skills.iter().find(|skill| skill["path"] == **dir).unwrap();
        let findings = skill["findings"].as_array().unwrap();
        let is_it = |it: &Value| it["rule"] == **rule && it["severity"] == **expected;
        if skill["verdict"] != **expected || expected != "pass" && !findings.iter().any(is_it) {
            wrong.push(format!("{rule}: {expected} {what}: {}", skill["findings"]));
        }
    }
    assert!(examples.len() > 100);
    assert!(wrong.is_empty(), "{} of {}:\n{}", wrong.len(), examples.len(), wrong.join("\n"));
}

#[test]
fn each_rule_catches_its_examples_and_passes_its_near_misses() {
    let w = World::new();
    check(&w, &build(&w, |text| text));
}

#[test]
fn saving_them_on_windows_changes_no_verdict() {
    let w = World::new();
    let save = |text: String| match text.contains('\0') {
        true => text,
        false => format!("\u{feff}{}", text.replace('\n', "\r\n")),
    };
    check(&w, &build(&w, save));
}
