//! Which of an interpreter's words is its code, and which are that code's data.

use std::slice;

use super::{system, text};
use crate::{
    flow::{
        Flow,
        value::{Shape, Value},
    },
    kind::Language,
    paths::among,
};

/// An interpreter's options, by what they do.
struct Flags {
    /// The next word is code.
    code: &'static str,
    /// The next word is a file of code that runs first.
    preload: &'static str,
    /// The next word is a setting.
    valued: &'static str,
    /// Nothing runs.
    inert: &'static str,
}

impl Flags {
    fn of(name: &str, language: Option<Language>) -> Option<Self> {
        let (code, preload, valued, inert) = match (language, name) {
            (Some(Language::Shell), _) => ("-c", "--rcfile --init-file", "-o -O +o +O", "-n"),
            (Some(Language::Python), _) => ("-c", "", "-W -X", "-V"),
            (_, "deno") => ("eval", "", "-c --config", "-V"),
            (Some(_), _) => (
                "-e --eval -p --print eval",
                "-r --require --import --loader",
                "--input-type",
                "-v -V -c --check",
            ),
            (None, "perl") => ("-e -E", "", "-I", "-v -V"),
            (None, "ruby") => ("-e", "-r", "-I -C -E", "-c"),
            (None, "php") => ("-r -R", "", "-d -c", "-v -l"),
            (None, "lua" | "luajit") => ("-e", "", "-l", "-v"),
            (None, "rscript") => ("-e", "", "", ""),
            (None, "julia") => ("-e -E --eval", "-L --load", "-t -p", "-v"),
            (None, "fish" | "csh" | "tcsh" | "nu") => ("-c --command", "", "", "-n"),
            (None, "tclsh" | "expect") => ("-c", "", "", ""),
            (None, "osascript") => ("-e", "", "-l -s", ""),
            (None, "pwsh" | "powershell" | "iex" | "invoke-expression") => {
                ("-c -command", "", "-executionpolicy -ep -windowstyle -w", "-v")
            }
            _ => return None,
        };
        Some(Self { code, preload, valued, inert })
    }
}

/// `bash x.sh`, `python -c CODE`, `… | node` and the like.
pub fn run(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
    let language = Language::named(name).filter(|_| !among(name, "shell js ts py"));
    // As in `lua5.4` and `php8.3`.
    let name =
        &name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').to_ascii_lowercase();
    let flags = Flags::of(name, language)?;
    let (is_shell, is_python) =
        (language == Some(Language::Shell), language == Some(Language::Python));
    let is_powershell = among(name, "pwsh powershell");
    let in_place =
        |word: &Value| ["-i", "-pi", "-ni"].iter().any(|flag| word.text.starts_with(flag));
    if among(name, "perl ruby") && words.iter().any(in_place) {
        return Some(flow.write(words.last()?, &Value::default()));
    }
    // The letters whose value follows at once, as in `-Mlocale`.
    let attaching = match language {
        Some(Language::Python) => "-mWX",
        Some(_) => "-",
        None => "-mMIrd",
    };
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let flag = if is_powershell { &word.text.to_ascii_lowercase() } else { &*word.text };
        // In `-lane` or `-xc`, only the last letter takes a word.
        let letters = flag.strip_prefix('-').filter(|letters| {
            !is_powershell && !letters.starts_with(|letter| attaching.contains(letter))
        });
        let last = letters.and_then(|it| it.chars().last()).map(|letter| format!("-{letter}"));
        let has = |letter| is_shell && letters.is_some_and(|letters| letters.contains(letter));
        let is = |options| among(flag, options) || last.iter().any(|it| among(it, options));
        match flag {
            "-" | "/dev/stdin" => break,
            _ if flag == "--version" || among(flag, flags.inert) => return Some(Value::default()),
            "-e" | "-ec" | "-enc" | "-encodedcommand" if is_powershell => {
                let code = text::decode(flow, words.next()?, "PowerShell");
                return Some(flow.run_code(None, &code));
            }
            _ if is_python && flag.starts_with("-m") => {
                let attached = flag.get(2..).filter(|module| !module.is_empty());
                let module =
                    attached.map(|it| word.with_text(it)).or_else(|| words.next().cloned())?;
                if &*module.text == "pip" {
                    system::run(flow, "pip", words.as_slice());
                }
                let path = module.with_text(format!("{}.py", module.text.replace('.', "/")));
                return Some(flow.run_file(language, &path, words.as_slice()));
            }
            _ if is(flags.code) || has('c') => {
                let code = words.next()?;
                // A shell takes the next word for its own name.
                let data = words.as_slice().get(usize::from(is_shell)..).unwrap_or_default();
                return Some(flow.run_inline(language, code, data));
            }
            _ if among(flag, flags.preload) => drop(flow.run_file(language, words.next()?, &[])),
            _ if is(flags.valued) => drop(words.next()),
            _ if has('s') => break,
            _ if flag.starts_with('-') || flag == "run" => {}
            _ if name == "deno" && word.is_url() => return Some(flow.run_address(word)),
            _ => return Some(flow.run_file(language, word, words.as_slice())),
        }
    }
    Some(run_input(flow, language, words))
}

/// The code is its input, so the words that are left are data.
fn run_input(
    flow: &mut Flow<'_>,
    language: Option<Language>,
    words: slice::Iter<'_, Value>,
) -> Value {
    let code = flow.process.input.clone();
    if matches!(code.shape, Shape::Connection) {
        return flow.remote_shell(&code);
    }
    let data = Vec::from_iter(words.skip_while(|word| &*word.text == "--").cloned());
    let output = flow.feed(Value::default(), |flow| flow.run_inline(language, &code, &data));
    let is_open_shell = language.is_some() && code.is_blank();
    if is_open_shell { output.shaped(Shape::Shell) } else { output }
}
