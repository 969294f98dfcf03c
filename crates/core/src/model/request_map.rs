//! A policy's `[[request]]` tables: what an HTTP request amounts to.
//!
//! A request is refused if it gives a needed field twice in any spelling, or its body cannot be
//! read. In the built-in tables, whatever is not known to only read counts as a change.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Capability, HttpRequest, NameList, PolicyFile, RequestPattern, Scope,
    tool_map::{Template, argument, holds},
};

/// Currencies whose smallest unit is not a hundredth, as card processors count them.
static NO_DECIMALS: NameList =
    NameList::new("BIF CLP DJF GNF JPY KMF KRW MGA PYG RWF VND VUV XAF XOF XPF");
static THREE_DECIMALS: NameList = NameList::new("BHD JOD KWD OMR TND");

static BUILT_IN: LazyLock<Vec<RequestMap>> = LazyLock::new(|| {
    let file = toml::from_str::<PolicyFile>(include_str!("request_maps.toml"));
    file.map(|file| file.requests).unwrap_or_default()
});

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RequestMap {
    #[serde(rename = "match")]
    pub patterns: Vec<RequestPattern>,
    #[serde(default)]
    except: Vec<RequestPattern>,
    /// If there are any, the table is only for a request that has one of these fields.
    #[serde(default)]
    has: Vec<String>,
    /// As for a tool.
    #[serde(default)]
    when: BTreeMap<String, String>,
    capability: Template,
    /// The amount is in the currency's smallest unit, such as cents.
    #[serde(default)]
    minor_units: bool,
}

impl RequestMap {
    /// Those for well-known services. They come after the operator's own.
    pub fn built_in() -> &'static [Self] {
        &BUILT_IN
    }

    pub fn is_for(&self, request: &HttpRequest) -> bool {
        self.patterns.iter().any(|pattern| pattern.may_cover(request))
            && !self.except.iter().any(|pattern| pattern.covers(request))
    }

    /// Those that it needs of the query and the body.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let names =
            self.when.keys().chain(&self.has).map(String::as_str).chain(self.capability.names());
        names.filter_map(|name| name.split('.').next()).filter(|name| *name != "path")
    }

    /// `None` if this table is not for the request. An error if it is, but the `fields` do not fit.
    pub fn apply(
        &self,
        request: &HttpRequest,
        fields: &Value,
    ) -> Option<Result<Capability, String>> {
        let is_there = |name: &String| fields.get(name.split('.').next().unwrap_or(name)).is_some();
        if !self.has.is_empty() && !self.has.iter().any(is_there) {
            return None;
        }
        let named = |name: &str| match name.split_once('.') {
            None if name == "path" => Some(request.segments().join("/")),
            Some(("path", number)) => {
                request.segments().get(number.parse::<usize>().ok()?.checked_sub(1)?).cloned()
            }
            _ => argument(fields, name),
        };
        if let Some(name) =
            self.when.keys().find(|name| self.is_for(request) && named(name).is_none())
        {
            return Some(Err(format!("the argument `{name}` is missing")));
        }
        let applies = self.is_for(request) && holds(&self.when, named);
        applies.then(|| self.capability.fill(named).and_then(|it| self.in_major_units(it)))
    }

    fn in_major_units(&self, capability: Capability) -> Result<Capability, String> {
        match capability.scope() {
            Scope::Budget { token, amount } if self.minor_units && !NO_DECIMALS.has(token) => {
                let parts = if THREE_DECIMALS.has(token) { 1000 } else { 100 };
                format!("pay({token}, {})", amount.divided_by(parts)).parse()
            }
            _ => Ok(capability),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mapped(request: &str, fields: Value) -> String {
        let request = request.parse().unwrap();
        let found = RequestMap::built_in().iter().find_map(|map| map.apply(&request, &fields));
        found.map(|it| it.map_or_else(|why| why, |it| it.to_string())).unwrap_or_default()
    }

    #[test]
    fn the_built_in_tables_say_what_a_request_does() {
        let price = |currency: &str| json!({"amount": "1999", "currency": currency});
        let none = || json!({});
        for (request, fields, expected) in [
            ("POST api.stripe.com:443/v1/payment_intents", price("usd"), "pay(USD, 19.99)"),
            ("POST api.stripe.com:443/v1/payouts", price("jpy"), "pay(JPY, 1999)"),
            ("POST api.stripe.com:443/v1/charges", price("kwd"), "pay(KWD, 1.999)"),
            ("POST api.stripe.com:443/v1/charges", none(), "the argument `currency` is missing"),
            ("POST api.stripe.com:443/v1/refunds", none(), "publish(stripe:refunds)"),
            ("GET api.stripe.com:443/v1/charges", none(), ""),
            ("POST api.github.com:443/repos/o/r/issues", none(), "publish(github.com/o/r)"),
            ("POST api.github.com:443/teams/1/discussions", none(), "publish(github.com:teams)"),
            ("POST api.github.com:443/graphql", none(), "the argument `query` is missing"),
            ("POST api.github.com:443/gists", none(), "publish(github.com:gists)"),
            ("POST api.github.com:443/graphql", json!({"query": "query { a }"}), ""),
            (
                "POST api.github.com:443/graphql",
                json!({"query": "mutation { a }"}),
                "publish(github.com:graphql)",
            ),
            (
                "GET slack.com:443/api/chat.postMessage",
                json!({"channel": "C1"}),
                "publish(slack:C1)",
            ),
            ("GET slack.com:443/api/conversations.list", none(), ""),
            ("PUT registry.npmjs.org:443/@a%2fb", none(), "publish(npm:@a/b)"),
            ("POST registry.npmjs.org:443/-/npm/v1/security/advisories/bulk", none(), ""),
            ("POST upload.pypi.org:443/legacy/", none(), "publish(pypi)"),
            ("PUT crates.io:443/api/v1/crates/new", none(), "publish(crates.io:new)"),
            ("DELETE crates.io:443/api/v1/crates/a/1.0.0/yank", none(), "publish(crates.io:a)"),
            ("PUT crates.io:443/api/v1/crates/a/1.0.0/unyank", none(), "publish(crates.io:a)"),
            ("PUT crates.io:443/api/v1/crates/a/owners", none(), "publish(crates.io:a)"),
            ("GET crates.io:443/api/v1/crates/a/owners", none(), ""),
            ("POST api.stripe.com:443/v1/payment_intents/pi_1", price("usd"), "pay(USD, 19.99)"),
            (
                "POST api.stripe.com:443/v1/payment_intents/pi_1",
                json!({"currency": "kwd"}),
                "the argument `amount` is missing",
            ),
            (
                "POST api.stripe.com:443/v1/payment_intents/pi_1/confirm",
                none(),
                "publish(stripe:payment_intents)",
            ),
            (
                "POST uploads.github.com:443/repositories/1/releases/2/assets",
                none(),
                "publish(github.com:repositories)",
            ),
            ("POST api.github.com:443/markdown", none(), ""),
            (
                "POST api.github.com:443/authorizations",
                none(),
                "publish(github.com:authorizations)",
            ),
            (
                "POST www.slack.com:443/api/canvases.create",
                none(),
                "publish(slack:canvases.create)",
            ),
            (
                "GET slack.com:443/api/conversations.invite;.list",
                none(),
                "publish(slack:conversations.invite)",
            ),
            ("POST slack.com:443/api/search.messages", none(), ""),
            ("GET files.slack.com:443/files-pri/a", none(), ""),
            (
                "POST registry.npmjs.org:443/-/package/a/access",
                none(),
                "publish(npm:-/package/a/access)",
            ),
            ("HEAD registry.npmjs.org:443/a", none(), ""),
            (
                "POST crates.io:443/api/v1/trusted_publishing/github_configs",
                none(),
                "publish(crates.io:api/v1/trusted_publishing/github_configs)",
            ),
            ("GET upload.pypi.org:443/_/oidc/audience", none(), ""),
            ("POST test.pypi.org:443/legacy/", none(), "publish(testpypi)"),
        ] {
            assert_eq!(mapped(request, fields), expected, "{request}");
        }
    }
}
