//! Ed25519 keys in OpenSSH's file formats, and SSHSIG signatures.

use std::{
    fmt,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
    str::FromStr,
};

use ed25519_dalek::{Signature, Signer as _, SigningKey, VerifyingKey};
use ssh_key::{HashAlg, LineEnding, SshSig, private::Ed25519Keypair};

use crate::{
    base::{
        Context, Error, Result,
        files::{self, Lock},
        home::Home,
    },
    model::{KeyId, serde_as_text},
};

const MAKE_A_KEY: &str = "use an OpenSSH Ed25519 key; `ssh-keygen -t ed25519 -f FILE` makes one";

#[derive(Clone, Debug)]
pub struct PublicKey {
    ssh: ssh_key::PublicKey,
    key: VerifyingKey,
}

impl PublicKey {
    fn new(ssh: ssh_key::PublicKey) -> Result<Self, String> {
        let algorithm = ssh.algorithm();
        let bytes = ssh.key_data().ed25519().ok_or(format!("it is {algorithm}, not Ed25519"))?;
        let key = VerifyingKey::from_bytes(&bytes.0).ok().filter(|key| !key.is_weak());
        Ok(Self { key: key.ok_or("it is not a sound Ed25519 key")?, ssh })
    }

    /// Reads a `.pub` file, or the public half of a private key file.
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::require_text(path)?;
        if text.contains("PRIVATE KEY") {
            return Ok(parse_private(path, &text)?.1);
        }
        text.parse().map_err(|cause| bad_key(path, cause))
    }

    pub fn id(&self) -> KeyId {
        self.ssh.fingerprint(HashAlg::Sha256).into()
    }

    pub fn comment(&self) -> String {
        self.ssh.comment().to_string()
    }

    /// Checks an armoured SSHSIG strictly: `ssh-key` alone would accept malleable signatures.
    pub fn verifies_sshsig(&self, namespace: &str, message: &[u8], armoured: &str) -> bool {
        SshSig::from_pem(tidy_pem(armoured)).is_ok_and(|sig| {
            sig.public_key() == self.ssh.key_data()
                && sig.namespace() == namespace
                && SshSig::signed_data(namespace, sig.hash_alg(), message)
                    .is_ok_and(|data| self.verifies(&data, sig.signature_bytes()))
        })
    }

    pub fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        Signature::from_slice(signature).is_ok_and(|s| self.key.verify_strict(message, &s).is_ok())
    }
}

impl FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.contains('\n') {
            return Err("a public key is one line, and this has several".to_owned());
        }
        Self::new(ssh_key::PublicKey::from_openssh(text).map_err(|e| e.to_string())?)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.ssh.to_openssh().map_err(|_| fmt::Error)?)
    }
}

serde_as_text!(PublicKey);

/// Has no `Debug` and no accessor, so the secret can only be used to sign.
pub struct SecretKey {
    ssh: ssh_key::PrivateKey,
    key: SigningKey,
    public: PublicKey,
}

impl SecretKey {
    /// Asks on the terminal for the passphrase of an encrypted key.
    pub fn read(path: &Path) -> Result<Self> {
        let text = files::require_text(path).map_err(|error| error.help(MAKE_A_KEY))?;
        if text.parse::<PublicKey>().is_ok() {
            return Err(Error::input(format!("{} is a public key", path.display()))
                .help("name the private key: the same file without .pub"));
        }
        let (mut ssh, public) = parse_private(path, &text)?;
        if ssh.is_encrypted() {
            let locked = |what: &str| Error::input(format!("{} {what}", path.display()));
            if !io::stdin().is_terminal() {
                return Err(locked("needs a passphrase").help("run this in a terminal"));
            }
            let passphrase = rpassword::prompt_password("Passphrase for the key: ")
                .doing("read the passphrase")?;
            ssh = ssh
                .decrypt(passphrase)
                .map_err(|_| locked("did not open with that passphrase").help("try again"))?;
        }
        let key = ssh.key_data().ed25519().and_then(|pair| SigningKey::try_from(pair).ok());
        Ok(Self { key: key.ok_or_else(|| bad_key(path, "its halves do not match"))?, ssh, public })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// An armoured signature that `ssh-keygen -Y verify` accepts.
    pub fn sshsig(&self, namespace: &str, message: &[u8]) -> Result<String> {
        self.ssh
            .sign(namespace, HashAlg::Sha512, message)
            .and_then(|signature| signature.to_pem(LineEnding::LF))
            .map_err(|e| Error::runtime(format!("cannot sign: {e}")))
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.key.sign(message).to_bytes()
    }
}

/// The keys that skillrein makes for itself on first use.
#[derive(Clone, Copy, Debug)]
pub enum OwnKey {
    /// Signs approvals.
    Operator,
    /// Signs log checkpoints, so that a running session never holds the key that approves.
    Log,
}

impl OwnKey {
    fn name(self) -> &'static str {
        match self {
            Self::Operator => "operator",
            Self::Log => "log",
        }
    }

    pub fn path(self, home: &Home) -> PathBuf {
        home.config.join(format!("{}_ed25519", self.name()))
    }

    /// `None` until the key has been made.
    pub fn public(self, home: &Home) -> Result<Option<PublicKey>> {
        let path = self.path(home);
        path.exists().then(|| PublicKey::read(&path)).transpose()
    }

    pub fn load_or_create(self, home: &Home) -> Result<SecretKey> {
        let path = self.path(home);
        if !path.exists() {
            files::private_dir(&home.config)?;
            let _lock = Lock::exclusive(&home.config.join(".keys.lock"))?;
            if !path.exists() {
                // Whoever trusts an approver's key sees this as their name.
                let person = home.user.file_name().filter(|_| matches!(self, Self::Operator));
                let unnamed = || format!("skillrein-{}", self.name());
                generate(&path, &person.map_or_else(unnamed, |name| name.display().to_string()))?;
            }
        }
        SecretKey::read(&path)
    }
}

fn generate(path: &Path, comment: &str) -> Result<()> {
    let failed = |e: &dyn fmt::Display| Error::runtime(format!("cannot make a key: {e}"));
    let mut seed = [0; 32];
    getrandom::fill(&mut seed).map_err(|e| failed(&e))?;
    let key = ssh_key::PrivateKey::new(Ed25519Keypair::from_seed(&seed).into(), comment)
        .map_err(|e| failed(&e))?;
    let public = key.public_key().to_openssh().map_err(|e| failed(&e))? + "\n";
    files::replace(&path.with_extension("pub"), public.as_bytes(), 0o644)?;
    files::replace(path, key.to_openssh(LineEnding::LF).map_err(|e| failed(&e))?.as_bytes(), 0o600)
}

fn parse_private(path: &Path, text: &str) -> Result<(ssh_key::PrivateKey, PublicKey)> {
    let ssh = ssh_key::PrivateKey::from_openssh(tidy_pem(text)).map_err(|e| bad_key(path, e))?;
    let public = PublicKey::new(ssh.public_key().clone()).map_err(|e| bad_key(path, e))?;
    Ok((ssh, public))
}

/// Undoes what editors and pasting do to armoured text.
fn tidy_pem(text: &str) -> String {
    text.lines().map(str::trim).filter(|line| !line.is_empty()).flat_map(|l| [l, "\n"]).collect()
}

fn bad_key(path: &Path, cause: impl fmt::Display) -> Error {
    Error::input(format!("{} is not a usable key: {cause}", path.display())).help(MAKE_A_KEY)
}
