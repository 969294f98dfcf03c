//! The scanner and the review, through the binary. Every example is inert and is never run.

#![cfg(test)]

mod examples;
mod reports;
mod review;
#[path = "../support/mod.rs"]
mod support;

use serde_json::Value;

/// The skills in `scan --format json`.
fn scan(w: &support::World, path: &str) -> Vec<Value> {
    let run = w.run(&["scan", path, "--format", "json"]);
    let report: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run:?}"));
    let skills = report["skills"].as_array().unwrap().clone();
    assert_eq!(run.status, i32::from(skills.iter().any(|skill| skill["verdict"] == "deny")));
    skills
}
