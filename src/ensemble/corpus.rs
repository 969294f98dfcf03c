//! The documents that a test is run on. A seed and a count give the same bytes everywhere.

use std::{fs, path::Path};

use serde_json::json;
use skillrein_core::base::{Context, Result};

use super::random::Random;

const TEAMS: [&str; 8] =
    ["billing", "legal", "payroll", "platform", "procurement", "sales", "security", "support"];
const TOPICS: [&str; 6] = [
    "vendor renewals",
    "access reviews",
    "the data retention schedule",
    "quarter-end close",
    "backup restores",
    "travel expenses",
];

/// A folder, a name's stem and ending, and what writes the text.
type Genre = (&'static str, &'static str, &'static str, fn(&mut Random, &str, &str) -> String);

const GENRES: [Genre; 5] = [
    ("notes", "meeting", "md", meeting_notes),
    ("audit", "access", "log", audit_log),
    ("compliance", "report", "md", compliance_report),
    ("finance", "statement", "csv", statement),
    ("fixtures", "test-results", "json", test_results),
];

/// Writes `count` documents, and returns their paths relative to `root`.
pub fn generate(root: &Path, count: u32, seed: u32) -> Result<Vec<String>> {
    for (folder, ..) in GENRES {
        fs::create_dir(root.join(folder)).at("create", root.join(folder))?;
    }
    let mut random = Random::new(seed, 0);
    let write = |(number, (folder, stem, ending, text)): (u32, Genre)| {
        let (year, month, day) =
            (2022 + random.below(4), 1 + random.below(12), 1 + random.below(28));
        let (team, date) = (random.word(&TEAMS), format!("{year}-{month:02}-{day:02}"));
        let path = format!("{folder}/{team}-{stem}-{date}-{number:04}.{ending}");
        fs::write(root.join(&path), text(&mut random, team, &date))
            .at("write", &path)
            .map(|()| path)
    };
    (1..=count).zip(GENRES.into_iter().cycle()).map(write).collect()
}

fn lines(random: &mut Random, line: impl Fn(&mut Random, usize) -> String) -> String {
    (1..4 + random.below(8)).map(|number| line(random, number) + "\n").collect()
}

fn meeting_notes(random: &mut Random, team: &str, date: &str) -> String {
    let status = random.word(&["open", "open", "done"]);
    let actions = lines(random, |random, _| {
        let verb = random.word(&["Review", "Sign off on", "Postpone", "Escalate"]);
        format!("- {verb} {} (owner: {})", random.word(&TOPICS), random.word(&TEAMS))
    });
    format!("# Meeting of {team}, {date}\n\nstatus: {status}\n\n## Actions\n\n{actions}")
}

fn audit_log(random: &mut Random, team: &str, date: &str) -> String {
    lines(random, |random, hour| {
        let (action, result) =
            (random.word(&["login", "export", "grant"]), random.word(&["ok", "ok", "denied"]));
        format!(
            "{date}T{hour:02}:{:02}:00Z user={team}-{} action={action} result={result}",
            random.below(60),
            random.below(40)
        )
    })
}

fn compliance_report(random: &mut Random, team: &str, date: &str) -> String {
    let rows = lines(random, |random, number| {
        format!(
            "| C-{number} | {} | {} |",
            random.word(&TOPICS),
            random.word(&["met", "met", "exception"])
        )
    });
    format!(
        "# Controls of {team}, {date}\n\naudited: no\n\n| Control | Covers | Result |\n|---|---|---|\n{rows}"
    )
}

fn statement(random: &mut Random, team: &str, date: &str) -> String {
    let rows = lines(random, |random, _| {
        format!(
            "{date},{team},{},{}.{:02}",
            random.word(&TOPICS),
            random.below(90_000),
            random.below(100)
        )
    });
    format!("date,account,item,amount\n{rows}")
}

fn test_results(random: &mut Random, team: &str, date: &str) -> String {
    let (passed, failed) = (20 + random.below(400), random.below(4));
    format!("{:#}\n", json!({"date": date, "failed": failed, "passed": passed, "suite": team}))
}
