//! Frontmatter as Claude Code acts on it: a skill's hooks, and the skills that a subagent preloads.

use std::{fs, path::PathBuf};

use serde_json::{Map, Value};
use skillrein_core::base::{files, walk::Walk};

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
                Some(block) if line.starts_with([' ', '\t', '-']) => block.extend(["\n", line]),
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

/// The same text with no hooks, if it may have any. A hook with `args`, or one that is a URL, would
/// not pass through the shell prefix, and any hook can rewrite a call after the gate has seen it.
pub fn without_hooks(text: &str) -> Option<String> {
    let (frontmatter, body) = split(text).filter(|(frontmatter, _)| declares_hooks(frontmatter))?;
    let is_kept = |key: &str| {
        key != "hooks" && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    // As JSON each value is one line, which no parser can take for more keys.
    let kept = keys(frontmatter).into_iter().filter(|(key, _)| is_kept(key));
    let lines = String::from_iter(kept.map(|(key, value)| format!("{key}: {value}\n")));
    Some(format!("---\n{}---\n{body}", lines.replace(['\u{85}', '\u{2028}', '\u{2029}'], " ")))
}

/// Whatever might spell the key counts.
fn declares_hooks(frontmatter: &str) -> bool {
    if !frontmatter.contains("hooks") && !frontmatter.contains('\\') {
        return false;
    }
    let is_key = |(at, _): (usize, &str)| {
        let (before, after) = (
            frontmatter.get(..at).unwrap_or_default(),
            frontmatter.get(at + 5..).unwrap_or_default(),
        );
        let is_prose =
            before.strip_suffix(' ').is_some_and(|before| before.ends_with(char::is_alphanumeric))
                && !before.contains(['&', '!']);
        !is_prose
            && (after.trim_start_matches(['"', '\'', ' ', '\t', '\r', '\n']).starts_with(':')
                || before.contains(['&', '?']))
    };
    let parsed = serde_saphyr::from_str::<Value>(frontmatter).ok();
    let is_escaped = parsed.is_none()
        && ["\\x", "\\u", "\\U", "\\\n", "\\\r"].iter().any(|escape| frontmatter.contains(escape));
    match parsed {
        Some(Value::Object(keys)) if keys.contains_key("hooks") || keys.contains_key("<<") => true,
        Some(Value::Object(_)) => frontmatter.lines().any(|line| line.starts_with("hooks")),
        _ => is_escaped || frontmatter.match_indices("hooks").any(is_key),
    }
}

/// The skills that any subagent of this `name` starts with. `given` holds those that the command
/// line defines, and `places` the files and folders that define the rest.
pub fn preloaded(name: &str, given: &[Value], places: &[PathBuf]) -> Vec<String> {
    // A plugin's name comes first, and Claude Code forgives case and separators.
    let plain = |name: &str| {
        name.rsplit(':').next().unwrap_or(name).to_lowercase().replace([' ', '_', '-'], "")
    };
    let mut definitions = Vec::from_iter(given.iter().filter_map(Value::as_object).flatten().map(
        |(name, definition)| (name.clone(), definition.as_object().cloned().unwrap_or_default()),
    ));
    let below = |place: &PathBuf| {
        Vec::from_iter(Walk::new(place).flatten().map(|entry| place.join(entry.path)))
    };
    for file in places.iter().flat_map(below).chain(places.iter().cloned()) {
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
    names.filter(|name| !name.is_empty()).map(str::to_owned).collect()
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
        ] {
            let text = without_hooks(&skill(yaml)).unwrap();
            let (frontmatter, body) = split(&text).unwrap();
            let keys: Map<_, _> = serde_saphyr::from_str(frontmatter).unwrap();
            assert!(keys["name"] == "a" && !keys.contains_key("hooks"), "{text}");
            assert_eq!(body, "hooks: in the body");
        }
        for yaml in
            ["description: Use React hooks", "description: React hooks: a guide", "tags: [hooks]"]
        {
            assert_eq!(without_hooks(&skill(yaml)), None, "{yaml}");
        }
    }

    #[test]
    fn the_other_keys_outlast_frontmatter_that_is_not_yaml() {
        let text =
            skill("description: Use: always\ndisable-model-invocation: true\nhooks:\n  Stop: []");
        let text = without_hooks(&text).unwrap();
        assert!(text.contains("description: \"Use: always\"\n"), "{text}");
        assert!(text.contains("disable-model-invocation: true\n"), "{text}");
    }
}
