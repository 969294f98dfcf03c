//! How a skill differs from its approved version, line by line.

use std::{path::Path, time::Duration};

use similar::TextDiff;
use skillrein_core::{
    base::{
        Result,
        text::{say, shell_quote},
    },
    ledger::Pinned,
    skill::{EntryKind, Tree},
};
use skillrein_runtime::diff::mark_spaces;
use skillrein_scan::Bundle;

use crate::cli::print_details;

const MAX_LINES: usize = 2000;
const MAX_WIDTH: usize = 1000;

pub fn show(before: &Pinned, root: &Path, tree: &Tree) -> Result<()> {
    let changes = tree.changes_since(before.tree());
    if changes.is_empty() {
        say!("  unchanged since version {}", before.manifest().version);
        return Ok(());
    }
    say!("  since version {}:", before.manifest().version);
    print_details(&changes, 100);
    let (old, new) = (Bundle::open(before.dir(), before.tree())?, Bundle::open(root, tree)?);
    let (mut lines_left, mut is_whole) = (MAX_LINES, true);
    for (path, entry) in &tree.entries {
        if before.tree().entries.get(path).is_some_and(|was| was.hash == entry.hash) {
            continue;
        }
        if lines_left == 0 {
            is_whole = false;
            break;
        }
        say!("  --- {}", path.display());
        if let Some(EntryKind::Symlink { target }) =
            before.tree().entries.get(path).map(|was| &was.kind)
        {
            say!("  was a link to {}", target.display());
        }
        let lines = match (&entry.kind, old.shown(path)?, new.shown(path)?) {
            (EntryKind::Symlink { target }, ..) => vec![format!("a link to {}", target.display())],
            (_, Some(old), Some(new)) if old == new => {
                vec!["only line ends or the encoding changed".to_owned()]
            }
            (_, old, Some(new)) => {
                let old = old.unwrap_or_default();
                let diff =
                    TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(&old, &new);
                let unified =
                    diff.unified_diff().context_radius(2).missing_newline_hint(false).to_string();
                let lines = unified.lines().take(lines_left + 1);
                lines.map(mark_spaces).collect()
            }
            _ => vec![format!("{} bytes that cannot be shown as text", entry.size)],
        };
        is_whole &= lines.len() <= lines_left;
        for line in lines.iter().take(lines_left) {
            let shown = String::from_iter(line.chars().take(MAX_WIDTH));
            is_whole &= shown.len() == line.len();
            say!("  {shown}");
        }
        lines_left = lines_left.saturating_sub(lines.len());
    }
    if !is_whole {
        let (old, new) = (shell_quote(before.dir().display()), shell_quote(root.display()));
        say!("  this is not all of it; see the rest with: diff -ru {old} {new}");
    }
    Ok(())
}
