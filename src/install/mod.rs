//! The skills on a machine, and installing them against a lock file.

mod admission;
pub mod evidence;
mod examine;
mod git;
mod import;
mod lockfile;
mod memo;
mod offer;
mod place;
mod project;
mod source;
mod survey;
mod swap;
mod trail;

pub use admission::Admission;
pub use examine::{Examiner, Facts, Problem};
use git::Commit;
pub use import::{Foreign, Imported};
pub use lockfile::{Locked, Root};
pub use offer::{Candidate, Offer};
use place::Kept;
pub use place::{Installer, Outcome};
pub use project::Project;
use source::SourcePolicy;
pub use source::{Request, Source};
pub use survey::{Purpose, Row, Survey, Surveyor};
