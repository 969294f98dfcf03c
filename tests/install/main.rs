//! Finding skills and installing them, through the binary and with real git repositories.

#![cfg(test)]

mod cache;
mod commands;
mod fixtures;
mod frontmatter;
mod import;
mod inventory;
mod layouts;
mod lfs;
mod lock;
mod origin;
mod sigstore;
mod sources;
#[path = "../support/mod.rs"]
mod support;
mod transports;
mod update;
