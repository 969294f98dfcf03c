//! Scanning a skill's text that is in no file, and must reach none.

use skillrein_core::{
    base::Result,
    model::Hash,
    skill::{Entry, Tree},
};

use super::{Bundle, Report, run};

/// Reads `text` as a skill's only file, whose `name` decides how.
pub fn text(name: &str, text: &str) -> Result<Report> {
    let entry = Entry::file(0o644, text.len() as u64, Hash::of(text));
    let tree = Tree { entries: [(name.into(), entry)].into() };
    run(&Bundle::in_memory(text, &tree), &tree)
}
