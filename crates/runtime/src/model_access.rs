//! What an agent in the sandbox needs to reach its model, as the person's variables describe it.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
};

use skillrein_core::model::{
    HostPattern, Rule, RuleEffect,
    credential::{Binding, SECRET_GRANT, SecretName},
    secrets::is_credential,
    services::Service,
};
use url::Url;

/// For each provider, the variables that hold its key, and those that name another endpoint.
const PROVIDERS: [(&str, &str); 9] = [
    ("OPENAI_API_KEY", "OPENAI_BASE_URL OPENAI_API_BASE"),
    ("ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"),
    ("OPENROUTER_API_KEY", ""),
    ("DEEPSEEK_API_KEY", ""),
    ("GROQ_API_KEY", ""),
    ("MISTRAL_API_KEY", ""),
    ("XAI_API_KEY", ""),
    ("", "OLLAMA_API_BASE"),
];

#[derive(Default)]
pub struct ModelAccess {
    pub hosts: BTreeSet<String>,
    /// The agent gets a placeholder for each.
    keys: Vec<SecretName>,
    /// Its settings, which it gets as they are.
    pub(crate) variables: Vec<String>,
}

impl ModelAccess {
    /// Binds each provider's key to its endpoint, unless the person has among their `secrets`.
    pub(crate) fn find(agent: &str, secrets: &mut BTreeMap<SecretName, Binding>) -> Self {
        let mut access = Self { variables: own_variables(agent), ..Self::default() };
        for (key, endpoints) in PROVIDERS {
            let mut hosts = Vec::new();
            for variable in endpoints.split_whitespace() {
                if let Some(host) = endpoint_in(variable) {
                    access.variables.push(variable.to_owned());
                    hosts.push(host);
                }
            }
            if let Some((service, name)) = Service::of_variable(key).zip(key.parse().ok())
                && (secrets.contains_key(&name) || env::var(key).is_ok_and(|it| !it.is_empty()))
            {
                let mut binding = service.binding(key);
                if hosts.is_empty() {
                    hosts.clone_from(&binding.hosts);
                }
                binding.hosts.clone_from(&hosts);
                access.keys.push(name.clone());
                secrets.entry(name).or_insert(binding);
            }
            access.hosts.extend(hosts.iter().map(HostPattern::to_string));
        }
        access
    }

    pub(crate) fn rules(&self) -> impl Iterator<Item = Rule> {
        let hosts = self.hosts.iter().map(|host| format!("net.egress({host})"));
        let keys = self.keys.iter().map(|name| format!("tool.invoke({SECRET_GRANT}{name})"));
        hosts.chain(keys).filter_map(|text| text.parse().ok()).map(|capability| Rule {
            effect: RuleEffect::Allow,
            capability,
            skill: None,
            agent_only: false,
        })
    }
}

/// The host and port of the URL in this variable. One with a login in it is a credential.
fn endpoint_in(variable: &str) -> Option<HostPattern> {
    let url = Url::parse(env::var(variable).ok()?.trim()).ok()?;
    let has_login = !url.username().is_empty() || url.password().is_some();
    let host = url.host_str().filter(|host| !has_login && !host.contains('*'))?;
    format!("{host}:{}", url.port_or_known_default()?).parse().ok()
}

/// Those that start with the agent's name, or that choose a model, and are no credentials.
fn own_variables(agent: &str) -> Vec<String> {
    let prefix = format!("{}_", agent.to_ascii_uppercase().replace('-', "_"));
    let all = env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, value)| {
        (name.starts_with(&prefix) || name.ends_with("_MODEL")) && !is_credential(name, value)
    })
    .map(|(name, _)| name)
    .collect()
}
