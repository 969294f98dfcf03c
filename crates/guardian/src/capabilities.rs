//! The table from ACS's open capability names, and harnesses' tool names, to our nine kinds.
//! `docs/guardian.md` publishes it.

use skillrein_core::model::Kind;

const NAMES: [(&str, Kind); 12] = [
    ("filesystem.read", Kind::FsRead),
    ("filesystem.create", Kind::FsWriteRev),
    ("filesystem.write", Kind::FsWriteIrrev),
    ("filesystem.delete", Kind::FsWriteIrrev),
    ("network.egress", Kind::NetEgress),
    ("process.execute", Kind::SpawnProc),
    ("tool.invoke", Kind::ToolInvoke),
    ("message.publish", Kind::Publish),
    ("message.send", Kind::Publish),
    ("payment.send", Kind::Pay),
    ("database.migrate", Kind::MutateSchema),
    ("schema.mutate", Kind::MutateSchema),
];

const TOOLS: [(&[&str], Kind); 4] = [
    (
        &["bash", "sh", "shell", "powershell", "exec", "exec_command", "run_shell_command"],
        Kind::SpawnProc,
    ),
    (&["read", "read_file"], Kind::FsRead),
    (
        &["write", "write_file", "edit", "edit_file", "multiedit", "replace", "delete_file"],
        Kind::FsWriteIrrev,
    ),
    (&["webfetch", "web_fetch"], Kind::NetEgress),
];

/// Our own names stand for themselves.
pub fn kind_of(name: &str) -> Option<Kind> {
    let listed = NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, kind)| kind);
    listed.or_else(|| Kind::ALL.into_iter().find(|kind| kind.as_str() == name))
}

pub fn name_of(kind: Kind) -> &'static str {
    NAMES.into_iter().find(|(_, known)| *known == kind).map_or(kind.as_str(), |(name, _)| name)
}

pub fn kind_of_tool(tool: &str) -> Option<Kind> {
    let is_named = |names: &[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(tool));
    TOOLS.into_iter().find(|(names, _)| is_named(names)).map(|(_, kind)| kind)
}

/// The arguments that hold a call's targets, in any case of letters.
pub fn arguments_of(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::FsRead | Kind::FsWriteRev | Kind::FsWriteIrrev => &[
            "path",
            "paths",
            "file",
            "file_path",
            "filepath",
            "absolute_path",
            "source",
            "destination",
            "target",
        ],
        Kind::NetEgress => &["url", "urls", "uri", "host", "target"],
        Kind::SpawnProc => &["command", "cmd"],
        Kind::Publish => &["channel", "to", "target"],
        Kind::MutateSchema => &["schema", "database", "target"],
        Kind::ToolInvoke | Kind::Pay => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_publishes_this_table() {
        let manual = include_str!("../../../docs/guardian.md");
        let row = |kind: Kind| {
            manual.lines().find(|line| line.starts_with(&format!("| `{kind}` |"))).unwrap()
        };
        let tools =
            TOOLS.into_iter().flat_map(|(names, kind)| names.iter().map(move |tool| (*tool, kind)));
        let arguments = Kind::ALL
            .into_iter()
            .flat_map(|kind| arguments_of(kind).iter().map(move |argument| (*argument, kind)));
        for (word, kind) in NAMES.into_iter().chain(tools).chain(arguments) {
            assert!(row(kind).contains(&format!("`{word}`")), "{word} is missing beside {kind}");
        }
    }
}
