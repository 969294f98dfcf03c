//! Oversized, nested, slow and malformed requests, while another client goes on working.

use std::thread;

use serde_json::{Value, json};

use crate::{
    agent::{Http, made_up, message, tool_call},
    fleet::Fleet,
};

on_both_databases!(odd_text_is_only_text);

fn code((status, body): (u16, Vec<u8>)) -> (u16, i64) {
    (status, serde_json::from_slice::<Value>(&body).unwrap()["error"]["code"].as_i64().unwrap())
}

#[test]
fn each_gets_a_standard_error() {
    let fleet = Fleet::sqlite();
    let guardian = fleet.serve(&[]);
    let (agent, connect) = (guardian.agent(), || Http::to(guardian.port).unwrap());
    let post = |body: &[u8]| code(connect().send("POST /acs", body).unwrap());

    let stalled =
        ["POST /acs HTTP/1.1\r\nhost", "POST /acs HTTP/1.1\r\ncontent-length: 9\r\n\r\n{"]
            .repeat(100);
    let mut stalled = Vec::from_iter(stalled.into_iter().map(|start| {
        let mut http = connect();
        http.write(start).unwrap();
        http
    }));
    let mut dripping = connect();
    dripping.write("POST /acs HTTP/1.1\r\ncontent-length: 900\r\n\r\n").unwrap();
    let mut writer = dripping.0.get_ref().try_clone().unwrap();
    thread::spawn(move || {
        while std::io::Write::write_all(&mut writer, b" ").is_ok() {
            thread::sleep(std::time::Duration::from_millis(300));
        }
    });
    let mut idle = connect();
    assert_eq!(idle.send("GET /healthz", b"").unwrap().0, 200);
    agent.say().allowed();

    for unreadable in [&b""[..], b"{", b"\xff\xfe", b"{} {}", br#""\ud800""#] {
        assert_eq!(post(unreadable), (200, -32700));
    }
    let nested = "[".repeat(1 << 20);
    let crowded = format!("[{}0]", r#"{"":0},"#.repeat(1 << 20));
    let long_batch = json!(vec![0; 257]).to_string();
    for invalid in [
        "null",
        "[]",
        "{}",
        r#"{"id":1,"id":2}"#,
        "[9007199254740993]",
        &nested,
        &crowded,
        &long_batch,
    ] {
        assert_eq!(post(invalid.as_bytes()), (200, -32600), "{invalid:.30}");
    }
    for (path, value) in [
        ("/jsonrpc", json!("1.0")),
        ("/id", json!(null)),
        ("/params/request_id", json!("7")),
        ("/params/timestamp", json!("noon")),
        ("/params/payload", json!([])),
        ("/params/metadata/agent_id", json!("a\0b")),
    ] {
        let mut request = agent.unsigned("steps/userMessage", message());
        *request.pointer_mut(path).unwrap() = value;
        agent.post(&agent.sign(request)).refused(-32600);
    }

    assert_eq!(
        code(connect().send("POST /acs", &vec![b' '; (8 << 20) + 1]).unwrap()),
        (413, -32600)
    );
    let mut announced = connect();
    announced.write("POST /acs HTTP/1.1\r\ncontent-length: 99999999999\r\n\r\n").unwrap();
    assert_eq!(code(announced.read().unwrap()), (413, -32600));
    let mut chunked = connect();
    chunked.write("POST /acs HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n").unwrap();
    chunked.write(format!("100000\r\n{}\r\n", " ".repeat(1 << 20)).repeat(9)).unwrap();
    assert_eq!(code(chunked.read().unwrap()), (413, -32600));
    let mut fitting = agent.request("steps/userMessage", message()).to_string().into_bytes();
    fitting.resize(8 << 20, b' ');
    agent
        .verify(serde_json::from_slice(&connect().send("POST /acs", &fitting).unwrap().1).unwrap())
        .allowed();
    assert_eq!(code(connect().send("GET /acs", b"").unwrap()), (405, -32600));
    assert_eq!(code(connect().send("POST /", b"{}").unwrap()), (404, -32600));
    assert_eq!(connect().send("no such line", b"").unwrap().0, 400);

    for http in stalled.iter_mut().chain([&mut dripping]) {
        assert_eq!(code(http.read().unwrap()), (408, -32600));
    }
    assert_eq!(stalled[0].rest(), 0);
    assert_eq!(idle.send("GET /healthz", b"").unwrap().0, 200);
    agent.say().allowed();
}

/// A value that one database refuses would fail a whole batch, with other clients' steps in it.
fn odd_text_is_only_text(fleet: Fleet) {
    let fleet = fleet.with_operator();
    let guardian = fleet.serve(&[]);
    let agent = guardian.agent();
    let long = String::from_iter((0..3000).map(|_| fastrand::alphanumeric()));
    for (n, odd) in (0..).zip([
        "a\0b",
        "'); DROP TABLE steps; --",
        "$1 \\ {\"x\"}",
        "\x1b[2J😀",
        &long,
        &long[..512],
    ]) {
        let composition = json!({ "composed_skills": [odd], "tools": [odd] });
        let provenance = json!({ "provenance_id": odd, "origin": "system", "source_id": odd });
        let described = json!({ "skill": { "name": odd, "version": odd }, "ref": odd, "registration_provenance": provenance });
        let component = json!({ "id": odd, "type": "model", "name": odd });
        for answer in [
            agent.register(odd, &made_up(n), json!({ "composition": composition })),
            agent.register("a", &made_up(n), described),
            agent.load(&[odd], &made_up(n)),
            agent.send("agbom/changed", json!({ "diff": { "added": [component] } })),
            agent.send(
                "steps/sessionStart",
                json!({ "platform_context": { "cwd": format!("/{odd}") } }),
            ),
            agent.send("steps/toolCallRequest", tool_call(odd, odd, json!({ odd: odd }))),
            agent.call("Bash", "", json!({ "command": odd })),
            agent.delete(odd),
        ] {
            assert!(answer.head().is_some() || answer.0["error"]["code"] == -32602, "{}", answer.0);
        }
    }
    for report in
        [&["skills"][..], &["pending"], &["chain", &agent.session], &["agbom", &agent.session]]
    {
        guardian.operate(report).ok().omits("\x1b").omits("\0");
    }
}
