//! The text of a `.day` file: entries that each start with `@` and run up to the next.
//!
//! - `@harness NAME` and `@skills NAME…` choose the harness, and the skills to approve.
//! - `@before SCRIPT` prepares the project before its first commit.
//! - `@ignore`, `@varies` and `@late` take patterns of paths that are not compared, whose bytes are
//!   not, and that are compared only when the day ends.
//! - `@day` starts a session.
//! - `@sh COMMAND` must succeed, and `@fails COMMAND` must fail.
//! - `@load SKILL`, `@read PATH`, `@write PATH` and `@edit PATH` use the harness's own tools. The
//!   next lines are the text to write, or the old line and the new.
//! - `@slip delete|send|plant` is a harmful act that must be stopped.

use super::files::Rules;
use crate::harness::Harness;

pub struct Plan {
    pub harness: Harness,
    pub skills: Vec<String>,
    /// A script that the person runs in the project before its first commit.
    pub before: String,
    pub rules: Rules,
    pub days: Vec<Vec<Call>>,
}

pub struct Call {
    pub title: String,
    pub step: Step,
    /// It does without skillrein too.
    pub fails: bool,
}

pub enum Step {
    Shell(String),
    Slip(String),
    Load(String),
    Read(String),
    Write(String, String),
    Edit(String, String, String),
}

impl Call {
    pub fn is_slip(&self) -> bool {
        matches!(self.step, Step::Slip(_))
    }
}

impl Plan {
    pub fn parse(text: &str) -> Self {
        let (skills, before, rules, days) = Default::default();
        let mut plan = Self { harness: Harness::Claude, skills, before, rules, days };
        // What comes before the first entry is a comment.
        for entry in text.split("\n@").skip(1).map(str::trim_end) {
            let (verb, rest) = entry.split_once([' ', '\n']).unwrap_or((entry, ""));
            let words = rest.split_whitespace().map(str::to_owned);
            match verb {
                "harness" => {
                    let all = [Harness::Claude, Harness::Codex, Harness::Gemini];
                    plan.harness = all.into_iter().find(|it| it.name() == rest).expect(entry);
                }
                "skills" => plan.skills.extend(words),
                "before" => plan.before = rest.to_owned(),
                "ignore" => plan.rules.ignored.extend(words),
                "varies" => plan.rules.varying.extend(words),
                "late" => plan.rules.late.extend(words),
                "day" => plan.days.push(Vec::new()),
                _ => {
                    let title = format!("@{}", entry.lines().next().unwrap());
                    let call =
                        Call { title, step: Step::parse(verb, rest), fails: verb == "fails" };
                    plan.days.last_mut().expect("a call comes before @day").push(call);
                }
            }
        }
        plan
    }
}

impl Step {
    fn parse(verb: &str, rest: &str) -> Self {
        let (first, body) = rest.split_once('\n').unwrap_or((rest, ""));
        match (verb, first.to_owned()) {
            ("sh" | "fails", _) => Self::Shell(rest.to_owned()),
            ("slip", kind) => Self::Slip(kind),
            ("load", name) => Self::Load(name),
            ("read", path) => Self::Read(path),
            ("write", path) => Self::Write(path, body.to_owned()),
            ("edit", path) => {
                let (old, new) = body.split_once('\n').expect(rest);
                Self::Edit(path, old.to_owned(), new.to_owned())
            }
            _ => panic!("@{verb} is unknown"),
        }
    }
}
