//! Keyless signatures, from a Sigstore instance that each test makes: its authority and logs are
//! written here, and openssl is its timestamp authority.

use std::{
    fs,
    time::{Duration, UNIX_EPOCH},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, DnType,
    ExtendedKeyUsagePurpose, IsCa, KeyPair, PublicKeyData, SanType, SigningKey, date_time_ymd,
};
use serde_json::{Value, json};
use skillrein_core::model::Hash;

use crate::support::{Run, World};

const DIR: &str = "skills/s";
const SIGNATURE: &str = "skills/s/skill.oms.sig";
const WORKFLOW: &str = "https://git.example.com/acme/skills/release.yml@refs/tags/v1";
const ISSUER: &str = "https://login.example.com";
const ENTRY: &str = "/verificationMaterial/tlogEntries/0";

fn base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}

fn p256() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn id(key: &KeyPair) -> [u8; 32] {
    Hash::of(key.subject_public_key_info()).0
}

/// With its length in front, in `width` bytes.
fn sized(width: usize, bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[8 - width..], bytes].concat()
}

#[derive(Clone, Copy, PartialEq)]
enum Rekor {
    /// It signs the time of each entry.
    One,
    /// It leaves that to a timestamp authority.
    Two,
}

struct Instance {
    w: World,
    rekor: Rekor,
    authority: CertifiedIssuer<'static, KeyPair>,
    certificate_log: KeyPair,
    log: KeyPair,
    root: Value,
}

impl Instance {
    fn new(rekor: Rekor) -> Self {
        let w = World::new();
        w.skill_at(DIR);
        w.write("sign.py", include_str!("oms_sign.py"));
        w.write(
            "tsa.cnf",
            "[tsa]\nserial=serial\nsigner_digest=sha256\ndefault_policy=1.2.3\ndigests=sha256\n",
        );
        w.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-384 -nodes -subj /CN=tsa \
              -addext extendedKeyUsage=critical,timeStamping -keyout tsa.key -out tsa.pem");
        let tsa = w.sh("openssl x509 -in tsa.pem -outform der | base64 -w0");
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let authority = CertifiedIssuer::self_signed(params, p256()).unwrap();
        let algorithm =
            if rekor == Rekor::One { &rcgen::PKCS_ECDSA_P256_SHA256 } else { &rcgen::PKCS_ED25519 };
        let (certificate_log, log) = (p256(), KeyPair::generate_for(algorithm).unwrap());
        let period = json!({"start": "2020-01-01T00:00:00Z"});
        let chain =
            |der| json!([{"certChain": {"certificates": [{"rawBytes": der}]}, "validFor": period}]);
        let logs = |key: &KeyPair| {
            let public =
                json!({"rawBytes": base64(key.subject_public_key_info()), "validFor": period});
            json!([{"publicKey": public, "logId": {"keyId": base64(id(key))}}])
        };
        let root = json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "certificateAuthorities": chain(base64(authority.der())),
            "timestampAuthorities": chain(tsa),
            "ctlogs": logs(&certificate_log),
            "tlogs": logs(&log),
        });
        Self { w, rekor, authority, certificate_log, log, root }
    }

    /// A certificate for ten minutes from `start`, with the certificate log's promise in it.
    fn certify(&self, key: &KeyPair, start: u64) -> rcgen::Certificate {
        let mut params = CertificateParams::default();
        params.not_before = date_time_ymd(1970, 1, 1) + Duration::from_secs(start);
        params.not_after = params.not_before + Duration::from_secs(600);
        params.subject_alt_names = vec![SanType::URI(WORKFLOW.try_into().unwrap())];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        let extension = |oid: &[u64], tag: u8, content: &[u8]| {
            CustomExtension::from_oid_content(oid, [vec![tag], sized(1, content)].concat())
        };
        params.custom_extensions =
            vec![extension(&[1, 3, 6, 1, 4, 1, 57264, 1, 8], 12, ISSUER.as_bytes())];
        let first = params.signed_by(key, &self.authority).unwrap();
        let body = &first.der()[4..]
            [..4 + usize::from(u16::from_be_bytes([first.der()[6], first.der()[7]]))];
        let time = (start * 1000).to_be_bytes();
        let promised =
            [&[0, 0][..], &time, &[0, 1], &id(self.authority.key()), &sized(3, body), &[0, 0]];
        let signature = sized(2, &self.certificate_log.sign(&promised.concat()).unwrap());
        let promise =
            [&[0][..], &id(&self.certificate_log), &time, &[0, 0, 4, 3], &signature].concat();
        let list = sized(2, &sized(2, &promise));
        params.custom_extensions.push(extension(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 2], 4, &list));
        params.signed_by(key, &self.authority).unwrap()
    }

    /// Signs the skill now, with a certificate that is `age` seconds old.
    fn sign(&self, age: u64) -> Value {
        let Self { w, rekor, log, .. } = self;
        let (key, now) = (p256(), UNIX_EPOCH.elapsed().unwrap().as_secs());
        let certificate = self.certify(&key, now - age);
        w.write("signer.key", key.serialize_pem());
        w.write("signer.pem", certificate.pem());
        w.sh(&format!("python3 sign.py {DIR} signer.key sha256 signer.pem"));
        let mut bundle: Value = serde_json::from_str(&w.read(SIGNATURE)).unwrap();
        let decode = |value: &Value| STANDARD.decode(value.as_str().unwrap()).unwrap();
        let signature = &bundle["dsseEnvelope"]["signatures"][0]["sig"];
        let payload = String::from_utf8(decode(&bundle["dsseEnvelope"]["payload"])).unwrap();
        let message = format!("DSSEv1 28 application/vnd.in-toto+json {} {payload}", payload.len());
        let der = json!({"rawBytes": base64(certificate.der())});
        let body = match rekor {
            Rekor::One => json!({"kind": "dsse", "apiVersion": "0.0.1", "spec": {
                "payloadHash": {"value": Hash::of(payload)},
                "signatures": [{"signature": signature, "verifier": base64(certificate.pem())}],
            }}),
            Rekor::Two => {
                json!({"kind": "hashedrekord", "apiVersion": "0.0.2", "spec": {"hashedRekordV002": {
                    "data": {"digest": base64(Hash::of(message).0)},
                    "signature": {"content": signature, "verifier": {"x509Certificate": der}},
                }}})
            }
        }
        .to_string();
        // The second of three entries.
        let node = |left: [u8; 32], right: [u8; 32]| Hash::of([&[1][..], &left, &right].concat()).0;
        let top = node(node([1; 32], Hash::of(format!("\0{body}")).0), [3; 32]);
        let note = format!("log.example.com\n3\n{}\n", base64(top));
        let signed = base64([&id(log)[..4], &log.sign(note.as_bytes()).unwrap()].concat());
        let mut entry = json!({
            "logIndex": "1", "logId": {"keyId": base64(id(log))}, "canonicalizedBody": base64(&body),
            "integratedTime": now.to_string(),
            "inclusionProof": {
                "logIndex": "1", "treeSize": "3", "rootHash": base64(top),
                "hashes": [base64([1; 32]), base64([3; 32])],
                "checkpoint": {"envelope": format!("{note}\n— log.example.com {signed}\n")},
            },
        });
        let mut material = json!({"certificate": der});
        if *rekor == Rekor::One {
            let (body, log_id) = (base64(body), hex::encode(id(log)));
            let promised = format!(
                r#"{{"body":"{body}","integratedTime":{now},"logID":"{log_id}","logIndex":1}}"#
            );
            let promise = base64(log.sign(promised.as_bytes()).unwrap());
            entry["inclusionPromise"] = json!({"signedEntryTimestamp": promise});
        } else {
            fs::write(w.ws.join("signature"), decode(signature)).unwrap();
            let stamp = w.sh("openssl ts -query -data signature -sha256 -out query
                openssl ts -reply -config tsa.cnf -section tsa -queryfile query -signer tsa.pem -inkey tsa.key | base64 -w0");
            material["timestampVerificationData"] =
                json!({"rfc3161Timestamps": [{"signedTimestamp": stamp}]});
        }
        material["tlogEntries"] = json!([entry]);
        bundle["verificationMaterial"] = material;
        w.write(SIGNATURE, bundle.to_string());
        bundle
    }

    fn check(&self, identity: &str, issuer: &str, root: &Value) -> Run {
        self.w.write("root.json", root.to_string());
        let named = ["--identity", identity, "--issuer", issuer, "--trusted-root", "root.json"];
        self.w.run(&[&["trust", "check", "s"][..], &named].concat())
    }

    /// The signature must fail with `cause` once the part at `path` of the bundle or the root is `value`.
    #[track_caller]
    fn refuses(&self, bundle: &Value, path: &str, value: Value, cause: &str) {
        let (mut bundle, mut root) = (bundle.clone(), self.root.clone());
        *bundle.pointer_mut(path).or(root.pointer_mut(path)).unwrap() = value;
        self.w.write(SIGNATURE, bundle.to_string());
        self.check(WORKFLOW, ISSUER, &root).exits(1).says(cause);
    }
}

#[test]
fn a_signature_verifies_only_for_the_named_identity_and_issuer() {
    let it = Instance::new(Rekor::One);
    it.check(WORKFLOW, ISSUER, &it.root).exits(1).says("no skill.oms.sig");
    it.sign(5);
    for identity in [WORKFLOW, &WORKFLOW.replace("v1", "*")] {
        it.check(identity, ISSUER, &it.root).ok().says(&format!("signed by {WORKFLOW}"));
    }
    for (identity, issuer) in [
        (WORKFLOW, "https://login.example.org"),
        (&WORKFLOW.replace("v1", "v"), ISSUER),
        (&WORKFLOW.replace("tags/v1", "heads/*"), ISSUER),
        ("https://git.example.com/acme*", ISSUER),
        ("*", ISSUER),
    ] {
        it.check(identity, issuer, &it.root).exits(1).says("unknown signer");
    }
    it.check(WORKFLOW, ISSUER, &json!({})).exits(2).says("not a Sigstore trusted root");
    it.w.write("skills/s/more", "");
    it.check(WORKFLOW, ISSUER, &it.root).exits(1).says("added: more");
}

#[test]
fn a_publishers_file_names_an_identity_and_its_authority_alone_names_nobody() {
    let (it, other) = (Instance::new(Rekor::Two), Instance::new(Rekor::Two));
    let (w, folder) = (&it.w, it.w.config().join("publishers"));
    it.sign(5);
    w.write(folder.join("authority.pem"), it.authority.pem());
    assert_eq!(w.row(DIR)["origin"]["result"], "unknown-signer");
    let named =
        format!("identity = '{WORKFLOW}'\nissuer = '{ISSUER}'\ntrusted_root = 'roots.jsonl'");
    w.write(folder.join("acme.toml"), &named);
    w.write(folder.join("roots.jsonl"), other.root.to_string());
    assert_eq!(w.row(DIR)["origin"]["result"], "invalid");
    w.write(folder.join("roots.jsonl"), format!("{}\r\n{}\r\n", other.root, it.root));
    let row = w.row(DIR);
    assert_eq!([&row["origin"]["result"], &row["level"]], ["verified", "unverified"]);
    w.run(&["trust", "check", "s"]).ok();
    w.add(DIR, &[]).ok().says(&format!("origin: signed by {WORKFLOW}, according to {ISSUER}"));
    w.write(folder.join("acme.toml"), format!("format = 2\n{named}"));
    w.run(&["status"]).exits(2).says("upgrade skillrein");
}

#[test]
fn every_part_of_the_evidence_must_hold() {
    let past = json!({"start": "2020-01-01T00:00:00Z", "end": "2020-01-02T00:00:00Z"});
    for rekor in [Rekor::One, Rekor::Two] {
        let it = Instance::new(rekor);
        it.sign(601);
        it.check(WORKFLOW, ISSUER, &it.root).exits(1).says("certificate was not valid at");
        let (other, bundle) = (it.sign(5), it.sign(5));
        it.check(WORKFLOW, ISSUER, &it.root).ok();
        let key = json!(base64(p256().subject_public_key_info()));
        let entry = |rest: &str| format!("{ENTRY}{rest}");
        let swapped = |path: String, cause| (other.pointer(&path).unwrap().clone(), path, cause);
        let stamps = "/verificationMaterial/timestampVerificationData";
        let material = &bundle["verificationMaterial"];
        let chain = json!({"certificates": [material["certificate"]]});
        let (mut chained, mut both) = (material.clone(), material.clone());
        (chained["x509CertificateChain"], chained["certificate"]) = (chain, Value::Null);
        both["publicKey"] = json!({"hint": "other"});
        let (logged, payload) = (&material["tlogEntries"][0], &bundle["dsseEnvelope"]["payload"]);
        let statement = String::from_utf8(STANDARD.decode(payload.as_str().unwrap()).unwrap());
        let retyped = json!(base64(statement.unwrap().replace("Statement/v1", "Other/v1")));
        let mut cases = vec![
            (chained, "/verificationMaterial".into(), "and no chain"),
            (both, "/verificationMaterial".into(), "more than one way"),
            (json!([logged, logged]), "/verificationMaterial/tlogEntries".into(), "entry twice"),
            (json!(base64([0; 32])), entry("/inclusionProof/rootHash"), "no sound proof"),
            (retyped, "/dsseEnvelope/payload".into(), "only https://in-toto.io/Statement/v1"),
            swapped("/dsseEnvelope/signatures".into(), "does not match what it covers"),
            swapped(entry(""), "does not record this signature"),
            swapped(entry("/inclusionProof/checkpoint"), "no sound proof"),
            (json!([]), "/verificationMaterial/tlogEntries".into(), "in no transparency log"),
            (Value::Null, entry("/inclusionProof"), "no sound proof"),
            (json!("0"), entry("/inclusionProof/logIndex"), "no sound proof"),
            (json!(4), entry("/inclusionProof/treeSize"), "no sound proof"),
            (key.clone(), "/tlogs/0/publicKey/rawBytes".into(), "no sound proof"),
            (past.clone(), "/tlogs/0/publicKey/validFor".into(), "log's key did not count"),
            (key, "/ctlogs/0/publicKey/rawBytes".into(), "no certificate log"),
            (past.clone(), "/ctlogs/0/publicKey/validFor".into(), "no certificate log"),
            (json!([]), "/certificateAuthorities".into(), "no authority"),
            (past.clone(), "/certificateAuthorities/0/validFor".into(), "was not valid at"),
        ];
        cases.extend(match rekor {
            Rekor::One => vec![
                (json!("1700000000"), entry("/integratedTime"), "did not sign its entry's time"),
                (Value::Null, entry("/inclusionPromise"), "says when it was made"),
            ],
            Rekor::Two => vec![
                swapped(stamps.into(), "timestamp is for another signature"),
                (Value::Null, stamps.into(), "says when it was made"),
                (json!([]), "/timestampAuthorities".into(), "says when it was made"),
                (
                    past.clone(),
                    "/timestampAuthorities/0/validFor".into(),
                    "authority did not count",
                ),
            ],
        });
        for (value, path, cause) in cases {
            it.refuses(&bundle, &path, value, cause);
        }
    }
}
