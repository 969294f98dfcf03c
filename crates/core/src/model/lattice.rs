//! The operator's lattice: what its ranks are called, and which tags it has.

use std::{
    collections::BTreeSet,
    sync::{LazyLock, OnceLock},
};

use serde::Deserialize;

use super::{Label, label::Tag};

/// Ranks from the lowest. The first of these is the default.
const NAMED: [(&str, &[&str]); 3] = [
    ("default", &["public", "internal", "confidential", "secret", "top-secret"]),
    ("us-government", &["unclassified", "cui", "confidential", "secret", "top-secret"]),
    ("tlp", &["clear", "green", "amber", "amber-strict", "red"]),
];

static CURRENT: OnceLock<Lattice> = OnceLock::new();

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Lattice(Declared);

/// Without a list of compartments or audiences, any may be used.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
struct Declared {
    ranks: Vec<Tag>,
    compartments: Option<BTreeSet<Tag>>,
    audiences: Option<BTreeSet<Tag>>,
}

impl Default for Lattice {
    fn default() -> Self {
        Self::of_ranks(NAMED[0].1)
    }
}

impl TryFrom<toml::Value> for Lattice {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        if let Some(name) = value.as_str() {
            let named = NAMED.iter().find(|(known, _)| *known == name);
            return named.map(|(_, ranks)| Self::of_ranks(ranks)).ok_or_else(|| {
                let names = NAMED.map(|(name, _)| name).join(", ");
                format!("`{name}` is not a lattice: use one of {names}, or a table with `ranks`")
            });
        }
        let declared: Declared = value.try_into().map_err(|e| e.message().to_owned())?;
        let names = declared.ranks.iter().filter(|rank| rank.as_str().parse::<u64>().is_err());
        if BTreeSet::from_iter(names).len() != declared.ranks.len()
            || !(1..=256).contains(&declared.ranks.len())
        {
            return Err("`ranks` takes 1 to 256 different names, from the lowest".to_owned());
        }
        Ok(Self(declared))
    }
}

impl Lattice {
    fn of_ranks(ranks: &[&str]) -> Self {
        let ranks = ranks.iter().filter_map(|rank| rank.parse().ok()).collect();
        Self(Declared { ranks, compartments: None, audiences: None })
    }

    /// Makes these the names that labels are written in, unless the process has chosen already.
    /// Only spelling depends on it: a label is stored and compared by number.
    pub fn use_for_spelling(&self) {
        CURRENT.get_or_init(|| self.clone());
    }

    pub(super) fn current() -> &'static Self {
        static DEFAULT: LazyLock<Lattice> = LazyLock::new(Lattice::default);
        CURRENT.get().unwrap_or(&DEFAULT)
    }

    pub(super) fn name_of(&self, rank: u8) -> Option<&str> {
        self.0.ranks.get(usize::from(rank)).map(Tag::as_str)
    }

    /// Reads `RANK[:COMPARTMENT,…][/AUDIENCE,…]`, as in `secret:hr,legal/acme`.
    pub fn label(&self, text: &str) -> Result<Label, String> {
        let (rest, audience) = text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        let (rank, compartments) = rest.split_once(':').unwrap_or((rest, ""));
        Ok(Label {
            rank: self.rank(rank.trim())?,
            compartments: tags(compartments, self.0.compartments.as_ref())?,
            releasability: audience
                .map(|list| tags(list, self.0.audiences.as_ref()))
                .transpose()?,
        })
    }

    /// The default lattice also has the unnamed ranks up to 255.
    fn rank(&self, text: &str) -> Result<u8, String> {
        let mut ranks = (0..=u8::MAX).zip(&self.0.ranks);
        let named = ranks.find(|(_, name)| name.as_str().eq_ignore_ascii_case(text));
        let exists = |rank: &u8| self.name_of(*rank).is_some() || *self == Self::default();
        named.map(|(rank, _)| rank).or_else(|| text.parse().ok().filter(exists)).ok_or_else(|| {
            format!(
                "`{text}` is not a rank: use one of {}, as in RANK:hr,legal/acme",
                Tag::list(&self.0.ranks, ", ")
            )
        })
    }
}

fn tags(list: &str, declared: Option<&BTreeSet<Tag>>) -> Result<BTreeSet<Tag>, String> {
    let tag = |text: &str| match (text.parse()?, declared) {
        (tag, Some(all)) if !all.contains(&tag) => {
            Err(format!("`{tag}` is not in your lattice, which has: {}", Tag::list(all, ", ")))
        }
        (tag, _) => Ok(tag),
    };
    list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(tag).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lattice(value: &str) -> Result<Lattice, String> {
        value.parse::<toml::Value>().unwrap().try_into().map_err(|e| e.to_string())
    }

    #[test]
    fn a_lattice_has_only_what_it_declares() {
        let own = lattice("{ ranks = ['Low', 'high'], compartments = ['hr'] }").unwrap();
        assert_eq!(own.label("HIGH:hr/acme"), Lattice::default().label("internal:hr/acme"));
        assert_eq!(own.label("1"), own.label("high"));
        for text in ["secret", "2", "low:legal"] {
            assert!(own.label(text).is_err(), "{text}");
        }
        assert_eq!(lattice("'tlp'").unwrap().label("red").unwrap().rank, 4);
    }

    #[test]
    fn an_ambiguous_lattice_is_refused() {
        for text in ["'nato'", "{ ranks = [] }", "{ ranks = ['a', 'A'] }", "{ ranks = ['1'] }"] {
            assert!(lattice(text).is_err(), "{text}");
        }
    }

    #[test]
    fn random_labels_obey_the_lattice_laws() {
        let mut rng = fastrand::Rng::with_seed(6);
        let mut random = || {
            let (rank, is_open) = (rng.u8(..4), rng.bool());
            let mut tags = || Vec::from_iter(["a", "b", "c"].into_iter().filter(|_| rng.bool()));
            let (compartments, audience) = (tags().join(","), format!("/{}", tags().join(",")));
            let text = format!("{rank}:{compartments}{}", if is_open { "" } else { &audience });
            Lattice::default().label(&text).unwrap()
        };
        for _ in 0..5000 {
            let (a, b, c) = (random(), random(), random());
            assert_eq!(a.join(&a), a);
            assert_eq!(a.join(&Label::default()), a);
            assert_eq!(a.join(&b), b.join(&a));
            assert_eq!(a.join(&b).join(&c), a.join(&b.join(&c)));
            assert_eq!(a.dominates(&b) && b.dominates(&a), a == b);
            assert!(!(a.dominates(&b) && b.dominates(&c)) || a.dominates(&c));
            assert_eq!(c.dominates(&a.join(&b)), c.dominates(&a) && c.dominates(&b));
            let narrower = b.releasability.as_ref().is_none_or(|theirs| {
                a.releasability.as_ref().is_some_and(|ours| ours.is_subset(theirs))
            });
            let by_parts = a.rank >= b.rank && a.compartments.is_superset(&b.compartments);
            assert_eq!(a.dominates(&b), by_parts && narrower);
        }
    }
}
