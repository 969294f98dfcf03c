//! Libraries that call a function for their caller: threads, pools, promises and events.

use crate::{
    flow::{
        Flow,
        calls::Arguments,
        eval::{element, is_environment},
        value::{Shape, Value},
    },
    paths::among,
};

/// They call a function with the arguments that follow it.
const CALLERS: &str = "Thread Process Timer register submit partial to_thread run_in_executor \
    apply_async call_soon call_later map imap nextTick setImmediate";

/// `name` is a method's, or the last part of a function's.
pub fn call(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Option<Value> {
    match (name, arguments.given.as_slice()) {
        ("Promise", [executor]) => {
            let scope = flow.scopes.open(None);
            flow.calls.hold_scopes();
            flow.call(executor, &Arguments::of(&[Shape::Resolver(scope).into()]));
            flow.scopes.own(scope, "").cloned()
        }
        ("on" | "once" | "addListener", [event, listener]) => {
            flow.calls.listeners.push((event.text.clone(), listener.clone()));
            None
        }
        ("emit", [event, data @ ..]) => {
            flow.spend(16 * flow.calls.listeners.len());
            let waiting = flow.calls.listeners.iter().filter(|(name, _)| *name == event.text);
            for (_, listener) in Vec::from_iter(waiting.cloned()) {
                flow.call(&listener, &Arguments::of(data));
            }
            None
        }
        // A list's own `map`, which has its items from the list.
        ("map", [_]) => None,
        _ if among(name, CALLERS) => forward(flow, name, arguments),
        _ => None,
    }
}

fn forward(flow: &mut Flow<'_>, name: &str, arguments: &Arguments) -> Option<Value> {
    let is_callable = |it: &&Value| match &it.shape {
        Shape::Symbol(name) => !is_environment(name),
        shape => matches!(shape, Shape::Function(_)),
    };
    let mut rest = arguments.given.iter();
    let function = arguments.option("target").or_else(|| rest.find(is_callable))?;
    let given = match arguments.option("args").and_then(Value::items) {
        Some(items) => items.to_vec(),
        None if name.ends_with("map") => Vec::from_iter(rest.map(element)),
        None => rest.cloned().collect(),
    };
    let named = match arguments.option("kwargs").map(|it| &it.shape) {
        Some(Shape::Record(fields)) => fields.to_vec(),
        _ if arguments.option("target").is_some() => Vec::new(),
        _ => arguments.named.clone(),
    };
    let result = flow.call(function, &Arguments { given, named });
    if let (Shape::Function(closure), "Thread" | "Timer" | "register") = (&function.shape, name) {
        flow.calls.defer(*closure);
    }
    Some(if name == "partial" { function.clone() } else { result.without_text() })
}
