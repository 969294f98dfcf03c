//! The fields of a request's query and body, for the tables that say what it amounts to.

use hyper::{
    header::{CONTENT_ENCODING, CONTENT_TYPE},
    http::request::Parts,
};
use serde_json::{Map, Value};
use skillrein_core::base::json;
use url::form_urlencoded;

/// Refuses whatever a server might read otherwise.
pub fn of(head: &Parts, body: &[u8]) -> Result<Value, String> {
    let mut types = head.headers.get_all(CONTENT_TYPE).iter();
    let kind = types.next().and_then(|kind| kind.to_str().ok()).unwrap_or_default().to_lowercase();
    let kind = kind.split(';').next().unwrap_or_default().trim();
    let query = head.uri.query().unwrap_or_default().as_bytes();
    // Some servers take JSON whatever the type is, as curl sends it by default.
    let (mut fields, form) = match kind {
        _ if types.next().is_some() || head.headers.contains_key(CONTENT_ENCODING) => {
            return Err("its body is compressed, or has two types".into());
        }
        _ if body.is_empty() => (Map::new(), body),
        _ if kind.ends_with("json") || body.trim_ascii_start().starts_with(b"{") => {
            (json::object(body).map_err(|why| format!("its body cannot be read: {why}"))?, &[][..])
        }
        "application/x-www-form-urlencoded" => (Map::new(), body),
        _ => return Err("its body is neither JSON nor a form".into()),
    };
    for pairs in [query, form] {
        for (name, value) in form_urlencoded::parse(pairs) {
            let is_list = name.ends_with("[]");
            if fields.insert(name.trim().to_owned(), value.into()).is_some() && !is_list {
                return Err(format!("it gives `{name:.50}` twice"));
            }
        }
    }
    Ok(fields.into())
}
