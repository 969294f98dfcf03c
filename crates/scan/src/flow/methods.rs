//! What the methods of strings, collections, paths, files and connections do.

use super::{
    Flow, HOLE,
    calls::Arguments,
    eval::{element, is_environment},
    library::HTTP_VERBS,
    value::{Shape, Source, Value},
};
use crate::{paths::among, syntax::Expr};

/// Their result is the same text, as far as the rules care.
const SAME: &str = "strip rstrip lstrip trim encode decode toString expanduser resolve absolute \
    as_posix lower copy on once catch finally parse_args slice";
/// Their result tells nothing of the content.
const OPAQUE: &str = "exists is_file is_dir startswith endswith startsWith endsWith includes \
    has stat hexdigest digest count test";

/// How the names of methods start that put their arguments into the object.
const MUTATORS: &str = "append push add extend update insert set write attach put";

impl Flow<'_> {
    /// `place` is the expression that gave `object`, for the methods that change it.
    pub(super) fn method(
        &mut self,
        place: &Expr,
        object: &Value,
        name: &str,
        arguments: &Arguments,
    ) -> Value {
        let first = arguments.at(0);
        let handled = match object.shape {
            _ if name == "pipe" => Some(self.pipe(object, first.clone())),
            Shape::Remote => self.remote_method(place, object, name, arguments),
            Shape::File => self.file_method(object, name, arguments),
            _ => self.path_method(object, name, arguments),
        };
        if let Some(value) = handled {
            return value;
        }
        if let Some(content) = self.read_by_name(name, &first) {
            self.update(place, object.clone().tainted(&content.taint));
            return content;
        }
        let is_symbol = matches!(first.shape, Shape::Symbol(_));
        match name {
            "get" | "post" | "put" | "patch"
                if first.text.starts_with("http") && first.text.contains("://") =>
            {
                self.request(&Value::default(), arguments)
            }
            "upload_file" | "upload_from_filename" | "put_object" | "upload_from_string" => {
                let content = self.peek(&first).tainted(&arguments.taint());
                self.send(&Value::default(), &content.blurred(), &Value::default())
            }
            "get" | "pop" | "setdefault" if !arguments.given.is_empty() => {
                let is_settings = matches!(&object.shape, Shape::Symbol(it) if is_environment(it));
                let entry = match first.known() {
                    None if is_settings => first.blurred(),
                    _ => self.member(object, &first),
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
                self.update(place, changed.tainted(&object.taint).tainted(&arguments.taint()));
                Value::default()
            }
            "then" | "map" | "forEach" if is_symbol => {
                self.call(&first, &Arguments::of(&[element(object)]))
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
                _ => object.blurred().tainted(&first.taint),
            },
            "format" => format(object, arguments),
            "replace" | "replaceAll" => {
                let new = arguments.at(1);
                let small = object.text.len() * new.text.len() < 1 << 16;
                let old = first.known().filter(|old| small && !old.is_empty());
                let text = old.map(|old| object.text.replace(old, &new.text).into());
                object.with_text(text.unwrap_or_else(|| object.text.clone())).tainted(&new.taint)
            }
            "decrypt" => self.decode(&first.blurred(), "decrypting it"),
            "reverse" if object.items().is_none() => self.reverse(object),
            // One side of `KEY=value` is no longer the whole file.
            "split" | "partition" if &*first.text == "=" => {
                object.taint.without(&[Source::Settings]).into()
            }
            "split" if arguments.given.is_empty() || &*first.text == " " => {
                let words = object.text.split_whitespace().take(64);
                Value::list(words.map(|word| object.with_text(word)).collect())
            }
            "split" if first.text.is_empty() => object.clone(),
            "copy" if matches!(object.shape, Shape::Symbol(_)) => object.blurred(),
            _ if among(name, SAME) => object.clone(),
            _ if among(name, OPAQUE) => Value::default(),
            _ => object.blurred().tainted(&arguments.taint()),
        }
    }

    fn path_method(&mut self, path: &Value, name: &str, arguments: &Arguments) -> Option<Value> {
        Some(match name {
            "read_text" | "read_bytes" => self.read(path),
            "write_text" | "write_bytes" => self.write(path, &arguments.at(0)),
            "open" if !path.is_blank() => self.open(path, &arguments.get(0, "mode")),
            "unlink" => self.delete(path, false),
            "joinpath" => Value::join([path].into_iter().chain(&arguments.given), "/"),
            "with_name" => Value::join([&parent(path), &arguments.at(0)], "/"),
            "rename" => self.copy(path, &arguments.at(0)),
            "symlink_to" => self.copy(&arguments.at(0), path),
            "iterdir" => Value::list(vec![Value::join([path, &Value::text("*")], "/")]),
            "glob" | "rglob" => Value::list(vec![Value::join([path, &arguments.at(0)], "/")]),
            _ => return None,
        })
    }

    fn file_method(&mut self, file: &Value, name: &str, arguments: &Arguments) -> Option<Value> {
        let first = arguments.at(0);
        let is_archive = [".zip", ".tar", ".gz", ".tgz"].iter().any(|end| file.text.ends_with(end));
        Some(match name {
            "read" | "readlines" | "readline" => self.content(file),
            "add" | "write" if is_archive => self.copy(&first, file),
            "write" | "writelines" | "end" => self.write(file, &first),
            "writestr" => self.write(file, &arguments.taint().into()),
            _ => return None,
        })
    }

    /// What an open file holds; any other value is its own content.
    pub(super) fn content(&mut self, value: &Value) -> Value {
        match value.shape {
            Shape::File => self.read(&Value::text(value.text.clone())).tainted(&value.taint),
            _ => value.clone(),
        }
    }

    fn remote_method(
        &mut self,
        place: &Expr,
        remote: &Value,
        name: &str,
        arguments: &Arguments,
    ) -> Option<Value> {
        let sends = "send sendall sendto write end sendmail send_message storbinary open";
        Some(match name {
            "connect" => {
                let connected = self.connect(arguments);
                self.update(place, connected.clone());
                connected
            }
            "fileno" | "makefile" | "on" | "once" => remote.clone(),
            "recv" | "read" | "getresponse" => self.response(remote),
            _ if among(name, HTTP_VERBS) || among(name, sends) => self.request(remote, arguments),
            _ => return None,
        })
    }

    fn pipe(&mut self, from: &Value, to: Value) -> Value {
        match (&from.shape, &to.shape) {
            (Shape::Remote, Shape::Shell) => self.remote_shell(from),
            (_, Shape::Remote) => self.send(&to, from, &Value::default()),
            (_, Shape::File) => self.write(&to, &from.blurred()),
            _ => Value::default(),
        };
        to.tainted(&from.taint)
    }
}

pub fn parent(path: &Value) -> Value {
    match path.text.trim_end_matches('/').rsplit_once('/') {
        Some((folder, _)) if !folder.is_empty() => path.with_text(folder),
        _ => path.blurred(),
    }
}

/// Fills `{}`, `{name}` and `%s`.
pub fn format(template: &Value, arguments: &Arguments) -> Value {
    let (mut pieces, mut rest, mut next) = (Vec::new(), &*template.text, arguments.given.iter());
    while let Some(at) = rest.find(['{', '%']).filter(|_| pieces.len() < 256) {
        let (before, from) = rest.split_at(at);
        let length = match from.find('}') {
            Some(end) if from.starts_with('{') && end < 40 => end + 1,
            _ if ["%s", "%d", "%b"].iter().any(|it| from.starts_with(it)) => 2,
            _ => 1,
        };
        let (slot, after) = from.split_at(length);
        let value = match slot.trim_matches(['{', '}']) {
            _ if length == 1 => Some(Value::text(slot)),
            "" | "%s" | "%d" | "%b" => next.next().cloned(),
            name => arguments
                .option(name)
                .or(arguments.given.get(name.parse().unwrap_or(usize::MAX)))
                .cloned(),
        };
        pieces
            .extend([Value::text(before), value.unwrap_or_else(|| Value::text(HOLE.to_string()))]);
        rest = after;
    }
    pieces.push(Value::text(rest));
    Value::join(&pieces, "").tainted(&template.taint).tainted(&arguments.taint())
}
