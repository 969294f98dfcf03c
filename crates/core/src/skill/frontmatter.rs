//! What a SKILL.md says about itself. All of it is the author's claim, and none of it is enforced.

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::{EntryKind, Tree, is_skill_md, tree::MAX_SKILL_MD};
use crate::base::files;

/// Something that stops an agent from loading a skill as its author meant.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub file: String,
    pub line: Option<usize>,
    pub message: String,
    pub fix: String,
}

impl Warning {
    pub const IS_LINK: &str = "it is a symlink, and some agents skip such a skill";
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, message, fix } = self;
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        write!(f, "{file}{line}: {message}; {fix}")
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Frontmatter {
    pub name: Option<String>,
    pub description: Option<String>,
    pub author: Option<String>,
    /// What the skill asks to use without a prompt. It restricts nothing.
    pub allowed_tools: Vec<String>,
    /// Keys outside the format, which vendors add freely.
    pub other_keys: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Fields {
    name: Option<String>,
    description: Option<String>,
    #[serde(default, rename = "allowed-tools")]
    allowed_tools: Value,
    #[serde(default)]
    metadata: Value,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

impl Frontmatter {
    /// Never fails: a skill that agents would skip is still vetted and pinned.
    pub fn read(root: &Path, tree: &Tree) -> (Self, Vec<Warning>) {
        let mut names = tree.entries.iter().filter(|(path, _)| is_skill_md(path.as_os_str()));
        // Capitals sort first, so SKILL.md wins over any other spelling.
        let Some((path, entry)) = names.next() else { return Default::default() };
        let mut parser = Parser { file: path.display().to_string(), warnings: Vec::new() };
        if path != Path::new("SKILL.md") {
            parser.warn(None, "agents on Linux load only a file named SKILL.md", "rename it");
        }
        if matches!(entry.kind, EntryKind::Symlink { .. }) {
            let fix = "use a real copy, or link the whole folder";
            parser.warn(None, Warning::IS_LINK, fix);
        }
        let frontmatter = match read_file(&root.join(path)) {
            Ok(bytes) => {
                let text = parser.decode(&bytes);
                parser.parse(&text)
            }
            Err(e) => {
                parser.warn(None, format!("it cannot be read: {e}"), "make it a readable file");
                Self::default()
            }
        };
        (frontmatter, parser.warnings)
    }

    /// As `read`, for a SKILL.md that is already in memory.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        let mut parser = Parser { file: String::new(), warnings: Vec::new() };
        let text = parser.decode(bytes);
        parser.parse(&text)
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let meta = file.metadata()?;
    if !meta.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut bytes = Vec::with_capacity(meta.len().min(MAX_SKILL_MD) as usize + 1);
    file.take(MAX_SKILL_MD).read_to_end(&mut bytes)?;
    Ok(bytes)
}

struct Parser {
    file: String,
    warnings: Vec<Warning>,
}

impl Parser {
    fn warn(&mut self, line: Option<usize>, message: impl Into<String>, fix: impl Into<String>) {
        let (file, message, fix) = (self.file.clone(), message.into(), fix.into());
        self.warnings.push(Warning { file, line, message, fix });
    }

    fn decode(&mut self, bytes: &[u8]) -> String {
        const FIX: &str = "save it as UTF-8";
        if files::is_utf16(bytes) {
            self.warn(Some(1), "it is UTF-16, which agents do not expect", FIX);
        }
        files::decode(bytes).unwrap_or_else(|line| {
            self.warn(Some(line), "it is not valid UTF-8", FIX);
            files::decode_lossy(bytes)
        })
    }

    fn parse(&mut self, text: &str) -> Frontmatter {
        let is_fence = |line: &str| line.trim_end() == "---";
        let lines = text.lines().flat_map(|line| line.split('\r'));
        let mut lines = (1..).zip(lines).skip_while(|(_, line)| line.trim().is_empty());
        let Some((opening, _)) = lines.next().filter(|(_, line)| is_fence(line)) else {
            let fix = "begin with `name:` and `description:` between two lines of ---";
            self.warn(Some(1), "it has no frontmatter, so some agents skip it", fix);
            return Frontmatter::default();
        };
        if opening > 1 {
            let message = "blank lines come before the frontmatter, so some agents miss it";
            self.warn(Some(1), message, "remove them");
        }

        // A top-level key with the lines that continue it, and the line that it starts on.
        let mut blocks: Vec<(usize, String)> = Vec::new();
        loop {
            let Some((number, line)) = lines.next() else {
                let message = "the frontmatter never ends, so some agents skip it";
                self.warn(Some(opening), message, "close it with a line of ---");
                return Frontmatter::default();
            };
            match blocks.last_mut() {
                _ if is_fence(line) => break,
                Some((_, block)) if key_of(line).is_none() => block.extend([line, "\n"]),
                _ => blocks.push((number, format!("{line}\n"))),
            }
        }
        let whole: String = blocks.iter().map(|(_, block)| block.as_str()).collect();
        let fields = fields(&whole).unwrap_or_else(|_| self.repair(&blocks));

        let text = |field: Option<String>| {
            field.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
        };
        let author = fields.metadata.get("author").and_then(Value::as_str).map(str::to_owned);
        let is_standard = |key: &String| key == "license" || key == "compatibility";
        let frontmatter = Frontmatter {
            name: text(fields.name),
            description: text(fields.description),
            author: text(author),
            allowed_tools: tools(&fields.allowed_tools),
            other_keys: fields.rest.into_keys().filter(|key| !is_standard(key)).collect(),
        };
        if frontmatter.description.is_none() {
            let message = "it has no description, so some agents skip it";
            self.warn(Some(opening), message, "add `description:` to the frontmatter");
        }
        frontmatter
    }

    /// Reads each key alone, as plain text where it is not YAML, as the lenient agents do.
    fn repair(&mut self, blocks: &[(usize, String)]) -> Fields {
        const MOST_WARNINGS: usize = 20;
        let mut repaired = BTreeMap::new();
        for (line, block) in blocks {
            let key = key_of(block).unwrap_or_default();
            let value = block.split_once(':').unwrap_or_default().1.trim();
            let mut block = block.clone();
            if let Err(e) = fields(&block) {
                let within = e.location().map_or(0, |at| at.line().saturating_sub(1) as usize);
                let within = within.min(block.lines().count().saturating_sub(1));
                let is_quoted = value.starts_with(['"', '\'']);
                let fix = match block.contains("\n\t") {
                    true => "indent with spaces, not tabs".to_owned(),
                    false if key.is_empty() => "remove it, or write it as `key: value`".to_owned(),
                    false if is_quoted => "close the quotes, and escape those inside".to_owned(),
                    false => format!("put the value in quotes: {key}: \"…\""),
                };
                let what = if key.is_empty() { "this line".to_owned() } else { format!("`{key}`") };
                let message = format!("{what} is not valid YAML, so some agents skip the skill");
                self.warn(Some(line + within), message, fix);
                let plain = Vec::from_iter(value.lines().map(str::trim)).join(" ");
                block = format!("{}: {}\n", Value::from(key), Value::from(plain));
            }
            if !key.is_empty() && repaired.insert(key, block).is_some() {
                let message = format!("`{key}` is given twice, so some agents skip the skill");
                self.warn(Some(*line), message, "keep one");
            }
            if self.warnings.len() >= MOST_WARNINGS {
                break;
            }
        }
        if self.warnings.is_empty() {
            let message = "the frontmatter is not valid YAML, so some agents skip the skill";
            self.warn(
                blocks.first().map(|(line, _)| *line),
                message,
                "write one `key: value` a line",
            );
        }
        fields(&repaired.into_values().collect::<String>()).unwrap_or_default()
    }
}

fn fields(yaml: &str) -> Result<Fields, Box<serde_saphyr::Error>> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: 64 },
    };
    Ok(serde_saphyr::from_str_with_options::<Option<Fields>>(yaml, options)?.unwrap_or_default())
}

/// The key, if this line begins a top-level entry.
fn key_of(line: &str) -> Option<&str> {
    let key = line.lines().next()?.split_once(':')?.0.trim_end().trim_matches(['"', '\'']);
    let is_word = key.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    (is_word && key.starts_with(|c| c != '-')).then_some(key)
}

/// Every spelling of a tool list: spaces, commas or a YAML list, never split inside brackets.
fn tools(value: &Value) -> Vec<String> {
    match value {
        Value::Null => Vec::new(),
        Value::String(text) => {
            let mut depth = 0_usize;
            let separates = |c: char| {
                match c {
                    '(' => depth += 1,
                    ')' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                depth == 0 && (c.is_whitespace() || ",[]".contains(c))
            };
            text.split(separates).filter(|tool| !tool.is_empty()).map(str::to_owned).collect()
        }
        // YAML itself splits `[Bash(a, b)]` at the comma.
        Value::Array(items) => {
            let text = |item: &Value| item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            tools(&Vec::from_iter(items.iter().map(text)).join(", ").into())
        }
        other => vec![other.to_string()],
    }
}
