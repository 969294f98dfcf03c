//! The brokers that talk to someone.

mod inbox;
mod offer;
mod overlay;
mod person;
mod prompt;
mod tty;

pub use inbox::{Card, Change, Choice, Inbox, Reply};
pub use overlay::Overlay;
pub use person::{Dialog, Person, Screen};
pub use prompt::diff_lines;
pub use tty::Terminal;
