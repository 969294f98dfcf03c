//! The commands that Claude Code runs as it loads a skill. It says only afterwards which file they
//! came from.

use std::sync::LazyLock;

use regex::Regex;

/// A fenced block that begins with `!`, or `!` and a code span.
static INLINE: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"(?s)```!(.*?)```|!`([^`]+)`").ok());
/// Where it may fill in an argument or a folder, or take an escape away.
static FILLED_IN: LazyLock<Option<Regex>> =
    LazyLock::new(|| Regex::new(r"\\?\$(\{[^}]*\}|[\w-]+(\[\d+\])?)").ok());

/// Whether a skill with this `text` can run this `command`.
pub fn has_command(text: &str, command: &str) -> bool {
    let Some((inline, filled_in)) = INLINE.as_ref().zip(FILLED_IN.as_ref()) else { return false };
    let [text, command] = [text, command].map(|it| it.replace("\r\n", "\n"));
    inline.captures_iter(&text).filter_map(|found| found.get(1).or(found.get(2))).any(|written| {
        let fixed = filled_in.split(written.as_str()).map(|part| regex::escape(part.trim()));
        let pattern = format!("(?s)^{}$", Vec::from_iter(fixed).join(".*"));
        Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(command.trim()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_differs_from_the_text_only_where_something_is_filled_in() {
        let text = "Now: !`git log $ARGUMENTS` and !`${CLAUDE_SKILL_DIR}/a.sh -n`\r\n```!\r\nls\r\npwd\r\n```\n`rm x`";
        for command in ["git log", "git log -3 main", "/s/a.sh -n", "ls\npwd"] {
            assert!(has_command(text, command), "{command}");
        }
        for command in ["git push", "/s/a.sh -n; rm x", "ls", "rm x"] {
            assert!(!has_command(text, command), "{command}");
        }
    }
}
