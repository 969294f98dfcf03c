//! Where agents look for skills.

use std::path::{Path, PathBuf};

use crate::model::SkillName;

/// Skill folders, under a project and under the home folder.
const ROOTS: [&str; 8] = [
    ".claude/skills",
    ".agents/skills",
    ".codex/skills",
    ".gemini/skills",
    ".opencode/skills",
    ".config/opencode/skills",
    ".cursor/skills",
    ".openclaw/skills",
];

/// Every folder of this name that an agent would load, the project's first.
pub fn by_name(name: &SkillName, project: &Path, home: &Path) -> Vec<PathBuf> {
    [project, home]
        .into_iter()
        .flat_map(|base| ROOTS.map(|root| base.join(root).join(name.as_str())))
        .filter(|dir| dir.is_dir())
        .collect()
}
