//! The Guardian: the real binary, on SQLite and on a real PostgreSQL.

#![cfg(test)]

/// Makes two tests of each function: one on each database.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(crate::fleet::Fleet::sqlite()) })*
        }
        mod postgres {
            $(#[test] fn $test() { super::$test(crate::fleet::Fleet::postgres()) })*
        }
    };
}

mod agent;
mod bad_input;
mod calls;
mod client;
mod cluster;
mod exports;
mod fleet;
mod formats;
mod front_ends;
mod operators;
mod protocol;
mod replicas;
mod skills;
#[path = "../support/mod.rs"]
mod support;
mod transports;
mod webhook;
