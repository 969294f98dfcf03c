//! The JSON-RPC envelope, both ways.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use skillrein_core::model::Hash;

use super::{
    Name, Uuid,
    fault::{Code, Fault},
    json,
    signing::{ALGORITHM, SessionKey},
};

#[derive(Debug, Serialize, Deserialize)]
pub struct Signature<Text = String> {
    pub algorithm: Text,
    pub key_id: Text,
    pub value: Text,
}

/// A request whose outer shape is right. Nothing in it is authenticated yet.
#[derive(Debug)]
pub struct Envelope {
    pub id: Value,
    pub method: Name,
    /// Without the signature.
    pub params: Value,
    /// `None` too if it is malformed.
    pub signature: Option<Signature>,
}

/// What every request's `params` holds besides its payload.
#[derive(Debug, Deserialize)]
pub struct Header {
    pub acs_version: String,
    pub request_id: Uuid,
    pub timestamp: Timestamp,
    pub nonce: Option<String>,
    pub tenant_id: Option<String>,
    pub metadata: Metadata,
}

#[derive(Debug, Deserialize)]
pub struct Metadata {
    pub agent_id: Name,
    pub session_id: Uuid,
    pub session_state: Option<SessionState>,
    pub platform: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct SessionState {
    pub chain_hash: Option<String>,
}

impl Envelope {
    /// An error comes with the id to answer under.
    pub fn read(request: Value) -> Result<Self, Box<(Value, Fault)>> {
        let invalid = |id, why: &str| Err(Box::new((id, Code::INVALID_REQUEST.because(why))));
        let Value::Object(mut members) = request else {
            return invalid(Value::Null, "a request is a JSON object");
        };
        // An answer is in canonical form, which would spell a larger number as another.
        let is_exact =
            |id: &Value| id.as_f64().is_some_and(|number| number.abs() <= json::MAX_INTEGER as f64);
        let Some(id) = members.remove("id").filter(|id| id.is_string() || is_exact(id)) else {
            return invalid(
                Value::Null,
                "`id` must be a string or a number up to 2^53: ACS has no notifications",
            );
        };
        if members.remove("jsonrpc").is_none_or(|version| version != "2.0") {
            return invalid(id, "`jsonrpc` must be \"2.0\"");
        }
        let Some(method) = members.remove("method").and_then(|name| name.as_str()?.parse().ok())
        else {
            return invalid(id, "`method` must be a method's name");
        };
        let Some(Value::Object(mut params)) = members.remove("params") else {
            return invalid(id, "`params` must be an object");
        };
        if !members.is_empty() {
            return invalid(id, "a request has only `jsonrpc`, `id`, `method` and `params`");
        }
        let signature =
            params.remove("signature").and_then(|signature| Signature::deserialize(signature).ok());
        Ok(Self { id, method, params: params.into(), signature })
    }

    /// The bytes that the signature covers, and the chain's `request_hash`.
    pub fn signed_form(&self) -> (Vec<u8>, Hash) {
        let mut bytes = opening(&self.id);
        bytes.extend(br#""method":"#);
        let _ = serde_json::to_writer(&mut bytes, &*self.method);
        bytes.extend(br#","params":"#);
        let start = bytes.len();
        json::write(&self.params, &mut bytes);
        let request_hash = Hash::of(bytes.get(start..).unwrap_or_default());
        bytes.push(b'}');
        (bytes, request_hash)
    }

    /// A member of `params`, as it is spelled.
    pub fn spelled(&self, path: &[&str]) -> Option<&str> {
        super::hooks::text_at(&self.params, path)
    }

    pub fn header(&self) -> Result<Header, Fault> {
        let invalid = |why: &dyn std::fmt::Display| {
            Code::INVALID_REQUEST.because(format_args!("in `params`: {why}"))
        };
        let header = Header::deserialize(&self.params).map_err(|e| invalid(&e))?;
        if !self.params.get("payload").is_some_and(Value::is_object) {
            return Err(invalid(&"`payload` must be an object"));
        }
        if header.nonce.as_ref().is_some_and(|nonce| !(16..=64).contains(&nonce.chars().count())) {
            return Err(invalid(&"a `nonce` has 16 to 64 characters"));
        }
        Ok(header)
    }

    pub fn take_payload(&mut self) -> Value {
        self.params.get_mut("payload").map(Value::take).unwrap_or_default()
    }
}

fn opening(id: &Value) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(1024);
    bytes.extend(br#"{"id":"#);
    json::write(id, &mut bytes);
    bytes.extend(br#","jsonrpc":"2.0","#);
    bytes
}

/// A key, and its id.
pub type Signer<'a> = Option<(&'a SessionKey, &'a str)>;

/// `result` must serialise to its canonical form, as a `Value` of ASCII names and no fractions does.
pub fn respond(id: &Value, result: &impl Serialize, signer: Signer<'_>) -> Vec<u8> {
    let mut bytes = opening(id);
    bytes.extend(br#""result":"#);
    let _ = serde_json::to_writer(&mut bytes, result);
    bytes.push(b'}');
    if let Some((key, key_id)) = signer {
        let value = key.value(&bytes);
        // Only what is signed needs to be in order, so the signature can go last.
        bytes.truncate(bytes.len() - "}}".len());
        bytes.extend(br#","signature":"#);
        let signature = Signature { algorithm: ALGORITHM, key_id, value: &value };
        let _ = serde_json::to_writer(&mut bytes, &signature);
        bytes.extend(b"}}");
    }
    bytes
}

pub fn refuse(id: &Value, fault: Fault, signer: Signer<'_>) -> Vec<u8> {
    let mut response = json!({ "error": fault.into_json(), "id": id, "jsonrpc": "2.0" });
    if let Some((key, key_id)) = signer {
        sign(&mut response, "error", key, key_id);
    }
    json::canonical(&response)
}

/// Puts an envelope's signature in its `member`.
pub fn sign(envelope: &mut Value, member: &str, key: &SessionKey, key_id: &str) {
    let value = &key.value(&json::canonical(envelope));
    if let Some(inner) = envelope.get_mut(member).and_then(Value::as_object_mut) {
        let signature = Signature::<&str> { algorithm: ALGORITHM, key_id, value };
        inner.insert("signature".to_owned(), json!(signature));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_no_answer_could_carry_is_refused() {
        let read =
            |id| Envelope::read(json!({"jsonrpc": "2.0", "id": id, "method": "m", "params": {}}));
        assert_eq!(read(11e16).unwrap_err().0, Value::Null);
        assert_eq!(read(-1.5).unwrap().id, -1.5);
    }
}
