//! Keeping secrets out of the log. Paths are left as they are, since the check replays them.

use std::{borrow::Cow, path::Path};

use super::Event;
use crate::model::secrets::redact;

impl Event {
    /// A request's `Cause` is redacted earlier, before it is cut short.
    pub(super) fn redact(&mut self) {
        let text = match self {
            Self::SessionStart(start) => {
                // As one text, so that `--token` tells on the word after it.
                let words = Vec::from_iter(start.command.iter().map(|it| it.to_string_lossy()));
                if let Cow::Owned(line) = redact(&words.join("\0")) {
                    start.command = line.split('\0').map(|word| Path::new(word).into()).collect();
                }
                None
            }
            Self::ReversibleRequest(it) | Self::IrreversibleRequest(it) => it.target.as_mut(),
            Self::ReversibleDecision(it) | Self::IrreversibleDecision(it) => Some(&mut it.reason),
            Self::ReversibleError(it) | Self::IrreversibleError(it) => Some(&mut it.message),
            Self::HarnessRefused { message } => Some(message),
            Self::LabelRaised { source, .. } => Some(source),
            Self::EnsembleVerdict { failure, .. } => failure.as_mut(),
            _ => None,
        };
        if let Some(text) = text
            && let Cow::Owned(redacted) = redact(text)
        {
            *text = redacted;
        }
    }
}
