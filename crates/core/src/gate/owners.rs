//! Whose grants apply to a call.

use std::collections::BTreeSet;

/// The skills whose own files a command runs, by their places among the session's. The command has
/// what they all are granted. With no owner, a call is the model's own, and has what any active
/// skill is granted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owners(pub BTreeSet<usize>);

impl Owners {
    /// Whether the skill at `place` has a say.
    pub fn include(&self, place: usize) -> bool {
        self.0.is_empty() || self.0.contains(&place)
    }

    /// For work that may be that of any of these.
    pub fn of_all<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        Self(all.into_iter().flat_map(|owners| &owners.0).copied().collect())
    }
}
