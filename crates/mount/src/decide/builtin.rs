//! Asking the ledger. The bytes come from its own copy, whatever happens to the folder.

use std::{convert::Infallible, iter, sync::Arc};

use skillrein_core::{
    audit::Exposure,
    base::home::Home,
    ledger::{Assessment, Status},
    skill::SkillDir,
};

use super::{Failure, ProviderDecision, SkillState};
use crate::{
    Provider,
    content::Content,
    stat::{Meta, StatTree},
    version::{Live, Version},
};

pub fn ask(
    home: &Home,
    state: &SkillState,
    root: Meta,
    stats: &StatTree,
) -> Result<ProviderDecision, Failure> {
    let mut provider = match Provider::load(home) {
        Ok(provider) => provider,
        Err(error) => return Ok(ProviderDecision::error(error)),
    };
    let (name, path) = (state.name.clone(), state.folder.clone());
    let skill = SkillDir { name, named: path.clone(), path };
    let decided = provider.scan(&skill).map_or_else(ProviderDecision::error, |assessment| {
        from_assessment(&assessment, root, stats)
    });
    // Being written to is no reason to take a skill away, while its approval holds.
    if decided.status == Status::Error
        && !stats.still_holds(&skill.path)
        && state.shown.as_ref().is_some_and(|shown| provider.falls_back_to(&skill, shown.digest))
    {
        return Err(Failure::Unsettled);
    }
    Ok(decided)
}

fn from_assessment(assessment: &Assessment, root: Meta, stats: &StatTree) -> ProviderDecision {
    let live = Live { root, stats, tree: assessment.tree.as_ref() };
    let version = assessment.pinned().map(|pinned| {
        let (tree, copy) = (pinned.tree(), pinned.dir());
        let Ok(version) = Version::new(tree, copy, iter::empty(), live, |path, entry| {
            Ok::<_, Infallible>(Arc::new(Content::stored(copy.join(path), entry)))
        });
        version
    });
    ProviderDecision {
        status: assessment.status(),
        decision: Exposure::from(&assessment.decision),
        reason: assessment.refusal().map(|refusal| refusal.message.clone()),
        found: assessment.tree.as_ref().map(|tree| tree.digest()),
        version,
    }
}
