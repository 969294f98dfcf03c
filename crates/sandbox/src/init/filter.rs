//! The seccomp filter: it blocks what namespaces still allow, and hands us a few calls.
//! It is written out here because the pure-Rust compilers have no user notification.

use std::{io, os::fd::OwnedFd};

use libc::{c_long, sock_filter};
use skillrein_core::base::{Context, Result};

use super::claims::{ACL_CALLS, WRITE_CALLS, WRITE_FLAGS, WriteCall};
use crate::sys;

#[cfg(target_arch = "x86_64")]
const ARCH: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCH: u32 = 0xc000_00b7;

#[cfg(target_arch = "x86_64")]
pub const RENAME: Option<c_long> = Some(libc::SYS_rename);
#[cfg(target_arch = "aarch64")]
pub const RENAME: Option<c_long> = None;
#[cfg(target_arch = "x86_64")]
pub const RENAMEAT: c_long = libc::SYS_renameat;
#[cfg(target_arch = "aarch64")]
pub const RENAMEAT: c_long = 38;

#[cfg(target_arch = "x86_64")]
pub const UNLINKS: &[c_long] = &[libc::SYS_unlinkat, libc::SYS_unlink, libc::SYS_rmdir];
#[cfg(target_arch = "aarch64")]
pub const UNLINKS: &[c_long] = &[libc::SYS_unlinkat];

#[cfg(target_arch = "x86_64")]
pub const RMDIR: Option<c_long> = Some(libc::SYS_rmdir);
#[cfg(target_arch = "aarch64")]
pub const RMDIR: Option<c_long> = None;

const OPEN_TREE_ATTR: c_long = 467;

#[cfg(target_arch = "x86_64")]
pub const LINK: Option<c_long> = Some(libc::SYS_link);
#[cfg(target_arch = "aarch64")]
pub const LINK: Option<c_long> = None;

const ABSENT: &[c_long] = &[
    // The person's session keyring is inherited, and holds credentials.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    // Operations in a ring never meet this filter.
    libc::SYS_io_uring_setup,
    // These see the whole machine.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_syslog,
    // A user namespace of the command's own, as a browser makes, gives it capabilities again. With
    // no mounts and no sockets there, they reach little of the kernel.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_open_tree,
    OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_mount_setattr,
];
/// Numbers from here up belong to the x32 ABI.
const X32: u32 = 0x4000_0000;
// Offsets in `struct seccomp_data`.
const NUMBER: u32 = 0;
const ARCHITECTURE: u32 = 4;
const ARGUMENTS: u32 = 16;

/// Returns the listener, unless the kernel has none to give (WSL2 can hold the only one). The
/// `writing` calls and the `others` are handed over too.
pub fn install(writing: &[WriteCall], others: &[c_long]) -> Result<Option<OwnedFd>> {
    listen(&program(libc::SECCOMP_RET_USER_NOTIF, writing, others))
        .or_else(|_| sys::install_filter(&program(libc::SECCOMP_RET_ALLOW, &[], &[]), 0))
        .doing("install the seccomp filter")
}

/// For a harness, which is not confined: it hands over each call that can change a path.
pub fn install_for_harness() -> Option<OwnedFd> {
    let watched = libc::SECCOMP_RET_USER_NOTIF;
    let mut program = Vec::from(unless_native(watched));
    // Operations in a ring never meet this filter. Programs do without, as they must in Docker.
    let absent = (libc::SYS_io_uring_setup, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32);
    let naming = [libc::SYS_bind, RENAMEAT, libc::SYS_renameat2].into_iter().chain(RENAME);
    for (call, action) in naming.map(|call| (call, watched)).chain([absent]) {
        program.extend([jump(libc::BPF_JEQ, call as u32, 0, 1), give(action)]);
    }
    listen(&finish(program, &[WRITE_CALLS, ACL_CALLS].concat(), watched)).ok()?
}

pub fn is_native(call: &libc::seccomp_data) -> bool {
    call.arch == ARCH && (call.nr as u32) < X32
}

fn listen(program: &[sock_filter]) -> io::Result<Option<OwnedFd>> {
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    // From Linux 5.19, a signal need not make a call that we hold fail with EINTR.
    sys::install_filter(program, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_| sys::install_filter(program, listen))
}

/// It leaves the call's number loaded.
fn unless_native(action: u32) -> [sock_filter; 6] {
    [
        load(ARCHITECTURE),
        jump(libc::BPF_JEQ, ARCH, 1, 0),
        give(action),
        load(NUMBER),
        jump(libc::BPF_JGE, X32, 0, 1),
        give(action),
    ]
}

fn program(watched: u32, writing: &[WriteCall], others: &[c_long]) -> Vec<sock_filter> {
    let fail = |errno: i32| libc::SECCOMP_RET_ERRNO | errno as u32;
    let mut program = Vec::from(unless_native(fail(libc::ENOSYS)));
    let helped = [libc::SYS_connect, RENAMEAT, libc::SYS_renameat2].into_iter().chain(RENAME);
    let helped = helped
        .chain([libc::SYS_pidfd_send_signal, libc::SYS_linkat])
        .chain(LINK)
        .chain(others.iter().copied())
        .map(|call| (call, watched));
    for (call, action) in ABSENT.iter().map(|call| (*call, fail(libc::ENOSYS))).chain(helped) {
        program.extend([jump(libc::BPF_JEQ, call as u32, 0, 1), give(action)]);
    }
    for (call, argument, value, action) in [
        // Typing into the terminal would answer our questions, or reach the person's shell.
        (libc::SYS_ioctl, 1, libc::TIOCSTI as u32, fail(libc::EPERM)),
        (libc::SYS_ioctl, 1, libc::TIOCLINUX as u32, fail(libc::EPERM)),
        // A virtual machine's sockets to its host belong to no network namespace.
        (libc::SYS_socket, 0, libc::AF_VSOCK as u32, fail(libc::EAFNOSUPPORT)),
        (libc::SYS_socket, 0, libc::AF_UNIX as u32, libc::SECCOMP_RET_ALLOW),
        // Ending all of a command waits for nothing.
        (libc::SYS_kill, 0, u32::MAX, libc::SECCOMP_RET_ALLOW),
        // Error messages tell which grant was missing.
        (libc::SYS_write, 0, 2, watched),
        (libc::SYS_writev, 0, 2, watched),
    ] {
        // The kernel ignores the upper half of each of these arguments, so we do too.
        program.extend([
            jump(libc::BPF_JEQ, call as u32, 0, 4),
            load(ARGUMENTS + 8 * argument),
            jump(libc::BPF_JEQ, value, 0, 1),
            give(action),
            load(NUMBER),
        ]);
    }
    for call in [libc::SYS_kill, libc::SYS_socket] {
        program.extend([jump(libc::BPF_JEQ, call as u32, 0, 1), give(watched)]);
    }
    if watched == libc::SECCOMP_RET_ALLOW {
        // Nobody could refuse a socket there. The flags of `clone3` are out of a filter's sight.
        program
            .extend([jump(libc::BPF_JEQ, libc::SYS_clone3 as u32, 0, 1), give(fail(libc::ENOSYS))]);
        for call in [libc::SYS_clone, libc::SYS_unshare] {
            program.extend(if_any_flag(call, 0, libc::CLONE_NEWUSER as u32, fail(libc::EPERM)));
        }
    }
    // Setting another process's limits can end it, or have it dump its memory.
    program.extend([
        jump(libc::BPF_JEQ, libc::SYS_prlimit64 as u32, 0, 8),
        load(ARGUMENTS),
        jump(libc::BPF_JEQ, 0, 5, 0),
        load(ARGUMENTS + 8 * 2),
        jump(libc::BPF_JEQ, 0, 0, 2),
        load(ARGUMENTS + 8 * 2 + 4),
        jump(libc::BPF_JEQ, 0, 1, 0),
        give(fail(libc::EPERM)),
        load(NUMBER),
    ]);
    finish(program, writing, watched)
}

fn finish(mut program: Vec<sock_filter>, writing: &[WriteCall], watched: u32) -> Vec<sock_filter> {
    for call in writing {
        let number = call.number as u32;
        match call.flags {
            None => program.extend([jump(libc::BPF_JEQ, number, 0, 1), give(watched)]),
            Some(argument) => {
                program.extend(if_any_flag(call.number, argument as u32, WRITE_FLAGS, watched));
            }
        }
    }
    program.push(give(libc::SECCOMP_RET_ALLOW));
    program
}

fn if_any_flag(call: c_long, argument: u32, flags: u32, action: u32) -> [sock_filter; 5] {
    [
        jump(libc::BPF_JEQ, call as u32, 0, 4),
        load(ARGUMENTS + 8 * argument),
        jump(libc::BPF_JSET, flags, 0, 1),
        give(action),
        load(NUMBER),
    ]
}

fn load(offset: u32) -> sock_filter {
    sock_filter {
        code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16,
        jt: 0,
        jf: 0,
        k: offset,
    }
}

fn jump(test: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter {
        code: (libc::BPF_JMP | test | libc::BPF_K) as u16,
        jt: if_true,
        jf: if_false,
        k: value,
    }
}

fn give(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}
