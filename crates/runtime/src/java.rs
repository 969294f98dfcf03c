//! A trust store for Java, which reads no PEM bundle.

use rustls::pki_types::CertificateDer;

/// In the JKS format, which every version reads. It ends with no checksum, since Java looks for
/// one only when it is given a password.
pub fn trust_store(certificates: &[CertificateDer<'_>]) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let number = |number: usize| (number as u32).to_be_bytes();
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut store =
        [MAGIC.to_be_bytes(), VERSION.to_be_bytes(), number(certificates.len())].concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        let date = 0_u64;
        store.extend(TRUSTED_CERTIFICATE.to_be_bytes());
        store.extend(text(&alias.to_string()));
        store.extend(date.to_be_bytes());
        store.extend(text("X.509"));
        store.extend(number(certificate.len()));
        store.extend(certificate.iter());
    }
    store
}
