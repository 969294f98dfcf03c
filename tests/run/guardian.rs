//! A real harness under a Guardian.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Stdio},
    sync::Arc,
};

use crate::{
    harness::{Harness, Session},
    model::meanwhile,
    support::World,
};

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

mod a_revocation_stops_a_running_session {
    crate::for_each_harness!(a_revocation_stops_a_running_session: claude Claude, codex Codex);
}

fn a_revocation_stops_a_running_session(w: &World, h: Harness) {
    let (office, secret) = (Arc::new(World::new()), w.config().join("guardian.key"));
    let secret = secret.to_str().unwrap();
    w.run(&["fleet", "key", secret]).ok();
    let mut serve =
        office.command(&["serve", "--listen", "0", "--secret-file", secret, "--broker", "policy"]);
    let mut server = Server(serve.stdout(Stdio::piped()).spawn().unwrap());
    let url = BufReader::new(server.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let fleet = {
        let (office, url) = (Arc::clone(&office), url.clone());
        move |args: &[&str]| office.run(&[&["fleet", "--guardian", &url], args].concat()).ok()
    };

    let (tidy, banned) =
        (w.install(h.skills(), "tidy", "AS-APPROVED"), w.install(h.skills(), "banned", "REVOKED"));
    for skill in [&tidy, &banned] {
        w.approve(skill, &["fs.write.irrev(out/**)", "fs.write.irrev(notes)"]);
    }
    fleet(&["approve", &tidy, "--yes", "--cap", "fs.write.irrev(out/**)"]);
    fleet(&["revoke", &banned]);
    for file in ["out/a", "out/b", "notes"] {
        w.write(file, "");
    }

    let operator = fleet.clone();
    let revoke = move || _ = operator(&["revoke", &tidy]).says("loaded in 1 session");
    let script = vec![
        h.load("tidy"),
        h.shell("rm out/a"),
        h.shell("rm notes"),
        meanwhile(revoke),
        h.shell("rm out/b"),
    ];
    let session = Session::new(w, h, script);
    session.run(&["--guardian", &url], "Tidy up.").ok();
    session.model.got(0, "Follow AS-APPROVED.").got(2, "the Guardian denies it").got(3, "revoked");
    assert!(!session.model.heard("REVOKED"));
    assert_eq!(["out/a", "out/b", "notes"].map(|it| w.exists(it)), [false, true, true]);
    w.audit_passes();
    fleet(&["check-log", w.run(&["audit", "path"]).ok().stdout.trim()]).omits("not lodged its end");
    fleet(&["where", "tidy", "--all"]).says("ended");
}
