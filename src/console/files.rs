//! Changed files, as every page shows them.

use serde::Serialize;
use skillrein_core::model::{Effect, Node, Op, RawPath};
use skillrein_runtime::diff::sizes_of;

#[derive(Clone, Serialize)]
pub struct File {
    pub op: Op,
    pub path: RawPath,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub dir: bool,
    /// What the operation and the path leave unsaid.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub note: String,
    /// The index by which to ask for its diff, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<usize>,
}

impl File {
    /// For an effect on another machine, whose sizes stand for its diff.
    pub fn of_remote(effect: &Effect) -> impl Iterator<Item = Self> {
        effect.parts().zip(Self::of(effect, None)).map(|(part, file)| {
            let notes = Some(file.note).filter(|note| !note.is_empty()).into_iter();
            Self { note: Vec::from_iter(notes.chain(sizes_of(&part))).join("; "), ..file }
        })
    }

    /// One, or two for a change of type. `index` is the effect's, where its diff can be asked for.
    pub fn of(effect: &Effect, index: Option<usize>) -> impl Iterator<Item = Self> {
        effect.parts().map(move |part| {
            let to = part.to.as_ref().map(|to| format!("to {}", to.display()));
            let note = Vec::from_iter(to.into_iter().chain(part.note())).join("; ");
            let has_bytes =
                matches!(part.before.as_ref().or(part.after.as_ref()), Some(Node::File { .. }));
            let diff = index.filter(|_| {
                has_bytes && matches!(part.op, Op::Create | Op::Overwrite | Op::Delete)
            });
            Self { op: part.op, path: part.path.clone(), dir: part.is_dir(), note, diff }
        })
    }
}
