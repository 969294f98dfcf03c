//! What a session's earlier steps mean for its later ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use serde::{Deserialize, Serialize};
use skillrein_core::model::{Amount, Hash, Label};

use crate::wire::{Name, digest::AnyDigest, hooks};

#[derive(Debug, Serialize, Deserialize)]
pub struct State {
    /// Of the ClientHello.
    pub hello: Hash,
    pub methods: BTreeSet<Name>,
    pub intent: Option<Hash>,
    /// The client has said where it works, which it can do once.
    pub is_placed: bool,
    pub has_ended: bool,
    #[serde(rename = "footing")]
    pub table_inputs: TableInputs,
}

impl State {
    pub fn has_negotiated(&self, method: &Name) -> bool {
        let is_every_mcp = |hook: &Name| hooks::mcp_method(hook) == Some("*");
        self.methods.contains(method)
            || hooks::mcp_method(method).is_some() && self.methods.iter().any(is_every_mcp)
    }
}

/// All that the decision table depends on. A subagent starts with its parent's.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TableInputs {
    pub workspace: Option<PathBuf>,
    pub home: Option<PathBuf>,
    /// Every skill that was ever loaded, since unloading does not take it out of the model's mind.
    pub skills: Vec<Held>,
    /// An unverified skill was registered, so its description has reached the model.
    pub is_wary: bool,
    /// By currency.
    pub spent: BTreeMap<String, Amount>,
    /// The join of the labels of all that it was allowed to read, once that is above the lowest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<Label>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Held {
    pub name: Name,
    pub digest: AnyDigest,
    /// Only then does it grant anything.
    pub is_loaded: bool,
}
