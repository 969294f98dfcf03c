//! The skills on a machine, and installing them against a lock file.

mod cache;
mod earlier;
mod examine;
mod fetch;
mod git;
mod history;
mod import;
mod installer;
pub mod keys;
mod lfs;
pub mod needs;
mod submodule;
mod survey;
mod swap;
mod uses;

pub use earlier::Earlier;
pub use examine::{Facts, Problem};
pub use fetch::{Candidate, Extent, FetchedSource};
pub use import::{ForeignEntry, ForeignLock};
pub use installer::{Installed, Installer};
pub use survey::{Purpose, Row, Survey};
pub use uses::Sessions;
