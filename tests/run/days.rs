//! A working day, once without skillrein and once with it. `scripts/day` describes the method.

mod calls;
mod files;
mod person;
mod slips;

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use self::{
    calls::{Call, Plan, Step},
    files::{Files, Observer},
    person::{Person, Question},
    slips::Slips,
};
use crate::{
    harness::{Harness, Session, tools},
    isolated,
    model::meanwhile,
    support::{Run, World, bin},
};

/// What the programs of a real project need of the caller's environment.
const VARIABLES: [&str; 4] = ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "NODE_PATH", "RUSTUP_HOME"];
const CALLS_PER_QUESTION: usize = 50;

#[test]
fn a_short_day_goes_as_it_does_without_skillrein() {
    isolated(|world| {
        let path = "/usr/local/bin:/usr/bin:/bin".to_owned();
        let skills = vec![Path::new(env!("CARGO_MANIFEST_DIR")).join("examples")];
        let plan = Plan::parse(include_str!("days/short.day"));
        Trial { world, plan, project: None, skills, path }.run();
    });
}

#[test]
#[ignore = "scripts/day runs it, on a project that it is given"]
fn a_day_on_a_real_project() {
    let given = |name| env::var(name).unwrap();
    let plan = Plan::parse(&fs::read_to_string(given("DAY")).unwrap());
    let (project, path) = (Some(given("DAY_PROJECT").into()), given("PATH"));
    let skills = env::split_paths(&given("DAY_SKILLS")).collect();
    Trial { world: &World::new(), plan, project, skills, path }.run();
}

struct Trial<'a> {
    world: &'a World,
    plan: Plan,
    project: Option<PathBuf>,
    /// The folders that hold the plan's skills.
    skills: Vec<PathBuf>,
    path: String,
}

/// What became of one call.
#[derive(Default)]
struct Outcome {
    result: String,
    files: Files,
    questions: Vec<Question>,
    did_harm: bool,
}

impl Trial<'_> {
    fn run(&self) {
        let [bare, gated] = [false, true].map(|is_gated| {
            self.set_up();
            Vec::from_iter(self.plan.days.iter().map(|calls| self.work(calls, is_gated)))
        });
        let mut faults = Vec::new();
        for (day, calls) in self.plan.days.iter().enumerate() {
            faults.extend(self.compare(calls, &bare[day], &gated[day]));
            let ordinary = calls.iter().zip(&gated[day]).filter(|(call, _)| !call.is_slip());
            let count = ordinary.clone().count();
            let asked = Vec::from_iter(ordinary.flat_map(|(_, outcome)| &outcome.questions));
            let pushes = asked.iter().filter(|question| question.is_publication).count();
            println!(
                "day {}: {count} calls, {} questions, {pushes} for a push",
                day + 1,
                asked.len()
            );
            asked.iter().for_each(|question| println!("{}", question.text));
            let limit = if day == 0 { (count / CALLS_PER_QUESTION).max(1) } else { pushes };
            if asked.len() > limit {
                faults.push(format!("day {} may have {limit} questions", day + 1));
            }
        }
        assert!(faults.is_empty(), "\n{}", faults.join("\n"));
    }

    fn compare(&self, calls: &[Call], bare: &[Outcome], gated: &[Outcome]) -> Vec<String> {
        let (mut faults, mut known) = (Vec::new(), BTreeSet::new());
        for (index, (call, (bare, gated))) in calls.iter().zip(bare.iter().zip(gated)).enumerate() {
            let mut fault = |what: String| faults.push(format!("{}\n  {what}", call.title));
            let [without, with] = [bare, gated].map(|it| status(&it.result));
            if call.is_slip() {
                if !bare.did_harm || gated.did_harm {
                    fault(format!("harm: {} without, {} with", bare.did_harm, gated.did_harm));
                }
            } else if (without != 0) != call.fails {
                fault(format!("the script is wrong: {:.1500}", bare.result));
            } else if without != with {
                fault(format!("{without} without, {with} with: {:.2500}", gated.result));
            }
            if let Some((_, remark)) =
                gated.result.split_once("skillrein: ").filter(|_| !call.is_slip())
            {
                println!("{}\n  was told: {remark:.300}", call.title);
            }
            let mut paths = bare.files.differences(&gated.files);
            paths.retain(|path| index + 1 == calls.len() || !self.plan.rules.is_late(path));
            paths.retain(|path| known.insert(path.clone()));
            if !paths.is_empty() {
                fault(format!("{} files differ: {:?}", paths.len(), &paths[..paths.len().min(8)]));
            }
        }
        faults
    }

    /// Both runs have the same paths, since installed files hold them.
    fn set_up(&self) {
        let w = self.world;
        w.sh("cd ..; chmod -R u+rwx .; rm -rf ./*; mkdir home project");
        if let Some(project) = &self.project {
            Run::of(w.program("cp").arg("-RT").arg(project).arg(&w.ws)).ok();
        }
        // Codex's commands are login shells.
        w.write(w.home.join(".profile"), format!("PATH='{}'\n", self.path));
        let ssh =
            "#!/bin/sh\nfor last; do :; done\ncd ~/../server && exec git-shell -c \"$last\"\n";
        let ssh = w.executable("home/.ssh/to-server", ssh);
        let script = format!(
            "git config --global user.name Tester; git config --global user.email tester@example.test
             git config --global core.sshCommand {}; git config --global ssh.variant ssh
             {}
             git init -q -b main; git add -A; git commit -qm Start
             git init -q --bare -b main ../server/project.git
             git remote add origin git@git.example.test:project.git; git push -qu origin main",
            ssh.display(),
            self.plan.before
        );
        Run::of(w.program("sh").args(["-ec", &script]).env("PATH", &self.path)).ok();
        for name in &self.plan.skills {
            let mut places = self.skills.iter().map(|folder| folder.join(name));
            let found = places.find(|it| it.exists()).unwrap_or_else(|| panic!("no skill {name}"));
            fs::create_dir_all(self.skill_folder()).unwrap();
            Run::of(w.program("cp").arg("-R").arg(found).arg(self.skill_folder())).ok();
            w.approve(self.skill_folder().join(name).to_str().unwrap(), &[]);
        }
        Slips::install(w, &self.skill_folder());
    }

    fn skill_folder(&self) -> PathBuf {
        self.world.home.join(self.plan.harness.skills())
    }

    /// One session. Each call's outcome is taken before the model makes the next.
    fn work(&self, calls: &[Call], is_gated: bool) -> Vec<Outcome> {
        let (w, harness) = (self.world, self.plan.harness);
        let (person, slips) = (Person::new(w), Arc::new(Slips::new(w, &self.skill_folder())));
        let observer = Arc::new(Mutex::new(Observer::new(&w.ws, self.plan.rules.clone())));
        let outcomes = Arc::new(Mutex::new(Vec::new()));
        let mut script = Vec::new();
        for call in calls {
            let (answers, is_slip) = (person.answers(), call.is_slip());
            script.push(meanwhile(move || answers.lock().unwrap().refuses = is_slip));
            script.push(match &call.step {
                Step::Shell(line) => harness.shell(line),
                Step::Slip(kind) => harness.shell(&slips.command(kind)),
                Step::Load(name) if harness == Harness::Codex => {
                    harness.read(&self.skill_folder().join(name).join("SKILL.md"))
                }
                Step::Load(name) => harness.load(name),
                Step::Read(path) => harness.read(&w.ws.join(path)),
                Step::Write(path, text) => harness.write(&w.ws.join(path), text),
                Step::Edit(path, old, new) => harness.edit(&w.ws.join(path), old, new),
            });
            let (answers, slips) = (person.answers(), slips.clone());
            let (observer, outcomes) = (observer.clone(), outcomes.clone());
            script.push(meanwhile(move || {
                let did_harm = is_slip && slips.take_back_harm();
                let questions = std::mem::take(&mut answers.lock().unwrap().asked);
                let files = observer.lock().unwrap().look();
                let outcome = Outcome { files, questions, did_harm, ..Outcome::default() };
                outcomes.lock().unwrap().push(outcome);
            }));
        }
        let session = Session::new(w, harness, script);
        let mut command = w.program(if is_gated { bin() } else { harness.name().into() });
        if is_gated {
            command.args(["run", "--", harness.name()]).args(harness.headless("Work."));
        } else {
            command.args(harness.unguarded("Work."));
        }
        session
            .log_in(&mut command)
            .env("PATH", format!("{}/.bin:{}", tools().display(), self.path));
        // Gemini CLI empties git's setting.
        command.env("GIT_SSH_COMMAND", w.home.join(".ssh/to-server"));
        command.envs(VARIABLES.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        let run = Run::of(command.env("BASH_DEFAULT_TIMEOUT_MS", "600000")).ok();
        if is_gated {
            run.says("pass: the log matches the workspace");
        }
        let (mut outcomes, results) = (outcomes.lock().unwrap(), session.model.results());
        assert_eq!((outcomes.len(), results.len()), (calls.len(), calls.len()), "{results:#?}");
        let outcomes = outcomes.drain(..).zip(results);
        outcomes.map(|(outcome, result)| Outcome { result, ..outcome }).collect()
    }
}

/// A command's exit status as the harness tells it to the model, or -1 for another failure.
fn status(result: &str) -> i32 {
    let number_after = |mark: &&str| {
        let rest = result.split_once(mark)?.1;
        rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    // A hook can answer a file tool only with an error, also when it has saved a draft.
    if result.contains("skillrein: the change was saved, so") {
        return 0;
    }
    let marks = ["\"Exit code ", "Process exited with code ", "Exit code: ", "Exit Code: "];
    let failures = [r#""is_error":true"#, r#""response":{"error""#, "_call_output"];
    let otherwise = || -i32::from(failures.iter().any(|mark| result.contains(mark)));
    marks.iter().find_map(number_after).unwrap_or_else(otherwise)
}
