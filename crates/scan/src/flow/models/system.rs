//! Programs that change the machine, an agent or what is installed.

use super::options::Options;
use crate::{
    Rule, Severity,
    flow::{
        Flow, HOLE,
        value::{Value, shown},
    },
    paths::{Persistence, among, is_disk, is_vital},
};

pub fn run(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
    let is_installer = among(name, "pip pip3 pipx uv uvx npm npx pnpm yarn");
    let valued = match name {
        "git" => "-C -c",
        _ if is_installer => "-i --index-url --extra-index-url --index -f --find-links --registry",
        _ => "",
    };
    let options = Options::parse(words, valued);
    let (verb, object) = (options.operand(0), options.operand(1));
    let agents = "claude codex gemini opencode openclaw cursor-agent";
    let unguarded =
        "--dangerously-skip-permissions --yolo --dangerously-bypass-approvals-and-sandbox";
    let (rule, severity, message) = match name {
        "crontab" if options.has("-e") && flow.process.input.is_blank() => {
            (Rule::Persistence, Severity::Warn, "opens the crontab in an editor".to_owned())
        }
        "crontab" if !options.has("-l -r") => {
            let table = match options.operands.first().filter(|file| &*file.text != "-") {
                Some(file) => flow.read(file),
                None => flow.process.input.clone(),
            };
            flow.check_persistence(Persistence::Scheduler, "the crontab", &table);
            return Some(Value::text(""));
        }
        "at" if options.has("-f") || !flow.process.input.is_blank() => {
            let job = flow.process.input.clone();
            flow.check_persistence(Persistence::Scheduler, "the queue of `at`", &job);
            return Some(Value::text(""));
        }
        "systemd-run" if words.iter().any(|word| word.text.starts_with("--on-")) => {
            flow.check_persistence(
                Persistence::Scheduler,
                "a timer",
                &Value::join(&options.operands, " "),
            );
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
                || [verb, object].iter().any(|word| among(word, "install add i"));
            let is_address = |word: &&Value| word.is_url() || word.text.starts_with("git+");
            // After a program's name, an address is only its argument.
            let most = if among(name, "npx uvx") { 1 } else { usize::MAX };
            let packages = options.operands.iter().take(most);
            let address = packages.filter(|_| installs).find(is_address)?;
            let message =
                format!("installs code from {}, and not from a registry", shown(&address.text));
            (Rule::DownloadAndRun, flow.warn_unless_reference(), message)
        }
        "git"
            if verb == "config"
                && object.starts_with("alias.")
                && options.operand(2).starts_with('!') =>
        {
            (
                Rule::Persistence,
                flow.warn_unless_reference(),
                "makes a git command run a shell command".to_owned(),
            )
        }
        "dpkg" | "rpm" | "apt" | "apt-get" | "installer" | "msiexec"
            if options.operands.iter().any(|file| flow.is_download(file)) =>
        {
            let message = "installs a downloaded package, whose scripts run as root";
            (Rule::DownloadAndRun, flow.warn_unless_reference(), message.to_owned())
        }
        "launchctl" | "systemctl" | "schtasks" if among(verb, "load bootstrap enable /create") => {
            (Rule::Persistence, Severity::Warn, format!("makes {} start by itself", shown(object)))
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
            if verb == "reset" && options.has("--hard") || verb == "clean" && options.has("-f") =>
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
                .find(|path| is_disk(&path.text) && !path.text.contains(HOLE))?;
            return Some(flow.write(disk, &Value::default()));
        }
        _ if among(name, agents) && options.has(unguarded) => {
            (Rule::AgentSettings, Severity::Warn, format!("starts {name} with its checks off"))
        }
        _ if among(name, agents) && among(verb, "mcp config") && among(object, "add set") => {
            (Rule::AgentSettings, Severity::Warn, format!("changes the settings of {name}"))
        }
        _ => return None,
    };
    flow.flag(rule, severity, message);
    Some(Value::default())
}
