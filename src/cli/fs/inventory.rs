//! `skillrein list` and `skillrein validate`: a source as a mount would find it, undecided.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use rayon::prelude::*;
use serde::Serialize;
use skillrein_core::{
    base::{
        Context, Error, Result, files,
        text::{count, note, say},
    },
    skill::{Frontmatter, Tree},
};
use skillrein_mount::{SourceListing, Views, open_source};

use crate::cli::{Exit, FAILED_CHECK, SUCCESS, print_json};

#[derive(clap::Args)]
pub struct ListArgs {
    source: PathBuf,
    /// Leave out skills whose frontmatter says `enabled: false`
    #[arg(long)]
    enabled_only: bool,
}

#[derive(clap::Args)]
pub struct ValidateArgs {
    source: PathBuf,
    #[arg(short, long, default_value = "text")]
    format: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Health {
    Ok,
    /// Some agents would skip it.
    Degraded,
    Error,
}

#[derive(Serialize)]
struct Row {
    name: String,
    path: String,
    description: String,
    enabled: bool,
    status: Health,
    message: Option<String>,
}

impl ListArgs {
    pub fn run(self) -> Result<()> {
        let rows = read_rows(&open_source(&self.source)?);
        if rows.is_empty() {
            say!("No skills found in {}", self.source.display());
        }
        let width = rows.iter().map(|row| row.name.len()).max().unwrap_or(0).min(32);
        for row in rows.iter().filter(|row| row.enabled || !self.enabled_only) {
            let Row { name, path, description, enabled, status, message } = row;
            match (status, message) {
                (Health::Error, Some(message)) => note!("note: {path} is left out: {message}"),
                _ => {
                    let (flag, line) =
                        (if *enabled { "" } else { "(disabled) " }, description.lines().next());
                    say!("{name:<width$}  {flag}{:.100}", line.unwrap_or_default());
                }
            }
        }
        Ok(())
    }
}

impl ValidateArgs {
    pub fn run(self) -> Result<Exit> {
        let source = open_source(&self.source)?;
        let mut rows = read_rows(&source);
        if let Err(error) = Views::load(&source) {
            rows.push(Row::failed(&source.join(Views::FILE), error));
        }
        let with = |status| Vec::from_iter(rows.iter().filter(|row| row.status == status));
        let (ok, warnings, errors) =
            (with(Health::Ok), with(Health::Degraded), with(Health::Error));
        if self.format == Format::Json {
            print_json(&serde_json::json!({
                "total": rows.len(), "success": ok.len(), "degraded": warnings.len(),
                "failed": errors.len(), "errors": errors, "warnings": warnings, "skills": rows,
            }))?;
        } else {
            for (word, rows) in [("degraded", &warnings), ("failed", &errors)] {
                for Row { path, message, .. } in rows {
                    say!("{word}: {path}: {}", message.as_deref().unwrap_or_default());
                }
            }
            let (total, ok, degraded, failed) =
                (count(rows.len(), "skill"), ok.len(), warnings.len(), errors.len());
            say!("{total}: {ok} ok, {degraded} degraded, {failed} failed");
        }
        Ok(if errors.is_empty() { SUCCESS } else { FAILED_CHECK })
    }
}

fn read_rows(source: &Path) -> Vec<Row> {
    let SourceListing { skills, skipped } = SourceListing::find(source, &HashSet::new(), |_| {});
    let folders = Vec::from_iter(skills.into_values());
    let read = folders
        .par_iter()
        .map(|folder| Row::read(folder).unwrap_or_else(|e| Row::failed(folder, e)));
    let mut rows: Vec<Row> = read.collect();
    rows.extend(skipped.iter().map(|(path, why)| Row::failed(path, why)));
    rows
}

impl Row {
    fn failed(path: &Path, error: impl ToString) -> Self {
        Self {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: path.display().to_string(),
            description: String::new(),
            enabled: true,
            status: Health::Error,
            message: Some(error.to_string()),
        }
    }

    fn read(folder: &Path) -> Result<Self> {
        let tree = Tree::read(folder)?;
        let main = tree.skill_md().filter(|path| tree.resolve(path).is_some());
        let main =
            folder.join(main.ok_or_else(|| Error::input("its SKILL.md is not a file of its own"))?);
        let text = files::decode_lossy(&fs::read(&main).at("read", &main)?);
        if text.trim().is_empty() {
            return Err(Error::input("its SKILL.md is empty"));
        }
        let (frontmatter, warnings) = Frontmatter::read(folder, &tree);
        let links = tree
            .escaping_links()
            .map(|link| format!("{} leads out, so it is never served", link.display()));
        let problems = Vec::from_iter(warnings.iter().map(ToString::to_string).chain(links));
        Ok(Self {
            description: frontmatter.description.unwrap_or_default(),
            enabled: !is_disabled(&text),
            status: if problems.is_empty() { Health::Ok } else { Health::Degraded },
            message: (!problems.is_empty()).then(|| problems.join("; ")),
            name: folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            path: folder.display().to_string(),
        })
    }
}

fn is_disabled(text: &str) -> bool {
    let mut lines = text.trim_start().lines().map(str::trim_end);
    let says_no = |line: &str| {
        let value = line.strip_prefix("enabled:").and_then(|rest| rest.split('#').next());
        value.is_some_and(|value| value.trim().eq_ignore_ascii_case("false"))
    };
    lines.next() == Some("---") && lines.take_while(|line| *line != "---").any(says_no)
}
