//! Carries the approvals and revocations of this account's own ledger into the registry, where
//! every replica sees them. Each is applied once, so none undoes an operator's later order.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use serde_json::json;
use skillrein_core::{
    base::{Error, Result, home::Home, stamp::Stamp, sync::lock},
    ledger::{Ledger, Stored},
    model::{Hash, Settings, SkillName},
    trust::{OwnKey, Revocations, Signed, Trust},
};

use super::{
    engine::Engine,
    inspect::{self, Artifact, Inspection},
    registry::{self, Approval, Terms},
    store::args,
    upload::{self, Upload},
    wire::{digest::AnyDigest, hooks::Registration},
};

/// Trust in a signer can expire while no file changes.
const RECHECK: Duration = Duration::from_secs(60);

const MAX_SCANS: usize = 8192;

/// The files that trust rests on, then a name's own.
type Stamps = [Option<Stamp>; 6];

pub struct LedgerSync {
    home: Home,
    ledger: Ledger,
    engine: Engine,
    /// For each name, and under `None` for the revocations.
    seen: Mutex<HashMap<Option<SkillName>, (Stamps, Instant)>>,
    /// By the body's hash: a fleet sends the same few again and again.
    scans: Mutex<HashMap<Hash, Inspection>>,
    importing: Mutex<()>,
}

impl LedgerSync {
    pub fn new(home: Home, engine: Engine) -> Self {
        let (seen, scans, importing) = (Mutex::default(), Mutex::default(), Mutex::new(()));
        Self { ledger: Ledger::new(&home), home, engine, seen, scans, importing }
    }

    fn stamps(&self, name: Option<&SkillName>) -> Stamps {
        let config = |file| Stamp::at(&self.home.config.join(file));
        let own = name.map(|name| self.ledger.history_dir(name));
        let index = own.as_ref().and_then(|dir| Stamp::at(&dir.join("index.json")));
        let key = Stamp::at(&OwnKey::Operator.path(&self.home));
        let own = own.and_then(|dir| Stamp::at(&dir));
        [config("revoked.json"), config("trust.json"), config("config.toml"), key, own, index]
    }

    /// Runs `work` if the files behind it have changed since it last succeeded.
    fn if_changed(
        &self,
        name: Option<&SkillName>,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (key, stamps) = (name.cloned(), self.stamps(name));
        let [.., own, _] = stamps;
        let is_current =
            |(old, when): &(Stamps, Instant)| *old == stamps && when.elapsed() < RECHECK;
        if name.is_some() && own.is_none() || lock(&self.seen).get(&key).is_some_and(is_current) {
            return Ok(());
        }
        // One at a time, or an approval that was read earlier could land after its successor.
        let _guard = name.map(|_| lock(&self.importing));
        work()?;
        lock(&self.seen).insert(key, (stamps, Instant::now()));
        Ok(())
    }

    pub fn sync_revocations(&self) -> Result<()> {
        self.if_changed(None, || {
            let digests = Revocations::load(&self.home)?.digests;
            self.engine.write(move |db| {
                for digest in digests {
                    let id = format!("ledger:{digest}");
                    let document = json!({ "order": { "revoke": { "digest": digest } } });
                    if registry::record(db, &id, "ledger", &document.to_string(), "")? {
                        registry::revoke(db, &id, &digest.into())?;
                    }
                }
                Ok(())
            })
        })
    }

    /// Goes on past a name that fails, and reports the first such.
    pub fn sync_approvals(&self) -> Result<()> {
        let outcomes = Vec::from_iter(self.ledger.names().iter().map(|name| self.sync_name(name)));
        outcomes.into_iter().collect()
    }

    /// So that an approval or a revocation made a moment ago counts for this very step.
    pub fn sync_for(&self, skill_id: &str) -> Result<()> {
        self.sync_revocations()?;
        skill_id.parse().map_or(Ok(()), |name| self.sync_name(&name))
    }

    fn sync_name(&self, name: &SkillName) -> Result<()> {
        self.if_changed(Some(name), || {
            let trust = Trust::bootstrap(&self.home, &Settings::load(&self.home)?)?;
            let approvals = self.ledger.approvals(name, &trust)?;
            let mut latest = HashMap::new();
            let signed_pair =
                |signed: &Signed| (signed.claim().digest, signed.claim().signer.to_string());
            // An approval does not come back because its signer's later manifest for those bytes fails.
            let last_by_signer: HashMap<_, _> = approvals
                .iter()
                .map(|(signed, verified)| (signed_pair(signed), verified))
                .collect();
            for (signed, verified) in &approvals {
                match last_by_signer.get(&signed_pair(signed)).copied().unwrap_or(verified) {
                    Ok(_) => _ = latest.insert(signed.claim().digest, signed),
                    Err(refusal) => self.withdraw(signed, &refusal.message)?,
                }
            }
            latest.into_values().try_for_each(|signed| self.import(signed))
        })
    }

    fn import(&self, signed: &Signed) -> Result<()> {
        let (id, manifest) = (operation(signed), signed.claim());
        let (known, digest) = (id.clone(), manifest.digest.to_string());
        let is_done = move |db: &mut _| {
            Ok(registry::is_recorded(db, &known)? && upload::exists(db, &digest)?)
        };
        if self.engine.write(is_done)? {
            return Ok(());
        }
        // A damaged copy approves nothing, and `inspect` denies whoever claims its digest.
        let Stored::Intact(dir, tree) = self.ledger.stored(manifest.digest) else { return Ok(()) };
        let approval = Approval {
            name: manifest.name.as_str().parse().map_err(Error::runtime)?,
            digest: manifest.digest.into(),
            twin: Some(inspect::sha512_of(&dir, &tree)?),
            terms: Terms {
                declined: None,
                level: manifest.verification,
                label: manifest.label.clone(),
                caps: manifest.caps.clone(),
                accepted: inspect::accepted_in(&dir, &tree)?,
                composes: None,
                proof: manifest.evidence.clone().filter(|_| manifest.is_proved()),
            },
        };
        let upload = Upload::read(approval.name.clone(), &dir, &tree)?;
        let document = json!({ "order": { "approve": approval }, "manifest": signed.canonical() });
        let (signer, signature) = (manifest.signer.to_string(), signed.signature().to_owned());
        self.engine.write(move |db| {
            if registry::record(db, &id, &signer, &document.to_string(), &signature)? {
                registry::approve(db, &id, &approval)?;
            }
            upload.store(db)
        })
    }

    fn withdraw(&self, signed: &Signed, why: &str) -> Result<()> {
        let (id, name, digest) =
            (operation(signed), signed.claim().name.clone(), signed.claim().digest);
        let order =
            json!({ "order": { "withdraw": { "name": name, "digest": digest, "reason": why } } });
        self.engine.write(move |db| {
            if registry::withdraw(db, &id, name.as_str())? {
                // Filed under another id, so that the approval returns if the trust does.
                let past = format!("{id}:{}", super::store::now());
                db.run("UPDATE operations SET id = $2 WHERE id = $1", &args![&*id, &*past])?;
                let id = format!("{past}:withdrawn");
                registry::record(db, &id, "ledger", &order.to_string(), "")?;
            }
            Ok(())
        })
    }

    fn scan(&self, body: &str) -> Result<Inspection> {
        let hash = Hash::of(body);
        if let Some(known) = lock(&self.scans).get(&hash) {
            return Ok(known.clone());
        }
        let mut found = Inspection::default();
        found.scan_body(body)?;
        let mut scans = lock(&self.scans);
        if scans.len() >= MAX_SCANS {
            scans.clear();
        }
        scans.insert(hash, found.clone());
        Ok(found)
    }

    /// Scans the body, and the artifact where the ledger holds it. A `ref` is never fetched.
    pub fn inspect(&self, registration: &Registration, body: Option<&str>) -> Result<Inspection> {
        self.sync_for(&registration.skill_id)?;
        let Some(claimed) = registration.definition.digest.digest() else {
            return Ok(Inspection::default());
        };
        let mut found = body.map(|body| self.scan(body)).transpose()?.unwrap_or_default();

        let registry_entry = |digest: AnyDigest| {
            let name = registration.skill_id.clone();
            self.engine.write(move |db| registry::RegistryEntry::read(db, &name, &digest))
        };
        let digest = match claimed.sha256() {
            None => registry_entry(claimed.clone())?
                .digests
                .iter()
                .find_map(|digest| digest.parse().ok()),
            digest => digest,
        };
        match digest.map_or(Stored::Absent, |digest| self.ledger.stored(digest)) {
            Stored::Absent => {}
            Stored::Damaged => found.artifact = Artifact::Mismatch,
            Stored::Intact(dir, tree) => {
                found.artifact = Artifact::Verified;
                // Approved bytes were scanned when they were approved.
                if registry_entry(claimed)?.approval.is_none() {
                    found.scan_folder(&dir, &tree)?;
                }
            }
        }
        Ok(found)
    }
}

fn operation(signed: &Signed) -> String {
    format!("ledger:{}", Hash::of(signed.canonical()))
}
