//! Lowers shell code.

use super::{Expr, Gap, Lowering, Node, children, fields, inside, unescape};

const MAX_WORDS: usize = 1000;

pub fn lower(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let text = source.text(node);
    match node.kind() {
        "word" | "number" | "extglob_pattern" | "regex" => {
            Expr::text(&text.replace("\\\n", "").replace('\\', ""))
        }
        "raw_string" => Expr::text(source.slice(inside(node))),
        "ansi_c_string" => {
            Expr::text(&unescape(source.slice(inside(node)).get(1..).unwrap_or_default()))
        }
        "string" => source.interpolate(inside(node), expansions(node), double_quoted),
        "simple_expansion" => Expr::name(text.trim().trim_start_matches('$')).at(node),
        "expansion" => expansion(source, node).at(node),
        "variable_name" | "special_variable_name" => Expr::name(text),
        "subscript" => source.field(node, "name"),
        "concatenation" => Expr::Concat(literals(source, children(node))),
        "array" => Expr::List(words(source, children(node))),
        "command_substitution" => Expr::Output(match fields(node, "redirect").first() {
            Some(file) => Expr::Command(vec![Expr::text("cat"), source.first(*file)]).into(),
            None => Expr::Concat(source.all(node)).into(),
        }),
        "process_substitution" => Expr::Stream(Expr::Concat(source.all(node)).into()),
        "command" => statement(source, Some(node), Vec::new()),
        "redirected_statement" => {
            let body = node.child_by_field_name("body");
            let redirects = children(node).into_iter().filter(|child| Some(*child) != body);
            statement(source, body, redirects.collect()).at(node)
        }
        "pipeline" => Expr::Pipeline(source.all(node)),
        "variable_assignment" => silent(assignment(source, node, Expr::assign)),
        "declaration_command" => declaration(source, node),
        "function_definition" if is_fork_bomb(source, node) => Expr::ForkBomb.at(node),
        "function_definition" => {
            let function = Expr::function(Vec::new(), source.field(node, "body"));
            silent(Expr::name(&format!("{}()", source.field_text(node, "name"))).assign(function))
        }
        "for_statement" => {
            let item = Expr::Element(Expr::List(words(source, fields(node, "value"))).into());
            let bound = source.field(node, "variable").assign(item);
            Expr::Block(vec![bound, source.field(node, "body").maybe()])
        }
        "if_statement" | "while_statement" | "case_item" | "list" => {
            Expr::Concat(source.all(node)).maybe()
        }
        "test_command" | "unset_command" => silent(Expr::Block(source.all(node))),
        "arithmetic_expansion" => Expr::effects(source.all(node)),
        _ if node.named_child_count() == 1 => source.first(node),
        _ => Expr::Concat(source.all(node)),
    }
}

fn is_fork_bomb(source: &Lowering<'_>, function: Node<'_>) -> bool {
    let (name, body) = (source.field_text(function, "name"), source.field_text(function, "body"));
    body.len() < 200
        && String::from_iter(body.split_whitespace()).starts_with(&format!("{{{name}|{name}"))
}

/// A statement that prints nothing.
fn silent(statement: Expr) -> Expr {
    Expr::Block(vec![statement, Expr::text("")])
}

fn expansions(node: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    children(node).into_iter().filter(|part| !part.kind().ends_with("_content"))
}

fn double_quoted(text: &str) -> String {
    text.replace("\\\n", "").replace("\\\"", "\"").replace("\\$", "$").replace("\\`", "`")
}

/// The grammar takes `me` in `${1:-me@host}` for a variable.
fn literals<'t>(source: &mut Lowering<'_>, nodes: impl IntoIterator<Item = Node<'t>>) -> Vec<Expr> {
    let part = |node: Node<'_>| match node.kind() {
        "variable_name" => Expr::text(source.text(node)),
        _ => source.expr(node),
    };
    nodes.into_iter().map(part).collect()
}

fn expansion(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let mut nodes = children(node).into_iter();
    let mut parts = source.each(nodes.next());
    parts.extend(literals(source, nodes));
    let operator = source.field_text(node, "operator");
    match operator {
        "" | ":?" | "?" => parts.into_iter().next().unwrap_or_default(),
        ":-" | "-" | ":=" | "=" if !parts.is_empty() => {
            let variable = parts.remove(0);
            Expr::Either(vec![variable, Expr::Concat(parts)])
        }
        // The length, or a word that says only that the variable is set.
        "#" if source.text(node).contains("${#") => Expr::effects(parts),
        ":+" | "+" => Expr::Mix(parts.into_iter().skip(1).collect()),
        _ => Expr::Mix(parts),
    }
}

/// Unquoted expansions, and `"$@"`, give any number of words.
fn words<'t>(source: &mut Lowering<'_>, nodes: impl IntoIterator<Item = Node<'t>>) -> Vec<Expr> {
    let word = |node: Node<'_>| {
        let text = source.text(node);
        match node.kind() {
            "simple_expansion" | "expansion" => Expr::Spread(source.expr(node).into()),
            "string"
                if node.named_child_count() == 1
                    && (text == "\"$@\"" || text.ends_with("[@]}\"")) =>
            {
                Expr::Spread(source.first(node).into())
            }
            _ => source.expr(node),
        }
    };
    nodes.into_iter().map(word).collect()
}

fn assignment(source: &mut Lowering<'_>, node: Node<'_>, bind: fn(Expr, Expr) -> Expr) -> Expr {
    let mut value = source.field(node, "value");
    if node.child(1).is_some_and(|operator| operator.kind() == "+=") {
        value = Expr::Concat(vec![source.field(node, "name"), value]);
    }
    bind(source.field(node, "name"), value).at(node)
}

fn declaration(source: &mut Lowering<'_>, node: Node<'_>) -> Expr {
    let text = source.text(node);
    if matches!(text, "export" | "export -p" | "declare -x" | "declare -p") {
        return Expr::Command(vec![Expr::text("env")]).at(node);
    }
    let bind = if text.starts_with("local") { Expr::declare } else { Expr::assign };
    let part = |part: Node<'_>| match part.kind() {
        "variable_assignment" => assignment(source, part, bind),
        _ => source.expr(part),
    };
    silent(Expr::Block(children(node).into_iter().map(part).collect()))
}

/// A command or a compound statement, with its redirections.
fn statement<'t>(
    source: &mut Lowering<'_>,
    body: Option<Node<'t>>,
    mut redirects: Vec<Node<'t>>,
) -> Expr {
    // Each one wraps the code in another level.
    if redirects.len() + body.map_or(0, |body| body.named_child_count()) > MAX_WORDS {
        source.gap = Some(Gap::Limit("1,000 words in one command"));
        return Expr::Concat(source.each(body.map(children).unwrap_or_default()));
    }
    let mut code = match body {
        Some(node) if node.kind() == "command" => command(source, node, &mut redirects),
        // The grammar hangs the redirections of `a && b > f` on the whole list.
        Some(node) if node.kind() == "list" => {
            let mut parts = children(node);
            let last = parts.pop();
            let mut parts = source.each(parts);
            parts.push(statement(source, last.filter(|last| last.kind() != "list"), redirects));
            parts.extend(source.each(last.filter(|last| last.kind() == "list")));
            return Expr::Concat(parts).maybe();
        }
        Some(node) => source.expr(node),
        None => Expr::text(""),
    };
    for node in redirects {
        code = redirect(source, code, node);
    }
    code
}

fn command<'t>(source: &mut Lowering<'_>, node: Node<'t>, redirects: &mut Vec<Node<'t>>) -> Expr {
    let (mut parts, mut given) = (Vec::new(), Vec::new());
    let mut dash = None;
    for child in children(node) {
        match child.kind() {
            "variable_assignment" => parts.push(source.expr(child)),
            "command_name" => given.extend(child.named_child(0)),
            kind if kind.ends_with("_redirect") => redirects.push(child),
            _ => given.push(child),
        }
    }
    // The grammar drops a lone `-` before `<<`, and the next word would pass for the script.
    if let Some((last, heredoc)) = given.last().zip(redirects.first()) {
        let after = source.slice(last.end_byte()..heredoc.end_byte()).trim_start();
        let is_dash = |rest: &str| rest.trim_start().starts_with("<<");
        dash = after.strip_prefix('-').is_some_and(is_dash).then_some(given.len());
    }
    // Words after a redirection are filed under it, and are the command's.
    for redirect in redirects.iter() {
        let words = fields(*redirect, "destination").into_iter().skip(1);
        given.extend(words.filter(|word| word.kind() != "number"));
        given.extend(fields(*redirect, "argument"));
    }
    let mut given = words(source, given);
    if let Some(at) = dash {
        given.insert(at, Expr::text("-"));
    }
    parts.push(Expr::Command(given).at(node));
    Expr::Block(parts)
}

fn redirect(source: &mut Lowering<'_>, code: Expr, node: Node<'_>) -> Expr {
    let feed = |input, code| Expr::Pipeline(vec![input, code]);
    match node.kind() {
        "file_redirect" => {
            let file = source.field(node, "destination");
            let operator = source.text(node).trim_start_matches(|c: char| c.is_ascii_digit());
            let to_descriptor = source.field_text(node, "destination").parse::<u8>().is_ok();
            match source.field_text(node, "descriptor") {
                _ if to_descriptor => code,
                _ if operator.starts_with('<') => Expr::ReadFrom(code.into(), file.into()),
                "" | "1" => Expr::WriteTo(code.into(), file.into()),
                _ => Expr::Block(vec![Expr::WriteTo(Expr::Unknown.into(), file.into()), code]),
            }
        }
        "herestring_redirect" => feed(Expr::Block(source.all(node)), code),
        "heredoc_redirect" => {
            let parts = children(node);
            let of_kind = |kind| parts.iter().copied().find(|part| part.kind() == kind);
            let input = of_kind("heredoc_body").map(|body| match body.named_child_count() {
                0 => Expr::text(source.text(body)),
                _ => source.interpolate(body.byte_range(), expansions(body), double_quoted),
            });
            // The rest of the line is filed under the here-document.
            let mut code = feed(input.unwrap_or_default(), code);
            let files = parts.iter().copied().filter(|part| part.kind() == "file_redirect");
            for next in files.take(MAX_WORDS) {
                code = redirect(source, code, next);
            }
            if let Some(pipeline) = of_kind("pipeline") {
                code = feed(code, source.expr(pipeline));
            }
            Expr::Block(vec![source.field(node, "right"), code])
        }
        _ => Expr::Block(vec![source.expr(node), code]),
    }
}
