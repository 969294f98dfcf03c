//! How long to wait before an HTTP request is tried again.

use std::time::Duration;

use jiff::{Timestamp, fmt::rfc2822};
use ureq::http::HeaderMap;

/// It doubles with each of the `retries` so far, less up to a quarter, so that clients spread out.
pub fn backoff(first: Duration, retries: u32) -> Duration {
    let jitter = 1.0 - f64::from(getrandom::u32().unwrap_or(0) % 250) / 1000.0;
    (first * (1 << retries)).mul_f64(jitter)
}

/// What `Retry-After` asks for, in seconds or as a date.
pub fn asked(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?;
    let until_date = || {
        let time = rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        Some(time.duration_since(Timestamp::now()).as_secs_f64())
    };
    Duration::try_from_secs_f64(text.parse().ok().or_else(until_date)?).ok()
}
