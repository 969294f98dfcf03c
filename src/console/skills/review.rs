//! All that a person needs in order to approve a skill.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use serde_json::{Value, json};
use skillrein_core::{
    base::Result,
    gate::newly_allowed,
    model::{Level, RawPath},
    skill::{Entry, EntryKind, Listing, Tree},
};
use skillrein_scan::{self as scan, Bundle, Finding};

use super::{Inventory, grants, versions};
use crate::{
    console::{Caller, team},
    install::{Earlier, Row, Sessions, keys, needs::Needs},
};

/// Lines on either side of a finding's.
const CONTEXT: usize = 2;
const LONGEST_LINE: usize = 600;

pub fn detail(Caller { console, team }: Caller<'_>, id: &str) -> Result<Value> {
    if let Some((team, id)) = team.zip(team::own(id)) {
        return team.skill(id);
    }
    let inventory = Inventory::load(console)?;
    let row = inventory.find(id)?;
    // Why it cannot be read is among its problems.
    let review = row.facts.digest.map(|_| review(&inventory, &row)).transpose()?;
    Ok(json!({
        "skill": inventory.line(&row),
        "served": row.facts.decision,
        "problems": row.facts.problems,
        "warnings": Vec::from_iter(row.facts.warnings.iter().map(ToString::to_string)),
        "review": review,
    }))
}

fn review(inventory: &Inventory<'_>, row: &Row) -> Result<Value> {
    let skill = row.found.skill()?;
    let (assessment, tree) = (inventory.assess(&skill)?, Tree::read(&skill.path)?);
    let (pinned, report) = (assessment.pinned(), scan::skill(&skill.path, &tree)?);
    let manifest = pinned.map(|pinned| pinned.manifest());
    let sessions = Sessions::read(&inventory.console.home);
    // With no approval that holds, the dialog still starts from the limits of an earlier one.
    let earlier = match pinned {
        Some(_) => None,
        None => Earlier::find(&skill, &tree, None, &inventory.operator, &sessions)?,
    };
    let was = earlier.as_ref().map(|earlier| &earlier.terms);
    let level = manifest.map(|it| it.verification).or(was.map(|it| it.level.min(Level::Declared)));
    let label = manifest.map(|it| &it.label).or(was.map(|it| &it.label));
    let granted = manifest.map(|manifest| manifest.caps.clone()).unwrap_or_default();
    let suggestions = Needs::new(&report, &sessions, Some(tree.digest())).suggestions();
    let suggested = suggestions.into_iter().map(|it| it.capability).collect();
    let keys = keys::propose(&inventory.console.home, &skill.path, &tree, &granted)?;
    let key = |proposal: &keys::Proposal| {
        json!({
            "variable": proposal.key.variable,
            "place": proposal.key.place.to_string(),
            "hosts": proposal.key.hosts,
            "grants": Vec::from_iter(proposal.grants()),
            "available": proposal.is_available,
            "command": proposal.command_to_bind(),
        })
    };
    let file = |(path, entry): (&PathBuf, &Entry)| {
        let note = match &entry.kind {
            EntryKind::File { executable: true } => "executable".to_owned(),
            EntryKind::File { executable: false } => String::new(),
            EntryKind::Symlink { target } => format!("a link to {}", target.display()),
        };
        json!({ "path": RawPath::from(path.as_path()), "size": entry.size, "note": note })
    };
    Ok(json!({
        "digest": tree.digest(),
        "approved": manifest.map(|manifest| manifest.digest),
        "level": level,
        "label": label.cloned().unwrap_or_default().to_string(),
        "declined": earlier.as_ref().map(|it| &it.declined - &it.terms.caps).unwrap_or_default(),
        "files": Vec::from_iter(tree.entries.iter().map(file)),
        "changes": pinned.map(|pinned| versions::between(&Listing::of(pinned.tree()), &Listing::of(&tree))).unwrap_or_default(),
        "findings": in_context(&skill.path, &tree, &report.findings)?,
        "activities": report.activities,
        "grants": grants::compare(inventory.console, &skill.name, tree.digest(), &report, manifest)?,
        "wider": manifest.filter(|it| it.digest != tree.digest()).map(|it| newly_allowed(&it.caps, &suggested)),
        "keys": Vec::from_iter(keys.iter().map(key)),
        "versions": versions::list(&inventory.operator, &skill),
    }))
}

fn in_context(root: &Path, tree: &Tree, findings: &[Finding]) -> Result<Vec<Value>> {
    let (bundle, mut texts, mut shown) = (Bundle::open(root, tree)?, HashMap::new(), Vec::new());
    for finding in findings {
        let (file, line) = (&finding.place.file, finding.place.line);
        if !texts.contains_key(file) {
            let text = bundle.shown(Path::new(file))?.unwrap_or_default();
            texts.insert(file, Vec::from_iter(text.lines().map(cut)));
        }
        let first = line.saturating_sub(CONTEXT).max(1);
        let lines = texts.get(file).into_iter().flatten().skip(first - 1);
        shown.push(json!({
            "name": finding.record(),
            "rule": finding.rule,
            "severity": finding.severity,
            "message": finding.message,
            "excerpt": finding.excerpt,
            "file": file,
            "line": line,
            "origin": finding.origin.as_ref().map(ToString::to_string),
            "first": first,
            "lines": Vec::from_iter(lines.take(line + CONTEXT + 1 - first)),
        }));
    }
    Ok(shown)
}

fn cut(line: &str) -> String {
    match line.chars().count().checked_sub(LONGEST_LINE) {
        Some(more @ 1..) => format!("{line:.LONGEST_LINE$}… ({more} more characters)"),
        _ => line.to_owned(),
    }
}
