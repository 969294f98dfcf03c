//! Reading a skill folder.

mod contents;
mod folder;
mod frontmatter;
mod hashes;
mod links;
mod listing;
mod tree;
mod tree_stamp;

pub use contents::Contents;
pub use folder::{COMMAND_FOLDERS, SkillDir, is_command_file, is_skill_md, name_of};
pub use frontmatter::{Frontmatter, Warning};
pub use hashes::{Hashes, bytes_hashed};
pub use links::is_linkable;
pub use listing::{ListedFile, Listing};
pub use tree::{
    Entry, EntryKind, MAX_DEPTH, MAX_FILES, META_DIR, Tree, clear_litter, is_all_in_digest,
    is_litter, is_outside_digest, open_file, open_listed,
};
pub use tree_stamp::TreeStamp;
