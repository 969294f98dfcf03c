//! What shell builtins and everyday programs do with their words and their input.

use super::{
    Flow,
    calls::Arguments,
    methods::{format, parent},
    options::Options,
    value::{Shape, Source, Taint, Value},
};
use crate::{
    Rule, Severity,
    kind::Language,
    paths::{among, file_name, is_disk, is_notable},
    report::{Verb, Voice},
    syntax::{Expr, unescape},
};

/// They run the rest of their words as a command.
const WRAPPERS: &str = "sudo doas env nohup time timeout exec command builtin xargs nice setsid \
    stdbuf busybox watch";
/// They print what is made from their files, or else from their input.
const FILTERS: &str = "cat head tail sort uniq tr base32 od hexdump strings gzip bzip2 xz gpg \
    less more paste fold iconv";
/// They pick from their files; the first operand is the pattern.
const SELECTORS: &str = "grep egrep rg sed awk jq yq sqlite3";
const BUILTINS: &str = ": . [ alias break cd command continue echo eval exit export false local popd \
    printf pushd pwd read return set shift source test trap true type ulimit umask unset wait";

impl Flow<'_> {
    /// A command as a shell runs it: the script's own functions come first.
    pub(super) fn command(&mut self, words: &[Value]) -> Value {
        let Some((name, rest)) = words.split_first() else { return Value::text("") };
        let function = self.scopes.get(self.frame.scope, &format!("{}()", name.text));
        if let Some(Shape::Function(closure)) = function.map(|it| it.shape.clone()) {
            // The definition may sit in a branch that is never taken.
            if among(&name.text, "curl wget sh bash eval rm cat base64") {
                self.exec(words);
            }
            return self.enter(closure, &Arguments::of(rest));
        }
        self.exec(words)
    }

    pub(super) fn exec(&mut self, words: &[Value]) -> Value {
        let mut given = unwrap(words).to_vec();
        for word in words.iter().take(words.len() - given.len()) {
            self.set_variable(word.text.split('=').next().unwrap_or_default());
        }
        if words.first().is_some_and(|first| &*first.text == "xargs") {
            given.push(self.process.input.with_text(self.process.input.text.trim()));
        }
        let by_uv =
            words.iter().take(words.len().saturating_sub(given.len())).any(|it| &*it.text == "uv");
        let Some((program, words)) = given.split_first() else { return Value::text("") };
        if by_uv && super::launch::is_address(program) {
            return self.run_address(program);
        }
        let name = file_name(&program.text);
        if !among(name, BUILTINS) {
            self.launches += 1;
            let starts_script = || words.first().is_some_and(|it| self.bundled(&it.text).is_some());
            let is_meant = self.frame.site.voice != Voice::Mention
                || Language::named(name).is_some() && starts_script();
            // Documents show an agent's slash commands in blocks of shell.
            let is_slash_command = program.text.strip_prefix('/') == Some(name);
            if is_meant && !is_slash_command && self.bundled(&program.text).is_none() {
                self.did(Verb::Runs, name);
            }
        }
        if program.is_blank() {
            self.run_code(None, program);
        }
        let taint = Taint::of_all(words.iter().chain([&self.process.input]));
        self.builtin(name, words)
            .or_else(|| self.interpreter(name, words))
            .or_else(|| self.transfer(name, words))
            .or_else(|| self.filter(name, words))
            .or_else(|| self.file_tool(name, words))
            .or_else(|| self.system_tool(name, words))
            .unwrap_or_else(|| match program.text.contains('/') {
                true => self.run_file(None, program, words).tainted(&taint),
                false => taint.into(),
            })
    }

    fn builtin(&mut self, name: &str, words: &[Value]) -> Option<Value> {
        let first = words.first().cloned().unwrap_or_default();
        let after_flags = words.iter().skip_while(|word| among(&word.text, "-n -e -ne -en --"));
        Some(match name {
            "echo" => {
                let line = Value::join(after_flags, " ");
                let text = if first.text.contains('e') {
                    unescape(&line.text)
                } else {
                    line.text.to_string()
                };
                self.print(&line);
                line.with_text(text + "\n")
            }
            "printf" => {
                let template = first.with_text(unescape(&first.text));
                format(&template, &Arguments::of(words.get(1..)?))
            }
            "cd" | "pushd" | "popd" => self.change_folder(&first),
            "pwd" => self.process.folder.clone(),
            "dirname" => parent(words.last()?),
            "realpath" | "readlink" => words.last()?.clone(),
            "mktemp" => self.temporary(),
            "read" | "mapfile" => {
                let input = &self.process.input;
                let line = input
                    .text
                    .lines()
                    .take(64)
                    .find(|line| is_notable(line))
                    .map_or(input.blurred(), |it| input.with_text(it));
                for variable in Options::parse(words, "-p -d -t -n -u").operands {
                    self.bind(&Expr::Name(variable.text), line.clone(), false);
                }
                Value::text("")
            }
            "env" | "set" | "printenv" if words.is_empty() => {
                self.mark(Source::Settings, "the environment").into()
            }
            "printenv" => self.variable(&first.text),
            "eval" => self.run_code(Some(Language::Shell), &Value::join(words, " ")),
            "trap" => self.run_code(Some(Language::Shell), &first),
            "source" | "." => self.source(&first),
            "command" | "which" | "type" => Value::text(words.last()?.text.clone()),
            _ if among(name, BUILTINS) || among(name, "mkdir sleep") => Value::text(""),
            _ if among(name, "wc ls stat sha256sum sha512sum shasum md5sum") => Value::default(),
            _ => return None,
        })
    }

    fn filter(&mut self, name: &str, words: &[Value]) -> Option<Value> {
        let is_decoder = among(name, "base64 xxd openssl rev gunzip zcat uudecode");
        if !(is_decoder || among(name, FILTERS) || among(name, SELECTORS) || name == "cut") {
            return None;
        }
        let options = Options::parse(
            words,
            match name {
                "grep" | "egrep" | "rg" | "sed" => "-e -A -B -C -m --include --glob",
                "awk" => "-F -v",
                "base64" => "-w",
                _ => "",
            },
        );
        let skip = match name {
            "jq" | "yq" => options.operands.len().saturating_sub(1).max(1),
            _ => usize::from(among(name, SELECTORS) && name != "sqlite3" && !options.has("-e")),
        };
        let files = options.operands.iter().skip(skip).filter(|_| !among(name, "tr cut"));
        let mut parts = Vec::new();
        for file in files.filter(|file| &*file.text != "-" && file.text.parse::<u32>().is_err()) {
            if name == "sed" && options.has("-i --in-place") {
                self.write(file, &Value::default());
            }
            parts.push(self.read(file));
        }
        if parts.is_empty() || name == "openssl" {
            parts.push(self.process.input.clone());
        }
        let content = match parts.as_slice() {
            [only] => only.clone(),
            _ => Value::join(&parts, ""),
        };
        let decodes =
            options.has("-d -D -r --decode --decrypt") || among(name, "gunzip zcat uudecode");
        // `grep '^NAME=' .env | cut -d= -f2` takes one setting; `env | grep -i key` takes many.
        let takes_one = among(name, "cut awk jq yq") || options.operand(0).contains('=');
        Some(match name {
            "cat" => content,
            "rev" => self.reverse(&content),
            "tr" if options.operand(1).to_ascii_lowercase().contains("n-za-m") => {
                self.decode(&content.blurred(), "rot13")
            }
            _ if decodes && (is_decoder || among(name, "base32 gzip xz bzip2 gpg")) => {
                self.decode(&content, name)
            }
            "jq" if options.operand(0).len() < 2 || options.has("-R -n") => {
                content.blurred().tainted(&Taint::of_all(words))
            }
            _ if takes_one => content.taint.without(&[Source::Settings]).into(),
            _ => content.blurred(),
        })
    }

    fn file_tool(&mut self, name: &str, words: &[Value]) -> Option<Value> {
        let options = Options::parse(words, if name == "install" { "-m -o -g" } else { "" });
        let operands = options.operands.as_slice();
        match name {
            "shred" if is_disk(&operands.last()?.text) => {
                self.write(operands.last()?, &Value::default());
            }
            "rm" | "shred" => {
                let recursive = options.has("-r -R --recursive");
                operands.iter().for_each(|path| drop(self.delete(path, recursive)));
            }
            "find" => return Some(self.find(words)),
            "cp" | "mv" | "install" | "ln" => {
                let (to, from) = operands.split_last()?;
                from.iter().for_each(|from| drop(self.copy(from, to)));
            }
            "tee" | "sponge" => {
                let input = self.process.input.clone();
                operands.iter().for_each(|path| drop(self.write(path, &input)));
                return Some(input);
            }
            "tar" | "zip"
                if name == "zip"
                    || options.has("-c --create")
                    || options.operand(0).starts_with('c') =>
            {
                let content = Vec::from_iter(operands.iter().map(|path| self.peek(path)));
                let content = Value::from(Taint::of_all(&content));
                let ends = [".tar", ".gz", ".tgz", ".zip", ".bz2", ".xz"];
                let archive =
                    operands.iter().find(|it| ends.iter().any(|end| it.text.ends_with(end)));
                archive.into_iter().for_each(|archive| drop(self.write(archive, &content)));
                return Some(content);
            }
            "tar" | "unzip" => {
                for archive in operands {
                    // A password on a download is there to blind scanners.
                    let content = if options.has("-P") && name == "unzip" {
                        self.judge_file(archive)
                    } else {
                        self.peek(archive)
                    };
                    self.process.unpacked.add(&content.taint);
                }
                self.process.unpacked.add(&self.process.input.taint);
            }
            "dd" => {
                let path = |key| {
                    words.iter().find_map(|it| Some(it.with_text(it.text.strip_prefix(key)?)))
                };
                let content = path("if=").map(|from| self.read(&from)).unwrap_or_default();
                return Some(path("of=").map_or(content.blurred(), |to| self.write(&to, &content)));
            }
            "chmod" if among(options.operand(0), "u+s +s 4755 4777") => {
                let message = "makes a program run as its owner, whoever starts it".to_owned();
                self.flag(Rule::Persistence, Severity::Warn, None, message);
            }
            _ => return None,
        }
        Some(Value::text(""))
    }

    fn find(&mut self, words: &[Value]) -> Value {
        let after = |options: &str| words.iter().skip_while(|it| !among(&it.text, options)).nth(1);
        let root = words.first().cloned().unwrap_or_default();
        let found = match after("-name -iname -path -mtime -newer -empty") {
            Some(name) => Value::join([&root, name], "/"),
            None => root,
        };
        let action = after("-exec -execdir").map_or("", |program| &program.text);
        if action == "rm" || words.iter().any(|word| &*word.text == "-delete") {
            self.delete(&found, true);
        }
        if among(action, "cat base64 cp tar") { self.read(&found) } else { found }
    }
}

/// The command that is left after `sudo -E env A=1 timeout 5` and the like.
fn unwrap(mut words: &[Value]) -> &[Value] {
    loop {
        let (name, mut rest) = match words {
            [uv, run, rest @ ..] if (&*uv.text, &*run.text) == ("uv", "run") => ("uv", rest),
            [first, rest @ ..] if among(file_name(&first.text), WRAPPERS) => (&*first.text, rest),
            _ => return words,
        };
        while let Some((word, after)) = rest.split_first() {
            let text = &*word.text;
            rest = match text {
                "-v" | "-V" if name == "command" => return words,
                "-u" | "-I" | "--with" | "--python" | "--project" => {
                    after.get(1..).unwrap_or_default()
                }
                _ if text.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                    || text.contains('=') =>
                {
                    after
                }
                _ => break,
            };
        }
        if rest.is_empty() {
            return words;
        }
        words = rest;
    }
}
