//! Reading a session's chain back, and verifying it.

use serde_json::json;
use skillrein_core::{
    base::{Error, Result},
    model::Hash,
};

use super::report::{ChainPage, Step};
use crate::wire::{Uuid, chain};

/// The steps from the oldest, and whether they verify. `page` fetches from a step backwards.
pub fn whole_chain(
    session: &Uuid,
    page: impl Fn(Option<i64>) -> Result<ChainPage>,
) -> Result<(Vec<Step>, Result<()>)> {
    let ChainPage { mut steps, head, mut next } = page(None)?;
    while next.is_some() {
        let earlier = page(next)?;
        steps.extend(earlier.steps);
        next = earlier.next;
    }
    steps.reverse();
    let verdict = verify(session, &mut steps, head);
    Ok((steps, verdict))
}

fn verify(session: &Uuid, steps: &mut [Step], head: Option<Hash>) -> Result<()> {
    let broken = |how: String| Error::check(format!("the chain of {session} is broken: {how}"));
    let mut previous = None;
    for (number, Step { entry, .. }) in (1..).zip(steps) {
        let stored = entry.as_object_mut().and_then(|it| it.remove("entry_hash"));
        let hash = chain::link(entry, previous);
        if stored != Some(json!(hash)) {
            return Err(broken(format!("entry {number} was edited, or one before it removed")));
        }
        let hashes =
            [("entry_hash".to_owned(), json!(hash)), ("previous_hash".to_owned(), json!(previous))];
        entry.as_object_mut().into_iter().for_each(|it| it.extend(hashes.clone()));
        previous = Some(hash);
    }
    if previous != head {
        return Err(broken("it does not end at the session's head".to_owned()));
    }
    Ok(())
}
