//! SHA-256 values.

use std::{
    fmt,
    io::{self, Read},
    str::FromStr,
};

use sha2::{Digest as _, Sha256};

/// The SHA-256 of some bytes, written as 64 hex digits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hash(pub [u8; 32]);

impl Hash {
    pub const ZERO: Self = Self([0; 32]);

    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Streams `reader` to its end; returns its hash and its length.
    pub fn of_reader(mut reader: impl Read) -> io::Result<(Self, u64)> {
        /// Some processors copy from the kernel at half speed into a buffer that starts just past
        /// a page boundary, which is where the allocator puts a large one.
        #[repr(align(4096))]
        struct Pages([u8; 128 << 10]);

        // Most files are tiny, so the large buffer is only for those that have filled it once over.
        let (mut small, mut large) = ([0; 16 << 10], None);
        let (mut hasher, mut length) = (Sha256::new(), 0);
        loop {
            let buffer: &mut [u8] = if length < size_of::<Pages>() as u64 {
                &mut small
            } else {
                &mut large.get_or_insert_with(|| Box::new(Pages([0; 128 << 10]))).0
            };
            let n = match reader.read(buffer) {
                Ok(0) => return Ok((Self(hasher.finalize().into()), length)),
                Ok(n) => n,
                Err(e) if e.kind() == io::ErrorKind::Interrupted => continue,
                Err(e) => return Err(e),
            };
            hasher.update(buffer.get(..n).unwrap_or_default());
            length += n as u64;
        }
    }

    pub fn hex(&self) -> [u8; 64] {
        let mut hex = [0; 64];
        // The two lengths agree, which is all that this call checks.
        let _ = hex::encode_to_slice(self.0, &mut hex);
        hex
    }
}

impl FromStr for Hash {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes)
            .map_err(|_| format!("`{text}` is not a SHA-256 value: it takes 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

impl fmt::Display for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(str::from_utf8(&self.hex()).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// The digest of a whole skill folder, written `sha256:HEX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub Hash);

impl Digest {
    /// Enough for a person to tell two versions apart.
    pub fn short(&self) -> String {
        format!("sha256:{:.12}", self.0)
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let hex = text.strip_prefix("sha256:");
        hex.ok_or_else(|| format!("`{text}` is not a digest: it must start with sha256:"))?
            .parse()
            .map(Self)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

super::serde_as_text!(Hash);
super::serde_as_text!(Digest);
