//! Bringing skills into a session, and making them active.

use std::sync::{Arc, atomic::Ordering};

use skillrein_core::{
    admitted::{Admitted, Candidate},
    audit::Event,
    base::{
        Error, Result,
        text::{abridge, note},
    },
    ledger::{Decision, Ledger},
    model::Profile,
    trust::Refusal,
};

use super::Session;

/// Comes before any skill is admitted.
pub fn start_overseer(session: &mut Session<'_>) -> Result<()> {
    match &mut session.gate.overseer {
        Some(overseer) => {
            let (stop, withdrawal) = (Arc::clone(&session.stop), session.withdrawal.clone());
            let is_withdrawn = move || stop.load(Ordering::Relaxed) || withdrawal.has_happened();
            overseer.start(&session.boot.setup.places, Box::new(is_withdrawn), &mut session.log)
        }
        None => Ok(()),
    }
}

/// A folder that was never approved is admitted only `as_unverified`, and only in `open`. The inner
/// error is why the skill was not admitted.
pub fn admit<'s>(
    session: &'s mut Session<'_>,
    candidate: Candidate,
    as_unverified: bool,
) -> Result<Result<&'s mut Admitted>> {
    let (boot, name) = (session.boot, candidate.dir().name.clone());
    let as_unverified =
        as_unverified && candidate.is_unapproved() && boot.setup.profile == Profile::Open;
    if let Some(refusal) = candidate.assessment().refusal().filter(|_| !as_unverified) {
        session.log.note(Event::SkillRefused {
            name: name.clone(),
            path: candidate.dir().path.clone().into(),
            step: refusal.reason.step(),
            reason: refusal.reason,
            message: refusal.message.clone(),
        })?;
    }
    let warning = fallback_warning(&candidate);
    let copy_to =
        as_unverified.then(|| session.scratch.join(format!("skill-{}", session.skills.len())));
    let skill = match candidate.admit(&Ledger::new(&boot.home), copy_to) {
        Ok(skill) => skill,
        Err(error) => return Ok(Err(error)),
    };
    if let Err(Refusal { reason, message }) = boot.check_proof(&skill) {
        let error = Error::check(format!("the skill {name} was not loaded: {message}"))
            .help("approve it at `declared` with `skillrein approve DIR --level declared`, where it does not run closed");
        let path = skill.dir().path.clone().into();
        session.log.note(Event::SkillRefused {
            name,
            path,
            step: reason.step(),
            reason,
            message,
        })?;
        return Ok(Err(error));
    }
    if let Some(overseer) = &mut session.gate.overseer
        && let Err(why) = overseer.register((&skill).into(), &mut session.log)
    {
        return Ok(Err(Error::check(format!("the skill {name} was not loaded: {why}"))));
    }
    let manifest = skill.manifest();
    session.log.note(Event::SkillLoaded {
        name,
        path: skill.dir().path.clone().into(),
        digest: skill.tree().digest(),
        level: skill.level(),
        label: manifest.map(|manifest| manifest.label.clone()).unwrap_or_default(),
        caps: skill.capabilities().cloned().collect(),
        signer: manifest.map(|manifest| manifest.signer.clone()),
    })?;
    for line in warning {
        note!("{line}");
    }
    session.skills.push(skill);
    session.gate.set_skills(&boot.setup, &session.skills);
    Ok(session.skills.last_mut().ok_or_else(|| Error::runtime("lost track of a skill")))
}

fn fallback_warning(candidate: &Candidate) -> Vec<String> {
    let (dir, assessment) = (candidate.dir(), candidate.assessment());
    let Decision::Fallback(pinned, refusal) = &assessment.decision else { return Vec::new() };
    let (name, status, digest) = (&dir.name, assessment.status(), pinned.manifest().digest.short());
    let head = format!(
        "skillrein: {name} is {status}: {}. Using the approved {digest} instead.",
        refusal.message
    );
    let changes = abridge(assessment.changes_in(&dir.path).into_iter(), 5);
    [head].into_iter().chain(changes.iter().map(|line| format!("  {line}"))).collect()
}

/// `index` is the skill's place in the session's list. The inner error is a revocation, or the
/// overseer's refusal.
pub fn activate(session: &mut Session<'_>, index: usize) -> Result<Result<(), String>> {
    let Session { boot, gate, log, skills, .. } = session;
    gate.evict(log)?;
    let Some(skill) = skills.get_mut(index) else { return Ok(Ok(())) };
    let name = skill.dir().name.clone();
    if let Some(why) = gate.revocation_of(skill) {
        return Ok(Err(format!("the skill {name} was evicted: {why}")));
    }
    if skill.is_active {
        return Ok(Ok(()));
    }
    if let Some(overseer) = &mut gate.overseer
        && let Err(why) = overseer.load((&*skill).into(), log)
    {
        return Ok(Err(format!("the skill {name} was not loaded: {why}")));
    }
    if boot.is_lasting() {
        log.note(Event::SkillActivated { name, digest: skill.tree().digest() })?;
    }
    skill.is_active = true;
    gate.set_skills(&boot.setup, skills);
    Ok(Ok(()))
}
