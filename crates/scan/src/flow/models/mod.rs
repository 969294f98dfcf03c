//! What code from outside the skill does with its arguments. A model says so by calling a sink.

pub mod callbacks;
mod interpreters;
pub mod library;
pub mod methods;
mod options;
pub mod programs;
mod stores;
mod system;
pub mod text;
mod transfers;
