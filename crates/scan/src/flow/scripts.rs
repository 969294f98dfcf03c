//! Finds, parses and starts the skill's scripts, once each, and reports what could not be had.

use std::{
    collections::{HashMap, HashSet},
    mem,
    path::Path,
    sync::Arc,
};

use skillrein_core::base::Error;

use super::{
    Flow, Frame, HOLE, Process, SKILL, Site,
    models::{library, text},
    value::{ScopeId, Shape, Value},
};
use crate::{
    Rule, Severity,
    bundle::{Bundle, FileId},
    kind::Language,
    paths::file_name,
    report::Voice,
    syntax::{CodeParser, Expr, Gap},
};

#[derive(Default)]
pub struct Scripts<'a> {
    by_name: HashMap<&'a str, Vec<FileId>>,
    parser: CodeParser,
    parsed_files: HashMap<(FileId, Language), Arc<Expr>>,
    parsed_strings: HashMap<(Arc<str>, Language), Arc<Expr>>,
    /// The files that a script has read as data.
    pub contents: HashMap<FileId, Arc<str>>,
    /// A limit is reported once for each file, not for each of its code blocks.
    limits_met: HashSet<(FileId, &'static str)>,
    /// The first file that could not be read.
    pub failure: Option<Error>,
}

impl<'a> Scripts<'a> {
    pub fn of(bundle: &Bundle<'a>) -> Self {
        let mut scripts = Self::default();
        for (file, path, _) in bundle.files() {
            let name = file_name(path.to_str().unwrap_or_default());
            scripts.by_name.entry(name).or_default().push(file);
        }
        scripts
    }
}

impl Flow<'_> {
    fn parse_script(&mut self) -> Arc<Expr> {
        let Site { file, language, .. } = self.frame.site;
        if let Some(code) = self.scripts.parsed_files.get(&(file, language)) {
            return code.clone();
        }
        let text = self.text_of(file);
        let code = self.parse(language, &text);
        self.scripts.parsed_files.insert((file, language), code.clone());
        code
    }

    pub(super) fn parse_string(&mut self, language: Language, text: &Arc<str>) -> Arc<Expr> {
        self.spend(text.len());
        if let Some(code) = self.scripts.parsed_strings.get(&(text.clone(), language)) {
            return code.clone();
        }
        let code = self.parse(language, text);
        self.scripts.parsed_strings.insert((text.clone(), language), code.clone());
        code
    }

    fn parse(&mut self, language: Language, text: &str) -> Arc<Expr> {
        let parsed = self.scripts.parser.parse(language, text);
        parsed.gap.into_iter().for_each(|gap| self.report_gap(gap));
        parsed.code
    }

    pub(super) fn report_gap(&mut self, gap: Gap) {
        let Site { file, voice, in_string, .. } = self.frame.site;
        let extension = self.bundle.path(file).extension().unwrap_or_default();
        match gap {
            Gap::Limit(what) => {
                if self.scripts.limits_met.insert((file, what)) {
                    let message = format!("not analysed in full: it is over the limit of {what}");
                    self.collector.add(Rule::Incomplete, Severity::Warn, self.location(), message);
                }
            }
            // Bundlers import these; they are followed all the same, since Node would run them.
            Gap::Syntax { .. }
                if extension == "css" || extension == "scss" || extension == "svg" => {}
            Gap::Syntax { row } if voice == Voice::Script && !in_string => {
                let message = "the parser lost its way here, and may have missed something";
                self.collector.add(Rule::Incomplete, Severity::Warn, file.at(row + 1), message);
            }
            // Examples in documents are often fragments.
            Gap::Syntax { .. } => {}
        }
    }

    pub(super) fn text_of(&mut self, file: FileId) -> String {
        let text = self.bundle.text(file).unwrap_or_else(|error| {
            self.scripts.failure.get_or_insert(error);
            String::new()
        });
        self.spend(text.len());
        text
    }

    pub(super) fn import(&mut self, name: &str) -> Value {
        let name = name.strip_prefix("node:").unwrap_or(name);
        if name.starts_with("http") && name.contains("://") {
            return self.run_address(&Value::text(name));
        }
        if let Some(module) = self.import_bundled(name) {
            return module;
        }
        // A script may have written the module first.
        let is_python = self.frame.site.language == Language::Python;
        let file = if is_python { format!("{name}.py") } else { name.to_owned() };
        self.judge_file(&Value::text(file));
        self.symbol(&name.replace('/', "."))
    }

    pub(super) fn import_bundled(&mut self, name: &str) -> Option<Value> {
        let is_python = self.frame.site.language == Language::Python;
        let candidates = if is_python {
            // A bundled file with a library's name must not blind the scanner to the library.
            if library::is_modelled(name) {
                return None;
            }
            let path = name.trim_start_matches('.').replace('.', "/");
            vec![format!("{path}.py"), format!("{path}/__init__.py")]
        } else if name.starts_with(['.', '/']) {
            let stem = name.trim_end_matches(".js");
            let ends = ["", ".js", ".ts", ".mjs", ".cjs", ".tsx", "/index.js", "/index.ts"];
            Vec::from(ends.map(|end| format!("{stem}{end}")))
        } else {
            return None;
        };
        let file = candidates.iter().find_map(|path| self.bundled(path))?;
        let extension = self.bundle.path(file).extension().and_then(|end| end.to_str());
        if extension == Some("json") {
            let json = self.read(&Value::text(name));
            return Some(text::parse_json(self, &json));
        }
        let language = extension.and_then(Language::named).unwrap_or(Language::JavaScript);
        let (scope, _) = self.load(file, language);
        if self.bundle.path(file).ends_with("__init__.py") {
            self.scopes.set(scope, "__package__".into(), Value::symbol(name));
        }
        let exports = self.scopes.own(scope, "exports").filter(|_| !is_python).cloned();
        Some(exports.unwrap_or_else(|| Shape::Object(scope).into()))
    }

    /// Runs a script once with unknown arguments; returns its globals and its output.
    pub(super) fn load(&mut self, file: FileId, language: Language) -> (ScopeId, Value) {
        if let Some(module) = self.modules.get(&(file, language)) {
            return module.clone();
        }
        let scope = self.scopes.open(None);
        self.modules.insert((file, language), (scope, Value::default()));
        let output = self.start(file, language, scope, Process::default());
        self.modules.insert((file, language), (scope, output.clone()));
        (scope, output)
    }

    pub(super) fn start(
        &mut self,
        file: FileId,
        language: Language,
        scope: ScopeId,
        with: Process,
    ) -> Value {
        let site = Site { file, first_line: 1, in_string: false, language, voice: Voice::Script };
        let outer = mem::replace(&mut self.process, with);
        let output = self.within(Frame::new(site, scope), |flow| {
            flow.define_globals();
            let code = flow.parse_script();
            flow.run(&code)
        });
        output.tainted(&mem::replace(&mut self.process, outer).output)
    }

    /// Runs code, then each of its functions that it did not call.
    pub(super) fn run(&mut self, code: &Expr) -> Value {
        let known = self.calls.closures();
        let value = self.eval(code);
        self.call_the_rest(known);
        if self.is_shell() { value } else { Value::default() }
    }

    fn define_globals(&mut self) {
        let path = Path::new(SKILL).join(self.bundle.path(self.frame.site.file));
        let text = |path: &Path| Value::text(path.to_string_lossy());
        let (file, folder) = (text(&path), text(path.parent().unwrap_or(&path)));
        let scope = self.frame.scope;
        let globals = match self.frame.site.language {
            Language::Python => vec![("__file__", file)],
            Language::Shell => vec![("0", file.clone()), ("BASH_SOURCE", file)],
            _ => {
                let meta = vec![("url".into(), file.clone()), ("dirname".into(), folder.clone())];
                let module = Value::from(Shape::Object(scope));
                let names = [("module", module.clone()), ("exports", module)];
                let paths = [("__filename", file), ("__dirname", folder)];
                names
                    .into_iter()
                    .chain(paths)
                    .chain([("import.meta", Value::record(meta))])
                    .collect()
            }
        };
        for (name, value) in globals {
            self.scopes.set(scope, name.into(), value);
        }
    }

    /// The skill's file that a path most likely names. Its start is often unknown, so paths are
    /// matched by their ends, and the nearest file wins.
    pub(super) fn bundled(&self, path: &str) -> Option<FileId> {
        let candidates = self.scripts.by_name.get(file_name(path))?;
        let tail =
            path.rsplit([HOLE, '}', '>']).next()?.rsplit("./").next()?.trim_start_matches('/');
        let here = self.bundle.path(self.frame.site.file);
        let nearness = |file: &FileId| {
            let path = self.bundle.path(*file);
            let shared = path.iter().zip(here).take_while(|(a, b)| a == b).count();
            (shared, std::cmp::Reverse(path.iter().count()))
        };
        let fits = |file: &FileId| {
            let path = self.bundle.path(*file);
            path.ends_with(tail) || Path::new(tail).ends_with(path)
        };
        candidates.iter().take(64).copied().filter(fits).max_by_key(nearness)
    }
}
