//! Handing the streams over, and doing as told. Whatever goes wrong is a denial.

use std::{
    env,
    ffi::OsString,
    fs::{self, File},
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use super::{
    protocol::{
        Answer, BLOCK, Call, DOCKER, GIT_SOCKET, KIT, Role, SOCKET, SOCKET_TOOLS, descriptor_in,
    },
    sys,
};

/// As `exec` exits when skillrein fails.
const FAILED: u8 = 125;
/// Far longer than a queue of questions takes, and far shorter than the harness's own limit.
const HOOK_TIMEOUT: Duration = Duration::from_secs(3 * 3600);

/// The exit status, if this program is mounted where it has a part to play.
pub fn main() -> Option<u8> {
    let path = fs::read_link("/proc/self/exe").ok()?;
    let (answer, failure) = match path.strip_prefix(KIT).ok().and_then(Path::to_str) {
        Some("hook") => (hook(), BLOCK),
        Some("shell") => (shell(), FAILED),
        _ if path.ends_with("git") => (git(path), FAILED),
        _ if path.ends_with(DOCKER) => (run(DOCKER, env::args_os().skip(1)), FAILED),
        _ if SOCKET_TOOLS.iter().any(|name| path.ends_with(name)) => (git(path), FAILED),
        _ => return None,
    };
    let (status, text) = match answer {
        Ok(Answer::Print(text)) => {
            let printed = io::stdout().write_all(text.as_bytes()).and(io::stdout().flush());
            return Some(printed.map_or(failure, |()| 0));
        }
        Ok(Answer::Exit(status, text)) => (status, text),
        Ok(Answer::Unconfined) => (failure, String::new()),
        Err(cause) => {
            let refusal = "skillrein: refused: the session's supervisor does not answer";
            (failure, format!("{refusal} ({cause})\n"))
        }
    };
    let _ = io::stderr().write_all(text.as_bytes());
    Some(status)
}

fn hook() -> io::Result<Answer> {
    let (cwd, words, environment) = Default::default();
    let call = Call { role: Role::Hook, cwd, words, environment };
    let server = ask(SOCKET, &call, &[io::stdin().as_fd()])?;
    server.set_read_timeout(Some(HOOK_TIMEOUT))?;
    answer(&server)
}

/// The script is the last argument, whatever options a harness gives its shell.
fn shell() -> io::Result<Answer> {
    let script = env::args_os().skip(1).next_back();
    match run(SOCKET, script.clone())? {
        Answer::Unconfined => Err(Command::new("bash").arg("-c").args(script).exec()),
        answer => Ok(answer),
    }
}

fn run(socket: &str, words: impl IntoIterator<Item = OsString>) -> io::Result<Answer> {
    let (stdin, stdout, stderr, piped) = (io::stdin(), io::stdout(), io::stderr(), piped_input()?);
    let streams =
        [piped.as_ref().map_or(stdin.as_fd(), AsFd::as_fd), stdout.as_fd(), stderr.as_fd()];
    let server = ask(socket, &here(Role::Shell, words)?, &streams)?;
    sys::relay_signals(server.try_clone()?);
    answer(&server)
}

fn git(program: PathBuf) -> io::Result<Answer> {
    let call = here(Role::Git, [program.into()].into_iter().chain(env::args_os()))?;
    let named = call.words.iter().filter_map(|word| descriptor_in(word));
    let named = named.map(|(_, number)| File::open(format!("/dev/fd/{number}")));
    let named = named.collect::<io::Result<Vec<_>>>()?;
    let (stdin, stdout, stderr) = (io::stdin(), io::stdout(), io::stderr());
    let streams = [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()].into_iter();
    let fds = Vec::from_iter(streams.chain(named.iter().map(AsFd::as_fd)));
    answer(&ask(GIT_SOCKET, &call, &fds)?)
}

fn here(role: Role, words: impl IntoIterator<Item = OsString>) -> io::Result<Call> {
    let (words, environment) = (Vec::from_iter(words), env::vars_os().collect());
    Ok(Call { role, cwd: env::current_dir()?, words, environment })
}

fn ask(socket: &str, call: &Call, fds: &[BorrowedFd<'_>]) -> io::Result<UnixStream> {
    let body = call.encode();
    let length = u32::try_from(body.len()).map_err(io::Error::other)?.to_ne_bytes();
    let server = UnixStream::connect(Path::new(KIT).join(socket))?;
    sys::send_with(&server, &[&length, body.as_slice()].concat(), fds).map(|()| server)
}

fn answer(mut server: &UnixStream) -> io::Result<Answer> {
    let mut length = [0; 4];
    server.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_ne_bytes(length) as usize];
    server.read_exact(&mut body)?;
    Answer::decode(&body).ok_or(io::ErrorKind::InvalidData.into())
}

/// A file's own descriptor would let the command reach the real file.
fn piped_input() -> io::Result<Option<io::PipeReader>> {
    let mut input = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    if !input.metadata()?.is_file() {
        return Ok(None);
    }
    let (reader, mut writer) = io::pipe()?;
    thread::Builder::new().spawn(move || io::copy(&mut input, &mut writer))?;
    Ok(Some(reader))
}
