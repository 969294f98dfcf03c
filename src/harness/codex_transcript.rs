//! The skills in a Codex conversation. No hook names them, but its transcript is written before each
//! request to the model.
//!
//! With no transcript, as for `exec --ephemeral`, Codex is asked for its list at each prompt
//! instead. A skill that it keeps in its cloud is read with a tool, which is gated like any other.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use serde_json::Value;
use skillrein_runtime::{HookEvent, LoadedSkill};

#[derive(Default)]
pub struct Transcript {
    /// How many of its bytes have been read.
    read: u64,
    /// What the person has sent, which may look like a skill.
    pub prompts: BTreeSet<String>,
}

impl Transcript {
    /// The skills that have come into it since the last look.
    pub fn read_on(&mut self, path: &Path) -> io::Result<Vec<HookEvent>> {
        let (mut file, is_first) = (BufReader::new(File::open(path)?), self.read == 0);
        file.seek(SeekFrom::Start(self.read))?;
        let (mut line, mut loaded, mut offered) = (Vec::new(), Vec::new(), Vec::new());
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            self.read += line.len() as u64;
            let record: Value = serde_json::from_slice(&line).unwrap_or_default();
            line.clear();
            match record.pointer("/payload/type").and_then(Value::as_str) {
                // The earlier turns of a resumed conversation have reached the model already.
                Some("task_started") if is_first => loaded.clear(),
                Some("message") => {
                    for text in texts_of(&record).filter(|text| !self.prompts.contains(*text)) {
                        loaded.extend(loaded_by(text));
                        offered.extend(offered_by(text));
                    }
                }
                _ => {}
            }
        }
        let offered = (!offered.is_empty()).then_some(HookEvent::SkillsOffered(offered));
        Ok(loaded.into_iter().map(HookEvent::SkillLoad).chain(offered).collect())
    }
}

/// The model's own words are `output_text`.
fn texts_of(message: &Value) -> impl Iterator<Item = &str> {
    let parts = message.pointer("/payload/content").and_then(Value::as_array).into_iter().flatten();
    let given = parts.filter(|part| part.get("type").is_some_and(|kind| kind == "input_text"));
    given.filter_map(|part| part.get("text")?.as_str())
}

/// `$name` becomes a message with the skill's text.
fn loaded_by(text: &str) -> Option<LoadedSkill> {
    let (name, rest) = text.strip_prefix("<skill>\n<name>")?.split_once("</name>\n<path>")?;
    let path = rest.split_once("</path>\n").map(|(path, _)| path.into());
    Some(LoadedSkill { name: name.to_owned(), path, ignores_refusal: true })
}

/// The folders in the list of skills, which may abbreviate the roots that they lie in.
fn offered_by(text: &str) -> Vec<PathBuf> {
    let Some(list) = text.strip_prefix("<skills_instructions>") else { return Vec::new() };
    let roots = BTreeMap::from_iter(
        list.lines()
            .filter_map(|line| line.strip_prefix("- `")?.strip_suffix('`')?.split_once("` = `")),
    );
    let folder = |file: &str| {
        let (root, rest) = file.strip_suffix(')')?.split_once('/')?;
        let root = if root.is_empty() { "/" } else { roots.get(root)? };
        Some(Path::new(root).join(rest).parent()?.to_owned())
    };
    // The description before a path may have these words too, and so may the path.
    let files = list.lines().flat_map(|line| {
        line.match_indices("(file: ").filter_map(move |(at, lead)| line.get(at + lead.len()..))
    });
    files.filter_map(folder).collect()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use serde_json::json;

    use super::*;

    #[test]
    fn each_skill_of_this_session_is_reported_once() {
        let turn = json!({"payload": {"type": "task_started"}});
        let message = |kind: &str, name: &str| {
            let text = format!("<skill>\n<name>{name}</name>\n<path>/{name}</path>\nGo.");
            json!({"payload": {"type": "message", "content": [{"type": kind, "text": text}]}})
        };
        let [old, new, said, late] = [
            ("input_text", "old"),
            ("input_text", "new"),
            ("output_text", "said"),
            ("input_text", "late"),
        ]
        .map(|(kind, name)| message(kind, name).to_string());
        let (mut file, mut transcript) =
            (tempfile::NamedTempFile::new().unwrap(), Transcript::default());
        let mut after = |text: String| {
            file.write_all(text.as_bytes()).unwrap();
            let name = |event| match event {
                HookEvent::SkillLoad(skill) => skill.name,
                _ => panic!("none is offered"),
            };
            Vec::from_iter(transcript.read_on(file.path()).unwrap().into_iter().map(name))
        };
        let (begun, rest) = late.split_at(20);
        assert_eq!(after(format!("{turn}\n{old}\n{turn}\n{new}\n{said}\n{begun}")), ["new"]);
        assert_eq!(after(format!("{rest}\n{turn}\n")), ["late"]);
    }

    #[test]
    fn a_listed_file_is_found_with_and_without_a_root() {
        let list = "<skills_instructions>\n- `r0` = `/a b`\n- x: See (file: a) (file: r0/(file: x/SKILL.md)\n\
            - y: (file: /c/y/SKILL.md)\n- z: (file: r9/z/SKILL.md)";
        assert_eq!(offered_by(list), [Path::new("/a b/(file: x"), Path::new("/c/y")]);
    }
}
