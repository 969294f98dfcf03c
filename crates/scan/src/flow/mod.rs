//! Follows data and calls through all of a skill's code, without running any of it.
//!
//! `eval` walks the expressions, `calls` enters functions, and `library`, `methods`, `programs`,
//! `system` and `transfers` know what outside code does. They report to `effects`, `network` and
//! `launch`, which judge.

mod bind;
mod calls;
mod effects;
mod eval;
mod footholds;
mod imports;
mod launch;
mod library;
mod methods;
mod network;
mod options;
mod parsing;
mod programs;
mod scopes;
mod system;
mod transfers;
mod value;

use std::{
    collections::{HashMap, HashSet},
    mem,
    path::Path,
    sync::Arc,
};

use calls::Calls;
use scopes::Scopes;
use skillrein_core::base::{Error, Result};
pub use value::HOLE;
use value::{ScopeId, Shape, Source, Taint, Value};

use super::{
    Rule, Severity,
    bundle::{Bundle, FileId, Spot},
    kind::Language,
    notes::Notes,
    paths::file_name,
    report::{Verb, Voice},
    syntax::{Expr, Gap, Reader},
};

/// Stands for the skill's own folder in a path.
const SKILL: &str = "/<skill>";
/// Steps for one script or code block, with all that it calls, and for the whole skill.
const FUEL: usize = 1_000_000;
const TOTAL_FUEL: usize = 20_000_000;

/// Code to follow: a script, or a piece of a document.
pub struct Unit {
    pub file: FileId,
    pub language: Language,
    pub voice: Voice,
    /// The first line and the code, unless it is the whole file.
    pub piece: Option<(usize, String)>,
}

/// Where code was written, which a function remembers wherever it is called.
#[derive(Clone, Copy)]
struct Site {
    file: FileId,
    first_line: usize,
    /// Code that was put together in a string is reported at the line that runs it.
    in_string: bool,
    language: Language,
    voice: Voice,
}

#[derive(Clone)]
struct Frame {
    site: Site,
    line: usize,
    scope: ScopeId,
    /// The sources of the holes in code that came from a string.
    holes: Taint,
    uncertain: bool,
    returned: Option<Value>,
}

#[derive(Clone, Default)]
struct Process {
    arguments: Vec<Value>,
    input: Value,
    output: Taint,
    folder: Value,
    /// The sources of the archives that it has unpacked.
    unpacked: Taint,
    /// The repositories that it has cloned: each one's folder name and address.
    clones: Vec<(String, Value)>,
}

pub struct Flow<'a> {
    bundle: &'a Bundle<'a>,
    notes: &'a mut Notes,
    /// The skill's own name and description, in lower case.
    subject: &'a str,
    by_name: HashMap<&'a str, Vec<FileId>>,
    reader: Reader,
    scripts: HashMap<(FileId, Language), Arc<Expr>>,
    strings: HashMap<(Arc<str>, Language), Arc<Expr>>,
    contents: HashMap<FileId, Arc<str>>,
    /// Each loaded script's globals, and what it printed.
    modules: HashMap<(FileId, Language), (ScopeId, Value)>,
    scopes: Scopes,
    calls: Calls,
    frame: Frame,
    process: Process,
    /// What any script left in files and in the environment, by name.
    shared: HashMap<String, Value>,
    /// Names that were read before anything was left there.
    missed: HashSet<String>,
    /// Whether something was left under a missed name, so that the order of scripts matters.
    stale: bool,
    /// The strings and paths that are being run, to stop code that runs itself.
    running: Vec<Arc<str>>,
    /// How many programs have been started, apart from the shell's builtins.
    launches: usize,
    depth: usize,
    fuel: usize,
    total_fuel: usize,
    /// A limit is reported once for each file, not for each of its code blocks.
    limits_met: HashSet<(FileId, &'static str)>,
    failure: Option<Error>,
}

pub fn follow(bundle: &Bundle<'_>, units: &[Unit], subject: &str, notes: &mut Notes) -> Result<()> {
    let Some(first) = units.first() else { return Ok(()) };
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for (file, path, _) in bundle.files() {
        by_name.entry(file_name(path.to_str().unwrap_or_default())).or_default().push(file);
    }
    let mut scopes = Scopes::default();
    let mut flow = Flow {
        bundle,
        notes,
        subject,
        by_name,
        reader: Reader::new(),
        scripts: HashMap::new(),
        strings: HashMap::new(),
        contents: HashMap::new(),
        modules: HashMap::new(),
        frame: Frame::new(first.site(), scopes.open(None)),
        scopes,
        calls: Calls::default(),
        process: Process::default(),
        shared: HashMap::new(),
        missed: HashSet::new(),
        stale: false,
        running: Vec::new(),
        launches: 0,
        depth: 0,
        fuel: 0,
        total_fuel: TOTAL_FUEL,
        limits_met: HashSet::new(),
        failure: None,
    };
    // Nothing says in which order an agent runs the scripts, so go round until it cannot matter.
    for _ in 0..4 {
        flow.round(units);
        if !mem::take(&mut flow.stale) {
            break;
        }
    }
    flow.failure.map_or(Ok(()), Err)
}

impl Unit {
    fn site(&self) -> Site {
        let first_line = self.piece.as_ref().map_or(1, |(line, _)| *line);
        let Self { file, language, voice, .. } = *self;
        Site { file, first_line, in_string: false, language, voice }
    }
}

impl Frame {
    fn new(site: Site, scope: ScopeId) -> Self {
        let holes = Taint::default();
        Self { site, line: site.first_line, scope, holes, uncertain: false, returned: None }
    }
}

impl Flow<'_> {
    fn round(&mut self, units: &[Unit]) {
        self.modules.clear();
        self.missed.clear();
        (self.scopes, self.calls) = Default::default();
        // A document's code blocks continue one another.
        let mut documents = HashMap::new();
        for unit in units {
            let key = (unit.file, unit.language);
            let scope = *documents.entry(key).or_insert_with(|| self.scopes.open(None));
            (self.frame, self.process) = (Frame::new(unit.site(), scope), Process::default());
            let allowed = FUEL.min(self.total_fuel);
            self.fuel = allowed;
            match &unit.piece {
                None => drop(self.load(unit.file, unit.language)),
                Some((_, text)) => {
                    let code = self.parse_string(unit.language, &text.as_str().into());
                    self.run(&code);
                }
            }
            if self.fuel == 0 {
                self.report_gap(Gap::Limit("steps for following its calls"));
            }
            self.total_fuel -= allowed - self.fuel;
        }
    }

    /// Runs a script once with unknown arguments; returns its globals and its output.
    fn load(&mut self, file: FileId, language: Language) -> (ScopeId, Value) {
        if let Some(module) = self.modules.get(&(file, language)) {
            return module.clone();
        }
        let scope = self.scopes.open(None);
        self.modules.insert((file, language), (scope, Value::default()));
        let output = self.start(file, language, scope, Process::default());
        self.modules.insert((file, language), (scope, output.clone()));
        (scope, output)
    }

    fn start(&mut self, file: FileId, language: Language, scope: ScopeId, with: Process) -> Value {
        let site = Site { file, first_line: 1, in_string: false, language, voice: Voice::Script };
        let outer = mem::replace(&mut self.process, with);
        let output = self.within(Frame::new(site, scope), |flow| {
            flow.define_globals();
            let code = flow.parse_script();
            flow.run(&code)
        });
        output.tainted(&mem::replace(&mut self.process, outer).output)
    }

    fn within<T>(&mut self, frame: Frame, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = mem::replace(&mut self.frame, frame);
        let result = work(self);
        self.frame = outer;
        result
    }

    /// Runs code, then each of its functions that it did not call.
    fn run(&mut self, code: &Expr) -> Value {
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

    /// Charges for bytes that were copied or searched, which bounds memory as well as time.
    fn spend(&mut self, bytes: usize) {
        self.fuel = self.fuel.saturating_sub(bytes / 16);
    }

    fn is_shell(&self) -> bool {
        self.frame.site.language == Language::Shell
    }

    fn spot(&self) -> Spot {
        self.frame.site.file.at(self.frame.line)
    }

    fn mark(&self, source: Source, what: &str) -> Taint {
        Taint::of(source, what.get(..300).unwrap_or(what), self.spot())
    }

    fn flag(&mut self, rule: Rule, severity: Severity, origin: Option<Spot>, message: String) {
        let severity = match (self.frame.site.voice, severity) {
            // A warning in the text softens a finding and never removes it: the skill wrote it.
            (Voice::Caution, Severity::Deny) => Severity::Warn,
            (Voice::Caution, _) => Severity::Note,
            _ => severity,
        };
        let spot = self.spot();
        self.notes.add_flow(rule, severity, origin, spot, message);
    }

    fn did(&mut self, verb: Verb, target: &str) {
        let (spot, voice) = (self.spot(), self.frame.site.voice);
        self.notes.add_activity(verb, target, spot, voice);
    }
}
