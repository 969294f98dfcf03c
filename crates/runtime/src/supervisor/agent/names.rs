//! The names by which a harness may ask for a skill. It gives a name and no path.

use std::{
    fs,
    path::{Path, PathBuf},
};

use skillrein_core::{
    admitted::Admitted,
    skill::{Frontmatter, Tree, is_command_file, is_skill_md},
};

#[derive(Clone, Default)]
pub struct Names {
    own: Vec<String>,
    /// What may stand before one of those, with a colon: a plugin, or a subfolder.
    qualifiers: Vec<String>,
}

impl Names {
    /// For the skill that the harness meets at `path`, whose files are in the folder `bytes`.
    pub fn of(path: &Path, bytes: &Path, tree: &Tree, holds_commands: bool) -> Self {
        let mut own = Vec::new();
        for file in prompts(tree, holds_commands) {
            let text = fs::read(bytes.join(file)).unwrap_or_default();
            let place = if file.file_name().is_some_and(is_skill_md) {
                let folder = path.join(file).with_file_name("");
                own.extend(folder.file_name().map(|name| name.to_string_lossy().into_owned()));
                own.extend(Frontmatter::of_bytes(&text).name);
                file.with_file_name("")
            } else {
                own.extend(workflow_name(file, &String::from_utf8_lossy(&text)));
                file.with_extension("")
            };
            // A command's folders come before its name, from wherever the harness starts counting.
            let mut name = String::new();
            for part in place.iter().rev().filter(|_| holds_commands) {
                name = format!("{}:{name}", part.display());
                own.push(name.trim_end_matches(':').to_owned());
            }
        }
        // Some harnesses replace what a file's name cannot hold, and some all punctuation.
        let replaced = own
            .iter()
            .map(|name| name.replace([':', '\\', '/', '<', '>', '*', '?', '"', '|'], "-"));
        let is_odd = |c: char| !c.is_ascii_alphanumeric() && c != '_';
        own.extend(Vec::from_iter(
            replaced.chain(own.iter().map(|name| name.replace(is_odd, "-"))),
        ));
        Self { own, qualifiers: Vec::new() }
    }

    pub fn qualified_by(self, qualifiers: Vec<String>) -> Self {
        Self { qualifiers, ..self }
    }

    /// Whether this may be another version of `other`, and not just a namesake from another plugin.
    pub fn may_replace(&self, other: &Self) -> bool {
        self.qualifiers.is_empty() || self.qualifiers.iter().any(|it| other.qualifiers.contains(it))
    }

    pub fn include(&self, name: &str) -> bool {
        let bare = self.qualifiers.iter().filter_map(|it| name.strip_prefix(it)?.strip_prefix(':'));
        bare.chain([name]).any(|name| self.own.iter().any(|own| own.eq_ignore_ascii_case(name)))
    }
}

/// The files that a harness loads by name.
pub fn prompts(tree: &Tree, holds_commands: bool) -> impl Iterator<Item = &PathBuf> {
    tree.entries.keys().filter(move |path| {
        path.file_name().is_some_and(is_skill_md) || holds_commands && is_command_file(path)
    })
}

/// Where to read one of those. A link out of the skill does not lead there from its pinned bytes.
pub fn text_of(skill: &Admitted, file: &Path) -> PathBuf {
    let folder = if is_link_out(skill, file) { &skill.dir().path } else { skill.bytes() };
    folder.join(file)
}

pub fn is_link_out(skill: &Admitted, file: &Path) -> bool {
    skill.tree().escaping_links().any(|link| link == file)
}

pub fn is_workflow(file: &Path) -> bool {
    file.extension().is_some_and(|it| it == "js")
}

/// A workflow is a script that begins `export const meta = { name: "…"`.
fn workflow_name(file: &Path, text: &str) -> Option<String> {
    let meta = text.split_once("const meta").filter(|_| is_workflow(file))?.1;
    let value = meta.split_once("name")?.1.split_once(':')?.1;
    value.split(['"', '\'', '`']).nth(1).map(str::to_owned)
}
