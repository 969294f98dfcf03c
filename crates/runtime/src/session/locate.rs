//! Finding the skills that a person names.

use std::path::{Path, PathBuf};

use skillrein_core::{
    base::{Error, Result},
    ledger::Ledger,
    skill::SkillDir,
};

use super::Bootstrap;

/// Finds the folder for each `--skill`.
pub fn locate(named: &[PathBuf], boot: &Bootstrap) -> Result<Vec<SkillDir>> {
    let mut found: Vec<SkillDir> = Vec::new();
    for argument in named {
        let copies = match SkillDir::open(argument) {
            Ok(skill) => vec![skill],
            Err(error) => by_name(argument, boot)?.ok_or(error)?,
        };
        for skill in copies {
            if !found.iter().any(|known| known.path == skill.path) {
                found.push(skill);
            }
        }
    }
    Ok(found)
}

/// Looks where agents do and then, failing that, wherever the name was approved. Every copy is
/// loaded, so that the command finds the approved bytes whichever it names.
fn by_name(argument: &Path, boot: &Bootstrap) -> Result<Option<Vec<SkillDir>>> {
    let Some(name) = argument.to_str().and_then(|text| text.parse().ok()) else { return Ok(None) };
    let ledger = Ledger::new(&boot.home);
    let mut folders = skillrein_agents::by_name(&name, &boot.workspace.root, &boot.home.user);
    if folders.is_empty() {
        folders = ledger.places(&name)?;
    }
    let mut skills =
        Vec::from_iter(folders.iter().filter_map(|folder| SkillDir::open(folder).ok()));
    let first = skills.first().cloned().ok_or_else(|| {
        Error::input(format!("no skill named {name} was found"))
            .help("name the folder that holds its SKILL.md")
    })?;
    skills.retain(|other| other.path != first.path);
    // Installers put one skill in several agents' folders. What counts is the bytes that would run.
    let served = |skill: &SkillDir| {
        let assessment = boot.assess(skill).ok()?;
        assessment
            .pinned()
            .map(|pinned| pinned.tree().digest())
            .or_else(|| Some(assessment.tree.as_ref()?.digest()))
    };
    if skills.iter().all(|other| served(other) == served(&first)) {
        return Ok(Some([vec![first], skills].concat()));
    }
    let paths = [&first].into_iter().chain(&skills).map(|skill| skill.named.display().to_string());
    Err(Error::input(format!("different skills are named {name}"))
        .details(paths)
        .help("name one by its folder"))
}
