//! A scripted HTTP server on loopback.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;

pub const WEBHOOK_SECRET: &[u8] = b"only this test knows this secret";

#[derive(Clone, Debug)]
pub struct Request {
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    /// A webhook's signature over `body`, under this request's id and time.
    pub fn sign(&self, secret: &[u8], body: &str) -> String {
        let (id, time) = (&self.headers["webhook-id"], &self.headers["webhook-timestamp"]);
        let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
        let tag = hmac::sign(&key, format!("{id}.{time}.{body}").as_bytes());
        format!("v1,{}", BASE64_STANDARD.encode(tag))
    }

    pub fn signed_answer(&self, secret: &[u8], body: String) -> (u16, String, String) {
        (200, format!("webhook-signature: {}\r\n", self.sign(secret, &body)), body)
    }
}

pub struct Server {
    pub port: u16,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` gets each request and its number, and gives a status, header lines and a body. With
    /// the status 0, the server says nothing until the client gives up.
    pub fn start(
        answer: impl Fn(&Request, usize) -> (u16, String, String) + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), seen: Arc::default() };
        let seen = Arc::clone(&server.seen);
        thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate() {
                let mut reader = BufReader::new(&client);
                let mut lines =
                    reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
                let line = lines.next().unwrap_or_default();
                let header =
                    |it: String| it.split_once(": ").map(|(k, v)| (k.to_lowercase(), v.to_owned()));
                let headers: HashMap<_, _> = lines.filter_map(header).collect();
                let mut body =
                    vec![0; headers.get("content-length").map_or(0, |it| it.parse().unwrap())];
                reader.read_exact(&mut body).unwrap();
                let request = Request { line, headers, body: String::from_utf8(body).unwrap() };
                seen.lock().unwrap().push(request.clone());
                let _ = match answer(&request, number) {
                    (0, ..) => reader.read(&mut [0]).map(drop),
                    (status, headers, body) => {
                        let head =
                            format!("{headers}Content-Length: {}\r\nConnection: close", body.len());
                        (&client).write_all(
                            format!("HTTP/1.1 {status} X\r\n{head}\r\n\r\n{body}").as_bytes(),
                        )
                    }
                };
            }
        });
        server
    }

    pub fn plain() -> Self {
        Self::start(|_, _| (200, String::new(), "served\n".into()))
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn grant(&self) -> String {
        format!("net.egress(127.0.0.1:{})", self.port)
    }

    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }
}
