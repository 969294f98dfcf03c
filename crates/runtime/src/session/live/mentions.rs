//! Telling when a skill is first used. No harness says when one stops.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use skillrein_core::{base::Result, skill::Frontmatter};

use super::{Listed, Live, script};
use crate::session::Admitted;

/// The inner error is a denial.
pub type Verdict = Result<Result<(), String>>;

impl Live<'_, '_> {
    pub(super) fn list(&self) -> Vec<Listed> {
        let list = |skill: &Admitted| Listed {
            name: skill.dir.name.to_string(),
            description: Frontmatter::read(&skill.bytes, &skill.tree).0.description,
            level: skill.level(),
            path: skill.shown_at.first().unwrap_or(&skill.dir.path).clone(),
            bytes: skill.bytes.clone(),
        };
        self.session.skills.iter().map(list).collect()
    }

    /// A harness gives a name and no path, so every skill that answers to it counts.
    pub(super) fn load_by_name(&mut self, name: &str) -> Verdict {
        let name = name.trim().trim_start_matches('/').rsplit(':').next().unwrap_or_default();
        let named = self.named(name);
        if named.is_empty() && self.shelves.hidden.iter().any(|it| it == name) {
            return self.turn_away(format!(
                "the skill {name} is not approved, so it is hidden in this session"
            ));
        }
        let runs_on_load = |skill: &&Admitted| {
            let text = fs::read(skill.bytes.join("SKILL.md")).unwrap_or_default();
            self.habits.runs_on_load.is_some_and(|it| it(&String::from_utf8_lossy(&text)))
        };
        if let Some(skill) =
            named.iter().filter_map(|i| self.session.skills.get(*i)).find(runs_on_load)
        {
            let file = skill.shown_at.first().unwrap_or(&skill.dir.path).join("SKILL.md");
            return self.turn_away(format!(
                "loading {name} as a skill would run its hooks outside the gate. It works without them: \
                 read {} and follow it",
                file.display()
            ));
        }
        self.activate(named)
    }

    /// `/name`, `$name` and `@path` each bring a skill in with no tool call.
    pub(super) fn prompt(&mut self, text: &str, cwd: &Path) -> Verdict {
        let (mut named, mut roots) = (Vec::new(), self.plugin_roots());
        for word in text
            .split_whitespace()
            .map(|it| it.trim_matches(|c: char| ".,;:!?()[]\"'`".contains(c)))
        {
            if let Some(name) = word.strip_prefix(['$', '/']).filter(|it| !it.contains('/')) {
                named.extend(self.named(
                    name.split(']').next().unwrap_or(name).rsplit(':').next().unwrap_or(name),
                ));
            } else if let Some(path) = word.strip_prefix('@') {
                let path = self.absolute(Path::new(path.trim_matches('"')), cwd);
                named.extend(self.holding(&path));
                roots.extend(self.roots_above(&path));
            }
        }
        self.check_view(roots)?;
        self.activate(named)
    }

    /// The skills whose files a command names, or that it starts in.
    pub(super) fn named_by(&self, script: &str, cwd: &Path) -> Vec<usize> {
        let words = script::words(script);
        // Any folder that it names may be one that it enters.
        let entered = words
            .windows(2)
            .filter_map(|pair| pair.last().filter(|_| pair.first().is_some_and(|it| it == "cd")));
        let bases = Vec::from_iter(
            [cwd.to_owned()]
                .into_iter()
                .chain(entered.take(8).map(|dir| self.absolute(Path::new(dir), cwd))),
        );
        let spelled = |word: &String| word.replacen("${HOME}", "~", 1).replacen("$HOME", "~", 1);
        let words = Vec::from_iter(words.iter().map(spelled));
        let paths = bases
            .iter()
            .flat_map(|base| words.iter().map(|word| self.absolute(Path::new(word), base)));
        let is_near = |path: &PathBuf| {
            self.shelves.holding(path).is_some() || path.iter().any(|it| it == "skills")
        };
        paths.chain(bases.clone()).filter(is_near).flat_map(|path| self.holding(&path)).collect()
    }

    /// A star in the path stands for any skill.
    pub(super) fn holding(&self, path: &Path) -> Vec<usize> {
        let lies_in = |folder: &PathBuf| {
            let mut names = path.iter();
            folder.iter().all(|name| names.next().is_some_and(|it| it == name || it == "*"))
        };
        let holds = |skill: &Admitted| {
            [&skill.dir.path, &skill.dir.named].into_iter().chain(&skill.shown_at).any(lies_in)
        };
        self.indices(holds)
    }

    fn named(&self, name: &str) -> Vec<usize> {
        let read = |skill: &Admitted| {
            Frontmatter::read(&skill.bytes, &skill.tree).0.name.unwrap_or_default()
        };
        let declared =
            self.declared_names.get_or_init(|| self.session.skills.iter().map(read).collect());
        let by_claim =
            (0..).zip(declared).filter(|(_, it)| !it.is_empty() && it.eq_ignore_ascii_case(name));
        let by_folder = self.indices(|skill| skill.dir.name.as_str().eq_ignore_ascii_case(name));
        by_folder.into_iter().chain(by_claim.map(|(index, _)| index)).collect()
    }

    fn indices(&self, wanted: impl Fn(&Admitted) -> bool) -> Vec<usize> {
        self.session
            .skills
            .iter()
            .enumerate()
            .filter(|(_, it)| wanted(it))
            .map(|(index, _)| index)
            .collect()
    }

    pub(super) fn activate(&mut self, skills: Vec<usize>) -> Verdict {
        let before = self.session.active().count();
        let refusal = skills
            .into_iter()
            .map(|it| self.session.activate(it))
            .find(|it| !matches!(it, Ok(Ok(()))));
        if self.session.active().count() > before {
            self.yard.discard_spare();
            self.prepare_spare();
        }
        refusal.map_or(Ok(Ok(())), |it| it?.map_or_else(|why| self.turn_away(why), |()| Ok(Ok(()))))
    }

    /// As harnesses spell a path out: without following links.
    pub(super) fn absolute(&self, path: &Path, cwd: &Path) -> PathBuf {
        let path = path
            .strip_prefix("~")
            .map_or_else(|_| cwd.join(path), |it| self.session.boot.home.user.join(it));
        path.components().fold(PathBuf::new(), |mut at, name| {
            if name == Component::ParentDir {
                at.pop();
            } else {
                at.push(name);
            }
            at
        })
    }
}
