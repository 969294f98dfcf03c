//! Digests, approvals, signatures and the trust root, through the binary.

#![cfg(test)]

mod approvals;
mod digest;
mod formats;
mod publishers;
#[path = "../support/mod.rs"]
mod support;
