//! `skillrein sign` and `skillrein trust`.

use std::path::{Path, PathBuf};

use jiff::{Timestamp, civil, tz::TimeZone};
use serde_json::json;

use super::{Exit, Operator, SUCCESS, print_json, terms::label};
use crate::{
    audit::{Event, Log},
    base::{Error, Result, format::Format, home::Home, text::say},
    model::{Capability, Digest, KeyId, Label, Level, Manifest},
    skill::{META_DIR, SkillDir, Tree},
    trust::{
        Attested, PublicKey, Revocations, SecretKey, Signed, Signer, TrustRoot, lock, read_evidence,
    },
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sign a skill as its publisher, into its .skill-meta folder
    Sign(SignArgs),
    /// Manage the signers that you trust
    #[command(subcommand)]
    Trust(TrustCommand),
}

#[derive(clap::Args)]
pub struct SignArgs {
    dir: PathBuf,
    /// An OpenSSH Ed25519 private key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// How far you vouch for it
    #[arg(long, value_enum, default_value_t)]
    level: Level,
    /// A capability that it needs, as in 'net.egress(example.com)'
    #[arg(long = "cap", value_name = "CAP")]
    caps: Vec<Capability>,
    /// Its classification: RANK[:COMPARTMENT,…][/AUDIENCE,…]
    #[arg(long, value_parser = label)]
    label: Option<Label>,
    /// What the level `tested` or `formal` rests on, as `skillrein test --evidence` writes it
    #[arg(long, value_name = "FILE", requires = "level")]
    evidence: Option<PathBuf>,
    /// Must rise with each release [default: one more than the present manifest's]
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// Where it is published; versions count separately for each source
    #[arg(long)]
    source: Option<String>,
}

#[derive(clap::Subcommand)]
pub enum TrustCommand {
    /// Trust a signer, or change the bounds of one
    Add(AddArgs),
    /// Show signers, their bounds, and what is revoked
    List {
        #[arg(long)]
        json: bool,
    },
    /// Stop accepting a signer, or one version of a skill, for good
    Revoke {
        /// A signer's name, key id or key file; or a digest, or a skill's folder
        subject: String,
    },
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
    pub fn run(self) -> Result<Exit> {
        match self {
            Self::Sign(args) => sign(args),
            Self::Trust(TrustCommand::Add(args)) => add(args),
            Self::Trust(TrustCommand::List { json }) => list(json),
            Self::Trust(TrustCommand::Revoke { subject }) => revoke(&subject),
        }?;
        Ok(SUCCESS)
    }
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    text.parse()
        .or_else(|_| TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>()?))
        .map_err(|_| "write a date such as 2027-06-30, or a time such as 2027-06-30T12:00:00Z")
}

fn sign(args: SignArgs) -> Result<()> {
    let skill = SkillDir::open(&args.dir)?;
    let digest = Tree::read(&skill.path)?.digest();
    let evidence = args.evidence.as_deref().map(read_evidence).transpose()?;
    let caps = match &evidence {
        Some(evidence) if args.caps.is_empty() => evidence.claim().caps.clone(),
        _ => args.caps.into_iter().collect(),
    };
    Attested { name: &skill.name, digest, caps: &caps, level: args.level }
        .fits(evidence.as_ref())?;
    let key = SecretKey::read(&args.key)?;
    if args.key.canonicalize().is_ok_and(|key| key.starts_with(&skill.path)) {
        return Err(Error::input(format!(
            "the private key {} is inside the skill",
            args.key.display()
        ))
        .help("move it out, or it will be published too"));
    }
    let version = match (args.version, Signed::read_published(&skill.path)) {
        (_, Err(error)) if error.is_newer => return Err(error),
        (Some(version), _) => version,
        (None, present) => present
            .map_err(|e| e.help("pass --version to replace that manifest"))?
            .map_or(1, |present| present.claim().version.saturating_add(1)),
    };
    let manifest = Manifest {
        format: Format::CURRENT,
        name: skill.name.clone(),
        digest,
        label: args.label.unwrap_or_default(),
        caps,
        signer: key.public().id(),
        source: args.source,
        version,
        verification: args.level,
        evidence: evidence.map(Box::new),
    };
    Signed::sign(manifest, &key)?.publish(&skill.path)?;
    say!("signed {} {digest} at {}, version {version}", skill.name, args.level);
    say!("  by {}, into {}", key.public().id(), args.dir.join(META_DIR).display());
    Ok(())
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
        return Err(Error::check(format!("{id} is revoked")).help("ask its owner for a new key"));
    }
    let known = trust.root().get(&id).cloned();
    let known = known.unwrap_or_else(|| Signer {
        name: Some(public_key.comment()).filter(|it| !it.is_empty()).unwrap_or(id.to_string()),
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

fn revoke(subject: &str) -> Result<()> {
    let _lock = lock(&Home::from_env()?)?;
    let Operator { home, trust, .. } = Operator::load()?;
    let mut revoked = Revocations::load(&home)?;
    let path = Path::new(subject);
    let named = Vec::from_iter(trust.root().signers().filter(|(_, signer)| signer.name == subject));
    let mut digest = |it: Digest| (revoked.digests.insert(it), it.to_string()).1;
    let mut signer = |it: KeyId| (revoked.signers.insert(it.clone()), it.to_string()).1;
    let subject = match (subject.parse(), subject.parse(), named.as_slice()) {
        (Ok(it), _, _) => digest(it),
        (_, Ok(id), _) => signer(id),
        (_, _, [(id, _)]) => signer((*id).clone()),
        (_, _, []) if path.is_dir() => digest(Tree::read(&SkillDir::open(path)?.path)?.digest()),
        (_, _, []) if path.exists() => signer(PublicKey::read(path)?.id()),
        _ => {
            return Err(Error::input(format!("`{subject}` does not name one signer or skill"))
                .help("use a key id from `skillrein trust list`, a digest, or a skill's folder"));
        }
    };
    Log::announce(&home, Event::TrustRevoked { subject: subject.clone() })?;
    revoked.save(&home)?;
    say!("revoked {subject}");
    Ok(())
}
