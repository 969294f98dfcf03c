//! The brokers that talk to someone.

mod choices;
mod inbox;
mod overlay;
mod person;
mod question;
mod terminal;
mod webhook;

pub use choices::Choice;
pub use inbox::{Ending, Inbox, Outcome, Reply, Watch};
pub use overlay::Overlay;
pub(crate) use person::Person;
pub use person::{Dialog, Screen};
pub use question::{Change, PendingQuestion, Prompt, as_shown};
pub use terminal::{Terminal, await_quiet};
pub use webhook::{Webhook, service_url};
