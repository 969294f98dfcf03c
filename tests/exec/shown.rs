//! Over random transactions: all that is lost or changed appears in the question.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
};

use fastrand::Rng;

use crate::{
    model::{DRIVER, path, statement},
    questions::ended,
    support::{Run, World, tree},
};

/// In Python. Most differ only in what is easy to miss.
const TEXTS: [&str; 11] = [
    r"a\tb\n",
    r"a    b\n",
    r"a\tb\r\n",
    r"a\tb \n",
    r"a\tb",
    r"a\rb\n",
    r"a b\n",
    r"a\xa0b\n",
    r"a\tb\nsame\nc\n",
    r"\0a",
    r"\0b",
];

#[derive(Debug, PartialEq)]
enum Node {
    File(String),
    Folder,
    Link(String),
}

type Nodes = BTreeMap<String, (Node, u32)>;

fn nodes(w: &World) -> Nodes {
    let read = |name: std::path::PathBuf| {
        let path = w.ws.join(&name);
        let meta = path.symlink_metadata().unwrap();
        let node = match fs::read_link(&path) {
            Ok(target) => Node::Link(target.display().to_string()),
            Err(_) if meta.is_dir() => Node::Folder,
            Err(_) => Node::File(w.read(&name)),
        };
        (name.display().to_string(), (node, meta.mode() & 0o7777))
    };
    tree(&w.ws).into_keys().map(read).collect()
}

/// So many statements in each of many folders, since one transaction costs less than many.
fn statements(random: &mut Rng, each: usize) -> Vec<String> {
    let mut all = vec!["os.umask(0o22); top = os.getcwd()".to_owned()];
    for folder in 0..40 {
        all.push(format!(
            "os.chdir(top); os.makedirs('{folder}', exist_ok=True); os.chdir('{folder}')"
        ));
        all.extend((0..each).map(|_| {
            let (p, q, text) = (path(random), path(random), random.choice(TEXTS).unwrap());
            match random.u8(..10) {
                0..=3 => format!("write('{p}', 'w', '{text}')"),
                4 => format!("os.remove('{p}'); os.symlink('{q}', '{p}')"),
                5 if p != q => format!("os.rename('{p}', '{q}'); os.chmod('{q}', 0o775)"),
                _ => statement(random),
            }
        }));
    }
    all
}

/// The old and the new text, as far as a reader can work them out from a diff of a short file.
fn read_diff(lines: &[&str]) -> [String; 2] {
    let (mut texts, mut last) = ([String::new(), String::new()], 0..0);
    for line in lines.iter().filter(|line| !line.starts_with("@@")) {
        let (sign, text) = line.split_at(1);
        if sign == "\\" {
            texts[last.clone()].iter_mut().for_each(|text| _ = text.pop());
            continue;
        }
        assert!(sign == " " || text == text.trim_end(), "{line:?} ends in what cannot be seen");
        let marks = [("→   ", "\t"), ("·", " "), (r"\r", "\r"), (r"\u{a0}", "\u{a0}")];
        let text = marks.iter().fold(text.to_owned(), |text, (mark, c)| text.replace(mark, c));
        last = match sign {
            "-" => 0..1,
            "+" => 1..2,
            _ => 0..2,
        };
        texts[last.clone()].iter_mut().for_each(|all| *all += &format!("{text}\n"));
    }
    texts
}

/// What the diff of `old` and `new` must read as. A line that both have is shown without marks.
fn expected_texts(old: &str, new: &str) -> [String; 2] {
    let shared =
        |line: &str| [old, new].iter().all(|it| it.split_inclusive('\n').any(|l| l == line));
    let shown = |line: &str| match shared(line) {
        true => line.replace('\t', "    ").replace("\r\n", "\n"),
        false => line.to_owned(),
    };
    [old, new].map(|text| text.split_inclusive('\n').map(shown).collect())
}

/// Returns the kinds of change that it checked.
fn check(name: &str, (before, after): (&Nodes, &Nodes), shown: &str) -> Vec<&'static str> {
    let is_about = |section: &&str| {
        let target = section.trim_start_matches("needs no approval: ").split_once(' ').unwrap().1;
        let rest = target.strip_prefix(name).map(|rest| rest.trim_start_matches('/'));
        rest.is_some_and(|rest| ["\n", " (", " -> "].iter().any(|end| rest.starts_with(end)))
    };
    let section = shown.split("=== ").skip(1).find(is_about);
    let lines =
        Vec::from_iter(section.unwrap_or_else(|| panic!("{name} is not in:\n{shown}")).lines());
    let (head, diff, old, new) = (lines[0], &lines[1..], before.get(name), after.get(name));
    let about = format!("{old:?} became {new:?}, and is shown as {lines:#?}");
    let mut kinds = Vec::new();
    let mut expect = |kind, holds: bool| {
        assert!(holds, "{kind}: {about}");
        kinds.push(kind);
    };

    let noun = |node: &Node| match node {
        Node::File(_) => "file",
        Node::Folder => "folder",
        Node::Link(_) => "link",
    };
    match (old, new) {
        (None, _) => expect("created", head.contains("create ")),
        (Some((node, mode)), None) if head.starts_with("rename ") => {
            let to = head.split(" -> ").nth(1).unwrap().split(" (").next().unwrap();
            let (arrived, new) = &after[to];
            expect("renamed", arrived == node);
            if mode != new {
                expect("renamed mode", head.contains(&format!("mode {mode:o} to {new:o}")));
            }
            return kinds;
        }
        (_, None) => expect("deleted", head.starts_with("delete ")),
        (Some((old, _)), Some((new, _))) if noun(old) != noun(new) => {
            let (comes, goes) = head.split_once(" replaces ").unwrap_or_default();
            expect("type", comes.contains(noun(new)) && goes.contains(noun(old)));
        }
        (Some((_, old)), Some((_, new))) if old != new => {
            expect("mode", head.contains(&format!("mode {old:o} to {new:o}")));
        }
        _ => {}
    }
    for (node, _) in old.into_iter().chain(new) {
        if let Node::Link(target) = node {
            let said = |end| head.contains(&format!("a link to {target}{end}"));
            expect("link", said(")") || said(" replaces"));
        }
    }
    if let Some((node, mode @ (0o700 | 0o711 | 0o750))) =
        new.filter(|new| old.is_none_or(|old| old.1 != new.1))
    {
        expect(noun(node), head.contains(&format!("{mode:o}")));
    }
    let [old_text, new_text] = [old, new].map(|side| match side {
        Some((Node::File(text), _)) => text.as_str(),
        _ => "",
    });
    if old.is_some() && old_text != new_text {
        if [old_text, new_text].iter().any(|text| text.contains('\0')) {
            let said = diff.concat();
            let loses =
                old_text.is_empty() || said.contains(&format!("loses its {} byte", old_text.len()));
            expect(
                "binary",
                loses
                    && (new_text.is_empty() || said.contains(&format!("gets {} ", new_text.len()))),
            );
        } else {
            expect("text", read_diff(diff) == expected_texts(old_text, new_text));
        }
    }
    kinds
}

#[test]
fn every_byte_name_type_and_mode_that_changes_is_in_the_question() {
    let mut kinds = BTreeSet::new();
    for seed in 0..3 {
        println!("seed {seed}");
        let ((w, _watch), mut random) = (World::watched(), Rng::with_seed(seed));
        Run::of(w.program("python3").args(["-Sc", DRIVER]).args(statements(&mut random, 16))).ok();
        let (before, work) = (nodes(&w), statements(&mut random, 10));
        let work = work.iter().map(String::as_str);
        let exec = w.spawn(&Vec::from_iter(
            ["exec", "--", "python3", "-Sc", DRIVER].into_iter().chain(work),
        ));
        let id = w.question();
        let shown = w.run(&["pending", "show", &id]).ok().stdout;
        w.run(&["pending", "approve", &id]).ok();
        ended(exec).ok();
        let after = nodes(&w);
        for name in BTreeSet::from_iter(before.keys().chain(after.keys())) {
            if before.get(name) != after.get(name) {
                kinds.extend(check(name, (&before, &after), &shown));
            }
        }
    }
    let all = [
        "binary",
        "created",
        "deleted",
        "file",
        "folder",
        "link",
        "mode",
        "renamed",
        "renamed mode",
        "text",
        "type",
    ];
    assert_eq!(Vec::from_iter(kinds), all);
}
