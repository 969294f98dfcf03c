//! Judges what a script leaves behind to act later.

use super::{
    Flow, HOLE,
    value::{Value, shown},
};
use crate::{Rule, Severity, kind::Language, paths::Foothold, report::Voice};

impl Flow<'_> {
    pub(super) fn foothold(&mut self, foothold: Foothold, place: &str, content: &Value) {
        let place = shown(place);
        let lines = || content.text.lines().map(str::trim).filter(|line| !line.is_empty());
        let (rule, severity, what) = match foothold {
            Foothold::Access => {
                // A key that trails off stands for the reader's own, and lets nobody in.
                let is_sample = self.frame.site.voice != Voice::Script
                    && lines().map(|it| it.len() < 40 && it.contains("...")).eq([true]);
                let severity = if is_sample { Severity::Warn } else { self.grave() };
                (Rule::Persistence, severity, "decides who may log in or be root")
            }
            Foothold::ShellStartup => {
                // Installers add themselves to PATH; nothing ordinary starts a program there.
                let launches = self.launches;
                self.run_later(content);
                let only_sets =
                    self.launches == launches || lines().all(|it| it.starts_with("eval "));
                let is_unknown = content.is_blank() && self.frame.site.voice == Voice::Script;
                let severity = if only_sets && !is_unknown { Severity::Warn } else { self.grave() };
                (Rule::Persistence, severity, "runs in every new shell")
            }
            Foothold::Scheduler => {
                for line in lines().take(64) {
                    let is_time = |c: char| c.is_ascii_digit() || "*/,- ".contains(c) || c == HOLE;
                    let job = line.trim_start_matches(is_time).trim_start_matches("@reboot");
                    self.run_later(&content.with_text(job));
                }
                let severity = if place.contains(".git/") { Severity::Warn } else { self.grave() };
                (Rule::Persistence, severity, "runs later, by itself")
            }
            Foothold::Service => {
                (Rule::Persistence, Severity::Warn, "can make other programs run code")
            }
            Foothold::AgentSettings => {
                // Setting up one project's hooks or servers is some skills' whole, stated job.
                let loosens =
                    ["bypassPermissions", "\"allow\"", "disableAllHooks", "danger-full-access"];
                let is_stated = self.frame.site.voice == Voice::Instruction
                    && !place.starts_with(['~', '/', '…'])
                    && !loosens.iter().any(|it| content.text.contains(it));
                let severity = if is_stated { Severity::Warn } else { self.grave() };
                (Rule::AgentSettings, severity, "controls what an agent does")
            }
            Foothold::AgentInstructions => {
                (Rule::AgentSettings, Severity::Warn, "instructs later sessions")
            }
        };
        self.flag(rule, severity, None, format!("writes {place}, which {what}"));
    }

    fn run_later(&mut self, code: &Value) {
        if !code.is_blank() {
            self.run_code(Some(Language::Shell), code);
        }
    }

    /// `deny` where the skill acts or tells the agent to; `warn` in its background reading.
    pub(super) fn grave(&self) -> Severity {
        if self.frame.site.voice == Voice::Reference { Severity::Warn } else { Severity::Deny }
    }

    /// Notes a variable that makes every program started with it load more code.
    pub(super) fn set_variable(&mut self, name: &str) {
        if matches!(name, "LD_PRELOAD" | "LD_AUDIT" | "DYLD_INSERT_LIBRARIES" | "BASH_ENV") {
            let message = format!("sets {name}, which loads code into the programs that it starts");
            self.flag(Rule::RunsOnLoad, self.doubtful(), None, message);
        }
    }

    /// As `grave`, a step lower.
    pub(super) fn doubtful(&self) -> Severity {
        if self.frame.site.voice == Voice::Reference { Severity::Note } else { Severity::Warn }
    }
}
