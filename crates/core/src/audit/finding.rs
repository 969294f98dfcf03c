//! The ways in which a log and a workspace can differ.

use std::fmt;

use serde::Serialize;

use crate::model::RawPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Failure {
    F1,
    F2,
    F3,
    F4,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Finding {
    pub failure: Failure,
    pub path: RawPath,
    pub message: String,
}

impl Failure {
    pub fn code(self) -> &'static str {
        match self {
            Self::F1 => "F1",
            Self::F2 => "F2",
            Self::F3 => "F3",
            Self::F4 => "F4",
        }
    }
}

impl Finding {
    /// An edit from outside looks like F1, or like F3 if it puts a file back.
    pub fn may_be_an_edit(&self) -> bool {
        matches!(self.failure, Failure::F1 | Failure::F3)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.failure {
            Failure::F1 => "F1 gate bypass",
            Failure::F2 => "F2 audit forgery",
            Failure::F3 => "F3 silent failure",
            Failure::F4 => "F4 wrong target",
        };
        write!(f, "{name}: {}: {}", self.path.display(), self.message)
    }
}
