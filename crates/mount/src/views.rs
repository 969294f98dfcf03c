//! `skillfs-views.toml`, which keeps skills out of the listing, and the skill that points to them.

use std::{collections::HashSet, path::Path};

use serde::Deserialize;
use skillrein_core::base::{Result, files, text};

pub const DISCOVER: &str = "skill-discover";

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Group {
    name: String,
    #[serde(default)]
    default: bool,
    #[serde(default)]
    description: String,
    #[serde(default)]
    skills: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    view: Vec<Group>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Views {
    secondary: Vec<Group>,
    /// In a secondary view and not in the default one, which takes all others too.
    unlisted: HashSet<String>,
}

impl Views {
    pub const FILE: &str = "skillfs-views.toml";

    pub fn load(source: &Path) -> Result<Self> {
        let path = source.join(Self::FILE);
        // A link could bring any file's text into skill-discover.
        let text = if path.is_symlink() { None } else { files::read_text(&path)? };
        let file: File = files::parse_toml(&path, &text.unwrap_or_default())?;
        let (default, secondary): (Vec<_>, Vec<_>) =
            file.view.into_iter().partition(|group| group.default);
        let names = |groups: &[Group]| {
            HashSet::<String>::from_iter(
                groups.iter().flat_map(|group| group.skills.iter().cloned()),
            )
        };
        Ok(Self { unlisted: &names(&secondary) - &names(&default), secondary })
    }

    pub(super) fn lists(&self, name: &str) -> bool {
        !self.unlisted.contains(name)
    }

    /// The text of skill-discover, given the name and description of each skill that is shown.
    pub(super) fn discover(&self, shown: &[(&str, &str)], root: &Path) -> String {
        let table = |rows: &mut dyn Iterator<Item = &(&str, &str)>| {
            let rows = rows.map(|(name, description)| {
                let path = root.join(name).join("SKILL.md").display().to_string();
                format!("| {} | {} | {} |\n", cell(name), cell(description), cell(&path))
            });
            format!(
                "| name | description | source_path |\n|---|---|---|\n{}",
                String::from_iter(rows)
            )
        };
        let mut summary = "Names every skill that is available, with its path.".to_owned();
        let mut body = String::new();
        for group in &self.secondary {
            let members = HashSet::<&str>::from_iter(group.skills.iter().map(String::as_str));
            let rows = table(&mut shown.iter().filter(|(name, _)| members.contains(name)));
            body +=
                &format!("\n## {}\n\n{}\n\n{rows}", cell(&group.name), cell(&group.description));
        }
        if self.secondary.is_empty() {
            body = format!("\n{}", table(&mut shown.iter()));
        } else {
            let names = Vec::from_iter(
                shown.iter().map(|(name, _)| *name).filter(|name| !self.lists(name)),
            );
            // The format allows a description 1,024 characters.
            summary =
                format!("Finds further skills that are not listed: {:.960}", names.join(", "));
        }
        format!(
            "---\nname: {DISCOVER}\ndescription: {}\n---\n\n# Skills\n\nTo use one, read the file at \
             its `source_path`.\n{body}",
            serde_json::Value::from(summary)
        )
    }
}

/// Text that stays within one cell of a Markdown table.
fn cell(words: &str) -> String {
    let line = Vec::from_iter(words.split_whitespace()).join(" ");
    text::escape(&line.replace('\\', r"\\")).replace('|', r"\|")
}
