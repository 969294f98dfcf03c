//! A syntax tree's nodes. tree-sitter's own look up each name in C strings, which would cost a
//! quarter as much as the parse.

use std::{num::NonZeroU16, ops::Deref, sync::LazyLock};

use tree_sitter_typescript::{LANGUAGE_TSX, LANGUAGE_TYPESCRIPT};

use crate::kind::Language;

/// Up to this many children are quicker to reach by number than with a cursor.
const FEW: usize = 3;

pub struct Grammar {
    pub language: tree_sitter::Language,
    kinds: Vec<String>,
    /// Grouped by the length of the name.
    fields: Vec<Vec<(String, NonZeroU16)>>,
}

impl Grammar {
    pub fn of(language: Language) -> &'static Self {
        macro_rules! once {
            ($language:expr) => {{
                static GRAMMAR: LazyLock<Grammar> =
                    LazyLock::new(|| Grammar::new($language.into()));
                &GRAMMAR
            }};
        }
        match language {
            Language::Python => once!(tree_sitter_python::LANGUAGE),
            Language::Shell => once!(tree_sitter_bash::LANGUAGE),
            Language::JavaScript => once!(tree_sitter_javascript::LANGUAGE),
            Language::TypeScript => once!(LANGUAGE_TYPESCRIPT),
            Language::Tsx => once!(LANGUAGE_TSX),
        }
    }

    fn new(language: tree_sitter::Language) -> Self {
        let kind = |id| language.node_kind_for_id(id).unwrap_or_default().to_owned();
        let kinds = (0..language.node_kind_count() as u16).map(kind).collect();
        let mut fields = Vec::<Vec<_>>::new();
        for id in (1..=language.field_count() as u16).filter_map(NonZeroU16::new) {
            let name = language.field_name_for_id(id.get()).unwrap_or_default();
            fields.resize_with(fields.len().max(name.len() + 1), Vec::new);
            fields
                .get_mut(name.len())
                .into_iter()
                .for_each(|group| group.push((name.to_owned(), id)));
        }
        Self { language, kinds, fields }
    }

    fn field(&self, name: &str) -> Option<NonZeroU16> {
        self.fields.get(name.len())?.iter().find(|(known, _)| known == name).map(|(_, id)| *id)
    }
}

#[derive(Clone, Copy)]
pub struct Node<'t> {
    node: tree_sitter::Node<'t>,
    grammar: &'static Grammar,
    kind: &'t str,
}

impl<'t> Deref for Node<'t> {
    type Target = tree_sitter::Node<'t>;

    fn deref(&self) -> &Self::Target {
        &self.node
    }
}

impl PartialEq for Node<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.node == other.node
    }
}

impl<'t> Node<'t> {
    pub fn new(node: tree_sitter::Node<'t>, grammar: &'static Grammar) -> Self {
        // Errors have numbers outside the grammar's.
        let kind = grammar.kinds.get(usize::from(node.kind_id()));
        Self { node, grammar, kind: kind.map_or_else(|| node.kind(), String::as_str) }
    }

    fn wrap(self, node: tree_sitter::Node<'t>) -> Self {
        Self::new(node, self.grammar)
    }

    pub fn kind(self) -> &'t str {
        self.kind
    }

    pub fn is_error(self) -> bool {
        self.kind == "ERROR"
    }

    pub fn row(self) -> usize {
        self.node.start_position().row
    }

    pub fn child(self, n: u32) -> Option<Self> {
        self.node.child(n).map(|child| self.wrap(child))
    }

    pub fn named_child(self, n: u32) -> Option<Self> {
        self.node.named_child(n).map(|child| self.wrap(child))
    }

    pub fn child_by_field_name(self, field: &str) -> Option<Self> {
        self.node.child_by_field_id(self.grammar.field(field)?.get()).map(|child| self.wrap(child))
    }
}

/// The named children, without comments.
pub fn children(node: Node<'_>) -> Vec<Node<'_>> {
    let count = node.named_child_count();
    let mut children = Vec::with_capacity(count);
    if count <= FEW {
        children.extend((0..count as u32).filter_map(|n| node.named_child(n)));
    } else {
        children
            .extend(node.node.named_children(&mut node.node.walk()).map(|child| node.wrap(child)));
    }
    children.retain(|child| child.kind != "comment");
    children
}

/// The named children under one field.
pub fn fields<'t>(node: Node<'t>, field: &str) -> Vec<Node<'t>> {
    let (Some(id), mut cursor) = (node.grammar.field(field), node.node.walk()) else {
        return Vec::new();
    };
    let named = node.node.children_by_field_id(id, &mut cursor).filter(tree_sitter::Node::is_named);
    named.map(|child| node.wrap(child)).collect()
}
