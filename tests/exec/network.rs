//! Every server here is the test's own, on loopback.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use crate::{eventually, support::World};

pub struct Server {
    pub port: u16,
    hits: Arc<AtomicUsize>,
}

impl Server {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { port: listener.local_addr().unwrap().port(), hits: Arc::default() };
        let hits = Arc::clone(&server.hits);
        std::thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                hits.fetch_add(1, Ordering::SeqCst);
                BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
                let _ = client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 7\r\n\r\nserved\n");
            }
        });
        server
    }

    pub fn hits(&self) -> usize {
        self.hits.load(Ordering::SeqCst)
    }

    /// Through the proxy in the clear, through it in a tunnel, and straight.
    fn clients(&self, host: &str) -> [String; 3] {
        ["", "--proxytunnel", "--noproxy '*'"]
            .map(|how| format!("curl -sSf {how} http://{host}:{}/", self.port))
    }
}

#[test]
fn an_ungranted_loopback_server_is_never_contacted() {
    let (w, server) = (World::new(), Server::start());
    let [plain, tunnel, direct] = server.clients("127.0.0.1");
    let grant = format!("net.egress(127.0.0.1:{})", server.port);
    w.unverified(&plain).exits(77).says(&grant);
    w.unverified(&format!("{tunnel} || :")).exits(77).says("No connection was made");
    assert_eq!(w.of_type("irreversible.request")[0]["op"], "net.egress");
    w.unverified(&direct).fails().says(&grant);
    w.granted(&["net.egress(*)"], &plain).exits(77);
    w.granted(&["net.egress(127.0.0.1)"], &server.clients("127.0.0.2")[0]).exits(77);
    assert_eq!(server.hits(), 0);
}

#[test]
fn a_closed_port_refuses_the_connection_as_it_does_outside() {
    let (w, server) = (World::new(), Server::start());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    w.unverified(&format!("curl -s localhost:{port}")).exits(7);
    let fetch = format!("import urllib.request as r; r.urlopen('http://127.0.0.1:{port}')");
    w.unverified(&format!("python3 -c \"{fetch}\"")).says("Connection refused");
    // The host's port is still asked for, also where a variable holds it.
    for hosts in [server.port.to_string(), "$PORT".to_owned()] {
        let script = format!("PORT={}; curl -s localhost:{port} 127.0.0.1:{hosts}", server.port);
        w.unverified(&script).exits(77).says(&format!("net.egress(127.0.0.1:{})", server.port));
    }
    assert_eq!(server.hits(), 0);
}

#[test]
fn a_granted_port_is_reached_with_or_without_the_proxy() {
    let (w, server, other) = (World::new(), Server::start(), Server::start());
    let grant = format!("net.egress(127.0.0.1:{})", server.port);
    for client in server.clients("127.0.0.1").iter().chain(&server.clients("localhost")) {
        w.granted(&[&grant], client).ok().says("served");
        assert_eq!(w.of_type("irreversible.executed").len(), 1);
    }
    w.granted(&[&grant], &other.clients("127.0.0.1")[0]).exits(77);
    assert_eq!((server.hits(), other.hits()), (6, 0));
    w.audit_passes();
}

#[test]
fn a_name_for_a_private_address_needs_the_address_granted_too() {
    let (w, server) = (World::new(), Server::start());
    let client = &server.clients("localhost")[0];
    w.granted(&["net.egress(localhost)"], client).exits(77).says("net.egress(127.0.0.1:");
    assert_eq!(server.hits(), 0);
    w.granted(&["net.egress(localhost)", "net.egress(127.0.0.1)"], client).ok().says("served");
}

#[test]
fn enclaved_needs_the_policy_to_agree() {
    let (w, server) = (World::new(), Server::start());
    let skill = w.skill("s", &[]);
    w.approve(&skill, &["spawn.proc(sh)", "net.egress(127.0.0.1)"]);
    let run = || {
        w.exec(
            &["--profile", "enclaved", "--broker", "deny-all", "--skill", &skill],
            &server.clients("127.0.0.1")[0],
        )
    };
    run().exits(77);
    w.policy(&[("allow", "net.egress(127.0.0.1)")]);
    run().ok();
}

#[test]
fn a_server_inside_is_reached_from_inside_and_by_the_person() {
    let w = World::new();
    w.write("page", "from inside");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let script = format!(
        "python3 -m http.server -b 127.0.0.1 {port} > /dev/null & until curl -sf localhost:{port}/page > got; do sleep 0.05; done"
    );
    let held = w.hold(&["--broker", "deny-all"], &script);
    let mut client =
        eventually("the port on the host", || TcpStream::connect(("127.0.0.1", port)).ok());
    let mut answer = String::new();
    client.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    client.read_to_string(&mut answer).unwrap();
    assert!(answer.ends_with("from inside"), "{answer}");
    held.release().ok();
    assert_eq!(w.read("got"), "from inside");
    assert_eq!(w.of_type("sandbox.port")[0]["port"], port);
}

#[test]
fn a_skills_server_gets_another_port_unless_its_own_is_granted() {
    let w = World::new();
    w.write("page", "from inside");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let skill = w.skill("s", &[]);
    let script = format!("python3 -m http.server -b 127.0.0.1 {port} > /dev/null 2>&1 &");
    for (cap, keeps_port) in
        [("tool.invoke(*)".into(), false), (format!("tool.invoke(listen:{port})"), true)]
    {
        w.approve(&skill, &[&cap]);
        let mut held = w.hold(&["--skill", &skill], &script);
        let mut on_host = port;
        if !keeps_port {
            let told =
                BufReader::new(held.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
            on_host = told
                .split("127.0.0.1:")
                .nth(1)
                .unwrap()
                .split('/')
                .next()
                .unwrap()
                .parse()
                .unwrap();
            assert!(on_host != port && TcpStream::connect(("127.0.0.1", port)).is_err(), "{told}");
        }
        let page = || {
            crate::Run::of(w.program("curl").args(["-s", &format!("127.0.0.1:{on_host}/page")]))
                .stdout
        };
        eventually("the page", || (page() == "from inside").then_some(()));
        held.release().ok();
    }
}
