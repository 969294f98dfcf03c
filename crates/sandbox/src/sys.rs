//! The system calls that have no safe wrapper. This and the stand-in's `sys` hold all `unsafe`.

#![expect(unsafe_code, reason = "raw system calls, each argued where it is made")]

use std::{
    ffi::{CStr, CString},
    io,
    mem::{MaybeUninit, size_of},
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
    ptr,
    sync::Arc,
};

use rustix::{
    io::Errno,
    process::{Pid, Signal, WaitOptions},
    thread::UnshareFlags,
};

/// Where the sandbox's first process finds its socket to the supervisor.
const CHANNEL_FD: RawFd = 3;

fn check(result: impl Into<i64>) -> io::Result<i64> {
    Some(result.into()).filter(|value| *value >= 0).ok_or_else(io::Error::last_os_error)
}

/// Without a controlling terminal, `command` can neither type into the person's nor signal their
/// other programs.
pub fn in_own_session(command: &mut Command) {
    // SAFETY: the closure makes a system call and nothing else; it neither allocates nor locks.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
}

/// Zero if the session's leader is outside this PID namespace, which rustix's `getsid` cannot return.
pub fn session_id() -> i32 {
    // SAFETY: it takes a number and returns one.
    unsafe { libc::getsid(0) }
}

/// Arranges for `command` to start holding `channel`.
pub fn hand_over(command: &mut Command, channel: OwnedFd) {
    let prepare = move || {
        // SAFETY: both calls only change this process's descriptor table, which `exec` is about
        // to inherit. The second matters when `channel` already is that descriptor.
        unsafe {
            check(libc::dup2(channel.as_raw_fd(), CHANNEL_FD))?;
            check(libc::fcntl(CHANNEL_FD, libc::F_SETFD, 0)).map(drop)
        }
    };
    // SAFETY: the closure makes system calls and nothing else; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Takes the socket from `hand_over`. `close_others` is for every other inherited descriptor: a write
/// through one would reach the real files. Must be the first thing that the process does.
pub fn take_channel(from_stdin: bool, close_others: bool) -> io::Result<OwnedFd> {
    // SAFETY: nothing in this process has opened a descriptor yet, so no `OwnedFd` refers to the
    // ones closed here, or to the channel, which `fcntl` shows to be open.
    unsafe {
        if from_stdin {
            check(libc::dup2(libc::STDIN_FILENO, CHANNEL_FD))?;
        }
        if close_others {
            check(libc::syscall(libc::SYS_close_range, CHANNEL_FD + 1, u32::MAX, 0))?;
        }
        check(libc::fcntl(CHANNEL_FD, libc::F_SETFD, libc::FD_CLOEXEC))?;
        Ok(OwnedFd::from_raw_fd(CHANNEL_FD))
    }
}

/// Proof that the process has one thread: the kernel gives a new user namespace to no other.
pub struct Unshared(());

/// Enters a new user namespace, and these others.
pub fn unshare(others: UnshareFlags) -> io::Result<Unshared> {
    let flags = (others | UnshareFlags::NEWUSER) - UnshareFlags::FILES;
    // SAFETY: the hazard of this call is unsharing the descriptor table, which is not asked for.
    unsafe { rustix::thread::unshare_unsafe(flags) }?;
    Ok(Unshared(()))
}

/// The same proof, by asking only for what the kernel refuses a process with several threads.
pub fn single_threaded() -> io::Result<Unshared> {
    // SAFETY: with one thread this changes nothing, and with more it fails.
    check(unsafe { libc::unshare(libc::CLONE_VM) }).map(|_| Unshared(()))
}

/// Gives the calling thread a copy of its mounts.
pub fn unshare_mounts(with_user: bool) -> io::Result<()> {
    let user = if with_user { UnshareFlags::NEWUSER } else { UnshareFlags::empty() };
    // SAFETY: as in `unshare`.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | user) }?)
}

/// Gives the calling thread a root and a working folder of its own, as entering other mounts needs.
pub fn unshare_root() -> io::Result<()> {
    // SAFETY: as in `unshare`.
    Ok(unsafe { rustix::thread::unshare_unsafe(UnshareFlags::FS) }?)
}

/// `None` in the child. Whoever holds the proof must start no thread before their last fork.
pub fn fork(_: &Unshared) -> io::Result<Option<Pid>> {
    // SAFETY: the process has one thread, so the child inherits no lock that someone else holds.
    check(unsafe { libc::fork() }).map(|pid| Pid::from_raw(pid as i32))
}

/// Has the kernel kill this process when the thread that forked it, in `parent`, ends.
pub fn end_with(parent: Pid) -> io::Result<()> {
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A parent that has ended already sends nothing.
    let is_alive = rustix::process::getppid() == Some(parent);
    is_alive.then_some(()).ok_or(io::ErrorKind::NotFound.into())
}

/// Has `command` killed when the calling thread ends.
pub fn ending_with_us(command: &mut Command) {
    let us = rustix::process::getpid();
    // SAFETY: the closure makes system calls and nothing else; it neither allocates nor locks.
    unsafe { command.pre_exec(move || end_with(us)) };
}

/// Has `command` lead the foreground of the `terminal`, which is one of its standard streams.
pub fn in_foreground(command: &mut Command, terminal: BorrowedFd<'static>) {
    let prepare = move || {
        rustix::process::setpgid(None, None)?;
        // SAFETY: neither disposition is a handler. A background process that takes the
        // terminal is stopped, unless it ignores this signal.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_IGN) };
        let taken = rustix::termios::tcsetpgrp(terminal, rustix::process::getpid());
        // SAFETY: as above.
        unsafe { libc::signal(libc::SIGTTOU, libc::SIG_DFL) };
        Ok(taken?)
    };
    // SAFETY: the closure makes system calls and nothing else; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Makes the mount that `mount` refers to read-only, and optionally all beneath it.
pub fn make_read_only(mount: BorrowedFd<'_>, recursive: bool) -> io::Result<()> {
    restrict_mount(mount, libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID, recursive)
}

pub fn restrict_mount(mount: BorrowedFd<'_>, set: u64, recursive: bool) -> io::Result<()> {
    // `struct mount_attr`: flags to set, flags to clear, propagation, user namespace.
    let attributes: [u64; 4] = [set, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of::<[u64; 4]>());
    // SAFETY: the kernel reads a C string and `size` bytes, and both outlive the call.
    check(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const attributes, size)
    })
    .map(drop)
}

/// Brings up `lo` in the network namespace of `socket`.
pub fn loopback_up(socket: BorrowedFd<'_>) -> io::Result<()> {
    // SAFETY: `ifreq` is plain data, for which zeroes are valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(b"lo").for_each(|(to, from)| *to = *from as libc::c_char);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
        .map(drop)
}

/// Filters the calling thread and its future children; returns the listener if `flags` ask for one.
pub fn install_filter(
    program: &[libc::sock_filter],
    flags: libc::c_ulong,
) -> io::Result<Option<OwnedFd>> {
    let len = program.len().try_into().map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut() };
    // SAFETY: the kernel only reads the `len` instructions that `filter` points to.
    let fd = check(unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program)
    })?;
    let listens = flags & libc::SECCOMP_FILTER_FLAG_NEW_LISTENER != 0;
    // SAFETY: with that flag the result is a new descriptor, which nothing else owns.
    Ok(listens.then(|| unsafe { OwnedFd::from_raw_fd(fd as RawFd) }))
}

/// Waits for a filtered process to make a call that the filter hands to us.
pub fn next_call(listener: BorrowedFd<'_>) -> io::Result<libc::seccomp_notif> {
    let mut call = MaybeUninit::<libc::seccomp_notif>::zeroed();
    // SAFETY: this request fills one `seccomp_notif`, which is plain data and starts as zeroes.
    unsafe {
        check(libc::ioctl(
            listener.as_raw_fd(),
            libc::SECCOMP_IOCTL_NOTIF_RECV,
            call.as_mut_ptr(),
        ))?;
        Ok(call.assume_init())
    }
}

/// Lets a held call return this `result` or, with none, go on to the kernel.
pub fn release_call(
    listener: BorrowedFd<'_>,
    id: u64,
    result: Option<Result<(), Errno>>,
) -> io::Result<()> {
    let flags = if result.is_some() { 0 } else { libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32 };
    let error = result.and_then(Result::err).map_or(0, |errno| -errno.raw_os_error());
    let response = libc::seccomp_notif_resp { id, val: 0, error, flags };
    // SAFETY: this request reads one `seccomp_notif_resp`.
    check(unsafe {
        libc::ioctl(listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response)
    })
    .map(drop)
}

/// Fails with `WouldBlock` if any process has the file open for writing. One that opens it so later
/// waits until `file` is closed.
pub fn take_read_lease(file: BorrowedFd<'_>) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    // SAFETY: both commands take an integer. We are told of a waiting process by a signal, and the
    // default one, SIGIO, would end us; SIGURG is ignored.
    unsafe {
        check(libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG))?;
        check(libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK)).map(drop)
    }
}

/// False once a process is waiting for the lease to go.
pub fn has_read_lease(file: BorrowedFd<'_>) -> bool {
    // SAFETY: this command takes no argument.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_GETLEASE) == libc::F_RDLCK }
}

/// Whether we were started with this signal ignored, as by `nohup`.
pub fn is_ignored(signal: libc::c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills `action`, which is plain data and starts as zeroes.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Proof that this process is in a PID namespace of our own making.
#[derive(Clone, Copy)]
pub struct InPidNamespace(());

/// For the process that has just been forked into it, whose parent is outside.
pub fn in_pid_namespace() -> io::Result<InPidNamespace> {
    let is_inside = rustix::process::getppid().is_none();
    is_inside.then_some(InPidNamespace(())).ok_or(io::Error::other("it has no PID namespace"))
}

/// Kills, at one stroke, every other process of the namespace that Landlock lets this thread signal.
pub fn kill_all(_: InPidNamespace) {
    // SAFETY: `kill` takes no pointer. It fails only when there is nobody left to signal.
    unsafe { libc::kill(-1, libc::SIGKILL) };
}

/// Has `command` start under this Landlock ruleset too.
pub fn under_ruleset(command: &mut Command, ruleset: Arc<OwnedFd>) {
    let restrict = move || {
        // SAFETY: it takes a descriptor, which the closure keeps open, and flags.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })
            .map(drop)
    };
    // SAFETY: the closure makes a system call and nothing else; it neither allocates nor locks.
    unsafe { command.pre_exec(restrict) };
}

/// Starts a program under this Landlock ruleset too, as the leader of a process group. Like
/// `posix_spawn`, which has no such step, it borrows our memory until then: a copy takes a millisecond.
pub fn spawn_under(
    ruleset: BorrowedFd<'_>,
    program: &CStr,
    arguments: &[CString],
    variables: &[CString],
) -> io::Result<Pid> {
    struct Start<'a> {
        ruleset: RawFd,
        program: &'a CStr,
        lists: [Vec<*const libc::c_char>; 2],
        has_failed: bool,
    }
    extern "C" fn child(start: *mut libc::c_void) -> libc::c_int {
        // SAFETY: its thread waits in `clone`, so nothing else uses `start`. Each list ends with a null
        // pointer. These are system calls, which neither allocate nor lock.
        unsafe {
            let start = &mut *start.cast::<Start<'_>>();
            let [arguments, variables] = &start.lists;
            libc::signal(libc::SIGPIPE, libc::SIG_DFL);
            if libc::setpgid(0, 0) == 0
                && libc::syscall(libc::SYS_landlock_restrict_self, start.ruleset, 0) == 0
            {
                libc::execve(start.program.as_ptr(), arguments.as_ptr(), variables.as_ptr());
            }
            start.has_failed = true;
            libc::_exit(127)
        }
    }
    let list =
        |texts: &[CString]| texts.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
    let lists = [arguments, variables].map(list);
    let mut start = Start { ruleset: ruleset.as_raw_fd(), program, lists, has_failed: false };
    let mut stack = Box::<[u128]>::new_uninit_slice(4096);
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: the child has a stack of its own, and this returns only when it has left our memory. Our
    // signal handlers, which it could run meanwhile, only set a flag.
    let pid = check(unsafe {
        libc::clone(child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut start).cast())
    })?;
    let pid = Pid::from_raw(pid as i32);
    if start.has_failed {
        rustix::process::waitpid(pid, WaitOptions::empty())?;
    }
    pid.filter(|_| !start.has_failed).ok_or(io::ErrorKind::NotFound.into())
}
