//! Asking the ledger. The bytes come from its own copy, whatever happens to the folder.

use std::{convert::Infallible, iter, sync::Arc};

use skillrein_core::{
    audit::Exposure,
    base::home::Home,
    ledger::{Assessment, Decision, Status},
    skill::SkillDir,
};

use super::{Failure, Ruling, Ticket};
use crate::{
    Provider,
    content::Content,
    survey::{Meta, Survey},
    version::{Live, Version},
};

pub fn ask(home: &Home, ticket: &Ticket, root: Meta, survey: &Survey) -> Result<Ruling, Failure> {
    let provider = match Provider::load(home) {
        Ok(provider) => provider,
        Err(error) => return Ok(Ruling::error(error)),
    };
    let (name, path) = (ticket.name.clone(), ticket.folder.clone());
    let skill = SkillDir { name, named: path.clone(), path };
    let ruling = provider.scan(&skill).map_or_else(Ruling::error, |it| rule(&it, root, survey));
    // Being written to is no reason to take a skill away, while its approval holds.
    if ruling.status == Status::Error
        && !survey.still_holds(&skill.path)
        && ticket.shown.as_ref().is_some_and(|it| provider.stands_by(&skill, it.digest))
    {
        return Err(Failure::Unsettled);
    }
    Ok(ruling)
}

fn rule(assessment: &Assessment, root: Meta, survey: &Survey) -> Ruling {
    let live = Live { root, survey, tree: assessment.tree.as_ref() };
    let version = assessment.pinned().map(|pinned| {
        let (tree, copy) = (pinned.tree(), pinned.dir());
        let Ok(version) = Version::new(tree, copy, iter::empty(), live, |path, entry| {
            Ok::<_, Infallible>(Arc::new(Content::stored(copy.join(path), entry)))
        });
        version
    });
    Ruling {
        status: assessment.status(),
        decision: match assessment.decision {
            Decision::Current(_) => Exposure::Current,
            Decision::Fallback(..) => Exposure::Fallback,
            Decision::Hidden(_) => Exposure::Hidden,
        },
        reason: assessment.refusal().map(|it| it.message.clone()),
        found: assessment.tree.as_ref().map(|tree| tree.digest()),
        version,
    }
}
