//! The policy's `[[label]]` and `[[clearance]]` tables, read in the operator's lattice.

use std::path::Path;

use crate::{
    base::{Error, Result, text::note},
    gate::{Flow, Matcher, Places, Source},
    model::{Capability, Kind, Label, Lattice, Marking, PolicyFile},
};

#[derive(Default)]
pub struct Markings {
    /// Each with whether it is the operator's.
    labels: Vec<(Capability, Label, bool)>,
    clearances: Vec<(Capability, Label)>,
}

impl Markings {
    pub fn add(
        &mut self,
        path: &Path,
        policy: &PolicyFile,
        lattice: &Lattice,
        is_operators: bool,
    ) -> Result<()> {
        let read = |table: &str, it: &Marking, kinds: &[Kind]| {
            let names = Vec::from_iter(kinds.iter().map(|kind| kind.as_str())).join(", ");
            let label = match kinds.contains(&it.capability.kind()) {
                true => lattice.label(&it.label),
                false => Err(format!("it takes one of {names}")),
            };
            label.map_err(|why| {
                Error::input(format!(
                    "{}: the [[{table}]] for {}: {why}",
                    path.display(),
                    it.capability
                ))
            })
        };
        for it in &policy.labels {
            let label = read("label", it, &[Kind::FsRead, Kind::ToolInvoke, Kind::NetEgress])?;
            self.labels.push((it.capability.clone(), label, is_operators));
        }
        if !is_operators && !policy.clearances.is_empty() {
            note!(
                "skillrein: the [[clearance]] tables in {} are ignored: a project can only tighten the policy",
                PolicyFile::PROJECT
            );
        }
        let outbound =
            [Kind::NetEgress, Kind::Publish, Kind::ToolInvoke, Kind::Pay, Kind::MutateSchema];
        for it in policy.clearances.iter().filter(|_| is_operators) {
            self.clearances.push((it.capability.clone(), read("clearance", it, &outbound)?));
        }
        Ok(())
    }

    /// `forms` is as for `Table::new`. A label restricts, so it follows symlinks.
    pub fn place(
        &self,
        clearance: &Label,
        places: &Places,
        forms: impl Fn(Matcher, bool) -> Vec<Matcher>,
    ) -> Flow {
        let mut flow = Flow { clearance: clearance.clone(), ..Flow::default() };
        for (capability, label, is_operators) in &self.labels {
            let spellings = capability.spellings(true).into_iter();
            let source =
                |matcher| Source { matcher, label: label.clone(), is_operators: *is_operators };
            flow.sources
                .extend(spellings.flat_map(|it| forms(places.matcher(it), true)).map(source));
        }
        let sink = |(it, label): &(Capability, Label)| (places.matcher(it.clone()), label.clone());
        flow.sinks.extend(self.clearances.iter().map(sink));
        flow
    }
}
