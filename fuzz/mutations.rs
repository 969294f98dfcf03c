//! Drives the fuzz targets, which are the tests in each module's `fuzz.rs`. `scripts/fuzz` has
//! the method. A new target is a test there that calls `fuzzing::run`, and a crate gets this module
//! by including this file, as `crates/core/src/lib.rs` does.

#![allow(dead_code, reason = "each crate's targets use their own part of this")]

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::LazyLock,
};

use fastrand::Rng;

/// What tends to mean something to a parser, and is unlikely to come from flipping bits.
const TOKENS: &str = "\0|\t|\n|\r\n| |\"|'|\\|\\\"|\\n|\\u0000|\\ud800|\\ufeff|/|./|../|..|~|~/|$|*|**\
    |/*|@|:|::|#|?|%2e|%00|,|{|}|[|]|(|)|{}|[]|null|true|0|-0|-1|1.5|1e16|1e999|65536|4294967296\
    |9007199254740993|18446744073709551616|\u{85}|\u{a0}|\u{e9}|e\u{301}|\u{202e}|\u{3002}|\u{feff}\
    |\u{1f600}|xn--|host:";

/// Feeds `check` the seeds and mutations of them. It says whether its parser accepted the input,
/// and panics if a property fails.
pub fn run(rounds: usize, seeds: &[impl AsRef<[u8]>], check: impl Fn(&[u8]) -> bool + 'static) {
    let seeds = Vec::from_iter(seeds.iter().map(|seed| seed.as_ref().to_vec()));
    let accepts = move |input: &[u8]| {
        catch_unwind(AssertUnwindSafe(|| check(input)))
            .unwrap_or_else(|_| panic!("the input was b\"{}\"", input.escape_ascii()))
    };
    for seed in &seeds {
        assert!(accepts(seed), "this seed is refused: {}", seed.escape_ascii());
    }
    drive(rounds, seeds, accepts);
}

/// The same mutations every time.
#[cfg(not(fuzzing))]
fn drive(rounds: usize, mut pool: Vec<Vec<u8>>, accepts: impl Fn(&[u8]) -> bool) {
    let (mut rng, seeds) = (Rng::with_seed(1), pool.len());
    let longest = 2 * pool.iter().map(Vec::len).max().unwrap();
    for _ in 0..rounds {
        // Half start from a seed, so that the pool does not drift into noise.
        let among = if rng.bool() { seeds } else { pool.len() };
        let mut input = pool[rng.usize(..among)].clone();
        for _ in 0..rng.u8(1..4) {
            mutate(&mut input, &pool, &mut rng);
        }
        // Repeating a part would otherwise grow the pool's inputs without end.
        input.truncate(longest);
        if accepts(&input) {
            pool.push(input);
        }
    }
    let accepted = pool.len() - seeds;
    assert!(0 < accepted && accepted < rounds, "{accepted} of {rounds} mutations were accepted");
}

/// Under `scripts/fuzz`. Most of libFuzzer's corpus is soon inputs that are refused, each in a new
/// way, so some mutations start from a seed again.
#[cfg(fuzzing)]
fn drive(_: usize, seeds: Vec<Vec<u8>>, accepts: impl Fn(&[u8]) -> bool + 'static) {
    libfuzzer_driver::run(&seeds.clone(), accepts, move |input, random| {
        let mut rng = Rng::with_seed(random.into());
        if rng.u8(..4) == 0 {
            input.clone_from(&seeds[rng.usize(..seeds.len())]);
        }
        mutate(input, &seeds, &mut rng);
    });
}

fn mutate(input: &mut Vec<u8>, pool: &[Vec<u8>], rng: &mut Rng) {
    static EACH: LazyLock<Vec<&str>> = LazyLock::new(|| TOKENS.split('|').collect());
    let mut place = span(input, rng);
    let donor = &pool[rng.usize(..pool.len())];
    let new = match rng.u8(..6) {
        0 => Vec::new(),
        1 => vec![rng.u8(..)],
        2 => donor[span(donor, rng)].to_vec(),
        3 => input[place.clone()].repeat(rng.usize(2..5)),
        _ => EACH[rng.usize(..EACH.len())].into(),
    };
    if rng.bool() {
        place.end = place.start;
    }
    input.splice(place, new);
}

/// A byte, a word or a line: these keep more of a format intact than any run of bytes would.
fn span(bytes: &[u8], rng: &mut Rng) -> std::ops::Range<usize> {
    let ends: [fn(&u8) -> bool; 3] = [|_| true, |b| !b.is_ascii_alphanumeric(), |b| *b == b'\n'];
    let (at, is_end) = (rng.usize(..=bytes.len()), ends[rng.usize(..ends.len())]);
    let start = bytes[..at].iter().rposition(is_end).map_or(0, |before| before + 1);
    let end = bytes[at..].iter().position(is_end).map_or(bytes.len(), |after| at + after);
    start..(end + usize::from(start == end || rng.bool())).min(bytes.len())
}

/// How deeply arrays and objects nest.
pub fn depth(value: &serde_json::Value) -> usize {
    match value {
        serde_json::Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        serde_json::Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Arrays nested this deeply, for a seed that stands at a limit.
pub fn nested(levels: usize) -> String {
    "[".repeat(levels) + &"]".repeat(levels)
}
