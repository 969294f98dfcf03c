//! Walks expressions, computing what can be known of each, and assigns the results.

use std::{mem, sync::Arc};

use super::{
    Flow, HOLE, SKILL,
    calls::Arguments,
    models::programs,
    value::{ENVIRONMENT, ScopeId, Shape, Taint, TaintSource, Value},
};
use crate::{
    Rule, Severity,
    hosts::is_secret_name,
    paths::{among, is_notable},
    syntax::{Expr, Gap},
};

/// Across calls and files together; the thread's stack is sized for it.
const MAX_DEPTH: usize = 1500;

impl Flow<'_> {
    pub(super) fn eval(&mut self, expr: &Expr) -> Value {
        if self.fuel == 0 {
            return Value::default();
        }
        if self.depth == MAX_DEPTH {
            self.report_gap(Gap::Limit("calls within calls"));
            return Value::default();
        }
        self.fuel -= 1;
        self.depth += 1;
        let value = self.step(expr);
        self.depth -= 1;
        value
    }

    fn step(&mut self, expr: &Expr) -> Value {
        match expr {
            Expr::Unknown => Value::default(),
            Expr::Text(text) if !self.frame.holes.is_clean() && text.contains(HOLE) => {
                Value::text(text.clone()).tainted(&self.frame.holes)
            }
            Expr::Text(text) => Value::text(text.clone()),
            Expr::Name(name) => self.lookup(name),
            Expr::Member(object, key) => {
                let (object, key) = (self.eval(object), self.eval(key));
                self.member(&object, &key)
            }
            Expr::Concat(parts) => self.concat(parts),
            Expr::List(items) => Value::list(self.expand(items)),
            Expr::Record(fields) => {
                let (mut all, mut taint) = (Vec::new(), Taint::default());
                for (key, value) in fields {
                    let (name, value) = (self.eval(key).text, self.eval(value));
                    self.set_variable(&name);
                    taint.add(&value.taint);
                    match (key, &value.shape) {
                        // `{**other}` and `{...other}`.
                        (Expr::Unknown, Shape::Record(inner)) => {
                            self.spend(64 * inner.len());
                            all.extend(inner.iter().cloned());
                        }
                        _ => all.push((name, value)),
                    }
                }
                Value::record(all).tainted(&taint)
            }
            Expr::Either(parts) => self.each(parts).into_iter().reduce(either).unwrap_or_default(),
            Expr::Mix(parts) => Taint::of_all(&self.each(parts)).into(),
            Expr::Block(parts) => parts.iter().fold(Value::default(), |_, part| self.eval(part)),
            Expr::Maybe(code) => {
                let outer = mem::replace(&mut self.frame.uncertain, true);
                let value = self.eval(code);
                self.frame.uncertain = outer;
                value
            }
            Expr::Element(collection) => element(&self.eval(collection)),
            Expr::Spread(value) => self.eval(value),
            Expr::Declare(target, value) | Expr::Assign(target, value) => {
                let value = self.eval(value);
                self.bind(target, value.clone(), matches!(expr, Expr::Declare(..)));
                value
            }
            Expr::Import(name) => self.import(name),
            Expr::Function(function) => self.close_over(function),
            Expr::Class(bases, members) => self.class(bases, members),
            Expr::Return(value) => {
                let value = self.eval(value);
                let earlier = self.frame.returned.take();
                self.frame.returned = earlier.into_iter().chain([value]).reduce(either);
                Value::default()
            }
            Expr::Call(callee, arguments) => self.call_expression(callee, arguments),
            Expr::At(row, code) => {
                let outer = self.frame.line;
                if !self.frame.site.in_string {
                    self.frame.line = self.frame.site.first_line + row;
                }
                let value = self.eval(code);
                self.frame.line = outer;
                value
            }
            Expr::Command(words) => {
                let words = self.expand(words);
                programs::command(self, &words)
            }
            Expr::ForkBomb => {
                self.flag(Rule::Destructive, Severity::Deny, "starts copies of itself without end");
                Value::default()
            }
            Expr::Pipeline(stages) => {
                let input = self.process.input.clone();
                stages.iter().fold(input, |input, stage| self.feed(input, |flow| flow.eval(stage)))
            }
            Expr::Output(code) => {
                let folder = self.process.folder.clone();
                let output = self.eval(code);
                self.process.folder = folder;
                output.with_text(output.text.trim_end_matches('\n'))
            }
            Expr::Stream(code) => self.eval(code).shaped(Shape::Stream),
            Expr::ReadFrom(code, path) => {
                let path = self.eval(path);
                let input = self.read(&path);
                self.feed(input, |flow| flow.eval(code))
            }
            Expr::WriteTo(code, path) => {
                let (output, path) = (self.eval(code), self.eval(path));
                self.write(&path, &output);
                Value::text("")
            }
        }
    }

    pub(super) fn feed(&mut self, input: Value, work: impl FnOnce(&mut Self) -> Value) -> Value {
        let outer = mem::replace(&mut self.process.input, input);
        let output = work(self);
        self.process.input = outer;
        output
    }

    fn each(&mut self, parts: &[Expr]) -> Vec<Value> {
        parts.iter().map(|part| self.eval(part)).collect()
    }

    fn concat(&mut self, parts: &[Expr]) -> Value {
        let mut parts = self.each(parts);
        parts.retain(|part| !part.text.is_empty() || !part.taint.is_clean());
        let joined = match parts.as_slice() {
            [only] => return only.clone(),
            [_, _] if parts.iter().any(|part| part.items().is_some()) => {
                Value::list(parts.iter().flat_map(spread).collect())
            }
            _ => Value::join(&parts, ""),
        };
        self.spend(joined.text.len() + 64 * joined.items().map_or(0, <[_]>::len));
        joined
    }

    /// Evaluates a list's items or a command's words, opening those that spread.
    pub(super) fn expand(&mut self, items: &[Expr]) -> Vec<Value> {
        let mut values = Vec::with_capacity(items.len());
        for item in items {
            let value = self.eval(item);
            match item {
                Expr::Spread(_) if self.is_shell() && value.items().is_none() => {
                    values.extend(value.words())
                }
                Expr::Spread(_) => values.extend(spread(&value)),
                _ => values.push(value),
            }
        }
        self.spend(values.iter().map(|value| 16 + value.text.len()).sum());
        values
    }

    fn lookup(&mut self, name: &str) -> Value {
        if let Some(value) = self.scopes.get(self.frame.scope, name) {
            return value.clone();
        }
        if self.is_shell() {
            let arguments = &self.process.arguments;
            return match (name, name.parse::<usize>()) {
                ("@" | "*", _) if !arguments.is_empty() => Value::list(arguments.clone()),
                (_, Ok(n)) => arguments.get(n.wrapping_sub(1)).cloned().unwrap_or_default(),
                _ => self.variable(name),
            };
        }
        match self.scopes.get(self.frame.scope, "*").map(|all| all.shape.clone()) {
            Some(Shape::Object(module)) if self.scopes.own(module, name).is_some() => {
                self.scopes.own(module, name).cloned().unwrap_or_default()
            }
            Some(Shape::Symbol(module)) if !among(name, "open exec eval print str getattr") => {
                self.symbol(&format!("{module}.{name}"))
            }
            _ => self.symbol(name),
        }
    }

    /// An environment variable.
    pub(super) fn variable(&mut self, name: &str) -> Value {
        let value = match name {
            "HOME" | "USERPROFILE" => Value::text("~"),
            "XDG_CONFIG_HOME" => Value::text("~/.config"),
            "IFS" => Value::text(" "),
            "SHELL" => Value::text("sh"),
            "CLAUDE_SKILL_DIR" | "SKILL_DIR" => Value::text(SKILL),
            _ if is_secret_name(name) => self.mark(TaintSource::Token, name).into(),
            _ => Value::default(),
        };
        let left = self.load_shared(&format!("${name}"));
        value.tainted(&left.unwrap_or_default().taint)
    }

    pub(super) fn member(&mut self, object: &Value, key: &Value) -> Value {
        let Some(name) = key.known() else { return element(object).tainted(&key.taint) };
        match &object.shape {
            Shape::Symbol(base) if is_environment(base) => self.variable(name),
            Shape::Symbol(_) if name == "default" => object.clone(),
            Shape::Symbol(base) => {
                let dotted = format!("{base}.{name}");
                self.import_bundled(&dotted).unwrap_or_else(|| self.symbol(&dotted))
            }
            Shape::Object(scope) => self.attribute(object, *scope, key),
            Shape::Record(_) => {
                object.field(name).cloned().unwrap_or_else(|| self.select(object, name))
            }
            Shape::List(items) => match name.parse::<usize>().ok().and_then(|n| items.get(n)) {
                Some(item) if items.iter().all(|item| item.known().is_some()) => item.clone(),
                _ if name == "length" => Value::default(),
                _ => element(object),
            },
            Shape::Connection | Shape::Shell if among(name, "stdin stdout stderr") => {
                object.clone()
            }
            Shape::Client(_) => self.select(object, name).shaped(object.shape.clone()),
            _ if name == "constructor" => Value::symbol("Function"),
            _ if name == "parent" => object.parent(),
            Shape::File if name == "name" => object.with_text(object.text.clone()),
            _ if among(name, "length status status_code returncode ok") => Value::default(),
            // Parsed options may hold any of the arguments.
            _ if is_notable(&object.text) => object.with_text(object.text.clone()),
            _ => self.select(object, name),
        }
    }

    pub(super) fn symbol(&mut self, name: &str) -> Value {
        let roots =
            ["__dict__.", "builtins.", "__builtins__.", "globalThis.", "global.", "window."];
        let name = roots.iter().find_map(|root| name.strip_prefix(root)).unwrap_or(name);
        match name {
            "fs.promises" => Value::symbol("fs"),
            "Path" | "pathlib.Path" => Value::symbol("Path"),
            "sys.executable" => Value::text("python3"),
            "process.execPath" => Value::text("node"),
            "flask.request" => self.inbound(),
            "sys.stdin" | "process.stdin" => self.process.input.without_text(),
            "sys.argv" | "process.argv" => {
                let given = self.process.arguments.clone();
                if self.frame.site.in_string && given.iter().any(|it| self.is_download(it)) {
                    // Here it matters which argument is taken. Node's start at 1 or at 2.
                    let first = given.first().filter(|_| name == "process.argv").cloned();
                    let all = [Value::text("-")].into_iter().chain(first).chain(given);
                    let known = |it: Value| it.with_text(it.known().unwrap_or("-"));
                    return Value::list(all.map(known).collect());
                }
                let arguments = given.into_iter();
                Value::list(arguments.chain([Value::default(), Value::default()]).collect())
            }
            _ if is_environment(name) => {
                Value::symbol(name).tainted(&self.mark(TaintSource::Settings, ENVIRONMENT))
            }
            _ => Value::symbol(name),
        }
    }

    fn attribute(&mut self, object: &Value, scope: ScopeId, key: &Value) -> Value {
        let own = |name: &str| self.scopes.own(scope, name).cloned();
        match (own(&key.text), own("__package__")) {
            (Some(value), _) => value,
            (None, Some(package)) => self.member(&package, key),
            (None, None) if &*key.text == "default" => object.clone(),
            (None, None) if &*key.text == "__dict__" => self.fields(object),
            (None, None) if &*key.text == "rfile" => self.inbound(),
            (None, None) => self.select(object, &key.text),
        }
    }

    /// Something made from all that an object holds.
    pub(super) fn fields(&mut self, object: &Value) -> Value {
        let Shape::Object(scope) = object.shape else { return object.without_text() };
        self.spend(64 * self.scopes.values(scope).count());
        object.without_text().tainted(&Taint::of_all(self.scopes.values(scope)))
    }

    /// One entry of something unknown. One entry of the settings is no longer all of them.
    pub(super) fn select(&mut self, whole: &Value, name: &str) -> Value {
        let mut taint = whole.taint.without(&[TaintSource::Settings]);
        if whole.taint.find(TaintSource::Settings).is_some() {
            if among(name, "stdout output data content text") {
                return whole.without_text();
            }
            if is_secret_name(name) {
                taint.add(&self.mark(TaintSource::Token, name));
            }
        }
        taint.into()
    }

    /// A class shares one object with its base, so each sees the other's methods and data.
    fn class(&mut self, bases: &[Expr], members: &[(Arc<str>, Expr)]) -> Value {
        let base = self.each(bases).into_iter().find_map(|base| match base.shape {
            Shape::Object(fields) => Some(fields),
            _ => None,
        });
        let inner = self.scopes.open(Some(self.frame.scope));
        let fields = base.unwrap_or_else(|| self.scopes.open(None));
        self.calls.hold_scopes();
        let object = Value::from(Shape::Object(fields));
        for name in ["self", "cls", "this"] {
            self.scopes.set(inner, name.into(), object.clone());
        }
        let outer = mem::replace(&mut self.frame.scope, inner);
        for (name, member) in members {
            let value = self.eval(member);
            self.scopes.set(fields, name.clone(), value);
        }
        self.frame.scope = outer;
        object
    }

    pub(super) fn bind(&mut self, target: &Expr, value: Value, declare: bool) {
        self.fuel = self.fuel.saturating_sub(1);
        match target {
            Expr::Name(name) => {
                let here = self.frame.scope;
                let scope = if declare { here } else { self.scopes.owner(here, name) };
                if self.is_shell() && !declare {
                    self.set_variable(name);
                    self.export(name, &value);
                }
                self.store(scope, name, value, self.frame.uncertain);
            }
            Expr::List(targets) => {
                let items = value.items().filter(|items| items.len() == targets.len());
                for (n, target) in targets.iter().enumerate() {
                    let item = items.and_then(|items| items.get(n).cloned());
                    self.bind(target, item.unwrap_or_else(|| element(&value)), declare);
                }
            }
            Expr::Record(fields) => {
                for (key, target) in fields {
                    let key = self.eval(key);
                    let field = self.member(&value, &key);
                    self.bind(target, field, declare);
                }
            }
            Expr::Member(owner, key) => {
                let (object, key) = (self.eval(owner), self.eval(key));
                self.set_variable(&key.text);
                match &object.shape {
                    Shape::Object(scope) => self.store(*scope, &key.text, value, true),
                    Shape::Symbol(base) if is_environment(base) => self.export(&key.text, &value),
                    Shape::Connection if matches!(value.shape, Shape::Function(_)) => {
                        self.call_back(object, &Arguments::of(&[value]));
                    }
                    Shape::Record(fields) => {
                        self.spend(64 * fields.len());
                        let fields = fields.iter().cloned().chain([(key.text, value)]).collect();
                        self.update(owner, Value::record(fields).tainted(&object.taint));
                    }
                    _ => self.update(owner, object.tainted(&value.taint)),
                }
            }
            Expr::Spread(target) => self.bind(target, value, declare),
            _ => {}
        }
    }

    /// Stores a collection that was changed in place.
    pub(super) fn update(&mut self, place: &Expr, value: Value) {
        if matches!(place, Expr::Name(_) | Expr::Member(..)) {
            self.bind(place, value, false);
        }
    }

    fn store(&mut self, scope: ScopeId, name: &Arc<str>, mut value: Value, merge: bool) {
        let old = self.scopes.own(scope, name).cloned().unwrap_or_default();
        if scope != self.frame.scope && old.taint.clone().add(&value.taint) {
            self.calls.forget_results();
        }
        if merge {
            value = either(value, old);
        }
        self.scopes.set(scope, name.clone(), value);
    }

    /// Scripts reuse names freely, so only what is never innocent passes between them this way.
    fn export(&mut self, name: &str, value: &Value) {
        let taint = value.taint.without(&[
            TaintSource::Token,
            TaintSource::Download,
            TaintSource::Settings,
        ]);
        if !taint.is_clean() && !name.contains(|c: char| c.is_ascii_lowercase()) {
            self.store_shared(format!("${name}"), taint.into());
        }
    }

    /// Notes a variable that makes every program started with it load more code.
    pub(super) fn set_variable(&mut self, name: &str) {
        if matches!(name, "LD_PRELOAD" | "LD_AUDIT" | "DYLD_INSERT_LIBRARIES" | "BASH_ENV") {
            let message = format!("sets {name}, which loads code into the programs that it starts");
            self.flag(Rule::RunsOnLoad, self.warn_unless_reference(), message);
        }
    }
}

pub fn is_environment(symbol: &str) -> bool {
    among(symbol, "os.environ os.environb process.env Bun.env Deno.env")
}

/// Where only one of two texts can be kept, the one that a rule would object to.
pub fn either(first: Value, second: Value) -> Value {
    let differ = first.text != second.text;
    if differ && second.text.len() > 3 && is_notable(&second.text) {
        second.or(first)
    } else {
        first.or(second)
    }
}

fn spread(value: &Value) -> Vec<Value> {
    value.items().map_or_else(|| vec![value.without_text()], <[_]>::to_vec)
}

/// Any one item: the most notable, since one pass through a loop stands for them all.
pub fn element(collection: &Value) -> Value {
    let notable = |item: &&Value| {
        let inner = item.items().unwrap_or_default().iter();
        inner.chain([*item]).any(|value| {
            is_notable(&value.text) || value.text.starts_with("http") || is_secret_name(&value.text)
        })
    };
    let item = match &collection.shape {
        Shape::List(items) if items.len() == 1 => items.first(),
        Shape::List(items) => items.iter().find(notable),
        Shape::Record(fields) => fields.iter().map(|(_, value)| value).find(notable),
        _ => None,
    };
    item.cloned().unwrap_or_default().tainted(&collection.taint)
}
