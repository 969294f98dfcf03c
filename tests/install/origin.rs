//! OpenSSF model signatures, made here with openssl.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::support::World;

const DIR: &str = "skills/s";
const SIGNATURE: &str = "skills/s/skill.oms.sig";
const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign";
const SIGNER: &str = "basicConstraints=critical,CA:FALSE\nkeyUsage=critical,digitalSignature";

/// A skill, and the certificates `root`, `middle` and `leaf`, each issued by the one before.
fn publisher() -> World {
    let w = World::new();
    w.skill_at(DIR);
    w.write("skills/s/a.txt", "1");
    w.write("sign.py", include_str!("oms_sign.py"));
    issue(&w, "root", "root", AUTHORITY);
    issue(&w, "middle", "root", AUTHORITY);
    issue(&w, "leaf", "middle", SIGNER);
    w
}

fn issue(w: &World, name: &str, issuer: &str, extensions: &str) {
    w.write("extensions", extensions);
    let by = match name == issuer {
        true => format!("-signkey {name}.key"),
        false => format!("-CA {issuer}.pem -CAkey {issuer}.key -set_serial 2"),
    };
    w.sh(&format!(
        "openssl ecparam -name secp384r1 -genkey -noout -out {name}.key
         openssl req -new -key {name}.key -subj /CN={name} |
         openssl x509 -req {by} -sha384 -days 9 -extfile extensions -out {name}.pem"
    ));
}

fn sign(w: &World, key_hash_and_chain: &str) {
    w.sh(&format!("python3 sign.py {DIR} {key_hash_and_chain}"));
}

fn recognise(w: &World, file: &str) {
    w.write(w.config().join("publishers").join(file), w.read(file).replace('\n', "\r\n"));
}

fn origin(w: &World) -> Value {
    w.row(DIR)["origin"].clone()
}

#[test]
fn unsigned_unknown_verified_and_changed_are_distinct_and_raise_no_level() {
    let w = publisher();
    assert_eq!(origin(&w)["result"], "unsigned");
    sign(&w, "leaf.key sha384 leaf.pem middle.pem root.pem");
    assert_eq!(
        (&origin(&w)["result"], &origin(&w)["signer"]),
        (&json!("unknown-signer"), &Value::Null)
    );
    w.run(&["status"]).ok().says("claims to be leaf").says("publishers");

    recognise(&w, "root.pem");
    let row = w.row(DIR);
    assert_eq!(
        [&row["origin"]["result"], &row["origin"]["signer"]],
        ["verified", "leaf, under root"]
    );
    assert_eq!([&row["decision"], &row["level"]], ["hidden", "unverified"]);
    w.run(&["verify"]).exits(1).says("signed by leaf");

    w.write("skills/s/.gitignore", "");
    assert_eq!(
        (&origin(&w)["result"], &origin(&w)["files"]),
        (&json!("verified"), &json!(["not signed: .gitignore"]))
    );
    w.sh("cd skills/s; echo more >> SKILL.md; mv a.txt b.txt");
    assert_eq!(origin(&w)["result"], "changed");
    assert_eq!(origin(&w)["files"], json!(["changed: SKILL.md", "added: b.txt", "missing: a.txt"]));

    w.sh("rm -r ~/.config/skillrein/publishers");
    assert_eq!(origin(&w)["result"], "unknown-signer");
    assert_eq!(origin(&w)["files"][0], "changed: SKILL.md");

    // A stale signature does not stop the team from vouching for the bytes itself.
    w.add(DIR, &[]).ok().says("changed after skill.oms.sig was made");
    w.run(&["verify"]).ok();
}

#[test]
fn a_bare_key_is_known_by_its_files_name() {
    let w = publisher();
    w.sh("openssl ecparam -name prime256v1 -genkey -noout -out acme.key
          openssl pkey -in acme.key -pubout -out acme.pub; openssl pkey -in leaf.key -pubout -out other.pub");
    sign(&w, "acme.key sha256");
    recognise(&w, "other.pub");
    assert_eq!(origin(&w)["result"], "unknown-signer");
    recognise(&w, "acme.pub");
    assert_eq!(origin(&w)["signer"], "acme");
    sign(&w, "acme.key sha384");
    assert_eq!(origin(&w)["result"], "invalid");

    w.write(w.config().join("publishers/secret.pem"), w.read("acme.key"));
    w.run(&["status"]).exits(2).says("secret.pem is not a PEM certificate or public key");
}

#[test]
fn only_a_sound_chain_to_a_known_root_names_the_signer() {
    let w = publisher();
    issue(&w, "narrow", "root", &AUTHORITY.replace("CA:TRUE", "CA:TRUE,pathlen:0"));
    issue(&w, "below", "narrow", AUTHORITY);
    issue(&w, "bound", "root", &format!("{AUTHORITY}\nnameConstraints=permitted;DNS:example.com"));
    recognise(&w, "root.pem");
    let result = |issuers: &[&str]| {
        issue(&w, "signer", issuers[0], SIGNER);
        sign(&w, &format!("signer.key sha384 signer.pem {}.pem", issuers.join(".pem ")));
        origin(&w)["result"].clone()
    };
    assert_eq!(result(&["narrow"]), "verified");
    for issuers in [&["leaf", "middle"][..], &["below", "narrow"], &["bound"]] {
        assert_eq!(result(issuers), "unknown-signer", "{issuers:?}");
    }
    // Another root of the same name.
    issue(&w, "root", "root", AUTHORITY);
    assert_eq!(result(&["root"]), "unknown-signer");
    sign(&w, "middle.key sha384 middle.pem");
    assert_eq!(origin(&w)["result"], "invalid");
}

#[test]
fn a_forged_or_malformed_signature_is_invalid() {
    let w = publisher();
    recognise(&w, "root.pem");
    sign(&w, "leaf.key sha384 leaf.pem middle.pem");
    let genuine: Value = serde_json::from_str(&w.read(SIGNATURE)).unwrap();
    let with_payload = |from: &str, to: &str| {
        let mut bundle = genuine.clone();
        let payload = &mut bundle["dsseEnvelope"]["payload"];
        let text = String::from_utf8(STANDARD.decode(payload.as_str().unwrap()).unwrap()).unwrap();
        *payload = STANDARD.encode(text.replace(from, to)).into();
        bundle.to_string()
    };
    for (text, cause) in [
        (with_payload("\".gitignore\"", "\"scripts\""), "does not match what it covers"),
        (with_payload("\"files\"", "\"shards\""), "only files is read"),
        (with_payload("\"a.txt\"", "\"SKILL.md\""), "its own digest"),
        ("echo hello".to_owned(), "not a valid signature"),
    ] {
        w.write(SIGNATURE, text);
        assert_eq!(origin(&w)["result"], "invalid");
        w.run(&["status"]).ok().says(cause);
    }
}
