//! Git over SSH. The person's own `ssh` runs outside the sandbox, for one of git's two services on one
//! repository, and a push is held back until it has been gated.

use std::{
    io::{self, BufReader, Read, Seek, Write},
    net::{Shutdown, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
};

use skillrein_core::{
    base::files,
    model::{Endpoint, Repository},
};

use super::{
    Event, Failure, Proxy, Want,
    push::{self, Push},
};

const MOST_COMPLAINT: u64 = 2000;

/// How the person's git starts `ssh`.
pub struct SshSettings {
    /// A line of shell, as in `core.sshCommand`.
    pub command: String,
    pub path_variable: std::ffi::OsString,
    /// For a push that waits.
    pub scratch: PathBuf,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitCall {
    user: String,
    /// As it was typed, since the person's settings may have a name with capitals for it.
    host: String,
    is_push: bool,
    path: String,
    is_version_2: bool,
}

impl GitCall {
    /// `command` is what git would have the server run. Nothing in it may mean more to a shell.
    pub fn parse(user: &str, host: &str, command: &str, protocol: &str) -> Option<Self> {
        let is_plain = |text: &str, marks: &str| {
            !text.starts_with('-')
                && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        let (service, path) = command.split_once(" '")?;
        let path = path
            .strip_suffix('\'')
            .filter(|path| is_plain(path, "._-/~+@% ") && !path.contains(".."))?;
        let is_push = service == "git-receive-pack";
        (is_plain(user, "._-") && (is_push || service == "git-upload-pack")).then(|| Self {
            user: user.to_owned(),
            host: host.to_owned(),
            is_push,
            path: path.to_owned(),
            is_version_2: protocol == "version=2",
        })
    }

    fn start(&self, to: &Endpoint, settings: &SshSettings) -> io::Result<Child> {
        let mut ssh = Command::new("/bin/sh");
        ssh.args(["-c", &format!("{} \"$@\"", settings.command), "ssh", "-T"]);
        ssh.current_dir("/").env("PATH", &settings.path_variable).env_remove("GIT_PROTOCOL");
        let options = [
            "BatchMode=yes",
            "ForwardAgent=no",
            "ForwardX11=no",
            "ClearAllForwardings=yes",
            "SendEnv=GIT_PROTOCOL",
        ];
        ssh.args(options.map(|option| format!("-o{option}")));
        ssh.envs(self.is_version_2.then_some(("GIT_PROTOCOL", "version=2")));
        // Otherwise the person's settings for that host choose.
        ssh.args((to.port() != 22).then(|| format!("-p{}", to.port())));
        ssh.args((!self.user.is_empty()).then(|| format!("-l{}", self.user)));
        let service = if self.is_push { "git-receive-pack" } else { "git-upload-pack" };
        let host = Some(self.host.clone()).filter(|it| it.eq_ignore_ascii_case(&to.host()));
        ssh.args(["--", &host.unwrap_or_else(|| to.host()), &format!("{service} '{}'", self.path)]);
        ssh.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    }
}

impl Proxy {
    /// `first` has been read from the `client` already.
    pub(super) fn serve_git(
        &self,
        client: &TcpStream,
        first: &[u8],
        to: &Endpoint,
        call: &GitCall,
    ) -> Result<(), Failure> {
        let repository = Repository::over_ssh(&call.user, to, &call.path);
        let want = || Want {
            repository: Some(repository.clone()),
            uses_ssh: true,
            ..Want::connection(to.clone())
        };
        let settings = self.ask(Event::SshSettings)?;
        let mut ssh = self.on_grant(want(), |granted, _| {
            call.start(&granted.endpoint, &settings)
                .map_err(|e| Failure::bad_gateway(format!("cannot run ssh: {e}")))
        })?;
        let streams = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take());
        let (Some(mut input), Some(mut output), Some(errors)) = streams else {
            return Err(Failure::Closed);
        };
        let mut sent = BufReader::new(first.chain(self.outgoing(client)));
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = client.set_nodelay(true);
                let _ = files::relay(&mut output, &mut &*client);
                // Git learns only now that the connection is over, so what ssh said of it comes first.
                let mut complaint = Vec::new();
                let _ = errors.take(MOST_COMPLAINT).read_to_end(&mut complaint);
                let complaint = String::from_utf8_lossy(&complaint);
                if !complaint.trim().is_empty() {
                    (self.report)(Event::Remark(format!("ssh says: {}", complaint.trim())));
                }
                let _ = client.shutdown(Shutdown::Both);
            });
            let forwarded = match call.is_push {
                true => self.forward_push(&mut sent, &mut input, want(), &settings),
                false => files::relay(&mut sent, &mut input).map_err(|_| Failure::Closed),
            };
            drop(input);
            if forwarded.is_err() {
                let _ = ssh.kill();
            }
            ssh.wait().map(drop).map_err(|_| Failure::Closed)
        })
    }

    fn forward_push(
        &self,
        sent: &mut impl Read,
        to: &mut impl Write,
        want: Want,
        settings: &SshSettings,
    ) -> Result<(), Failure> {
        let read = |sent: &mut _| {
            let mut file = tempfile::tempfile_in(&settings.scratch)?;
            let updates = push::updates(&mut Copying { from: &mut *sent, to: &mut file })?;
            // Git closes its end after the pack. With only deletions there is none, and it waits.
            if updates.iter().any(|update| !update.deletes()) {
                io::copy(&mut Read::take(sent, push::MOST_BYTES as u64), &mut file)?;
            }
            io::Result::Ok((Push::read(file.try_clone()?)?, file))
        };
        let (push, mut file) = read(sent).map_err(|cause| {
            if cause.kind() != io::ErrorKind::UnexpectedEof {
                (self.report)(Event::Unjudged(
                    want.endpoint.clone(),
                    format!("the push cannot be read: {cause}"),
                ));
            }
            Failure::Closed
        })?;
        self.on_grant(Want { push: Some(push), ..want }, |_, _| {
            file.rewind().and_then(|()| files::relay(&mut file, to)).map_err(Failure::bad_gateway)
        })
    }
}

/// Writes all that is read through it.
struct Copying<R, W> {
    from: R,
    to: W,
}

impl<R: Read, W: Write> Read for Copying<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.from.read(buffer)?;
        self.to.write_all(buffer.get(..length).unwrap_or_default()).map(|()| length)
    }
}

#[test]
fn only_gits_two_services_can_be_asked_for() {
    assert!(GitCall::parse("git", "a", "git-upload-pack '/a/b.git'", "").is_some());
    for command in [
        "id",
        "git-upload-archive 'a'",
        "git-upload-pack 'a'; id; ''",
        "git-upload-pack '-a'",
        "git-upload-pack 'a/../b'",
    ] {
        assert_eq!(GitCall::parse("git", "a", command, ""), None, "{command}");
    }
    assert_eq!(GitCall::parse("-oProxyCommand=id", "a", "git-upload-pack 'a'", ""), None);
}
