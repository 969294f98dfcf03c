//! libpq's options for TLS, from the URL or else from its variables. Where libpq would let a
//! connection to another machine go in clear or unchecked unasked, this does not.
//!
//! On loopback with no `sslrootcert`, `allow` and `prefer` take unchecked TLS or none. Anywhere
//! else they act as `verify-full`, which `require` always does. `verify-ca` accepts any name only
//! if the roots come from a file of the operator's. A Unix socket uses no TLS.

use std::{
    collections::BTreeMap,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use skillrein_core::base::{Context, Error, Result};
use skillrein_runtime::tls;
use tokio_postgres::config::SslMode;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{
        CertificateDer, CertificateRevocationListDer, ServerName, UnixTime, pem::PemObject,
    },
    sign::{CertifiedKey, SingleCertAndKey},
};

/// Each one's variable is `PG` and its name in capitals, without underscores.
const OPTIONS: [&str; 9] = [
    "sslmode",
    "sslrootcert",
    "sslcrl",
    "sslcert",
    "sslkey",
    "sslcertmode",
    "sslsni",
    "sslcompression",
    "ssl_min_protocol_version",
];
/// The driver reads these from the URL itself.
const DRIVER_OPTIONS: [&str; 2] = ["sslnegotiation", "channel_binding"];

/// How far a connection goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Socket,
    Loopback,
    Network,
}

pub struct Options {
    given: BTreeMap<&'static str, String>,
    /// libpq's folder of default files.
    folder: PathBuf,
}

impl Options {
    /// Also gives the rest of the URL's `query`, for the driver.
    pub fn take(
        query: &str,
        variables: &BTreeMap<String, String>,
        home: &Path,
    ) -> Result<(Self, String)> {
        let (mut given, mut rest) = (BTreeMap::new(), Vec::new());
        for (variable, value) in variables.iter().filter(|(_, value)| !value.is_empty()) {
            let is_its =
                |name: &&str| *variable == format!("PG{}", name.replace('_', "").to_uppercase());
            if let Some(name) = OPTIONS.into_iter().find(is_its) {
                given.insert(name, value.clone());
            } else if let Some(name) = DRIVER_OPTIONS.into_iter().find(is_its) {
                rest.push(
                    url::form_urlencoded::Serializer::new(String::new())
                        .append_pair(name, value)
                        .finish(),
                );
            } else if may_ask_for_security(variable, value) {
                return Err(Error::input(format!(
                    "{variable} is set, and skillrein cannot honour it"
                ))
                .help("unset it for the Guardian; PGSSLMODE=verify-full checks the server"));
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // Unlike in a form, a plus is a plus.
            let encoded = pair.replace('+', "%2B");
            let (name, value) =
                url::form_urlencoded::parse(encoded.as_bytes()).next().unwrap_or_default();
            match OPTIONS.into_iter().find(|option| *option == name) {
                Some(option) => drop(given.insert(option, value.into_owned())),
                None => rest.push(pair.to_owned()),
            }
        }
        Ok((Self { given, folder: home.join(".postgresql") }, rest.join("&")))
    }

    /// The ways to connect, in the order in which they are tried.
    pub fn attempts(&self, route: Route) -> Result<&'static [SslMode]> {
        let modes = ["prefer", "disable", "allow", "require", "verify-ca", "verify-full"];
        let may_be_clear = route == Route::Loopback && self.get("sslrootcert").is_none();
        Ok(match self.one_of("sslmode", &modes)? {
            mode if mode == "disable" || route == Route::Socket => &[SslMode::Disable],
            "prefer" if may_be_clear => &[SslMode::Prefer, SslMode::Disable],
            "allow" if may_be_clear => &[SslMode::Disable, SslMode::Require],
            _ => &[SslMode::Require],
        })
    }

    pub fn client(&self, attempts: &[SslMode]) -> Result<ClientConfig> {
        let roots = self.file("sslrootcert", "root.crt").filter(|file| file != "system");
        // A certificate proves nothing where no TLS at all would do.
        let is_checked = !attempts.contains(&SslMode::Disable);
        let verifier = Verifier {
            chain: is_checked.then(|| self.chain_verifier(roots.as_deref())).transpose()?,
            // Anyone can get a certificate from one of the machine's roots.
            checks_name: self.get("sslmode") != Some("verify-ca") || roots.is_none(),
            algorithms: tls::provider().signature_verification_algorithms,
        };
        let versions = ["TLSv1.2", "TLSv1.3", "TLSv1.1", "TLSv1"];
        let versions = match self.one_of("ssl_min_protocol_version", &versions)? {
            "TLSv1.3" => &[&rustls::version::TLS13][..],
            _ => rustls::DEFAULT_VERSIONS,
        };
        let builder = ClientConfig::builder_with_provider(tls::provider())
            .with_protocol_versions(versions)
            .map_err(Error::runtime)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let may_send = self.one_of("sslcertmode", &["allow", "disable"])? == "allow"
            && attempts != [SslMode::Disable];
        let mut config = match self.file("sslcert", "postgresql.crt").filter(|_| may_send) {
            Some(file) => builder.with_client_cert_resolver(Arc::new(self.own_certificate(&file)?)),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.one_of("sslsni", &["1", "0"])? == "1";
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(config)
    }

    fn own_certificate(&self, file: &Path) -> Result<SingleCertAndKey> {
        let unusable = |e| Error::input(format!("cannot use {} with its key: {e}", file.display()));
        let key =
            tls::provider().key_provider.load_private_key(tls::private_key(&self.key_file()?)?);
        let own = CertifiedKey::new(tls::certificates(file)?, key.map_err(unusable)?);
        // rustls cannot read one of version 1, which `openssl x509 -req` makes. The server can.
        match own.keys_match() {
            Err(e @ rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
                Err(unusable(e))
            }
            _ => Ok(own.into()),
        }
    }

    fn chain_verifier(&self, roots: Option<&Path>) -> Result<Arc<WebPkiServerVerifier>> {
        let (mut store, mut revoked) = (RootCertStore::empty(), Vec::new());
        store.add_parsable_certificates(tls::roots(roots)?);
        if let Some(file) = self.file("sslcrl", "root.crl") {
            let lists =
                CertificateRevocationListDer::pem_file_iter(&file).and_then(Iterator::collect);
            revoked = lists.ok().filter(|all: &Vec<_>| !all.is_empty()).ok_or_else(|| {
                Error::input(format!("{} holds no revocation list", file.display()))
                    .help("give a PEM file, which has `-----BEGIN X509 CRL-----`")
            })?;
        }
        let builder = WebPkiServerVerifier::builder_with_provider(store.into(), tls::provider());
        builder.with_crls(revoked).enforce_revocation_expiration().build().map_err(|e| {
            Error::input(format!("PostgreSQL's certificate cannot be checked: {e}"))
                .help("name its authority with sslrootcert=FILE, and check any sslcrl")
        })
    }

    fn key_file(&self) -> Result<PathBuf> {
        let file =
            self.get("sslkey").map_or_else(|| self.folder.join("postgresql.key"), PathBuf::from);
        let meta = file.metadata().at("read", &file).map_err(Error::blame_input)?;
        // Root may lend a key to a group.
        if meta.mode() & if meta.uid() == 0 { 0o037 } else { 0o077 } != 0 {
            return Err(Error::input(format!("others have access to the key {}", file.display()))
                .help("run `chmod 600` on it"));
        }
        Ok(file)
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.given.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// The one that the option names, or else the `default` if it exists.
    fn file(&self, name: &str, default: &str) -> Option<PathBuf> {
        let default = || Some(self.folder.join(default)).filter(|file| file.exists());
        self.get(name).map(PathBuf::from).or_else(default)
    }

    /// The first of the `values` is the default.
    fn one_of(&self, name: &str, values: &[&'static str]) -> Result<&'static str> {
        let given = self.get(name);
        let found =
            values.iter().find(|value| given.is_none_or(|given| given.eq_ignore_ascii_case(value)));
        found.copied().ok_or_else(|| {
            Error::input(format!("PostgreSQL's {name} cannot be `{}`", given.unwrap_or_default()))
                .help(format!("give one of {}, in the URL or its variable", values.join(", ")))
        })
    }
}

/// A service's file can hold any of libpq's options.
fn may_ask_for_security(variable: &str, value: &str) -> bool {
    ["PGSSL", "PGREQUIRE"].iter().any(|start| variable.starts_with(start))
        || variable == "PGSERVICE"
        || variable == "PGGSSENCMODE" && value == "require"
}

#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        match chain.verify_server_cert(own, intermediates, name, ocsp, now) {
            // The name is checked last.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
