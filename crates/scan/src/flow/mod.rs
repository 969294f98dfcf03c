//! Follows data and calls through all of a skill's code, without running any of it.
//!
//! `Flow` is an abstract interpreter: `eval` walks expressions, `calls` enters functions and
//! `scripts` loads files. What is not the skill's own code is described in `models`, which hand
//! their data to the `sinks`, where the rules are.
//!
//! Every branch is taken, and a loop is walked once, for its most notable item. A document's code
//! blocks are joined with the scripts that they start.

mod calls;
mod eval;
mod models;
mod scopes;
mod scripts;
mod sinks;
mod value;

use std::{
    collections::{HashMap, HashSet},
    mem,
    sync::Arc,
};

use calls::Calls;
use scopes::Scopes;
use scripts::Scripts;
use skillrein_core::base::Result;
pub use value::HOLE;
use value::{ScopeId, Taint, TaintSource, Value};

use super::{
    Rule, Severity,
    bundle::{Bundle, FileId, Location},
    collector::Collector,
    kind::Language,
    negation,
    report::{Verb, Voice},
    syntax::Gap,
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
    /// The private files that it has added to a repository.
    staged: Taint,
    /// The repositories that it has cloned: each one's folder name and address.
    clones: Vec<(String, Value)>,
}

/// What any script left in files and in the environment, by name.
#[derive(Default)]
struct Shared {
    values: HashMap<String, Value>,
    /// Names that were read before anything was left there.
    missed: HashSet<String>,
    /// Whether something was left under a missed name, so that the order of scripts matters.
    is_stale: bool,
}

struct Flow<'a> {
    bundle: &'a Bundle<'a>,
    collector: &'a mut Collector,
    /// The skill's own name and description, in lower case.
    subject: &'a str,
    scripts: Scripts<'a>,
    /// Each loaded script's globals, and what it printed.
    modules: HashMap<(FileId, Language), (ScopeId, Value)>,
    scopes: Scopes,
    calls: Calls,
    frame: Frame,
    process: Process,
    shared: Shared,
    /// The strings and paths that are being run, to stop code that runs itself.
    running: Vec<Arc<str>>,
    /// How many programs have been started, apart from the shell's builtins.
    launches: usize,
    depth: usize,
    fuel: usize,
    total_fuel: usize,
}

pub fn follow(
    bundle: &Bundle<'_>,
    units: &[Unit],
    subject: &str,
    collector: &mut Collector,
) -> Result<()> {
    let Some(first) = units.first() else { return Ok(()) };
    let mut scopes = Scopes::default();
    let mut flow = Flow {
        bundle,
        collector,
        subject,
        scripts: Scripts::of(bundle),
        modules: HashMap::new(),
        frame: Frame::new(first.site(), scopes.open(None)),
        scopes,
        calls: Calls::default(),
        process: Process::default(),
        shared: Shared::default(),
        running: Vec::new(),
        launches: 0,
        depth: 0,
        fuel: 0,
        total_fuel: TOTAL_FUEL,
    };
    // Nothing says in which order an agent runs the scripts, so go round until it cannot matter.
    for _ in 0..4 {
        flow.round(units);
        if !mem::take(&mut flow.shared.is_stale) {
            break;
        }
    }
    flow.scripts.failure.map_or(Ok(()), Err)
}

impl Unit {
    pub fn piece(start: Location, language: Language, voice: Voice, code: String) -> Self {
        Self { file: start.file, language, voice, piece: Some((start.line, code)) }
    }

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
        self.shared.missed.clear();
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

    fn within<T>(&mut self, frame: Frame, work: impl FnOnce(&mut Self) -> T) -> T {
        let outer = mem::replace(&mut self.frame, frame);
        let result = work(self);
        self.frame = outer;
        result
    }

    /// Charges for bytes that were copied or searched, which bounds memory as well as time.
    fn spend(&mut self, bytes: usize) {
        self.fuel = self.fuel.saturating_sub(bytes / 16);
    }

    fn is_shell(&self) -> bool {
        self.frame.site.language == Language::Shell
    }

    fn location(&self) -> Location {
        self.frame.site.file.at(self.frame.line)
    }

    fn mark(&self, source: TaintSource, what: &str) -> Taint {
        Taint::of(source, what.get(..300).unwrap_or(what), self.location())
    }

    fn flag(&mut self, rule: Rule, severity: Severity, message: impl AsRef<str>) {
        self.flag_flow(rule, severity, self.location(), message);
    }

    /// For data that came from `origin`.
    fn flag_flow(
        &mut self,
        rule: Rule,
        severity: Severity,
        origin: Location,
        message: impl AsRef<str>,
    ) {
        let voice = self.frame.site.voice;
        let is_caution = voice == Voice::Caution
            || severity == Severity::Deny && voice != Voice::Script && self.is_marked_bad();
        let severity = if is_caution { severity.softened() } else { severity };
        self.collector.add_flow(rule, severity, origin, self.location(), message);
    }

    /// Whether the comment on this line of a document's code, or the one over its group of lines,
    /// presents it as something not to do.
    fn is_marked_bad(&mut self) -> bool {
        let text = self.text_of(self.frame.site.file);
        let lines = text.lines().take(self.frame.line).skip(self.frame.site.first_line - 1);
        let mut group =
            Vec::from_iter(lines).into_iter().rev().take_while(|it| !it.trim().is_empty());
        let own = group.clone().next().and_then(|line| Some(line.rsplit_once(" # ")?.1));
        let above =
            group.find(|line| ["# ", "// "].iter().any(|it| line.trim_start().starts_with(it)));
        own.into_iter().chain(above).any(negation::introduces_caution)
    }

    /// `deny` where the skill acts or tells the agent to; `warn` in its background reading.
    fn deny_unless_reference(&self) -> Severity {
        if self.frame.site.voice == Voice::Reference { Severity::Warn } else { Severity::Deny }
    }

    fn warn_unless_reference(&self) -> Severity {
        if self.frame.site.voice == Voice::Reference { Severity::Note } else { Severity::Warn }
    }

    fn record_activity(&mut self, verb: Verb, target: &str) {
        let (location, voice) = (self.location(), self.frame.site.voice);
        self.collector.add_activity(verb, target, location, voice);
    }

    fn load_shared(&mut self, key: &str) -> Option<Value> {
        if !self.shared.missed.contains(key) {
            self.shared.missed.insert(key.to_owned());
        }
        self.shared.values.get(key).cloned()
    }

    fn store_shared(&mut self, key: String, content: Value) {
        let mut taint =
            self.shared.values.get(&key).map(|old| old.taint.clone()).unwrap_or_default();
        if taint.add(&content.taint) {
            self.shared.is_stale |= self.shared.missed.contains(&key);
            self.calls.forget_results();
        }
        self.shared.values.insert(key, content.tainted(&taint));
    }
}
