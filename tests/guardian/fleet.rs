//! A database, an operator's account, and Guardians to run there.

use std::{
    fs,
    io::{BufRead, BufReader},
    ops::Deref,
    path::PathBuf,
    process::{Child, Stdio},
    thread,
};

use serde_json::Value;

use crate::{
    agent::{Agent, Http, SECRET},
    cluster::{self, Cluster},
    support::{Run, World},
};

#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    crate::support::eventually("what was awaited", || holds().then_some(()));
}

pub struct Fleet {
    world: World,
    pub database: String,
}

impl Deref for Fleet {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl Fleet {
    pub fn sqlite() -> Self {
        let it = Self::on(String::new());
        Self { database: it.state().join("guardian/guardian.db").to_str().unwrap().into(), ..it }
    }

    pub fn postgres() -> Self {
        Self::on(Cluster::shared().fresh_url())
    }

    pub fn on(database: String) -> Self {
        let world = World::new();
        world.write(world.config().join("guardian.key"), format!("{SECRET}\n"));
        fs::create_dir(world.root.join("keys")).unwrap();
        Self { world, database }
    }

    pub fn is_postgres(&self) -> bool {
        self.database.starts_with("postgres:")
    }

    pub fn secret_file(&self) -> String {
        self.config().join("guardian.key").to_str().unwrap().to_owned()
    }

    pub fn policy(&self, toml: &str) {
        self.write(self.config().join("policy.toml"), toml);
    }

    /// Makes the operator's key, so that there is someone to ask.
    pub fn with_operator(self) -> Self {
        self.approve(&self.skill("first", &[]), &[]);
        self
    }

    pub fn digest(&self, dir: &str) -> String {
        self.run(&["digest", dir]).ok().stdout.trim().to_owned()
    }

    /// Makes a skill, approves it in the ledger, and gives its digest.
    pub fn approved(&self, name: &str, caps: &[&str]) -> String {
        let dir = self.skill(name, &[]);
        self.approve(&dir, caps);
        self.digest(&dir)
    }

    pub fn serve(&self, flags: &[&str]) -> Guardian<'_> {
        let (log, keys) =
            (self.root.join(format!("{}.log", fastrand::u32(..))), self.root.join("keys"));
        let mut command =
            self.command(&["serve", "--listen", "0", "--secret-file", &self.secret_file()]);
        command.args(["--database", &self.database, "--keys"]).arg(keys).args(flags);
        let mut child =
            command.stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap()).spawn().unwrap();
        let mut url = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut url).unwrap();
        let port = url
            .split_once("://127.0.0.1:")
            .and_then(|(_, it)| it.trim().strip_suffix("/acs")?.parse().ok());
        let port = port.unwrap_or_else(|| panic!("{url}{}", fs::read_to_string(&log).unwrap()));
        Guardian { fleet: self, child, port, url: url.trim().to_owned(), log }
    }

    /// Changes the database behind the Guardian's back.
    pub fn sql(&self, statement: &str) {
        if self.is_postgres() {
            cluster::sql(&self.database, statement);
        } else {
            let connection = rusqlite::Connection::open(&self.database).unwrap();
            connection.execute_batch(statement).unwrap();
        }
    }
}

pub struct Guardian<'a> {
    fleet: &'a Fleet,
    pub child: Child,
    pub port: u16,
    pub url: String,
    pub log: PathBuf,
}

impl Guardian<'_> {
    /// In a session of its own.
    #[track_caller]
    pub fn agent(&self) -> Agent {
        Agent::new(self.port).greeted()
    }

    /// With a key of its own, too.
    pub fn other_client(&self, id: &str) -> Agent {
        let secret = format!("{id}: {SECRET}");
        self.fleet.write(self.fleet.root.join(format!("keys/{id}.key")), &secret);
        let agent = Agent { key_id: id.into(), secret: secret.into(), ..Agent::new(self.port) };
        eventually(|| {
            agent.send("handshake/hello", crate::agent::hello()).0.get("result").is_some()
        });
        agent
    }

    pub fn operate(&self, args: &[&str]) -> Run {
        self.fleet.run(&[&["fleet", "--guardian", &self.url], args].concat())
    }

    #[track_caller]
    pub fn report(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.operate(&[args, &["--json"]].concat()).ok().stdout).unwrap()
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let (status, body) =
            Http::to(self.port).unwrap().send(&format!("GET {path}"), b"").unwrap();
        (status, String::from_utf8(body).unwrap())
    }

    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), signal)
            .unwrap();
    }
}

impl Drop for Guardian<'_> {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
        if thread::panicking() {
            eprintln!("the Guardian's log:\n{}", fs::read_to_string(&self.log).unwrap());
        }
    }
}
