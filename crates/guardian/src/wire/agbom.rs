//! An agent's bill of materials, as far as it is kept. A model's `args` may hold keys, and are not.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use skillrein_core::model::Hash;

use super::{
    Name,
    hooks::{Address, Composition, Definition, Provenance},
    json,
};

/// Each is looked up in the registry while other clients wait.
const MAX_SKILLS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Type {
    Model,
    McpServer,
    A2aPeer,
    Tool,
    KnowledgeSource,
    MemoryStore,
    AgentCapability,
    Skill,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Component {
    pub id: Name,
    #[serde(rename = "type")]
    pub kind: Type,
    pub name: Option<String>,
    pub version: Option<String>,
    pub provider: Option<String>,
    pub endpoint: Option<Address>,
    pub registration_provenance: Option<Provenance>,
    pub tool_fields: Option<ToolFields>,
    pub mcp_server_fields: Option<Composition>,
    pub agent_capability_fields: Option<Composition>,
    pub skill_fields: Option<SkillFields>,
}

impl Component {
    /// One of which only the id is known.
    pub fn bare(id: Name, kind: Type) -> Self {
        Self {
            id,
            kind,
            name: None,
            version: None,
            provider: None,
            endpoint: None,
            registration_provenance: None,
            tool_fields: None,
            mcp_server_fields: None,
            agent_capability_fields: None,
            skill_fields: None,
        }
    }

    pub fn composition(&self) -> Option<&Composition> {
        let of_skill = self.skill_fields.as_ref().map(|skill| &skill.composition);
        of_skill.or(self.mcp_server_fields.as_ref()).or(self.agent_capability_fields.as_ref())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolFields {
    pub capability: Name,
}

/// The description is left out, being a part of the skill's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkillFields {
    pub definition: Definition,
    #[serde(default)]
    pub declared_capabilities: BTreeSet<Name>,
    #[serde(flatten)]
    pub composition: Composition,
}

/// A snapshot or a diff.
#[derive(Debug, Default)]
pub struct Change {
    /// Whatever is not in `present` is gone.
    pub is_whole: bool,
    pub present: Vec<Component>,
    pub removed: Vec<Name>,
    pub hash_is_wrong: bool,
}

impl Change {
    pub fn of_snapshot(document: &Value) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Document {
            components: Vec<Component>,
            agbom_hash: Option<Hash>,
        }
        let Document { components, agbom_hash } = Document::deserialize(document)?;
        let hash_is_wrong = agbom_hash.is_some_and(|claimed| {
            let mut rest = document.clone();
            rest.as_object_mut().and_then(|members| members.remove("agbom_hash"));
            Hash::of(json::canonical(&rest)) != claimed
        });
        Self { is_whole: true, present: components, removed: Vec::new(), hash_is_wrong }.checked()
    }

    pub fn of_diff(diff: &Value) -> serde_json::Result<Self> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Diff {
            added: Vec<Component>,
            removed: Vec<Removed>,
            changed: Vec<Changed>,
        }
        #[derive(Deserialize)]
        struct Removed {
            id: Name,
        }
        #[derive(Deserialize)]
        struct Changed {
            id: Name,
            after: Component,
        }
        let Diff { added: mut present, removed, changed } = Diff::deserialize(diff)?;
        let mut removed = Vec::from_iter(removed.into_iter().map(|gone| gone.id));
        for Changed { id, after } in changed {
            removed.extend((id != after.id).then_some(id));
            present.push(after);
        }
        Self { present, removed, ..Self::default() }.checked()
    }

    fn checked(self) -> serde_json::Result<Self> {
        let skills =
            self.present.iter().filter(|component| component.skill_fields.is_some()).count();
        if skills > MAX_SKILLS {
            return Err(serde::de::Error::custom("over the limit of 1,024 skills at once"));
        }
        let mut ids = BTreeSet::new();
        for component in &self.present {
            let wrong = match component.kind {
                _ if !ids.insert(&component.id) => "appears twice",
                Type::Skill if component.skill_fields.is_none() => "lacks `skill_fields`",
                Type::Tool if component.tool_fields.is_none() => "lacks `tool_fields`",
                _ => continue,
            };
            return Err(serde::de::Error::custom(format!(
                "the component {} {wrong}",
                component.id
            )));
        }
        Ok(self)
    }
}
