//! The scanner and the review, through the binary. Every example is inert and is never run.

#![cfg(test)]

mod review;
#[path = "../support/mod.rs"]
mod support;
