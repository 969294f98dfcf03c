//! The commit that a skill is pinned to.

use std::{fmt, str::FromStr};

use crate::model::serde_as_text;

/// A commit's whole name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit(String);

pub fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl FromStr for Commit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() != 40 || !is_hex(text) {
            return Err(format!("`{text}` is not a commit: it takes 40 hex digits"));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

serde_as_text!(Commit);
