//! Steps and verdicts as OpenTelemetry spans, over OTLP/HTTP in JSON. Nothing waits for the sink.

use std::{
    env,
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde_json::{Value, json};
use url::Url;

use crate::{
    base::{Context, Result, text::note},
    guardian::{
        engine::Answer,
        metrics::Metrics,
        step::{Request, Step},
        tls,
        wire::{
            Name, clip,
            hooks::{Hook, text_at},
        },
    },
};

const QUEUE: usize = 16_384;
const BATCH: usize = 512;
const LINGER: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(5);

enum Message {
    /// As JSON.
    Span(String),
    /// Dropped once all before it is sent.
    Flush(mpsc::Sender<()>),
}

pub struct Exporter {
    queue: mpsc::SyncSender<Message>,
    metrics: Arc<Metrics>,
}

impl Exporter {
    pub fn start(mut url: Url, metrics: Arc<Metrics>) -> Result<Self> {
        if url.path() == "/" {
            url.set_path("/v1/traces");
        }
        let headers = env::var("OTEL_EXPORTER_OTLP_HEADERS").unwrap_or_default();
        // Percent-encoded, and unlike in a form, a plus is a plus.
        let headers = headers.replace('+', "%2B").replace('&', "%26").replace(',', "&");
        let headers = url::form_urlencoded::parse(headers.as_bytes()).into_owned().collect();
        let roots = env::var_os("OTEL_EXPORTER_OTLP_CERTIFICATE").map(std::path::PathBuf::from);
        let agent = tls::agent(&url, roots.as_deref(), PATIENCE)?;
        let sink = Sink { agent, url, headers, metrics: Arc::clone(&metrics), is_failing: false };
        let (queue, messages) = mpsc::sync_channel(QUEUE);
        let work = move || sink.serve(&messages);
        thread::Builder::new().name("otlp".into()).spawn(work).doing("start the exporter")?;
        Ok(Self { queue, metrics })
    }

    pub fn export(
        &self,
        hook: &Hook,
        request: &Request,
        answer: &Answer,
        is_fault: bool,
        took: Duration,
    ) {
        let span = span(hook, request, answer, is_fault, took).to_string();
        if self.queue.try_send(Message::Span(span)).is_err() {
            self.metrics.spans_dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(PATIENCE / 2);
        }
    }
}

struct Sink {
    agent: ureq::Agent,
    url: Url,
    headers: Vec<(String, String)>,
    metrics: Arc<Metrics>,
    is_failing: bool,
}

impl Sink {
    fn serve(mut self, messages: &mpsc::Receiver<Message>) {
        while let Ok(first) = messages.recv() {
            let (deadline, mut spans, mut next) =
                (Instant::now() + LINGER, Vec::new(), Some(first));
            while let Some(Message::Span(span)) = next {
                spans.push(span);
                let left = deadline.saturating_duration_since(Instant::now());
                next = (spans.len() < BATCH).then(|| messages.recv_timeout(left).ok()).flatten();
            }
            if !spans.is_empty() {
                self.send(&spans);
            }
            if let Some(Message::Flush(done)) = next {
                drop(done);
            }
        }
    }

    fn send(&mut self, spans: &[String]) {
        let resource = attributes([
            ("service.name", "skillrein-guardian".into()),
            ("service.version", env!("CARGO_PKG_VERSION").into()),
        ]);
        let body = format!(
            r#"{{"resourceSpans":[{{"resource":{{"attributes":{resource}}},"scopeSpans":[{{"scope":{{"name":"skillrein"}},"spans":[{}]}}]}}]}}"#,
            spans.join(",")
        );
        let post = || {
            let request = self.agent.post(self.url.as_str()).content_type("application/json");
            let request = self
                .headers
                .iter()
                .fold(request, |it, (name, value)| it.header(name.trim(), value.trim()));
            let mut response = request.send(&body).map_err(|e| e.to_string())?;
            let _ = response.body_mut().read_to_vec();
            let status = response.status();
            if status.is_success() { Ok(()) } else { Err(format!("it answers {status}")) }
        };
        let outcome = post().or_else(|_| {
            thread::sleep(LINGER);
            post()
        });
        if let (Err(cause), false) = (&outcome, self.is_failing) {
            note!("skillrein: dropping spans, because the OTLP sink fails: {cause}");
        }
        self.is_failing = outcome.is_err();
        let counter =
            if self.is_failing { &self.metrics.spans_dropped } else { &self.metrics.spans_sent };
        counter.fetch_add(spans.len() as u64, Relaxed);
    }
}

/// Strings and lists of them. Anything else is left out.
fn attributes<'a>(pairs: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let text = |it: &Value| Some(json!({ "stringValue": clip(it.as_str()?, 512) }));
    let any = |it: Value| match it.as_array() {
        Some(all) => {
            let values = Vec::from_iter(all.iter().take(64).filter_map(text));
            Some(json!({ "arrayValue": { "values": values } }))
        }
        None => text(&it),
    };
    pairs
        .into_iter()
        .filter_map(|(key, it)| Some(json!({ "key": key, "value": any(it)? })))
        .collect()
}

/// Ids, names and verdicts only: no argument, message or body leaves in a span.
fn span(hook: &Hook, request: &Request, answer: &Answer, is_fault: bool, took: Duration) -> Value {
    let (header, end) = (&request.header, Timestamp::now().as_nanosecond());
    let at = |path: &[&str]| Value::from(text_at(&request.payload, path));
    let names = |all: &mut dyn Iterator<Item = &Name>| all.map(|it| &**it).collect::<Value>();
    let mut about = vec![
        ("acs.request_id", (*header.request_id).into()),
        ("acs.session.id", (*header.metadata.session_id).into()),
        ("acs.agent.id", (*header.metadata.agent_id).into()),
        ("acs.key_id", (*request.client).into()),
        ("acs.method", (*request.method).into()),
    ];
    match &request.step {
        Step::Register(it, _) => about.extend([
            ("acs.skill.id", at(&["skill_id"])),
            ("acs.skill.digest.algorithm", at(&["definition", "digest", "algorithm"])),
            ("acs.skill.digest.value", at(&["definition", "digest", "value"])),
            ("acs.skill.declared_capabilities", names(&mut it.declared_capabilities.iter())),
            ("acs.provenance.origin", at(&["registration_provenance", "origin"])),
            ("acs.provenance.source_id", at(&["registration_provenance", "source_id"])),
        ]),
        Step::Load(it) => about.extend([
            ("acs.skill.id", at(&["skill_id"])),
            ("acs.skill.digest.algorithm", at(&["digest", "algorithm"])),
            ("acs.skill.digest.value", at(&["digest", "value"])),
            ("acs.skill.load_trigger", at(&["load_trigger"])),
            ("acs.skill.load_path", names(&mut it.load_path.iter().map(|it| &it.skill_id))),
        ]),
        Step::Unload(_) => {
            about.extend([
                ("acs.skill.id", at(&["skill_id"])),
                ("acs.skill.reason", at(&["reason"])),
            ]);
        }
        Step::Tool(it) => {
            about.extend([
                ("gen_ai.tool.name", (*it.tool).into()),
                ("acs.capability", at(&["capability"])),
            ]);
        }
        Step::ToolResult(_) => about.extend([
            ("gen_ai.tool.name", at(&["tool", "name"])),
            ("acs.exit_status", at(&["exit_status"])),
        ]),
        _ => {}
    }
    let (event, outcome) = match answer {
        Answer::Verdict(verdict, head) => (
            if is_fault { "acs.decision.failure" } else { "acs.decision" },
            attributes([
                ("acs.decision", verdict.decision.as_str().into()),
                ("acs.evaluator", "deterministic".into()),
                ("acs.reason_codes", verdict.codes.clone().into()),
                ("acs.chain_hash", head.map(|it| it.to_string()).into()),
            ]),
        ),
        Answer::Refused(fault) => {
            ("acs.decision.failure", attributes([("error.type", fault.code.describe().1.into())]))
        }
        Answer::Hello(_) => ("acs.decision", json!([])),
    };
    // A replay has its original's request hash, and needs an id of its own.
    let span_id = crate::model::Hash::of(format!("{}{end}", request.request_hash));
    json!({
        "traceId": header.metadata.session_id.replace('-', ""),
        "spanId": format!("{span_id:.16}"),
        "name": hook.span,
        "kind": 2,
        "startTimeUnixNano": (end - i128::try_from(took.as_nanos()).unwrap_or(0)).to_string(),
        "endTimeUnixNano": end.to_string(),
        "attributes": attributes(about),
        "events": [{ "timeUnixNano": end.to_string(), "name": event, "attributes": outcome }],
        "status": { "code": if event == "acs.decision" { 0 } else { 2 } },
    })
}
