//! A trusted root: the authorities and logs of one Sigstore instance, and when each counts.

use std::path::Path;

use jiff::Timestamp;
use ring::signature::{self as algorithms, UnparsedPublicKey, VerificationAlgorithm};
use serde::Deserialize;
use x509_parser::{
    certificate::X509Certificate, prelude::FromDer, time::ASN1Time, x509::SubjectPublicKeyInfo,
};

use crate::{
    base::{Error, Result, files},
    trust::oms::{
        bundle::{Base64, Chain},
        publishers::{P256, P384, certificate, is_signed_by, is_understood, issued},
    },
};

const MEDIA_TYPES: [&str; 3] = [
    "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
    "application/vnd.dev.sigstore.trustedroot.v0.1+json",
    "application/vnd.dev.sigstore.trustedroot.v0.2+json",
];
const ED25519: &str = "1.3.101.112";
const RSA: &str = "1.2.840.113549.1.1.1";

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TrustedRoot {
    media_type: String,
    #[serde(default)]
    pub certificate_authorities: Vec<Authority>,
    #[serde(default)]
    pub timestamp_authorities: Vec<Authority>,
    /// The logs of signatures.
    #[serde(default)]
    pub tlogs: Vec<Log>,
    /// The logs of certificates.
    #[serde(default)]
    pub ctlogs: Vec<Log>,
}

impl TrustedRoot {
    /// cosign writes one, and gh one to a line.
    pub fn read(path: &Path) -> Result<Vec<Self>> {
        let bad = |cause: &str| {
            Error::input(format!("{} is not a Sigstore trusted root: {cause}", path.display()))
                .help("`gh attestation trusted-root` prints one")
        };
        let text = files::require_text(path)?;
        let roots = serde_json::Deserializer::from_str(&text).into_iter().collect();
        let roots: Vec<Self> = Result::map_err(roots, |e: serde_json::Error| bad(&e.to_string()))?;
        match roots.iter().find(|root| !MEDIA_TYPES.contains(&&*root.media_type)) {
            Some(other) => Err(bad(&format!("its type is {}", other.media_type))),
            None if roots.is_empty() => Err(bad("it is empty")),
            None => Ok(roots),
        }
    }
}

/// Both ends are included.
#[derive(Debug, Deserialize)]
struct Period {
    start: Timestamp,
    end: Option<Timestamp>,
}

impl Period {
    fn contains(&self, time: Timestamp) -> bool {
        self.start <= time && self.end.is_none_or(|end| time <= end)
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    cert_chain: Chain,
    valid_for: Period,
}

impl Authority {
    /// The certificate that it signs with. Those after it lead to its root.
    pub fn first(&self) -> Option<X509Certificate<'_>> {
        certificate(&self.cert_chain.certificates.first()?.raw_bytes.0).ok()
    }

    pub fn issued(&self, signer: &X509Certificate<'_>) -> bool {
        self.first().is_some_and(|first| is_signed_by(signer, first.public_key()))
    }

    /// Whether the whole chain from `signer` held at that time. It may be the chain's own first.
    pub fn vouches(&self, signer: &X509Certificate<'_>, time: Timestamp) -> bool {
        let chain = self.cert_chain.certificates.iter().map(|it| &it.raw_bytes.0);
        let issuers = chain.skip_while(|der| *der == signer.as_raw()).map(|der| certificate(der));
        let (Ok(issuers), Ok(at)) =
            (issuers.collect::<Result<Vec<_>, _>>(), ASN1Time::from_timestamp(time.as_second()))
        else {
            return false;
        };
        let mut links = [signer].into_iter().chain(&issuers).zip(&issuers).enumerate();
        self.valid_for.contains(time)
            && signer.validity().is_valid_at(at)
            && is_understood(signer)
            && links.all(|(below, (subject, issuer))| issued(issuer, subject, below, at))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Log {
    public_key: LogKey,
    pub log_id: LogId,
    pub checkpoint_key_id: Option<LogId>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogKey {
    raw_bytes: Base64,
    valid_for: Period,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogId {
    pub key_id: Base64,
}

impl Log {
    pub fn counts_at(&self, time: Timestamp) -> bool {
        self.public_key.valid_for.contains(time)
    }

    pub fn signed(&self, message: &[u8], signature: &[u8]) -> bool {
        SubjectPublicKeyInfo::from_der(&self.public_key.raw_bytes.0)
            .is_ok_and(|(_, key)| verifies(&key, None, message, signature))
    }
}

/// `hash_bits` is the size of the SHA-2 that was signed, if that is not the key's usual one.
pub fn verifies(
    key: &SubjectPublicKeyInfo<'_>,
    hash_bits: Option<usize>,
    message: &[u8],
    signature: &[u8],
) -> bool {
    let curve = key.algorithm.parameters.as_ref().and_then(|any| any.as_oid().ok());
    let kind = curve.as_ref().unwrap_or(&key.algorithm.algorithm).to_id_string();
    let algorithm: &dyn VerificationAlgorithm = match (&*kind, hash_bits) {
        (P256, None | Some(256)) => &algorithms::ECDSA_P256_SHA256_ASN1,
        (P256, Some(384)) => &algorithms::ECDSA_P256_SHA384_ASN1,
        (P384, Some(256)) => &algorithms::ECDSA_P384_SHA256_ASN1,
        (P384, None | Some(384)) => &algorithms::ECDSA_P384_SHA384_ASN1,
        (RSA, None | Some(256)) => &algorithms::RSA_PKCS1_2048_8192_SHA256,
        (RSA, Some(384)) => &algorithms::RSA_PKCS1_2048_8192_SHA384,
        (RSA, Some(512)) => &algorithms::RSA_PKCS1_2048_8192_SHA512,
        (ED25519, _) => &algorithms::ED25519,
        _ => return false,
    };
    UnparsedPublicKey::new(algorithm, &key.subject_public_key.data)
        .verify(message, signature)
        .is_ok()
}
