//! Findings and suggested capabilities. `docs/scanning.md` describes the rules and their limits.

mod bundle;
mod hidden;
mod kind;
mod notes;
mod report;
mod rules;

use std::path::Path;

use bundle::{Bundle, MAX_FILE};
use kind::Kind;
use notes::Notes;
pub use report::{Finding, Place, Report, Severity, Verdict};
pub use rules::Rule;

use crate::{
    base::Result,
    skill::{EntryKind, Tree},
};

/// Rises whenever the same bytes could get another verdict, so that cached verdicts expire.
pub const RULES_VERSION: u32 = 1;

/// Scans the bytes that `tree` lists, and fails if those under `root` are no longer the same.
pub fn skill(root: &Path, tree: &Tree) -> Result<Report> {
    let (bundle, mut notes) = (Bundle::open(root, tree)?, Notes::default());
    for link in tree.escaping_links().filter_map(|path| bundle.find(path)) {
        let message = "this symlink leaves the skill: replace it with a copy of what it points to";
        notes.add(Rule::LinkEscape, Severity::Deny, link.at(1), message);
    }
    for (file, path, entry) in bundle.files() {
        if matches!(entry.kind, EntryKind::Symlink { .. }) {
            continue;
        }
        let bytes = bundle.read(file)?;
        let kind = Kind::of(path, &bytes);
        let unread = match kind {
            Kind::Binary(binary) => Some(binary.describe()),
            _ if entry.size > MAX_FILE => Some((Severity::Warn, "text over the limit of 4 MiB")),
            _ => None,
        };
        if let Some((severity, what)) = unread {
            notes.add(Rule::Opaque, severity, file.at(1), format!("not read: {what}"));
            continue;
        }
        let text = bundle::text_of(&bytes);
        hidden::characters(file, kind, &text, &mut notes);
        hidden::blobs(file, &text, &mut notes);
        if kind == Kind::Foreign {
            let message = "not parsed: code in another language";
            notes.add(Rule::Opaque, Severity::Warn, file.at(1), message);
        }
    }
    notes.finish(&bundle)
}
