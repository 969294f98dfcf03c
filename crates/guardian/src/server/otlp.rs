//! Sends spans over OTLP/HTTP in JSON. Nothing waits for the sink.

use std::{
    env,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;
use skillrein_core::base::{Context, Result, text::note};
use skillrein_runtime::tls;
use url::Url;

use super::span::attributes;
use crate::metrics::Metrics;

const QUEUE: usize = 16_384;
const BATCH: usize = 512;
const LINGER: Duration = Duration::from_millis(200);
const TIMEOUT: Duration = Duration::from_secs(5);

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
        let sink = Sink { agent, url, headers, metrics: Arc::clone(&metrics), is_failing: false };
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
            let mut request = self.agent.post(self.url.as_str()).content_type("application/json");
            for (name, value) in &self.headers {
                request = request.header(name.trim(), value.trim());
            }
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
        counter.inc_by(spans.len() as u64);
    }
}
