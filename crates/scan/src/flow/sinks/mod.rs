//! Where data ends up, and what is found when it gets there.

mod execution;
mod files;
mod network;
