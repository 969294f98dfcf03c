//! skillrein's values, skills' contents, trust, ledger, admission, log and gate. It runs no program
//! and opens no socket.

#![forbid(unsafe_code)]

// Each module uses only those listed above it.

pub mod base;

pub mod model;

pub mod skill;

pub mod trust;

pub mod ledger;

pub mod lock;

pub mod policy;

pub mod admission;

pub mod admitted;

pub mod audit;

pub mod approval;

pub mod gate;

#[cfg(test)]
#[path = "../../../fuzz/mutations.rs"]
mod fuzzing;
