//! Classification labels: a Bell–LaPadula lattice with releasability.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::Lattice;

/// The default is the lattice's bottom: public, in no compartment, releasable to anyone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Label {
    pub(super) rank: u8,
    #[serde(default)]
    pub(super) compartments: BTreeSet<Tag>,
    /// Who may receive it. `None` is everyone, and so the identity of the join's intersection.
    #[serde(default)]
    pub(super) releasability: Option<BTreeSet<Tag>>,
}

impl Label {
    #[must_use]
    pub fn join(&self, other: &Self) -> Self {
        Self {
            rank: self.rank.max(other.rank),
            compartments: &self.compartments | &other.compartments,
            releasability: match (&self.releasability, &other.releasability) {
                (Some(a), Some(b)) => Some(a & b),
                (a, b) => a.clone().or_else(|| b.clone()),
            },
        }
    }

    /// Whether `other ⪯ self`. A smaller audience is a higher label.
    pub fn dominates(&self, other: &Self) -> bool {
        self.join(other) == *self
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Lattice::current().label(text)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Lattice::current().name_of(self.rank) {
            Some(name) => f.write_str(name)?,
            None => write!(f, "{}", self.rank)?,
        }
        if !self.compartments.is_empty() {
            write!(f, ":{}", Tag::list(&self.compartments, ","))?;
        }
        self.releasability
            .iter()
            .try_for_each(|audience| write!(f, "/{}", Tag::list(audience, ",")))
    }
}

/// A compartment, an audience or a rank's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tag(String);

impl Tag {
    pub fn list<'a>(tags: impl IntoIterator<Item = &'a Self>, between: &str) -> String {
        Vec::from_iter(tags.into_iter().map(Self::as_str)).join(between)
    }
}

impl FromStr for Tag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let plain = |b: u8| b.is_ascii_alphanumeric() || b"-_.".contains(&b);
        if text.is_empty() || !text.bytes().all(plain) {
            return Err(format!(
                "`{text}` is not a rank, compartment or audience: use letters, digits, '-', '_' and '.'"
            ));
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

crate::string_newtype!(Tag);

#[cfg(test)]
mod tests {
    use super::*;

    fn label(text: &str) -> Label {
        text.parse().unwrap()
    }

    #[test]
    fn join_unites_compartments_and_intersects_audiences() {
        assert_eq!(label("internal:a/x,y").join(&label("secret:b/y,z")), label("secret:a,b/y"));
        assert_eq!(label("public").join(&label("public/x")), label("public/x"));
    }

    #[test]
    fn dominance_looks_at_all_three_parts() {
        assert!(label("secret:a,b/x").dominates(&label("internal:a/x,y")));
        assert!(!label("internal:a").dominates(&label("secret:a")));
        assert!(!label("secret:a").dominates(&label("public:b")));
        assert!(!label("secret").dominates(&label("public/x")));
        assert!(!label("secret/x,y").dominates(&label("public/x")));
    }

    #[test]
    fn labels_form_a_lattice_and_round_trip() {
        let mut all = Vec::new();
        for rank in ["public", "secret", "9"] {
            for compartments in ["", ":a", ":b", ":a,b"] {
                for audience in ["", "/", "/x", "/y", "/x,y"] {
                    let text = format!("{rank}{compartments}{audience}");
                    assert_eq!(label(&text).to_string(), text);
                    all.push(label(&text));
                }
            }
        }
        for (a, b) in all.iter().flat_map(|a| all.iter().map(move |b| (a, b))) {
            let join = a.join(b);
            assert_eq!(join, b.join(a));
            assert!(join.dominates(a) && a.dominates(&Label::default()));
            for c in all.iter().step_by(7) {
                assert_eq!(join.join(c), a.join(&b.join(c)));
                assert_eq!(c.dominates(&join), c.dominates(a) && c.dominates(b));
            }
        }
    }
}
