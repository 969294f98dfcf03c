//! Finding a `_method` in a body. Frameworks take that in place of a POST's own method.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, BufRead, BufReader, Read},
};

use hyper::{
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    http::request::Parts,
};
use serde::de::IgnoredAny;
use url::form_urlencoded;

use super::fields;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reading {
    Form,
    Multipart,
    Json,
}

/// The ways in which a framework may look for fields in this request's body.
pub fn readings(head: &Parts) -> BTreeSet<Reading> {
    let kinds = head.headers.get_all(CONTENT_TYPE).iter();
    let kinds = String::from_iter(kinds.map(|it| String::from_utf8_lossy(it.as_bytes())));
    let has = |part: &str| kinds.to_lowercase().contains(part);
    // These are streams, which need not end before the answer begins.
    let is_stream =
        kinds.starts_with("application/grpc") || kinds.starts_with("application/connect");
    let all = [
        (Reading::Form, kinds.trim().is_empty() || fields::has_form(head)),
        (Reading::Multipart, has("multipart/")),
        (Reading::Json, (has("/json") || has("+json")) && !is_stream),
    ];
    all.into_iter().filter_map(|(reading, applies)| applies.then_some(reading)).collect()
}

/// PHP reads a dot in a name as an underscore, and drops the spaces before it.
pub fn is_name(name: &str) -> bool {
    let name = name.trim_start_matches(' ');
    ["_method", ".method"].iter().any(|it| name.eq_ignore_ascii_case(it))
}

pub fn is_in(body: impl Read, reading: Reading, head: &Parts) -> io::Result<bool> {
    let body = BufReader::new(body);
    match reading {
        Reading::Form if head.headers.contains_key(CONTENT_ENCODING) => {
            Err(io::Error::other("its body is compressed"))
        }
        Reading::Form => any(body.split(b'&'), |pair| {
            let mut pairs = pair.split(|byte| *byte == b';').flat_map(form_urlencoded::parse);
            pairs.any(|(name, _)| is_name(&name))
        }),
        Reading::Multipart => {
            let mut is_header = false;
            any(body.split(b'\n'), |line| {
                let starts = line.get(..8).is_some_and(|it| it.eq_ignore_ascii_case(b"content-"));
                is_header =
                    starts || is_header && line.first().is_some_and(|it| b" \t".contains(it));
                let text = || String::from_utf8_lossy(line).replace('\\', "");
                is_header && text().split(['=', ':', ';', '"', '\'', '\r']).any(is_name)
            })
        }
        Reading::Json => {
            let members: Result<BTreeMap<String, IgnoredAny>, _> = serde_json::from_reader(body);
            Ok(members.is_ok_and(|members| members.keys().any(|name| is_name(name))))
        }
    }
}

fn any(
    mut parts: impl Iterator<Item = io::Result<Vec<u8>>>,
    mut is_it: impl FnMut(&[u8]) -> bool,
) -> io::Result<bool> {
    parts.find(|part| part.as_ref().map_or(true, |it| is_it(it))).transpose().map(|it| it.is_some())
}
