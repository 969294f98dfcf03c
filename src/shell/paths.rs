//! The paths that a script names as arguments or in redirections, and what it seems to do with them.

use std::path::{Component, Path, PathBuf};

use skillrein_core::model::NameList;
use skillrein_runtime::PathUse;
use tree_sitter::Node;

const MOST: usize = 200;
/// Their arguments are only text.
static PRINTERS: NameList = NameList::new("echo printf dirname basename");
static CHANGERS: NameList = NameList::new("rm rmdir mv tee touch chmod truncate");
/// Their last argument is where the others go.
static COPIERS: NameList = NameList::new("cp mv install rsync ln");
static OUTPUT_OPTIONS: NameList =
    NameList::new("-o --out --outdir --out-dir --output --output-dir");

pub fn named(script: &str, cwd: &Path, home: &Path) -> Vec<(PathBuf, PathUse)> {
    // Without one of these, no word leads out of the working folder.
    if !script.contains(['/', '~', '$']) && !script.contains("..") {
        return Vec::new();
    }
    let Some(tree) = super::parse(script) else { return Vec::new() };
    let variables = vec![("HOME".to_owned(), home.display().to_string())];
    let mut reader =
        Reader { script, home, cwd: Some(cwd.to_owned()), variables, found: Vec::new() };
    let mut nodes = vec![tree.root_node()];
    while let Some(node) = nodes.pop().filter(|_| reader.found.len() < MOST) {
        reader.visit(node);
        nodes.extend(Vec::from_iter(node.named_children(&mut node.walk())).into_iter().rev());
    }
    reader.found
}

struct Reader<'a> {
    script: &'a str,
    home: &'a Path,
    /// After the last `cd`, if that can be told.
    cwd: Option<PathBuf>,
    /// In the order that they were set.
    variables: Vec<(String, String)>,
    found: Vec<(PathBuf, PathUse)>,
}

impl Reader<'_> {
    fn visit(&mut self, node: Node<'_>) {
        let field = |name| node.child_by_field_name(name).and_then(|it| self.word(it));
        match node.kind() {
            "variable_assignment" => self.variables.extend(field("name").zip(field("value"))),
            "file_redirect" => {
                let operator = self.text(node).trim_start_matches(|c: char| c.is_ascii_digit());
                let usage = if operator.starts_with('<') { PathUse::Read } else { PathUse::Write };
                self.add(field("destination").as_deref(), usage);
            }
            "for_statement" => {
                let values = self.words(node, "value");
                values.iter().for_each(|word| self.add(word.as_deref(), PathUse::Read));
            }
            "command" => {
                let program = field("name").unwrap_or_default();
                self.add(Some(&*program).filter(|it| it.contains('/')), PathUse::Read);
                self.command(
                    program.rsplit('/').next().unwrap_or_default(),
                    &self.words(node, "argument"),
                );
            }
            _ => {}
        }
    }

    /// An argument that only the shell can work out is `None`.
    fn command(&mut self, program: &str, arguments: &[Option<String>]) {
        if program == "git" {
            self.add(worktree(arguments), PathUse::Worktree);
        }
        let (mut operands, mut is_output) = (Vec::new(), false);
        for argument in arguments.iter().map(Option::as_deref).filter(|_| !PRINTERS.has(program)) {
            match argument.filter(|it| it.starts_with('-')).map(|it| (it, it.split_once('='))) {
                Some((_, Some((option, value)))) => {
                    self.add(Some(value), output_if(OUTPUT_OPTIONS.has(option)))
                }
                Some((option, None)) => is_output = OUTPUT_OPTIONS.has(option),
                None if std::mem::take(&mut is_output) => self.add(argument, PathUse::Output),
                None => operands.push(argument),
            }
        }
        if COPIERS.has(program)
            && let Some(target) = operands.pop().flatten()
        {
            self.add(Some(target), PathUse::Output);
            if self.place(target).is_some_and(|it| it.is_dir()) {
                let names = operands.iter().flatten().filter(|it| !it.contains(WILDCARDS));
                for name in names.filter_map(|source| Path::new(source).file_name()) {
                    self.add(Some(&format!("{target}/{}", name.display())), PathUse::Write);
                }
            }
        }
        let is_in_place =
            program == "sed" && arguments.iter().flatten().any(|it| it.starts_with("-i"));
        let usage = if CHANGERS.has(program) || is_in_place {
            PathUse::Write
        } else {
            output_if(program == "mkdir")
        };
        operands.iter().for_each(|operand| self.add(*operand, usage));
        if program == "cd" {
            self.cwd = operands.first().copied().flatten().and_then(|folder| self.place(folder));
        }
    }

    fn add(&mut self, word: Option<&str>, usage: PathUse) {
        let word = word.filter(|word| !word.is_empty() && !word.contains('\n'));
        self.found.extend(word.and_then(|word| self.place(word)).map(|path| (path, usage)));
    }

    /// For a pattern, the folder that its matches are in.
    fn place(&self, word: &str) -> Option<PathBuf> {
        let mut path = if word.starts_with('/') { PathBuf::new() } else { self.cwd.clone()? };
        for name in Path::new(word).components() {
            match name {
                Component::ParentDir => drop(path.pop()),
                Component::CurDir => {}
                _ if name.as_os_str().to_string_lossy().contains(WILDCARDS) => break,
                _ => path.push(name),
            }
        }
        Some(path)
    }

    fn text(&self, node: Node<'_>) -> &str {
        self.script.get(node.byte_range()).unwrap_or_default()
    }

    fn words(&self, node: Node<'_>, field: &str) -> Vec<Option<String>> {
        node.children_by_field_name(field, &mut node.walk()).map(|it| self.word(it)).collect()
    }

    /// Unquoted, with `~` and a leading variable spelled out.
    fn word(&self, node: Node<'_>) -> Option<String> {
        let text = self.text(node);
        let word = shlex::split(text)?.pop().filter(|word| !word.contains('`'))?;
        let (start, rest) = word.split_at(word.find('/').unwrap_or(word.len()));
        let start = match start.strip_prefix('$').map(|name| name.trim_matches(['{', '}'])) {
            Some(name) => self.variables.iter().rfind(|(known, _)| known == name)?.1.clone(),
            None if start == "~" && text.starts_with('~') => self.home.display().to_string(),
            None => start.to_owned(),
        };
        Some(start + rest).filter(|word| !word.contains('$'))
    }
}

const WILDCARDS: [char; 3] = ['*', '?', '{'];

/// The folder that git's `arguments` make a worktree, or remove as one.
fn worktree(arguments: &[Option<String>]) -> Option<&str> {
    let mut words = arguments.iter().map(Option::as_deref);
    matches!((words.next()??, words.next()??), ("worktree", "add" | "remove")).then_some(())?;
    loop {
        match words.next()?? {
            "-b" | "-B" | "--reason" => drop(words.next()),
            option if option.starts_with('-') => {}
            folder => return Some(folder),
        }
    }
}

fn output_if(is_output: bool) -> PathUse {
    if is_output { PathUse::Output } else { PathUse::Read }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_and_redirections_name_paths_and_texts_do_not() {
        for (script, expected) in [
            ("pdftotext ~/'a b.pdf' - 2>>\"$HOME/log\"", "Write /h/log, Read /h/a b.pdf"),
            ("D=~/d; soffice --outdir ${D} $D/*.docx $X/y", "Output /h/d, Read /h/d"),
            ("cp a/b.pdf /usr/ && rm /c </d", "Output /usr, Write /usr/b.pdf, Write /c, Read /d"),
            ("git worktree add -q -b x ../y main", "Worktree /y, Read /y"),
            ("cd sub && cat ../a ../../b", "Read /b"),
            ("cd $X; cat ../b; echo ~/a; git commit -m 'fix ~/b'; cat <<E\n~/c\nE", ""),
        ] {
            let mut found = named(script, Path::new("/w"), Path::new("/h"));
            found.retain(|(path, _)| !path.starts_with("/w"));
            let mut found = Vec::from_iter(
                found.iter().map(|(path, usage)| format!("{usage:?} {}", path.display())),
            );
            let mut expected = Vec::from_iter(expected.split_terminator(", "));
            found.sort();
            expected.sort_unstable();
            assert_eq!(found, expected, "{script}");
        }
    }
}
