//! The policy's `[[label]]` and `[[clearance]]` tables, read in the operator's lattice.

use std::path::Path;

use super::Policy;
use crate::{
    base::{Error, Result},
    model::{Capability, Kind, Label, Marking, Settings},
};

const READ: [Kind; 3] = [Kind::FsRead, Kind::ToolInvoke, Kind::NetEgress];
const SENT_TO: [Kind; 5] =
    [Kind::NetEgress, Kind::Publish, Kind::ToolInvoke, Kind::Pay, Kind::MutateSchema];

#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// The highest label that the operator may read.
    pub clearance: Label,
    /// The labels of what is read.
    pub sources: Vec<Labelled>,
    /// What each destination may be sent.
    pub sinks: Vec<Labelled>,
}

#[derive(Clone, Debug)]
pub struct Labelled {
    pub capability: Capability,
    pub label: Label,
    pub is_operators: bool,
}

impl Policy {
    pub fn labels(&self, settings: &Settings) -> Result<Labels> {
        let mut labels = Labels { clearance: settings.clearance.clone(), ..Labels::default() };
        for file in &self.files {
            let is_operators = file.is_operators;
            for marking in &file.content.labels {
                let label = read(&file.path, "label", marking, &READ, settings)?;
                for capability in marking.capability.seen_from_below(&file.levels_up) {
                    let label = label.clone();
                    labels.sources.push(Labelled { capability, label, is_operators });
                }
            }
            for marking in file.content.clearances.iter().filter(|_| is_operators) {
                let label = read(&file.path, "clearance", marking, &SENT_TO, settings)?;
                let capability = marking.capability.clone();
                labels.sinks.push(Labelled { capability, label, is_operators });
            }
        }
        Ok(labels)
    }
}

fn read(
    file: &Path,
    table: &str,
    Marking { capability, label }: &Marking,
    kinds: &[Kind],
    settings: &Settings,
) -> Result<Label> {
    let label = if kinds.contains(&capability.kind()) {
        settings.lattice.label(label)
    } else {
        let names = Vec::from_iter(kinds.iter().map(|kind| kind.as_str()));
        Err(format!("it takes one of {}", names.join(", ")))
    };
    label.map_err(|why| {
        Error::input(format!("{}: the [[{table}]] for {capability}: {why}", file.display()))
    })
}
