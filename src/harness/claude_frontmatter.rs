//! Frontmatter as Claude Code acts on it: a skill's hooks, and the skills that a subagent preloads.

use std::{collections::BTreeSet, fs, path::PathBuf};

use serde_json::{Map, Value};
use skillrein_core::base::files;
use skillrein_runtime::Rewritten;

/// The frontmatter, and what follows its last line.
fn split(text: &str) -> Option<(&str, &str)> {
    let rest = text.trim_start_matches(['\u{feff}', ' ', '\t', '\r', '\n']).strip_prefix("---")?;
    let (frontmatter, rest) = rest.split_once("\n---").unwrap_or((rest, ""));
    Some((frontmatter, rest.split_once('\n').unwrap_or_default().1))
}

/// Where it is not YAML, each key is read by itself, and at worst as plain text.
fn keys(frontmatter: &str) -> Map<String, Value> {
    let parse = |yaml: &str| serde_saphyr::from_str::<Map<String, Value>>(yaml).ok();
    parse(frontmatter).unwrap_or_else(|| {
        let mut blocks = Vec::<String>::new();
        for line in frontmatter.lines() {
            match blocks.last_mut() {
                Some(block) if line.is_empty() || line.starts_with([' ', '\t', '-', '#']) => {
                    block.extend(["\n", line])
                }
                _ => blocks.push(line.to_owned()),
            }
        }
        let plain = |block: &str| {
            let (key, value) = block.split_once(':')?;
            Some(Map::from_iter([(key.to_owned(), value.trim().into())]))
        };
        blocks.iter().filter_map(|block| parse(block).or_else(|| plain(block))).flatten().collect()
    })
}

/// The same text with no hooks, if it could have any. A hook with `args`, or one that is a URL, would
/// not pass through the shell prefix, and any hook can rewrite a call after the gate has seen it.
///
/// Parsers differ on where frontmatter ends and on what its keys are. So whatever might spell the
/// key is written anew, in a form that has only one reading.
pub fn without_hooks(text: &str) -> Option<Rewritten> {
    let may_spell_it =
        |frontmatter: &str| ["hooks", "\\", "!!", "!<"].iter().any(|it| frontmatter.contains(it));
    let (frontmatter, body) = split(text).filter(|(frontmatter, _)| may_spell_it(frontmatter))?;
    let mut keys = keys(frontmatter);
    let had_hooks = keys.remove("hooks").is_some();
    keys.retain(|key, _| {
        !key.contains("--") && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    });
    // As JSON each value is one line. Three dashes would end the frontmatter even there.
    let lines = String::from_iter(keys.iter().map(|(key, value)| format!("{key}: {value}\n")));
    let lines = lines.replace(['\u{85}', '\u{2028}', '\u{2029}'], " ").replace("--", r"-\u002d");
    Some(Rewritten { text: format!("---\n{lines}---\n{body}"), had_hooks })
}

/// The skills that any subagent of this `name` starts with, if one is defined. `given` holds those that the command
/// line defines, and `places` the files and folders that define the rest.
pub fn preloaded(name: &str, given: &[Value], places: &[PathBuf]) -> Option<Vec<String>> {
    // A plugin's name comes first, and Claude Code forgives case and separators.
    let plain = |name: &str| {
        name.rsplit(':').next().unwrap_or(name).to_lowercase().replace([' ', '_', '-'], "")
    };
    let mut definitions = Vec::from_iter(given.iter().filter_map(Value::as_object).flatten().map(
        |(name, definition)| (name.clone(), definition.as_object().cloned().unwrap_or_default()),
    ));
    let (mut pending, mut seen) = (places.to_vec(), BTreeSet::new());
    // Links are followed, and can lead in circles.
    while let Some(file) = pending.pop() {
        if file.is_dir() && seen.insert(file.canonicalize().ok()) {
            pending.extend(files::children(&file));
        }
        if file.is_file() && file.extension().is_some_and(|extension| extension == "md") {
            let text = files::decode_lossy(&fs::read(&file).unwrap_or_default());
            let keys = keys(split(&text).unwrap_or_default().0);
            let stem = file.file_stem().unwrap_or_default().to_string_lossy();
            let name = keys.get("name").and_then(Value::as_str).unwrap_or(&stem);
            definitions.push((name.to_owned(), keys));
        }
    }
    definitions.retain(|(defined, _)| plain(defined) == plain(name));
    let listed =
        definitions.iter().flat_map(|(_, keys)| skillrein_agents::texts(keys.get("skills")));
    let names = listed.flat_map(|list| list.split([',', ' ']));
    (!definitions.is_empty())
        .then(|| names.filter(|it| !it.is_empty()).map(str::to_owned).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn skill(yaml: &str) -> String {
        format!("---\nname: a\n{yaml}\n---\nhooks: in the body")
    }

    #[test]
    fn hooks_are_taken_out_however_the_key_is_spelled() {
        for yaml in [
            "hooks:\n  Stop: []",
            "\"h\\x6foks\": {}",
            "? hooks\n: {}",
            "x: &x {hooks: 1}\n<<: *x",
            "a: &k hooks\n*k : {}",
            "d: a: b\n'hooks' : {}",
            "x: [a,\n\"hooks\": {}\n# ---\n ]",
            "description: 'a: b\nhooks: {}\n# --- '",
            "[hooks]: {}",
        ] {
            let text = without_hooks(&skill(yaml)).unwrap().text;
            assert_eq!(text.matches("---").count(), 2, "{text}");
            let (frontmatter, body) = split(&text).unwrap();
            let keys: Map<_, _> = serde_saphyr::from_str(frontmatter).unwrap();
            assert!(keys["name"] == "a" && !keys.contains_key("hooks"), "{text}");
            assert_eq!(body, "hooks: in the body");
        }
        for yaml in [
            "description: Use React hooks",
            "description: React hooks: a --- guide",
            "tags: [hooks]",
        ] {
            let rewritten = without_hooks(&skill(yaml)).unwrap();
            let read = |text| keys(split(text).unwrap().0);
            assert!(!rewritten.had_hooks && read(&rewritten.text) == read(&skill(yaml)), "{yaml}");
        }
    }

    #[test]
    fn the_other_keys_outlast_frontmatter_that_is_not_yaml() {
        let text =
            skill("description: Use: always\ndisable-model-invocation: true\nhooks:\n  Stop: []");
        let text = without_hooks(&text).unwrap().text;
        assert!(text.contains("description: \"Use: always\"\n"), "{text}");
        assert!(text.contains("disable-model-invocation: true\n"), "{text}");
    }
}
