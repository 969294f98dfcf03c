//! Parses each language with tree-sitter, and lowers it to one small expression language.

mod javascript;
mod node;
mod parser;
mod python;
mod shell;

use std::{collections::HashSet, ops::Range, sync::Arc};

use node::{Node, children, fields};
pub use parser::CodeParser;

const MAX_DEPTH: usize = 200;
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
        Self::At(node.row(), self.into())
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

type Lower = fn(&mut Lowering<'_>, Node<'_>) -> Expr;

struct Lowering<'a> {
    text: &'a str,
    lower: Lower,
    depth: usize,
    gap: Option<Gap>,
    /// Names that Python code has declared `global` or `nonlocal`.
    globals: HashSet<&'a str>,
}

impl<'a> Lowering<'a> {
    fn expr(&mut self, node: Node<'_>) -> Expr {
        if self.depth == MAX_DEPTH {
            self.gap = Some(Gap::Limit("200 levels of nesting"));
            return Expr::Unknown;
        }
        if node.is_error() {
            self.gap.get_or_insert(Gap::Syntax { row: node.row() });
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
