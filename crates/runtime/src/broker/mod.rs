//! The brokers that talk to someone.

mod card;
mod inbox;
mod offer;
mod overlay;
mod person;
mod prompt;
mod tty;
mod webhook;

pub use card::{Card, Change, Choice, Ending, Gist, Outcome, Reply};
pub use inbox::{Inbox, Watch};
pub use overlay::Overlay;
pub use person::{Dialog, Person, Screen};
pub use prompt::diff_lines;
pub use tty::Terminal;
pub use webhook::{Webhook, service_url};
