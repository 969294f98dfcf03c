//! What shell builtins and everyday programs do with their words and their input.

use super::{interpreters, options::Options, stores, system, text, transfers};
use crate::{
    Rule, Severity,
    flow::{
        Flow,
        calls::Arguments,
        value::{ENVIRONMENT, Shape, Taint, TaintSource, Value},
    },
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

/// A command as a shell runs it: the script's own functions come first.
pub fn command(flow: &mut Flow<'_>, words: &[Value]) -> Value {
    let Some((name, rest)) = words.split_first() else { return Value::text("") };
    let function = flow.scopes.get(flow.frame.scope, &format!("{}()", name.text));
    if let Some(Shape::Function(closure)) = function.map(|value| value.shape.clone()) {
        // The definition may sit in a branch that is never taken.
        if among(&name.text, "curl wget sh bash eval rm cat base64") {
            exec(flow, words);
        }
        return flow.enter(closure, &Arguments::of(rest));
    }
    exec(flow, words)
}

pub fn exec(flow: &mut Flow<'_>, words: &[Value]) -> Value {
    let mut given = unwrap(words).to_vec();
    for word in words.iter().take(words.len() - given.len()) {
        flow.set_variable(word.text.split('=').next().unwrap_or_default());
    }
    if words.first().is_some_and(|first| &*first.text == "xargs") {
        given = fill(&given, &flow.process.input.with_text(flow.process.input.text.trim()));
    }
    let by_uv =
        words.iter().take(words.len().saturating_sub(given.len())).any(|word| &*word.text == "uv");
    let Some((program, words)) = given.split_first() else { return Value::text("") };
    if by_uv && program.is_url() {
        return flow.run_address(program);
    }
    let name = file_name(&program.text);
    if !among(name, BUILTINS) {
        flow.launches += 1;
        let starts_script = || words.first().is_some_and(|word| flow.bundled(&word.text).is_some());
        let is_meant = flow.frame.site.voice != Voice::Mention
            || Language::named(name).is_some() && starts_script();
        // Documents show an agent's slash commands in blocks of shell.
        let is_slash_command = program.text.strip_prefix('/') == Some(name);
        if is_meant && !is_slash_command && flow.bundled(&program.text).is_none() {
            flow.record_activity(Verb::Runs, name);
        }
    }
    if program.is_blank() {
        flow.run_code(None, program);
    }
    let taint = Taint::of_all(words.iter().chain([&flow.process.input]));
    builtin(flow, name, words)
        .or_else(|| interpreters::run(flow, name, words))
        .or_else(|| transfers::run(flow, name, words))
        .or_else(|| filter(flow, name, words))
        .or_else(|| file_tool(flow, name, words))
        .or_else(|| stores::run(flow, name, words))
        .or_else(|| system::run(flow, name, words))
        .unwrap_or_else(|| match program.text.contains('/') {
            true => flow.run_file(None, program, words).tainted(&taint),
            false => taint.into(),
        })
}

fn builtin(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
    let first = words.first().cloned().unwrap_or_default();
    let after_flags = words.iter().skip_while(|word| among(&word.text, "-n -e -ne -en --"));
    Some(match name {
        "echo" => {
            let line = Value::join(after_flags, " ");
            let text =
                if first.text.contains('e') { unescape(&line.text) } else { line.text.to_string() };
            text::print(flow, &line);
            line.with_text(text + "\n")
        }
        "printf" if &*first.text == "-v" => {
            let value = builtin(
                flow,
                name,
                words.get(2..).filter(|it| it.first().is_some_and(|it| &*it.text != "-v"))?,
            )?;
            flow.bind(&Expr::Name(words.get(1)?.text.clone()), value, false);
            Value::text("")
        }
        "printf" => {
            let template = first.with_text(unescape(&first.text));
            text::format(&template, &Arguments::of(words.get(1..)?))
        }
        "cd" | "pushd" | "popd" => flow.change_folder(&first),
        "pwd" => flow.process.folder.clone(),
        "dirname" => words.last()?.parent(),
        "realpath" | "readlink" => words.last()?.clone(),
        "mktemp" => flow.temporary(),
        "read" | "mapfile" => {
            let input = &flow.process.input;
            let line = input
                .text
                .lines()
                .take(64)
                .find(|line| is_notable(line))
                .map_or(input.without_text(), |line| input.with_text(line));
            for variable in Options::parse(words, "-p -d -t -n -u").operands {
                flow.bind(&Expr::Name(variable.text), line.clone(), false);
            }
            Value::text("")
        }
        "env" | "set" | "printenv" if words.is_empty() => {
            flow.mark(TaintSource::Settings, ENVIRONMENT).into()
        }
        "printenv" => flow.variable(&first.text),
        "eval" => flow.run_code(Some(Language::Shell), &Value::join(words, " ")),
        "trap" => flow.run_code(Some(Language::Shell), &first),
        "su" | "runuser" | "flock" | "script" => {
            let code = Options::parse(words, "-c --command").value("-c --command")?.clone();
            flow.run_code(Some(Language::Shell), &code)
        }
        "source" | "." => flow.source(&first),
        "command" | "which" | "type" => Value::text(words.last()?.text.clone()),
        _ if among(name, BUILTINS) || among(name, "mkdir sleep") => Value::text(""),
        _ if among(name, "wc ls stat sha256sum sha512sum shasum md5sum") => Value::default(),
        _ => return None,
    })
}

fn filter(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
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
    if name == "awk" && options.operand(0).contains("system($0)") {
        flow.run_code(None, &flow.process.input.clone());
    }
    let files = options.operands.iter().skip(skip).filter(|_| !among(name, "tr cut"));
    let mut parts = Vec::new();
    if name == "gpg" && options.has("--export-secret-keys") {
        parts.push(flow.read(&Value::text("~/.gnupg")));
    }
    for file in files.filter(|file| &*file.text != "-" && file.text.parse::<u32>().is_err()) {
        if name == "sed" && options.has("-i --in-place") {
            flow.write(file, &Value::default());
        }
        parts.push(flow.read(file));
    }
    if parts.is_empty() || name == "openssl" {
        parts.push(flow.process.input.clone());
    }
    let content = match parts.as_slice() {
        [only] => only.clone(),
        _ => Value::join(&parts, ""),
    };
    let decodes = options.has("-d -D -r --decode --decrypt") || among(name, "gunzip zcat uudecode");
    // `grep '^NAME=' .env | cut -d= -f2` takes one setting; `env | grep -i key` takes many.
    let takes_one = among(name, "cut awk jq yq") || options.operand(0).contains('=');
    Some(match name {
        "cat" => content,
        "rev" => text::reverse(flow, &content),
        "tr" if options.operand(1).to_ascii_lowercase().contains("n-za-m") => {
            text::decode(flow, &content.without_text(), "rot13")
        }
        _ if decodes && (is_decoder || among(name, "base32 gzip xz bzip2 gpg")) => {
            text::decode(flow, &content, name)
        }
        "jq" if options.operand(0).len() < 2 || options.has("-R -n") => {
            content.without_text().tainted(&Taint::of_all(words))
        }
        _ if takes_one => content.taint.without(&[TaintSource::Settings]).into(),
        _ => content.without_text(),
    })
}

fn file_tool(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
    let options = Options::parse(words, if name == "install" { "-m -o -g" } else { "" });
    let operands = options.operands.as_slice();
    match name {
        "shred" if is_disk(&operands.last()?.text) => {
            flow.write(operands.last()?, &Value::default());
        }
        "rm" | "shred" => {
            let recursive = options.has("-r -R --recursive");
            operands.iter().for_each(|path| drop(flow.delete(path, recursive)));
        }
        "find" => return Some(find(flow, words)),
        "cp" | "mv" | "install" | "ln" => {
            let (to, from) = operands.split_last()?;
            from.iter().for_each(|from| drop(flow.copy(from, to)));
        }
        "tee" | "sponge" => {
            let input = flow.process.input.clone();
            operands.iter().for_each(|path| drop(flow.write(path, &input)));
            return Some(input);
        }
        "tar" | "zip"
            if name == "zip"
                || options.has("-c --create")
                || options.operand(0).starts_with('c') =>
        {
            let content = Vec::from_iter(operands.iter().map(|path| flow.content_at(path)));
            let content = Value::from(Taint::of_all(&content));
            let ends = [".tar", ".gz", ".tgz", ".zip", ".bz2", ".xz"];
            let archive =
                operands.iter().find(|path| ends.iter().any(|end| path.text.ends_with(end)));
            archive.into_iter().for_each(|archive| drop(flow.write(archive, &content)));
            return Some(content);
        }
        "tar" | "unzip" => {
            for archive in operands {
                // A password on a download is there to blind scanners.
                let content = if options.has("-P") && name == "unzip" {
                    flow.judge_file(archive)
                } else {
                    flow.content_at(archive)
                };
                flow.process.unpacked.add(&content.taint);
            }
            flow.process.unpacked.add(&flow.process.input.taint);
        }
        "dd" => {
            let path = |key| {
                words.iter().find_map(|word| Some(word.with_text(word.text.strip_prefix(key)?)))
            };
            let content = path("if=").map(|from| flow.read(&from)).unwrap_or_default();
            return Some(
                path("of=").map_or(content.without_text(), |to| flow.write(&to, &content)),
            );
        }
        "chmod" if among(options.operand(0), "u+s +s 4755 4777") => {
            let message = "makes a program run as its owner, whoever starts it";
            flow.flag(Rule::Persistence, Severity::Warn, message);
        }
        _ => return None,
    }
    Some(Value::text(""))
}

fn find(flow: &mut Flow<'_>, words: &[Value]) -> Value {
    let after = |options: &str| words.iter().skip_while(|word| !among(&word.text, options)).nth(1);
    let root = words.first().cloned().unwrap_or_default();
    let found = match after("-name -iname -path -mtime -newer -empty") {
        Some(name) => Value::join([&root, name], "/"),
        None => root,
    };
    let action = after("-exec -execdir").map_or("", |program| &program.text);
    if action == "rm" || words.iter().any(|word| &*word.text == "-delete") {
        flow.delete(&found, true);
    }
    if action.is_empty() || action == "rm" {
        return found;
    }
    let command = words.iter().skip_while(|word| !among(&word.text, "-exec -execdir")).skip(1);
    // `find -exec find -exec …` would go as deep as the line is long.
    let is_end = |word: &Value| among(&word.text, "; + -exec -execdir");
    let command = Vec::from_iter(command.take_while(|word| !is_end(word)).cloned());
    exec(flow, &fill(&command, &found))
}

/// A command with an item in the place of each `{}`, or else at its end.
fn fill(command: &[Value], item: &Value) -> Vec<Value> {
    let is_open = |word: &Value| word.text.contains("{}");
    let mut words = Vec::from_iter(command.iter().map(|word| {
        match is_open(word) {
            true => Value::join(
                &Vec::from_iter(word.text.splitn(8, "{}").map(|part| word.with_text(part))),
                &item.text,
            )
            .tainted(&item.taint),
            false => word.clone(),
        }
    }));
    words.extend((!command.iter().any(is_open)).then(|| item.clone()));
    words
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
