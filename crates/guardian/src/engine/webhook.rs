//! Putting a call to the webhook. The engine never waits for that: it hands the question back
//! undecided, and is given the same step again once that has its answer.
//!
//! Copies of a request that arrive meanwhile are each posted, under one id, and only one is
//! allowed.

use serde_json::{Value, json};
use skillrein_core::{
    audit::Cause,
    gate::{self, Call, Table},
    model::secrets::redact,
};

use super::questions::{command_of, stated_reason};
use crate::{
    step::Request,
    tool_call::{self, ToolCall},
    wire::{clip, verdict::Verdict},
};

/// A question for the webhook, in the format of local sessions.
#[derive(Debug, PartialEq, Eq)]
pub struct WebhookQuestion {
    pub id: String,
    pub body: Value,
}

impl WebhookQuestion {
    /// `open` are the indices of the `calls` that nothing else has approved.
    pub fn new(
        request: &Request,
        call: &ToolCall,
        table: &Table,
        calls: &[Call],
        open: &[usize],
    ) -> Self {
        let header = &request.header;
        let essence = tool_call::essence(&request.method, &request.payload);
        let (session, agent) = (&header.metadata.session_id, &header.metadata.agent_id);
        let id = format!("{session}/{}", header.request_id);
        let shown = |text: &str, most| clip(&redact(text), most);
        let cause = Cause {
            tool: Some(call.tool.to_string()),
            command: command_of(request, call, &essence).map(|text| shown(&text, 16 << 10)),
            reason: stated_reason(request).map(|reason| shown(reason, 2048)),
        };
        let question = gate::Question {
            id: &id.clone().into(),
            table,
            calls,
            effects: &call.effects,
            open,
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

    /// The verdict, once the webhook has answered. Other steps may have come between, and an answer
    /// holds only for the very question that was put.
    pub fn verdict(&self, webhook_answer: &WebhookAnswer) -> Verdict {
        match &webhook_answer.answer {
            _ if webhook_answer.question != *self => {
                Verdict::deny("not_granted", "the session changed while the webhook was asked")
            }
            Ok(why) => Verdict::allow().noting("approved_by_webhook").because(why),
            Err(why) => Verdict::deny("refused_by_webhook", why),
        }
    }
}

#[derive(Debug)]
pub struct WebhookAnswer {
    pub question: WebhookQuestion,
    /// Why it is approved, or why not.
    pub answer: Result<String, String>,
}
