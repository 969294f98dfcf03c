//! What every other module needs: errors, safe output, careful file access and our own folders.

pub mod error;
pub mod files;
pub mod format;
pub mod home;
pub mod json;
pub mod nofollow;
pub mod ports;
pub mod progress;
pub mod sparse;
pub mod stamp;
pub mod sync;
pub mod text;
pub mod walk;

pub use error::{Context, Error, Result};
