//! The one HTML document. It is the console when it is served, and a report when it holds its data.

use std::sync::LazyLock;

use axum::routing::{MethodRouter, any};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use serde::Serialize;
use skillrein_core::{
    base::{Context, Result, text},
    model::Hash,
};

use super::web;

const STYLE: &str = concat!(
    include_str!("web/base.css"),
    include_str!("web/parts.css"),
    include_str!("web/pages.css"),
);

/// What a report needs. It has no code that could reach a server.
const SHARED: [&str; 5] = [
    include_str!("web/dom.js"),
    include_str!("web/words.js"),
    include_str!("web/tree.js"),
    include_str!("web/timeline.js"),
    include_str!("web/session.js"),
];
const REPORT: [&str; 1] = [include_str!("web/report.js")];
const CONSOLE: [&str; 10] = [
    include_str!("web/api.js"),
    include_str!("web/keys.js"),
    include_str!("web/answers.js"),
    include_str!("web/request.js"),
    include_str!("web/inbox.js"),
    include_str!("web/review.js"),
    include_str!("web/skill.js"),
    include_str!("web/skills.js"),
    include_str!("web/sessions.js"),
    include_str!("web/main.js"),
];

const ICON: &str = "data:image/svg+xml,%3Csvg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'\
    %3E%3Ccircle cx='8' cy='8' r='5.5' fill='none' stroke='%234f63d8' stroke-width='4'/%3E%3C/svg%3E";

/// Joins ES modules into one, so that building needs no Node. Their top-level names must differ.
fn bundle(own: &[&str]) -> String {
    let (mut script, mut is_import) = (String::new(), false);
    for line in SHARED.iter().chain(own).flat_map(|module| module.lines()) {
        is_import |= line.starts_with("import ");
        if !is_import {
            script.extend([line.strip_prefix("export ").unwrap_or(line), "\n"]);
        }
        is_import &= !line.ends_with(';');
    }
    script
}

/// Only our own script and style apply, and no script can turn text into markup.
fn policy(script: &str, connect: &str) -> String {
    let [script, style] = [script, STYLE].map(|source| STANDARD.encode(Hash::of(source).0));
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; \
         connect-src {connect}; img-src data:; base-uri 'none'; form-action 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'"
    )
}

fn document(policy: &str, title: &str, body: &str, script: &str) -> String {
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"{policy}\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <title>{title}</title>\n<link rel=\"icon\" href=\"{ICON}\">\n<style>{STYLE}</style>\n\
         <body>\n{body}\n<script type=\"module\">{script}</script>\n</html>\n"
    )
}

/// It holds no data and no secret.
pub fn route<S: Clone + Send + Sync + 'static>() -> MethodRouter<S> {
    static PAGE: LazyLock<(String, String)> = LazyLock::new(|| {
        let script = bundle(&CONSOLE);
        let policy = policy(&script, "'self'");
        let body = "<noscript>The console needs JavaScript. In a terminal, `skillrein pending` \
                    shows the same requests.</noscript>";
        (document(&policy, "skillrein", body, &script), format!("{policy}; frame-ancestors 'none'"))
    });
    any(async || web::not_found()).get(async || web::html(PAGE.0.as_str(), Some(&PAGE.1)))
}

/// `plain_summary` is for a reader whose viewer runs no script.
pub fn report(data: &impl Serialize, plain_summary: &[String]) -> Result<String> {
    let data = serde_json::to_string(data).doing("encode the report")?.replace('<', "\\u003c");
    let as_text = |line: &String| text::escape(line).replace('&', "&amp;").replace('<', "&lt;");
    let plain_summary = Vec::from_iter(plain_summary.iter().map(as_text)).join("\n");
    let body = format!(
        "<noscript><pre>{plain_summary}</pre></noscript>\n\
         <script type=\"application/json\" id=\"report\">{data}</script>"
    );
    let script = bundle(&REPORT);
    Ok(document(&policy(&script, "'none'"), "skillrein report", &body, &script))
}
