//! Reading a skill folder, and finding skills on a machine.

mod agents;
mod contents;
mod find;
mod folder;
mod frontmatter;
mod hashes;
mod jsonc;
mod listing;
mod tree;
mod witness;

pub use agents::{Agent, Folders, PROJECT_ROOTS, by_name};
pub use contents::Contents;
pub use find::{Found, Search};
pub use folder::{SkillDir, is_skill_md};
pub use frontmatter::{Frontmatter, Warning};
pub use hashes::{Hashes, bytes_hashed};
pub use jsonc::settings;
pub use listing::Listing;
pub use tree::{
    Entry, EntryKind, MAX_DEPTH, MAX_FILES, META_DIR, Tree, clear_litter, is_litter,
    is_outside_digest, open_file,
};
pub use witness::Witness;
