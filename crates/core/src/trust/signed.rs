//! A manifest with its detached signature.

use std::path::Path;

use serde_json::Value;

use super::{PublicKey, SecretKey};
use crate::{
    base::{Context, Error, Result, files, format},
    model::{Capability, Manifest},
    skill::META_DIR,
};

const NAMESPACE: &str = "skillrein-manifest";
const MANIFEST_FILE: &str = "manifest.json";
const SIGNATURE_FILE: &str = "manifest.json.sig";

/// Well-formed, which is step 1 of §3.4, but not yet checked against any key.
#[derive(Clone, Debug)]
pub struct Signed {
    manifest: Manifest,
    /// The RFC 8785 form of the JSON as it was written. This is what the signature covers.
    canonical: String,
    signature: String,
}

impl Signed {
    pub fn sign(manifest: Manifest, key: &SecretKey) -> Result<Self> {
        manifest.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(Error::input)?;
        let canonical =
            serde_json_canonicalizer::to_string(&manifest).doing("encode a manifest")?;
        if canonical.len() as u64 > files::SMALL_FILE_LIMIT {
            return Err(Error::input("the manifest would be over the limit of 1 MiB")
                .help("grant folders instead of single files"));
        }
        let signature = key.sshsig(NAMESPACE, canonical.as_bytes())?;
        Ok(Self { manifest, canonical, signature })
    }

    /// `origin` names the file in errors.
    pub fn parse(origin: &Path, json: &str, signature: String) -> Result<Self> {
        let bad = |cause: &str| Error::input(format!("{}: {cause}", origin.display()));
        // The typed pass refuses unknown, duplicate and missing keys and bounds the depth, all of
        // which a `Value` would let through.
        let manifest: Manifest = format::parse_json(origin, json)?;
        let value: Value = files::parse_json(origin, json)?;
        // Serde also reads a struct from an array.
        if !value.get("label").is_some_and(Value::is_object) {
            return Err(bad("the manifest and its label must be JSON objects"));
        }
        manifest.caps.iter().try_for_each(Capability::fit_for_manifest).map_err(|e| bad(&e))?;
        let canonical = serde_json_canonicalizer::to_string(&value).at("encode", origin)?;
        Ok(Self { manifest, canonical, signature })
    }

    /// The publisher's manifest in a skill's folder, if there is any trace of one.
    pub fn read_published(skill: &Path) -> Result<Option<Self>> {
        let meta = skill.join(META_DIR);
        let (manifest, signature) = (meta.join(MANIFEST_FILE), meta.join(SIGNATURE_FILE));
        let missing = |path: &Path| Err(Error::input(format!("{} is missing", path.display())));
        match (files::read_text(&manifest)?, files::read_text(&signature)?) {
            (None, None) => Ok(None),
            (Some(json), Some(signature)) => Self::parse(&manifest, &json, signature).map(Some),
            (None, Some(_)) => missing(&manifest),
            (Some(json), None) => {
                Self::parse(&manifest, &json, String::new()).and_then(|_| missing(&signature))
            }
        }
    }

    pub fn publish(&self, skill: &Path) -> Result<()> {
        let meta = skill.join(META_DIR);
        if meta.is_symlink() {
            return Err(Error::input(format!("{} is a symlink", meta.display())).help("remove it"));
        }
        std::fs::create_dir_all(&meta).at("create", &meta)?;
        files::replace(&meta.join(MANIFEST_FILE), self.canonical.as_bytes(), 0o644)?;
        files::replace(&meta.join(SIGNATURE_FILE), self.signature.as_bytes(), 0o644)
    }

    /// What the signer claims. Nothing may be granted on it; that takes a `Verified`.
    pub fn claim(&self) -> &Manifest {
        &self.manifest
    }

    pub fn canonical(&self) -> &str {
        &self.canonical
    }

    pub fn signature(&self) -> &str {
        &self.signature
    }

    pub(super) fn is_signed_by(&self, key: &PublicKey) -> bool {
        key.verifies_sshsig(NAMESPACE, self.canonical.as_bytes(), &self.signature)
    }
}
