//! JSON-RPC errors.

use std::fmt;

use serde_json::{Value, json};

use super::clip;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code {
    pub number: i32,
    name: &'static str,
}

impl Code {
    pub const PARSE: Self = Self { number: -32700, name: "PARSE_ERROR" };
    pub const INVALID_REQUEST: Self = Self { number: -32600, name: "INVALID_REQUEST" };
    pub const METHOD_NOT_FOUND: Self = Self { number: -32601, name: "METHOD_NOT_FOUND" };
    pub const INVALID_PARAMS: Self = Self { number: -32602, name: "INVALID_PARAMS" };
    pub const INTERNAL: Self = Self { number: -32603, name: "INTERNAL_ERROR" };
    pub const SESSION_REFUSED: Self = Self { number: -32000, name: "SESSION_REFUSED" };
    pub const UNSUPPORTED_VERSION: Self = Self { number: -32001, name: "UNSUPPORTED_VERSION" };
    pub const PROVENANCE_REQUIRED: Self = Self { number: -32002, name: "PROVENANCE_REQUIRED" };
    pub const NOT_NEGOTIATED: Self = Self { number: -32003, name: "CAPABILITY_NOT_NEGOTIATED" };
    pub const SIGNATURE_INVALID: Self = Self { number: -32004, name: "SIGNATURE_INVALID" };
    pub const REPLAY: Self = Self { number: -32005, name: "REPLAY_DETECTED" };
    pub const STALE: Self = Self { number: -32006, name: "TIMESTAMP_OUT_OF_WINDOW" };
    pub const CHAIN_MISMATCH: Self = Self { number: -32007, name: "CHAIN_MISMATCH" };

    pub const ALL: [Self; 13] = [
        Self::PARSE,
        Self::INVALID_REQUEST,
        Self::METHOD_NOT_FOUND,
        Self::INVALID_PARAMS,
        Self::INTERNAL,
        Self::SESSION_REFUSED,
        Self::UNSUPPORTED_VERSION,
        Self::PROVENANCE_REQUIRED,
        Self::NOT_NEGOTIATED,
        Self::SIGNATURE_INVALID,
        Self::REPLAY,
        Self::STALE,
        Self::CHAIN_MISMATCH,
    ];

    /// The message may quote the request, so it is kept short.
    pub fn because(self, message: impl fmt::Display) -> Fault {
        Fault { code: self, message: clip(&message.to_string(), 400), extra: None }
    }
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub code: Code,
    pub message: String,
    extra: Option<(&'static str, Value)>,
}

impl Fault {
    #[must_use]
    pub fn with(self, name: &'static str, value: impl Into<Value>) -> Self {
        Self { extra: Some((name, value.into())), ..self }
    }

    pub fn unsupported_version() -> Self {
        Code::UNSUPPORTED_VERSION
            .because("this Guardian speaks ACS 0.1")
            .with("supported_versions", [super::VERSION])
    }

    pub fn too_large() -> Self {
        Code::INVALID_REQUEST.because("the request is over the limit of 8 MiB")
    }

    /// The response's `error` member.
    pub fn into_json(self) -> Value {
        let Code { number: code, name } = self.code;
        let data = [("reason", name.to_lowercase().into()), ("message", self.message.into())];
        let data = Value::from_iter(data.into_iter().chain(self.extra));
        json!({ "code": code, "message": name, "data": data })
    }

    /// A whole response, for a request whose id is not known.
    pub fn into_response(self) -> Vec<u8> {
        super::envelope::refuse(&Value::Null, self, None)
    }
}
