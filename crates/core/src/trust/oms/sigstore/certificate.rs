//! What a keyless certificate says, and the proof that a certificate log was shown it.

use jiff::Timestamp;
use x509_parser::{
    asn1_rs::oid,
    certificate::X509Certificate,
    extensions::{CtVersion, GeneralName, ParsedExtension, SignedCertificateTimestamp},
    oid_registry::OID_CT_LIST_SCT,
};

use super::{
    Identity,
    der::{Der, SEQUENCE, encode},
    root::{Authority, TrustedRoot},
};
use crate::{
    model::Hash,
    trust::oms::{Bundle, publishers::certificate},
};

/// `None` if it names no login provider, and so is an ordinary certificate.
pub fn claim(signer: &X509Certificate<'_>) -> Option<Identity> {
    let value = |oid| Some(signer.extensions().iter().find(|it| it.oid == oid)?.value);
    // The older extension holds bare text.
    let issuer = value(oid!(1.3.6.1.4.1.57264.1.8))
        .map(|der| Der::parse(der).map_or(&[][..], |it| it.content))
        .or(value(oid!(1.3.6.1.4.1.57264.1.1)))?;
    let names = signer.subject_alternative_name().ok().flatten();
    let name = match names.map(|it| it.value.general_names.as_slice()) {
        Some([GeneralName::RFC822Name(name) | GeneralName::URI(name)]) => Some(name.as_bytes()),
        Some([GeneralName::OtherName(kind, der)]) if *kind == oid!(1.3.6.1.4.1.57264.1.7) => {
            Der::parse(der).and_then(|it| it.at(&[0])).map(|it| it.content)
        }
        _ => None,
    };
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Some(Identity { name: text(name.unwrap_or(b"no one name")), issuer: text(issuer) })
}

/// All that does not depend on the time of signing.
pub fn check(
    signer: &X509Certificate<'_>,
    authority: &Authority,
    root: &TrustedRoot,
    bundle: &Bundle,
) -> Result<(), String> {
    let mut sent = bundle.certificates.iter().flat_map(|der| certificate(der));
    if sent.any(|it| it.subject() == it.issuer()) {
        return Err("it brings a root certificate of its own".to_owned());
    }
    if !signer.extended_key_usage().is_ok_and(|it| it.is_some_and(|it| it.value.code_signing)) {
        return Err("its certificate is not one for signing code".to_owned());
    }
    let is_logged = |promise: &SignedCertificateTimestamp<'_>| {
        let time = Timestamp::from_millisecond(promise.timestamp.try_into().ok()?).ok()?;
        let message = promised(promise, signer, &authority.first()?)?;
        let mut logs = root.ctlogs.iter().filter(|log| log.log_id.key_id.0 == promise.id.key_id);
        Some(logs.any(|log| log.counts_at(time) && log.signed(&message, promise.signature.data)))
    };
    let mut promises = signer.extensions().iter().flat_map(|it| match it.parsed_extension() {
        ParsedExtension::SCT(all) => all.as_slice(),
        _ => &[],
    });
    if promises.any(|it| it.version == CtVersion::V1 && is_logged(it) == Some(true)) {
        return Ok(());
    }
    Err("no certificate log in the trusted root has signed for its certificate".to_owned())
}

/// What the log signed, by RFC 6962, section 3.2: the certificate before the promises went in.
fn promised(
    promise: &SignedCertificateTimestamp<'_>,
    signer: &X509Certificate<'_>,
    issuer: &X509Certificate<'_>,
) -> Option<Vec<u8>> {
    const EXTENSIONS: u8 = 0xa3;
    let fields = Vec::from_iter(Der::parse(signer.tbs_certificate.as_ref())?.children());
    let (extensions, fields) = fields.split_last()?;
    let is_kept =
        |it: &Der<'_>| it.at(&[0]).is_none_or(|id| id.content != OID_CT_LIST_SCT.as_bytes());
    let kept = Vec::from_iter(extensions.at(&[0])?.children().filter(is_kept).map(|it| it.whole));
    let extensions = encode(EXTENSIONS, &encode(SEQUENCE, &kept.concat()));
    let fields = Vec::from_iter(fields.iter().map(|it| it.whole).chain([&*extensions]));
    let before = encode(SEQUENCE, &fields.concat());
    let [_, length @ ..] = u32::try_from(before.len()).ok()?.to_be_bytes();
    let (version_and_kind, precertificate) = ([0, 0], [0, 1]);
    let parts: [&[u8]; _] = [
        &version_and_kind,
        &promise.timestamp.to_be_bytes(),
        &precertificate,
        &Hash::of(issuer.public_key().raw).0,
        &length,
        &before,
        &u16::try_from(promise.extensions.0.len()).ok()?.to_be_bytes(),
        promise.extensions.0,
    ];
    Some(parts.concat())
}
