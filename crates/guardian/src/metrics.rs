//! Counters, in Prometheus's text format. No label holds anything that a client chose.

use std::{
    fmt::Write as _,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use super::wire::{
    fault::Code,
    hooks::{HOOKS, Hook},
    verdict::Decision,
};

const DECISIONS: [Decision; 3] = [Decision::Allow, Decision::Ask, Decision::Deny];
const BUCKETS_MICROSECONDS: [u64; 10] =
    [500, 1_000, 2_500, 5_000, 10_000, 25_000, 100_000, 500_000, 2_500_000, u64::MAX];

#[derive(Default)]
pub struct Metrics {
    decisions: [[AtomicU64; DECISIONS.len()]; HOOKS.len()],
    errors: [AtomicU64; Code::ALL.len()],
    buckets: [AtomicU64; BUCKETS_MICROSECONDS.len()],
    microseconds: AtomicU64,
    commits: AtomicU64,
    failures: AtomicU64,
    sessions: AtomicU64,
    pub spans_sent: AtomicU64,
    pub spans_dropped: AtomicU64,
}

fn count(counter: Option<&AtomicU64>) {
    counter.inspect(|it| _ = it.fetch_add(1, Relaxed));
}

impl Metrics {
    pub fn decided(&self, hook: &Hook, decision: Decision, took: Duration) {
        let row = HOOKS.iter().zip(&self.decisions).find(|(it, _)| it.method == hook.method);
        count(row.and_then(|(_, row)| row.get(decision as usize)));
        let took = u64::try_from(took.as_micros()).unwrap_or(u64::MAX);
        count(self.buckets.get(BUCKETS_MICROSECONDS.partition_point(|most| *most < took)));
        self.microseconds.fetch_add(took, Relaxed);
    }

    pub fn refused(&self, code: Code) {
        count(self.errors.get(code as usize));
    }

    pub fn committed(&self, sessions: usize) {
        count(Some(&self.commits));
        self.sessions.store(sessions as u64, Relaxed);
    }

    pub fn failed(&self) {
        count(Some(&self.failures));
    }

    pub fn render(&self) -> String {
        let mut out = String::new();
        let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
            let name = format!("skillrein_guardian_{name}");
            let _ = writeln!(out, "# HELP {name} {help}\n# TYPE {name} {kind}");
            samples.iter().for_each(|(rest, value)| _ = writeln!(out, "{name}{rest} {value}"));
        };
        let read = |it: &AtomicU64| it.load(Relaxed) as f64;

        let decisions = HOOKS.iter().zip(&self.decisions).flat_map(|(hook, row)| {
            DECISIONS.iter().zip(row).map(|(decision, n)| {
                let (method, decision) = (hook.method, decision.as_str());
                (format!("{{method=\"{method}\",decision=\"{decision}\"}}"), read(n))
            })
        });
        family("decisions_total", "counter", "Steps answered with a verdict.", decisions.collect());
        let errors = Code::ALL.iter().zip(&self.errors);
        let errors =
            errors.map(|(code, n)| (format!("{{code=\"{}\"}}", code.describe().0), read(n)));
        family("errors_total", "counter", "Requests answered with an error.", errors.collect());

        let (mut total, mut samples) = (0.0, Vec::new());
        for (most, n) in BUCKETS_MICROSECONDS.into_iter().zip(&self.buckets) {
            total += read(n);
            let most =
                if most == u64::MAX { "+Inf".into() } else { (most as f64 / 1e6).to_string() };
            samples.push((format!("_bucket{{le=\"{most}\"}}"), total));
        }
        samples.extend([("_sum".into(), read(&self.microseconds) / 1e6), ("_count".into(), total)]);
        family("decision_seconds", "histogram", "From a step's arrival to its verdict.", samples);

        for (name, kind, help, value) in [
            ("commits_total", "counter", "Batches of steps made durable.", &self.commits),
            ("store_failures_total", "counter", "Batches denied for a fault.", &self.failures),
            ("sessions_cached", "gauge", "Sessions held in memory.", &self.sessions),
            ("spans_sent_total", "counter", "Spans that the OTLP sink took.", &self.spans_sent),
            ("spans_dropped_total", "counter", "Spans that it did not.", &self.spans_dropped),
        ] {
            family(name, kind, help, vec![(String::new(), read(value))]);
        }
        out
    }
}
