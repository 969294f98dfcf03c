//! The skills on a machine, and installing them against a lock file.

mod admission;
mod allowed;
mod examine;
mod git;
mod import;
mod lockfile;
mod memo;
pub mod needs;
mod offer;
mod place;
mod project;
mod source;
mod survey;
mod swap;
mod trail;
mod uses;

pub use admission::Admission;
use allowed::SourcePolicy;
pub use examine::{Examiner, Facts, Problem};
use git::Commit;
pub use import::{Foreign, Imported};
pub use lockfile::{Locked, Root};
pub use offer::{Candidate, Offer};
use place::Kept;
pub use place::{Installer, Outcome};
pub use project::Project;
pub use source::{Request, Source};
pub use survey::{Purpose, Row, Survey, Surveyor};
pub use uses::Sessions;
