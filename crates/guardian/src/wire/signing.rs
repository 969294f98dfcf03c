//! Shared secrets, and the HMAC over an envelope.

use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt, path::Path};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT},
};
use ring::{hkdf, hmac};
use skillrein_core::base::{Context, Error, Result};

pub const ALGORITHM: &str = "HMAC-SHA256";
const MIN_SECRET: usize = 32;
const MAX_FILE: u64 = 64 << 10;

/// Has no `Debug` and no accessor: it can only derive session keys.
#[derive(Clone)]
pub struct Secret(hkdf::Prk);

impl Secret {
    pub fn new(bytes: &[u8]) -> Self {
        Self(hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(bytes))
    }

    /// The secrets that a file stands for. The standard's Python client signs with its bytes, and
    /// its Go Guardian with what they decode to as base64, so the manual promises both.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        const HELP: &str = "`skillrein fleet key FILE` makes one";
        let mut bytes = Vec::new();
        // As in `files::read_text`, a FIFO that nobody writes to must not hang us.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.and_then(|file| {
            rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
            file.take(MAX_FILE + 1).read_to_end(&mut bytes)
        })
        .at("read the secret", path)
        .map_err(|error| error.blame_input().help(HELP))?;
        let secrets = secrets_in(&bytes);
        if secrets.is_empty() || bytes.len() as u64 > MAX_FILE {
            let message = format!("{} is not a secret of 32 bytes to 64 KiB", path.display());
            return Err(Error::input(message).help(HELP));
        }
        Ok(secrets.iter().map(|secret| Self::new(secret)).collect())
    }

    /// `session_id` exactly as the envelope spells it.
    pub fn session_key(&self, session_id: &str) -> Option<SessionKey> {
        let info = [session_id.as_bytes()];
        Some(SessionKey(self.0.expand(&info, hmac::HMAC_SHA256).ok()?.into()))
    }
}

fn secrets_in(file: &[u8]) -> Vec<Vec<u8>> {
    let mut secrets = vec![file.trim_ascii_end().to_vec()];
    let mut base64 = file.to_vec();
    base64.retain(|byte| !byte.is_ascii_whitespace());
    secrets.extend(STANDARD_PAD_INDIFFERENT.decode(base64));
    secrets.retain(|secret| secret.len() >= MIN_SECRET);
    secrets
}

#[derive(Clone)]
pub struct SessionKey(hmac::Key);

impl SessionKey {
    pub fn value(&self, canonical: &[u8]) -> String {
        STANDARD.encode(hmac::sign(&self.0, canonical))
    }

    /// In constant time.
    pub fn verifies(&self, canonical: &[u8], value: &str) -> bool {
        STANDARD.decode(value).is_ok_and(|tag| hmac::verify(&self.0, canonical, &tag).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_its_files_bytes_or_what_they_decode_to() {
        let secret = [0xfb; 61];
        let text = STANDARD.encode(secret);
        let wrapped = format!("{}\n{}", &text[..64], &text[64..]);
        for text in [&text, &wrapped, text.trim_end_matches('=')] {
            assert_eq!(secrets_in(format!("{text}\r\n").as_bytes()), [text.as_bytes(), &secret]);
        }
        assert_eq!(secrets_in(&secret), [secret]);
    }

    #[test]
    fn a_short_secret_is_no_secret() {
        for file in ["", "hunter2", &format!("{}\n", "a".repeat(31)), &" ".repeat(40)] {
            assert!(secrets_in(file.as_bytes()).is_empty(), "{file}");
        }
    }
}
