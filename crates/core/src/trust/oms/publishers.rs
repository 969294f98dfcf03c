//! The publishers that the operator recognises, and whether one of them made a signature.

use std::{collections::BTreeSet, fs, path::Path, sync::Mutex};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::signature::{ECDSA_P256_SHA256_ASN1, ECDSA_P384_SHA384_ASN1, UnparsedPublicKey};
use x509_parser::{
    certificate::X509Certificate,
    extensions::ParsedExtension,
    prelude::FromDer,
    time::ASN1Time,
    x509::{SubjectPublicKeyInfo, X509Name},
};

use super::{Bundle, Identity, KeylessPublisher, sigstore};
use crate::{
    base::{Context, Error, Result, files, home::Home},
    model::Hash,
};

const LONGEST_CHAIN: usize = 8;
pub const P256: &str = "1.2.840.10045.3.1.7";
pub const P384: &str = "1.3.132.0.34";
const MISMATCH: &str = "the signature does not match what it covers";

/// What is in the configuration's `publishers` folder. Certificates and public keys are DER.
#[derive(Debug, Default)]
pub struct Publishers {
    certificates: Vec<Vec<u8>>,
    /// Each with its file's name, since a bare key has no other.
    keys: Vec<(String, Vec<u8>)>,
    keyless: Vec<KeylessPublisher>,
}

impl From<KeylessPublisher> for Publishers {
    fn from(only: KeylessPublisher) -> Self {
        Self { keyless: vec![only], ..Self::default() }
    }
}

impl Publishers {
    pub const FOLDER: &str = "publishers";

    pub fn load(home: &Home) -> Result<Self> {
        let dir = home.config.join(Self::FOLDER);
        let entries = files::optional(fs::read_dir(&dir)).at("list", &dir)?.into_iter().flatten();
        let paths: std::io::Result<Vec<_>> = entries.map(|entry| Ok(entry?.path())).collect();
        let mut paths = paths.at("list", &dir)?;
        paths.sort();
        let mut publishers = Self::default();
        for path in &paths {
            match path.extension().and_then(|end| end.to_str()) {
                Some("pem" | "crt" | "pub") => publishers.read(path)?,
                Some("toml") => publishers.keyless.push(KeylessPublisher::read(path, &home.user)?),
                _ => {}
            }
        }
        Ok(publishers)
    }

    fn read(&mut self, path: &Path) -> Result<()> {
        let unusable = || {
            Error::input(format!("{} is not a PEM certificate or public key", path.display()))
                .help("replace it with the publisher's root certificate or key, or remove it")
        };
        let text = files::require_text(path)?;
        let mut blocks = text.split("-----BEGIN ").skip(1).peekable();
        blocks.peek().ok_or_else(unusable)?;
        for block in blocks {
            let (label, body) = block.split_once("-----").ok_or_else(unusable)?;
            let body = body.split_once("-----END ").ok_or_else(unusable)?.0;
            let der = STANDARD.decode(String::from_iter(body.split_whitespace()));
            match (label, der.map_err(|_| unusable())?) {
                ("CERTIFICATE", der) if certificate(&der).is_ok() => self.certificates.push(der),
                ("PUBLIC KEY", der) if SubjectPublicKeyInfo::from_der(&der).is_ok() => {
                    self.keys
                        .push((path.file_stem().unwrap_or_default().display().to_string(), der));
                }
                _ => return Err(unusable()),
            }
        }
        Ok(())
    }

    /// The known signer's name, or else who the bundle claims that it is. The outer error is a
    /// signature that is wrong whoever made it.
    pub(super) fn identify(&self, bundle: &Bundle) -> Result<Result<String, String>, String> {
        if bundle.certificates.len() > LONGEST_CHAIN {
            return Err("its certificate chain is too long".to_owned());
        }
        let chain: Result<Vec<_>, _> =
            bundle.certificates.iter().map(|der| certificate(der)).collect();
        let chain = chain?;
        let Some((signer, issuers)) = chain.split_first() else { return self.identify_key(bundle) };
        verify(signer.public_key(), bundle)?;
        let may_sign = signer
            .key_usage()
            .is_ok_and(|usage| usage.is_some_and(|usage| usage.value.digital_signature()))
            || signer
                .extended_key_usage()
                .is_ok_and(|usage| usage.is_some_and(|usage| usage.value.code_signing));
        if !may_sign {
            return Err("its certificate is not one for signing".to_owned());
        }
        // Such an authority serves everyone, so its root among the certificates would name nobody.
        if let Some(claim) = sigstore::claim(signer) {
            return self.identify_keyless(&claim, signer, bundle);
        }
        let roots = Vec::from_iter(self.certificates.iter().flat_map(|der| certificate(der)));
        let name = common_name(signer.subject());
        Ok(match root_of(signer, issuers, &roots) {
            // Any root can issue a certificate in any name, so the root is part of the answer.
            Some(root) => Ok(format!("{name}, under {}", common_name(root.subject()))),
            None => Err(format!("its certificate claims to be {name}")),
        })
    }

    fn identify_keyless(
        &self,
        claim: &Identity,
        signer: &X509Certificate<'_>,
        bundle: &Bundle,
    ) -> Result<Result<String, String>, String> {
        let who = format!("{}, according to {}", claim.name, claim.issuer);
        let named = self.keyless.iter().filter(|publisher| publisher.is(claim));
        match named.map(|publisher| publisher.verify(signer, bundle)).reduce(Result::or) {
            Some(_) if bundle.is_chain => {
                Err("a keyless signature has one certificate, and no chain".to_owned())
            }
            Some(time) => Ok(Ok(format!("{who}, at {}", time?))),
            None => Ok(Err(format!("its certificate claims to be {who}"))),
        }
    }

    fn identify_key(&self, bundle: &Bundle) -> Result<Result<String, String>, String> {
        for (name, der) in &self.keys {
            let (_, key) = SubjectPublicKeyInfo::from_der(der).map_err(|e| e.to_string())?;
            match verify(&key, bundle) {
                Ok(()) => return Ok(Ok(name.clone())),
                Err(cause) if bundle.key_hint == Some(hint(der)) => return Err(cause),
                Err(_) => {}
            }
        }
        Ok(Err(format!("the key {:.16}", bundle.key_hint.as_deref().unwrap_or("has no name"))))
    }
}

pub fn certificate(der: &[u8]) -> Result<X509Certificate<'_>, String> {
    X509Certificate::from_der(der)
        .map(|(_, parsed)| parsed)
        .map_err(|e| format!("a certificate: {e}"))
}

fn common_name(name: &X509Name<'_>) -> String {
    let common = name.iter_common_name().find_map(|name| name.as_str().ok());
    common.map_or_else(|| name.to_string(), str::to_owned)
}

fn hint(key: &[u8]) -> String {
    let lines: String = key.chunks(48).map(|line| STANDARD.encode(line) + "\n").collect();
    Hash::of(format!("-----BEGIN PUBLIC KEY-----\n{lines}-----END PUBLIC KEY-----\n")).to_string()
}

fn verify(key: &SubjectPublicKeyInfo<'_>, bundle: &Bundle) -> Result<(), String> {
    let curve = key.algorithm.parameters.as_ref().and_then(|any| any.as_oid().ok());
    let algorithm = match curve.map(|oid| oid.to_id_string()).as_deref() {
        Some(P256) => &ECDSA_P256_SHA256_ASN1,
        Some(P384) => &ECDSA_P384_SHA384_ASN1,
        _ => return Err("only P-256 and P-384 keys are read".to_owned()),
    };
    UnparsedPublicKey::new(algorithm, &key.subject_public_key.data)
        .verify(&bundle.message, &bundle.signature)
        .map_err(|_| MISMATCH.to_owned())
}

/// Follows issuers up to a known root. A bundle has no trusted time, so, as in the reference
/// tool, the chain must have held when the signer's certificate began.
fn root_of<'a, 'b>(
    signer: &X509Certificate<'_>,
    issuers: &[X509Certificate<'_>],
    roots: &'a [X509Certificate<'b>],
) -> Option<&'a X509Certificate<'b>> {
    let (time, mut at) = (signer.validity().not_before, signer);
    for below in 0..=issuers.len() {
        let is_root = |root: &&X509Certificate<'_>| {
            root.tbs_certificate.as_ref() == at.tbs_certificate.as_ref()
                || issued(root, at, below, time)
        };
        if !is_understood(at) {
            return None;
        }
        if let Some(root) = roots.iter().find(is_root) {
            return Some(root);
        }
        at = issuers.iter().find(|issuer| issued(issuer, at, below, time))?;
    }
    None
}

/// `below` counts the authorities between `issuer` and the signer.
pub fn issued(
    issuer: &X509Certificate<'_>,
    subject: &X509Certificate<'_>,
    below: usize,
    at: ASN1Time,
) -> bool {
    let is_authority = issuer.basic_constraints().ok().flatten().is_some_and(|bounds| {
        bounds.value.ca && bounds.value.path_len_constraint.is_none_or(|n| below <= n as usize)
    });
    subject.issuer().as_raw() == issuer.subject().as_raw()
        && is_authority
        && issuer
            .key_usage()
            .is_ok_and(|usage| usage.is_none_or(|usage| usage.value.key_cert_sign()))
        && issuer.validity().is_valid_at(at)
        && is_understood(issuer)
        && is_signed_by(subject, issuer.public_key())
}

/// A publisher's skills share one chain, and checking a link costs more than reading a skill.
pub fn is_signed_by(subject: &X509Certificate<'_>, key: &SubjectPublicKeyInfo<'_>) -> bool {
    static PROVED: Mutex<BTreeSet<[Hash; 2]>> = Mutex::new(BTreeSet::new());
    let link = [subject.as_raw(), key.raw].map(Hash::of);
    if PROVED.lock().is_ok_and(|proved| proved.contains(&link)) {
        return true;
    }
    let is_sound = subject.verify_signature(Some(key)).is_ok();
    if is_sound && let Ok(mut proved) = PROVED.lock() {
        proved.insert(link);
    }
    is_sound
}

/// A constraint that is not enforced here must not be passed over.
pub fn is_understood(certificate: &X509Certificate<'_>) -> bool {
    certificate.extensions().iter().all(|extension| match extension.parsed_extension() {
        ParsedExtension::BasicConstraints(_)
        | ParsedExtension::KeyUsage(_)
        | ParsedExtension::ExtendedKeyUsage(_)
        | ParsedExtension::SubjectAlternativeName(_) => true,
        ParsedExtension::NameConstraints(_) => false,
        _ => !extension.critical,
    })
}
