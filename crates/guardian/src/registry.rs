//! What operators have approved and revoked, and what clients have registered.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use skillrein_core::{
    base::{Error, Result},
    model::{Capability, Evidence, Label, Level},
    trust::{Attested, Reason, Refusal, require_evidence},
};

use super::{
    inspect::Inspection,
    store::{self, Db, args, to_json},
    wire::{Name, digest::AnyDigest, hooks::Registration},
};

/// The one source of a skill's level and capabilities.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terms {
    pub level: Level,
    pub label: Label,
    pub caps: BTreeSet<Capability>,
    /// The scanner's rules whose `deny` the operator accepted.
    pub accepted: BTreeSet<String>,
    /// The skills that it may load, if the operator does not leave that to its registration.
    pub composes: Option<BTreeSet<Name>>,
    /// The grants that operators left out, for these bytes or older ones. `None` if that is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declined: Option<BTreeSet<Capability>>,
    /// The certificate that `formal` rests on. No other evidence is kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Box<Evidence>>,
}

impl Terms {
    /// Checks the certificate, as one for the skill `name` whose bytes have one of these `digests`.
    /// The operator who sent it has vouched for its signer.
    pub fn check_proof(&self, name: &str, digests: &[&str]) -> Result<(), Refusal> {
        let proof = self.proof.as_deref().filter(|proof| proof.certificate().is_some());
        let digest = digests.iter().find_map(|digest| digest.parse().ok());
        match (proof, name.parse(), digest) {
            (Some(_), Ok(name), Some(digest)) => {
                Attested { name: &name, digest, caps: &self.caps, level: self.level }.fits(proof)
            }
            _ if self.proof.is_some() => {
                Err(Reason::EvidenceMissing.because("its evidence is no certificate for it"))
            }
            _ => require_evidence(self.level),
        }
    }

    /// What stands declined once `caps` take the place of these grants.
    pub fn declined_after(&self, caps: &BTreeSet<Capability>) -> Option<BTreeSet<Capability>> {
        self.declined.as_ref().map(|declined| &(declined | &self.caps) - caps)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Approval {
    pub name: Name,
    pub digest: AnyDigest,
    /// The same bytes' digest in the other algorithm.
    pub twin: Option<AnyDigest>,
    pub terms: Terms,
}

/// What is kept of a registration.
#[derive(Serialize, Deserialize)]
pub struct Claims<R = Registration> {
    pub registration: R,
    pub inspection: Inspection,
}

/// The operators' word on one name and digest.
#[derive(Debug)]
pub struct RegistryEntry {
    /// The digest and its twin; without one, the digest twice.
    pub digests: [String; 2],
    pub is_revoked: bool,
    /// With the id of the operation that made it.
    pub approval: Option<(String, Terms)>,
    /// Only other bytes are approved under this name.
    pub is_namesake: bool,
}

pub const SCAN_DENIED: &str = "scan_denied";

pub fn both_digests(db: &mut Db, digest: &AnyDigest) -> Result<[String; 2]> {
    let row = db.first("SELECT twin FROM twins WHERE digest = $1", &args![digest.as_str()])?;
    let twin = row.as_ref().map_or(Ok(digest.as_str()), |row| row.text(0))?;
    Ok([digest.to_string(), twin.to_owned()])
}

impl RegistryEntry {
    pub fn read(db: &mut Db, name: &str, digest: &AnyDigest) -> Result<Self> {
        let digests = both_digests(db, digest)?;
        let [a, b] = digests.each_ref().map(String::as_str);
        let revoked =
            db.first("SELECT 1 FROM revocations WHERE digest IN ($1, $2)", &args![a, b])?;
        let approval = db.first(
            "SELECT operation, terms FROM approvals WHERE digest IN ($1, $2) AND name = $3",
            &args![a, b, name],
        )?;
        let approval =
            approval.map(|row| Ok::<_, Error>((row.parse(0)?, row.json(1)?))).transpose()?;
        let is_namesake = approval.is_none()
            && db.first("SELECT 1 FROM approvals WHERE name = $1 LIMIT 1", &args![name])?.is_some();
        let is_revoked = revoked.is_some();
        Ok(Self { digests, is_revoked, approval: approval.filter(|_| !is_revoked), is_namesake })
    }

    pub fn terms(&self) -> Option<&Terms> {
        self.approval.as_ref().map(|(_, terms)| terms)
    }

    pub fn level(&self) -> Level {
        self.terms().map_or(Level::Unverified, |terms| terms.level)
    }

    fn pair(&self) -> [&str; 2] {
        self.digests.each_ref().map(String::as_str)
    }

    fn operation(&self) -> &str {
        self.approval.as_ref().map_or("", |(id, _)| id)
    }

    /// Why this client's registration was denied, if that still holds: only a later approval lifts it.
    /// A body is a claim too, so nothing that one client sends takes a skill from the others.
    pub fn denial(&self, db: &mut Db, name: &str, client: &str) -> Result<Option<String>> {
        let [a, b] = self.pair();
        let sql = "SELECT reason FROM denials WHERE digest IN ($1, $2) AND client = $3
            AND ($5 = '' AND (name = $4 OR code = $6) OR name = $4 AND approval = $5) LIMIT 1";
        let row = db.first(sql, &args![a, b, client, name, self.operation(), SCAN_DENIED])?;
        row.map(|row| row.json(0)).transpose()
    }

    /// Every reason for which some client is denied it.
    pub fn denials(&self, db: &mut Db, name: &str) -> Result<Vec<String>> {
        let [a, b] = self.pair();
        let sql = "SELECT DISTINCT reason FROM denials WHERE digest IN ($1, $2)
            AND ($4 = '' AND (name = $3 OR code = $5) OR name = $3 AND approval = $4)
            ORDER BY reason LIMIT 20";
        let rows = db.query(sql, &args![a, b, name, self.operation(), SCAN_DENIED])?;
        rows.iter().map(|row| row.json(0)).collect()
    }

    pub fn deny(&self, db: &mut Db, name: &str, client: &str, code: &str, why: &str) -> Result<()> {
        let ([digest, _], why) = (self.pair(), to_json(&why)?);
        db.run(
            "INSERT INTO denials VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
            &args![digest, name, client, self.operation(), code, &*why, store::now()],
        )
    }

    /// The skills that it was registered to load: this client's word, or else that of the first
    /// one that was not denied it. `None` if there is none.
    pub fn composes(
        &self,
        db: &mut Db,
        name: &str,
        client: &str,
    ) -> Result<Option<BTreeSet<Name>>> {
        if let Some(own) = self.own_composes(db, name, client)? {
            return Ok(Some(own));
        }
        let [a, b] = self.pair();
        let first = "SELECT composes FROM registrations r WHERE digest IN ($1, $2) AND name = $3
            AND NOT EXISTS (SELECT 1 FROM denials d WHERE d.digest IN ($1, $2) AND d.client = r.client
                AND ($4 = '' AND (d.name = $3 OR d.code = $5) OR d.name = $3 AND d.approval = $4))
            ORDER BY first LIMIT 1";
        let row = db.first(first, &args![a, b, name, self.operation(), SCAN_DENIED])?;
        row.map(|row| row.json(0)).transpose()
    }

    fn own_composes(
        &self,
        db: &mut Db,
        name: &str,
        client: &str,
    ) -> Result<Option<BTreeSet<Name>>> {
        let [a, b] = self.pair();
        let own = "SELECT composes FROM registrations WHERE digest IN ($1, $2) AND name = $3
            AND client = $4 ORDER BY last DESC LIMIT 1";
        db.first(own, &args![a, b, name, client])?.map(|row| row.json(0)).transpose()
    }

    /// Registering the same bytes again never widens what they may load.
    pub fn register(
        &self,
        db: &mut Db,
        client: &str,
        claims: &Claims<&Registration>,
    ) -> Result<()> {
        let name = &*claims.registration.skill_id;
        let mut composes = claims.registration.composition.composed_skills.clone();
        if let Some(before) = self.own_composes(db, name, client)? {
            composes.retain(|skill| before.contains(skill));
        }
        let [digest, _] = self.pair();
        db.run(
            "INSERT INTO registrations VALUES ($1, $2, $3, $4, $5, $6, $6)
                ON CONFLICT (digest, name, client) DO UPDATE
                SET claims = excluded.claims, composes = excluded.composes, last = excluded.last",
            &args![digest, name, client, &*to_json(claims)?, &*to_json(&composes)?, store::now()],
        )
    }
}

/// The digest that a client last registered under a name.
pub fn last_registered(db: &mut Db, name: &str, client: &str) -> Result<Option<AnyDigest>> {
    let sql = "SELECT digest FROM registrations WHERE name = $1 AND client = $2
        ORDER BY last DESC LIMIT 1";
    db.first(sql, &args![name, client])?.map(|row| row.parse(0)).transpose()
}

/// Records what an operator did, under an id. False, with nothing changed, if that id is known.
pub fn record(
    db: &mut Db,
    id: &str,
    operator: &str,
    document: &str,
    signature: &str,
) -> Result<bool> {
    let sql =
        "INSERT INTO operations VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING RETURNING 1";
    Ok(db.first(sql, &args![id, store::now(), operator, document, signature])?.is_some())
}

pub fn is_recorded(db: &mut Db, id: &str) -> Result<bool> {
    Ok(db.first("SELECT 1 FROM operations WHERE id = $1", &args![id])?.is_some())
}

/// Expires the replicas' caches. It comes first in a change, since it also
/// makes changes on different replicas take turns.
fn raise_version(db: &mut Db) -> Result<()> {
    db.run("UPDATE guardian SET registry = registry + 1", &[])
}

/// False if the digest is revoked, which is for good.
pub fn approve(db: &mut Db, operation: &str, approval: &Approval) -> Result<bool> {
    raise_version(db)?;
    let (name, digest) = (&*approval.name, approval.digest.as_str());
    if let Some(twin) = approval.twin.as_ref().map(AnyDigest::as_str) {
        let sql = "INSERT INTO twins VALUES ($1, $2), ($2, $1) ON CONFLICT DO NOTHING";
        db.run(sql, &args![digest, twin])?;
    }
    let registry_entry = RegistryEntry::read(db, name, &approval.digest)?;
    let [a, b] = registry_entry.pair();
    if !registry_entry.is_revoked {
        db.run("DELETE FROM approvals WHERE digest IN ($1, $2) AND name = $3", &args![a, b, name])?;
        let terms = to_json(&approval.terms)?;
        db.run(
            "INSERT INTO approvals VALUES ($1, $2, $3, $4)",
            &args![a, name, operation, &*terms],
        )?;
    }
    Ok(!registry_entry.is_revoked)
}

/// Takes back what one operation approved, unless a later one has replaced it.
pub fn withdraw(db: &mut Db, operation: &str, name: &str) -> Result<bool> {
    let held = "SELECT 1 FROM approvals WHERE name = $1 AND operation = $2";
    if db.first(held, &args![name, operation])?.is_none() {
        return Ok(false);
    }
    raise_version(db)?;
    let sql = "DELETE FROM approvals WHERE name = $1 AND operation = $2 RETURNING 1";
    Ok(db.first(sql, &args![name, operation])?.is_some())
}

pub fn revoke(db: &mut Db, operation: &str, digest: &AnyDigest) -> Result<()> {
    raise_version(db)?;
    let sql = "INSERT INTO revocations VALUES ($1, $2) ON CONFLICT DO NOTHING";
    db.run(sql, &args![digest.as_str(), operation])
}
