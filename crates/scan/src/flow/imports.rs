//! Finds what an import names: a file of the skill, or something from outside.

use super::{
    Flow,
    value::{Shape, Value},
};
use crate::kind::Language;

impl Flow<'_> {
    pub(super) fn import(&mut self, name: &str) -> Value {
        let name = name.strip_prefix("node:").unwrap_or(name);
        if name.starts_with("http") && name.contains("://") {
            return self.run_address(&Value::text(name));
        }
        if let Some(module) = self.import_bundled(name) {
            return module;
        }
        // A script may have written the module first.
        let is_python = self.frame.site.language == Language::Python;
        let file = if is_python { format!("{name}.py") } else { name.to_owned() };
        self.judge_file(&Value::text(file));
        self.symbol(&name.replace('/', "."))
    }

    pub(super) fn import_bundled(&mut self, name: &str) -> Option<Value> {
        let is_python = self.frame.site.language == Language::Python;
        let candidates = if is_python {
            // A bundled file with a library's name must not blind the scanner to the library.
            if super::library::is_modelled(name) {
                return None;
            }
            let path = name.trim_start_matches('.').replace('.', "/");
            vec![format!("{path}.py"), format!("{path}/__init__.py")]
        } else if name.starts_with(['.', '/']) {
            let stem = name.trim_end_matches(".js");
            let ends = ["", ".js", ".ts", ".mjs", ".cjs", ".tsx", "/index.js", "/index.ts"];
            Vec::from(ends.map(|end| format!("{stem}{end}")))
        } else {
            return None;
        };
        let file = candidates.iter().find_map(|path| self.bundled(path))?;
        let extension = self.bundle.path(file).extension().and_then(|it| it.to_str());
        if extension == Some("json") {
            let text = self.read(&Value::text(name));
            return Some(self.parse_json(&text));
        }
        let language = extension.and_then(Language::named).unwrap_or(Language::JavaScript);
        let (scope, _) = self.load(file, language);
        if self.bundle.path(file).ends_with("__init__.py") {
            self.scopes.set(scope, "__package__".into(), Value::symbol(name));
        }
        let exports = self.scopes.own(scope, "exports").filter(|_| !is_python).cloned();
        Some(exports.unwrap_or_else(|| Shape::Object(scope).into()))
    }
}
