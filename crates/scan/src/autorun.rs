//! Files and frontmatter that make an agent, a package manager or Python run code unasked.

use std::path::Path;

use serde_json::Value;

use super::{
    Rule, Severity, Voice,
    bundle::{FileId, Lines},
    collector::Collector,
    flow::Unit,
    kind::Language,
    paths::among,
    prose::pattern,
};

pattern!(HOOKS, r#"(?m)(^|[{,]\s*)\s*["']?hooks["']?\s*:"#);
pattern!(
    HOOK_COMMAND,
    r#"(?m)\bcommand["']?\s*:[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|[|>][-+]?\n((?:[ \t]+.*\n)+)|(.*))"#
);

/// The text between the `---` lines that open a SKILL.md, and its offset.
pub fn frontmatter(text: &str) -> (usize, &str) {
    let rest = text.trim_start().strip_prefix("---").unwrap_or_default();
    (text.len() - rest.len(), rest.split_inclusive("\n---").next().unwrap_or_default())
}

pub struct Autorun<'a> {
    pub file: FileId,
    pub text: &'a str,
    pub collector: &'a mut Collector,
    pub units: &'a mut Vec<Unit>,
}

impl Autorun<'_> {
    pub fn read(mut self, path: &Path, is_main: bool) {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        match &*name {
            _ if is_main => self.hooks(),
            "package.json" => self.package(),
            "hooks.json"
            | ".mcp.json"
            | "settings.json"
            | "settings.local.json"
            | "plugin.json" => {
                let mut commands = Vec::new();
                collect_commands(&self.json(), &mut commands);
                for command in commands.into_iter().take(256) {
                    let line = self.line_of("\"command\"");
                    self.add(line, "an agent that loads this file", Language::Shell, command);
                }
            }
            "tasks.json" if self.text.contains("folderOpen") => {
                self.warn(self.line_of("folderOpen"), "an editor, on opening the folder,");
            }
            "sitecustomize.py" | "usercustomize.py" => self.warn(1, "Python, at start-up,"),
            ".envrc" => self.add(1, "direnv", Language::Shell, self.text.to_owned()),
            _ if name.ends_with(".pth") => {
                for (line, code) in
                    (1..).zip(self.text.lines()).filter(|(_, code)| code.starts_with("import"))
                {
                    self.add(line, "Python, at start-up,", Language::Python, code.to_owned());
                }
            }
            _ => {}
        }
    }

    /// Matched as text, because agents accept frontmatter that is not valid YAML.
    fn hooks(&mut self) {
        let ((start, head), lines) = (frontmatter(self.text), Lines::of(self.text));
        let Some(hooks) = HOOKS.find(head.as_bytes()) else { return };
        for found in HOOK_COMMAND.captures_iter(head.as_bytes()) {
            let Some(command) = found.iter().skip(1).flatten().next() else { continue };
            if command.start() > hooks.start() {
                let code = String::from_utf8_lossy(command.as_bytes()).replace("\\\"", "\"");
                self.add(lines.at(start + command.start()), "a hook", Language::Shell, code);
            }
        }
    }

    fn package(&mut self) {
        let package = self.json();
        let scripts = package.get("scripts").and_then(Value::as_object).into_iter().flatten();
        for (name, command) in scripts.take(256) {
            let (line, code) =
                (self.line_of(&format!("\"{name}\"")), command.as_str().unwrap_or_default());
            if among(name, "preinstall install postinstall prepare") {
                self.warn(line, "npm, on installing,");
            }
            self.push(line, Language::Shell, code.to_owned());
        }
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(self.text).unwrap_or_else(|error| {
            let message = "not valid JSON, so the commands that it may hold were not read";
            let location = self.file.at(error.line().max(1));
            self.collector.add(Rule::Incomplete, Severity::Warn, location, message);
            Value::Null
        })
    }

    fn line_of(&self, needle: &str) -> usize {
        Lines::of(self.text).at(self.text.find(needle).unwrap_or(self.text.len()))
    }

    fn add(&mut self, line: usize, runner: &str, language: Language, code: String) {
        self.warn(line, runner);
        self.push(line, language, code);
    }

    fn warn(&mut self, line: usize, runner: &str) {
        let message = format!("{runner} runs this without being asked to");
        self.collector.add(Rule::RunsOnLoad, Severity::Warn, self.file.at(line), message);
    }

    fn push(&mut self, line: usize, language: Language, code: String) {
        self.units.push(Unit::piece(self.file.at(line), language, Voice::Script, code));
    }
}

/// Each `command` with its `args`, however deep; the JSON parser has bounded the depth.
fn collect_commands(value: &Value, commands: &mut Vec<String>) {
    if let Some(program) = value.get("command").and_then(Value::as_str) {
        let words = value.get("args").and_then(Value::as_array).into_iter().flatten();
        let words = words.filter_map(Value::as_str).map(skillrein_core::base::text::shell_quote);
        commands.push(words.fold(program.to_owned(), |line, word| line + " " + &word));
    }
    let fields = value.as_object().into_iter().flat_map(|object| object.values());
    for inner in fields.chain(value.as_array().into_iter().flatten()) {
        collect_commands(inner, commands);
    }
}
