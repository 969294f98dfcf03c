//! Keyless signatures, checked offline as section 4 of Sigstore's client specification has it.
//! Such a certificate lives for minutes, so it counts only at a time that a trusted log or
//! timestamp authority has signed for.

mod certificate;
mod der;
mod log;
mod root;
mod timestamp;

use std::path::{Path, PathBuf};

pub(super) use certificate::claim;
use jiff::Timestamp;
pub(super) use log::Entry;
use root::TrustedRoot;
use serde::Deserialize;
pub(super) use timestamp::Timestamps;
use x509_parser::certificate::X509Certificate;

use super::Bundle;
use crate::base::{
    Result, files,
    format::{self, Format, Stored},
};

/// Who a certificate was issued to, and the login provider that vouched for them.
#[derive(Clone, Debug)]
pub struct Identity {
    pub name: String,
    pub issuer: String,
}

/// An identity that the person has named, and the Sigstore instances that may vouch for it.
#[derive(Debug)]
pub struct KeylessPublisher {
    identity: Identity,
    roots: Vec<TrustedRoot>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PublisherFile {
    #[serde(default, rename = "format")]
    _format: Format<Self>,
    identity: String,
    issuer: String,
    trusted_root: PathBuf,
}

impl Stored for PublisherFile {
    const NAME: &str = "publisher";
}

impl KeylessPublisher {
    pub fn new(identity: Identity, trusted_root: &Path) -> Result<Self> {
        Ok(Self { identity, roots: TrustedRoot::read(trusted_root)? })
    }

    pub(super) fn read(path: &Path, home: &Path) -> Result<Self> {
        let PublisherFile { identity: name, issuer, trusted_root: root, .. } =
            format::parse_toml(path, &files::require_text(path)?)?;
        let in_home = root.strip_prefix("~").map(|rest| home.join(rest));
        Self::new(Identity { name, issuer }, &in_home.unwrap_or(files::parent(path).join(&root)))
    }

    /// A workflow's name ends in `@` and its git ref, which changes with each release. So a name
    /// may end in `*` there, and nowhere else.
    pub(super) fn is(&self, claim: &Identity) -> bool {
        let Identity { name, issuer } = &self.identity;
        let start =
            name.strip_suffix('*').filter(|it| it.starts_with("https://") && it.contains('@'));
        *issuer == claim.issuer
            && start.map_or(*name == claim.name, |start| claim.name.starts_with(start))
    }

    /// When `signer` made the bundle's signature, which the caller has checked against its key.
    pub(super) fn verify(
        &self,
        signer: &X509Certificate<'_>,
        bundle: &Bundle,
    ) -> Result<Timestamp, String> {
        let mut cause = "no authority in the trusted root issued its certificate".to_owned();
        for root in &self.roots {
            for authority in root.certificate_authorities.iter().filter(|it| it.issued(signer)) {
                let verify = || {
                    certificate::check(signer, authority, root, bundle)?;
                    let mut times = log::verify(root, signer, bundle)?;
                    times.extend(bundle.timestamps.verify(root, &bundle.signature)?);
                    if let Some(time) = times.iter().find(|it| !authority.vouches(signer, **it)) {
                        return Err(format!("its certificate was not valid at {time}"));
                    }
                    let time = times.iter().min().copied();
                    let time = time.ok_or("nobody in the trusted root says when it was made")?;
                    log::check_keys(root, bundle, time).map(|()| time)
                };
                match verify() {
                    Ok(time) => return Ok(time),
                    Err(why) => cause = why,
                }
            }
        }
        Err(cause)
    }
}
