//! Runs the parsers within a skill's allowance of bytes, steps and time.

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    ops::ControlFlow,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use skillrein_core::model::Hash;
use tree_sitter::{ParseOptions, ParseState, Parser};

use super::{
    Expr, Gap, Lower, Lowering, javascript,
    node::{Grammar, Node},
    python, shell,
};
use crate::kind::Language;

const MAX_SOURCE: usize = 1 << 20;
/// The shell's grammar needs memory in the square of an unfinished pipeline's length.
const MAX_PIPES: usize = 2000;

#[derive(Clone)]
pub struct Parsed {
    pub code: Arc<Expr>,
    pub gap: Option<Gap>,
}

/// A publisher's skills often ship the same helpers, and parsing is most of a scan's work.
static MEMO: LazyLock<Mutex<Memo>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Memo {
    parsed: HashMap<(Hash, Language), Parsed>,
    bytes: usize,
}

impl Memo {
    const CAPACITY: usize = 2 << 20;

    fn keep(&mut self, key: (Hash, Language), bytes: usize, parsed: &Parsed) {
        if self.bytes + bytes > Self::CAPACITY {
            *self = Self::default();
        }
        self.bytes += bytes;
        self.parsed.insert(key, parsed.clone());
    }
}

/// Parses one skill's code, within one allowance.
pub struct CodeParser {
    parser: Parser,
    bytes_left: usize,
    /// Counting steps keeps verdicts the same on every machine. Some steps of error recovery are
    /// slow, though, so processor time is the backstop.
    time_left: Duration,
    /// The part of that which may go on code that does not parse.
    recovery_left: Duration,
}

impl Default for CodeParser {
    fn default() -> Self {
        Self {
            parser: Parser::new(),
            bytes_left: 8 << 20,
            time_left: Duration::from_secs(12),
            recovery_left: Duration::from_secs(3),
        }
    }
}

impl CodeParser {
    pub fn parse(&mut self, language: Language, text: &str) -> Parsed {
        let limit = |what| Parsed { code: Arc::default(), gap: Some(Gap::Limit(what)) };
        if text.len() > MAX_SOURCE {
            return limit("1 MiB of code in one piece");
        }
        if language == Language::Shell && text.replace("||", "").matches('|').count() > MAX_PIPES {
            return limit("2,000 pipes in one script");
        }
        let Some(left) = self.bytes_left.checked_sub(text.len()) else {
            return limit("8 MiB of code in one skill");
        };
        self.bytes_left = left;
        let key = (Hash::of(text), language);
        if let Some(parsed) = MEMO.lock().ok().and_then(|memo| memo.parsed.get(&key).cloned()) {
            return parsed;
        }
        let lower: Lower = match language {
            Language::Python => python::lower,
            Language::Shell => shell::lower,
            Language::JavaScript | Language::TypeScript | Language::Tsx => javascript::lower,
        };
        let grammar = Grammar::of(language);
        let Some(tree) = self.tree(&grammar.language, text) else {
            return limit("work for the parser");
        };
        let mut source = Lowering { text, lower, depth: 0, gap: None, globals: HashSet::new() };
        let parsed = Parsed {
            code: source.expr(Node::new(tree.root_node(), grammar)).into(),
            gap: source.gap,
        };
        if let Ok(mut memo) = MEMO.lock() {
            memo.keep(key, text.len(), &parsed);
        }
        parsed
    }

    fn tree(&mut self, grammar: &tree_sitter::Language, text: &str) -> Option<tree_sitter::Tree> {
        // This also drops the state of a parse that was given up.
        self.parser.set_language(grammar).ok()?;
        let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (start, is_lost, late) = (now(), Cell::new(false), Cell::new(false));
        let (time, recovery) = (self.time_left / 4, self.time_left.min(self.recovery_left) / 4);
        let is_late = || now() > start + if is_lost.get() { recovery } else { time };
        // A round is 100 steps, and ordinary code takes about one step for each byte.
        let mut rounds = (200 + text.len() / 16).min(15_000);
        let mut progress = |state: &ParseState| {
            is_lost.set(is_lost.get() || state.has_error());
            rounds = rounds.saturating_sub(1);
            late.set(late.get() || rounds.is_multiple_of(8) && is_late());
            if rounds == 0 || late.get() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        // Served in pieces, so that a lexer that rereads its input meets the clock as well.
        let mut read = |offset: usize, _| {
            late.set(late.get() || is_late());
            let rest = text.as_bytes().get(offset..).filter(|_| !late.get()).unwrap_or_default();
            rest.get(..16 << 10).unwrap_or(rest)
        };
        let options = ParseOptions::new().progress_callback(&mut progress);
        let tree = self.parser.parse_with_options(&mut read, None, Some(options));
        let spent = now().saturating_sub(start);
        self.time_left = self.time_left.saturating_sub(spent);
        if is_lost.get() {
            self.recovery_left = self.recovery_left.saturating_sub(spent);
        }
        tree.filter(|_| !late.get())
    }
}
