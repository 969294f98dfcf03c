//! Lowers JavaScript and TypeScript.

use super::{Expr, Lowering, Node, children, inside, unescape};

pub fn lower(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    match node.kind() {
        "identifier"
        | "this"
        | "shorthand_property_identifier"
        | "import"
        | "shorthand_property_identifier_pattern" => Expr::name(source.text(node)),
        "number" | "true" | "false" | "property_identifier" | "private_property_identifier" => {
            Expr::text(source.text(node))
        }
        "string" | "template_string" => {
            let holes =
                children(node).into_iter().filter(|part| part.kind() == "template_substitution");
            source.interpolate(inside(node), holes, unescape)
        }
        "meta_property" => Expr::name("import.meta"),
        "member_expression" => {
            source.field(node, "object").member(source.field_text(node, "property"))
        }
        "subscript_expression" => {
            Expr::Member(source.field(node, "object").into(), source.field(node, "index").into())
        }
        "call_expression" => call(source, node, "function"),
        "new_expression" => call(source, node, "constructor"),
        "binary_expression" => binary(source, node),
        "ternary_expression" => {
            let arms = vec![source.field(node, "consequence"), source.field(node, "alternative")];
            Expr::Block(vec![source.field(node, "condition"), Expr::Either(arms)])
        }
        "unary_expression" => Expr::effects(source.all(node)),
        "array" | "array_pattern" => Expr::List(source.all(node)),
        "spread_element" | "rest_pattern" => Expr::Spread(source.first(node).into()),
        "object" | "object_pattern" => {
            let record =
                Expr::Record(children(node).into_iter().map(|item| entry(source, item)).collect());
            if node.kind() == "object" { record.at(node) } else { record }
        }
        "variable_declarator" => source.field(node, "name").declare(source.field(node, "value")),
        "assignment_expression" => {
            source.field(node, "left").assign(source.field(node, "right")).at(node)
        }
        "augmented_assignment_expression" => {
            source.field(node, "left").assign(binary(source, node))
        }
        "for_in_statement" => {
            let item = Expr::Element(source.field(node, "right").into());
            let bound = source.field(node, "left").declare(item);
            Expr::Block(vec![bound, source.field(node, "body").maybe()])
        }
        "if_statement" | "for_statement" | "while_statement" | "switch_statement"
        | "catch_clause" => Expr::Block(source.all(node)).maybe(),
        "return_statement" | "yield_expression" => Expr::Return(source.first(node).into()),
        "arrow_function" | "function_expression" | "generator_function" => function(source, node),
        "function_declaration" | "generator_function_declaration" => {
            source.field(node, "name").declare(function(source, node))
        }
        "class" => class(source, node),
        "class_declaration" | "abstract_class_declaration" => {
            Expr::name(source.field_text(node, "name")).declare(class(source, node))
        }
        "import_statement" => {
            let module = source.field(node, "source");
            let load = Expr::Call(Expr::name("require").into(), vec![(None, module)]);
            let mut parts = vec![Expr::name(IMPORTED).declare(load.at(node))];
            children(node).into_iter().for_each(|part| import(source, part, &mut parts));
            Expr::Block(parts)
        }
        "export_statement" if node.child_by_field_name("value").is_some() => {
            Expr::name("default").declare(source.field(node, "value"))
        }
        "as_expression" | "satisfies_expression" => source.first(node),
        "type_annotation" | "interface_declaration" | "type_alias_declaration" | "regex" => {
            Expr::Unknown
        }
        "program" | "statement_block" => {
            // Functions can be called before the line that defines them.
            let mut statements = children(node);
            statements.sort_by_key(|statement| {
                statement.child_by_field_name("declaration").unwrap_or(*statement).kind()
                    != "function_declaration"
            });
            Expr::Block(source.each(statements))
        }
        "sequence_expression" => Expr::Block(source.all(node)),
        _ if node.named_child_count() == 1 => source.first(node),
        _ => Expr::Mix(source.all(node)),
    }
}

/// Holds a module while its names are bound. No identifier can clash with it.
const IMPORTED: &str = " imported";

fn import(source: &Lowering<'_>, node: Node<'_>, bindings: &mut Vec<Expr>) {
    let module = Expr::name(IMPORTED);
    let (name, value) = match node.kind() {
        "import_clause" | "named_imports" => {
            return children(node).into_iter().for_each(|part| import(source, part, bindings));
        }
        "identifier" => (Some(node), module.member("default")),
        "namespace_import" => (node.named_child(0), module),
        "import_specifier" => {
            (children(node).pop(), module.member(source.field_text(node, "name")))
        }
        _ => return,
    };
    bindings.extend(name.map(|name| Expr::name(source.text(name)).declare(value)));
}

fn call(source: &mut Lowering<'_>, node: Node<'_>, callee: &str) -> Expr {
    let given = match node.child_by_field_name("arguments") {
        Some(list) if list.kind() == "arguments" => source.all(list),
        template => source.each(template),
    };
    let arguments = given.into_iter().map(|argument| (None, argument)).collect();
    Expr::Call(source.field(node, callee).into(), arguments).at(node)
}

fn binary(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let sides = vec![source.field(node, "left"), source.field(node, "right")];
    match source.field_text(node, "operator") {
        "^" | "^=" => Expr::xor(sides),
        "+" | "+=" => Expr::Concat(sides),
        "||" | "??" | "&&" | "||=" | "??=" => Expr::Either(sides),
        "==" | "===" | "!=" | "!==" | "<" | ">" | "<=" | ">=" | "in" => Expr::effects(sides),
        _ => Expr::Mix(sides),
    }
}

fn entry(source: &mut Lowering<'_>, item: Node<'_>) -> (Expr, Expr) {
    match item.kind() {
        "pair" | "pair_pattern" => (source.field(item, "key"), source.field(item, "value")),
        "method_definition" => (source.field(item, "name"), function(source, item)),
        "object_assignment_pattern" => {
            (Expr::text(source.field_text(item, "left")), source.field(item, "left"))
        }
        "spread_element" | "rest_pattern" => (Expr::Unknown, source.first(item)),
        _ => (Expr::text(source.text(item)), source.expr(item)),
    }
}

fn function(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let list = match node.child_by_field_name("parameters") {
        Some(list) => children(list),
        None => Vec::from_iter(node.child_by_field_name("parameter")),
    };
    let parameter = |item: Node<'_>| match item.kind() {
        "assignment_pattern" => (source.field(item, "left"), source.field(item, "right")),
        "required_parameter" | "optional_parameter" => {
            (source.field(item, "pattern"), source.field(item, "value"))
        }
        _ => (source.expr(item), Expr::Unknown),
    };
    let parameters = list.into_iter().map(parameter).collect();
    let is_block =
        node.child_by_field_name("body").is_some_and(|body| body.kind() == "statement_block");
    let body = source.field(node, "body");
    Expr::function(parameters, if is_block { body } else { Expr::Return(body.into()) })
}

fn class(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let bases =
        source.each(children(node).into_iter().filter(|part| part.kind() == "class_heritage"));
    let body = node.child_by_field_name("body").map(children).unwrap_or_default();
    let member = |item: Node<'_>| {
        let (name, value) = match item.kind() {
            "method_definition" => ("name", function(source, item)),
            "field_definition" => ("property", source.field(item, "value")),
            "public_field_definition" => ("name", source.field(item, "value")),
            _ => ("name", source.expr(item)),
        };
        (source.field_text(item, name).into(), value)
    };
    Expr::Class(bases, body.into_iter().map(member).collect())
}
