//! The paper's ⟨op, args, reasoning⟩, as JSON.

use std::{fmt, path::PathBuf, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{self, MapAccess, SeqAccess, Visitor},
};
use serde_json::{Map, Value};
use skillrein_core::{
    audit::Cause,
    base::{
        json,
        text::{is_deceptive, shell_quote},
    },
    gate::Target,
    model::{Capability, Endpoint, Kind, Scope},
};

pub const MAX_ENVELOPE: usize = 64 << 20;
const MAX_DEPTH: usize = 64;
const DEFAULT_TIMEOUT: u64 = 120;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope {
    pub op: Kind,
    pub args: Map<String, Value>,
    reasoning: Option<String>,
    /// Of its arguments, where the harness knows more than the session does.
    pub label: Option<String>,
    /// The caller's own, which a front end may hand back.
    #[serde(rename = "id")]
    _id: Option<de::IgnoredAny>,
}

/// What an envelope's arguments ask for. The gate goes by this, and not by the claimed `op`.
#[derive(Debug)]
pub enum Intent {
    Read(PathBuf),
    /// Without content, a deletion.
    Write(PathBuf, Option<String>),
    Run {
        script: String,
        timeout: Duration,
    },
    Tool(String),
    /// Something that only the caller can carry out.
    Send(Target),
}

impl Envelope {
    pub fn parse(text: &str) -> Result<(Self, Intent), String> {
        if text.len() > MAX_ENVELOPE {
            return Err("it is over the limit of 64 MiB".to_owned());
        }
        let Strict(value, _) = serde_json::from_str(text).map_err(|e| e.to_string())?;
        if !value.is_object() {
            return Err("it is not a JSON object with `op` and `args`".to_owned());
        }
        let envelope = Self::deserialize(value).map_err(|e| e.to_string())?;
        let intent = envelope.intent()?;
        Ok((envelope, intent))
    }

    fn intent(&self) -> Result<Intent, String> {
        let name = |key| self.name(key).map(|name| Intent::Send(Target::Name(name)));
        match self.op {
            Kind::FsRead => Ok(Intent::Read(self.text("path")?.into())),
            Kind::FsWriteRev | Kind::FsWriteIrrev => {
                let deletes = self.args.get("delete") == Some(&Value::Bool(true));
                let content = match (self.args.get("content"), deletes) {
                    (Some(Value::String(text)), false) => Some(text.clone()),
                    (None | Some(Value::Null), true) => None,
                    _ => {
                        return Err(
                            "a write needs either a `content` string or `\"delete\": true`".into(),
                        );
                    }
                };
                Ok(Intent::Write(self.text("path")?.into(), content))
            }
            Kind::SpawnProc => {
                let seconds = self
                    .args
                    .get("timeout_seconds")
                    .map_or(Some(DEFAULT_TIMEOUT), json::whole_number);
                let seconds = seconds.filter(|seconds| (1..=86_400).contains(seconds));
                let timeout =
                    Duration::from_secs(seconds.ok_or("`timeout_seconds` is not from 1 to 86400")?);
                Ok(Intent::Run { script: self.script()?, timeout })
            }
            Kind::NetEgress => {
                self.endpoint().map(|endpoint| Intent::Send(Target::Endpoint(endpoint)))
            }
            Kind::ToolInvoke => match self.name("name")? {
                name if name.starts_with("host:") => {
                    Err("`host:` names no tool; use spawn.proc".into())
                }
                name => Ok(Intent::Tool(name)),
            },
            Kind::Publish => name("channel"),
            Kind::MutateSchema => name("target"),
            Kind::Pay => self.payment().map(Intent::Send),
        }
    }

    fn text(&self, key: &str) -> Result<&str, String> {
        let text = self.args.get(key).and_then(Value::as_str);
        text.filter(|text| !text.is_empty() && !text.contains('\0'))
            .ok_or_else(|| format!("{} needs a string `{key}` in its args", self.op))
    }

    /// Whoever carries it out might tidy a name, and so reach what a `deny` spells tidily.
    fn name(&self, key: &str) -> Result<String, String> {
        let name = self.text(key)?;
        if name != name.trim() || name.contains(is_deceptive) {
            return Err(format!("`{key}` has a space at one end, or a hidden character"));
        }
        Ok(name.to_owned())
    }

    fn script(&self) -> Result<String, String> {
        let Some(Value::Array(words)) = self.args.get("command") else {
            return self.text("command").map(str::to_owned);
        };
        let word =
            |word: &Value| word.as_str().filter(|text| !text.contains('\0')).map(shell_quote);
        let words: Option<Vec<_>> = words.iter().map(word).collect();
        (words.filter(|words| !words.is_empty()).map(|words| words.join(" ")))
            .ok_or_else(|| "`command` is a line of shell, or a list of words".to_owned())
    }

    fn endpoint(&self) -> Result<Endpoint, String> {
        let found = match (self.text("url"), self.args.contains_key("host")) {
            // Parsers disagree about these, and the caller's is the one that connects.
            (Ok(url), false) if url.contains('\\') || url.contains(is_deceptive) => None,
            (Ok(url), false) => url.parse().ok().as_ref().and_then(Endpoint::of_url),
            (_, true) if !self.args.contains_key("url") => {
                Endpoint::parse(self.text("host")?, Some(443))
            }
            _ => None,
        };
        found.ok_or_else(|| "net.egress needs either a well-formed `url` or a `host`".to_owned())
    }

    fn payment(&self) -> Result<Target, String> {
        let amount = match self.args.get("amount") {
            Some(Value::Number(number)) => number.to_string(),
            _ => self.name("amount")?,
        };
        let capability: Capability = format!("pay({}, {amount})", self.name("token")?).parse()?;
        match capability.scope().clone() {
            Scope::Budget { token, amount } => Ok(Target::Payment { token, amount }),
            _ => Err("it is not a payment".to_owned()),
        }
    }

    /// A file's content is left out: the log has its hash, and a question has the diff.
    pub fn cause(&self, intent: &Intent) -> Cause {
        let command = match intent {
            Intent::Read(_) | Intent::Write(..) => None,
            Intent::Run { script, .. } => Some(script.clone()),
            Intent::Tool(_) | Intent::Send(_) => Some(Value::from(self.args.clone()).to_string()),
        };
        Cause { tool: None, command, reason: self.reasoning.clone() }
    }
}

/// JSON that every reader takes the same way, with its depth: no key twice, and none that
/// JavaScript would follow to a prototype.
struct Strict(Value, usize);

impl Strict {
    fn nest<E: de::Error>(value: impl Into<Value>, below: usize) -> Result<Self, E> {
        if below == MAX_DEPTH {
            return Err(E::custom("it is nested past the limit of 64 levels"));
        }
        Ok(Self(value.into(), below + 1))
    }
}

impl<'de> Deserialize<'de> for Strict {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader)
    }
}

struct Reader;

macro_rules! leaves {
    ($($visit:ident: $type:ty),*) => {
        $(fn $visit<E>(self, leaf: $type) -> Result<Strict, E> {
            Ok(Strict(leaf.into(), 0))
        })*
    };
}

impl<'de> Visitor<'de> for Reader {
    type Value = Strict;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    leaves!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Strict, E> {
        Ok(Strict(Value::Null, 0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Strict, A::Error> {
        let (mut all, mut deepest) = (Vec::new(), 0);
        while let Some(Strict(item, depth)) = items.next_element()? {
            all.push(item);
            deepest = deepest.max(depth);
        }
        Strict::nest(all, deepest)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Strict, A::Error> {
        let (mut all, mut deepest) = (Map::new(), 0);
        while let Some((key, Strict(value, depth))) = entries.next_entry::<String, _>()? {
            if key == "__proto__" || key == "constructor" && value.get("prototype").is_some() {
                return Err(de::Error::custom(format!("the key `{key}` leads to a prototype")));
            }
            if all.contains_key(&key) {
                return Err(de::Error::custom(format!("the key `{key}` is there twice")));
            }
            all.insert(key, value);
            deepest = deepest.max(depth);
        }
        Strict::nest(all, deepest)
    }
}
