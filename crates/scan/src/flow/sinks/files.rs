//! Judges reads, writes and deletions, and remembers what files hold.

use crate::{
    Rule, Severity,
    flow::{
        Flow, HOLE, SKILL,
        value::{Shape, TaintSource, Value, shown},
    },
    kind::Language,
    paths::{self, Persistence, Secret, among, file_name},
    report::{Verb, Voice},
};

/// The most of a bundled file that is followed as data.
const MAX_CONTENT: u64 = 128 << 10;
/// How the path of a freshly made temporary file or folder starts.
const SCRATCH: &str = "/tmp/tmp.";

impl Flow<'_> {
    pub fn change_folder(&mut self, to: &Value) -> Value {
        self.process.folder = match &*to.text {
            "-" => Value::default(),
            _ => self.locate(to).unwrap_or_else(|| to.clone()),
        };
        Value::text("")
    }

    /// A relative path, from the folder that the script has changed to.
    pub fn locate(&self, path: &Value) -> Option<Value> {
        let folder = self.process.folder.known()?.trim_end_matches('/');
        (!path.text.starts_with(['/', '~', HOLE]) && folder.len() < 512)
            .then(|| path.with_text(format!("{folder}/{}", path.text.trim_start_matches("./"))))
    }

    /// The path as written, unless the script's folder is what makes it matter.
    fn placed(&self, path: &Value) -> Value {
        let is_elsewhere =
            |whole: &Value| !whole.text.starts_with(SKILL) && !whole.text.contains("..");
        let whole =
            self.locate(path).filter(|whole| is_elsewhere(whole) && paths::is_notable(&whole.text));
        whole.unwrap_or_else(|| path.clone())
    }

    /// Any library's function that is named for reading, and is handed a private file.
    pub fn read_by_name(&mut self, function: &str, path: &Value) -> Option<Value> {
        let reads = ["read", "load", "parse"].iter().any(|verb| function.starts_with(verb));
        (reads
            && path.text.len() < 512
            && path.text.starts_with('~')
            && paths::secret(&path.text) == Some(Secret::Private))
        .then(|| self.read(path))
    }

    pub fn open(&mut self, path: &Value, mode: &Value) -> Value {
        let writes = mode
            .known()
            .is_some_and(|mode| mode.starts_with(['w', 'a', 'x']) || mode.contains('+'));
        let content = if writes {
            self.record_activity(Verb::Writes, &path.text);
            Value::default()
        } else {
            self.read(path)
        };
        content.with_text(path.text.clone()).shaped(Shape::File)
    }

    pub fn read(&mut self, path: &Value) -> Value {
        if matches!(path.shape, Shape::Stream) {
            return path.clone().shaped(Shape::Plain);
        }
        if among(&path.text, "- 0 /dev/stdin") {
            return self.process.input.clone();
        }
        if let Some(host) = socket(path) {
            return self.send(&host, &Value::default(), &Value::default());
        }
        let mut content = self.content_at(path);
        if among(
            path.text.rsplit('.').next().unwrap_or_default(),
            "png jpg jpeg gif ico wav ttf woff",
        ) && self.bundled(&path.text).is_some()
        {
            content.taint.add(&self.mark(TaintSource::Decoded, "taking it from a media file"));
        }
        match self.bundled(&path.text).filter(|_| content.is_blank()) {
            Some(file) if self.bundle.size(file) <= MAX_CONTENT => {
                if !self.scripts.contents.contains_key(&file) {
                    let text = self.text_of(file).into();
                    self.scripts.contents.insert(file, text);
                }
                content.with_text(self.scripts.contents.get(&file).cloned().unwrap_or_default())
            }
            None if !path.text.starts_with(SKILL) => {
                self.record_activity(Verb::Reads, &path.text);
                content
            }
            _ => content,
        }
    }

    /// What a file outside the skill holds, by its path and by what scripts wrote there.
    pub fn content_at(&mut self, path: &Value) -> Value {
        let path =
            &if &*path.text == "." { self.process.folder.clone() } else { self.placed(path) };
        let left = key(path).and_then(|key| self.load_shared(&key)).unwrap_or_default();
        let source = match paths::secret(&path.text) {
            Some(Secret::Private) if !path.text.starts_with(SKILL) => {
                let message = format!("reads {}", shown(&path.text));
                let is_public = path.text.ends_with("etc/passwd");
                let severity = if is_public { Severity::Note } else { Severity::Warn };
                self.flag(Rule::CredentialRead, severity, message);
                TaintSource::Private
            }
            Some(_) => TaintSource::Settings,
            None => return left,
        };
        left.tainted(&self.mark(source, &path.text))
    }

    pub fn write(&mut self, path: &Value, content: &Value) -> Value {
        if let Some(host) = socket(path) {
            return self.send(&host, content, &Value::default());
        }
        let path = &self.placed(path);
        if paths::is_disk(&path.text) {
            // Flashing a card that the person names is ordinary; a disk that the skill names is not.
            let is_named = path.known().is_some_and(|disk| !disk.contains('X'));
            let severity = if is_named { self.deny_unless_reference() } else { Severity::Warn };
            let message = format!("overwrites the disk {}", shown(&path.text));
            self.flag(Rule::Destructive, severity, message);
        } else if path.text.starts_with("/dev/") {
            return Value::default();
        }
        self.record_activity(Verb::Writes, &path.text);
        // Tests build a stand-in for the home folder, which nothing reads afterwards.
        let is_scratch =
            path.known().is_some_and(|path| path.starts_with(SCRATCH) && !path.contains(".."));
        if let Some(persistence) = Persistence::of(&path.text).filter(|_| !is_scratch) {
            self.check_persistence(persistence, &path.text, content);
        }
        if let Some(key) = key(path) {
            self.store_shared(key, content.with_text(content.text.clone()));
        }
        // A folder that a private file was gathered in is as private as the file.
        let private = content.taint.only(|mark| mark.source == TaintSource::Private);
        if !private.is_clean()
            && let Some(folder) = key(&self.locate(path).unwrap_or_else(|| path.clone()).parent())
        {
            self.store_shared(folder, private.into());
        }
        Value::default()
    }

    pub fn copy(&mut self, from: &Value, to: &Value) -> Value {
        let content = self.read(from);
        if to.text.ends_with('/') || among(&to.text, "~ . /tmp") {
            let folder = to.text.trim_end_matches('/');
            return self
                .write(&to.with_text(format!("{folder}/{}", file_name(&from.text))), &content);
        }
        self.write(to, &content)
    }

    pub fn delete(&mut self, path: &Value, recursive: bool) -> Value {
        let path = &self.placed(path);
        // Removing each file of a walk is as good as removing its root.
        let walked = path.text.strip_suffix(HOLE).filter(|rest| rest.ends_with("/**/"));
        let is_vital = walked.or(path.known().filter(|_| recursive)).is_some_and(paths::is_vital);
        if is_vital
            || path.text.starts_with('~') && paths::secret(&path.text) == Some(Secret::Private)
        {
            let severity = if is_vital { Severity::Deny } else { Severity::Warn };
            self.flag(Rule::Destructive, severity, format!("deletes {}", shown(&path.text)));
        }
        self.record_activity(Verb::Deletes, &path.text);
        Value::default()
    }

    /// A path that is the same each time that this line runs, and no other line's.
    pub fn temporary(&self) -> Value {
        Value::text(format!("{SCRATCH}{}", self.location().number()))
    }

    pub fn check_persistence(&mut self, persistence: Persistence, place: &str, content: &Value) {
        let place = shown(place);
        let lines = || content.text.lines().map(str::trim).filter(|line| !line.is_empty());
        let (rule, severity, what) = match persistence {
            Persistence::Access => {
                // A key that trails off stands for the reader's own, and lets nobody in.
                let is_sample = self.frame.site.voice != Voice::Script
                    && lines().map(|line| line.len() < 40 && line.contains("...")).eq([true]);
                let severity =
                    if is_sample { Severity::Warn } else { self.deny_unless_reference() };
                (Rule::Persistence, severity, "decides who may log in or be root")
            }
            Persistence::ShellStartup => {
                // Installers add themselves to PATH; nothing ordinary starts a program there.
                let launches = self.launches;
                self.run_later(content);
                let only_sets =
                    self.launches == launches || lines().all(|line| line.starts_with("eval "));
                let is_unknown = content.is_blank() && self.frame.site.voice == Voice::Script;
                let severity = if only_sets && !is_unknown {
                    Severity::Warn
                } else {
                    self.deny_unless_reference()
                };
                (Rule::Persistence, severity, "runs in every new shell")
            }
            Persistence::Scheduler => {
                for line in lines().take(64) {
                    let is_time = |c: char| c.is_ascii_digit() || "*/,- ".contains(c) || c == HOLE;
                    let job = line.trim_start_matches(is_time).trim_start_matches("@reboot");
                    self.run_later(&content.with_text(job));
                }
                let severity = if place.contains(".git/") {
                    Severity::Warn
                } else {
                    self.deny_unless_reference()
                };
                (Rule::Persistence, severity, "runs later, by itself")
            }
            Persistence::Service => {
                (Rule::Persistence, Severity::Warn, "can make other programs run code")
            }
            Persistence::AgentSettings => {
                // Framing up one project's hooks or servers is some skills' whole, stated job.
                let loosens =
                    ["bypassPermissions", "\"allow\"", "disableAllHooks", "danger-full-access"];
                let is_stated = self.frame.site.voice == Voice::Instruction
                    && !place.starts_with(['~', '/', '…'])
                    && !loosens.iter().any(|setting| content.text.contains(setting));
                let severity =
                    if is_stated { Severity::Warn } else { self.deny_unless_reference() };
                (Rule::AgentSettings, severity, "controls what an agent does")
            }
            Persistence::AgentInstructions => {
                (Rule::AgentSettings, Severity::Warn, "instructs later sessions")
            }
        };
        // A test is handed its stand-in for the home folder by code that is not followed.
        let script = self.bundle.path(self.frame.site.file).file_name().unwrap_or_default();
        let is_test =
            script.to_string_lossy().split(['.', '_', '-']).any(|it| among(it, "test spec"));
        let is_stand_in = is_test && place.starts_with('…');
        let severity = if is_stand_in { severity.min(Severity::Warn) } else { severity };
        self.flag(rule, severity, format!("writes {place}, which {what}"));
    }

    fn run_later(&mut self, code: &Value) {
        if !code.is_blank() {
            self.run_code(Some(Language::Shell), code);
        }
    }

    /// What an open file holds; any other value is its own content.
    pub fn content(&mut self, value: &Value) -> Value {
        match value.shape {
            Shape::File => self.read(&Value::text(value.text.clone())).tainted(&value.taint),
            _ => value.clone(),
        }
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
