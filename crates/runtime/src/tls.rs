//! Certificates and keys, for the listener and for all that we connect to.

use std::{path::Path, sync::Arc, time::Duration};

use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use skillrein_core::base::{Error, Result, files};
use ureq::tls::{Certificate, RootCerts, TlsConfig};

/// Where distributions keep the machine's roots, among which a company's own will be.
const SYSTEM_ROOTS: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[expect(deprecated, reason = "ring has no post-quantum key exchange, which the manual says")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = files::require_text(path)?;
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
    found.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        Error::input(format!("{} holds no certificate", path.display()))
            .help("give a PEM file, which has `-----BEGIN CERTIFICATE-----`")
    })
}

/// Those in `named`, or else the machine's, if it has any.
pub fn roots(named: Option<&Path>) -> Result<Vec<CertificateDer<'static>>> {
    let system = || SYSTEM_ROOTS.iter().find_map(|file| certificates(Path::new(file)).ok());
    named.map_or_else(|| Ok(system().unwrap_or_default()), certificates)
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>> {
    PrivateKeyDer::from_pem_slice(files::require_text(path)?.as_bytes()).map_err(|_| {
        Error::input(format!("{} holds no private key", path.display()))
            .help("give a PEM file without a passphrase")
    })
}

pub fn server(certificate: &Path, key: &Path) -> Result<ServerConfig> {
    let (secret, chain) = (private_key(key)?, certificates(certificate)?);
    ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, secret))
        .map_err(|e| {
            Error::input(format!("cannot use {} with its key: {e}", certificate.display()))
        })
}

/// An HTTP client for `url` that follows no redirect and uses no proxy.
pub fn agent(url: &url::Url, named: Option<&Path>, timeout: Duration) -> Result<ureq::Agent> {
    let roots = if url.scheme() == "https" { roots(named)? } else { Vec::new() };
    let roots = Vec::from_iter(roots.iter().map(|root| Certificate::from_der(root).to_owned()));
    let roots =
        if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) };
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider()).root_certs(roots);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_global(Some(timeout))
        .user_agent(concat!("skillrein/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}
