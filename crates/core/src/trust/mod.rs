//! Keys, the trust root, signatures, and the checks of the paper's §3.4 as pure functions.

mod checks;
mod evidence;
#[cfg(test)]
mod fuzz;
mod keys;
pub mod oms;
mod revocations;
mod root;
mod signed;

pub use checks::{Reason, Refusal, Trust, Verified};
pub use evidence::{Attested, read_evidence, require_evidence, sign_evidence};
pub use keys::{OwnKey, PublicKey, SecretKey};
pub use revocations::{Revocations, lock};
pub use root::{LockedRoot, Signer, TrustRoot};
pub use signed::Signed;

#[cfg(test)]
mod tests;
