//! Giving up what building the root needed.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::Path,
    process::Command,
    sync::Arc,
};

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, LandlockStatus, PathBeneath, PathFd, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::{
    fs::FileType,
    process::{self, DumpableBehavior},
    stdio,
    thread::{self, CapabilitySet, CapabilitySets},
};
use skillrein_core::{
    audit::disk::kind,
    base::{Context, Result},
};

use crate::{
    KIT, sys,
    wire::{Mount, Plan},
};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// A process without privileges, and the Landlock rules that wait for its streams.
#[must_use]
pub struct Confinement(Option<RulesetCreated>);

impl Confinement {
    /// All that can be done before the command is known. Call it before any thread is started.
    pub fn prepare(plan: &Plan) -> Result<Self> {
        super::limits::limit_processes()?;
        drop_privileges().doing("drop privileges")?;
        rules(plan).map(Self).map_err(io::Error::other).doing("apply Landlock")
    }

    /// Binds this thread and all that it starts. Returns the Landlock ABI in force, or 0.
    pub fn enforce(self) -> Result<u32> {
        self.0.map_or(Ok(0), restrict).map_err(io::Error::other).doing("apply Landlock")
    }
}

/// Rules for what a confined thread starts, under which it cannot signal that thread's process.
#[derive(Clone, Default)]
pub struct SignalScope(Option<Arc<OwnedFd>>);

impl SignalScope {
    /// It is empty before Linux 6.12, where only PID 1 is safe from signals.
    pub fn new() -> Result<Self> {
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let Ok(ruleset) = strict.scope(Scope::Signal) else { return Ok(Self(None)) };
        // Any ruleset forbids renames between folders unless it allows them.
        let create = || -> Result<Option<OwnedFd>, Failure> {
            let anywhere = PathBeneath::new(PathFd::new("/")?, AccessFs::Refer);
            Ok(ruleset.handle_access(AccessFs::Refer)?.create()?.add_rule(anywhere)?.into())
        };
        let created = create().map_err(io::Error::other).doing("apply Landlock")?;
        Ok(Self(created.map(Arc::new)))
    }

    pub fn is_enforced(&self) -> bool {
        self.0.is_some()
    }

    pub fn ruleset(&self) -> Option<BorrowedFd<'_>> {
        self.0.as_ref().map(AsFd::as_fd)
    }

    pub fn apply_to<'c>(&self, command: &'c mut Command) -> &'c mut Command {
        self.0.iter().for_each(|ruleset| sys::under_ruleset(command, Arc::clone(ruleset)));
        command
    }
}

pub fn drop_privileges() -> io::Result<()> {
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // Without this, uid 0 would get its capabilities back from every `exec`.
    thread::set_no_new_privs(true)?;
    // The command has our uid, and could otherwise trace us or take our channel from /proc.
    Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// The mounts are the boundary. Where the kernel has it, Landlock adds that a socket or FIFO
/// inside a read-only mount cannot be used, and that an inherited descriptor cannot be reopened.
fn rules(plan: &Plan) -> Result<Option<RulesetCreated>, Failure> {
    let writes = AccessFs::from_write(ABI::V3);
    // ABI 1 forbids every rename between folders, so it is not used.
    let refer = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::Refer);
    if refer.is_err() {
        return Ok(None);
    }
    let mut ruleset = Ruleset::default()
        .handle_access(writes | AccessFs::ResolveUnix)?
        .scope(Scope::from_all(ABI::V6))?
        .create()?;
    let writable = plan.mounts.iter().filter_map(|(path, mount)| {
        matches!(mount, Mount::Overlay { .. } | Mount::Shared | Mount::Bind { writable: true, .. })
            .then_some(&**path)
    });
    // The rule for the folder above covers a piece, which a command may have removed before it runs git.
    let writable = writable.filter(|path| plan.pieces.iter().all(|piece| **piece != **path));
    for path in writable.chain(["/dev", "/proc"].map(Path::new)) {
        ruleset = ruleset.add_rule(PathBeneath::new(PathFd::new(path)?, writes))?;
    }
    if plan.mounts.iter().any(|(path, _)| **path == *Path::new(KIT)) {
        // A session's commands share /tmp, and may reach each other's servers there.
        ruleset =
            ruleset.add_rule(PathBeneath::new(PathFd::new("/tmp")?, AccessFs::ResolveUnix))?;
    }
    Ok(Some(ruleset))
}

fn restrict(mut ruleset: RulesetCreated) -> Result<u32, Failure> {
    let files = AccessFs::WriteFile | AccessFs::Truncate;
    // So that /dev/stdout can be opened when it is a file or a terminal.
    for stream in [stdio::stdout(), stdio::stderr()] {
        if rustix::fs::fstat(stream).is_ok_and(|stat| has_a_path(&stat)) {
            ruleset = ruleset.add_rule(PathBeneath::new(stream, files))?;
        }
    }
    Ok(match ruleset.restrict_self()?.landlock {
        LandlockStatus::Available { effective_abi, .. } => effective_abi as u32,
        _ => 0,
    })
}

fn has_a_path(stat: &rustix::fs::Stat) -> bool {
    stat.st_nlink > 0 && matches!(kind(stat), FileType::RegularFile | FileType::CharacterDevice)
}
