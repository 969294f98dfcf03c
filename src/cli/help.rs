//! The list of commands in `--help`, by task.

use clap::Command;

/// Each task, with an example of each of its commands. An example starts with the command's name.
const TASKS: [(&str, &[&str]); 7] = [
    (
        "Every day",
        &[
            "status",
            "add https://HOST/OWNER/REPO --skill pdf",
            "approve pdf",
            "run -- claude",
            "pending",
            "undo",
            "redo",
            "ui",
        ],
    ),
    (
        "Check and maintain skills",
        &["scan pdf", "verify", "sync", "update pdf", "rollback pdf", "remove pdf"],
    ),
    (
        "Run commands, and see what they did",
        &[
            "exec --skill pdf -- make report",
            "secret add EXAMPLE_KEY --host api.example.com",
            "explain 'net.egress(example.com)' --skill pdf",
            "audit show",
            "report -o session.html",
            "mcp",
            "dispatch --skill pdf",
        ],
    ),
    (
        "Publish and trust",
        &[
            "trust add alice.pub --level declared",
            "sign ./pdf --key ~/.ssh/id_ed25519",
            "test pdf",
            "prove pdf",
            "digest ./pdf",
        ],
    ),
    ("Govern a fleet", &["serve", "fleet pending"]),
    (
        "Serve skills as a file system",
        &[
            "mount ./skills ./view",
            "stop ./view",
            "behind ./skills -- git pull",
            "list ./skills",
            "validate ./skills",
            "provider resolve ./skills/pdf",
        ],
    ),
    ("Set up", &["doctor", "demo", "completions bash", "man ./man"]),
];

/// clap can list subcommands only under one heading.
pub fn by_task(cli: Command) -> Command {
    let mut left = Vec::from_iter(cli.get_subcommands().filter(|it| !it.is_hide_set()));
    let line = |it: &Command| {
        format!("  {:<12} {}\n", it.get_name(), it.get_about().cloned().unwrap_or_default())
    };
    let mut list = String::new();
    for (task, examples) in TASKS {
        list += &format!("{task}:\n");
        for example in examples {
            let name = example.split(' ').next();
            for command in left.extract_if(.., |it| Some(it.get_name()) == name) {
                list += &format!("{}{:15}$ skillrein {example}\n", line(command), "");
            }
        }
        list.push('\n');
    }
    if !left.is_empty() {
        list += &format!("Other:\n{}\n", String::from_iter(left.into_iter().map(line)));
    }
    cli.help_template(format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}Options:\n{{options}}\n\n\
         `skillrein help COMMAND` shows a command's own options."
    ))
}
