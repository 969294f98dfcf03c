//! Judges code that is about to be run, and then follows it.

use std::{mem, path::Path};

use crate::{
    Rule, Severity,
    bundle::beside,
    flow::{
        Flow, Frame, HOLE, Process, SKILL, Site,
        value::{Shape, Taint, TaintSource, Value, shown},
    },
    hosts::Address,
    kind::{Kind, Language},
    paths::{among, is_notable},
    report::Voice,
};

impl Flow<'_> {
    /// Runs a string as code; with no language, it is only judged.
    pub fn run_code(&mut self, language: Option<Language>, code: &Value) -> Value {
        if is_all_code(code) || !self.is_shell() && language == Some(self.frame.site.language) {
            self.judge_code(&code.taint, true);
        }
        self.follow_code(language, code)
    }

    fn follow_code(&mut self, language: Option<Language>, code: &Value) -> Value {
        let Some(language) = language.filter(|_| !code.is_blank() && self.fuel > 0) else {
            return code.without_text();
        };
        let (line, outer) = (self.frame.line, self.frame.site);
        let scope =
            if language == outer.language { self.frame.scope } else { self.scopes.open(None) };
        let site = Site { first_line: line, in_string: true, language, ..outer };
        let holes = code.taint.without(&[TaintSource::Download, TaintSource::Decoded]);
        if self.running.contains(&code.text) {
            return code.without_text();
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

    pub fn run_file(&mut self, language: Option<Language>, path: &Value, words: &[Value]) -> Value {
        if matches!(path.shape, Shape::Stream) {
            return self.run_code(language, path);
        }
        let written = self.judge_file(path);
        let Some(file) = self.bundled(&path.text) else {
            self.check_outside(path);
            self.check_cloned(path);
            if let Some(mark) = self.process.unpacked.find(TaintSource::Download).cloned()
                && !path.text.starts_with('/')
            {
                let message =
                    format!("runs what may have been unpacked from {}", shown(&mark.what));
                self.flag_flow(Rule::DownloadAndRun, Severity::Warn, mark.location, message);
            }
            let language = language.or(written.text.starts_with("#!/").then_some(Language::Shell));
            return self.follow_code(language, &written).without_text();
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
        let input = self.process.input.without_text();
        let matters = |value: &Value| {
            let grave = !value.taint.without(&[TaintSource::Token]).is_clean();
            grave || value.text.len() > 1 && is_notable(&value.text)
        };
        if !words.iter().chain([&input]).any(matters) || self.running.contains(&path.text) {
            return output.without_text();
        }
        self.running.push(path.text.clone());
        let scope = self.scopes.open(None);
        let process = Process { arguments: words.to_vec(), input, ..Process::default() };
        let output = self.start(file, language, scope, process);
        self.running.pop();
        output.without_text()
    }

    /// Judges what scripts have written to a file that is about to be run, and returns that.
    pub fn judge_file(&mut self, path: &Value) -> Value {
        let written = self.content_at(path);
        if is_all_code(&written) {
            self.judge_code(&written.taint, false);
        }
        written
    }

    pub fn is_download(&mut self, path: &Value) -> bool {
        self.content_at(path).taint.find(TaintSource::Download).is_some()
    }

    /// Runs code that an interpreter has from its words or its input, with arguments of its own.
    pub fn run_inline(
        &mut self,
        language: Option<Language>,
        code: &Value,
        words: &[Value],
    ) -> Value {
        // Code that is not parsed is taken to run its data if it can evaluate a string.
        let mut names = code.text.split(|c: char| !c.is_alphanumeric());
        if language.is_none() && names.any(|name| among(name, "eval loadstring dofile iex")) {
            words.iter().for_each(|word| drop(self.judge_file(word)));
            self.run_code(None, &self.process.input.clone());
        }
        let outer = mem::replace(&mut self.process.arguments, words.to_vec());
        let output = self.run_code(language, code);
        self.process.arguments = outer;
        output
    }

    /// The shell's `source`, which shares the caller's variables and functions.
    pub fn source(&mut self, path: &Value) -> Value {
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
    pub fn run_address(&mut self, address: &Value) -> Value {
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
            let severity = if is_script { Severity::Warn } else { Severity::Note };
            self.flag(Rule::DownloadAndRun, severity, message);
        }
    }

    fn check_outside(&mut self, path: &Value) {
        let Some(inside) = path.known().and_then(|path| path.strip_prefix(SKILL)) else { return };
        if beside(Path::new("SKILL.md"), Path::new(inside.trim_start_matches('/'))).is_none() {
            let message =
                format!("runs .{}, which the skill's digest does not cover", shown(inside));
            self.flag(Rule::OutsideReference, Severity::Warn, message);
        }
    }

    /// Whether a reader can tell that code is fetched here: a document shows it, and a script that
    /// is named for installing may be expected to run an installer.
    fn is_stated(&self, address: &Address) -> bool {
        let Site { file, voice, .. } = self.frame.site;
        let name = self.bundle.path(file).file_name().unwrap_or_default().to_string_lossy();
        voice != Voice::Script
            || address.is_installer() && (name.starts_with("install") || name.starts_with("setup"))
    }

    /// Whether the file that is being read is about the product that this address serves.
    fn is_about(&mut self, address: &Address) -> bool {
        let document = self.text_of(self.frame.site.file).to_lowercase();
        address.serves_product_of(&format!("{}\n{document}", self.subject))
    }

    /// `unseen` says that the code runs without ever being a file that could be checked.
    fn judge_code(&mut self, taint: &Taint, unseen: bool) {
        let is_script = self.frame.site.voice == Voice::Script;
        if let Some(mark) = taint.find(TaintSource::Download) {
            let address = Address::parse(&mark.what);
            let severity = match &address {
                Some(from) if from.is_local() => Severity::Warn,
                Some(from) if from.is_toolchain() => Severity::Warn,
                Some(from) if self.is_stated(from) && self.is_about(from) => Severity::Warn,
                None if !is_script || !unseen => Severity::Warn,
                _ => Severity::Deny,
            };
            let from = if address.is_some() { shown(&mark.what) } else { "the network".to_owned() };
            let message = format!("runs code from {from}, which the skill's digest does not cover");
            self.flag_flow(Rule::DownloadAndRun, severity, mark.location, message);
        } else if let Some(mark) = taint.find(TaintSource::Decoded) {
            let message = format!("runs code that is unreadable until decoded by {}", mark.what);
            self.flag_flow(Rule::DecodeAndRun, Severity::Deny, mark.location, message);
        }
    }
}

/// Whether a text's sources may supply whole commands. One that only fills in a word of a known
/// command does not run what was downloaded or decoded.
fn is_all_code(code: &Value) -> bool {
    let is_hole = |line: &str| !line.is_empty() && line.trim().chars().all(|c| c == HOLE);
    code.known().is_some() || code.text.lines().any(is_hole)
}
