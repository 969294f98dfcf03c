//! Programs that print the secrets that they keep.

use crate::flow::{
    Flow,
    value::{
        TaintSource::{self, Settings, Token},
        Value,
    },
};

/// A program, the words that make it print, and what it then prints.
const PRINTERS: &[(&str, &str, TaintSource, &str)] = &[
    ("gh", "auth token", Token, "GH_TOKEN"),
    ("aws", "configure get aws_secret_access_key", Token, "AWS_SECRET_ACCESS_KEY"),
    ("aws", "configure export-credentials", Settings, "the login in ~/.aws/"),
    ("gcloud", "auth print-access-token", Token, "a token for googleapis"),
    ("az", "account get-access-token", Token, "a token for azure"),
    ("git", "credential fill", Settings, "git's stored password"),
    ("kubectl", "config view --raw", Settings, "a cluster's login"),
    ("kubectl", "get secrets", Settings, "a cluster's secrets"),
    ("vault", "kv get", Token, "a secret from vault"),
    ("op", "read", Token, "a secret from 1password"),
    ("pass", "show", Token, "a stored password"),
    ("bw", "list items", Settings, "a password manager's items"),
    ("secret-tool", "lookup", Token, "a stored password"),
    ("security", "find-generic-password", Token, "a stored password"),
];

pub fn run(flow: &mut Flow<'_>, name: &str, words: &[Value]) -> Option<Value> {
    let has = |wanted: &str| words.iter().any(|word| &*word.text == wanted);
    if name == "security" && (has("dump-keychain") || has("find-internet-password")) {
        return Some(flow.read(&Value::text("~/Library/Keychains")));
    }
    let (.., source, what) = PRINTERS
        .iter()
        .find(|(program, needed, ..)| *program == name && needed.split(' ').all(has))?;
    Some(flow.mark(*source, what).into())
}
