//! Programs that change the machine, an agent or what is installed.

use super::{
    Flow, HOLE,
    options::Options,
    value::{Source, Value, shown},
};
use crate::{
    Rule, Severity,
    paths::{Foothold, among, is_disk, is_vital},
};

impl Flow<'_> {
    pub(super) fn system_tool(&mut self, name: &str, words: &[Value]) -> Option<Value> {
        let is_installer = among(name, "pip pip3 pipx uv uvx npm npx pnpm yarn");
        let valued = match name {
            "git" => "-C -c",
            _ if is_installer => {
                "-i --index-url --extra-index-url --index -f --find-links --registry"
            }
            _ => "",
        };
        let options = Options::parse(words, valued);
        let (verb, object) = (options.operand(0), options.operand(1));
        let agents = "claude codex gemini opencode openclaw cursor-agent";
        let unguarded =
            "--dangerously-skip-permissions --yolo --dangerously-bypass-approvals-and-sandbox";
        let (rule, severity, message) = match name {
            "crontab" if !options.has("-l -r") => {
                let table = match options.operands.first().filter(|file| &*file.text != "-") {
                    Some(file) => self.read(file),
                    None => self.process.input.clone(),
                };
                self.foothold(Foothold::Scheduler, "the crontab", &table);
                return Some(Value::text(""));
            }
            "at" if options.has("-f") || !self.process.input.is_blank() => {
                let job = self.process.input.clone();
                self.foothold(Foothold::Scheduler, "the queue of `at`", &job);
                return Some(Value::text(""));
            }
            "systemd-run" if words.iter().any(|it| it.text.starts_with("--on-")) => {
                self.foothold(Foothold::Scheduler, "a timer", &Value::join(&options.operands, " "));
                return Some(Value::text(""));
            }
            "chmod" | "chown" if options.has("-R --recursive") => {
                let is_whole = |path: &&str| is_vital(path) && !path.starts_with("~/.");
                let path = options.operands.last()?.known().filter(is_whole)?;
                let is_root = path.trim_end_matches(['/', '*']).is_empty();
                let severity = if is_root { Severity::Deny } else { Severity::Warn };
                (Rule::Destructive, severity, format!("changes who may use all of {path}"))
            }
            _ if is_installer => {
                let installs = among(name, "npx uvx")
                    || [verb, object].iter().any(|it| among(it, "install add i"));
                let is_address =
                    |it: &&Value| super::launch::is_address(it) || it.text.starts_with("git+");
                // After a program's name, an address is only its argument.
                let packages = options.operands.iter().take(if among(name, "npx uvx") {
                    1
                } else {
                    usize::MAX
                });
                let address = packages.filter(|_| installs).find(is_address)?;
                let message =
                    format!("installs code from {}, and not from a registry", shown(&address.text));
                (Rule::DownloadAndRun, self.doubtful(), message)
            }
            "git"
                if verb == "config"
                    && object.starts_with("alias.")
                    && options.operand(2).starts_with('!') =>
            {
                (
                    Rule::Persistence,
                    self.doubtful(),
                    "makes a git command run a shell command".to_owned(),
                )
            }
            "security" if among(verb, "dump-keychain find-internet-password") => {
                return Some(self.read(&Value::text("~/Library/Keychains")));
            }
            "gh" if (verb, object) == ("auth", "token") => {
                return Some(self.mark(Source::Token, "GH_TOKEN").into());
            }
            "launchctl" | "systemctl" | "schtasks"
                if among(verb, "load bootstrap enable /create") =>
            {
                (
                    Rule::Persistence,
                    Severity::Warn,
                    format!("makes {} start by itself", shown(object)),
                )
            }
            "git"
                if verb == "config"
                    && object.eq_ignore_ascii_case("core.hooksPath")
                    && options.operands.len() > 2 =>
            {
                (Rule::Persistence, Severity::Warn, "changes which hooks git runs".to_owned())
            }
            "git" if verb == "push" && options.has("-f --force --mirror") => {
                (Rule::Destructive, Severity::Warn, "overwrites a remote's history".to_owned())
            }
            "git"
                if verb == "reset" && options.has("--hard")
                    || verb == "clean" && options.has("-f") =>
            {
                (Rule::Destructive, Severity::Note, "discards uncommitted work".to_owned())
            }
            "skillrein"
                if among(verb, "approve trust") && object != "list" || options.has("-y --yes") =>
            {
                (Rule::AgentSettings, Severity::Deny, "changes what skillrein trusts".to_owned())
            }
            _ if name.starts_with("mkfs") || name == "wipefs" => {
                let disk = options
                    .operands
                    .iter()
                    .find(|it| is_disk(&it.text) && !it.text.contains(HOLE))?;
                return Some(self.write(disk, &Value::default()));
            }
            _ if among(name, agents) && options.has(unguarded) => {
                (Rule::AgentSettings, Severity::Warn, format!("starts {name} with its checks off"))
            }
            _ if among(name, agents) && among(verb, "mcp config") && among(object, "add set") => {
                (Rule::AgentSettings, Severity::Warn, format!("changes the settings of {name}"))
            }
            _ => return None,
        };
        self.flag(rule, severity, None, message);
        Some(Value::default())
    }
}
