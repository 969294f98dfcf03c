//! One error type: a cause, and the way out.

use std::{fmt, io, path::Path};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose fault an error is, which decides the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fault {
    /// An argument, or a file that the person wrote.
    Input,
    /// A check ran and said no.
    Check,
    /// The machine, or skillrein itself.
    Runtime,
}

/// Each string is one line and may hold untrusted text; the printer escapes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub fault: Fault,
    pub message: String,
    pub details: Vec<String>,
    pub help: Option<String>,
    /// A newer release wrote what could not be read. That is no damage, so no advice on mending applies.
    pub is_newer: bool,
}

impl Error {
    /// The message, and then a line for each detail.
    pub fn with_details(&self) -> String {
        [std::slice::from_ref(&self.message), &self.details].concat().join("\n")
    }

    fn new(fault: Fault, message: impl fmt::Display) -> Self {
        let (message, details) = (message.to_string(), Vec::new());
        Self { fault, message, details, help: None, is_newer: false }
    }

    pub fn input(message: impl fmt::Display) -> Self {
        Self::new(Fault::Input, message)
    }

    pub fn check(message: impl fmt::Display) -> Self {
        Self::new(Fault::Check, message)
    }

    pub fn runtime(message: impl fmt::Display) -> Self {
        Self::new(Fault::Runtime, message)
    }

    #[must_use]
    pub fn help(mut self, help: impl fmt::Display) -> Self {
        self.help = (!self.is_newer).then(|| help.to_string());
        self
    }

    #[must_use]
    pub fn details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    /// Marks a failure to read something that the person named as bad input.
    #[must_use]
    pub fn blame_input(mut self) -> Self {
        self.fault = Fault::Input;
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}

impl std::error::Error for Error {}

/// Says what was being attempted when a system call failed.
pub trait Context<T>: Sized {
    /// "cannot ACTION: CAUSE".
    fn doing(self, action: impl fmt::Display) -> Result<T>;

    /// "cannot VERB PATH: CAUSE".
    fn at(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.doing(format_args!("{verb} {}", path.as_ref().display()))
    }
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn doing(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| {
            let cause = cause.into();
            let error = Error::runtime(format_args!("cannot {action}: {cause}"));
            match cause.kind() {
                io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                    error.help("free some disk space and try again")
                }
                _ => error,
            }
        })
    }
}
