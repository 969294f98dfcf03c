//! The fuzz target for what is read from a request that is seen: its path, its fields and its method.

use hyper::{Request, header::CONTENT_TYPE};
use serde_json::Value;
use url::form_urlencoded;

use super::{fields, head, method_field};
use crate::fuzzing;

/// An input is a target, a content type and a body, on lines of their own.
/// No gated path has a dot segment, and the gated fields are those that a plain reader finds.
#[test]
fn request() {
    let seeds = [
        "/v1/charges?a=1\napplication/x-www-form-urlencoded\namount=20&currency=usd&_method=PUT",
        "/a/%62/c.d\napplication/json\n{\"amount\": 20, \"to\": {\"amount\": 1}, \"_method\": \"PUT\"}",
        "/a?amount=3\nmultipart/form-data\n--b\r\nContent-Disposition: form-data; name=\"x\"\r\n\r\n",
    ];
    fuzzing::run(20_000, &seeds, |input| {
        let [target, kind, body] = Vec::from_iter(input.splitn(3, |byte| *byte == b'\n'))[..]
        else {
            return false;
        };
        let built = Request::post(target).header("host", "a.test").header(CONTENT_TYPE, kind);
        let Ok((mut head, ())) = built.body(()).map(Request::into_parts) else { return false };
        let Ok(request) = head::check(&mut head, &"a.test:443".parse().unwrap(), true) else {
            return false;
        };
        assert!(request.segments().iter().all(|name| name != "." && name != ".."));

        // What a server with the plainest readers would find.
        let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let query = head.uri.query().unwrap_or_default().as_bytes();
        let in_form = |form, wanted: &str| {
            let pairs = form_urlencoded::parse(form).filter(|(name, _)| name == wanted);
            Vec::from_iter(pairs.map(|(_, value)| Value::from(value)))
        };
        if let Ok(fields) = fields::of(&head, body, ["amount"].into_iter()) {
            let mut amounts = [in_form(query, "amount"), in_form(body, "amount")].concat();
            amounts.extend(json.get("amount").cloned());
            assert!(amounts.iter().all(|amount| fields["amount"] == *amount));
        }
        for reading in method_field::readings(&head) {
            let is_there = match reading {
                method_field::Reading::Form => !in_form(body, "_method").is_empty(),
                method_field::Reading::Json => json.get("_method").is_some(),
                method_field::Reading::Multipart => false,
            };
            assert!(method_field::is_in(body, reading, &head).unwrap() || !is_there);
        }
        true
    });
}
