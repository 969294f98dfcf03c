//! Parses each language with tree-sitter, and lowers it to one small expression language.

mod javascript;
mod python;
mod shell;

use std::{
    cell::Cell,
    collections::{HashMap, HashSet},
    ops::{ControlFlow, Range},
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use tree_sitter::{Node, ParseOptions, ParseState, Parser};

use super::kind::Language;
use crate::model::Hash;

const MAX_SOURCE: usize = 1 << 20;
const MAX_DEPTH: usize = 200;
/// The shell's grammar needs memory in the square of an unfinished pipeline's length.
const MAX_PIPES: usize = 2000;

/// What matters about code for following its data. Conditions are gone: every branch runs.
/// The value of shell code is what it prints.
#[derive(Debug, Default)]
pub enum Expr {
    #[default]
    Unknown,
    Text(Arc<str>),
    Name(Arc<str>),
    /// An attribute, a key or an index.
    Member(Box<Expr>, Box<Expr>),
    Concat(Vec<Expr>),
    List(Vec<Expr>),
    Record(Vec<(Expr, Expr)>),
    /// One of these.
    Either(Vec<Expr>),
    /// Something computed from all of these.
    Mix(Vec<Expr>),
    /// The last of these.
    Block(Vec<Expr>),
    /// Code that may not run, so its assignments add to what a variable may hold.
    Maybe(Box<Expr>),
    /// Any item of a collection.
    Element(Box<Expr>),
    /// The items of a list, or the words of a text, in place of one item.
    Spread(Box<Expr>),
    /// Binds a name or a pattern in the innermost scope.
    Declare(Box<Expr>, Box<Expr>),
    Assign(Box<Expr>, Box<Expr>),
    Import(Arc<str>),
    Function(Arc<Function>),
    /// Its bases, and its members.
    Class(Vec<Expr>, Vec<(Arc<str>, Expr)>),
    Return(Box<Expr>),
    Call(Box<Expr>, Vec<(Option<Arc<str>>, Expr)>),
    /// Code that starts on this line, counted from 0.
    At(usize, Box<Expr>),
    Command(Vec<Expr>),
    Pipeline(Vec<Expr>),
    /// A function that pipes itself into itself.
    ForkBomb,
    /// `$(…)`: the output, without its last line ends.
    Output(Box<Expr>),
    /// `<(…)`: a file that holds the output.
    Stream(Box<Expr>),
    ReadFrom(Box<Expr>, Box<Expr>),
    WriteTo(Box<Expr>, Box<Expr>),
}

#[derive(Debug)]
pub struct Function {
    /// Each pattern, with its default.
    pub parameters: Vec<(Expr, Expr)>,
    pub body: Expr,
}

impl Expr {
    fn text(text: &str) -> Self {
        Self::Text(text.into())
    }

    fn name(name: &str) -> Self {
        Self::Name(name.into())
    }

    fn member(self, name: &str) -> Self {
        Self::Member(self.into(), Self::text(name).into())
    }

    fn declare(self, value: Self) -> Self {
        Self::Declare(self.into(), value.into())
    }

    fn assign(self, value: Self) -> Self {
        Self::Assign(self.into(), value.into())
    }

    fn maybe(self) -> Self {
        Self::Maybe(self.into())
    }

    fn at(self, node: Node<'_>) -> Self {
        Self::At(node.start_position().row, self.into())
    }

    fn function(parameters: Vec<(Self, Self)>, body: Self) -> Self {
        Self::Function(Arc::new(Function { parameters, body }))
    }

    /// The commonest home-made cipher, so it counts as a call to a decoder.
    fn xor(sides: Vec<Self>) -> Self {
        Self::Call(Self::name("^").into(), vec![(None, Self::Mix(sides))])
    }

    /// Runs these for their effects; the result carries none of their data.
    fn effects(mut parts: Vec<Self>) -> Self {
        parts.push(Self::Unknown);
        Self::Block(parts)
    }
}

/// Why some of the code is missing from its expression.
#[derive(Clone, Copy, Debug)]
pub enum Gap {
    Syntax { row: usize },
    Limit(&'static str),
}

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
pub struct Reader {
    parser: Parser,
    bytes_left: usize,
    /// Counting steps keeps verdicts the same on every machine. Some steps of error recovery are
    /// slow, though, so processor time is the backstop.
    time_left: Duration,
    /// The part of that which may go on code that does not parse.
    recovery_left: Duration,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            parser: Parser::new(),
            bytes_left: 8 << 20,
            time_left: Duration::from_secs(12),
            recovery_left: Duration::from_secs(3),
        }
    }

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
        let (grammar, lower): (_, Lower) = match language {
            Language::Python => (tree_sitter_python::LANGUAGE, python::lower),
            Language::Shell => (tree_sitter_bash::LANGUAGE, shell::lower),
            Language::JavaScript => (tree_sitter_javascript::LANGUAGE, javascript::lower),
            Language::TypeScript => {
                (tree_sitter_typescript::LANGUAGE_TYPESCRIPT, javascript::lower)
            }
            Language::Tsx => (tree_sitter_typescript::LANGUAGE_TSX, javascript::lower),
        };
        let Some(tree) = self.tree(&grammar.into(), text) else {
            return limit("work for the parser");
        };
        let mut source = Source { text, lower, depth: 0, gap: None, globals: HashSet::new() };
        let parsed = Parsed { code: source.expr(tree.root_node()).into(), gap: source.gap };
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

type Lower = fn(&mut Source<'_>, Node<'_>) -> Expr;

struct Source<'a> {
    text: &'a str,
    lower: Lower,
    depth: usize,
    gap: Option<Gap>,
    /// Names that Python code has declared `global` or `nonlocal`.
    globals: HashSet<&'a str>,
}

impl<'a> Source<'a> {
    fn expr(&mut self, node: Node<'_>) -> Expr {
        if self.depth == MAX_DEPTH {
            self.gap = Some(Gap::Limit("200 levels of nesting"));
            return Expr::Unknown;
        }
        if node.is_error() {
            self.gap.get_or_insert(Gap::Syntax { row: node.start_position().row });
        }
        self.depth += 1;
        let expr = (self.lower)(self, node);
        self.depth -= 1;
        expr
    }

    fn slice(&self, range: Range<usize>) -> &'a str {
        self.text.get(range).unwrap_or_default()
    }

    fn text(&self, node: Node<'_>) -> &'a str {
        self.slice(node.byte_range())
    }

    fn field_text(&self, node: Node<'_>, field: &str) -> &'a str {
        node.child_by_field_name(field).map_or("", |child| self.text(child))
    }

    fn field(&mut self, node: Node<'_>, field: &str) -> Expr {
        node.child_by_field_name(field).map(|child| self.expr(child)).unwrap_or_default()
    }

    fn each<'t>(&mut self, nodes: impl IntoIterator<Item = Node<'t>>) -> Vec<Expr> {
        nodes.into_iter().map(|node| self.expr(node)).collect()
    }

    fn all(&mut self, node: Node<'_>) -> Vec<Expr> {
        self.each(children(node))
    }

    fn first(&mut self, node: Node<'_>) -> Expr {
        children(node).first().map(|child| self.expr(*child)).unwrap_or_default()
    }

    /// A string's text within `range`, with the expressions that `parts` holds in their places.
    fn interpolate<'t>(
        &mut self,
        range: Range<usize>,
        parts: impl IntoIterator<Item = Node<'t>>,
        literal: fn(&str) -> String,
    ) -> Expr {
        let (mut pieces, mut at) = (Vec::new(), range.start);
        for part in parts {
            // The shell's grammar counts the blanks before an expansion as part of it.
            let start = part.end_byte() - self.text(part).trim_start().len();
            pieces.push(Expr::text(&literal(self.slice(at..start))));
            pieces.push(self.expr(part));
            at = part.end_byte();
        }
        let last = Expr::text(&literal(self.slice(at..range.end)));
        if pieces.is_empty() {
            return last;
        }
        pieces.push(last);
        Expr::Concat(pieces)
    }
}

fn children(node: Node<'_>) -> Vec<Node<'_>> {
    node.named_children(&mut node.walk()).filter(|child| child.kind() != "comment").collect()
}

fn fields<'t>(node: Node<'t>, field: &str) -> Vec<Node<'t>> {
    node.children_by_field_name(field, &mut node.walk()).filter(Node::is_named).collect()
}

/// The range without its first and last byte: what is between a pair of quotes.
fn inside(node: Node<'_>) -> Range<usize> {
    node.start_byte() + 1..node.end_byte().saturating_sub(1)
}

/// Reads the backslash escapes that C, Python, JavaScript and `printf` share.
pub fn unescape(text: &str) -> String {
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once('\\') {
        out.push_str(before);
        let number = |digits: Range<usize>, radix| {
            let code = u32::from_str_radix(after.get(digits.clone())?, radix).ok()?;
            Some((char::from_u32(code)?, digits.end))
        };
        let (c, length) = match after.bytes().next() {
            Some(b'x') => number(1..3, 16),
            Some(b'u') => number(1..5, 16),
            Some(b'0'..=b'7') => number(0..3, 8),
            Some(b'n') => Some(('\n', 1)),
            Some(b't') => Some(('\t', 1)),
            Some(b'\n') => Some((' ', 1)),
            Some(c @ (b'\\' | b'\'' | b'"' | b'`' | b'/')) => Some((c.into(), 1)),
            _ => None,
        }
        .unwrap_or(('\\', 0));
        out.push(c);
        rest = after.get(length..).unwrap_or_default();
    }
    out + rest
}
