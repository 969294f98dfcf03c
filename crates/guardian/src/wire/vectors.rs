//! The standard's published vectors, which are not part of this tree. `.ci/against-acs` runs this.

use serde_json::Value;
use skillrein_core::model::Hash;

use super::{chain, envelope::Envelope, json, signing::Secret};

#[test]
#[ignore = "needs ACS_VECTORS, the path of the standard's vectors.json"]
fn the_published_vectors_reproduce() {
    let file = std::fs::read(std::env::var("ACS_VECTORS").unwrap()).unwrap();
    let vectors = json::parse(&file).unwrap();
    let text = |path: &str| vectors.pointer(path).unwrap().as_str().unwrap();
    let secret = Secret::new(&hex::decode(text("/ikm_hex")).unwrap());
    let session = text("/request/params/metadata/session_id");

    for (session, key) in
        [(text("/spec_key/session_id"), "/spec_key/key_hex"), (session, "/session_key_hex")]
    {
        let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, &hex::decode(text(key)).unwrap());
        let tag = ring::hmac::sign(&key, b"probe");
        let tag = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, tag);
        assert_eq!(secret.session_key(session).unwrap().value(b"probe"), tag);
    }

    let key = secret.session_key(session).unwrap();
    let request = Envelope::read(vectors["request"].clone()).unwrap();
    let (signed, request_hash) = request.signed_form();
    assert_eq!(key.value(&signed), text("/request/params/signature/value"));
    assert_eq!(request_hash.to_string(), text("/request_hash_of_unsigned_params"));

    let mut result = vectors["response"]["result"].clone();
    result.as_object_mut().unwrap().remove("signature");
    let response = super::envelope::respond(&request.id, &result, Some((&key, "k1")));
    assert_eq!(json::parse(&response).unwrap(), vectors["response"]);

    let mut head: Option<Hash> = None;
    for entry in vectors["chain"].as_array().unwrap() {
        let mut bare = entry.as_object().unwrap().clone();
        bare.retain(|name, _| name != "entry_hash" && name != "previous_hash");
        head = Some(chain::link(&Value::Object(bare), head));
        assert_eq!(entry["entry_hash"], head.unwrap().to_string());
    }
    assert!(head.is_some());
}
