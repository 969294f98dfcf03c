//! The fleet's skills, in the shape of this machine's. The Guardian has claims about them, and
//! seldom their bytes.

use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result, text::abridge},
    model::{Hash, Level},
};
use skillrein_guardian::{
    inspect::Finding,
    operator::{
        AdminRequest,
        report::{Skill, SkillInSession},
    },
    registry::{Approval, Terms},
};
use skillrein_scan::Rule;

use super::{PREFIX, Team};
use crate::console::skills::Approve;

fn id_of(skill: &Skill) -> String {
    format!("{:.32}", Hash::of(format!("{} {}", skill.digest, skill.name)))
}

fn line(skill: &Skill) -> Value {
    let definition = skill.claims.as_ref().map(|claims| &claims.registration.definition);
    json!({
        "id": format!("{PREFIX}{}", id_of(skill)),
        "name": if skill.name.is_empty() { &skill.digest } else { &skill.name },
        "place": format!("{:.19}", skill.digest),
        "description": null,
        "digest": skill.digest,
        "status": match skill.status.as_str() {
            "approved" => "pass",
            "unverified" => "none",
            "denied" => "deny",
            other => other,
        },
        "level": skill.terms.as_ref().map(|terms| terms.level).unwrap_or_default(),
        "source": definition.and_then(|definition| definition.reference.as_ref()).map(|address| &address.0),
        "namesakes": 0,
    })
}

fn finding(finding: &Finding) -> Value {
    let rule = Rule::ALL.iter().find(|rule| rule.id() == finding.rule);
    json!({
        "name": finding.rule,
        "rule": finding.rule,
        "severity": if finding.denies { "deny" } else { "warn" },
        "message": rule.map_or(finding.rule.as_str(), |rule| rule.summary()),
        "excerpt": "",
        "file": "line",
        "line": finding.line,
        "origin": null,
        "first": finding.line,
        "lines": [],
    })
}

impl Team<'_> {
    pub fn skills(&self) -> Result<Vec<Value>> {
        Ok(self.order::<Vec<Skill>>(AdminRequest::Skills {})?.iter().map(line).collect())
    }

    fn find(&self, id: &str) -> Result<Skill> {
        let all: Vec<Skill> = self.order(AdminRequest::Skills {})?;
        let found = all.into_iter().find(|skill| id_of(skill) == id);
        found.ok_or_else(|| Error::input("the Guardian has no such skill"))
    }

    /// The terms that an approval of it starts from.
    fn earlier(&self, skill: &Skill) -> Result<Option<Terms>> {
        let all: Vec<Skill> = self.order(AdminRequest::Skills {})?;
        Ok(Skill::earlier(&all, &skill.name, &skill.digest).map(|(_, terms)| terms.clone()))
    }

    pub fn skill(&self, id: &str) -> Result<Value> {
        let found = self.find(id)?;
        let skill = found.digest.parse().map_err(Error::input)?;
        let loaded: Vec<SkillInSession> = self.order(AdminRequest::Where { skill, all: false })?;
        let loaded =
            loaded.iter().map(|by| format!("{} (key {})", by.session.agent, by.session.key_id));
        let loaded = abridge(loaded, 20).join(", ");
        let declared =
            found.claims.iter().flat_map(|claims| &claims.registration.declared_capabilities);
        let declared = Vec::from_iter(declared.map(ToString::to_string)).join(", ");
        let is_scanned = found.claims.as_ref().is_some_and(|claims| claims.inspection.is_scanned());
        let notes = [
            Some(
                "The Guardian keeps no skill's text, so its files cannot be shown here.".to_owned(),
            ),
            (!is_scanned).then(|| "No client has sent its text, so it was not scanned.".to_owned()),
            (!declared.is_empty())
                .then(|| format!("It declares, which grants nothing: {declared}")),
            (!loaded.is_empty()).then(|| format!("It is loaded now by {loaded}")),
        ];
        let earlier = self.earlier(&found)?;
        // Evidence is for one set of bytes.
        let ceiling = if found.terms.is_some() { Level::Formal } else { Level::Declared };
        let unseen = json!({ "total": 0, "some": [] });
        let grant = |capability| json!({ "capability": capability, "granted": true, "code": null, "excess": null, "observed": unseen });
        let grants = Vec::from_iter(found.terms.iter().flat_map(|terms| &terms.caps).map(grant));
        let findings =
            found.claims.iter().flat_map(|claims| &claims.inspection.findings).map(finding);
        let problem = |message| json!({ "message": message, "details": [], "help": null });
        Ok(json!({
            "skill": line(&found),
            "served": null,
            "problems": Vec::from_iter(found.denials.iter().map(problem)),
            "warnings": Vec::from_iter(notes.into_iter().flatten()),
            "review": {
                "digest": found.digest,
                "approved": found.terms.as_ref().map(|_| &found.digest),
                "level": earlier.as_ref().map(|terms| terms.level.min(ceiling)),
                "label": earlier.as_ref().map(|terms| terms.label.clone()).unwrap_or_default().to_string(),
                "files": [], "changes": [], "activities": [], "versions": [],
                "findings": Vec::from_iter(findings),
                "grants": { "lines": grants, "beyond": unseen, "sessions": 0 },
            },
        }))
    }

    pub fn approve(&self, id: &str, order: &Approve) -> Result<()> {
        let found = self.find(id)?;
        let denying =
            found.claims.iter().flat_map(|claims| claims.inspection.denying_rules()).cloned();
        let denying = Vec::from_iter(denying);
        order.check_accepts(&denying)?;
        let (earlier, caps) = (self.earlier(&found)?, order.caps()?);
        let declined = earlier.as_ref().and_then(|was| was.declined_after(&caps));
        let (label, composes) = earlier.map(|was| (was.label, was.composes)).unwrap_or_default();
        let mut accepted = found.terms.map(|was| was.accepted).unwrap_or_default();
        accepted.extend(denying);
        let approval = Approval {
            name: found.name.parse().map_err(Error::input)?,
            digest: found.digest.parse().map_err(Error::input)?,
            twin: None,
            terms: Terms {
                level: order.level,
                label,
                caps,
                accepted,
                composes,
                declined,
                proof: None,
            },
        };
        self.admin.act(&self.name, AdminRequest::Approve(approval)).map(drop)
    }

    pub fn revoke(&self, id: &str) -> Result<()> {
        let digest = self.find(id)?.digest.parse().map_err(Error::input)?;
        self.admin
            .act(&self.name, AdminRequest::Revoke { digest, twin: None, reason: None })
            .map(drop)
    }
}
