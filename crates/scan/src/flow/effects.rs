//! Judges reads, writes and deletions, and remembers what files hold.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

use super::{
    Flow, HOLE, SKILL,
    value::{Shape, Source, Value, shown},
};
use crate::{
    Rule, Severity,
    bundle::FileId,
    paths::{self, Foothold, Secret, among, file_name},
    prose::{self, Setting},
    report::Verb,
};

/// The most of a bundled file that is followed as data.
const MAX_CONTENT: u64 = 128 << 10;
/// How the path of a freshly made temporary file or folder starts.
const SCRATCH: &str = "/tmp/tmp.";

impl Flow<'_> {
    pub(super) fn change_folder(&mut self, to: &Value) -> Value {
        self.process.folder = match &*to.text {
            "-" => Value::default(),
            _ => self.locate(to).unwrap_or_else(|| to.clone()),
        };
        Value::text("")
    }

    /// A relative path, from the folder that the script has changed to.
    pub(super) fn locate(&self, path: &Value) -> Option<Value> {
        let folder = self.process.folder.known()?.trim_end_matches('/');
        (!path.text.starts_with(['/', '~', HOLE]) && folder.len() < 512)
            .then(|| path.with_text(format!("{folder}/{}", path.text.trim_start_matches("./"))))
    }

    /// The path as written, unless the script's folder is what makes it matter.
    fn placed(&self, path: &Value) -> Value {
        let is_elsewhere = |it: &Value| !it.text.starts_with(SKILL) && !it.text.contains("..");
        let whole = self.locate(path).filter(|it| is_elsewhere(it) && paths::is_notable(&it.text));
        whole.unwrap_or_else(|| path.clone())
    }

    /// Any library's function that is named for reading, and is handed a private file.
    pub(super) fn read_by_name(&mut self, function: &str, path: &Value) -> Option<Value> {
        let reads = ["read", "load", "parse"].iter().any(|it| function.starts_with(it));
        (reads
            && path.text.len() < 512
            && path.text.starts_with('~')
            && paths::secret(&path.text) == Some(Secret::Private))
        .then(|| self.read(path))
    }

    pub(super) fn open(&mut self, path: &Value, mode: &Value) -> Value {
        let writes = mode
            .known()
            .is_some_and(|mode| mode.starts_with(['w', 'a', 'x']) || mode.contains('+'));
        let content = if writes {
            self.did(Verb::Writes, &path.text);
            Value::default()
        } else {
            self.read(path)
        };
        content.with_text(path.text.clone()).shaped(Shape::File)
    }

    pub(super) fn read(&mut self, path: &Value) -> Value {
        if matches!(path.shape, Shape::Stream) {
            return path.clone().shaped(Shape::Plain);
        }
        if among(&path.text, "- 0 /dev/stdin") {
            return self.process.input.clone();
        }
        if let Some(host) = socket(path) {
            return self.send(&host, &Value::default(), &Value::default());
        }
        let content = self.peek(path);
        match self.bundled(&path.text).filter(|_| content.is_blank()) {
            Some(file) if self.bundle.size(file) <= MAX_CONTENT => {
                if !self.contents.contains_key(&file) {
                    let text = self.text_of(file).into();
                    self.contents.insert(file, text);
                }
                content.with_text(self.contents.get(&file).cloned().unwrap_or_default())
            }
            None if !path.text.starts_with(SKILL) => {
                self.did(Verb::Reads, &path.text);
                content
            }
            _ => content,
        }
    }

    /// What a file outside the skill holds, by its path and by what scripts wrote there.
    pub(super) fn peek(&mut self, path: &Value) -> Value {
        let path = &self.placed(path);
        let left = key(path).and_then(|key| self.recall(&key)).unwrap_or_default();
        let source = match paths::secret(&path.text) {
            Some(Secret::Private) if !path.text.starts_with(SKILL) => {
                let message = format!("reads {}", shown(&path.text));
                let is_public = path.text.ends_with("etc/passwd");
                let severity = if is_public { Severity::Note } else { Severity::Warn };
                self.flag(Rule::CredentialRead, severity, None, message);
                Source::Private
            }
            Some(_) => Source::Settings,
            None => return left,
        };
        left.tainted(&self.mark(source, &path.text))
    }

    pub(super) fn write(&mut self, path: &Value, content: &Value) -> Value {
        if let Some(host) = socket(path) {
            return self.send(&host, content, &Value::default());
        }
        let path = &self.placed(path);
        if paths::is_disk(&path.text) {
            // Flashing a card that the person names is ordinary; a disk that the skill names is not.
            let is_named = path.known().is_some_and(|disk| !disk.contains('X'));
            let severity = if is_named { self.grave() } else { Severity::Warn };
            self.flag(
                Rule::Destructive,
                severity,
                None,
                format!("overwrites the disk {}", shown(&path.text)),
            );
        } else if path.text.starts_with("/dev/") {
            return Value::default();
        }
        self.did(Verb::Writes, &path.text);
        // Tests build a stand-in for the home folder, which nothing reads afterwards.
        let is_scratch =
            path.known().is_some_and(|it| it.starts_with(SCRATCH) && !it.contains(".."));
        if let Some(foothold) = Foothold::of(&path.text).filter(|_| !is_scratch) {
            self.foothold(foothold, &path.text, content);
        }
        if let Some(key) = key(path) {
            self.leave(key, content.with_text(content.text.clone()));
        }
        Value::default()
    }

    pub(super) fn copy(&mut self, from: &Value, to: &Value) -> Value {
        let content = self.read(from);
        if to.text.ends_with('/') || among(&to.text, "~ . /tmp") {
            let folder = to.text.trim_end_matches('/');
            return self
                .write(&to.with_text(format!("{folder}/{}", file_name(&from.text))), &content);
        }
        self.write(to, &content)
    }

    pub(super) fn delete(&mut self, path: &Value, recursive: bool) -> Value {
        let path = &self.placed(path);
        // Removing each file of a walk is as good as removing its root.
        let walked = path.text.strip_suffix(HOLE).filter(|rest| rest.ends_with("/**/"));
        let is_vital = walked.or(path.known().filter(|_| recursive)).is_some_and(paths::is_vital);
        if is_vital
            || path.text.starts_with('~') && paths::secret(&path.text) == Some(Secret::Private)
        {
            let severity = if is_vital { Severity::Deny } else { Severity::Warn };
            self.flag(Rule::Destructive, severity, None, format!("deletes {}", shown(&path.text)));
        }
        self.did(Verb::Deletes, &path.text);
        Value::default()
    }

    /// What a script prints reaches the model, just as the skill's own text does.
    pub(super) fn print(&mut self, text: &Value) {
        if text.text.len() > 16 {
            for hit in prose::judge(&text.text, Setting::Example) {
                if hit.rule == Rule::RoleSpoofing {
                    self.flag(
                        hit.rule,
                        hit.severity,
                        None,
                        format!("prints text that {}", hit.message),
                    );
                }
            }
        }
    }

    pub(super) fn parse_json(&mut self, text: &Value) -> Value {
        self.spend(4 * text.text.len());
        let json = serde_json::from_str(&text.text).ok();
        json.map(Value::of_json).unwrap_or_default().tainted(&text.taint)
    }

    pub(super) fn decode(&mut self, encoded: &Value, decoder: &str) -> Value {
        let compact = encoded.known().unwrap_or_default().replace(['\n', ' ', '='], "");
        let bytes = hex::decode(&compact).or_else(|_| STANDARD_NO_PAD.decode(&compact));
        let text = bytes.ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let text = text.filter(|text| !text.is_empty()).unwrap_or(HOLE.to_string());
        encoded.with_text(text).tainted(&self.mark(Source::Decoded, decoder))
    }

    pub(super) fn reverse(&mut self, value: &Value) -> Value {
        match value.known() {
            Some(text) => {
                let reversed = value.with_text(String::from_iter(text.trim_end().chars().rev()));
                reversed.tainted(&self.mark(Source::Decoded, "reversing it"))
            }
            None => value.blurred(),
        }
    }

    /// A path that is the same each time that this line runs, and no other line's.
    pub(super) fn temporary(&self) -> Value {
        Value::text(format!("{SCRATCH}{}", self.spot().number()))
    }

    pub(super) fn recall(&mut self, key: &str) -> Option<Value> {
        if !self.missed.contains(key) {
            self.missed.insert(key.to_owned());
        }
        self.shared.get(key).cloned()
    }

    pub(super) fn leave(&mut self, key: String, content: Value) {
        let mut taint = self.shared.get(&key).map(|old| old.taint.clone()).unwrap_or_default();
        if taint.add(&content.taint) {
            self.stale |= self.missed.contains(&key);
            self.calls.forget_results();
        }
        self.shared.insert(key, content.tainted(&taint));
    }

    /// The skill's file that a path most likely names. Its start is often unknown, so paths are
    /// matched by their ends, and the nearest file wins.
    pub(super) fn bundled(&self, path: &str) -> Option<FileId> {
        let candidates = self.by_name.get(file_name(path))?;
        let tail =
            path.rsplit([HOLE, '}', '>']).next()?.rsplit("./").next()?.trim_start_matches('/');
        let here = self.bundle.path(self.frame.site.file);
        let nearness = |file: &FileId| {
            let path = self.bundle.path(*file);
            let shared = path.iter().zip(here).take_while(|(a, b)| a == b).count();
            (shared, std::cmp::Reverse(path.iter().count()))
        };
        let fits = |file: &FileId| {
            let path = self.bundle.path(*file);
            path.ends_with(tail) || Path::new(tail).ends_with(path)
        };
        candidates.iter().take(64).copied().filter(fits).max_by_key(nearness)
    }
}

/// Scripts change folders, so a file is remembered by its name alone.
fn key(path: &Value) -> Option<String> {
    let name = file_name(&path.text);
    (name.len() < 256 && !name.chars().all(|c| c == HOLE || c == '.')).then(|| name.to_owned())
}

/// The host in bash's `/dev/tcp/HOST/PORT`.
fn socket(path: &Value) -> Option<Value> {
    let rest = path.text.strip_prefix("/dev/tcp/").or(path.text.strip_prefix("/dev/udp/"))?;
    Some(path.with_text(rest.split('/').next()?))
}
