use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Run, World};

/// Where `add` installs the skill `pdf` by default.
pub const PDF: &str = ".claude/skills/pdf";
pub const OTHER_PDF: &str = ".agents/skills/pdf";

pub fn skill_md(name: &str) -> String {
    format!("---\nname: {name}\ndescription: A test.\n---\n")
}

impl World {
    /// Makes a skill at `dir`, relative to the workspace unless it is absolute.
    pub fn skill_at(&self, dir: impl AsRef<Path>) {
        let name = dir.as_ref().file_name().unwrap().to_str().unwrap();
        self.write(dir.as_ref().join("SKILL.md"), skill_md(name));
    }

    #[track_caller]
    pub fn status(&self, dirs: &[&str]) -> Vec<Value> {
        serde_json::from_str(&self.run(&[&["status", "--json"], dirs].concat()).ok().stdout)
            .unwrap()
    }

    /// The row of the skill at `dir`, found by `status` with no arguments.
    #[track_caller]
    pub fn row(&self, dir: impl AsRef<Path>) -> Value {
        let (rows, path) = (self.status(&[]), self.ws.join(dir));
        let row = rows.iter().find(|row| row["path"] == path.to_str().unwrap());
        row.unwrap_or_else(|| panic!("{} is not in {rows:#?}", path.display())).clone()
    }

    pub fn add(&self, source: &str, more: &[&str]) -> Run {
        self.run(&[&["add", source, "--yes"], more].concat())
    }

    pub fn lock(&self) -> String {
        self.read("skillrein.lock")
    }

    pub fn public_key(&self) -> String {
        self.config().join("operator_ed25519.pub").to_str().unwrap().to_owned()
    }

    /// Another machine, with this project's lock file and nothing else.
    pub fn stranger(&self) -> Self {
        let other = Self::new();
        other.write("skillrein.lock", self.lock());
        other
    }

    /// A stranger who trusts this operator's approvals.
    pub fn teammate(&self) -> Self {
        let other = self.stranger();
        other.run(&["trust", "add", &self.public_key(), "--level", "declared"]).ok();
        other
    }

    /// Has git reach `repository` when it is asked for `url`.
    pub fn serve(&self, url: &str, repository: &Repository) {
        self.sh(&format!("git config --global 'url.{}.insteadOf' '{url}'", repository.url()));
    }

    pub fn operator_log(&self) -> String {
        self.sh(&format!("cat $(find {} -name 'operator.jsonl')", self.state().display()))
    }
}

/// A publisher's repository, which begins with the skill `skills/pdf`.
pub struct Repository {
    world: World,
    pub dir: PathBuf,
}

impl Repository {
    pub fn new() -> Self {
        let world = World::with_workspace("published");
        world.skill_at("skills/pdf");
        world.write("skills/pdf/guide.txt", "one\ntwo\n");
        world
            .sh("git init -q -b main; git config user.name t; git config user.email t@example.com");
        let repository = Self { dir: world.ws.clone(), world };
        repository.commit(":");
        repository
    }

    pub fn url(&self) -> String {
        format!("file://{}", self.dir.display())
    }

    pub fn sh(&self, script: &str) -> String {
        self.world.sh(script).trim().to_owned()
    }

    /// Commits what `script` changes, and returns the commit.
    pub fn commit(&self, script: &str) -> String {
        self.sh(&format!(
            "{script}\ngit add -Af; git commit -q --allow-empty -m c; git rev-parse HEAD"
        ))
    }
}

/// A project that has added `pdf` from a new repository.
pub fn installed() -> (World, Repository) {
    let (w, repository) = (World::new(), Repository::new());
    w.add(&repository.url(), &[]).ok().says("installed pdf");
    (w, repository)
}
