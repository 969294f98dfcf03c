//! A harness's command line, as far as it matters here.

use std::{ffi::OsString, path::PathBuf};

use skillrein_core::base::{Error, Result};

#[derive(Clone, Debug)]
pub struct Arguments(pub Vec<OsString>);

impl Arguments {
    /// Removes each use of an option, and returns the values.
    pub fn take(&mut self, names: &[&str]) -> Vec<String> {
        let (mut rest, mut values) = (std::mem::take(&mut self.0).into_iter(), Vec::new());
        while let Some(word) = rest.next() {
            let text = word.to_string_lossy();
            let joined = |name: &&str| match text.strip_prefix(name)? {
                value if name.starts_with("--") => value.strip_prefix('='),
                value => Some(value.strip_prefix('=').unwrap_or(value))
                    .filter(|_| !value.starts_with(' ')),
            };
            if names.contains(&&*text) {
                values.extend(rest.next().map(|value| value.to_string_lossy().into_owned()));
            } else if let Some(value) = names.iter().find_map(joined) {
                values.push(value.to_owned());
            } else if word == "--" {
                self.0.extend([word].into_iter().chain(rest.by_ref()));
            } else {
                self.0.push(word);
            }
        }
        values
    }

    /// The folders that an option names, made absolute.
    pub fn folders(&self, names: &[&str]) -> Vec<PathBuf> {
        let mut values = self.clone().take(names);
        // Some take several at once.
        for run in self.0.split(|word| names.iter().any(|name| word == name)).skip(1) {
            let more = run
                .iter()
                .filter_map(|word| word.to_str())
                .take_while(|word| !word.starts_with('-'));
            values.extend(more.map(str::to_owned));
        }
        let paths = values.iter().flat_map(|value| value.split(',').chain([value.as_str()]));
        paths
            .filter_map(|path| std::fs::canonicalize(path).ok())
            .filter(|path| path.is_dir())
            .collect()
    }

    /// Spells those of a long option by their real paths.
    pub fn resolve_folders(&mut self, name: &str) {
        let real = |path: &str| std::fs::canonicalize(path).ok().filter(|path| path.is_dir());
        let mut is_value = false;
        for word in self.0.iter_mut().take_while(|word| **word != "--") {
            let text = word.to_string_lossy().into_owned();
            if let Some(folder) = text.strip_prefix(&format!("{name}=")).and_then(real) {
                *word = format!("{name}=").into();
                word.push(folder);
            } else if let Some(folder) = is_value.then(|| real(&text)).flatten() {
                *word = folder.into();
            }
            is_value = text == name || is_value && !text.starts_with('-');
        }
    }

    pub fn has(&self, names: &[&str]) -> Option<String> {
        let words = self.0.iter().filter_map(|word| word.to_str()).take_while(|word| *word != "--");
        words
            .map(|word| word.split('=').next().unwrap_or(word))
            .find(|flag| names.contains(flag))
            .map(str::to_owned)
    }

    /// For options that would take the harness out from under the gate.
    pub fn refuse(&self, names: &[&str], why: &str) -> Result<()> {
        self.has(names).map_or(Ok(()), |name| {
            Err(Error::input(format!("{name} cannot be used under skillrein: it {why}"))
                .help("leave it out"))
        })
    }

    pub fn prepend(&mut self, words: impl IntoIterator<Item = impl Into<OsString>>) {
        self.0.splice(..0, words.into_iter().map(Into::into));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_option_is_found_in_each_spelling_but_not_after_two_dashes() {
        let mut arguments = Arguments(
            "-c a exec -cb --config=c --configure -- -c d".split(' ').map(Into::into).collect(),
        );
        assert_eq!(arguments.take(&["-c", "--config"]), ["a", "b", "c"]);
        assert_eq!(arguments.0, ["exec", "--configure", "--", "-c", "d"]);
    }
}
