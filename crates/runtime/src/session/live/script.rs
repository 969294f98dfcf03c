//! What can be told from a shell command's text. The sandbox is the boundary; this only chooses
//! which question to put.

use std::{cell::RefCell, collections::BTreeSet, path::Path};

use skillrein_core::base::text::shell_quote;
use tree_sitter::Parser;

const BUILTINS: &str = ": . [ cd command echo eval exec exit false printf pwd read return set shift source test \
    trap true type ulimit umask wait";
/// With more, a script is known by its shell.
const MAX_PARSED: usize = 256 << 10;

/// The programs that a script names, not counting the shell's own words.
pub fn programs(script: &str) -> BTreeSet<String> {
    thread_local!(static PARSER: RefCell<Parser> = RefCell::new(Parser::new()));
    let parse = |parser: &mut Parser| {
        parser
            .set_language(&tree_sitter_bash::LANGUAGE.into())
            .ok()
            .filter(|()| script.len() <= MAX_PARSED)?;
        parser.parse(script, None)
    };
    let (tree, mut names) = (PARSER.with_borrow_mut(parse), BTreeSet::new());
    let mut nodes = Vec::from_iter(tree.iter().map(|tree| tree.root_node()));
    while let Some(node) = nodes.pop() {
        if node.kind() == "command_name" {
            let text = script.get(node.byte_range()).unwrap_or_default();
            names.insert(
                shlex::split(text).and_then(|mut it| it.pop()).unwrap_or_else(|| text.to_owned()),
            );
        }
        nodes.extend(node.named_children(&mut node.walk()));
    }
    names.retain(|name| !BUILTINS.split_whitespace().any(|it| it == name));
    names
}

/// Whatever in a script might be a path: its words, both split at the shell's marks and unquoted.
pub fn words(script: &str) -> Vec<String> {
    const MOST: usize = 1000;
    let split = script.split(|c: char| c.is_whitespace() || "\"'`;&|<>()=".contains(c));
    let split = split.filter(|it| !it.is_empty()).take(MOST).map(str::to_owned);
    let unquoted = shlex::Shlex::new(script).filter(|it| !it.is_empty()).take(MOST);
    split.chain(unquoted).collect()
}

/// The words of a command that cannot work confined, if that is all there is to the script.
pub fn for_host(script: &str, home: &Path) -> Option<Vec<String>> {
    let script = script.trim();
    let script = inline_documents(script.strip_suffix(" 2>&1").unwrap_or(script))?;
    let words = shlex::split(&with_home(&script, home)?)?;
    let needs_host = matches!(
        Vec::from_iter(words.iter().map(String::as_str)).as_slice(),
        ["git", "push" | "fetch" | "pull", ..] | ["gh" | "docker", ..]
    );
    needs_host.then_some(words)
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

/// Whether something that would ask for the host is in a script that does not.
pub fn buries_host_command(script: &str) -> bool {
    let programs = programs(script);
    ["git push", "git fetch", "git pull"].iter().any(|it| script.contains(it))
        || ["gh", "docker"].iter().any(|it| programs.contains(*it))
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
pub fn is_literal(script: &str) -> bool {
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
        let script = format!("gh{}", " ~/a \"$(cat <<'E'\nb\nE\n)\"".repeat(30_000));
        assert_eq!(for_host(&script, Path::new("/h")).unwrap()[1..], ["/h/a", "b"].repeat(30_000));
    }

    #[test]
    fn only_a_plain_command_asks_for_the_host() {
        let words = |script| for_host(script, Path::new("/h h")).map(|it| it.join("|"));
        assert_eq!(words("git push -u origin 'a b' 2>&1").unwrap(), "git|push|-u|origin|a b");
        assert_eq!(words("docker -v ~/x:/x ' ~/y'").unwrap(), "docker|-v|/h h/x:/x| ~/y");
        let body = "gh pr create --body \"$(cat <<'EOF'\nit's $HOME\nEOF\n)\" --draft";
        assert_eq!(words(body).unwrap(), "gh|pr|create|--body|it's $HOME|--draft");
        for script in [
            "git status",
            "git -c a=b push",
            "git push; rm x",
            "gh \"$(id)\"",
            "gh `id`",
            "A=1 gh",
            "./gh",
            "gh > x",
        ] {
            assert_eq!(words(script), None, "{script}");
        }
    }
}
