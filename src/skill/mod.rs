//! Reading a skill folder, and finding skills on a machine.

mod find;
mod folder;
mod tree;

pub use find::by_name;
pub use folder::SkillDir;
pub use tree::{Entry, EntryKind, META_DIR, Tree, is_litter, is_outside_digest};
