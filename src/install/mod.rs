//! The skills on a machine, and installing them against a lock file.

mod examine;
mod git;
mod import;
mod memo;
pub mod needs;
mod offer;
mod place;
mod survey;
mod swap;
mod trail;
mod uses;

pub use examine::{Examiner, Facts, Problem};
pub use import::{Foreign, Imported};
pub use offer::{Candidate, Offer};
use place::Kept;
pub use place::{Installer, Outcome};
pub use survey::{Purpose, Row, Survey, Surveyor};
pub use uses::Sessions;
