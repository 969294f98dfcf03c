//! Lowers Python.

use super::{Expr, Lowering, Node, children, fields, unescape};

pub fn lower(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    match node.kind() {
        "identifier" => Expr::name(source.text(node)),
        "integer" | "true" | "false" => Expr::text(source.text(node)),
        "string" => string(source, node),
        "concatenated_string" => Expr::Concat(source.all(node)),
        "interpolation" => source.field(node, "expression"),
        "attribute" => source.field(node, "object").member(source.field_text(node, "attribute")),
        "subscript" if source.field_text(node, "subscript") == "::-1" => {
            Expr::Call(source.field(node, "value").member("reverse").into(), Vec::new())
        }
        "subscript" => {
            Expr::Member(source.field(node, "value").into(), source.field(node, "subscript").into())
        }
        "call" => call(source, node),
        "binary_operator" => binary(source, node),
        "boolean_operator" => Expr::Either(source.all(node)),
        "conditional_expression" => {
            let mut parts = source.all(node);
            let condition = if parts.len() > 1 { parts.remove(1) } else { Expr::Unknown };
            Expr::Block(vec![condition, Expr::Either(parts)])
        }
        "comparison_operator" | "not_operator" => Expr::effects(source.all(node)),
        "list" | "tuple" | "set" | "expression_list" | "pattern_list" | "tuple_pattern"
        | "list_pattern" => Expr::List(source.all(node)),
        "list_splat" | "list_splat_pattern" => Expr::Spread(source.first(node).into()),
        "dictionary" => {
            let entry = |item: Node<'_>| match item.kind() {
                "pair" => (source.field(item, "key"), source.field(item, "value")),
                _ => (Expr::Unknown, source.expr(item)),
            };
            Expr::Record(children(node).into_iter().map(entry).collect()).at(node)
        }
        "list_comprehension"
        | "set_comprehension"
        | "dictionary_comprehension"
        | "generator_expression" => {
            let mut parts = source.each(children(node).into_iter().skip(1));
            parts.push(Expr::List(vec![source.field(node, "body"), Expr::Unknown]));
            Expr::Block(parts)
        }
        "assignment" => bind(source, node, "left", "right"),
        "named_expression" => bind(source, node, "name", "value"),
        "augmented_assignment" => source.field(node, "left").assign(binary(source, node)),
        "as_pattern" => source.field(node, "alias").declare(source.first(node)),
        "global_statement" | "nonlocal_statement" => {
            let names = Vec::from_iter(children(node).into_iter().map(|name| source.text(name)));
            source.globals.extend(names);
            Expr::Unknown
        }
        "for_statement" | "for_in_clause" => {
            let item = Expr::Element(source.field(node, "right").into());
            let bound = source.field(node, "left").declare(item);
            let rest = vec![source.field(node, "body"), source.field(node, "alternative")];
            Expr::Block(vec![bound, Expr::Block(rest).maybe()])
        }
        "if_statement" | "while_statement" | "except_clause" | "case_clause" => {
            Expr::Block(source.all(node)).maybe()
        }
        "return_statement" | "yield" => Expr::Return(source.first(node).into()),
        "lambda" => {
            let body = Expr::Return(source.field(node, "body").into());
            Expr::function(parameters(source, node), body)
        }
        "function_definition" => {
            let function = Expr::function(parameters(source, node), source.field(node, "body"));
            source.field(node, "name").declare(function)
        }
        "class_definition" => {
            let bases = source
                .each(node.child_by_field_name("superclasses").map(children).unwrap_or_default());
            let body = node.child_by_field_name("body").map(children).unwrap_or_default();
            let members = body.into_iter().map(|item| member(source.expr(item)));
            let class = Expr::Class(bases, members.collect());
            source.field(node, "name").declare(class)
        }
        "import_statement" | "import_from_statement" => import(source, node),
        "type" => Expr::effects(source.all(node)),
        "module" | "block" | "decorated_definition" => Expr::Block(source.all(node)),
        _ if node.named_child_count() == 1 => source.first(node),
        _ => Expr::Mix(source.all(node)),
    }
}

fn string(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let parts = children(node);
    let (Some(open), Some(close)) = (parts.first(), parts.last()) else { return Expr::Unknown };
    let literal = if source.text(*open).contains(['r', 'R']) { str::to_owned } else { unescape };
    let holes = parts.iter().copied().filter(|part| part.kind() == "interpolation");
    source.interpolate(open.end_byte()..close.start_byte(), holes, literal)
}

fn call(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let given = match node.child_by_field_name("arguments") {
        Some(list) if list.kind() == "argument_list" => children(list),
        other => Vec::from_iter(other),
    };
    let argument = |item: Node<'_>| match item.kind() {
        "keyword_argument" => {
            (Some(source.field_text(item, "name").into()), source.field(item, "value"))
        }
        "dictionary_splat" => (Some("**".into()), source.first(item)),
        _ => (None, source.expr(item)),
    };
    let arguments = given.into_iter().map(argument).collect();
    Expr::Call(source.field(node, "function").into(), arguments).at(node)
}

fn binary(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let (left, right) = (source.field(node, "left"), source.field(node, "right"));
    match source.field_text(node, "operator").trim_end_matches('=') {
        "^" => Expr::xor(vec![left, right]),
        "+" if node.child_by_field_name("right").is_some_and(|right| right.kind() == "integer") => {
            Expr::Mix(vec![left])
        }
        "+" => Expr::Concat(vec![left, right]),
        "/" => Expr::Concat(vec![left, Expr::text("/"), right]),
        "%" => Expr::Call(left.member("format").into(), vec![(None, Expr::Spread(right.into()))]),
        _ => Expr::Mix(vec![left, right]),
    }
}

fn bind(source: &mut Lowering<'_>, node: Node<'_>, target: &str, value: &str) -> Expr {
    let is_global = source.globals.contains(source.field_text(node, target));
    let (target, value) = (source.field(node, target), source.field(node, value));
    match target {
        Expr::Member(..) => target.assign(value).at(node),
        _ if is_global => target.assign(value),
        _ => target.declare(value),
    }
}

fn parameters(source: &mut Lowering<'_>, function: Node<'_>) -> Vec<(Expr, Expr)> {
    let list = function.child_by_field_name("parameters").map(children).unwrap_or_default();
    let parameter = |item: Node<'_>| match item.kind() {
        // A class binds these itself.
        _ if matches!(source.text(item), "self" | "cls" | "*" | "/") => None,
        "default_parameter" | "typed_default_parameter" => {
            Some((source.field(item, "name"), source.field(item, "value")))
        }
        "typed_parameter" => Some((source.first(item), Expr::Unknown)),
        _ => Some((source.expr(item), Expr::Unknown)),
    };
    list.into_iter().filter_map(parameter).collect()
}

/// A statement of a class's body, with the name that it defines.
fn member(statement: Expr) -> (std::sync::Arc<str>, Expr) {
    match statement {
        Expr::Declare(target, value) => match *target {
            Expr::Name(name) => (name, *value),
            _ => ("".into(), *value),
        },
        // A definition after its decorators.
        Expr::Block(mut parts) => {
            let (name, value) = member(parts.pop().unwrap_or_default());
            parts.push(value);
            (name, Expr::Block(parts))
        }
        other => ("".into(), other),
    }
}

fn import(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let from = source.field_text(node, "module_name");
    let binding = |item: Node<'_>| {
        let (name, alias) = match item.kind() {
            "aliased_import" => (source.field_text(item, "name"), source.field_text(item, "alias")),
            _ => {
                let top = source.text(item).split('.').next().unwrap_or_default();
                (top, top)
            }
        };
        Expr::name(alias).declare(match from {
            "" => Expr::Import(name.into()),
            _ => Expr::Import(from.into()).member(name),
        })
    };
    let mut bindings = Vec::from_iter(fields(node, "name").into_iter().map(binding));
    if bindings.is_empty() {
        bindings.push(Expr::name("*").declare(Expr::Import(from.into())));
    }
    Expr::Block(bindings)
}
