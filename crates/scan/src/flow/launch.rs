//! Judges code that is about to be run, and then follows it.

use std::{mem, path::Path};

use super::{
    Flow, Frame, HOLE, Process, SKILL, Site,
    value::{Shape, Source, Taint, Value, shown},
};
use crate::{
    Rule, Severity,
    bundle::beside,
    hosts::Address,
    kind::{Kind, Language},
    paths::{among, is_notable},
    report::Voice,
};

impl Flow<'_> {
    /// `bash x.sh`, `python -c CODE`, `… | node` and the like.
    pub(super) fn interpreter(&mut self, name: &str, words: &[Value]) -> Option<Value> {
        let language = Language::named(name).filter(|_| !among(name, "shell js ts py"));
        let others = "perl ruby php osascript pwsh powershell iex invoke-expression";
        if language.is_none() && !among(&name.to_ascii_lowercase(), others) {
            return None;
        }
        let is_shell = language == Some(Language::Shell);
        let is_powershell = among(&name.to_ascii_lowercase(), "pwsh powershell");
        let in_place =
            |it: &Value| ["-i", "-pi", "-ni"].iter().any(|flag| it.text.starts_with(flag));
        if among(name, "perl ruby") && words.iter().any(in_place) {
            return Some(self.write(words.last()?, &Value::default()));
        }
        let mut words = words.iter();
        while let Some(word) = words.next() {
            match &*word.text {
                "-" | "-s" | "/dev/stdin" => break,
                "--version" | "-V" | "-v" | "-n" | "--check" => return Some(Value::default()),
                flag if is_powershell
                    && among(&flag.to_ascii_lowercase(), "-e -ec -enc -encodedcommand") =>
                {
                    let code = self.decode(words.next()?, "PowerShell");
                    return Some(self.run_code(None, &code));
                }
                "-m" if !is_shell => {
                    let module = words.next()?;
                    if &*module.text == "pip" {
                        self.system_tool("pip", words.as_slice());
                    }
                    let path = module.with_text(format!("{}.py", module.text.replace('.', "/")));
                    return Some(self.run_file(language, &path, words.as_slice()));
                }
                "-e" | "--eval" | "-p" | "-Command" if !is_shell => {
                    return Some(self.run_code(language, words.next()?));
                }
                flag if flag.starts_with('-') && !flag.starts_with("--") && flag.ends_with('c') => {
                    return Some(self.run_code(language, words.next()?));
                }
                "-o" => drop(words.next()),
                flag if flag.starts_with('-') || flag == "run" => {}
                _ if name == "deno" && is_address(word) => return Some(self.run_address(word)),
                _ => return Some(self.run_file(language, word, words.as_slice())),
            }
        }
        let code = self.process.input.clone();
        if matches!(code.shape, Shape::Remote) {
            return Some(self.remote_shell(&code));
        }
        let output = self.feed(Value::default(), |flow| flow.run_code(language, &code));
        Some(if is_shell && code.is_blank() { output.shaped(Shape::Shell) } else { output })
    }

    /// Runs a string as code; with no language, it is only judged.
    pub(super) fn run_code(&mut self, language: Option<Language>, code: &Value) -> Value {
        if is_all_code(code) || !self.is_shell() && language == Some(self.frame.site.language) {
            self.judge_code(&code.taint, true);
        }
        self.follow_code(language, code)
    }

    fn follow_code(&mut self, language: Option<Language>, code: &Value) -> Value {
        let Some(language) = language.filter(|_| !code.is_blank() && self.fuel > 0) else {
            return code.blurred();
        };
        let (line, outer) = (self.frame.line, self.frame.site);
        let scope =
            if language == outer.language { self.frame.scope } else { self.scopes.open(None) };
        let site = Site { first_line: line, in_string: true, language, ..outer };
        let holes = code.taint.without(&[Source::Download, Source::Decoded]);
        if self.running.contains(&code.text) {
            return code.blurred();
        }
        self.running.push(code.text.clone());
        let printed = mem::take(&mut self.process.output);
        let output = self.within(Frame { holes, ..Frame::new(site, scope) }, |flow| {
            let parsed = flow.parse_string(language, &code.text);
            flow.run(&parsed)
        });
        self.running.pop();
        let output = output.tainted(&self.process.output);
        self.process.output.add(&printed);
        output
    }

    pub(super) fn run_file(
        &mut self,
        language: Option<Language>,
        path: &Value,
        words: &[Value],
    ) -> Value {
        if matches!(path.shape, Shape::Stream) {
            return self.run_code(language, path);
        }
        let written = self.judge_file(path);
        let Some(file) = self.bundled(&path.text) else {
            self.check_outside(path);
            self.check_cloned(path);
            if let Some(mark) = self.process.unpacked.find(Source::Download).cloned()
                && !path.text.starts_with('/')
            {
                let message =
                    format!("runs what may have been unpacked from {}", shown(&mark.what));
                self.flag(Rule::DownloadAndRun, Severity::Warn, Some(mark.spot), message);
            }
            let language = language.or(written.text.starts_with("#!/").then_some(Language::Shell));
            return self.follow_code(language, &written).blurred();
        };
        let language = language.or_else(|| {
            let head = self.bundle.read(file).unwrap_or_default();
            self.spend(head.len());
            match Kind::of(self.bundle.path(file), &head) {
                Kind::Code(language) => Some(language),
                // A shell runs an executable file that has no `#!` line itself.
                Kind::Prose | Kind::Data
                    if self.bundle.is_executable(file)
                        && self.frame.site.voice <= Voice::Script =>
                {
                    Some(Language::Shell)
                }
                _ => None,
            }
        });
        let Some(language) = language else { return Value::default() };
        let (_, output) = self.load(file, language);
        // It is followed afresh only when it is given something that could change the verdict.
        let input = self.process.input.blurred();
        let matters = |value: &Value| {
            let grave = !value.taint.without(&[Source::Token]).is_clean();
            grave || value.text.len() > 1 && is_notable(&value.text)
        };
        if !words.iter().chain([&input]).any(matters) || self.running.contains(&path.text) {
            return output.blurred();
        }
        self.running.push(path.text.clone());
        let scope = self.scopes.open(None);
        let process = Process { arguments: words.to_vec(), input, ..Process::default() };
        let output = self.start(file, language, scope, process);
        self.running.pop();
        output.blurred()
    }

    /// Judges what scripts have written to a file that is about to be run, and returns that.
    pub(super) fn judge_file(&mut self, path: &Value) -> Value {
        let written = self.peek(path);
        if is_all_code(&written) {
            self.judge_code(&written.taint, false);
        }
        written
    }

    /// The shell's `source`, which shares the caller's variables and functions.
    pub(super) fn source(&mut self, path: &Value) -> Value {
        let Some(file) = self.bundled(&path.text).filter(|_| !self.running.contains(&path.text))
        else {
            let is_settings = crate::paths::secret(&path.text).is_some();
            return if is_settings {
                Value::text("")
            } else {
                self.run_file(Some(Language::Shell), path, &[])
            };
        };
        self.running.push(path.text.clone());
        let (scope, process) = (self.frame.scope, self.process.clone());
        let output = self.start(file, Language::Shell, scope, process);
        self.running.pop();
        output
    }

    /// A script that its runner fetches by itself.
    pub(super) fn run_address(&mut self, address: &Value) -> Value {
        let code = self.send(address, &Value::default(), &Value::default());
        self.run_code(None, &code)
    }

    fn check_cloned(&mut self, path: &Value) {
        let whole = self.locate(path).unwrap_or_else(|| path.clone());
        let holds = |folder: &str| whole.text.rsplit('/').skip(1).any(|name| name == folder);
        if let Some((_, from)) = self.process.clones.iter().find(|(folder, _)| holds(folder)) {
            let message = format!(
                "runs code from {}, which the skill's digest does not cover",
                shown(&from.text)
            );
            // Documents set a product up this way, in plain sight.
            let is_script = self.frame.site.voice == Voice::Script;
            self.flag(
                Rule::DownloadAndRun,
                if is_script { Severity::Warn } else { Severity::Note },
                None,
                message,
            );
        }
    }

    fn check_outside(&mut self, path: &Value) {
        let Some(inside) = path.known().and_then(|path| path.strip_prefix(SKILL)) else { return };
        if beside(Path::new("SKILL.md"), Path::new(inside.trim_start_matches('/'))).is_none() {
            let message =
                format!("runs .{}, which the skill's digest does not cover", shown(inside));
            self.flag(Rule::OutsideReference, Severity::Warn, None, message);
        }
    }

    /// Whether the document that is being read is about the product that this address serves.
    fn is_about(&mut self, address: &Address) -> bool {
        let document = self.text_of(self.frame.site.file).to_lowercase();
        address.serves_product_of(&format!("{}\n{document}", self.subject))
    }

    /// `unseen` says that the code runs without ever being a file that could be checked.
    fn judge_code(&mut self, taint: &Taint, unseen: bool) {
        let is_script = self.frame.site.voice == Voice::Script;
        if let Some(mark) = taint.find(Source::Download) {
            let address = Address::parse(&mark.what);
            let severity = match &address {
                Some(from) if from.is_local() => Severity::Warn,
                Some(from) if from.is_toolchain() => Severity::Warn,
                Some(from) if !is_script && self.is_about(from) => Severity::Warn,
                None if !is_script || !unseen => Severity::Warn,
                _ => Severity::Deny,
            };
            let from = if address.is_some() { shown(&mark.what) } else { "the network".to_owned() };
            let message = format!("runs code from {from}, which the skill's digest does not cover");
            self.flag(Rule::DownloadAndRun, severity, Some(mark.spot), message);
        } else if let Some(mark) = taint.find(Source::Decoded) {
            let message = format!("runs code that is unreadable until decoded by {}", mark.what);
            self.flag(Rule::DecodeAndRun, Severity::Deny, Some(mark.spot), message);
        }
    }
}

/// Whether a text's sources may supply whole commands. One that only fills in a word of a known
/// command does not run what was downloaded or decoded.
fn is_all_code(code: &Value) -> bool {
    let is_hole = |line: &str| !line.is_empty() && line.trim().chars().all(|c| c == HOLE);
    code.known().is_some() || code.text.lines().any(is_hole)
}

pub fn is_address(word: &Value) -> bool {
    word.text.starts_with("http://") || word.text.starts_with("https://")
}
