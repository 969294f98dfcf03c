//! What an agent in the sandbox needs to reach its model, as the person's variables describe it.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
};

use skillrein_core::model::{
    HostPattern, Rule, RuleEffect,
    credential::{Binding, SECRET_GRANT, SecretName},
    secrets::is_credential,
    services::SERVICES,
};
use url::Url;

/// A local server's, which needs no key.
const KEYLESS_ENDPOINTS: [&str; 1] = ["OLLAMA_API_BASE"];

#[derive(Default)]
pub struct ModelAccess {
    pub hosts: BTreeSet<String>,
    /// The agent gets a placeholder for each.
    keys: Vec<SecretName>,
    /// Its settings, which it gets as they are.
    pub(crate) variables: Vec<String>,
}

impl ModelAccess {
    /// Binds each provider's key to its endpoint, unless the person has done so among their `secrets`.
    pub(crate) fn find(agent: &str, secrets: &mut BTreeMap<SecretName, Binding>) -> Self {
        let mut access = Self { variables: own_variables(agent), ..Self::default() };
        access.add_endpoints(&KEYLESS_ENDPOINTS);
        for service in &SERVICES {
            let Some(endpoints) = service.model_endpoints else { continue };
            let named = access.add_endpoints(endpoints);
            // Its other variables may hold a key for more than models.
            let Some(Ok(key)) = service.variables().next().map(str::parse::<SecretName>) else {
                continue;
            };
            if secrets.contains_key(&key) || env::var(key.as_str()).is_ok_and(|it| !it.is_empty()) {
                let mut binding = service.binding(key.as_str());
                if !named.is_empty() {
                    binding.hosts = named;
                }
                access.hosts.extend(binding.hosts.iter().map(HostPattern::to_string));
                access.keys.push(key.clone());
                secrets.entry(key).or_insert(binding);
            }
        }
        access
    }

    /// Returns the hosts that these variables name.
    fn add_endpoints(&mut self, variables: &[&str]) -> Vec<HostPattern> {
        let mut hosts = Vec::new();
        for variable in variables {
            if let Some(host) = endpoint_in(variable) {
                self.variables.push((*variable).to_owned());
                self.hosts.insert(host.to_string());
                hosts.push(host);
            }
        }
        hosts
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
