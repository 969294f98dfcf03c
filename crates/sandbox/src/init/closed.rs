//! Inside a closed sandbox: Landlock lets only the listed programs start, and what the command tries in
//! vain is noted for the log. The mounts have left out all that it may not read.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use landlock::{
    AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetError,
};
use libc::c_long;
use rustix::{
    fs::{Access, access},
    io::Errno,
};
use skillrein_core::{
    base::{Context, Result, files, sync::lock},
    model::RawPath,
};

use super::{
    claims::{WRITE_CALLS, WRITE_FLAGS},
    filter::UNLINKS,
};
use crate::Attempt;

const MAX_ATTEMPTS: usize = 5000;
/// The calls that look a path up, each with the place of that argument. One before it is a folder.
const LOOKUPS: &[(c_long, usize)] = &[
    (libc::SYS_execve, 0),
    (libc::SYS_execveat, 1),
    (libc::SYS_openat, 1),
    (libc::SYS_openat2, 1),
    (libc::SYS_newfstatat, 1),
    (libc::SYS_statx, 1),
    (libc::SYS_faccessat, 1),
    (libc::SYS_faccessat2, 1),
    (libc::SYS_chdir, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_stat, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lstat, 0),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_access, 0),
];

/// Any ruleset forbids renames between folders unless it allows them, which takes Linux 5.19.
fn ruleset() -> Result<Ruleset, RulesetError> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessFs::Execute | AccessFs::Refer)
}

/// Whether this kernel can hold a command to a list of programs.
pub fn can_close() -> bool {
    static CAN: LazyLock<bool> = LazyLock::new(|| ruleset().and_then(Ruleset::create).is_ok());
    *CAN
}

/// With its device.
type Inode = (u64, u64);

pub struct Closure {
    /// Files, and folders of them, with no link in their paths.
    programs: Vec<PathBuf>,
    /// The dynamic loaders that are not among them.
    loaders: Vec<Inode>,
    attempts: Mutex<BTreeSet<(Attempt, PathBuf)>>,
}

impl Closure {
    /// Binds this thread and all that it starts.
    pub fn enforce(programs: &[RawPath]) -> Result<Self> {
        let programs = Vec::from_iter(programs.iter().filter_map(|it| it.canonicalize().ok()));
        // The kernel starts one of these for each program.
        let mut loaders =
            ["/lib", "/lib64"].map(|folder| files::children(folder.as_ref())).concat();
        loaders.retain(|it| {
            let name = it.file_name().unwrap_or_default().to_string_lossy();
            name.starts_with("ld-") && name.contains(".so") && it.is_file()
        });
        let restrict = || -> Result<_, Box<dyn std::error::Error + Send + Sync>> {
            let anywhere = PathBeneath::new(PathFd::new("/")?, AccessFs::Refer);
            let mut rules = ruleset()?.create()?.add_rule(anywhere)?;
            for path in programs.iter().chain(&loaders) {
                rules = rules.add_rule(PathBeneath::new(PathFd::new(path)?, AccessFs::Execute))?;
            }
            Ok(rules.restrict_self()?)
        };
        restrict().map_err(io::Error::other).doing("hold the command to its programs")?;
        loaders.retain(|it| !it.canonicalize().is_ok_and(|real| programs.contains(&real)));
        let loaders = loaders.iter().filter_map(|it| inode(it)).collect();
        Ok(Self { programs, loaders, attempts: Mutex::default() })
    }

    /// Those that the filter must hand over.
    pub fn calls() -> impl Iterator<Item = c_long> {
        let writes = WRITE_CALLS.iter().map(|call| call.number);
        LOOKUPS.iter().map(|(number, _)| *number).chain(writes).chain([libc::SYS_memfd_create])
    }

    /// Returns the error that the call is to fail with, if any. `path` reads a path from the caller,
    /// given a folder's descriptor and an address.
    pub fn observe(
        &self,
        &libc::seccomp_notif { pid, data: call, .. }: &libc::seccomp_notif,
        path: impl Fn(u64, u64) -> Option<PathBuf>,
    ) -> Option<Errno> {
        let number = c_long::from(call.nr);
        // Landlock does not see a program that is in no folder.
        if number == libc::SYS_memfd_create {
            return Some(Errno::NOSYS);
        }
        let argument = |place: Option<usize>| call.args.get(place?).copied();
        let at = |folder: Option<usize>, place: Option<usize>| {
            path(argument(folder).unwrap_or(libc::AT_FDCWD as u64), argument(place)?)
        };
        let writing = WRITE_CALLS.iter().find(|it| {
            let has_flag = argument(it.flags).is_none_or(|flags| flags as u32 & WRITE_FLAGS != 0);
            it.number == number && number != libc::SYS_openat2 && has_flag
        });
        if let Some(writing) = writing {
            let path = at(writing.descriptor, writing.path)?;
            let is_vain = match is_missing(&path) {
                true if UNLINKS.contains(&number) => true,
                true => access(files::parent(&path), Access::WRITE_OK).is_err(),
                false => {
                    !writing.makes_folder && access(&path, Access::WRITE_OK) == Err(Errno::ROFS)
                }
            };
            return self.note(is_vain.then_some((Attempt::Write, path)));
        }
        let (_, place) = LOOKUPS.iter().find(|(it, _)| *it == number)?;
        let path = at(place.checked_sub(1), Some(*place));
        // Landlock must let a loader start, and a command can hide from us that it starts one by
        // itself. But that loader then has to open the program that it is to run.
        let running = inode(format!("/proc/{pid}/exe").as_ref());
        if running.is_some_and(|it| self.loaders.contains(&it)) {
            self.note(path.filter(|it| it.is_file()).map(|it| (Attempt::Start, it)));
            return Some(Errno::ACCESS);
        }
        let path = path?;
        if is_missing(&path) {
            return self.note(Some((Attempt::Find, path)));
        } else if ![libc::SYS_execve, libc::SYS_execveat].contains(&number) {
            return None;
        }
        let real = path.canonicalize().ok()?;
        if self.programs.iter().any(|program| real.starts_with(program)) {
            let interpreter = interpreter_of(&real).filter(|it| is_missing(it));
            return self.note(interpreter.map(|it| (Attempt::Find, it)));
        }
        self.note(Some((Attempt::Start, path)));
        // Landlock refuses it too, unless it is the dynamic loader.
        Some(Errno::ACCESS)
    }

    fn note(&self, attempt: Option<(Attempt, PathBuf)>) -> Option<Errno> {
        let mut attempts = lock(&self.attempts);
        if attempts.len() < MAX_ATTEMPTS {
            attempts.extend(attempt);
        }
        None
    }

    /// Those since the last call.
    pub fn take(&self) -> Vec<(Attempt, RawPath)> {
        let attempts = std::mem::take(&mut *lock(&self.attempts));
        attempts.into_iter().map(|(attempt, path)| (attempt, path.into())).collect()
    }
}

fn inode(path: &Path) -> Option<Inode> {
    fs::metadata(path).ok().map(|meta| (meta.dev(), meta.ino()))
}

fn is_missing(path: &Path) -> bool {
    fs::metadata(path).is_err_and(|e| e.kind() == io::ErrorKind::NotFound)
}

fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    File::open(script.is_file().then_some(script)?).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = String::from_utf8_lossy(start.strip_prefix(b"#!")?).into_owned();
    line.split_whitespace().next().map(PathBuf::from)
}
