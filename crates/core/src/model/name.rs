//! A skill's identity on disk.

use std::str::FromStr;

use crate::base::text::is_deceptive;

/// A skill's folder name: one path component, safe to join onto a path and to print.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SkillName(String);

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

crate::string_newtype!(SkillName);
