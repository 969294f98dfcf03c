//! Information flow (G3): what a call reads, and how much its destination may be told.

use super::{Call, Matcher, Places, Target};
use crate::{
    model::{Kind, Label},
    policy::{Labelled, Labels},
};

/// The label of what comes from some paths, tools or hosts.
#[derive(Clone, Debug)]
pub struct LabelledSource {
    pub matcher: Matcher,
    pub label: Label,
    /// A project's labels only raise. They do not satisfy `enclaved`, which would be loosening.
    pub is_operators: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Flow {
    /// The operator's.
    pub clearance: Label,
    pub sources: Vec<LabelledSource>,
    /// What each destination is cleared for. Any other is cleared for the lowest label.
    pub sinks: Vec<(Matcher, Label)>,
}

impl LabelledSource {
    /// A write counts as a read, since an edit's result and its diff show what was there.
    fn applies(&self, call: &Call) -> bool {
        match call.target.path() {
            Some(path) => self.matcher.paths.as_ref().is_some_and(|glob| glob.matches(path)),
            None => self.matcher.restricts(call),
        }
    }
}

impl Flow {
    /// `forms` is as for `Table::new`. A label restricts, so it follows symlinks.
    pub fn new(
        labels: &Labels,
        places: &Places,
        forms: impl Fn(Matcher, bool) -> Vec<Matcher>,
    ) -> Self {
        let mut flow = Self { clearance: labels.clearance.clone(), ..Self::default() };
        for Labelled { capability, label, is_operators } in &labels.sources {
            for spelling in capability.spellings(true) {
                for matcher in forms(places.matcher(spelling), true) {
                    let (label, is_operators) = (label.clone(), *is_operators);
                    flow.sources.push(LabelledSource { matcher, label, is_operators });
                }
            }
        }
        for sink in &labels.sinks {
            flow.sinks.push((places.matcher(sink.capability.clone()), sink.label.clone()));
        }
        flow
    }

    /// The label of what this call brings into the session.
    pub fn label_of(&self, call: &Call) -> Label {
        let sources = self.sources.iter().filter(|source| source.applies(call));
        sources.fold(Label::default(), |label, source| label.join(&source.label))
    }

    /// Why a session with the label `session` may not make this call.
    pub fn objection(&self, call: &Call, session: &Label) -> Option<String> {
        let (label, target) = (self.label_of(call), &call.target);
        if !self.clearance.dominates(&label) {
            return Some(format!(
                "{target} is labelled {label}, which is above your clearance, {}",
                self.clearance
            ));
        }
        let mut cleared = self.sinks.iter().filter(|(matcher, _)| matcher.grants(call));
        let may_send = *session == Label::default()
            || cleared.any(|(_, clearance)| clearance.dominates(session));
        (call.is_outbound() && !may_send).then(|| {
            format!("the session is labelled {session}, and {target} is not cleared for that")
        })
    }

    /// Whether `enclaved` refuses the call for want of a label. Until the operator labels some
    /// path, the workspace has the lowest label, and `is_inside` says that the call is there.
    pub fn lacks_label(&self, call: &Call, is_inside: bool) -> bool {
        let mut own = self.sources.iter().filter(|source| source.is_operators);
        let labels_paths = own.clone().any(|source| source.matcher.paths.is_some());
        let needs_one = match (call.kind, &call.target) {
            (Kind::FsRead, _) => labels_paths || !is_inside,
            (Kind::ToolInvoke, Target::Name(_)) => true,
            _ => false,
        };
        needs_one && !own.any(|source| source.applies(call))
    }
}
