//! An ACS client for tests, which shares no code with the server.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpStream,
    time::Duration,
};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use ring::{hkdf, hmac};
use serde_json::{Value, json};

pub const SECRET: &str = "a secret of more than thirty-two bytes!";
const METHODS: &str = "steps/sessionStart steps/sessionEnd steps/userMessage steps/toolCallRequest \
    steps/toolCallResult steps/skillRegister steps/skillLoad steps/skillUnload steps/subagentStart \
    agbom/snapshot agbom/changed trace/checkpoint protocols/MCP/tools/call protocols/MCP/tools/list \
    wrapped:mcp-2025-06-18/tools/call";

pub fn uuid() -> String {
    let mut text = format!("{:032x}", fastrand::u128(..));
    [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
    text
}

pub fn hello() -> Value {
    json!({
        "acs_versions_supported": ["0.1.0"],
        "methods_implemented": Vec::from_iter(METHODS.split_whitespace()),
        "transports_supported": ["http", "https", "stdio"],
        "provenance_producer": "deterministic",
        "profiles_supported": ["acs-core", "acs-crypto"],
    })
}

/// Reads headers and a body, of HTTP or of a frame. Gives the first line too.
pub fn read_message(from: &mut impl BufRead) -> io::Result<(String, Vec<u8>)> {
    let (mut first, mut length) = (None, 0);
    loop {
        let mut line = String::new();
        if from.read_line(&mut line)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        match line.to_lowercase().trim_end() {
            "" => break,
            it => {
                length = it.strip_prefix("content-length: ").map_or(length, |n| n.parse().unwrap())
            }
        }
        first.get_or_insert(line);
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    Ok((first.unwrap(), body))
}

pub struct Http(pub BufReader<TcpStream>);

impl Http {
    pub fn to(port: u16) -> io::Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_ref())
    }

    pub fn read(&mut self) -> io::Result<(u16, Vec<u8>)> {
        read_message(&mut self.0).map(|(first, body)| (first[9..12].parse().unwrap(), body))
    }

    pub fn send(&mut self, verb_and_path: &str, body: &[u8]) -> io::Result<(u16, Vec<u8>)> {
        let head = format!(
            "{verb_and_path} HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        self.write([head.as_bytes(), body].concat())?;
        self.read()
    }

    pub fn rest(&mut self) -> usize {
        self.0.read_to_end(&mut Vec::new()).unwrap()
    }
}

#[derive(Clone)]
pub struct Agent {
    pub port: u16,
    pub session: String,
    pub key_id: String,
    pub secret: Vec<u8>,
}

impl Agent {
    pub fn new(port: u16) -> Self {
        Self { port, session: uuid(), key_id: "default".into(), secret: SECRET.into() }
    }

    /// The same session, at another replica.
    pub fn at(&self, port: u16) -> Self {
        Self { port, ..self.clone() }
    }

    #[track_caller]
    pub fn greeted(self) -> Self {
        let answer = self.send("handshake/hello", hello());
        assert_eq!(answer.0["result"]["negotiated_version"], "0.1.0", "{}", answer.0);
        self
    }

    pub fn signature(&self, envelope: &Value) -> Value {
        let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(&self.secret);
        let info = [self.session.as_bytes()];
        let key = hmac::Key::from(secret.expand(&info, hmac::HMAC_SHA256).unwrap());
        let tag = hmac::sign(&key, &serde_json_canonicalizer::to_vec(envelope).unwrap());
        json!({ "algorithm": "HMAC-SHA256", "key_id": self.key_id, "value": STANDARD.encode(tag) })
    }

    pub fn unsigned(&self, method: &str, payload: Value) -> Value {
        json!({ "jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": {
            "acs_version": "0.1.0",
            "request_id": uuid(),
            "timestamp": jiff::Timestamp::now(),
            "metadata": { "agent_id": "tester", "session_id": self.session },
            "payload": payload,
        } })
    }

    pub fn sign(&self, mut envelope: Value) -> Value {
        envelope["params"]["signature"] = self.signature(&envelope);
        envelope
    }

    pub fn request(&self, method: &str, payload: Value) -> Value {
        self.sign(self.unsigned(method, payload))
    }

    /// Only a refusal of the request's shape or signature may come unsigned.
    #[track_caller]
    pub fn verify(&self, mut response: Value) -> Answer {
        let member = if response.get("error").is_some() { "error" } else { "result" };
        match response[member].as_object_mut().unwrap().remove("signature") {
            Some(signature) => assert_eq!(signature, self.signature(&response)),
            None => assert!(
                [-32004, -32600].map(Value::from).contains(&response["error"]["code"]),
                "{response}"
            ),
        }
        Answer(response)
    }

    pub fn try_post(&self, request: &Value) -> io::Result<Value> {
        let (status, body) =
            Http::to(self.port)?.send("POST /acs", request.to_string().as_bytes())?;
        assert_eq!(status, 200);
        Ok(serde_json::from_slice(&body).unwrap())
    }

    #[track_caller]
    pub fn post(&self, request: &Value) -> Answer {
        let answer = self.verify(self.try_post(request).unwrap());
        assert_eq!(answer.0["id"], request["id"]);
        answer
    }

    #[track_caller]
    pub fn send(&self, method: &str, payload: Value) -> Answer {
        self.post(&self.request(method, payload))
    }

    #[track_caller]
    pub fn register(&self, name: &str, digest: &str, more: Value) -> Answer {
        let mut payload = json!({ "skill_id": name, "definition": { "digest": claim(digest) }, "declared_capabilities": [] });
        for (member, value) in more.as_object().unwrap().clone() {
            match member.as_str() {
                "body" | "ref" => payload["definition"][member] = value,
                _ => payload[member] = value,
            }
        }
        self.send("steps/skillRegister", payload)
    }

    #[track_caller]
    pub fn load(&self, path: &[&str], digest: &str) -> Answer {
        self.send(
            "steps/skillLoad",
            json!({
                "skill_id": path.last(),
                "digest": claim(digest),
                "digest_verified": true,
                "load_trigger": if path.len() > 1 { "skill_composition" } else { "user" },
                "load_path": Vec::from_iter(path.iter().map(|it| json!({ "skill_id": it }))),
            }),
        )
    }

    /// Registers and loads.
    #[track_caller]
    pub fn using(self, name: &str, digest: &str) -> Self {
        self.register(name, digest, json!({})).allowed();
        self.load(&[name], digest).allowed();
        self
    }

    #[track_caller]
    pub fn call(&self, tool: &str, capability: &str, arguments: Value) -> Answer {
        self.send("steps/toolCallRequest", tool_call(tool, capability, arguments))
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Answer {
        self.call("files", "filesystem.delete", json!({ "path": path }))
    }

    #[track_caller]
    pub fn say(&self) -> Answer {
        self.send("steps/userMessage", message())
    }
}

pub fn message() -> Value {
    json!({ "content": [{ "type": "text", "value": "hi" }] })
}

pub fn tool_call(tool: &str, capability: &str, arguments: Value) -> Value {
    let wrapped =
        arguments.as_object().unwrap().iter().map(|(name, it)| (name, json!({ "value": it })));
    let mut payload = json!({ "tool": { "name": tool }, "arguments": Value::from_iter(wrapped) });
    if !capability.is_empty() {
        payload["capability"] = capability.into();
    }
    payload
}

/// From `ALGORITHM:VALUE`.
pub fn claim(digest: &str) -> Value {
    let (algorithm, value) = digest.split_once(':').unwrap();
    json!({ "algorithm": algorithm.replace("sha", "sha-"), "value": value })
}

/// A digest of no real skill.
pub fn made_up(byte: u8) -> String {
    format!("sha256:{}", hex::encode([byte; 32]))
}

pub struct Answer(pub Value);

impl Answer {
    #[track_caller]
    fn is(self, decision: &str) -> Self {
        assert_eq!(self.0["result"]["decision"], decision, "{}", self.0);
        self
    }

    #[track_caller]
    pub fn noting(self, code: &str) -> Self {
        let codes = self.0["result"]["reason_codes"].as_array();
        assert!(codes.is_some_and(|it| it.contains(&code.into())), "no {code} in {}", self.0);
        self
    }

    #[track_caller]
    pub fn allowed(self) -> Self {
        self.is("allow")
    }

    #[track_caller]
    pub fn denied(self, code: &str) -> Self {
        self.is("deny").noting(code)
    }

    /// The question's id.
    #[track_caller]
    pub fn asked(self) -> String {
        self.is("ask").data()["question_id"].as_str().unwrap().to_owned()
    }

    /// The error's data.
    #[track_caller]
    pub fn refused(self, code: i32) -> Value {
        assert_eq!(self.0["error"]["code"], code, "{}", self.0);
        self.0["error"]["data"].clone()
    }

    pub fn data(&self) -> &Value {
        &self.0["result"]["policy_data"]
    }

    pub fn head(&self) -> Option<String> {
        self.0["result"]["chain_hash"].as_str().map(str::to_owned)
    }
}
