//! Sends spans over OTLP/HTTP in JSON. Nothing waits for the sink.

use std::{
    env,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use skillrein_core::base::{Context, Result, text::note};
use skillrein_runtime::{retry, tls};
use ureq::{Body, http::Response};
use url::Url;

use super::span::attributes;
use crate::metrics::Metrics;

const QUEUE: usize = 16_384;
const BATCH: usize = 512;
const LINGER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(5);
const RETRIES: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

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
        let agent = tls::agent(&url, roots.as_deref(), TIMEOUT)?;
        let sink = Sink {
            agent,
            url,
            headers,
            metrics: Arc::clone(&metrics),
            is_failing: false,
            not_before: Instant::now(),
        };
        let (queue, messages) = mpsc::sync_channel(QUEUE);
        let work = move || sink.serve(&messages);
        thread::Builder::new().name("otlp".into()).spawn(work).doing("start the exporter")?;
        Ok(Self { queue, metrics })
    }

    pub fn export(&self, span: &Value) {
        if self.queue.try_send(Message::Span(span.to_string())).is_err() {
            self.metrics.spans_dropped.inc();
        }
    }

    pub fn flush(&self) {
        let (done, wait) = mpsc::channel();
        if self.queue.try_send(Message::Flush(done)).is_ok() {
            let _ = wait.recv_timeout(TIMEOUT / 2);
        }
    }
}

struct Sink {
    agent: ureq::Agent,
    url: Url,
    headers: Vec<(String, String)>,
    metrics: Arc<Metrics>,
    is_failing: bool,
    /// A wait holds for the next batch too.
    not_before: Instant,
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
        let mut outcome = self.post(&body, 0);
        for retries in 1..=RETRIES {
            if outcome.as_ref().is_err_and(|failure| failure.is_transient) {
                outcome = self.post(&body, retries);
            }
        }
        let all = spans.len() as u64;
        let (dropped, cause) = match outcome {
            Ok(()) => (0, String::new()),
            Err(Failure { rejected, cause, .. }) => (rejected.unwrap_or(all).min(all), cause),
        };
        if dropped > 0 && !self.is_failing {
            note!("skillrein: dropping spans, because the OTLP sink fails: {cause:.400}");
        }
        self.is_failing = dropped > 0;
        self.metrics.spans_dropped.inc_by(dropped);
        self.metrics.spans_sent.inc_by(all - dropped);
    }

    fn post(&mut self, body: &str, retries: u32) -> Result<(), Failure> {
        thread::sleep(self.not_before.saturating_duration_since(Instant::now()));
        let mut request = self.agent.post(self.url.as_str()).content_type("application/json");
        for (name, value) in &self.headers {
            request = request.header(name.trim(), value.trim());
        }
        let (cause, asked) = match request.send(body) {
            Ok(response) if matches!(response.status().as_u16(), 429 | 502..=504) => {
                (format!("it answers {}", response.status()), retry::asked(response.headers()))
            }
            Ok(response) => return judge(response),
            Err(error) => (error.to_string(), None),
        };
        let wait = asked.unwrap_or_else(|| retry::backoff(LINGER, retries));
        self.not_before = Instant::now() + wait.min(LONGEST_WAIT);
        Err(Failure { cause, is_transient: true, rejected: None })
    }
}

struct Failure {
    cause: String,
    is_transient: bool,
    /// How many spans, if not all.
    rejected: Option<u64>,
}

/// For an answer after which OTLP forbids another try.
fn judge(mut response: Response<Body>) -> Result<(), Failure> {
    let bytes = response.body_mut().read_to_vec().unwrap_or_default();
    let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    let said = |pointer| answer.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    if !response.status().is_success() {
        let cause = format!("it answers {} {}", response.status(), said("/message"));
        return Err(Failure { cause, is_transient: false, rejected: None });
    }
    // A 64-bit number may come as a string.
    let count = answer.pointer("/partialSuccess/rejectedSpans");
    let rejected = count.and_then(|count| count.as_u64().or_else(|| count.as_str()?.parse().ok()));
    let cause = format!("it rejects some: {}", said("/partialSuccess/errorMessage"));
    rejected.map_or(Ok(()), |_| Err(Failure { cause, is_transient: false, rejected }))
}
