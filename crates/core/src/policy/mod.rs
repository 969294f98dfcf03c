//! The policy in force. Every policy file is read here.

mod labels;
mod sources;

use std::{
    os::unix::fs::PermissionsExt,
    path::{self, Path, PathBuf},
};

pub use labels::{Labelled, Labels};
use sources::SourceList;

use crate::{
    base::{
        Context, Result, files, format,
        home::{Home, resolve},
    },
    lock::{self, Project},
    model::{GuardianPolicy, PolicyFile, RequestMap, Rule, RuleEffect, ToolMap},
};

#[derive(Clone, Debug)]
pub struct Policy {
    /// The operator's own, the one that they named, and the project's from the workspace upwards.
    files: Vec<Loaded>,
    sources: Vec<SourceList>,
    /// Where a relative source starts.
    project: PathBuf,
}

#[derive(Clone, Debug)]
struct Loaded {
    path: PathBuf,
    content: PolicyFile,
    /// A project's file comes with a checkout, so it can only tighten.
    is_operators: bool,
    /// The relative paths that it restricts start this many folders above the workspace.
    levels_up: Vec<usize>,
}

impl Policy {
    /// For a program that works in no project, such as a Guardian. `named` is `--policy`.
    pub fn operators(home: &Home, named: Option<&Path>) -> Result<Self> {
        Self::read(home, named, &home.user, &[])
    }

    /// The operator's policy, and that of each folder from `workspace` up to the top of its project.
    pub fn load(home: &Home, named: Option<&Path>, workspace: &Path) -> Result<Self> {
        Self::read(home, named, &Project::find(workspace, home), &project_folders(workspace, home))
    }

    fn read(home: &Home, named: Option<&Path>, project: &Path, folders: &[&Path]) -> Result<Self> {
        let mut policy = Self { files: Vec::new(), sources: Vec::new(), project: project.into() };
        let mut add = |path: PathBuf, text: Option<String>, base: &Path, level: Option<usize>| {
            let content: PolicyFile = format::parse_toml(&path, &text.unwrap_or_default())?;
            policy.sources.extend(SourceList::of(&path, &content, base, home)?);
            // Were the operator's to start only at the workspace, a subfolder would escape them.
            let everywhere = || (0..folders.len().max(1)).collect();
            let levels_up = level.map_or_else(everywhere, |level| vec![level]);
            policy.files.push(Loaded { path, content, is_operators: level.is_none(), levels_up });
            Result::<()>::Ok(())
        };
        let own = home.config.join(PolicyFile::OPERATOR);
        add(own.clone(), files::read_text(&own)?, project, None)?;
        if let Some(named) = named {
            let text = files::require_text(named)?;
            add(path::absolute(named).at("resolve", named)?, Some(text), project, None)?;
        }
        for (level, folder) in folders.iter().enumerate() {
            let path = folder.join(PolicyFile::PROJECT);
            add(path.clone(), files::read_text(&path)?, folder, Some(level))?;
        }
        Ok(policy)
    }

    fn operators_files(&self) -> impl DoubleEndedIterator<Item = &PolicyFile> {
        self.files.iter().filter(|file| file.is_operators).map(|file| &file.content)
    }

    /// Every file that it came from, or could have.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.files.iter().map(|file| resolve(&file.path)).collect()
    }

    /// Relative paths start at the workspace.
    pub fn rules(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        for file in &self.files {
            for rule in &file.content.rules {
                if rule.effect != RuleEffect::Allow {
                    let forms = rule.capability.seen_from_below(&file.levels_up).into_iter();
                    rules.extend(forms.map(|capability| Rule { capability, ..rule.clone() }));
                } else if file.is_operators {
                    rules.push(rule.clone());
                }
            }
        }
        rules
    }

    pub fn tools(&self) -> Vec<ToolMap> {
        self.operators_files().flat_map(|file| &file.tools).cloned().collect()
    }

    pub fn requests(&self) -> Vec<RequestMap> {
        self.operators_files().flat_map(|file| &file.requests).cloned().collect()
    }

    /// The `[guardian]` tables: the one in `--policy` comes before the operator's own.
    pub fn guardian(&self) -> impl Iterator<Item = (&Path, &GuardianPolicy)> {
        let own = self.files.iter().rev().filter(|file| file.is_operators);
        own.filter_map(|file| Some((file.path.as_path(), file.content.guardian.as_ref()?)))
    }

    pub fn approves_clean_scans(&self) -> bool {
        let mut tables = self.operators_files().filter_map(|file| file.provider.as_ref());
        tables.any(|provider| provider.approve_clean_scans)
    }

    /// A line for each part of a project's policy that has no effect, since it could loosen.
    pub fn ignored(&self) -> Vec<String> {
        const TIGHTENS: &str = "a project can only tighten the policy";
        let mut lines = Vec::new();
        for file in self.files.iter().filter(|file| !file.is_operators) {
            let PolicyFile { rules, tools, requests, clearances, .. } = &file.content;
            let up = "../".repeat(file.levels_up.first().copied().unwrap_or_default());
            let mut ignore = |what: &str, why: &str| {
                lines.push(format!("the {what} in {up}{} are ignored: {why}", PolicyFile::PROJECT));
            };
            if !clearances.is_empty() {
                ignore("[[clearance]] tables", TIGHTENS);
            }
            if !tools.is_empty() {
                ignore("[[tool]] tables", "only your own policy can map tools");
            }
            if !requests.is_empty() {
                ignore("[[request]] tables", "only your own policy can map requests");
            }
            if rules.iter().any(|rule| rule.effect == RuleEffect::Allow) {
                ignore("`allow` rules", TIGHTENS);
            }
        }
        lines
    }
}

/// From `workspace` up to the outermost folder that has a repository, a lock file or a policy, so
/// that a submodule does not end the search. The home folder is no project, and neither is one
/// such as /tmp, where anyone could leave a policy.
fn project_folders<'a>(workspace: &'a Path, home: &Home) -> Vec<&'a Path> {
    const STICKY: u32 = 0o1000;
    let is_shared =
        |dir: &Path| dir.metadata().is_ok_and(|meta| meta.permissions().mode() & STICKY != 0);
    let is_marked = |dir: &&Path| {
        [".git", lock::FILE, PolicyFile::PROJECT].iter().any(|mark| dir.join(mark).exists())
    };
    let above = workspace.ancestors().skip(1);
    let mut above =
        Vec::from_iter(above.take_while(|dir| !home.user.starts_with(dir) && !is_shared(dir)));
    above.truncate(above.iter().rposition(is_marked).map_or(0, |top| top + 1));
    [workspace].into_iter().chain(above).collect()
}
