//! Commands that run a skill's own files.

use std::path::Path;

use skillrein_core::admitted::Admitted;
use skillrein_core::{
    base::{home::resolve, text::shell_quote},
    skill::EntryKind,
};

/// A command for each of the skill's scripts.
pub fn commands(skill: &Admitted) -> Vec<String> {
    let command = |(path, entry): (&std::path::PathBuf, &skillrein_core::skill::Entry)| {
        let EntryKind::File { executable } = entry.kind else { return None };
        let interpreter = match path.extension().and_then(|extension| extension.to_str()) {
            Some("sh") => "sh ",
            Some("bash") => "bash ",
            Some("py") => "python3 ",
            Some("js" | "mjs" | "cjs") => "node ",
            Some("rb") => "ruby ",
            Some("pl") => "perl ",
            _ if executable => "",
            _ => return None,
        };
        let full = shell_quote(skill.dir().path.join(path).to_str()?);
        Some(format!("{interpreter}{full}"))
    };
    skill.tree().entries.iter().filter_map(command).collect()
}

/// An example runs in the corpus. So each word that names one of the skill's files, from the
/// skill's folder or from the current one, is spelled out in full.
pub fn anchor(example: &str, skill: &Admitted) -> String {
    let spell = |word: &str| {
        let from_here = std::path::absolute(word).map(|path| resolve(&path)).ok();
        let inside = from_here.as_deref().and_then(|path| skill.holds(path));
        let own = Path::new(word.strip_prefix("./").unwrap_or(word));
        let path =
            inside.into_iter().chain([own]).find(|path| skill.tree().entries.contains_key(*path));
        let full =
            path.filter(|_| word.contains(['/', '.'])).map(|path| skill.dir().path.join(path));
        full.map_or_else(|| word.to_owned(), |path| shell_quote(path.display()))
    };
    Vec::from_iter(example.split(' ').map(spell)).join(" ")
}
