//! The load behind `scripts/bench-guardian`: `guardian PORT PID SECRET DIGEST`.
//!
//! One thread drives all connections and builds requests from templates, so that the figures are
//! the server's. Each client waits for its answer, and checks its verdict and signature.

#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a benchmark fails by panicking")]

use std::time::{Duration, Instant};

use base64::{Engine as _, engine::general_purpose::STANDARD};
use ring::{hkdf, hmac};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::JoinSet,
};

const CLIENTS: usize = 64;
const HELLO: &str = concat!(
    r#"{"acs_versions_supported":["0.1.0"],"methods_implemented":["steps/sessionStart","#,
    r#""steps/skillRegister","steps/skillLoad","steps/toolCallRequest"],"#,
    r#""provenance_producer":"none","transports_supported":["http"]}"#
);
const CALL: &str = concat!(
    r#"{"arguments":{"path":{"value":"out/report.pdf"}},"capability":"filesystem.write","#,
    r#""tool":{"name":"save_file"}}"#
);

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Ping,
    Decision,
}

struct Target {
    port: u16,
    secret: hkdf::Prk,
    digest: String,
}

struct Session {
    id: String,
    key: hmac::Key,
}

struct Client {
    target: &'static Target,
    stream: TcpStream,
    buffer: Vec<u8>,
    session: Session,
    /// Another session, to switch to.
    spare: Session,
    waits: Vec<Duration>,
}

fn uuid() -> String {
    let mut text = format!("{:032x}", fastrand::u128(..));
    [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
    text
}

impl Session {
    fn new(target: &Target) -> Self {
        let id = uuid();
        Self { key: target.secret.expand(&[id.as_bytes()], hmac::HMAC_SHA256).unwrap().into(), id }
    }
}

impl Client {
    async fn connect(target: &'static Target) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", target.port)).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let [session, spare] = [(); 2].map(|()| Session::new(target));
        Self { target, stream, buffer: Vec::with_capacity(4096), session, spare, waits: Vec::new() }
    }

    /// `payload` is canonical, and so is the template.
    async fn send(&mut self, method: &str, payload: &str, expected: &str) {
        let (Session { id: session, key }, id, now) =
            (&self.session, uuid(), jiff::Timestamp::now());
        let mut body = format!(
            r#"{{"id":"{id}","jsonrpc":"2.0","method":"{method}","params":{{"acs_version":"0.1.0","metadata":{{"agent_id":"bench","session_id":"{session}"}},"payload":{payload},"request_id":"{id}","timestamp":"{now}"}}}}"#
        );
        let is_signed = method != "system/ping";
        let signature = |signed: &str| {
            let value = STANDARD.encode(hmac::sign(key, signed.as_bytes()));
            format!(
                r#","signature":{{"algorithm":"HMAC-SHA256","key_id":"default","value":"{value}"}}"#
            )
        };
        if is_signed {
            body.insert_str(body.len() - 2, &signature(&body));
        }
        let request = format!(
            "POST /acs HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.stream.write_all(request.as_bytes()).await.unwrap();

        self.buffer.clear();
        let answer = loop {
            assert!(self.stream.read_buf(&mut self.buffer).await.unwrap() > 0);
            let mut headers = [httparse::EMPTY_HEADER; 8];
            let mut head = httparse::Response::new(&mut headers);
            let httparse::Status::Complete(start) = head.parse(&self.buffer).unwrap() else {
                continue;
            };
            let length = head.headers.iter().find(|it| it.name == "content-length").unwrap().value;
            if self.buffer.len() - start
                == str::from_utf8(length).unwrap().parse::<usize>().unwrap()
            {
                break str::from_utf8(&self.buffer[start..]).unwrap();
            }
        };
        assert!(answer.contains(expected) && answer.contains(&id), "{answer}");
        if is_signed {
            // The server writes the canonical form, with the signature put in last.
            let (signed, rest) = answer.split_at(answer.rfind(r#","signature":"#).unwrap());
            assert!(rest.starts_with(&signature(&format!("{signed}}}}}"))), "{answer}");
        }
    }

    /// A new session in a workspace of its own, with the approved skill loaded: three steps.
    async fn begin(&mut self) {
        self.session = Session::new(self.target);
        let digest =
            format!(r#""digest":{{"algorithm":"sha-256","value":"{}"}}"#, self.target.digest);
        let start =
            format!(r#"{{"platform_context":{{"cwd":"/home/bench/{}"}}}}"#, self.session.id);
        let register =
            format!(r#"{{"declared_capabilities":[],"definition":{{{digest}}},"skill_id":"pdf"}}"#);
        let load = format!(
            r#"{{{digest},"load_path":[{{"skill_id":"pdf"}}],"load_trigger":"user","skill_id":"pdf"}}"#
        );
        self.send("handshake/hello", HELLO, "negotiated_version").await;
        for (method, payload) in
            [("sessionStart", start), ("skillRegister", register), ("skillLoad", load)]
        {
            self.send(&format!("steps/{method}"), &payload, r#""decision":"allow""#).await;
        }
    }

    async fn work(&mut self, work: Work) {
        let sent = Instant::now();
        match work {
            Work::Ping => self.send("system/ping", "{}", r#""status":"ok""#).await,
            Work::Decision => self.send("steps/toolCallRequest", CALL, r#"["granted"]"#).await,
        }
        self.waits.push(sent.elapsed());
    }
}

#[derive(Clone, Copy)]
enum Task {
    /// So many new sessions, each with so many decisions.
    Sessions(usize, usize),
    Steps(usize),
    During(Work, Duration),
}

/// All clients at once. Gives the time that it took, and each request's wait.
async fn run(clients: &mut Vec<Client>, task: Task) -> (Duration, Vec<Duration>) {
    let started = Instant::now();
    let tasks = JoinSet::from_iter(clients.drain(..).map(|mut it| async move {
        let (sessions, steps) = match task {
            Task::Sessions(sessions, steps) => (sessions, steps),
            Task::Steps(steps) => (0, steps),
            Task::During(work, time) => {
                while started.elapsed() < time {
                    it.work(work).await;
                }
                return it;
            }
        };
        for _ in 0..sessions.max(1) {
            if sessions > 0 {
                it.begin().await;
            }
            for _ in 0..steps {
                it.work(Work::Decision).await;
            }
        }
        it
    }));
    *clients = tasks.join_all().await;
    let took = started.elapsed();
    (took, clients.iter_mut().flat_map(|it| it.waits.drain(..)).collect())
}

/// Pings and decisions in turn, so that a passing disturbance meets both. Gives their rates.
async fn compare(clients: &mut Vec<Client>, rounds: u32) -> [f64; 2] {
    let mut totals = [Work::Ping, Work::Decision].map(|work| (work, Duration::ZERO, Vec::new()));
    for _ in 0..rounds {
        for (work, time, waits) in &mut totals {
            let (took, more) = run(clients, Task::During(*work, Duration::from_secs(1))).await;
            *time += took;
            waits.extend(more);
        }
    }
    totals.map(|(work, time, mut waits)| {
        waits.sort();
        let [p50, p99] = [50, 99].map(|it| waits[waits.len() * it / 100].as_secs_f64() * 1e3);
        let name = if work == Work::Ping { "pings" } else { "decisions" };
        let (rate, clients) = (waits.len() as f64 / time.as_secs_f64(), clients.len());
        println!("{name:9} at {clients:2}: {rate:6.0}/s, median {p50:.2} ms, p99 {p99:.2} ms");
        rate
    })
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [port, pid, secret, digest, ..] = arguments.as_slice() else {
        return println!("run scripts/bench-guardian");
    };
    let secret = hkdf::Salt::new(hkdf::HKDF_SHA256, &[]).extract(secret.as_bytes());
    let target =
        Box::leak(Box::new(Target { port: port.parse().unwrap(), secret, digest: digest.clone() }));
    let mut clients = Vec::new();
    for _ in 0..CLIENTS {
        clients.push(Client::connect(target).await);
    }

    // The old sessions pass step 1,990 once, and then take turns with ever new ones at step 10.
    run(&mut clients, Task::Sessions(1, 1987)).await;
    let mut times = [Duration::ZERO; 2];
    for _ in 0..25 {
        for (is_new, time) in [false, true].into_iter().zip(&mut times) {
            if is_new {
                run(&mut clients, Task::Sessions(1, 7)).await;
            }
            *time += run(&mut clients, Task::Steps(20)).await.0;
            clients.iter_mut().for_each(|it| std::mem::swap(&mut it.session, &mut it.spare));
        }
    }
    let [late, early] = times.map(|time| (25 * 20 * CLIENTS) as f64 / time.as_secs_f64());
    println!("steps 11 to 30: {early:.0}/s; from step 1,991: {late:.0}/s");
    println!("  ratio {:.2} (target: within 10% of 1)", late / early);

    let [pings, decisions] = compare(&mut clients, 5).await;
    println!(
        "  ratio {:.2} (targets: at least 0.40 and 5,000/s, p99 under 25 ms)",
        decisions / pings
    );
    compare(&mut vec![clients.pop().unwrap()], 1).await;

    let each = 10_000_usize.div_ceil(clients.len());
    let (took, _) = run(&mut clients, Task::Sessions(each, 5)).await;
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|it| it.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    let megabytes = peak.unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6;
    println!("{} more open sessions, in {took:.1?}", each * clients.len());
    println!("  peak memory {megabytes:.0} MB (target: under 200)");
}
