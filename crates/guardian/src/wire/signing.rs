//! Shared secrets, and the HMAC over an envelope.

use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt, path::Path};

use base64::{
    Engine as _,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use ring::{hkdf, hmac};
use skillrein_core::base::{Context, Error, Result, files};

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

    /// Every secret that a file may stand for, the likeliest first. Some clients take its bytes as
    /// they are and others decode them from base64, and the file does not say which.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let mut bytes = Vec::new();
        // As in `files::read_text`, a FIFO that nobody writes to must not hang us.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        file.and_then(|file| {
            rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
            file.take(MAX_FILE + 1).read_to_end(&mut bytes)
        })
        .at("read the secret", path)
        .map_err(|e| e.blame_input().help("`skillrein fleet key FILE` makes one"))?;
        let readings = readings(&bytes);
        if readings.is_empty() || bytes.len() as u64 > MAX_FILE {
            return Err(Error::input(format!(
                "{} is not a secret of 32 bytes to 64 KiB",
                path.display()
            ))
            .help("`skillrein fleet key FILE` makes one"));
        }
        Ok(readings.iter().map(|reading| Self::new(reading)).collect())
    }

    /// `session_id` exactly as the envelope spells it.
    pub fn session_key(&self, session_id: &str) -> Option<SessionKey> {
        let info = [session_id.as_bytes()];
        Some(SessionKey(self.0.expand(&info, hmac::HMAC_SHA256).ok()?.into()))
    }
}

fn readings(file: &[u8]) -> Vec<Vec<u8>> {
    let end = file.iter().rposition(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'));
    let trimmed = file.get(..end.map_or(0, |end| end + 1)).unwrap_or_default();
    let mut found = match files::decode(file) {
        Ok(text) => {
            let packed = String::from_iter(text.split_whitespace());
            let standard = packed.trim_end_matches('=').replace('-', "+").replace('_', "/");
            // The bytes of a short text in UTF-16 are no longer a secret than the text is.
            let raw = (text.trim_end().len() >= MIN_SECRET).then(|| trimmed.to_vec());
            let decoded = STANDARD_NO_PAD.decode(standard).ok();
            Vec::from_iter([text.trim_end().into()].into_iter().chain(raw).chain(decoded))
        }
        // Random bytes may end in what looks like white space.
        Err(_) => vec![trimmed.to_vec(), file.to_vec()],
    };
    let is_binary = files::decode(file).is_err() && file.len() >= MIN_SECRET;
    found
        .retain(|secret| secret.len() >= MIN_SECRET || is_binary && secret.len() >= MIN_SECRET - 2);
    found.dedup();
    found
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
    fn a_secret_file_is_read_both_ways_however_it_was_saved() {
        let secret = [0xfb; 60];
        let text = STANDARD.encode(secret);
        let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes);
        let utf16 = Vec::from_iter([0xff, 0xfe].into_iter().chain(utf16));
        for file in [format!("{text}\r\n").into(), format!("\u{feff}{text}").into(), utf16] {
            let found = readings(&file);
            assert_eq!(found[0], text.as_bytes());
            assert!(found.contains(&secret.to_vec()));
        }
        let wrapped = format!("{}\n{}\n", &text[..64], &text[64..]);
        assert!(readings(wrapped.as_bytes()).contains(&secret.to_vec()));
        let binary = [&[0xfb; 31][..], b"\n"].concat();
        assert_eq!(readings(&binary), [&binary[..31], &binary[..]]);
    }

    #[test]
    fn a_short_secret_is_no_secret() {
        for file in ["", "hunter2", &format!("{}\n", "a".repeat(31)), &" ".repeat(40)] {
            assert!(readings(file.as_bytes()).is_empty(), "{file}");
        }
    }
}
