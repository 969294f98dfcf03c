//! A session's AgBOM, with the skills that it registered, as CycloneDX 1.6.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde_json::{Value, json};
use skillrein_core::base::Result;

use super::queries;
use crate::{
    registry::RegistryEntry,
    store::{Db, args},
    wire::{
        Name, Uuid,
        agbom::{Component, SkillFields, Type},
        digest::{Algorithm, AnyDigest},
        hooks::{Definition, Registration},
    },
};

type Properties = Vec<(&'static str, String)>;

pub fn export(db: &mut Db, id: &Uuid) -> Result<Value> {
    let found = queries::find_session(db, id)?;
    let (session, client) = (found.int(0)?, found.text(1)?);
    let mut all = BTreeMap::<Name, (Component, Properties)>::new();
    for row in db.query("SELECT document FROM components WHERE session = $1", &args![session])? {
        let component: Component = row.json(0)?;
        all.insert(component.id.clone(), (component, Vec::new()));
    }
    let present =
        "SELECT name, digest, state FROM presence WHERE session = $1 AND state <> 'removed'
        ORDER BY since";
    for row in db.query(present, &args![session])? {
        let (name, digest): (Name, AnyDigest) = (row.parse(0)?, row.parse(1)?);
        let registry_entry = RegistryEntry::read(db, &name, &digest)?;
        let is_denied = registry_entry.denial(db, &name, client)?.is_some();
        let facts = vec![
            ("skillrein:state", row.parse(2)?),
            ("skillrein:status", queries::status(&registry_entry, is_denied).to_owned()),
            ("skillrein:level", registry_entry.level().to_string()),
        ];
        let is_listed = |component: &Component| {
            let listed =
                component.skill_fields.as_ref().and_then(|skill| skill.definition.digest.digest());
            listed.is_some_and(|digest| registry_entry.digests.contains(&digest.to_string()))
        };
        if let Some((_, properties)) =
            all.get_mut(&name).filter(|(component, _)| is_listed(component))
        {
            *properties = facts;
        } else if let Some(claims) = queries::claims(db, &name, digest.as_str(), client)? {
            // Another version of a listed skill, or a skill with another component's id.
            let taken =
                all.contains_key(&name).then(|| format!("{name:.100}@{digest}").parse().ok());
            let id = taken.flatten().unwrap_or(name);
            all.insert(id.clone(), (registered(id, claims.registration), facts));
        }
    }
    let skills = all.values().filter_map(|(component, _)| component.skill_fields.as_ref());
    for model in BTreeSet::from_iter(skills.flat_map(|skill| skill.composition.models.clone())) {
        let unlisted = vec![("skillrein:unlisted", "true".to_owned())];
        all.entry(model.clone()).or_insert((Component::bare(model, Type::Model), unlisted));
    }

    let (mut components, mut services, mut compositions) = (Vec::new(), Vec::new(), Vec::new());
    for (component, properties) in all.values() {
        if let Some(parts) = component.composition() {
            let (known, unknown): (BTreeSet<_>, BTreeSet<_>) =
                parts.parts().partition(|id| all.contains_key(id));
            // A capability is only a composition, so nothing can refer to it as a part.
            let is_part = |id: &&Name| {
                all.get(id).is_some_and(|(part, _)| part.kind != Type::AgentCapability)
            };
            let reference = match component.kind {
                Type::AgentCapability => component.id.to_string(),
                _ => format!("{}#composition", component.id),
            };
            compositions.push(json!({
                "bom-ref": reference,
                "aggregate": if unknown.is_empty() { "complete" } else { "incomplete" },
                "assemblies": Vec::from_iter(known.into_iter().filter(is_part)),
            }));
        }
        let (list, kind) = match component.kind {
            Type::Model => (&mut components, Some("machine-learning-model")),
            Type::Tool | Type::Skill => (&mut components, Some("application")),
            Type::MemoryStore => (&mut components, Some("data")),
            Type::McpServer | Type::A2aPeer | Type::KnowledgeSource => (&mut services, None),
            Type::AgentCapability => continue,
        };
        list.push(render(component, kind, properties));
    }
    Ok(json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": format!("urn:uuid:{}", Uuid::random()?),
        "version": 1,
        "metadata": {
            "timestamp": Timestamp::now(),
            "tools": { "components": [
                { "type": "application", "name": "skillrein", "version": env!("CARGO_PKG_VERSION") },
            ] },
            "component": { "type": "application", "name": found.text(2)? },
            "properties": [{ "name": "acs:session_id", "value": id }],
        },
        "components": components,
        "services": services,
        "compositions": compositions,
    }))
}

fn registered(id: Name, claims: Registration) -> Component {
    let Registration { skill_id, skill, definition, declared_capabilities, composition, .. } =
        claims;
    Component {
        name: skill.name.or(Some(skill_id.to_string())),
        version: skill.version,
        provider: skill.provider,
        registration_provenance: claims.registration_provenance,
        skill_fields: Some(SkillFields { definition, declared_capabilities, composition }),
        ..Component::bare(id, Type::Skill)
    }
}

/// A component of that `kind`, or else a service.
fn render(component: &Component, kind: Option<&str>, known: &Properties) -> Value {
    let mut properties = vec![("acs:type", json!(component.kind))];
    if let Some(provenance) = &component.registration_provenance {
        properties.push(("acs:provenance:origin", json!(provenance.origin)));
        properties.extend(
            provenance.source_id.iter().map(|source| ("acs:provenance:source_id", json!(source))),
        );
    }
    let declared = component.skill_fields.iter().flat_map(|skill| &skill.declared_capabilities);
    let capabilities = declared.chain(component.tool_fields.iter().map(|tool| &tool.capability));
    properties.extend(capabilities.map(|name| ("acs:capability", json!(name))));
    properties.extend(known.iter().map(|(name, value)| (*name, json!(value))));
    let properties =
        properties.into_iter().map(|(name, value)| json!({ "name": name, "value": value }));

    let definition = component.skill_fields.as_ref().map(|skill| &skill.definition);
    let hash = |Definition { digest, .. }: &Definition| {
        let alg = if digest.algorithm == Algorithm::Sha256 { "SHA-256" } else { "SHA-512" };
        Some(json!([{ "alg": alg, "content": digest.digest()?.claim().value }]))
    };
    let address = definition
        .and_then(|definition| definition.reference.as_ref())
        .or(component.endpoint.as_ref());
    let address = address.filter(|address| url::Url::parse(&address.0).is_ok());
    let link = if definition.is_some() { "distribution" } else { "other" };
    let (provider, location, addresses) = match kind {
        Some(_) => ("supplier", "externalReferences", json!([{ "type": link, "url": address }])),
        None => ("provider", "endpoints", json!([address])),
    };
    let members = [
        ("bom-ref", Some(json!(component.id))),
        ("type", kind.map(Value::from)),
        ("name", Some(json!(component.name.as_deref().unwrap_or(&component.id)))),
        (
            "version",
            component.version.as_ref().map(|version| json!(crate::wire::clip(version, 512))),
        ),
        (provider, component.provider.as_ref().map(|name| json!({ "name": name }))),
        ("hashes", definition.and_then(hash).filter(|_| kind.is_some())),
        (location, address.map(|_| addresses)),
        ("properties", Some(properties.collect())),
    ];
    members.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}
