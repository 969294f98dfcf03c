use crate::support::{Run, World};

struct Published {
    w: World,
    dir: String,
    key: String,
}

impl Published {
    fn new(args: &[&str]) -> Self {
        let w = World::new();
        let it = Self { dir: w.skill("s", &[("a", "1")]), key: w.keygen("acme"), w };
        it.sign(args).ok();
        it
    }

    fn sign(&self, args: &[&str]) -> Run {
        self.w.run(&[&["sign", &self.dir, "--key", &self.key], args].concat())
    }

    fn trust(&self, args: &[&str]) {
        self.w.run(&[&["trust", "add", &format!("{}.pub", self.key)], args].concat()).ok();
    }

    fn verify(&self) -> Run {
        self.w.run(&["verify", &self.dir])
    }

    fn manifest(&self) -> String {
        format!("{}/.skill-meta/manifest.json", self.dir)
    }
}

#[test]
fn the_steps_refuse_in_order() {
    let p = Published::new(&["--level", "declared", "--label", "secret:hr"]);
    let genuine = p.w.read(p.manifest());
    p.w.write(p.manifest(), genuine.replace("{\"caps\"", "{\"extra\":1,\"caps\""));
    p.verify().exits(1).says("tampered").says("unknown field `extra`");
    p.w.write(p.manifest(), genuine.replace("\"version\":1", "\"version\":2"));
    p.verify().exits(1).says("not in the trust root");
    p.trust(&["--expires", "2001-01-01"]);
    p.verify().exits(1).says("expired");
    p.trust(&["--expires", "2999-01-01T00:00:00Z"]);
    p.verify().exits(1).says("signature does not match");
    p.w.write(p.manifest(), &genuine);
    p.verify().exits(1).says("above acme's clearance");
    p.trust(&["--clearance", "top-secret:hr"]);
    p.verify().exits(1).says("above your clearance");
    p.w.write(p.w.config().join("config.toml"), "clearance = 'secret:hr,legal'");
    p.verify().exits(1).says("may attest unverified, not declared");
    p.trust(&["--level", "declared"]);
    p.verify().ok();
    p.w.write(format!("{}/a", p.dir), "2");
    p.verify().exits(1).says("tampered").says("changed: a");
    p.w.write(format!("{}/a", p.dir), "1");
    p.w.run(&["trust", "revoke", "acme"]).ok();
    p.verify().exits(1).says("deny");
    p.w.run(&["trust", "list"]).ok().says("revoked acme");
}

#[test]
fn an_older_version_is_refused_by_later_processes_wherever_it_sits() {
    let p = Published::new(&[]);
    p.trust(&[]);
    p.w.sh(&format!("cp -r {} s", p.dir));
    p.w.run(&["verify", "s"]).ok();
    p.w.write(format!("{}/a", p.dir), "2");
    p.sign(&[]).ok().says("version 2");
    p.verify().ok();
    p.w.run(&["verify", "s"]).exits(1).says("version 1, and 2 replaced that");
}

#[test]
fn a_signature_is_for_one_name_and_cannot_be_stripped() {
    let p = Published::new(&[]);
    p.trust(&[]);
    p.verify().ok();
    p.w.sh(&format!("cp -r {} other", p.dir));
    p.w.run(&["verify", "other"]).exits(1).says("signed for a skill named s");
    p.w.sh(&format!("rm {}.sig", p.manifest()));
    p.verify().exits(1).says("tampered").says("is missing");
    p.w.sh(&format!("rm {}", p.manifest()));
    p.verify().exits(1).says("tampered").says("was removed");
}

#[test]
fn openssh_accepts_our_signatures_and_we_accept_its() {
    let p = Published::new(&["--cap", "fs.read(~/é)"]);
    let (key, manifest) = (&p.key, p.manifest());
    p.trust(&["--level", "formal"]);
    p.w.sh(&format!(
        "echo \"acme $(cat {key}.pub)\" > allowed
         ssh-keygen -Y verify -f allowed -I acme -n skillrein-manifest -s {manifest}.sig < {manifest}"
    ));
    let resign = |namespace: &str| {
        p.w.sh(&format!(
            "rm {manifest}.sig; ssh-keygen -Y sign -f {key} -n {namespace} {manifest}"
        ));
    };
    resign("git");
    p.verify().exits(1).says("signature does not match");
    resign("skillrein-manifest");
    p.verify().ok();

    p.w.write(&manifest, p.w.read(&manifest).replace("unverified", "tested"));
    resign("skillrein-manifest");
    p.verify().exits(1).says("needs evidence");
}

#[test]
fn a_reformatted_manifest_still_verifies() {
    let p = Published::new(&[]);
    p.trust(&[]);
    let value: serde_json::Value = serde_json::from_str(&p.w.read(p.manifest())).unwrap();
    p.w.write(p.manifest(), format!("\u{feff}{value:#}\n").replace('\n', "\r\n"));
    let signature = format!("{}.sig", p.manifest());
    p.w.write(&signature, p.w.read(&signature).replace('\n', "\r\n"));
    p.verify().ok();
}

#[test]
fn a_malformed_manifest_is_named_with_its_place() {
    let p = Published::new(&[]);
    p.trust(&[]);
    let genuine = p.w.read(p.manifest());
    let with = |extra: &str| genuine.replacen('{', &format!("{{{extra},"), 1);
    for (text, cause) in [
        (with("\"version\":9"), "duplicate field `version`"),
        (with("\"__proto__\":{}"), "unknown field `__proto__`"),
        (genuine.replace("\"rank\":0", "\"rank\":0,\"rank\":0"), "duplicate field `rank`"),
        (genuine.replace("\"caps\":[],", ""), "missing field `caps`"),
        (genuine.replace("\"caps\":[]", "\"caps\":[\"fs.read\"]"), "kind(target)"),
        (genuine.replace("\"caps\":[]", "\"caps\":[\"tool.invoke(host:sh)\"]"), "no manifest can"),
        (genuine.replace("\"version\":1", "\"version\":9007199254740993"), "expected u32"),
        (genuine.replace("\"format\":1", "\"format\":2"), "format 2"),
        ("[".repeat(10_000), "manifest.json:1:"),
        (" ".repeat(1 << 20) + &genuine, "1 MiB"),
    ] {
        p.w.write(p.manifest(), text);
        p.verify().exits(1).says("tampered").says("manifest.json").says(cause).says("help:");
    }
}

#[test]
fn the_operator_can_approve_bytes_whose_signature_is_stale() {
    let p = Published::new(&[]);
    p.trust(&[]);
    p.w.write(format!("{}/a", p.dir), "2");
    p.verify().exits(1).says("changed after acme signed");
    p.w.approve(&p.dir, &[]);
    p.verify().ok();
}

#[test]
fn keys_are_read_as_people_save_them_and_bad_ones_are_explained() {
    let p = Published::new(&[]);
    let (w, key) = (&p.w, &p.key);
    for half in [key.clone(), format!("{key}.pub")] {
        w.write(&half, format!("\u{feff}{}\r\n", w.read(&half).replace('\n', "\r\n")));
    }
    p.sign(&[]).ok();
    p.trust(&[]);
    p.verify().ok();

    w.sh("ssh-keygen -q -t ecdsa -N '' -f ec; ssh-keygen -q -t ed25519 -N passphrase -f locked");
    w.write("junk", "not a key");
    let sign = |key: &str| w.run(&["sign", &p.dir, "--key", key]).exits(2);
    sign("ec").says("not Ed25519").says("ssh-keygen -t ed25519");
    sign("junk").says("junk is not a usable key");
    sign("locked").says("needs a passphrase");
    sign("locked.pub").says("is a public key");
    w.run(&["trust", "add", "junk"]).exits(2).says("junk is not a usable key");
    p.verify().ok();
}
