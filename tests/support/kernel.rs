//! What this kernel can do, and a way to imitate an older one.

use std::{process::Command, sync::LazyLock};

use super::{Run, World, bin};

/// Whether Landlock can keep signals in, as from Linux 6.12. Only then do commands see each other.
pub fn scopes_signals() -> bool {
    static ABI: LazyLock<i32> = LazyLock::new(|| {
        let call = libc::SYS_landlock_create_ruleset;
        let ask = format!("from ctypes import *; print(CDLL(None).syscall({call}, None, None, 1))");
        Run::of(Command::new("python3").args(["-c", &ask])).ok().stdout.trim().parse().unwrap()
    });
    *ABI >= 6
}

/// Whether tmpfs has the attributes that an overlay needs, as from Linux 6.6.
pub fn tmpfs_holds_state() -> bool {
    let file = tempfile::tempfile_in("/dev/shm").unwrap();
    rustix::fs::fsetxattr(file, "user.test", b"", rustix::fs::XattrFlags::empty()).is_ok()
}

const WITHOUT_LANDLOCK: &str = "
import ctypes, struct, subprocess, sys
libc, (seccomp, landlock, flags) = ctypes.CDLL(None), map(int, sys.argv[1:4])
code = [(0x20, 0, 0, 0), (0x15, 0, 1, landlock), (6, 0, 0, 0x50000 + 38), (6, 0, 0, 0x7fff0000)]
program = ctypes.create_string_buffer(b''.join(struct.pack('HBBI', *it) for it in code))
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.syscall(seccomp, 1, flags, struct.pack('HP', len(code), ctypes.addressof(program))) >= 0
sys.exit(subprocess.call(sys.argv[4:]))";

impl World {
    /// The binary, under a seccomp filter that has these `flags` and hides Landlock.
    pub fn without_landlock(&self, flags: libc::c_ulong, args: &[&str]) -> Command {
        let calls = [libc::SYS_seccomp, libc::SYS_landlock_create_ruleset].map(|it| it.to_string());
        let mut python = self.program("python3");
        python.args(["-c", WITHOUT_LANDLOCK]).args(calls).arg(flags.to_string());
        python.arg(bin()).args(args);
        python
    }
}
