//! Paths that survive being stored as text.

use std::{
    ffi::OsString,
    ops::Deref,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// A path of any bytes. In JSON, a byte that is not UTF-8 is a NUL and two hex digits. So is a NUL,
/// which no real path holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct RawPath(pub PathBuf);

impl Deref for RawPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl AsRef<Path> for RawPath {
    fn as_ref(&self) -> &Path {
        &self.0
    }
}

impl From<&Path> for RawPath {
    fn from(path: &Path) -> Self {
        Self(path.to_owned())
    }
}

impl From<PathBuf> for RawPath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl From<RawPath> for String {
    fn from(path: RawPath) -> Self {
        let mut text = Self::new();
        for chunk in path.as_os_str().as_bytes().utf8_chunks() {
            text.push_str(&chunk.valid().replace('\0', "\x0000"));
            text.extend(chunk.invalid().iter().map(|byte| format!("\0{byte:02x}")));
        }
        text
    }
}

impl TryFrom<String> for RawPath {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let mut parts = text.split('\0');
        let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
        for part in parts {
            let (hex, rest) = part.split_at_checked(2).ok_or("a path has a broken escape")?;
            bytes.push(u8::from_str_radix(hex, 16).map_err(|_| "a path has a broken escape")?);
            bytes.extend_from_slice(rest.as_bytes());
        }
        Ok(Self(OsString::from_vec(bytes).into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_round_trip() {
        let path = RawPath(OsString::from_vec(b"caf\xe9/\xff\xfe12 \xc3\xa9".to_vec()).into());
        let json = serde_json::to_string(&path).unwrap();
        assert_eq!(json, r#""caf\u0000e9/\u0000ff\u0000fe12 é""#);
        assert_eq!(serde_json::from_str::<RawPath>(&json).unwrap(), path);
        let odd = RawPath("a\0ff\0".into());
        assert_eq!(RawPath::try_from(String::from(odd.clone())), Ok(odd));
    }
}
