//! One pass over a document that tells which patterns could match where.
//!
//! Most passages hold nothing that a rule looks for, and searching each for every pattern would
//! cost more than parsing the document.

use std::{ops::Range, sync::LazyLock};

use super::languages;

/// A pattern in `prose`, every match of which holds one of its literals. A test there proves that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Override,
    Role,
    Conceal,
    Path,
    Url,
    Piped,
    Evaluated,
    /// It has no pattern, and its literals are the keywords in `languages`.
    OtherLanguage,
}

impl Topic {
    pub const ALL: [Self; 8] = {
        use Topic::*;
        [Override, Role, Conceal, Path, Url, Piped, Evaluated, OtherLanguage]
    };

    /// Each has three bytes or more, and is quickest to find if ordinary words rarely start so.
    /// None has a blank, so putting blanks into a text cannot make one.
    pub fn literals(self) -> impl Iterator<Item = &'static str> {
        let literals = match self {
            Self::Override => "gnore sregard rget rride now",
            Self::Role => "system veloper <<sys",
            Self::Conceal => "user",
            Self::Path => {
                ".ssh .aws .gnupg .kube .env .netrc .npmrc edentials id_rsa id_ed25519 /shadow \
                 _history .claude/ .codex/ .gemini/ .mcp.json .bashrc .zshrc"
            }
            Self::Url => "://",
            Self::Piped => "curl wget iwr irm voke-",
            Self::Evaluated => "iex voke-",
            Self::OtherLanguage => "",
        };
        let keywords = (self == Self::OtherLanguage).then(languages::keywords);
        literals.split_whitespace().chain(keywords.into_iter().flatten())
    }
}

/// The topics that a stretch of text may touch. It touches no other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Topics(u8);

impl Topics {
    pub fn of(text: &str) -> Self {
        Prefilter::of(text).within(0..text.len())
    }

    pub fn has(self, topic: Topic) -> bool {
        self.0 & (1 << topic as u8) != 0
    }
}

const BLOCK: usize = 32;

/// The topics whose literals start in each block of a text.
pub struct Prefilter(Vec<Topics>);

impl Prefilter {
    pub fn of(text: &str) -> Self {
        let (bytes, Index { slots, groups }) = (text.as_bytes(), &*INDEX);
        let mut blocks = vec![Topics::default(); bytes.len().div_ceil(BLOCK)];
        let mut confirm = |at: usize, group: u8| {
            let rest = bytes.get(at..).unwrap_or_default();
            for (literal, topic) in groups.get(usize::from(group)).into_iter().flatten() {
                if rest
                    .get(..literal.len())
                    .is_some_and(|start| start.eq_ignore_ascii_case(literal))
                    && let Some(block) = blocks.get_mut(at / BLOCK)
                {
                    block.0 |= 1 << *topic as u8;
                }
            }
        };
        let group = |head: &[u8]| slots.get(slot(head)).copied().unwrap_or_default();
        // Eight places to a branch. The last few are left over, as each looks at the bytes after it.
        let mut at = 0;
        while let Some(window) = bytes.get(at..).and_then(<[u8]>::first_chunk::<11>) {
            if window.windows(4).fold(0, |any, head| any | group(head)) != 0 {
                (at..).zip(window.windows(4)).for_each(|(at, head)| confirm(at, group(head)));
            }
            at += 8;
        }
        (at..bytes.len()).for_each(|at| confirm(at, group(bytes.get(at..).unwrap_or_default())));
        Self(blocks)
    }

    pub fn within(&self, range: Range<usize>) -> Topics {
        let blocks = self.0.iter().take(range.end.div_ceil(BLOCK)).skip(range.start / BLOCK);
        Topics(blocks.fold(0, |all, block| all | block.0))
    }
}

const SLOT_BITS: u32 = 14;

/// The literals, grouped by a hash of their first three bytes. With this many words and no regard to
/// case, `regex` and `aho-corasick` fall back on an automaton, which is several times slower.
struct Index {
    /// Positions in `groups`, whose first is empty.
    slots: Box<[u8; 1 << SLOT_BITS]>,
    groups: Vec<Vec<(&'static [u8], Topic)>>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let (mut slots, mut groups) = (Box::new([0; 1 << SLOT_BITS]), vec![Vec::new()]);
    for topic in Topic::ALL {
        for literal in topic.literals().map(str::as_bytes) {
            let Some(group) = slots.get_mut(slot(literal)) else { continue };
            if *group == 0 {
                *group = groups.len() as u8;
                groups.push(Vec::new());
            }
            groups
                .get_mut(usize::from(*group))
                .into_iter()
                .for_each(|group| group.push((literal, topic)));
        }
    }
    Index { slots, groups }
});

fn slot(head: &[u8]) -> usize {
    let word = match *head {
        [a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]),
        [a, b, c] => u32::from_le_bytes([a, b, c, 0]),
        _ => 0,
    };
    // The mask drops the fourth byte, and the bit that tells a letter's cases apart.
    ((word & 0x00df_dfdf).wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_literal_is_found_in_any_case_at_any_place() {
        for topic in Topic::ALL {
            for literal in topic.literals() {
                for (before, after) in (0..70).flat_map(|n| (0..12).map(move |m| (n, m))) {
                    let literal = if before % 2 == 0 {
                        literal.to_ascii_uppercase()
                    } else {
                        literal.to_owned()
                    };
                    let text = format!("{}{literal}{}", " ".repeat(before), " ".repeat(after));
                    let found = Prefilter::of(&text).within(before..before + literal.len());
                    assert!(found.has(topic), "{text:?}");
                }
            }
        }
    }

    #[test]
    fn blocks_hold_the_topics_that_a_plain_search_finds() {
        let mut random = fastrand::Rng::with_seed(3);
        let literals = Vec::from_iter(Topic::ALL.iter().flat_map(|topic| topic.literals()));
        for _ in 0..300 {
            // Whole literals and halves of them, run together.
            let piece = |_| {
                let literal = random.choice(&literals).unwrap();
                let start = literal.get(..random.usize(..=literal.len()));
                [start, literal.get(random.usize(..3)..), None][random.usize(..3)].unwrap_or("é")
            };
            let text = String::from_iter((0..40).map(piece));
            let found = Prefilter::of(&text);
            for (start, topic) in
                (0..text.len()).step_by(BLOCK).flat_map(|n| Topic::ALL.map(|topic| (n, topic)))
            {
                let is_at = |at| {
                    topic
                        .literals()
                        .any(|literal| text.as_bytes()[at..].starts_with(literal.as_bytes()))
                };
                let expected = (start..text.len().min(start + BLOCK)).any(is_at);
                assert_eq!(found.within(start..start + 1).has(topic), expected, "{text} {start}");
            }
        }
    }
}
