//! Counters for Prometheus. No label holds anything that a client chose.

use std::time::Duration;

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

use super::wire::{
    fault::Code,
    hooks::{HOOKS, Hook},
    verdict::Decision,
};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BUCKETS_SECONDS: [f64; 9] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5];

pub struct Metrics {
    registry: Registry,
    decisions: Family<[(&'static str, &'static str); 2], Counter>,
    errors: Family<[(&'static str, i32); 1], Counter>,
    latency: Histogram,
    commits: Counter,
    store_failures: Counter,
    sessions_cached: Gauge,
    pub spans_sent: Counter,
    pub spans_dropped: Counter,
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

impl Metrics {
    pub fn new() -> Self {
        let mut registry = Registry::with_prefix("skillrein_guardian");
        let latency = Histogram::new(BUCKETS_SECONDS);
        registry.register(
            "decision_seconds",
            "From a step's arrival to its verdict",
            latency.clone(),
        );
        let metrics = Self {
            decisions: add(&mut registry, "decisions", "Steps answered with a verdict"),
            errors: add(&mut registry, "errors", "Requests answered with an error"),
            commits: add(&mut registry, "commits", "Batches of steps made durable"),
            store_failures: add(&mut registry, "store_failures", "Batches denied for a fault"),
            sessions_cached: add(&mut registry, "sessions_cached", "Sessions held in memory"),
            spans_sent: add(&mut registry, "spans_sent", "Spans that the OTLP sink took"),
            spans_dropped: add(&mut registry, "spans_dropped", "Spans that it did not"),
            latency,
            registry,
        };
        // Every series starts at zero, or a rate would miss its first event.
        for hook in &HOOKS {
            for decision in [Decision::Allow, Decision::Ask, Decision::Deny] {
                metrics.count_decisions(hook, decision, 0);
            }
        }
        Code::ALL.into_iter().for_each(|code| metrics.count_errors(code, 0));
        metrics
    }

    pub fn decided(&self, hook: &Hook, decision: Decision, took: Duration) {
        self.count_decisions(hook, decision, 1);
        self.latency.observe(took.as_secs_f64());
    }

    pub fn refused(&self, code: Code) {
        self.count_errors(code, 1);
    }

    pub fn committed(&self, sessions: usize) {
        self.commits.inc();
        self.sessions_cached.set(sessions as i64);
    }

    pub fn failed(&self) {
        self.store_failures.inc();
    }

    fn count_decisions(&self, hook: &Hook, decision: Decision, count: u64) {
        let labels = [("method", hook.method), ("decision", decision.as_str())];
        self.decisions.get_or_create(&labels).inc_by(count);
    }

    fn count_errors(&self, code: Code, count: u64) {
        self.errors.get_or_create(&[("code", code.number)]).inc_by(count);
    }

    pub fn render(&self) -> String {
        let mut out = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode(&mut out, &self.registry);
        out
    }
}
