//! `skillrein sign`.

use std::path::PathBuf;

use skillrein_core::{
    base::{Error, Result, format::Format, text::say},
    model::{Capability, Label, Level, Manifest},
    skill::{META_DIR, SkillDir, Tree},
    trust::{Attested, SecretKey, Signed, read_evidence},
};

use crate::cli::{named, terms::label};

#[derive(clap::Args)]
pub struct Args {
    /// The skill's name or folder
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
    /// What the level `tested` or `formal` rests on, as `skillrein test` or `prove` writes it
    #[arg(long, value_name = "FILE", requires = "level")]
    evidence: Option<PathBuf>,
    /// Must rise with each release [default: one more than the present manifest's]
    #[arg(long, value_name = "N")]
    version: Option<u32>,
    /// Where it is published; versions count separately for each source
    #[arg(long)]
    source: Option<String>,
}

pub fn run(args: Args) -> Result<()> {
    let skill = SkillDir::open(&named::folder(&args.dir)?)?;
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
