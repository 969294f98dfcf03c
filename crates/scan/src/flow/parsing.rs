//! Gets the code that is to be followed, once each, and reports what could not be had.

use std::sync::Arc;

use super::{Flow, Site};
use crate::{
    Rule, Severity,
    bundle::FileId,
    kind::Language,
    report::Voice,
    syntax::{Expr, Gap},
};

impl Flow<'_> {
    pub(super) fn parse_script(&mut self) -> Arc<Expr> {
        let Site { file, language, .. } = self.frame.site;
        if let Some(code) = self.scripts.get(&(file, language)) {
            return code.clone();
        }
        let text = self.text_of(file);
        let code = self.parse(language, &text);
        self.scripts.insert((file, language), code.clone());
        code
    }

    pub(super) fn parse_string(&mut self, language: Language, text: &Arc<str>) -> Arc<Expr> {
        self.spend(text.len());
        if let Some(code) = self.strings.get(&(text.clone(), language)) {
            return code.clone();
        }
        let code = self.parse(language, text);
        self.strings.insert((text.clone(), language), code.clone());
        code
    }

    fn parse(&mut self, language: Language, text: &str) -> Arc<Expr> {
        let parsed = self.reader.parse(language, text);
        parsed.gap.into_iter().for_each(|gap| self.report_gap(gap));
        parsed.code
    }

    pub(super) fn report_gap(&mut self, gap: Gap) {
        let Site { file, voice, in_string, .. } = self.frame.site;
        match gap {
            Gap::Limit(what) => {
                if self.limits_met.insert((file, what)) {
                    let message = format!("not analysed in full: it is over the limit of {what}");
                    self.notes.add(Rule::Incomplete, Severity::Warn, self.spot(), message);
                }
            }
            // Bundlers import these; they are followed all the same, since Node would run them.
            Gap::Syntax { .. }
                if self
                    .bundle
                    .path(file)
                    .extension()
                    .is_some_and(|it| it == "css" || it == "scss" || it == "svg") => {}
            Gap::Syntax { row } if voice == Voice::Script && !in_string => {
                let message = "the parser lost its way here, and may have missed something";
                self.notes.add(Rule::Incomplete, Severity::Warn, file.at(row + 1), message);
            }
            // Examples in documents are often fragments.
            Gap::Syntax { .. } => {}
        }
    }

    pub(super) fn text_of(&mut self, file: FileId) -> String {
        let text = self.bundle.text(file).unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            String::new()
        });
        self.spend(text.len());
        text
    }
}
