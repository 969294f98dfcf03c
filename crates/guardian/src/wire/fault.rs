//! JSON-RPC errors.

use std::fmt;

use serde_json::{Value, json};

use super::clip;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Parse,
    InvalidRequest,
    MethodNotFound,
    InvalidParams,
    Internal,
    SessionRefused,
    UnsupportedVersion,
    ProvenanceRequired,
    NotNegotiated,
    SignatureInvalid,
    Replay,
    Stale,
    ChainMismatch,
}

impl Code {
    pub const ALL: [Self; 13] = [
        Self::Parse,
        Self::InvalidRequest,
        Self::MethodNotFound,
        Self::InvalidParams,
        Self::Internal,
        Self::SessionRefused,
        Self::UnsupportedVersion,
        Self::ProvenanceRequired,
        Self::NotNegotiated,
        Self::SignatureInvalid,
        Self::Replay,
        Self::Stale,
        Self::ChainMismatch,
    ];

    pub fn describe(self) -> (i32, &'static str) {
        match self {
            Self::Parse => (-32700, "PARSE_ERROR"),
            Self::InvalidRequest => (-32600, "INVALID_REQUEST"),
            Self::MethodNotFound => (-32601, "METHOD_NOT_FOUND"),
            Self::InvalidParams => (-32602, "INVALID_PARAMS"),
            Self::Internal => (-32603, "INTERNAL_ERROR"),
            Self::SessionRefused => (-32000, "SESSION_REFUSED"),
            Self::UnsupportedVersion => (-32001, "UNSUPPORTED_VERSION"),
            Self::ProvenanceRequired => (-32002, "PROVENANCE_REQUIRED"),
            Self::NotNegotiated => (-32003, "CAPABILITY_NOT_NEGOTIATED"),
            Self::SignatureInvalid => (-32004, "SIGNATURE_INVALID"),
            Self::Replay => (-32005, "REPLAY_DETECTED"),
            Self::Stale => (-32006, "TIMESTAMP_OUT_OF_WINDOW"),
            Self::ChainMismatch => (-32007, "CHAIN_MISMATCH"),
        }
    }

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
        Code::UnsupportedVersion
            .because("this Guardian speaks ACS 0.1")
            .with("supported_versions", [super::VERSION])
    }

    pub fn too_large() -> Self {
        Code::InvalidRequest.because("the request is over the limit of 8 MiB")
    }

    /// The response's `error` member.
    pub fn into_json(self) -> Value {
        let (code, name) = self.code.describe();
        let data = [("reason", name.to_lowercase().into()), ("message", self.message.into())];
        let data = Value::from_iter(data.into_iter().chain(self.extra));
        json!({ "code": code, "message": name, "data": data })
    }

    /// A whole response, for a request whose id is not known.
    pub fn into_response(self) -> Vec<u8> {
        super::envelope::refuse(&Value::Null, self, None)
    }
}
