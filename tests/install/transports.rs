//! Fetching over each kind of transport, from servers on this machine.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
};

use crate::{
    fixtures::{PDF, Repository},
    layouts::{HOST, hosting, with_submodule},
    support::{World, tree},
};

pub struct Server(Child);

impl Server {
    /// Serves the repository's folder, and returns the port.
    pub fn start(repository: &Repository, mode: &[&str]) -> (Self, String) {
        let mut python = std::process::Command::new("python3");
        python.args(["-c", include_str!("git_server.py")]).args(mode).current_dir(&repository.dir);
        let mut server = Self(python.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
        let port = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        (server, port)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Adds from `url`, and has a teammate sync once the source has moved on. `set_up` is each
/// person's own git configuration.
fn share(repository: &Repository, url: &str, set_up: &str) {
    let w = World::new();
    w.sh(set_up);
    repository.sh("git update-server-info");
    w.add(url, &[]).ok();
    assert!(w.lock().contains(&format!("source = \"{url}\"")));
    repository.commit("echo later > skills/pdf/guide.txt");
    repository.sh("git update-server-info");
    let mate = w.teammate();
    mate.sh(set_up);
    mate.run(&["sync"]).ok();
    assert_eq!(mate.read(format!("{PDF}/guide.txt")), "one\ntwo\n");
    mate.run(&["update", "--yes"]).ok();
    assert_eq!(mate.read(format!("{PDF}/guide.txt")), "later\n");
}

#[test]
fn a_plain_web_server() {
    let repository = Repository::new();
    let (_server, port) = Server::start(&repository, &[]);
    share(&repository, &format!("http://127.0.0.1:{port}/.git"), ":");
}

/// A certificate for this machine, whose key is beside it.
fn certificate(w: &World) -> String {
    let pem = w.root.join("server.pem").display().to_string();
    w.sh(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test \
         -addext subjectAltName=IP:127.0.0.1 -keyout {pem}.key -out {pem}"
    ));
    pem
}

#[test]
fn a_submodule_gets_the_persons_credentials_only_on_the_host_that_they_named() {
    let (w, repository) = (World::new(), with_submodule("skills/pdf/lib", "unset"));
    let pem = certificate(&w);
    let (_server, port) = Server::start(&repository, &[&pem]);
    let server = format!("https://127.0.0.1:{port}");
    repository.sh(&format!(
        "git clone -q --bare ../sub sub.git; git config -f .gitmodules submodule.a.b.url {server}/sub.git
         git commit -qm c .gitmodules"
    ));
    hosting(&w, &repository);
    w.write(w.home.join("ask"), "#!/bin/sh\ncase $1 in User*) echo me;; *) echo word;; esac");
    w.sh(&format!("git config --global http.sslCAInfo {pem}; chmod +x ~/ask"));
    for (key, value) in [
        ("credential.helper", "'!f() { echo username=me; echo password=word; }; f'"),
        ("http.extraHeader", "'Authorization: Basic bWU6d29yZA=='"),
        ("core.askPass", "~/ask"),
    ] {
        w.sh(&format!("git config --global {key} {value}"));
        w.add(&format!("{HOST}/published"), &["--replace"])
            .exits(1)
            .says("the host that you named");
        w.add(&format!("{server}/.git"), &[]).ok();
        w.sh(&format!("git config --global --unset {key}"));
    }
}

#[test]
fn https_checks_the_certificate_and_uses_the_persons_credentials() {
    let (w, repository) = (World::new(), Repository::new());
    let pem = certificate(&w);
    let (_server, port) = Server::start(&repository, &[&pem]);
    let url = format!("https://127.0.0.1:{port}/.git");
    w.add(&url, &[]).exits(1).says("certificate");
    let trusting = format!("git config --global http.sslCAInfo {pem}");
    w.sh(&trusting);
    w.add(&url, &[]).exits(1).says("Username");
    assert!(tree(&w.ws).is_empty());

    let helper = "'!f() { echo username=me; echo password=word; }; f'";
    share(
        &repository,
        &url,
        &format!("{trusting}; git config --global credential.helper {helper}"),
    );
}

#[test]
fn ssh_goes_through_the_persons_own_client_in_both_spellings() {
    for start in ["ssh://git@git.example.invalid", "git@git.example.invalid:"] {
        let (w, repository) = (World::new(), Repository::new());
        // In the place of the client and the server: it runs here what git asks the host to run.
        let client = w.write("ssh", r#"[ "$1" = git@git.example.invalid ] && exec sh -c "$2""#);
        let set_up = format!(
            "git config --global core.sshCommand 'sh {}'; git config --global ssh.variant simple",
            client.display()
        );
        share(&repository, &format!("{start}{}", repository.dir.display()), &set_up);
    }
}
