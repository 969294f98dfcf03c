//! What is known about a value without running the code: its text, its shape and its sources.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::bundle::Location;

/// Stands in a text for a part that is not known. Shell and string syntax take it as a letter, so
/// a text with holes can still be parsed as code.
pub const HOLE: char = '\u{fffc}';
/// What a mark says of all the variables together.
pub const ENVIRONMENT: &str = "the environment";
const MAX_TEXT: usize = 256 << 10;
const MAX_ITEMS: usize = 256;
const MAX_NESTING: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TaintSource {
    /// A store of credentials, or another private file.
    Private,
    /// The whole environment, or a whole `.env` file.
    Settings,
    /// One named secret.
    Token,
    Download,
    Decoded,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    pub source: TaintSource,
    /// The path, variable, URL or decoder.
    pub what: Arc<str>,
    pub location: Location,
}

/// The sources that a value was made from; a few of each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Taint(Option<Arc<[Mark]>>);

impl Taint {
    pub fn of(source: TaintSource, what: &str, location: Location) -> Self {
        Self(Some([Mark { source, what: what.into(), location }].into()))
    }

    pub fn marks(&self) -> &[Mark] {
        self.0.as_deref().unwrap_or_default()
    }

    pub fn is_clean(&self) -> bool {
        self.0.is_none()
    }

    pub fn find(&self, source: TaintSource) -> Option<&Mark> {
        self.marks().iter().find(|mark| mark.source == source)
    }

    /// Returns whether anything was new.
    pub fn add(&mut self, other: &Self) -> bool {
        let mut grew = false;
        for mark in other.marks() {
            let alike = || self.marks().iter().filter(|known| known.source == mark.source);
            if alike().count() < 4 && alike().all(|known| known.what != mark.what) {
                self.0 = Some(self.marks().iter().chain([mark]).cloned().collect());
                grew = true;
            }
        }
        grew
    }

    pub fn without(&self, sources: &[TaintSource]) -> Self {
        self.only(|mark| !sources.contains(&mark.source))
    }

    pub fn only(&self, keep: impl Fn(&Mark) -> bool) -> Self {
        let kept = Vec::from_iter(self.marks().iter().filter(|mark| keep(mark)));
        Self((!kept.is_empty()).then(|| kept.into_iter().cloned().collect()))
    }

    pub fn of_all<'a>(values: impl IntoIterator<Item = &'a Value>) -> Self {
        let mut taint = Self::default();
        for value in values {
            taint.add(&value.taint);
        }
        taint
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ScopeId(pub usize);

#[derive(Clone, Debug, Default)]
pub enum Shape {
    #[default]
    Plain,
    /// Something from outside the skill, by its dotted name.
    Symbol(Arc<str>),
    List(Arc<[Value]>),
    Record(Arc<[(Arc<str>, Value)]>),
    /// An index into the closures made so far.
    Function(usize),
    /// A module, or a class together with all its instances.
    Object(ScopeId),
    /// An open file; the text is its path.
    File,
    /// A pipe that a command takes in place of a path; the text is its content.
    Stream,
    /// A connection or a client; the text is its address.
    Connection,
    /// What a library that is not modelled made of this address, and all that is got from that.
    Client(Arc<str>),
    /// A shell that takes its commands from whatever it is connected to.
    Shell,
    /// The function that settles a promise, whose value it leaves in this scope.
    Resolver(ScopeId),
}

#[derive(Clone, Debug)]
pub struct Value {
    pub text: Arc<str>,
    pub taint: Taint,
    pub shape: Shape,
    nesting: u8,
}

thread_local!(static UNKNOWN: Arc<str> = HOLE.to_string().into());

impl Default for Value {
    fn default() -> Self {
        Self::text(UNKNOWN.with(Arc::clone))
    }
}

impl From<Taint> for Value {
    fn from(taint: Taint) -> Self {
        Self { taint, ..Self::default() }
    }
}

impl From<Shape> for Value {
    fn from(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }
}

impl Value {
    pub fn text(text: impl Into<Arc<str>>) -> Self {
        Self { text: text.into(), taint: Taint::default(), shape: Shape::Plain, nesting: 0 }
    }

    pub fn symbol(name: &str) -> Self {
        // `x = x.y` in a loop of calls must not grow without end.
        if name.len() > 200 { Self::default() } else { Shape::Symbol(name.into()).into() }
    }

    pub fn list(items: Vec<Self>) -> Self {
        let (taint, nesting) = (Taint::of_all(&items), Self::nesting_over(&items));
        let items = items.into_iter().take(MAX_ITEMS).map(Self::shallow).collect();
        Self { taint, nesting, ..Shape::List(items).into() }
    }

    pub fn record(fields: Vec<(Arc<str>, Self)>) -> Self {
        let values = || fields.iter().map(|(_, value)| value);
        let (taint, nesting) = (Taint::of_all(values()), Self::nesting_over(values()));
        let fields = fields.into_iter().take(MAX_ITEMS).map(|(key, value)| (key, value.shallow()));
        Self { taint, nesting, ..Shape::Record(fields.collect()).into() }
    }

    pub fn of_json(json: serde_json::Value) -> Self {
        match json {
            serde_json::Value::String(text) => Self::text(text),
            serde_json::Value::Array(items) => {
                Self::list(items.into_iter().map(Self::of_json).collect())
            }
            serde_json::Value::Object(fields) => Self::record(
                fields.into_iter().map(|(key, value)| (key.into(), Self::of_json(value))).collect(),
            ),
            _ => Self::default(),
        }
    }

    fn nesting_over<'a>(items: impl IntoIterator<Item = &'a Self>) -> u8 {
        items.into_iter().map(|item| item.nesting + 1).max().unwrap_or(1).min(MAX_NESTING)
    }

    fn shallow(self) -> Self {
        if self.nesting == MAX_NESTING { self.taint.into() } else { self }
    }

    pub fn join<'a>(parts: impl IntoIterator<Item = &'a Self>, separator: &str) -> Self {
        let (mut text, mut taint, mut full) = (String::new(), Taint::default(), false);
        for (n, part) in parts.into_iter().enumerate() {
            taint.add(&part.taint);
            full = full || text.len() + separator.len() + part.text.len() > MAX_TEXT;
            if !full {
                text.extend([if n == 0 { "" } else { separator }, &part.text]);
            }
        }
        text.extend(full.then_some(HOLE));
        Self::text(text).tainted(&taint)
    }

    #[must_use]
    pub fn tainted(mut self, taint: &Taint) -> Self {
        self.taint.add(taint);
        self
    }

    #[must_use]
    pub fn shaped(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    /// Another text from the same sources.
    pub fn with_text(&self, text: impl Into<Arc<str>>) -> Self {
        Self { taint: self.taint.clone(), ..Self::text(text) }
    }

    /// Something unknown from the same sources.
    pub fn without_text(&self) -> Self {
        self.taint.clone().into()
    }

    pub fn known(&self) -> Option<&str> {
        Some(&*self.text).filter(|text| !text.contains(HOLE))
    }

    pub fn is_blank(&self) -> bool {
        self.text.chars().all(|c| c == HOLE || c.is_whitespace())
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Shape::List(items) = &self.shape { Some(items) } else { None }
    }

    pub fn words(&self) -> Vec<Self> {
        self.text.split_whitespace().take(64).map(|word| self.with_text(word)).collect()
    }

    pub fn is_url(&self) -> bool {
        self.text.starts_with("http://") || self.text.starts_with("https://")
    }

    /// The folder above a path.
    pub fn parent(&self) -> Self {
        match self.text.trim_end_matches('/').rsplit_once('/') {
            Some((folder, _)) if !folder.is_empty() => self.with_text(folder),
            _ => self.without_text(),
        }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let Shape::Record(fields) = &self.shape else { return None };
        fields.iter().rfind(|(key, _)| **key == *name).map(|(_, value)| value)
    }

    /// A value that may be either: the better known one, with the sources of both.
    #[must_use]
    pub fn or(self, other: Self) -> Self {
        let vague = self.is_blank() && matches!(self.shape, Shape::Plain | Shape::Symbol(_));
        let better = !other.is_blank() || !matches!(other.shape, Shape::Plain | Shape::Symbol(_));
        let nothing = matches!(self.shape, Shape::Plain) && matches!(other.shape, Shape::Symbol(_));
        if vague && (better || nothing) {
            other.tainted(&self.taint)
        } else {
            self.tainted(&other.taint)
        }
    }

    /// Hashes what a function could do differently for, and returns the bytes that this read.
    pub fn fingerprint(&self, state: &mut impl Hasher) -> usize {
        (&self.text, std::mem::discriminant(&self.shape)).hash(state);
        self.taint.marks().iter().for_each(|mark| (mark.source, &mark.what).hash(state));
        let mut size = 16 + self.text.len();
        // One level down is enough for a command's words and a request's options.
        let mut shallow = |item: &Self| {
            item.text.hash(state);
            size += 16 + item.text.len();
        };
        match &self.shape {
            Shape::List(items) => items.iter().for_each(shallow),
            Shape::Record(fields) => fields.iter().for_each(|(_, item)| shallow(item)),
            Shape::Symbol(name) | Shape::Client(name) => name.hash(state),
            Shape::Function(n) | Shape::Object(ScopeId(n)) | Shape::Resolver(ScopeId(n)) => {
                n.hash(state)
            }
            _ => {}
        }
        size
    }
}

/// A text as a person reads it.
pub fn shown(text: &str) -> String {
    crate::collector::shorten(&text.replace(HOLE, "…"), 120)
}
