//! What a scan yields.

use std::fmt;

use serde::{Deserialize, Serialize};
use skillrein_core::base::Error;

use super::Rule;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Pass,
    Warn,
    Deny,
}

skillrein_core::display_as_serde!(Verdict);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Worth knowing; it leaves the verdict at `pass`.
    Note,
    /// Worth a look before approving.
    Warn,
    /// What a reviewer would refuse.
    Deny,
}

skillrein_core::display_as_serde!(Severity);

impl Severity {
    /// For what the text itself shows as an example or a warning. That never removes a finding,
    /// since the skill wrote it.
    pub(crate) fn softened(self) -> Self {
        if self == Self::Deny { Self::Warn } else { Self::Note }
    }
}

/// A line of a file within the skill. What concerns a whole file is at its line 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Place {
    pub file: String,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    #[serde(flatten)]
    pub place: Place,
    pub message: String,
    pub excerpt: String,
    /// Where the data came from, when a flow ends at `place`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Place>,
}

impl Finding {
    /// How an approval's record names it, once it is accepted.
    pub fn record(&self) -> String {
        format!("{} at {}: {}", self.rule, self.place, self.message)
    }
}

/// How surely a piece of code will run; the surest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Voice {
    /// In SKILL.md, which the agent follows.
    Instruction,
    Script,
    /// In another document.
    Reference,
    /// In a sentence, or in a block that is not marked as code.
    Mention,
    /// Described, or shown as something not to do.
    Caution,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Runs,
    Contacts,
    Reads,
    Writes,
    Deletes,
}

impl Verb {
    pub const ALL: [Self; 5] =
        [Self::Runs, Self::Contacts, Self::Reads, Self::Writes, Self::Deletes];
}

skillrein_core::display_as_serde!(Verb);

/// Something that the skill's code does, at the surest place that does it.
#[derive(Clone, Debug, Serialize)]
pub struct Activity {
    pub verb: Verb,
    /// A program, a host or a path; `*` stands for a part that is set at run time.
    pub target: String,
    #[serde(flatten)]
    pub place: Place,
    pub voice: Voice,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The gravest first.
    pub findings: Vec<Finding>,
    pub activities: Vec<Activity>,
    /// Code in its documents that saves a file, which the agent will write a script after. Each has
    /// its language's extension.
    pub script_examples: Vec<(&'static str, Place)>,
    /// The frontmatter's `allowed-tools`: a request, never a grant.
    pub requested_tools: Vec<String>,
}

impl Report {
    /// What cannot be read cannot be vouched for.
    pub fn unreadable(error: &Error) -> Self {
        let finding = Finding {
            rule: Rule::Unreadable,
            severity: Severity::Deny,
            place: Place { file: "SKILL.md".to_owned(), line: 1 },
            message: error.to_string(),
            excerpt: String::new(),
            origin: None,
        };
        Self { findings: vec![finding], ..Self::default() }
    }

    pub fn verdict(&self) -> Verdict {
        match self.findings.iter().map(|finding| finding.severity).max() {
            Some(Severity::Deny) => Verdict::Deny,
            Some(Severity::Warn) => Verdict::Warn,
            Some(Severity::Note) | None => Verdict::Pass,
        }
    }

    pub fn denials(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Deny)
    }
}
