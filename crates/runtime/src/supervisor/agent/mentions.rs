//! Telling when a skill is first used. No harness says when one stops.

use std::path::{Component, Path, PathBuf};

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
    paths.extend(folders);
    paths
}

/// By their places in the session's list. A star in the path stands for any skill.
pub fn skills_holding(session: &Session<'_>, path: &Path) -> Vec<usize> {
    let lies_in = |folder: &Path| {
        let mut names = path.iter();
        folder.iter().all(|wanted| names.next().is_some_and(|name| name == wanted || name == "*"))
    };
    let all = session.skills.iter().enumerate();
    all.filter(|(_, skill)| lies_in(&skill.dir().named) || skill.folders().any(lies_in))
        .map(|(index, _)| index)
        .collect()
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
