//! What can be told from a shell command's text. The sandbox is the boundary; this only chooses
//! which question to put.

mod paths;

use std::{cell::RefCell, collections::BTreeSet, ffi::OsString, path::Path};

use skillrein_core::base::text::shell_quote;
use skillrein_runtime::Command;
use tree_sitter::{Parser, Tree};

const BUILTINS: &str = ": . [ cd command echo eval exec exit false printf pwd read return set shift source test \
    trap true type ulimit umask wait";
/// With more, a script is known by its shell.
const MAX_PARSED: usize = 256 << 10;

/// A script for bash to run in the sandbox.
pub fn confined(script: String, cwd: &Path) -> Command {
    Command {
        words: ["bash", "-c", &script].map(OsString::from).into(),
        cwd: cwd.to_owned(),
        programs: programs_or_shell(&script),
        script,
        ..Command::default()
    }
}

/// The same for an agent's, which asks for the host if it cannot work confined.
pub fn of_agent(script: String, cwd: &Path, home: &Path) -> Command {
    let on_host =
        for_host(&script, home).map(|words| words.into_iter().map(OsString::from).collect());
    Command { on_host, paths: paths::named(&script, cwd, home), ..confined(script, cwd) }
}

/// What to ask for before a script runs with no sandbox. A rule for one program is not leave for
/// whatever else a line of shell can do.
pub fn programs_on_host(script: &str) -> Vec<OsString> {
    let mut names = programs_or_shell(script);
    let sets_variable = script.split_whitespace().next().is_some_and(|word| word.contains('='));
    if sets_variable || !is_literal(script) {
        names.push("bash".into());
    }
    names
}

fn programs_or_shell(script: &str) -> Vec<OsString> {
    let names = programs(script);
    if names.is_empty() {
        vec!["bash".into()]
    } else {
        names.into_iter().map(OsString::from).collect()
    }
}

fn parse(script: &str) -> Option<Tree> {
    thread_local!(static PARSER: RefCell<Parser> = RefCell::new(Parser::new()));
    if script.len() > MAX_PARSED {
        return None;
    }
    PARSER.with_borrow_mut(|parser| {
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        parser.parse(script, None)
    })
}

/// The programs that a script names, not counting the shell's own words.
fn programs(script: &str) -> BTreeSet<String> {
    let (tree, mut names) = (parse(script), BTreeSet::new());
    let mut nodes = Vec::from_iter(tree.iter().map(|tree| tree.root_node()));
    while let Some(node) = nodes.pop() {
        if node.kind() == "command_name" {
            let text = script.get(node.byte_range()).unwrap_or_default();
            let unquoted = shlex::split(text).and_then(|mut words| words.pop());
            names.insert(unquoted.unwrap_or_else(|| text.to_owned()));
        }
        nodes.extend(node.named_children(&mut node.walk()));
    }
    names.retain(|name| !BUILTINS.split_whitespace().any(|builtin| builtin == name));
    names
}

/// The words of a command that cannot work confined, if that is all there is to the script.
fn for_host(script: &str, home: &Path) -> Option<Vec<String>> {
    let script = script.trim();
    let script = inline_documents(script.strip_suffix(" 2>&1").unwrap_or(script))?;
    let words = shlex::split(&with_home(&script, home)?)?;
    (words.first()? == "docker").then_some(words)
}

/// A script that `is_literal`, with each `~/` that begins an unquoted word spelled out.
fn with_home(script: &str, home: &Path) -> Option<String> {
    let (mut spelled, mut quote, mut chars) = (String::new(), None, script.chars());
    while let Some(c) = chars.next() {
        spelled.push(c);
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('\''), _) => {}
            (_, '\\') => spelled.extend(chars.next()),
            (_, '$' | '`') => return None,
            (None, '\'' | '"') => quote = Some(c),
            (None, ' ') if let Some(rest) = chars.as_str().strip_prefix("~/") => {
                spelled += &format!("{}/", shell_quote(home.display()));
                chars = rest.chars();
            }
            (None, _) if ";&|<>()\n*?[{".contains(c) => return None,
            _ => {}
        }
    }
    quote.is_none().then_some(spelled)
}

/// Agents pass long texts as `"$(cat <<'EOF' … EOF)"`, which is a literal in all but form.
fn inline_documents(mut script: &str) -> Option<String> {
    let mut inlined = String::new();
    while let Some((before, rest)) = script.split_once("\"$(cat <<'") {
        let (tag, rest) = rest.split_once("'\n").filter(|_| is_literal(before))?;
        let (text, rest) = rest.split_once(&format!("\n{tag}\n"))?;
        script = rest.trim_start().strip_prefix(")\"")?;
        inlined += &format!("{before}'{}'", text.replace('\'', r"'\''"));
    }
    Some(inlined + script)
}

/// Whether a shell would do nothing with this but remove quotes, all of which are closed.
fn is_literal(script: &str) -> bool {
    with_home(script, Path::new("/")).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_program_of_a_script_is_named() {
        let found = programs("cd x && A=1 'python3' a.py | sort; echo $(rm -f y)");
        assert_eq!(Vec::from_iter(found), ["python3", "rm", "sort"]);
    }

    #[test]
    fn a_script_of_many_documents_and_homes_is_read_to_its_end() {
        let script = format!("docker{}", " ~/a \"$(cat <<'E'\nb\nE\n)\"".repeat(30_000));
        assert_eq!(for_host(&script, Path::new("/h")).unwrap()[1..], ["/h/a", "b"].repeat(30_000));
    }

    #[test]
    fn only_a_plain_command_asks_for_the_host() {
        let words = |script| for_host(script, Path::new("/h h")).map(|words| words.join("|"));
        assert_eq!(words("docker run 'a b' 2>&1").unwrap(), "docker|run|a b");
        assert_eq!(words("docker -v ~/x:/x ' ~/y'").unwrap(), "docker|-v|/h h/x:/x| ~/y");
        let body = "docker commit -m \"$(cat <<'EOF'\nit's $HOME\nEOF\n)\" app";
        assert_eq!(words(body).unwrap(), "docker|commit|-m|it's $HOME|app");
        for script in [
            "git push",
            "gh pr list",
            "docker ps; rm x",
            "docker \"$(id)\"",
            "docker `id`",
            "A=1 docker",
            "./docker",
            "docker > x",
        ] {
            assert_eq!(words(script), None, "{script}");
        }
    }
}
