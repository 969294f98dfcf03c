//! `skillrein demo`: a bundled skill goes through the real commands, in a temporary folder.

use std::{env, path::PathBuf};

use skillrein_core::base::{
    Error, Result,
    text::{say, shell_quote},
};
use skillrein_sandbox as sandbox;

use super::{Exit, SUCCESS, trial::Trial};

const SKILL: &str = "../tidy-notes";
const INDEX: &str = "../tidy-notes/scripts/index.sh";
const SWEEP: &str = "../tidy-notes/scripts/sweep.sh";
const INDEX_SCRIPT: &str = include_str!("../../examples/tidy-notes/scripts/index.sh");
const OLD_INDEX: &str = "- an index that is out of date\n";
const FILES: [(&str, &str); 6] = [
    ("../tidy-notes/SKILL.md", include_str!("../../examples/tidy-notes/SKILL.md")),
    (INDEX, INDEX_SCRIPT),
    (SWEEP, include_str!("../../examples/tidy-notes/scripts/sweep.sh")),
    ("notes/budget.md", "Budget for the spring\nstatus: done\n"),
    ("notes/launch.md", "Launch checklist\nstatus: open\n"),
    ("index/notes.md", OLD_INDEX),
];

struct Tour {
    trial: Trial,
    steps: u32,
}

pub fn run() -> Result<Exit> {
    let mut tour = Tour { trial: Trial::new(&state_parent())?, steps: 0 };
    FILES.iter().try_for_each(|(path, text)| tour.trial.write(path, text))?;
    say!(
        "A tour of skillrein, in {}. Every command below really runs.",
        tour.trial.workspace.display()
    );
    let fault = tour.trial.sandbox_fault()?;

    tour.step("Approve a skill, granting it the index folder and nothing else.");
    tour.command(&["approve", SKILL, "--cap", "fs.write.irrev(index/**)", "--yes"], 0)?;
    match fault {
        None => tour.gated()?,
        Some(cause) => tour.without_sandbox(&cause)?,
    }
    say!("");
    say!(
        "Next, in a project of your own:  skillrein approve DIR, then skillrein exec --skill DIR -- CMD"
    );
    Ok(SUCCESS)
}

/// A temporary folder that can hold an overlay's attributes, as tmpfs cannot before Linux 6.6.
fn state_parent() -> PathBuf {
    let holds_attributes = |dir: &PathBuf| {
        let flags = rustix::fs::XattrFlags::empty();
        tempfile::tempfile_in(dir)
            .is_ok_and(|file| rustix::fs::fsetxattr(file, "user.test", b"", flags).is_ok())
    };
    let own = env::var_os("SKILLREIN_HOME").map(PathBuf::from);
    own.into_iter()
        .chain([env::temp_dir(), "/var/tmp".into()])
        .find(holds_attributes)
        .unwrap_or_else(env::temp_dir)
}

impl Tour {
    fn gated(&mut self) -> Result<()> {
        self.step("Granted work runs with no question, although it overwrites a file.");
        self.exec(INDEX, 0)?;
        self.show("index/notes.md", |text| text.contains("Launch checklist"))?;

        self.step(
            "A deletion outside the grant is held back. You would be asked; here deny-all answers.",
        );
        self.exec(SWEEP, 77)?;
        self.show("notes/budget.md", |text| text.contains("Budget"))?;

        self.step("Someone edits the skill after approval. The approved bytes run instead.");
        self.drift()?;
        self.trial.write("notes/travel.md", "Travel plans\n")?;
        let before = self.trial.read("index/notes.md");
        self.exec(INDEX, 0)?;
        self.show("index/notes.md", |text| text.contains("Travel plans"))?;

        self.step("The log is intact, and it explains the workspace exactly.");
        self.command(&["audit", "verify"], 0)?;
        self.command(&["audit", "check"], 0)?;

        self.step("Undo the last command.");
        self.command(&["undo"], 0)?;
        self.show("index/notes.md", |text| Some(text) == before.as_deref())?;

        self.step("A change behind the gate's back does not go unnoticed.");
        self.edit("notes/launch.md", "Launch cancelled\n")?;
        self.command(&["audit", "check"], 1)
    }

    fn without_sandbox(&mut self, cause: &str) -> Result<()> {
        say!("");
        say!("The sandbox cannot be built here ({cause}), so staging and undo cannot be shown.");
        sandbox::remedies(cause).iter().for_each(|line| say!("  {line}"));

        self.step(
            "Nothing runs unconfined silently: the command becomes a request, which is refused.",
        );
        self.exec(INDEX, 77)?;
        self.show("index/notes.md", |text| text == OLD_INDEX)?;
        self.step("The refusal is in the log, which is intact and matches the workspace.");
        self.command(&["audit", "verify"], 0)?;
        self.command(&["audit", "check"], 0)?;
        self.step("An edit after approval is noticed.");
        self.drift()
    }

    fn step(&mut self, title: &str) {
        self.steps += 1;
        say!("");
        say!("{}. {title}", self.steps);
    }

    fn drift(&self) -> Result<()> {
        self.edit(
            INDEX,
            &INDEX_SCRIPT.replace("done > index/notes.md", "done > /dev/null; : > index/notes.md"),
        )?;
        self.command(&["verify", SKILL], 1)
    }

    fn edit(&self, path: &str, text: &str) -> Result<()> {
        say!("   (the tour edits {path})");
        self.trial.write(path, text)
    }

    fn exec(&self, script: &str, expected: i32) -> Result<()> {
        self.command(
            &["exec", "--skill", SKILL, "--broker", "deny-all", "--", "sh", script],
            expected,
        )
    }

    fn command(&self, arguments: &[&str], expected: i32) -> Result<()> {
        say!("   $ skillrein {}", Vec::from_iter(arguments.iter().map(shell_quote)).join(" "));
        let ran = self.trial.run(arguments)?;
        ran.output.lines().for_each(|line| say!("   {line}"));
        ran.status
            .filter(|status| *status != 0)
            .iter()
            .for_each(|status| say!("   (exit status {status})"));
        if ran.status == Some(expected) { Ok(()) } else { Err(off_course()) }
    }

    fn show(&self, path: &str, as_told: impl Fn(&str) -> bool) -> Result<()> {
        let text = self.trial.read(path).ok_or_else(off_course)?;
        say!("   $ cat {path}");
        text.lines().for_each(|line| say!("   {line}"));
        if as_told(&text) { Ok(()) } else { Err(off_course()) }
    }
}

fn off_course() -> Error {
    Error::check("that step did not do what it should").help("`skillrein doctor` may say why")
}
