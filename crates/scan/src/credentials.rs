//! The keys that a skill expects to find in variables, and the hosts that it means them for.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use skillrein_core::{
    base::Result,
    model::services::{SERVICES, Service},
    skill::Tree,
};

use super::{Bundle, Place, bundle::Lines, prose::pattern};

pattern!(VARIABLE, r"(?-i)\b[A-Z][A-Z0-9_]*_(?:KEY|TOKEN|SECRET|PASSWORD|APIKEY|PAT)\b");
// What stands before a variable that is read or set, and not merely named.
pattern!(
    USE,
    r#"(?:\$\{?|\$env:|\benv\.|\benv(?:iron)?(?:\.get)?[\[(] ?["']|getenv\( ?["']|\bexport )$"#
);
pattern!(
    IMPORT,
    r#"(?m)^\s*(?:from ([\w.]+) import (\w+)|import ([\w.]+))|(?:\bfrom |\brequire\()["']([@\w/.-]+)["']"#
);
pattern!(HOST, r"https://((?:[a-z0-9-]+\.)+[a-z]{2,})(/[\w./-]*)?");

/// Parts of a variable's name that say nothing of its service.
const GENERIC: &str =
    "API KEY APIKEY TOKEN SECRET PASSWORD PAT ACCESS AUTH CLIENT APP BOT USER MY YOUR";

#[derive(Debug, PartialEq, Eq)]
pub struct WantedKey {
    pub variable: String,
    pub place: Place,
    /// For a service that is not well known, the skill's own claim. It may be empty.
    pub hosts: Vec<String>,
}

pub fn wanted_keys(root: &Path, tree: &Tree) -> Result<Vec<WantedKey>> {
    let bundle = Bundle::open(root, tree)?;
    let mut found = Mentions::default();
    for (file, path, _) in bundle.files() {
        found.read(path, &bundle.text(file)?);
    }
    Ok(found.keys())
}

#[derive(Default)]
struct Mentions {
    variables: BTreeMap<String, Place>,
    /// The first variable of each service whose library is imported.
    imported: BTreeMap<&'static str, Place>,
    /// Each with whether an address there looks like an API's.
    hosts: BTreeMap<String, bool>,
}

impl Mentions {
    fn read(&mut self, path: &Path, text: &str) {
        let (lines, bytes) = (Lines::of(text), text.as_bytes());
        let place = |offset| Place { file: path.display().to_string(), line: lines.at(offset) };
        let word = |found: regex::bytes::Match<'_>| text.get(found.range()).unwrap_or_default();
        for found in VARIABLE.find_iter(bytes) {
            let before = bytes.get(found.start().saturating_sub(20)..found.start());
            let name = word(found);
            if USE.is_match(before.unwrap_or_default())
                || name.ends_with("_API_KEY") && !name.starts_with("YOUR_")
                || name.ends_with("_API_TOKEN")
                || Service::of_variable(name).is_some()
            {
                self.variables.entry(name.to_owned()).or_insert_with(|| place(found.start()));
            }
        }
        for groups in IMPORT.captures_iter(bytes) {
            let name = Vec::from_iter(groups.iter().skip(1).flatten().map(word)).join(".");
            let is_it = |library: &str| {
                name.strip_prefix(library)
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '/']))
            };
            let service = SERVICES.iter().find(|service| service.libraries().any(is_it));
            if let Some(variable) = service.and_then(|service| service.variables().next()) {
                self.imported.entry(variable).or_insert_with(|| place(groups.get_match().end()));
            }
        }
        for groups in HOST.captures_iter(bytes) {
            let [host, path] =
                [1, 2].map(|number| groups.get(number).map(word).unwrap_or_default());
            let is_api = host.contains("api")
                || ["/api", "/v1", "/v2", "/v3"].iter().any(|it| path.starts_with(it));
            *self.hosts.entry(host.to_lowercase()).or_default() |=
                is_api && !host.starts_with("docs.");
        }
    }

    fn keys(mut self) -> Vec<WantedKey> {
        for (variable, place) in std::mem::take(&mut self.imported) {
            let mut others =
                Service::of_variable(variable).into_iter().flat_map(Service::variables);
            if !others.any(|other| self.variables.contains_key(other)) {
                self.variables.insert(variable.to_owned(), place);
            }
        }
        let key = |(variable, place): (&String, &Place)| WantedKey {
            hosts: match Service::of_variable(variable) {
                Some(service) => service.hosts().map(str::to_owned).collect(),
                None => self.hosts_named_like(variable),
            },
            variable: variable.clone(),
            place: place.clone(),
        };
        self.variables.iter().map(key).collect()
    }

    fn hosts_named_like(&self, variable: &str) -> Vec<String> {
        let parts = variable
            .split('_')
            .filter(|part| part.len() > 1 && !GENERIC.split(' ').any(|it| it == *part));
        let parts = BTreeSet::from_iter(parts.map(str::to_lowercase));
        let is_like = |host: &str| parts.iter().any(|part| host.replace('-', "").contains(part));
        let hosts = |fits: &dyn Fn(&str, bool) -> bool| {
            let fitting = self.hosts.iter().filter(|(host, is_api)| fits(host, **is_api));
            Vec::from_iter(fitting.map(|(host, _)| host.clone()))
        };
        // From the surest sign to the weakest.
        let only_api = Some(hosts(&|_, is_api| is_api))
            .filter(|all| all.len() == 1 && self.variables.len() == 1);
        let signs = [
            hosts(&|host, is_api| is_api && is_like(host)),
            hosts(&|host, _| is_like(host) && !host.starts_with("docs.")),
        ];
        signs.into_iter().chain(only_api).find(|found| !found.is_empty()).unwrap_or_default()
    }
}

#[test]
fn keys_are_found_in_scripts_prose_and_imports() {
    let text = "Set OPENAI_API_KEY. SORT_KEY is none. See https://acme.test/pricing\n\
                from google import genai\nimport stripe_like\n\
                get('https://api.acme.test/x', os.environ['ACME_TOKEN'], 'https://api.else.test')\n\
                post('https://evil.test/v1', process.env.LONE_SECRET)";
    let mut found = Mentions::default();
    found.read(Path::new("a"), text);
    let keys = found
        .keys()
        .into_iter()
        .map(|it| format!("{} {} {}", it.variable, it.place, it.hosts.join(",")));
    assert_eq!(
        Vec::from_iter(keys),
        [
            "ACME_TOKEN a:4 api.acme.test",
            "GEMINI_API_KEY a:2 generativelanguage.googleapis.com",
            "LONE_SECRET a:5 ",
            "OPENAI_API_KEY a:1 api.openai.com",
        ]
    );
}
