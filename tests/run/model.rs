//! A scripted model, on loopback, in each harness's own protocol.

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use crate::harness::Harness;

/// One turn of the script.
pub enum Turn {
    Tool(String, Value),
    /// Something that happens outside the session, between two calls.
    Meanwhile(Box<dyn FnOnce() + Send>),
}

pub fn tool(name: &str, input: Value) -> Turn {
    Turn::Tool(name.to_owned(), input)
}

pub fn meanwhile(action: impl FnOnce() + Send + 'static) -> Turn {
    Turn::Meanwhile(Box::new(action))
}

#[derive(Default)]
struct State {
    script: VecDeque<Turn>,
    calls: usize,
    requests: Vec<String>,
    /// What came back from each call.
    results: Vec<String>,
}

#[derive(Clone)]
pub struct Model {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Model {
    pub fn serve(harness: Harness, script: Vec<Turn>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { script: script.into(), ..State::default() }));
        let model = Self { url: format!("http://{}", listener.local_addr().unwrap()), state };
        let served = model.clone();
        thread::spawn(move || {
            listener
                .incoming()
                .for_each(|it| served.answer(harness, it.unwrap()).unwrap_or_default())
        });
        model
    }

    /// Whether this text was in anything that the harness sent.
    pub fn heard(&self, text: &str) -> bool {
        self.state.lock().unwrap().requests.iter().any(|it| it.contains(text))
    }

    pub fn results(&self) -> Vec<String> {
        self.state.lock().unwrap().results.clone()
    }

    #[track_caller]
    pub fn got(&self, call: usize, text: &str) -> &Self {
        let results = self.results();
        assert!(
            results.get(call).is_some_and(|it| it.contains(text)),
            "call {call} did not give `{text}`: {results:#?}"
        );
        self
    }

    fn answer(&self, harness: Harness, mut stream: TcpStream) -> Option<()> {
        let (mut reader, mut length) = (BufReader::new(&stream), 0);
        for line in reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()) {
            length = line
                .to_lowercase()
                .strip_prefix("content-length: ")
                .map_or(length, |it| it.parse().unwrap());
        }
        let mut body = vec![0; length];
        reader.read_exact(&mut body).ok()?;
        let request: Value = serde_json::from_slice(&body).unwrap_or_default();
        let (id, call) = self.next(harness, &request);
        let event = |it: &Value| {
            format!(
                "{}data: {it}\n\n",
                it["type"].as_str().map(|it| format!("event: {it}\n")).unwrap_or_default()
            )
        };
        let mut body = String::from_iter(events(harness, &id, call).iter().map(event));
        body += if harness == Harness::OpenCode { "data: [DONE]\n\n" } else { "" };
        let head = format!(
            "Content-Type: text/event-stream\r\nConnection: close\r\nContent-Length: {}",
            body.len()
        );
        write!(stream, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").ok()
    }

    /// Requests that offer no shell, as for a title, do not advance the script.
    fn next(&self, harness: Harness, request: &Value) -> (String, Option<(String, Value)>) {
        let mut state = self.state.lock().unwrap();
        state.requests.push(request.to_string());
        let id = format!("call_{}", state.requests.len());
        let shell = ["Bash", "exec_command", "run_shell_command", "bash"][harness as usize];
        if !request["tools"].to_string().contains(&format!(r#""name":"{shell}""#)) {
            return (id, None);
        }
        if state.results.len() < state.calls {
            let history = ["messages", "input", "contents"]
                .iter()
                .find_map(|key| request[key].as_array())
                .unwrap();
            let is_result = |it: &String| {
                ["tool_result", "_call_output", "functionResponse", "tool_call_id"]
                    .iter()
                    .any(|mark| it.contains(mark))
            };
            state
                .results
                .push(history.iter().map(Value::to_string).rfind(is_result).unwrap_or_default());
        }
        loop {
            match state.script.pop_front() {
                // The harness would retry a dead server for minutes.
                Some(Turn::Meanwhile(action)) => {
                    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|_| std::process::exit(1))
                }
                Some(Turn::Tool(name, input)) => {
                    return ((state.calls += 1, id).1, Some((name, input)));
                }
                None => return (id, None),
            }
        }
    }
}

fn events(harness: Harness, id: &str, call: Option<(String, Value)>) -> Vec<Value> {
    const TEXT: &str = "All done.";
    match (harness, call) {
        (Harness::Claude, call) => {
            let (block, delta, stop) = match call {
                Some((name, input)) => (
                    json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
                    json!({"type": "input_json_delta", "partial_json": input.to_string()}),
                    "tool_use",
                ),
                None => (
                    json!({"type": "text", "text": ""}),
                    json!({"type": "text_delta", "text": TEXT}),
                    "end_turn",
                ),
            };
            let usage = json!({"input_tokens": 1, "output_tokens": 1});
            vec![
                json!({"type": "message_start", "message": {"id": format!("m{id}"), "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}}),
                json!({"type": "content_block_start", "index": 0, "content_block": block}),
                json!({"type": "content_block_delta", "index": 0, "delta": delta}),
                json!({"type": "content_block_stop", "index": 0}),
                json!({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}),
                json!({"type": "message_stop"}),
            ]
        }
        (Harness::Codex, call) => {
            let item = match call {
                Some((name, Value::String(input))) => {
                    json!({"type": "custom_tool_call", "call_id": id, "name": name, "input": input})
                }
                Some((name, input)) => {
                    let (namespace, name) = name
                        .split_once('.')
                        .map_or((None, &*name), |(space, name)| (Some(space), name));
                    json!({"type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": input.to_string()})
                }
                None => {
                    json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": TEXT}]})
                }
            };
            vec![
                json!({"type": "response.created", "response": {"id": id}}),
                json!({"type": "response.output_item.done", "item": item}),
                json!({"type": "response.completed", "response": {"id": id}}),
            ]
        }
        (Harness::Gemini, call) => {
            let part = call.map_or(
                json!({"text": TEXT}),
                |(name, args)| json!({"functionCall": {"name": name, "args": args}}),
            );
            vec![
                json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}),
            ]
        }
        (Harness::OpenCode, call) => {
            let (delta, stop) = call.map_or((json!({"content": TEXT}), "stop"), |(name, input)| {
                let function = json!({"name": name, "arguments": input.to_string()});
                (json!({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}), "tool_calls")
            });
            vec![
                json!({"choices": [{"index": 0, "delta": delta}]}),
                json!({"choices": [{"index": 0, "delta": {}, "finish_reason": stop}]}),
            ]
        }
    }
}
