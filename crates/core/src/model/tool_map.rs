//! A policy's `[[tool]]` tables: what a tool's call amounts to, given its arguments.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Capability, Kind, NamePattern};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolMap {
    name: String,
    /// Patterns that these arguments must match, in any case of letters.
    #[serde(default)]
    when: BTreeMap<String, String>,
    capability: Template,
}

/// A capability with `{argument}` in places.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Template(String);

impl TryFrom<String> for Template {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let template = Self(text);
        match template.fill(|_| Some("1".to_owned()))?.kind() {
            Kind::Publish | Kind::Pay | Kind::MutateSchema => Ok(template),
            other => Err(format!(
                "a tool or a request can be mapped to publish, pay or mutate.schema, not {other}"
            )),
        }
    }
}

impl Template {
    /// The arguments that it has a place for.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split('{').skip(1).filter_map(|part| part.split('}').next())
    }

    pub fn fill(&self, argument: impl Fn(&str) -> Option<String>) -> Result<Capability, String> {
        let mut parts = self.0.split('{');
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let (name, rest) =
                part.split_once('}').ok_or_else(|| format!("`{}` lacks a }}", self.0))?;
            text += &argument(name).ok_or_else(|| format!("the argument `{name}` is missing"))?;
            text += rest;
        }
        text.parse()
    }
}

impl ToolMap {
    /// `None` if this table is not for the call. An error if it is, but the arguments do not fit.
    pub fn apply(&self, tool: &str, arguments: &Value) -> Option<Result<Capability, String>> {
        let named = |name: &str| argument(arguments, name);
        (NamePattern(self.name.clone()).matches(tool) && holds(&self.when, named))
            .then(|| self.capability.fill(named))
    }
}

/// Dots in the `name` lead into objects.
pub(super) fn argument(arguments: &Value, name: &str) -> Option<String> {
    match name.split('.').try_fold(arguments, |value, key| value.get(key))? {
        Value::String(text) => Some(text.clone()),
        value @ (Value::Number(_) | Value::Bool(_)) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn holds(
    when: &BTreeMap<String, String>,
    argument: impl Fn(&str) -> Option<String>,
) -> bool {
    when.iter().all(|(name, pattern)| {
        let pattern = NamePattern(pattern.to_lowercase());
        let spaced = |value: String| Vec::from_iter(value.split_whitespace()).join(" ");
        argument(name).is_some_and(|value| pattern.matches(&spaced(value).to_lowercase()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply(table: &str, arguments: &Value) -> Option<Result<String, String>> {
        let map: ToolMap = toml::from_str(&format!("name = 'mcp__s__*'\n{table}")).unwrap();
        assert!(map.apply("mcp__other__t", arguments).is_none());
        Some(map.apply("mcp__s__t", arguments)?.map(|capability| capability.to_string()))
    }

    #[test]
    fn arguments_fill_the_target() {
        let pay = "capability = 'pay({price.unit}, {price.amount})'";
        let price = |amount| json!({"price": {"unit": "usd", "amount": amount}});
        assert_eq!(apply(pay, &price(json!(12.5))), Some(Ok("pay(USD, 12.5)".into())));
        for amount in [json!(-1), json!("1e3"), json!([1]), json!(null)] {
            assert!(apply(pay, &price(amount)).unwrap().is_err());
        }
    }

    #[test]
    fn a_condition_ignores_case() {
        let table = "when = { sql = '*ALTER *' }\ncapability = 'mutate.schema(app)'";
        assert!(apply(table, &json!({"sql": "select 1;\nalter table t"})).is_some());
        assert!(apply(table, &json!({"sql": "select 1"})).is_none());
    }

    #[test]
    fn a_bad_template_is_refused_when_the_policy_is_read() {
        for template in ["fs.read({path})", "publish({channel)", "pay({amount})"] {
            assert!(Template::try_from(template.to_owned()).is_err(), "{template}");
        }
    }
}
