//! Enters the skill's own functions with what is known of each call's arguments.

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    mem,
    sync::Arc,
};

use super::{
    Flow, Frame, Site,
    eval::{either, element, is_environment},
    models::{callbacks, library, methods},
    value::{ScopeId, Shape, Taint, Value},
};
use crate::{
    paths::among,
    syntax::{Expr, Function},
};

#[derive(Clone, Default)]
pub struct Arguments {
    pub given: Vec<Value>,
    pub named: Vec<(Arc<str>, Value)>,
}

impl Arguments {
    pub fn of(given: &[Value]) -> Self {
        Self { given: given.to_vec(), named: Vec::new() }
    }

    pub fn at(&self, n: usize) -> Value {
        self.given.get(n).cloned().unwrap_or_default()
    }

    /// A keyword argument, or a field of an options object, with one of these names.
    pub fn option(&self, names: &str) -> Option<&Value> {
        let keyword =
            self.named.iter().find(|(name, _)| among(name, names)).map(|(_, value)| value);
        let field = |name| self.given.iter().find_map(|options| options.field(name));
        keyword.or_else(|| names.split(' ').find_map(field))
    }

    pub fn get(&self, n: usize, names: &str) -> Value {
        self.option(names).cloned().unwrap_or_else(|| self.at(n))
    }

    pub fn all(&self) -> impl Iterator<Item = &Value> {
        self.given.iter().chain(self.named.iter().map(|(_, value)| value))
    }

    pub fn taint(&self) -> Taint {
        Taint::of_all(self.all())
    }
}

#[derive(Clone)]
struct Closure {
    function: Arc<Function>,
    scope: ScopeId,
    site: Site,
}

#[derive(Default)]
pub struct Calls {
    closures: Vec<Closure>,
    called: HashSet<*const Function>,
    deferred: HashSet<usize>,
    active: Vec<*const Function>,
    results: HashMap<u64, Value>,
    /// The functions that wait for an event, by its name.
    pub listeners: Vec<(Arc<str>, Value)>,
    /// The collections that the function that has just returned was given, as it left them.
    filled: Vec<(usize, Value)>,
    /// Rises when a variable outside the running function gains a source.
    epoch: usize,
    /// Rises when something keeps a scope beyond the call that opened it.
    held: usize,
}

impl Calls {
    pub fn closures(&self) -> usize {
        self.closures.len()
    }

    pub fn forget_results(&mut self) {
        self.epoch += 1;
    }

    /// Has a function followed once more when the script ends, with what is stored by then.
    pub fn defer(&mut self, closure: usize) {
        self.deferred.insert(closure);
    }

    pub fn hold_scopes(&mut self) {
        self.held += 1;
    }
}

impl Flow<'_> {
    pub(super) fn close_over(&mut self, function: &Arc<Function>) -> Value {
        let Frame { scope, site, .. } = self.frame;
        self.calls.hold_scopes();
        self.spend(256);
        self.calls.closures.push(Closure { function: function.clone(), scope, site });
        Shape::Function(self.calls.closures.len() - 1).into()
    }

    /// Twice if need be, since one function may store what an earlier one sends.
    pub(super) fn call_the_rest(&mut self, from: usize) {
        let (epoch, mut next, mut uncalled) = (self.calls.epoch, from, Vec::new());
        while let Some(closure) = self.calls.closures.get(next).filter(|_| self.fuel > 0) {
            let is_called = self.calls.called.contains(&Arc::as_ptr(&closure.function));
            let is_deferred = self.calls.deferred.remove(&next);
            self.calls.epoch += usize::from(is_deferred);
            if !is_called || is_deferred {
                self.enter(next, &Arguments::default());
                uncalled.push(next);
            }
            next += 1;
        }
        if self.calls.epoch != epoch {
            uncalled
                .into_iter()
                .for_each(|closure| drop(self.enter(closure, &Arguments::default())));
        }
    }

    pub(super) fn call_expression(
        &mut self,
        callee: &Expr,
        given: &[(Option<Arc<str>>, Expr)],
    ) -> Value {
        let (place, object, key) = match callee {
            Expr::Member(place, key) => (&**place, self.eval(place), Some(self.eval(key))),
            _ => (callee, self.eval(callee), None),
        };
        let mut arguments = Arguments::default();
        for (name, argument) in given {
            match name {
                Some(name) => arguments.named.push((name.clone(), self.eval(argument))),
                None => arguments.given.extend(self.expand(std::slice::from_ref(argument))),
            }
        }
        self.spend(object.text.len() + 16 * object.items().map_or(0, <[_]>::len));
        let Some(key) = key else { return self.call_filling(&object, &arguments, given) };
        let is_method = match &object.shape {
            Shape::Symbol(base) => is_environment(base),
            Shape::Object(scope) => [&*key.text, "__package__"]
                .iter()
                .all(|name| self.scopes.own(*scope, name).is_none()),
            _ => object.field(&key.text).is_none(),
        };
        if is_method {
            if let Some(value) = callbacks::call(self, &key.text, &arguments) {
                return value;
            }
            let value = methods::call(self, place, &object, &key.text, &arguments);
            self.spend(value.text.len());
            return self.call_back(value, &arguments);
        }
        let callee = self.member(&object, &key);
        self.call_filling(&callee, &arguments, given)
    }

    /// A call that may put data into a list or a dictionary of its caller's.
    fn call_filling(
        &mut self,
        callee: &Value,
        arguments: &Arguments,
        places: &[(Option<Arc<str>>, Expr)],
    ) -> Value {
        self.calls.filled.clear();
        let result = self.call(callee, arguments);
        for (n, value) in mem::take(&mut self.calls.filled) {
            if let (Shape::Function(_), Some((None, place))) = (&callee.shape, places.get(n)) {
                self.update(place, value);
            }
        }
        result
    }

    pub(super) fn call(&mut self, callee: &Value, arguments: &Arguments) -> Value {
        match &callee.shape {
            Shape::Function(closure) => self.enter(*closure, arguments),
            Shape::Object(class) => {
                let own = |name| self.scopes.own(*class, name).map(|member| member.shape.clone());
                if let Some(Shape::Function(init)) = own("__init__").or_else(|| own("constructor"))
                {
                    self.enter(init, arguments);
                    return callee.clone();
                }
                callee.clone().tainted(&arguments.taint())
            }
            Shape::Symbol(name) => {
                let function = name.rsplit('.').next().unwrap_or(name);
                if let Some(value) = callbacks::call(self, function, arguments) {
                    return value;
                }
                let value = library::call(self, name, arguments);
                self.spend(value.text.len());
                self.call_back(value, arguments)
            }
            Shape::Resolver(scope) => {
                let earlier = self.scopes.own(*scope, "").cloned().unwrap_or_default();
                self.scopes.set(*scope, "".into(), either(arguments.at(0), earlier));
                Value::default()
            }
            _ => callee.without_text().tainted(&arguments.taint()),
        }
    }

    /// Outside code hands its result to the functions that it was given.
    pub(super) fn call_back(&mut self, mut result: Value, arguments: &Arguments) -> Value {
        for callback in arguments.all() {
            let Shape::Function(closure) = callback.shape else { continue };
            let is_handle = matches!(result.shape, Shape::Connection | Shape::File);
            let item = match result.shape {
                Shape::List(_) => element(&result),
                Shape::Connection => self.response(&result).shaped(Shape::Connection),
                _ => result.clone(),
            };
            let returned = self.enter(closure, &Arguments::of(&[item.clone(), item]));
            if !is_handle {
                result = result.without_text().tainted(&returned.taint);
            }
        }
        result
    }

    pub(super) fn enter(&mut self, index: usize, arguments: &Arguments) -> Value {
        let Some(Closure { function, scope, site }) = self.calls.closures.get(index).cloned()
        else {
            return Value::default();
        };
        let id = Arc::as_ptr(&function);
        if self.calls.active.contains(&id) {
            return arguments.taint().into();
        }
        let mut state = DefaultHasher::new();
        (index, self.calls.epoch).hash(&mut state);
        arguments.named.iter().for_each(|(name, _)| name.hash(&mut state));
        let inputs = arguments.all().chain([&self.process.input]);
        let read = inputs.map(|value| value.fingerprint(&mut state)).sum();
        self.spend(read);
        let key = state.finish();
        if let Some(result) = self.calls.results.get(&key) {
            return result.clone();
        }

        self.calls.called.insert(id);
        self.calls.active.push(id);
        let (held, modules) = (self.calls.held, self.modules.len());
        let local = self.scopes.open(Some(scope));
        let result = self.within(Frame::new(site, local), |flow| flow.body(&function, arguments));
        if (held, modules) == (self.calls.held, self.modules.len()) {
            self.scopes.close(local);
        }
        self.calls.active.pop();
        self.calls.results.insert(key, result.clone());
        result
    }

    fn body(&mut self, function: &Function, arguments: &Arguments) -> Value {
        if self.is_shell() {
            let outer = mem::replace(&mut self.process.arguments, arguments.given.clone());
            let output = self.eval(&function.body);
            self.process.arguments = outer;
            return output;
        }
        for (n, (pattern, default)) in function.parameters.iter().enumerate() {
            let named = |name: &Arc<str>| arguments.named.iter().find(|(key, _)| key == name);
            let value = match pattern {
                Expr::Spread(_) => {
                    Some(Value::list(arguments.given.iter().skip(n).cloned().collect()))
                }
                Expr::Name(name) if &**name == "kwargs" => {
                    Some(Value::record(arguments.named.clone()))
                }
                Expr::Name(name) if named(name).is_some() => {
                    named(name).map(|(_, value)| value.clone())
                }
                _ => arguments.given.get(n).cloned(),
            };
            let value = value.unwrap_or_else(|| self.eval(default));
            self.bind(pattern, value, true);
        }
        self.eval(&function.body);
        let filled = |(n, ((pattern, _), given)): (usize, (&(Expr, Expr), &Value))| {
            let (Expr::Name(name), Shape::List(_) | Shape::Record(_)) = (pattern, &given.shape)
            else {
                return None;
            };
            let left = self.scopes.own(self.frame.scope, name)?;
            let is_same = mem::discriminant(&left.shape) == mem::discriminant(&given.shape);
            (is_same && given.taint.clone().add(&left.taint)).then(|| (n, left.clone()))
        };
        let pairs = function.parameters.iter().zip(&arguments.given);
        self.calls.filled = pairs.enumerate().filter_map(filled).collect();
        self.frame.returned.take().unwrap_or_default()
    }
}
