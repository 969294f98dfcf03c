//! Telling when a skill is first used, and whose files a command runs. No harness says when a skill
//! stops being used.

use std::{
    ffi::OsStr,
    path::{Component, Path, PathBuf},
};

use skillrein_core::{
    base::{files, home::resolve},
    gate::Owners,
    model::NameList,
};

use crate::{
    Command, Gated,
    session::{Session, admission},
};

/// The names after `/` or `$`, and the paths after `@`.
pub fn in_prompt(text: &str) -> (Vec<&str>, Vec<&Path>) {
    let (mut names, mut paths) = (Vec::new(), Vec::new());
    for word in text.split_whitespace() {
        let word = word.trim_matches(|c: char| ".,;:!?()[]\"'`".contains(c));
        if let Some(name) = word.strip_prefix(['$', '/']).filter(|name| !name.contains('/')) {
            let outside_link = name.split(']').next().unwrap_or(name);
            names.extend(outside_link.rsplit(':').next());
        } else if let Some(path) = word.strip_prefix('@') {
            paths.push(Path::new(path.trim_matches('"')));
        }
    }
    (names, paths)
}

/// The folders that a command may work in, and each of its words as a path from each of them.
pub fn in_command(session: &Session<'_>, command: &Command) -> Vec<PathBuf> {
    let words = command.possible_paths();
    let entered = words.array_windows().filter(|[verb, _]| verb == "cd").take(8);
    let mut folders = vec![command.cwd.clone()];
    folders
        .extend(entered.map(|[_, folder]| spelled_out(session, Path::new(folder), &command.cwd)));
    let mut paths = Vec::new();
    for word in &words {
        let word = word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
        paths.extend(folders.iter().map(|folder| spelled_out(session, Path::new(&word), folder)));
    }
    let unresolved = words.iter().filter(|word| !command.cwd.join(word).exists());
    paths.extend(unresolved.flat_map(|word| by_ending(session, Path::new(word))));
    paths.extend(folders);
    paths
}

/// The skills' paths that end as `word` does, for one whose start only the shell knows, such as
/// `$PWD/skills/pdf` or `$DIR/pdf/run.sh`.
fn by_ending(session: &Session<'_>, word: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for start in word.ancestors() {
        let (Some(name), Ok(rest)) = (start.file_name(), word.strip_prefix(start)) else {
            continue;
        };
        for skill in session.skills.iter().filter(|skill| name == skill.dir().name.as_str()) {
            let is_in_its_folder = start.parent().and_then(Path::file_name)
                == files::parent(skill.shown_path()).file_name();
            // A quoted word may be a whole script.
            let is_one_path = !rest.to_string_lossy().contains(char::is_whitespace);
            if is_in_its_folder && is_one_path || skill.bytes().join(rest).is_file() {
                found.push(skill.shown_path().join(rest));
            }
        }
    }
    found
}

/// The active skills' files that a word such as `$DIR/scripts/run.sh` may be.
fn behind_variable(session: &Session<'_>, word: &str) -> Vec<PathBuf> {
    let Some((_, rest)) = word.strip_prefix('$').and_then(|word| word.split_once('/')) else {
        return Vec::new();
    };
    let holders = session.active().filter(|skill| skill.bytes().join(rest).is_file());
    holders.map(|skill| skill.shown_path().join(rest)).collect()
}

/// Whether a word starts an interpreter on something other than the command line itself.
fn starts_interpreter(words: &[String]) -> bool {
    static INTERPRETERS: NameList =
        NameList::new("sh bash dash zsh source eval python* node bun deno perl ruby");
    words.iter().enumerate().any(|(place, word)| {
        let has_script =
            words.get(place + 1).is_some_and(|next| next.starts_with('-') && next.ends_with('c'));
        INTERPRETERS.has(word.rsplit('/').next().unwrap_or(word)) && !has_script
    })
}

/// The active skills whose files a command names, or that it starts in. The model writes the command
/// line and a skill's script cannot, so that is all that needs to be read. A page of instructions
/// is read, and not run.
pub fn owners_of(session: &Session<'_>, command: &Command) -> Owners {
    if session.active().next().is_none() {
        return Owners::default();
    }
    let (mut paths, words) = (in_command(session, command), command.possible_paths());
    paths.extend(words.iter().flat_map(|word| behind_variable(session, word)));
    if !starts_interpreter(&words) {
        paths.retain(|path| {
            path.extension().is_none_or(|extension| !extension.eq_ignore_ascii_case("md"))
        });
    }
    paths.extend(Vec::from_iter(
        paths.iter().filter(|path| path.exists()).map(|path| resolve(path)),
    ));
    let holders = paths.iter().flat_map(|path| skills_holding(session, path));
    Owners(
        holders
            .filter(|place| session.skills.get(*place).is_some_and(|skill| skill.is_active))
            .collect(),
    )
}

/// By their places in the session's list. A wildcard in the path stands for any skill.
pub fn skills_holding(session: &Session<'_>, path: &Path) -> Vec<usize> {
    let lies_in = |folder: &Path| {
        let mut names = path.iter();
        folder.iter().all(|wanted| {
            names.next().is_some_and(|name| name == wanted || could_match(name, wanted))
        })
    };
    let all = session.skills.iter().enumerate();
    all.filter(|(_, skill)| lies_in(&skill.dir().named) || skill.folders().any(lies_in))
        .map(|(index, _)| index)
        .collect()
}

/// By the part of a shell pattern that comes before its first wildcard.
fn could_match(pattern: &OsStr, name: &OsStr) -> bool {
    let (pattern, name) = (pattern.to_string_lossy(), name.to_string_lossy());
    let start = pattern.split_once(['*', '?', '[', '{']).map(|(start, _)| start);
    start.is_some_and(|start| {
        name.starts_with(start) && (!start.is_empty() || !name.starts_with('.'))
    })
}

pub fn activate(session: &mut Session<'_>, skills: Vec<usize>) -> Gated<()> {
    for index in skills {
        admission::activate(session, index)?.map_err(|why| session.refuse(why))?;
    }
    Ok(())
}

/// As harnesses make a path absolute: without following links.
pub fn spelled_out(session: &Session<'_>, path: &Path, cwd: &Path) -> PathBuf {
    let full = match path.strip_prefix("~") {
        Ok(rest) => session.boot.home.user.join(rest),
        Err(_) => cwd.join(path),
    };
    let mut tidy = PathBuf::new();
    for name in full.components() {
        if name == Component::ParentDir {
            tidy.pop();
        } else {
            tidy.push(name);
        }
    }
    tidy
}
