//! Patterns as regular languages over segments, and whether one lies within the union of others.
//!
//! A wildcard cannot count characters or tell them apart. So if any word of a pattern escapes the
//! others, then one does in which each wildcard stands for a character that no pattern can spell.
//! Only such words are tried, against the subset automaton of the others.

use std::collections::{HashSet, VecDeque};

use super::{Amount, pattern::name_matches};

/// Stands in a word for whatever a wildcard matched. No capability can hold it.
pub const FRESH: u8 = 1;
/// About how many comparisons of bytes one question of containment may take.
pub const MAX_STEPS: usize = 2_000_000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Segment {
    Literal(Vec<u8>),
    /// One segment, in which `*` is any run of characters.
    Glob(String),
    /// The same as a word's last segment, which may hold slashes.
    Name(String),
    /// An amount of at most this.
    UpTo(Amount),
    /// Any number of segments.
    Any,
}

pub type Pattern = Vec<Segment>;
pub type Word = Vec<Vec<u8>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooComplex;

impl Segment {
    pub fn literal(text: impl ToString) -> Self {
        Self::Literal(text.to_string().into_bytes())
    }

    pub(super) fn of_path(part: &str) -> Self {
        if part == "**" { Self::Any } else { Self::Glob(part.to_owned()) }
    }

    /// The one text that only the segments which cover all of this one accept.
    fn hardest(&self) -> Vec<u8> {
        match self {
            Self::Literal(bytes) => bytes.clone(),
            Self::Glob(glob) | Self::Name(glob) => {
                glob.bytes().map(|byte| if byte == b'*' { FRESH } else { byte }).collect()
            }
            Self::UpTo(amount) => amount.to_string().into_bytes(),
            Self::Any => vec![FRESH],
        }
    }

    fn accepts(&self, text: &[u8]) -> bool {
        match self {
            Self::Literal(bytes) => bytes == text,
            Self::Glob(glob) | Self::Name(glob) => name_matches(glob, text),
            Self::UpTo(most) => {
                String::from_utf8_lossy(text).parse().is_ok_and(|amount: Amount| amount <= *most)
            }
            Self::Any => true,
        }
    }

    fn cost(&self, text: &[u8]) -> usize {
        match self {
            Self::Glob(glob) | Self::Name(glob) if glob.contains('*') => {
                1 + glob.len().saturating_mul(text.len())
            }
            _ => 1,
        }
    }

    /// As a regular expression of SMT-LIB over bytes, with a slash before each segment.
    fn smt(&self) -> String {
        let joined = |glob: &str, star: &str| {
            let parts = Vec::from_iter(glob.split('*').map(|part| smt_text(part.as_bytes())));
            format!("(re.++ slash {})", parts.join(&format!(" {star} ")))
        };
        match self {
            Self::Glob(glob) if glob == "*" => "segment".to_owned(),
            Self::Glob(glob) if glob.contains('*') => joined(glob, "star"),
            Self::Name(glob) if glob.contains('*') => joined(glob, "re.all"),
            Self::Any => "(re.* segment)".to_owned(),
            _ => smt_text(&[b"/", &*self.hardest()].concat()),
        }
    }
}

/// What [`smt`] refers to.
pub const SMT_PRELUDE: &str = "(set-logic QF_S)
(define-fun slash () RegLan (str.to_re \"/\"))
(define-fun star () RegLan (re.* (re.diff re.allchar slash)))
(define-fun segment () RegLan (re.++ slash (re.+ (re.diff re.allchar slash))))
(declare-const call String)
";

/// The union of the patterns, as a regular expression of SMT-LIB.
pub fn smt(patterns: &[Pattern]) -> String {
    let one = |pattern: &Pattern| {
        let segments = Vec::from_iter(pattern.iter().map(Segment::smt));
        format!("\n  (re.++ {} (str.to_re \"\"))", segments.join(" "))
    };
    format!("(re.union re.none re.none{})", String::from_iter(patterns.iter().map(one)))
}

fn smt_text(bytes: &[u8]) -> String {
    let spell = |byte: &u8| match byte {
        b' '..=b'~' if !b"\"\\".contains(byte) => char::from(*byte).to_string(),
        _ => format!("\\u{{{byte:x}}}"),
    };
    format!("(str.to_re \"{}\")", String::from_iter(bytes.iter().map(spell)))
}

/// A word of `inner` that none of `outer` has, if there is one. The work is taken from `steps`.
pub fn escape(
    inner: &[Segment],
    outer: &[Pattern],
    steps: &mut usize,
) -> Result<Option<Word>, TooComplex> {
    let mut spend =
        |cost: usize| steps.checked_sub(cost).map(|left| *steps = left).ok_or(TooComplex);
    let segment = |(pattern, at): (usize, usize)| outer.get(pattern).and_then(|it| it.get(at));
    // A state is the set of places in `outer` that the word so far can lead to.
    let close = |mut places: Vec<(usize, usize)>| {
        let skips = places.iter().filter(|place| segment(**place) == Some(&Segment::Any));
        places.extend(Vec::from_iter(skips.map(|(pattern, at)| (*pattern, at + 1))));
        places.sort_unstable();
        places.dedup();
        places
    };
    spend(outer.len())?;
    let start = close((0..outer.len()).map(|pattern| (pattern, 0)).collect());
    // Each state comes with the places in `inner` that made its word.
    let (mut queue, mut seen) = (VecDeque::from([(0, start, Vec::new())]), HashSet::new());
    while let Some((at, places, trail)) = queue.pop_front() {
        spend(1 + places.len() + trail.len())?;
        if !seen.insert((at, places.clone())) {
            continue;
        }
        let Some(own) = inner.get(at) else {
            if places.iter().any(|place| segment(*place).is_none()) {
                continue;
            }
            let made = trail.iter().filter_map(|at| inner.get(*at).map(Segment::hardest));
            return Ok(Some(made.collect()));
        };
        let (text, mut next) = (own.hardest(), Vec::new());
        for &(pattern, place) in &places {
            let Some(theirs) = segment((pattern, place)) else { continue };
            spend(theirs.cost(&text))?;
            if theirs.accepts(&text) {
                next.push((pattern, place + usize::from(*theirs != Segment::Any)));
            }
        }
        let repeats = *own == Segment::Any;
        queue.push_back((at + usize::from(!repeats), close(next), [&*trail, &[at]].concat()));
        if repeats {
            queue.push_back((at + 1, places, trail));
        }
    }
    Ok(None)
}

/// Joins the parts. [`escape`] needs that no `Any` follows another.
pub fn pattern(parts: impl IntoIterator<Item = Segment>) -> Pattern {
    let mut pattern = Vec::from_iter(parts);
    pattern.dedup_by(|a, b| *a == Segment::Any && *b == Segment::Any);
    pattern
}
