//! A skill's identity on disk.

use std::{fmt, str::FromStr};

use crate::base::text::is_deceptive;

/// A skill's folder name: one path component, safe to join onto a path and to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SkillName(String);

impl SkillName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for SkillName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bad_character = text.contains(|c| c == '/' || c == '\\' || is_deceptive(c));
        if matches!(text, "" | "." | "..") || text.len() > 255 || bad_character {
            return Err(format!(
                "`{text}` is not a skill name: use a folder's name, without slashes or \
                 invisible characters"
            ));
        }
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Display for SkillName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

super::serde_as_text!(SkillName);
