//! What is mounted on the host. An ordinary user cannot overlay a folder with a mount beneath it.

use std::{
    ffi::OsString,
    fs,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

#[derive(Clone)]
pub struct HostMounts(Vec<PathBuf>);

impl HostMounts {
    pub fn read() -> Self {
        let table = fs::read("/proc/self/mountinfo").unwrap_or_default();
        let points =
            table.split(|b| *b == b'\n').filter_map(|line| line.split(|b| *b == b' ').nth(4));
        Self(points.map(unescape).collect())
    }

    pub fn has(&self, path: &Path) -> bool {
        self.0.iter().any(|point| point == path)
    }

    pub fn beneath(&self, folder: &Path) -> Option<&Path> {
        self.0
            .iter()
            .map(PathBuf::as_path)
            .find(|point| *point != folder && point.starts_with(folder))
    }
}

/// The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.push(digits.iter().fold(0, |byte, digit| byte << 3 | digit & 7));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}
