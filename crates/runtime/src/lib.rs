//! The supervisor, and the brokers that it asks.

#![forbid(unsafe_code)]

pub mod broker;
pub mod session;
pub mod tls;
