//! The fleet's skills, in the shape of this machine's. The Guardian has clients' claims about them,
//! and the files of those that an operator has uploaded.

use serde_json::{Value, json};
use skillrein_core::{
    base::{Error, Result, text::abridge},
    model::{Hash, Level, RawPath},
    skill::ListedFile,
};
use skillrein_guardian::{
    inspect::Finding,
    operator::{
        AdminRequest,
        report::{Skill, SkillInSession},
    },
    registry::{Approval, Terms},
    upload::Uploaded,
};
use skillrein_scan::Rule;

use super::{PREFIX, Team};
use crate::console::skills::{Approve, between};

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

/// Those in its files, and those that only the text which a client sent has.
fn findings<'a>(skill: &'a Skill, files: Option<&'a Uploaded>) -> Vec<(&'a str, &'a Finding)> {
    let in_files = files.iter().flat_map(|it| &it.findings).map(|(file, it)| (&**file, it));
    let in_files = Vec::from_iter(in_files);
    let is_new = |it: &&Finding| {
        !in_files.iter().any(|(_, known)| (&known.rule, known.denies) == (&it.rule, it.denies))
    };
    let claimed = skill.claims.iter().flat_map(|claims| &claims.inspection.findings).filter(is_new);
    in_files.iter().copied().chain(claimed.map(|it| ("line", it))).collect()
}

fn leaf((path, file): (&RawPath, ListedFile)) -> Value {
    let note = if file.is_link() {
        "a link"
    } else if file.is_executable() {
        "executable"
    } else {
        ""
    };
    json!({ "path": path, "note": note })
}

fn finding((file, finding): (&str, &Finding)) -> Value {
    let rule = Rule::ALL.iter().find(|rule| rule.id() == finding.rule);
    json!({
        "name": finding.rule,
        "rule": finding.rule,
        "severity": if finding.denies { "deny" } else { "warn" },
        "message": rule.map_or(finding.rule.as_str(), |rule| rule.summary()),
        "excerpt": "",
        "file": file,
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

    /// The terms that an approval of it starts from, and whether they still hold.
    fn earlier(&self, skill: &Skill) -> Result<Option<(Terms, bool)>> {
        let all: Vec<Skill> = self.order(AdminRequest::Skills {})?;
        let earlier = Skill::earlier(&all, &skill.name, &skill.digest);
        Ok(earlier.map(|(known, terms)| (terms.clone(), known.terms.is_some())))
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
        let digest = found.digest.parse().map_err(Error::input)?;
        let (files, previous) =
            (self.admin.uploaded(&digest)?, self.admin.previous(&found.name, &digest)?);
        let old = previous.as_ref().map(|it| self.admin.uploaded(it)).transpose()?.flatten();
        let changes =
            old.as_ref().zip(files.as_ref()).map(|(old, new)| between(&old.listing, &new.listing));
        let unread = files.iter().flat_map(|files| files.unread.iter().cloned());
        let unread = abridge(Vec::from_iter(unread).into_iter(), 20).join(", ");
        let redacted = files.iter().flat_map(|files| files.redacted.iter().cloned());
        let redacted = abridge(Vec::from_iter(redacted).into_iter(), 20).join(", ");
        let notes = [
            files.is_none().then(|| {
                "To read its files here, get a copy with this digest and run `skillrein fleet upload DIR`.".to_owned()
            }),
            previous.as_ref().filter(|_| files.is_some() && old.is_none()).map(|digest| {
                format!("To see what has changed, also upload the version before it, {digest}.")
            }),
            (!unread.is_empty()).then(|| format!("The Guardian lacks the text of {unread}")),
            (!redacted.is_empty()).then(|| {
                format!("Secrets are redacted, so only its uploader vouches for the text of {redacted}")
            }),
            (!is_scanned && files.is_none())
                .then(|| "No client has sent its text, so it was not scanned.".to_owned()),
            (!declared.is_empty())
                .then(|| format!("It declares, which grants nothing: {declared}")),
            (!loaded.is_empty()).then(|| format!("It is loaded now by {loaded}")),
        ];
        let (earlier, holds) = self.earlier(&found)?.unzip();
        // Evidence is for one set of bytes.
        let ceiling = if found.terms.is_some() { Level::Formal } else { Level::Declared };
        let unseen = json!({ "total": 0, "some": [] });
        let grant = |capability| json!({ "capability": capability, "granted": found.terms.is_some(), "code": null, "excess": null, "observed": unseen });
        // An update is offered the grants of the version before it, unless that is revoked.
        let kept = earlier.iter().filter(|_| holds == Some(true) && found.status != "revoked");
        let grants = Vec::from_iter(kept.flat_map(|terms| &terms.caps).map(grant));
        let findings = findings(&found, files.as_ref()).into_iter().map(finding);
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
                "files": Vec::from_iter(files.iter().flat_map(|files| files.listing.iter()).map(leaf)),
                "previous": previous.filter(|_| changes.is_some()),
                "changes": changes.unwrap_or_default(),
                "activities": [], "versions": [],
                "findings": Vec::from_iter(findings),
                "grants": { "lines": grants, "beyond": unseen, "sessions": 0 },
            },
        }))
    }

    pub fn approve(&self, id: &str, order: &Approve) -> Result<()> {
        let found = self.find(id)?;
        let files = self.admin.uploaded(&found.digest.parse().map_err(Error::input)?)?;
        let denying = findings(&found, files.as_ref()).into_iter().filter(|(_, it)| it.denies);
        let denying = Vec::from_iter(denying.map(|(_, it)| it.rule.clone()));
        order.check_accepts(&denying)?;
        let (earlier, caps) = (self.earlier(&found)?.map(|(terms, _)| terms), order.caps()?);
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
