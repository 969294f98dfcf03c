//! The webhook as a Guardian's broker. The engine never waits for the network: it hands the
//! question back undecided, and is given the same step again once that has its ruling.

use serde_json::{Value, json};
use skillrein_core::{
    audit::Cause,
    gate::{self, Call, Table},
    model::secrets::redact,
};

use crate::{
    step::Request,
    tool_call::{self, ToolCall},
    wire::{clip, hooks::text_at, verdict::Verdict},
};

/// A question for the webhook, in the format of local sessions.
#[derive(Debug, PartialEq, Eq)]
pub struct Referral {
    pub id: String,
    pub body: Value,
}

impl Referral {
    /// `open` are the calls of `it` that nothing else has approved.
    pub fn new(request: &Request, it: &ToolCall, table: &Table, open: &[Call]) -> Self {
        let (header, essence) =
            (&request.header, tool_call::essence(&request.method, &request.payload));
        let (session, agent) = (&header.metadata.session_id, &header.metadata.agent_id);
        let id = format!("{session}/{}", header.request_id);
        let shown = |text: &str, most| clip(&redact(text), most);
        let cause = Cause {
            tool: Some(it.tool.to_string()),
            command: (!it.is_native).then(|| shown(&essence.to_string(), 16 << 10)),
            reason: text_at(&request.payload, &["intent", "description"]).map(|it| shown(it, 2048)),
        };
        let question = gate::Question {
            id: &id.clone().into(),
            table,
            calls: open,
            effects: &[],
            open: &Vec::from_iter(0..open.len()),
            diff: None,
            cause: &cause,
        };
        let mut body = question.to_json();
        if let Some(members) = body.as_object_mut() {
            let client = json!({ "keyId": request.client, "agent": agent, "session": session });
            members.insert("client".to_owned(), client);
        }
        Self { id, body }
    }

    /// The verdict, once the webhook has ruled. Other steps may have come between, and a ruling
    /// holds only for the very question that was put.
    pub fn verdict(&self, ruled: &Ruled) -> Verdict {
        match &ruled.answer {
            _ if ruled.referral != *self => {
                Verdict::deny("not_granted", "the session changed while the webhook was asked")
            }
            Ok(why) => Verdict::allow().noting("approved_by_webhook").because(why),
            Err(why) => Verdict::deny("refused_by_webhook", why),
        }
    }
}

#[derive(Debug)]
pub struct Ruled {
    pub referral: Referral,
    /// Why it is approved, or why not.
    pub answer: Result<String, String>,
}
