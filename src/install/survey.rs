//! Every skill found, with its standing: what `status` shows and `verify` checks.

use std::{
    collections::{BTreeMap, HashMap},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use skillrein_agents::{AGENT_FILES, Found, Search};
use skillrein_core::{
    base::{
        Error, Result,
        home::{self, Home},
    },
    ledger::Status,
    lock::{Locked, Project},
    model::{Hash, Level},
    policy::Policy,
    skill::{META_DIR, TreeStamp, Warning, is_outside_digest},
};
use skillrein_scan as scan;

use super::{
    Foreign,
    examine::{Examination, Examiner, Facts, Served},
    memo::{Key, Memo, Record},
};

pub struct Row {
    pub found: Found,
    pub facts: Facts,
    /// Where it came from, and the lock file that says so.
    pub source: Option<(String, PathBuf)>,
    /// The row of the skill whose digest covers this one.
    pub within: Option<usize>,
    /// The rows of the skills that have its name and other bytes.
    pub collisions: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Scans what was never approved, and relies on stamps for what was read before.
    Overview,
    /// Reads every byte, and scans nothing.
    Proof,
}

#[derive(Default)]
pub struct Survey {
    pub rows: Vec<Row>,
    pub notices: Vec<String>,
    /// The lock files that could not be read.
    pub errors: Vec<Error>,
    /// By resolved folder; `None` for one that is among the errors.
    locks: BTreeMap<PathBuf, Option<Project>>,
    /// The resolved folder for each path by which a project was met.
    aliases: BTreeMap<PathBuf, PathBuf>,
}

pub struct Surveyor<'a> {
    pub home: &'a Home,
    pub examiner: Examiner<'a>,
    pub purpose: Purpose,
    /// Told how many skills are known of, each time that one is done.
    pub progress: &'a (dyn Fn(usize) + Sync),
}

impl Surveyor<'_> {
    /// Searches `dirs`, or with none, wherever an agent would look.
    pub fn survey(&self, dirs: &[PathBuf]) -> Result<Survey> {
        let cwd = Project::cwd()?;
        let project = Project::find(&cwd, self.home);
        let policy = Policy::load(self.home, None, &cwd)?;
        let mut search = Search::default();
        let mut bases = Vec::new();
        if dirs.is_empty() {
            search.machine(&cwd, &project, &self.home.user);
            bases.extend([project.clone(), self.home.user.clone()]);
        }
        for dir in dirs {
            search.folder(dir)?;
            bases.push(home::resolve(&cwd.join(dir)));
        }

        let mut survey = Survey::default();
        bases.iter().for_each(|base| survey.expect_locked(base, &mut search));
        self.examine_all(&mut search, &mut survey);
        survey.notices = search.notices;
        survey.add_claims(Foreign::usual(&project, self.home));
        survey.judge(&policy);
        survey.find_collisions();
        Ok(survey)
    }

    /// In rounds, since reading a skill brings those nested in it to light.
    fn examine_all(&self, search: &mut Search, survey: &mut Survey) {
        let memo =
            (self.purpose == Purpose::Overview).then(|| Memo::load(self.home, &self.examiner));
        let (mut done, mut within) = (Vec::<Look>::new(), HashMap::new());
        while let Some(round) = search.found.get(done.len()..).filter(|it| !it.is_empty()) {
            survey.load_locks(round);
            let look = |found: &Found| {
                let look = self.look(found, survey.entry(found), memo.as_ref());
                (self.progress)(search.found.len());
                look
            };
            for look in scan::in_parallel(round, look) {
                for path in &look.nested {
                    let Some(outer) = search.found.get(done.len()) else { break };
                    if self.is_in_snapshot(outer, path) {
                        continue;
                    }
                    let at = search.add(outer.nested(path));
                    if !is_outside_digest(path) {
                        within.entry(at).or_insert(done.len());
                    }
                }
                done.push(look);
            }
        }
        if let Some(memo) = memo {
            memo.save(done.iter_mut().map(|look| (look.key, look.fresh.take())).collect());
        }
        for (at, (found, Look { facts, source, .. })) in
            search.found.drain(..).zip(done).enumerate()
        {
            let within = within.get(&at).copied();
            survey.rows.push(Row { found, facts, source, within, collisions: Vec::new() });
        }
    }

    /// The provider keeps copies of approved versions in `.skill-meta`; they are no new skills.
    fn is_in_snapshot(&self, outer: &Found, path: &Path) -> bool {
        let Examiner { ledger, trust, .. } = self.examiner;
        let versions = Path::new(META_DIR).join("versions");
        let Some(copy) = path.ancestors().find(|it| it.parent() == Some(&versions)) else {
            return false;
        };
        outer.skill().is_ok_and(|it| ledger.is_trusted_copy(&it.name, &it.path.join(copy), trust))
    }

    fn look(&self, found: &Found, entry: Option<(&Project, &Locked)>, memo: Option<&Memo>) -> Look {
        let locked = entry.map(|(_, locked)| locked);
        let key = key(found, locked);
        let source = entry.map(|(project, locked)| (locked.describe(), project.lock_path()));
        let is_readable = found.trouble.is_none();
        if let Some(Record { folder, facts, .. }) =
            memo.filter(|_| is_readable).and_then(|it| it.recall(&key))
        {
            let nested = folder.nested_skills().collect();
            return Look { key, source, facts: facts.clone(), nested, fresh: None };
        }

        let start = Timestamp::now();
        let folder =
            if is_readable { TreeStamp::take(&found.path, start) } else { TreeStamp::default() };
        // A proof has no memo, and no use for a scan: never approved fails it either way.
        let known = |digest| memo.map_or(Some(Status::None), |memo| memo.scanned(digest));
        let Examination { facts, scanned, grounds } = self.examiner.examine(found, locked, known);
        let nested = folder.nested_skills().collect();
        let fresh = memo.zip(grounds).map(|(memo, grounds)| {
            let ledger = grounds.iter().map(|dir| TreeStamp::take(dir, start)).collect();
            Record { folder, ledger, trust: memo.trust, scanned, facts: facts.clone() }
        });
        Look { key, source, facts, nested, fresh }
    }
}

struct Look {
    key: Key,
    source: Option<(String, PathBuf)>,
    facts: Facts,
    nested: Vec<PathBuf>,
    /// A new record for the memo.
    fresh: Option<Record>,
}

fn key(found: &Found, locked: Option<&Locked>) -> Key {
    let entry = locked.map(|it| format!("{it:?}")).unwrap_or_default();
    let parts = [found.path.as_os_str().as_bytes(), found.name().as_bytes(), entry.as_bytes()];
    Hash::of(parts.join(&0)).0
}

impl Survey {
    fn load_lock(&mut self, dir: &Path) {
        if !self.locks.contains_key(dir) {
            let project =
                Project::open(dir.to_owned(), &AGENT_FILES).map_err(|e| self.errors.push(e)).ok();
            self.locks.insert(dir.to_owned(), project);
        }
    }

    fn load_locks(&mut self, found: &[Found]) {
        let mut folders =
            Vec::from_iter(found.iter().flat_map(Found::paths).filter_map(Path::parent));
        folders.dedup_by_key(|it| it.as_os_str());
        for (project, _) in
            folders.into_iter().filter_map(|folder| Project::governing(folder, &AGENT_FILES))
        {
            self.load_lock(&home::resolve(project));
            self.aliases.insert(project.to_owned(), home::resolve(project));
        }
    }

    /// The lock entry that puts a skill where this one is.
    fn entry(&self, found: &Found) -> Option<(&Project, &Locked)> {
        if self.locks.values().flatten().all(|project| project.skills().next().is_none()) {
            return None;
        }
        let name = found.name().to_str()?.parse().ok()?;
        found.paths().find_map(|path| {
            let (dir, root) = Project::governing(path.parent()?, &AGENT_FILES)?;
            let project = self.locks.get(self.aliases.get(dir)?)?.as_ref()?;
            Some((project, project.get(&name).filter(|it| it.into.contains(&root))?))
        })
    }

    /// Adds each folder that the lock in `base` calls for, whether it is there or not.
    fn expect_locked(&mut self, base: &Path, search: &mut Search) {
        self.load_lock(base);
        let absent = Error::check("it is in skillrein.lock, and is not installed")
            .help("run `skillrein sync`");
        for (name, locked) in self.locks.get(base).into_iter().flatten().flat_map(Project::skills) {
            for root in &locked.into {
                search.expect(base.join(root.path()).join(name.as_str()), &absent);
            }
        }
    }

    /// Fills in the sources that other tools recorded.
    fn add_claims(&mut self, files: Vec<(PathBuf, PathBuf)>) {
        for (file, base) in files {
            let foreign = Foreign::read(&file, base).map_err(|e| self.notices.push(e.message));
            let Ok(Some(Foreign { file, base, skills })) = foreign else { continue };
            let claims =
                HashMap::<_, _>::from_iter(skills.iter().map(|it| (it.name.as_ref(), &it.claim)));
            let is_there = |path: &Path| {
                path.parent()
                    .and_then(|folder| Project::governing(folder, &AGENT_FILES))
                    .is_some_and(|(dir, _)| dir == base)
            };
            for row in self.rows.iter_mut().filter(|row| row.source.is_none()) {
                let claim: Option<&&String> = claims.get::<std::ffi::OsStr>(row.found.name());
                let claim = claim.filter(|_| row.found.paths().any(is_there));
                row.source = claim.map(|claim| ((*claim).clone(), file.clone()));
            }
        }
    }

    /// Adds what depends on more than the skill itself: how it is reached, what it lies in, and policy.
    fn judge(&mut self, policy: &Policy) {
        for at in 0..self.rows.len() {
            let outer = self.rows.get(at).and_then(|row| self.rows.get(row.within?));
            let vetted = outer.filter(|it| it.facts.status == Status::Pass);
            let vetted = vetted.map(|it| it.facts.approved_source.clone());
            let Some(Row { found, facts, .. }) = self.rows.get_mut(at) else { return };
            if let Some(source) = vetted.filter(|_| facts.is_unapproved) {
                (facts.status, facts.decision) = (Status::Pass, Served::Current);
                (facts.approved_source, facts.is_unapproved) = (source, false);
                facts.problems.clear();
            }
            if found.linked_out_of_openclaw {
                facts.warnings.push(Warning {
                    file: ".".to_owned(),
                    line: None,
                    message: "it is a link out of its skills folder, which OpenClaw skips"
                        .to_owned(),
                    fix: "use a real folder, or list its target in skills.load.extraDirs"
                        .to_owned(),
                });
            }
            if facts.digest.is_some()
                && let Err(refused) =
                    policy.check_installed(&found.path, facts.approved_source.as_deref())
            {
                (facts.status, facts.decision) = (Status::Deny, Served::Hidden);
                facts.level = Level::Unverified;
                facts.problems.push(refused.into());
            }
        }
    }

    /// Agents answer to the frontmatter's name as well as the folder's, and some ignore case.
    fn find_collisions(&mut self) {
        const MOST: usize = 20;
        let mut by_name: HashMap<String, Vec<usize>> = HashMap::with_capacity(self.rows.len());
        for (at, row) in self.rows.iter().enumerate().filter(|(_, it)| it.facts.digest.is_some()) {
            let folder = row.found.name().to_string_lossy().to_lowercase();
            let declared = row.facts.frontmatter.name.as_ref().map(|it| it.to_lowercase());
            for name in declared.filter(|it| *it != folder).into_iter().chain([folder]) {
                by_name.entry(name).or_default().push(at);
            }
        }
        for namesakes in by_name.values().filter(|it| it.len() > 1) {
            for &at in namesakes {
                let digest = |at: usize| self.rows.get(at).map(|row| row.facts.digest);
                let others = namesakes.iter().copied().filter(|other| digest(*other) != digest(at));
                let others = Vec::from_iter(others.take(MOST));
                if let Some(row) = self.rows.get_mut(at) {
                    row.collisions.extend(others);
                    row.collisions.sort_unstable();
                    row.collisions.dedup();
                }
            }
        }
    }
}
