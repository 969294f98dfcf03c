//! Which ports have a server.

use std::{collections::BTreeSet, fs};

/// The TCP ports that have a listener in the network of `process`: a pid, or `self`.
pub fn listening(process: &str) -> BTreeSet<u16> {
    const LISTEN: &str = "0A";
    let tables = ["tcp", "tcp6"].map(|table| {
        fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default()
    });
    let port = |line: &str| {
        let mut fields = line.split_whitespace();
        let (local, state) = (fields.nth(1)?, fields.nth(1)?);
        u16::from_str_radix(local.rsplit(':').next()?, 16).ok().filter(|_| state == LISTEN)
    };
    tables.iter().flat_map(|table| table.lines().filter_map(port)).collect()
}

/// How many TCP sockets that network has, for IPv4 and IPv6. This takes microseconds, where
/// `listening` walks the whole machine's table of connections.
pub fn sockets_in_use(process: &str) -> [Option<u32>; 2] {
    ["sockstat", "sockstat6"].map(|file| {
        let text = fs::read_to_string(format!("/proc/{process}/net/{file}")).ok()?;
        text.lines().find(|line| line.starts_with("TCP"))?.split(' ').nth(2)?.parse().ok()
    })
}
