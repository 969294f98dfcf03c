//! The version that every stored format carries. `docs/formats.md` lists the formats, and has the
//! rule for changing one.

use std::{fmt, fs, marker::PhantomData, path::Path};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::Value;

use super::{Context, Error, Result, files};

/// Something that outlives the process that wrote it. It has a field of type `Format<Self>`.
pub trait Stored: DeserializeOwned {
    const NAME: &str;
    /// The version that this release writes, and the highest that it reads.
    const VERSION: u32 = 1;
    /// Where in the document the version is, as a JSON pointer.
    const VERSION_AT: &str = "/format";
}

/// A document's version. It is written as the current one, and a newer one does not parse.
#[derive(Clone, Debug)]
pub struct Format<T>(PhantomData<fn() -> T>);

impl<T> Format<T> {
    pub const CURRENT: Self = Self(PhantomData);
}

impl<T: Stored> Serialize for Format<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u32(T::VERSION)
    }
}

impl<'de, T: Stored> Deserialize<'de> for Format<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match u64::deserialize(from)? {
            0 => Err(D::Error::custom("formats are numbered from 1")),
            found => {
                let objection = objection(T::NAME, found, T::VERSION);
                objection.map_or(Ok(Self::CURRENT), |why| Err(D::Error::custom(why)))
            }
        }
    }
}

// Deriving these would ask the same of `T`.
impl<T> Default for Format<T> {
    fn default() -> Self {
        Self::CURRENT
    }
}

impl<T> PartialEq for Format<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Format<T> {}

/// The way out is part of the sentence, since many callers pass on nothing else.
fn objection(name: &str, found: u64, reads: u32) -> Option<String> {
    (found > reads.into()).then(|| {
        format!(
            "it is in {name} format {found}, and this skillrein reads up to format {reads}: \
             upgrade skillrein"
        )
    })
}

/// Refuses what is at `place` if its version is above the highest that this release `reads`.
pub fn check(place: impl fmt::Display, name: &str, found: u64, reads: u32) -> Result<()> {
    objection(name, found, reads).map_or(Ok(()), |why| {
        Err(Error { is_newer: true, ..Error::input(format!("{place}: {why}")) })
    })
}

/// As `check`, for a binary file whose first line is `skillrein-NAME-vVERSION`.
pub fn check_header(path: &Path, bytes: &[u8], name: &str, reads: u32) -> Result<()> {
    let rest = bytes.strip_prefix(format!("skillrein-{name}-v").as_bytes());
    let digits = rest.and_then(|rest| rest.split(|byte| *byte == b'\n').next());
    let found = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    found.map_or(Ok(()), |found| check(path.display(), name, found, reads))
}

/// A newer document may differ in every other way, so its version is looked for apart.
fn blame_version<T: Stored>(path: &Path, document: Result<Value>, otherwise: Error) -> Error {
    let found = document.ok().and_then(|value| value.pointer(T::VERSION_AT)?.as_u64());
    found
        .and_then(|found| check(path.display(), T::NAME, found, T::VERSION).err())
        .unwrap_or(otherwise)
}

pub fn parse_json<T: Stored>(path: &Path, text: &str) -> Result<T> {
    files::parse_json(path, text)
        .map_err(|error| blame_version::<T>(path, files::parse_json(path, text), error))
}

pub fn parse_toml<T: Stored>(path: &Path, text: &str) -> Result<T> {
    files::parse_toml(path, text)
        .map_err(|error| blame_version::<T>(path, files::parse_toml(path, text), error))
}

/// For a document within another.
pub fn from_value<T: Stored>(value: &Value) -> Result<T, String> {
    let found = value.pointer(T::VERSION_AT).and_then(Value::as_u64);
    match found.and_then(|found| objection(T::NAME, found, T::VERSION)) {
        Some(objection) => Err(objection),
        None => T::deserialize(value).map_err(|e| e.to_string()),
    }
}

/// Reads one of our own JSON files, or `None` if there is none.
pub fn load_json<T: Stored>(path: &Path) -> Result<Option<T>> {
    let Some(bytes) = files::optional(fs::read(path)).at("read", path)? else { return Ok(None) };
    parse_json(path, &files::decode(&bytes).unwrap_or_default())
        .map(Some)
        .map_err(|e| e.help("repair the file, or restore it from a backup"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Note {
        #[serde(default, rename = "format")]
        _format: Format<Self>,
    }

    impl Stored for Note {
        const NAME: &str = "note";
        const VERSION: u32 = 2;
    }

    #[test]
    fn only_a_newer_version_is_blamed_and_no_advice_replaces_the_way_out() {
        let json = |text| parse_json::<Note>(Path::new("f"), text);
        for text in ["{}", r#"{"format": 1}"#, r#"{"format": 2}"#] {
            json(text).unwrap();
        }
        for text in [r#"{"format": 0}"#, r#"{"format": "3"}"#, r#"{"new": 1, "format": 2}"#] {
            assert!(!json(text).unwrap_err().is_newer, "{text}");
        }
        for error in [
            json(r#"{"new": 1, "format": 3}"#).unwrap_err(),
            parse_toml::<Note>(Path::new("f"), "new = 1\nformat = 3").unwrap_err(),
            check_header(Path::new("f"), b"skillrein-note-v3\n\xff", "note", 2).unwrap_err(),
        ] {
            assert_eq!(
                error.help("delete it").to_string(),
                "f: it is in note format 3, and this skillrein reads up to format 2: upgrade skillrein"
            );
        }
    }
}
