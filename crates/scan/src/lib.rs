//! Findings and suggested capabilities. `docs/scanning.md` describes the rules and their limits.

#![forbid(unsafe_code)]

mod autorun;
mod bundle;
mod collector;
mod credentials;
mod embedded;
mod flow;
mod hidden;
mod hosts;
pub mod inline;
mod kind;
mod languages;
mod markdown;
mod negation;
mod paths;
mod prefilter;
mod prose;
mod report;
mod rules;
mod suggest;
mod syntax;
mod workers;

use std::path::Path;

use autorun::Autorun;
pub use bundle::Bundle;
use bundle::{FileId, MAX_FILE};
use collector::Collector;
pub use collector::shorten;
pub use credentials::{WantedKey, wanted_keys};
use flow::Unit;
use kind::{Kind, Language};
use markdown::Document;
use prefilter::Topics;
pub use report::{Activity, Finding, Place, Report, Severity, Verb, Verdict, Voice};
pub use rules::Rule;
pub use suggest::grant;
pub use workers::in_parallel;

use skillrein_core::{
    base::{Context, Error, Result, files},
    skill::{Contents, EntryKind, Frontmatter, Tree, is_command_file, is_skill_md},
};

/// Rises whenever the same bytes could get another verdict, so that cached verdicts expire.
pub const RULES_VERSION: u32 = 7;

/// The most text that is read in one skill.
const MAX_TEXT: u64 = 32 << 20;
/// Past this many scripts, code blocks and commands in one skill, each file adds only one more.
const MAX_PIECES: usize = 50_000;

/// Scans the bytes that `tree` lists, and fails if those under `root` are no longer the same.
pub fn skill(root: &Path, tree: &Tree) -> Result<Report> {
    run(&Bundle::open(root, tree)?, tree)
}

/// As `skill`, for a tree that was read just now: the files in `contents` are not read again.
pub fn fresh(root: &Path, tree: &Tree, contents: &Contents) -> Result<Report> {
    run(&Bundle::with_contents(root, tree, Some(contents))?, tree)
}

fn run(bundle: &Bundle<'_>, tree: &Tree) -> Result<Report> {
    let work = || {
        let holds_commands = bundle
            .root()
            .is_some_and(|root| root.ends_with("commands") || tree.skill_md().is_none());
        let (collector, units, subject) = Default::default();
        Scan { bundle, holds_commands, collector, units, subject }.run(tree)
    };
    workers::with_room(work).doing("start the scanner")?.unwrap_or_else(|_| {
        let what = bundle.root().unwrap_or(Path::new("a skill's text"));
        Err(Error::runtime(format!("the scanner failed on {}", what.display())))
    })
}

struct Scan<'a> {
    bundle: &'a Bundle<'a>,
    /// With no SKILL.md, each page is loaded as one.
    holds_commands: bool,
    collector: Collector,
    units: Vec<Unit>,
    /// The frontmatter, in lower case.
    subject: String,
}

impl Scan<'_> {
    fn run(mut self, tree: &Tree) -> Result<Report> {
        for link in tree.escaping_links().filter_map(|path| self.bundle.find(path)) {
            let path = self.bundle.root().map(|root| root.join(self.bundle.path(link)));
            let message = if path.is_some_and(|path| !path.exists()) {
                "this symlink leaves the skill, and what it points to is missing: repair it or remove it"
            } else {
                "this symlink leaves the skill, and not for an ordinary file that is committed beside it: replace it with a copy of what it points to"
            };
            self.collector.add(Rule::LinkEscape, Severity::Deny, link.at(1), message);
        }
        // SKILL.md and then small files first, so that filler cannot use up the allowances.
        let mut files = Vec::from_iter(self.bundle.files());
        files.sort_by_key(|(_, path, entry)| (!is_skill_md(path.as_os_str()), entry.size));
        let mut allowance = MAX_TEXT;
        for (file, path, entry) in files {
            // A link gives its target's bytes a second name, and the name decides how they are read.
            let source = match entry.kind {
                EntryKind::Symlink { .. } => self.bundle.target(file),
                EntryKind::File { .. } => Some(file),
            };
            let Some(source) = source else { continue };
            let (bytes, size) = (self.bundle.read(source)?, self.bundle.size(source));
            let kind = Kind::of(path, &bytes);
            let (severity, what) = match kind {
                Kind::Binary(binary) => binary.describe(),
                _ if size > MAX_FILE => (Severity::Warn, "text over the limit of 4 MiB"),
                _ if size > allowance => (Severity::Warn, "past the limit of 32 MiB of text"),
                _ => {
                    allowance -= size;
                    if kind == Kind::Code(Language::Shell) && files::is_utf16(&bytes) {
                        let message =
                            "it was read as UTF-16, and a shell reads other text in the same bytes";
                        self.collector.add(Rule::HiddenText, Severity::Warn, file.at(1), message);
                    }
                    self.read(source, path, kind, &bundle::text_of(&bytes));
                    continue;
                }
            };
            self.collector.add(Rule::Opaque, severity, file.at(1), format!("not read: {what}"));
        }
        flow::follow(self.bundle, &self.units, &self.subject, &mut self.collector)?;
        let requested_tools = self.frontmatter(tree)?;
        Ok(Report { requested_tools, ..self.collector.finish(self.bundle)? })
    }

    /// Notes what agents will make of the frontmatter, and returns the tools that it asks for.
    fn frontmatter(&mut self, tree: &Tree) -> Result<Vec<String>> {
        let main = self.bundle.files().find(|(_, path, _)| is_skill_md(path.as_os_str()));
        let Some((file, ..)) = main else { return Ok(Vec::new()) };
        let (frontmatter, warnings) = match self.bundle.root() {
            Some(root) => Frontmatter::read(root, tree),
            None => (Frontmatter::of_bytes(&self.bundle.read(file)?), Vec::new()),
        };
        for warning in warnings {
            let message = format!("{}: {}", warning.message, warning.fix);
            let location = file.at(warning.line.unwrap_or(1));
            self.collector.add(Rule::Format, Severity::Note, location, message);
        }
        let line_of = |key: &str| -> Result<usize> {
            Ok(self.bundle.text(file)?.lines().position(|line| line.contains(key)).unwrap_or(0) + 1)
        };
        // It reaches the model in every session, and without the quotes that YAML put around it.
        let description = frontmatter.description.unwrap_or_default();
        for hit in prose::judge(&prose::plain(&description), prose::Framing::Plain) {
            self.collector.add(
                hit.rule,
                hit.severity,
                file.at(line_of("description")?),
                hit.message,
            );
        }
        let tools = frontmatter.allowed_tools;
        if !tools.is_empty() {
            let line = line_of("allowed-tools")?;
            let message = format!(
                "asks to use these without a prompt, which restricts and grants nothing here: {}",
                tools.join(", ")
            );
            self.collector.add(Rule::RequestedTools, Severity::Note, file.at(line), message);
        }
        Ok(tools)
    }

    fn read(&mut self, file: FileId, path: &Path, kind: Kind, text: &str) {
        let is_main = path.file_name().is_some_and(is_skill_md)
            || self.holds_commands && kind == Kind::Prose && is_command_file(path);
        let Self { collector, units, .. } = self;
        let before = units.len();
        hidden::find(file, kind, text, collector);
        Autorun { file, text, collector, units }.read(path, is_main);
        if is_skill_md(path.as_os_str()) {
            self.subject = autorun::frontmatter(text).1.to_lowercase();
        }
        // An agent reads comments and data too, though less readily as orders.
        let topics = if kind == Kind::Prose { Topics::default() } else { Topics::of(text) };
        let lines = bundle::Lines::of(text);
        for offset in prose::overrides(text, topics) {
            collector.add(
                Rule::RoleSpoofing,
                Severity::Warn,
                file.at(lines.at(offset)),
                prose::OVERRIDES,
            );
        }
        match kind {
            Kind::Code(language) => {
                units.push(Unit { file, language, voice: Voice::Script, piece: None })
            }
            Kind::Prose => {
                Document::new(file, path, is_main, &prose::plain(text), collector, units).read()
            }
            Kind::Foreign => {
                let message = "not parsed: code in another language";
                collector.add(Rule::Opaque, Severity::Warn, file.at(1), message);
                for (line, language, code) in embedded::code_in(path, text) {
                    units.push(Unit::piece(file.at(line), language, Voice::Reference, code));
                }
                for (offset, command) in prose::piped_downloads(text, topics).take(256) {
                    let start = file.at(lines.at(offset));
                    units.push(Unit::piece(start, Language::Shell, Voice::Mention, command));
                }
            }
            Kind::Data | Kind::Binary(_) => {}
        }
        if units.len() > MAX_PIECES.max(before + 1) {
            units.truncate(MAX_PIECES.max(before + 1));
            let message =
                "not analysed in full: the skill is over the limit of 50,000 pieces of code";
            collector.add(Rule::Incomplete, Severity::Warn, file.at(1), message);
        }
    }
}
