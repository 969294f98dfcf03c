//! The brokers that talk to someone.

mod prompt;
mod terminal;
mod tty;

pub use prompt::diff_lines;
pub use terminal::Terminal;
