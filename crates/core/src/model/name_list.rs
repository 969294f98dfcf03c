//! Lists of names that are written in the source.

use std::sync::OnceLock;

use super::pattern::name_matches;

/// Names with white space between them. A `*` stands for any characters.
pub struct NameList {
    text: &'static str,
    split: OnceLock<Vec<&'static str>>,
}

impl NameList {
    pub const fn new(text: &'static str) -> Self {
        Self { text, split: OnceLock::new() }
    }

    pub fn has(&self, name: &str) -> bool {
        self.patterns().any(|pattern| Self::fits(pattern, name))
    }

    pub fn patterns(&self) -> impl Iterator<Item = &'static str> {
        self.split.get_or_init(|| self.text.split_whitespace().collect()).iter().copied()
    }

    /// The ends come first, since every file of a workspace is compared with every pattern.
    pub fn fits(pattern: &str, name: &str) -> bool {
        let agree = |wanted: Option<&u8>, found| wanted == Some(&b'*') || wanted == found;
        let (wanted, found) = (pattern.as_bytes(), name.as_bytes());
        agree(wanted.last(), found.last())
            && agree(wanted.first(), found.first())
            && name_matches(pattern, found)
    }
}
