//! A PostgreSQL of the tests' own, in a scratch folder.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::OnceLock,
};

use crate::{fleet::eventually, support::Run};

const NOBODY: u32 = 65534;

pub struct Cluster {
    pub dir: PathBuf,
    pub port: u16,
    /// Stops the server and removes its folder when its input closes, even if we were killed.
    keeper: Child,
}

fn program(name: &str) -> Command {
    let mut versions =
        Vec::from_iter(fs::read_dir("/usr/lib/postgresql").unwrap().flatten().map(|it| it.path()));
    versions.retain(|it| it.join("bin/initdb").exists());
    as_owner(
        &versions
            .iter()
            .max()
            .expect("install PostgreSQL, as scripts/test does")
            .join("bin")
            .join(name),
    )
}

/// PostgreSQL refuses to run as root.
fn as_owner(program: &Path) -> Command {
    let mut command = Command::new("setpriv");
    if rustix::process::getuid().is_root() {
        command.args(["--reuid", "65534", "--regid", "65534", "--clear-groups"]);
    }
    command.arg(program).current_dir("/").env_clear().env("PATH", "/usr/bin:/bin");
    command
}

impl Cluster {
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<Cluster> = OnceLock::new();
        SHARED.get_or_init(|| Self::new(&[], ""))
    }

    /// `files` go in its data folder.
    pub fn new(files: &[(&str, &[u8])], settings: &str) -> Self {
        let dir = tempfile::Builder::new().prefix("skillrein-postgres-").tempdir().unwrap().keep();
        let hand_over = |path: &Path| {
            if rustix::process::getuid().is_root() {
                chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
            }
        };
        hand_over(&dir);
        let script = r#"trap '' INT TERM; read -r _; kill -QUIT "$(head -1 "$0/postmaster.pid")" && sleep 0.3; rm -rf "$0""#;
        let mut keeper = as_owner(Path::new("sh"));
        keeper
            .args(["-c", script])
            .arg(&dir)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let it = Self { keeper: keeper.spawn().unwrap(), dir, port };

        Run::of(
            program("initdb")
                .args(["--no-sync", "-A", "trust", "-U", "tester", "-E", "UTF8", "--no-locale"])
                .arg(&it.dir),
        )
        .ok();
        // The default that would lose acknowledged records, had the Guardian left it alone.
        let own = format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n\
             shared_buffers = 16MB\nsynchronous_commit = off\n{settings}\n"
        );
        for (name, bytes) in files.iter().chain(&[("postgresql.auto.conf", own.as_bytes())]) {
            let path = it.dir.join(name);
            fs::write(&path, bytes).unwrap();
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
            hand_over(&path);
        }
        it.start();
        it
    }

    pub fn start(&self) {
        // The port may be in passing use by somebody's outgoing connection.
        eventually(|| {
            self.control(&["start", "-l", self.dir.join("log").to_str().unwrap()]).status == 0
        });
    }

    /// As a power cut would, for all that the server had not written.
    pub fn crash(&self) {
        self.control(&["stop", "-m", "immediate"]).ok();
    }

    fn control(&self, args: &[&str]) -> Run {
        Run::of(program("pg_ctl").arg("-D").arg(&self.dir).args(args).stdin(Stdio::null()))
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://tester@127.0.0.1:{}/{database}", self.port)
    }

    /// An empty schema, which is much quicker to make than a database.
    pub fn fresh_url(&self) -> String {
        let name = format!("s{}", fastrand::u64(..));
        sql(&self.url("postgres"), &format!("CREATE SCHEMA {name}"));
        format!("{}?options=-csearch_path%3D{name}", self.url("postgres"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.keeper.wait().unwrap();
    }
}

pub fn sql(url: &str, statement: &str) -> String {
    Run::of(program("psql").args(["-XAtc", statement, url])).ok().stdout
}
