//! What the methods of strings, collections, paths, files and connections do.

use super::{library::HTTP_VERBS, text};
use crate::{
    flow::{
        Flow,
        calls::Arguments,
        eval::{element, is_environment},
        value::{Shape, TaintSource, Value},
    },
    kind::Language,
    paths::{among, secret},
    syntax::Expr,
};

/// Their result is the same text, as far as the rules care.
const SAME: &str = "strip rstrip lstrip trim encode decode toString expanduser resolve absolute \
    as_posix lower copy on once catch finally parse_args slice";
/// Their result tells nothing of the content.
const OPAQUE: &str = "exists is_file is_dir startswith endswith startsWith endsWith includes \
    has stat hexdigest digest count test";

/// How the names of methods start that put their arguments into the object.
const MUTATORS: &str = "append push add extend update insert set write attach put";

/// `place` is the expression that gave `object`, for the methods that change it.
pub fn call(
    flow: &mut Flow<'_>,
    place: &Expr,
    object: &Value,
    name: &str,
    arguments: &Arguments,
) -> Value {
    let first = arguments.at(0);
    let handled = match object.shape {
        _ if name == "pipe" => Some(pipe(flow, object, first.clone())),
        Shape::Connection => remote_method(flow, place, object, name, arguments),
        Shape::File => file_method(flow, object, name, arguments),
        Shape::Shell if among(name, "write end communicate send sendline") => {
            Some(flow.run_code(Some(Language::Shell), &arguments.get(0, "input")))
        }
        Shape::Client(ref address) if !name.starts_with("upload_") => {
            flow.call_client(address, arguments);
            Some(object.clone().tainted(&arguments.taint()))
        }
        _ => path_method(flow, object, name, arguments),
    };
    if let Some(value) = handled {
        return value;
    }
    if let Some(content) = flow.read_by_name(name, &first) {
        flow.update(place, object.clone().tainted(&content.taint));
        return content;
    }
    let is_symbol = matches!(first.shape, Shape::Symbol(_));
    match name {
        "get" | "post" | "put" | "patch"
            if first.text.starts_with("http") && first.text.contains("://") =>
        {
            flow.request(&Value::default(), arguments)
        }
        "upload_file" | "upload_from_filename" | "put_object" | "upload_from_string" => {
            let content = flow.content_at(&first).tainted(&arguments.taint());
            flow.send(&Value::default(), &content.without_text(), &Value::default())
        }
        "get" | "pop" | "setdefault" if !arguments.given.is_empty() => {
            let is_settings = matches!(&object.shape, Shape::Symbol(base) if is_environment(base));
            let entry = match first.known() {
                None if is_settings => first.without_text(),
                _ => flow.member(object, &first),
            };
            entry.or(arguments.at(1))
        }
        _ if MUTATORS.split(' ').any(|start| name.starts_with(start)) => {
            let changed = match object.items() {
                Some(items) => {
                    let new = first.items().filter(|_| name == "extend");
                    Value::list([items, new.unwrap_or(&arguments.given)].concat())
                }
                None => object.clone(),
            };
            flow.update(place, changed.tainted(&object.taint).tainted(&arguments.taint()));
            Value::default()
        }
        "then" | "map" | "forEach" if is_symbol => {
            flow.call(&first, &Arguments::of(&[element(object)]))
        }
        "map" | "forEach" | "filter" | "then" => object.clone(),
        "values" | "items" if matches!(object.shape, Shape::Record(_)) => {
            Value::list(vec![Value::list(vec![element(object)])])
        }
        "join" => match (object.items(), first.items()) {
            (Some(items), _) => {
                Value::join(items, first.known().unwrap_or(",")).tainted(&object.taint)
            }
            (_, Some(items)) => Value::join(items, &object.text).tainted(&first.taint),
            _ => object.without_text().tainted(&first.taint),
        },
        "format" => text::format(object, arguments),
        "replace" | "replaceAll" => {
            let new = arguments.at(1);
            let small = object.text.len() * new.text.len() < 1 << 16;
            let old = first.known().filter(|old| small && !old.is_empty());
            let text = old.map(|old| object.text.replace(old, &new.text).into());
            object.with_text(text.unwrap_or_else(|| object.text.clone())).tainted(&new.taint)
        }
        "decrypt" => text::decode(flow, &first.without_text(), "decrypting it"),
        "reverse" if object.items().is_none() => text::reverse(flow, object),
        // One side of `KEY=value` is no longer the whole file.
        "split" | "partition" if &*first.text == "=" => {
            object.taint.without(&[TaintSource::Settings]).into()
        }
        "split" if arguments.given.is_empty() || &*first.text == " " => Value::list(object.words()),
        "split" if first.text.is_empty() => object.clone(),
        "copy" if matches!(object.shape, Shape::Symbol(_)) => object.without_text(),
        _ if among(name, SAME) => object.clone(),
        _ if among(name, OPAQUE) => Value::default(),
        _ => object.without_text().tainted(&arguments.taint()),
    }
}

fn path_method(
    flow: &mut Flow<'_>,
    path: &Value,
    name: &str,
    arguments: &Arguments,
) -> Option<Value> {
    Some(match name {
        "read_text" | "read_bytes" => flow.read(path),
        "write_text" | "write_bytes" => flow.write(path, &arguments.at(0)),
        "open" if !path.is_blank() => flow.open(path, &arguments.get(0, "mode")),
        "unlink" => flow.delete(path, false),
        "joinpath" => Value::join([path].into_iter().chain(&arguments.given), "/"),
        "with_name" => Value::join([&path.parent(), &arguments.at(0)], "/"),
        "rename" => flow.copy(path, &arguments.at(0)),
        "symlink_to" => flow.copy(&arguments.at(0), path),
        "iterdir" => Value::list(vec![Value::join([path, &Value::text("*")], "/")]),
        "rglob" if &*arguments.at(0).text == "*" => {
            Value::list(vec![Value::join([path, &Value::text("**"), &Value::default()], "/")])
        }
        "glob" | "rglob" => Value::list(vec![Value::join([path, &arguments.at(0)], "/")]),
        _ => return None,
    })
}

fn file_method(
    flow: &mut Flow<'_>,
    file: &Value,
    name: &str,
    arguments: &Arguments,
) -> Option<Value> {
    let first = arguments.at(0);
    let is_archive = [".zip", ".tar", ".gz", ".tgz"].iter().any(|end| file.text.ends_with(end));
    // An archive in memory has no name to tell it by, but only an archive is given a bare path.
    let is_path = || {
        first.text.starts_with('~')
            && !first.text.contains([' ', '\n'])
            && secret(&first.text).is_some()
    };
    Some(match name {
        "read" | "readlines" | "readline" | "readFile" | "getvalue" | "getbuffer" => {
            flow.content(file)
        }
        "add" | "write" if is_archive || is_path() => flow.copy(&first, file),
        "write" | "writelines" | "end" | "writeFile" | "appendFile" => flow.write(file, &first),
        "writestr" | "writerow" | "writerows" => flow.write(file, &arguments.taint().into()),
        _ => return None,
    })
}

fn remote_method(
    flow: &mut Flow<'_>,
    place: &Expr,
    remote: &Value,
    name: &str,
    arguments: &Arguments,
) -> Option<Value> {
    let sends = "send sendall sendto write end sendmail send_message storbinary open";
    Some(match name {
        "connect" => {
            let connected = flow.connect(arguments);
            flow.update(place, connected.clone());
            connected
        }
        "fileno" | "makefile" | "on" | "once" => remote.clone(),
        "accept" => Value::list(vec![remote.clone(), Value::default()]),
        "recv" | "recvfrom" | "read" | "readline" | "getresponse" => flow.response(remote),
        _ if among(name, HTTP_VERBS) || among(name, sends) => flow.request(remote, arguments),
        _ => return None,
    })
}

fn pipe(flow: &mut Flow<'_>, from: &Value, to: Value) -> Value {
    match (&from.shape, &to.shape) {
        (Shape::Connection, Shape::Shell) => flow.remote_shell(from),
        (_, Shape::Shell) => flow.run_code(None, &from.without_text()),
        (_, Shape::Connection) => flow.send(&to, from, &Value::default()),
        (_, Shape::File) => flow.write(&to, &from.without_text()),
        _ => Value::default(),
    };
    to.tainted(&from.taint)
}
