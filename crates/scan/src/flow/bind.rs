//! Assignment, to names, patterns and members.

use std::sync::Arc;

use super::{
    Flow,
    eval::{either, element, is_environment},
    value::{ScopeId, Shape, Source, Value},
};
use crate::syntax::Expr;

impl Flow<'_> {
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
        let taint = value.taint.without(&[Source::Token, Source::Download, Source::Settings]);
        if !taint.is_clean() && !name.contains(|c: char| c.is_ascii_lowercase()) {
            self.leave(format!("${name}"), taint.into());
        }
    }
}
