//! `skillrein trust`.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use jiff::{Timestamp, civil, tz::TimeZone};
use serde_json::json;
use skillrein_core::{
    approval::Revocation,
    audit::{Event, Log},
    base::{Error, Result, home::Home, text::say},
    ledger::Decision,
    model::{Digest, KeyId, Label, Level},
    skill::{SkillDir, Tree},
    trust::{
        PublicKey, Signer, TrustRoot, lock,
        oms::{Identity, KeylessPublisher, Origin, Outcome, Publishers},
    },
};

use crate::cli::{Operator, named, print_details, print_json, terms::label};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Trust a signer, or change the bounds of one
    Add(AddArgs),
    /// Show signers, their bounds, and what is revoked
    List {
        #[arg(long)]
        json: bool,
    },
    /// Stop accepting a signer, or one version of a skill
    Revoke {
        /// A signer's name, key id or key file; or a digest, or a skill's name or folder
        subject: String,
    },
    /// Lift a revocation that was a mistake
    Restore {
        /// What was revoked, named in any of the same ways
        subject: String,
    },
    /// Check who made a skill's skill.oms.sig, with no network
    ///
    /// It exits 0 only if the identity that you name, or else a publisher in the `publishers` folder
    /// of your configuration, signed these files. Files that the signer left out are listed.
    ///
    /// OpenSSF model signatures of version 1.0 are read, with a SHA-256 for each file and a P-256 or
    /// P-384 key. A Sigstore signature needs a certificate, a certificate log's promise, an entry in
    /// a transparency log with its proof, and a signed time, all from the trusted root. A chain to a
    /// root certificate of yours must have been valid when the signer's certificate began, and
    /// must have no name constraints. Revocation lists are not consulted.
    Check(CheckArgs),
}

#[derive(clap::Args)]
pub struct CheckArgs {
    /// The skill's name or folder
    skill: PathBuf,
    /// The signer's email address or workflow URL; a workflow's ref may end in *
    #[arg(long, value_name = "NAME", requires_all = ["issuer", "trusted_root"])]
    identity: Option<String>,
    /// The login provider that vouched for them, such as https://token.actions.githubusercontent.com
    #[arg(long, value_name = "URL", requires = "identity")]
    issuer: Option<String>,
    /// Sigstore's keys, as cosign or `gh attestation trusted-root` writes them
    #[arg(long, value_name = "FILE", requires = "identity")]
    trusted_root: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct AddArgs {
    /// Their OpenSSH Ed25519 public key
    #[arg(value_name = "FILE")]
    key: PathBuf,
    /// What to call them [default: the key's comment]
    #[arg(long)]
    name: Option<String>,
    /// The highest level that they may attest [default: unverified]
    #[arg(long, value_enum)]
    level: Option<Level>,
    /// The highest label that they may sign [default: public]
    #[arg(long, value_name = "LABEL", value_parser = label)]
    clearance: Option<Label>,
    /// When trust ends: 2027-06-30 (at 00:00 UTC), or an RFC 3339 time
    #[arg(long, value_name = "WHEN", value_parser = parse_time)]
    expires: Option<Timestamp>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Add(args) => add(args),
            Self::List { json } => list(json),
            Self::Revoke { subject } => revoke(&subject),
            Self::Restore { subject } => restore(&subject),
            Self::Check(args) => check(args),
        }
    }
}

fn check(CheckArgs { skill, identity, issuer, trusted_root }: CheckArgs) -> Result<()> {
    let publishers = match identity.zip(issuer).zip(trusted_root) {
        Some(((name, issuer), root)) => {
            KeylessPublisher::new(Identity { name, issuer }, &root)?.into()
        }
        None => Publishers::load(&Home::from_env()?)?,
    };
    let SkillDir { name, path, .. } = SkillDir::open(&named::folder(&skill)?)?;
    let Origin { result, message, files, .. } =
        Origin::check(&path, &Tree::read(&path)?, &publishers);
    let message = format!("{name}: {}", message.as_deref().unwrap_or("it has no skill.oms.sig"));
    let help = match result {
        Outcome::Verified => {
            say!("{message}");
            print_details(&files, files.len());
            return Ok(());
        }
        Outcome::UnknownSigner => {
            "ask its publisher who signs it, and give that as --identity and --issuer, with \
             --trusted-root; or put their certificate or key in your `publishers` folder"
        }
        Outcome::Invalid => {
            "get the skill from its publisher again; a Sigstore signature also needs a current trusted root"
        }
        Outcome::Changed | Outcome::Unsigned => "get a signed copy from its publisher",
    };
    Err(Error::check(message).details(files).help(help))
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse()
        .or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?))
        .map_err(|_| "write a date such as 2027-06-30, or a time such as 2027-06-30T12:00:00Z")
}

fn add(args: AddArgs) -> Result<()> {
    let public_key = PublicKey::read(&args.key)?;
    let id = public_key.id();
    let _lock = lock(&Home::from_env()?)?;
    let Operator { home, trust, .. } = Operator::load()?;
    if trust.root().is_operator(&id) {
        return Err(Error::input("that is your own operator key, which is always trusted"));
    }
    if trust.revoked().signers.contains(&id) {
        return Err(Error::check(format!("{id} is revoked")).help(
            "ask its owner for a new key; `skillrein trust restore` lifts a mistaken revocation",
        ));
    }
    let known = trust.root().get(&id).cloned();
    let known = known.unwrap_or_else(|| Signer {
        name: Some(public_key.comment())
            .filter(|comment| !comment.is_empty())
            .unwrap_or(id.to_string()),
        public_key,
        max_clearance: Label::default(),
        max_level: Level::Unverified,
        expires: None,
    });
    let signer = Signer {
        name: args.name.unwrap_or(known.name),
        public_key: known.public_key,
        max_clearance: args.clearance.unwrap_or(known.max_clearance),
        max_level: args.level.unwrap_or(known.max_level),
        expires: args.expires.or(known.expires),
    };
    Log::announce(&home, Event::TrustAdded { signer: Box::new(signer.clone()) })?;
    let line = describe(&id, &signer);
    TrustRoot::load(&home)?.add(signer, &home)?;
    say!("trusted {line}");
    Ok(())
}

fn describe(id: &KeyId, signer: &Signer) -> String {
    let Signer { name, max_clearance, max_level, expires, .. } = signer;
    let tense = |end| if end <= Timestamp::now() { "expired" } else { "until" };
    let until = expires.map(|end| format!(", {} {end}", tense(end))).unwrap_or_default();
    format!("{name}  {id}  up to level {max_level} and label {max_clearance}{until}")
}

fn list(as_json: bool) -> Result<()> {
    let Operator { trust, .. } = Operator::load()?;
    let (signers, revoked) = (Vec::from_iter(trust.root().signers()), trust.revoked());
    if as_json {
        let signers = signers.iter().map(|(id, signer)| {
            json!({
                "id": id,
                "name": signer.name,
                "publicKey": signer.public_key,
                "maxLevel": signer.max_level,
                "maxClearance": signer.max_clearance,
                "expires": signer.expires,
                "revoked": revoked.signers.contains(id),
            })
        });
        return print_json(
            &json!({"signers": Vec::from_iter(signers), "revokedDigests": revoked.digests}),
        );
    }
    if signers.is_empty() {
        say!("No signers yet. `skillrein approve` makes your own key; `trust add` adds others.");
    }
    for (id, signer) in signers {
        let state = if revoked.signers.contains(id) { "revoked" } else { "trusted" };
        say!("{state} {}", describe(id, signer));
    }
    revoked.digests.iter().for_each(|digest| say!("revoked {digest}"));
    Ok(())
}

enum Subject {
    Digest(Digest),
    Signer(KeyId),
    Skill(SkillDir),
}

impl Subject {
    fn named(text: &str, operator: &Operator) -> Result<Self> {
        let (signers, path) = (operator.trust.root().signers(), Path::new(text));
        let signers = Vec::from_iter(signers.filter(|(_, signer)| signer.name == text));
        Ok(match (text.parse(), text.parse(), signers.as_slice(), named::folder(path)) {
            (Ok(digest), ..) => Self::Digest(digest),
            (_, Ok(id), ..) => Self::Signer(id),
            (_, _, [(id, _)], _) => Self::Signer((*id).clone()),
            (_, _, [], Ok(folder)) if folder.is_dir() => Self::Skill(SkillDir::open(&folder)?),
            (_, _, [], _) if path.exists() => Self::Signer(PublicKey::read(path)?.id()),
            _ => {
                return Err(Error::input(format!("`{text}` does not name one signer or skill"))
                    .help(
                        "use a key id from `skillrein trust list`, a digest, or a skill's folder",
                    ));
            }
        })
    }

    /// For a skill, that of the bytes in its folder.
    fn revocation(&self) -> Result<Revocation> {
        Ok(match self {
            Self::Digest(digest) => Revocation::Digest(*digest),
            Self::Signer(id) => Revocation::Signer(id.clone()),
            Self::Skill(skill) => Revocation::Digest(Tree::read(&skill.path)?.digest()),
        })
    }

    /// What follows its digest or key id.
    fn remark(&self, operator: &Operator) -> String {
        let name = match self {
            Self::Digest(_) => None,
            Self::Signer(id) => operator.trust.root().get(id).map(|signer| signer.name.as_str()),
            Self::Skill(skill) => Some(skill.name.as_str()),
        };
        name.map(|name| format!(" ({name})")).unwrap_or_default()
    }
}

/// The approved version that loads in place of a skill's own bytes.
fn fallback_for(subject: &Subject, operator: &Operator) -> Result<Option<Digest>> {
    let Subject::Skill(skill) = subject else { return Ok(None) };
    Ok(match operator.ledger.assess(skill, &operator.trust)?.decision {
        Decision::Fallback(pinned, _) => Some(pinned.manifest().digest),
        Decision::Current(_) | Decision::Hidden(_) => None,
    })
}

fn revoke(text: &str) -> Result<()> {
    let operator = Operator::load()?;
    let subject = Subject::named(text, &operator)?;
    // A skill that has changed runs as its approved bytes, and those are what the person means.
    let in_use = fallback_for(&subject, &operator)?.map(Revocation::Digest);
    for revocation in in_use.into_iter().chain([subject.revocation()?]) {
        say!("revoked {}{}", operator.revoke(revocation)?, subject.remark(&operator));
    }
    if let Some(earlier) = fallback_for(&subject, &Operator::load()?)? {
        say!(
            "The version approved before it, {earlier}, loads in its place. Revoke it again to stop that too."
        );
    }
    Ok(())
}

fn restore(text: &str) -> Result<()> {
    let operator = Operator::load()?;
    let subject = Subject::named(text, &operator)?;
    say!("restored {}{}", operator.restore(subject.revocation()?)?, subject.remark(&operator));
    // `revoke` may have taken two digests, and nothing says which others were meant.
    if let Subject::Skill(skill) = &subject {
        let Operator { ledger, trust, .. } = Operator::load()?;
        let versions = BTreeSet::from_iter(ledger.manifests(skill).iter().map(|it| it.digest));
        for digest in versions.iter().filter(|it| trust.revoked().digests.contains(it)) {
            say!(
                "An approved version is still revoked. `skillrein trust restore {digest}` lifts that."
            );
        }
    }
    Ok(())
}
