//! Standard input and output, and TLS to clients and to PostgreSQL.

use std::{
    fs,
    io::{BufReader, Write},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::{
    agent::{Agent, hello, message, read_message},
    cluster::{Cluster, sql},
    fleet::Fleet,
    support::Run,
};

on_both_databases!(stdio_speaks_in_frames);

fn stdio_speaks_in_frames(fleet: Fleet) {
    let mut command = fleet.command(&[
        "serve",
        "--stdio",
        "--key-id",
        "k1",
        "--secret-file",
        &fleet.secret_file(),
    ]);
    command
        .args(["--database", &fleet.database])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().unwrap();
    let (mut input, mut output) =
        (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
    let mut exchange = |frame: String| {
        input.write_all(frame.as_bytes()).unwrap();
        serde_json::from_slice::<Value>(&read_message(&mut output).unwrap().1).unwrap()
    };
    let framed = |body: String| {
        format!("Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}", body.len())
    };
    let agent = Agent { key_id: "k1".into(), ..Agent::new(0) };

    let greeting = exchange(framed(agent.request("handshake/hello", hello()).to_string()));
    assert_eq!(agent.verify(greeting).0["result"]["selected_transport"], "stdio");
    assert_eq!(exchange(framed("{é".into()))["error"]["code"], -32700);
    assert_eq!(exchange(framed(" ".repeat((8 << 20) + 1)))["error"]["code"], -32600);
    let step = agent.request("steps/userMessage", message());
    agent.verify(exchange(framed(step.to_string()))).allowed();
    agent.verify(exchange(framed(json!([step]).to_string()))[0].take()).refused(-32005);
    assert_eq!(exchange(format!("{step}\n"))["error"]["code"], -32700);
    assert_eq!(child.wait().unwrap().code(), Some(2));
}

/// `ca.pem`, `server.pem` and `server.key` for 127.0.0.1, and `other.pem`, an unrelated authority.
fn make_certificates(fleet: &Fleet) {
    fleet.sh("new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
        $new -subj /CN=ca -keyout ca.key -out ca.pem
        $new -subj /CN=other -keyout other.key -out other.pem
        $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false");
}

#[test]
fn both_https_and_postgresql_check_certificates() {
    let mut fleet = Fleet::sqlite();
    make_certificates(&fleet);
    let [certificate, key] =
        ["server.pem", "server.key"].map(|it| fs::read(fleet.ws.join(it)).unwrap());
    let only_tls = b"hostssl all all 127.0.0.1/32 trust\n";
    let cluster = Cluster::new(
        &[("server.crt", &certificate), ("server.key", &key), ("pg_hba.conf", only_tls)],
        "ssl = on",
    );
    let with = |query: &str| format!("{}?{query}", cluster.url("postgres"));
    let secret = fleet.secret_file();
    fleet.run(&["serve", "--stdio"]).exits(2).says("skillrein fleet key");
    let serve = |flags: &[&str]| fleet.run(&[&["serve", "--secret-file", &secret], flags].concat());
    serve(&["--stdio", "--database", &with("sslmode=disable")]).exits(1).says("no encryption");
    serve(&["--stdio", "--database", &with("sslmode=require&sslrootcert=other.pem")])
        .exits(1)
        .says("certificate");
    serve(&["--listen", "0", "--tls-cert", "server.pem", "--tls-key", "ca.key"])
        .exits(2)
        .says("cannot use server.pem");

    fleet.database = with("sslmode=verify-full&sslrootcert=ca.pem");
    let guardian = fleet.serve(&["--tls-cert", "server.pem", "--tls-key", "server.key"]);
    assert!(guardian.url.starts_with("https://"));
    let exec = |authority| {
        fleet.run(&[
            "exec",
            "--guardian",
            &guardian.url,
            "--guardian-ca",
            authority,
            "--",
            "touch",
            "made",
        ])
    };
    exec("other.pem").exits(125).says("--guardian-ca");
    assert!(!fleet.exists("made"));
    exec("ca.pem").ok();
    guardian.operate(&["sessions", "--all", "--guardian-ca", "ca.pem"]).ok().says("(ended)");
    guardian.operate(&["sessions"]).exits(1).says("certificate");
}

#[test]
fn postgresql_is_reached_over_tls_as_libpq_reaches_it() {
    let fleet = Fleet::sqlite();
    make_certificates(&fleet);
    fleet.sh(r"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=holder \
            -keyout own.key -out own.pem -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:false
        openssl req -new -key own.key -subj /CN=holder | openssl x509 -req -CA ca.pem -CAkey ca.key -out v+1.pem
        install -m644 own.key open.key; mkdir -p filled/.postgresql; cp ca.pem filled/.postgresql/root.crt
        cp own.pem filled/.postgresql/postgresql.crt; cp own.key filled/.postgresql/postgresql.key
        printf '[ca]\ndefault_ca=c\n[c]\ndatabase=db\ncrlnumber=n\ndefault_md=sha256\n' > ca.cnf; : > db; echo 01 > n
        ca='openssl ca -config ca.cnf -cert ca.pem -keyfile ca.key -crldays 1'
        $ca -gencrl -crl_lastupdate 20010101000000Z -crl_nextupdate 20010102000000Z -out stale.crl
        $ca -gencrl -out empty.crl; $ca -revoke server.pem; $ca -gencrl -out revoked.crl");
    let [certificate, key, authority] =
        ["server.pem", "server.key", "ca.pem"].map(|it| fs::read(fleet.ws.join(it)).unwrap());
    let rules = b"hostssl all holder all cert\nhostnossl all clear all trust
                  hostssl all secure all trust\nhost all tester all trust\n";
    let cluster = Cluster::new(
        &[
            ("server.crt", &certificate),
            ("server.key", &key),
            ("ca.pem", &authority),
            ("pg_hba.conf", rules),
        ],
        "ssl = on\nssl_ca_file = 'ca.pem'\nlog_connections = on",
    );
    let roles = ["holder", "clear", "secure"].map(|role| format!("CREATE USER {role} SUPERUSER;"));
    sql(&cluster.url("postgres"), &roles.concat());

    let (secret, filled) = (fleet.secret_file(), format!("HOME={}/filled", fleet.ws.display()));
    let connect = |login: &str, query: &str, variables: &str| {
        let url = format!("postgres://{login}:{}/postgres?{query}", cluster.port);
        let (mut ours, mut psql) = (fleet.command(&["serve", "--stdio"]), fleet.program("psql"));
        ours.args(["--secret-file", &secret, "--database", &url]);
        psql.args(["-Xwc", "", &url]);
        [ours, psql].map(|mut command| {
            command.envs(variables.split_whitespace().filter_map(|pair| pair.split_once('=')));
            let run = Run::of(&mut command);
            let log = fs::read_to_string(cluster.dir.join("log")).unwrap();
            let last = log.lines().rfind(|line| line.contains("connection authorized")).unwrap();
            ((run.status == 0).then(|| last.contains("SSL enabled")), run)
        })
    };
    let (tls, clear, refused) = (Some(true), Some(false), None);
    let (tester, by_name, holder) = ("tester@127.0.0.1", "tester@localhost", "holder@127.0.0.1");
    let verified = "PGSSLMODE=verify-full PGSSLROOTCERT=ca.pem";
    for (login, query, variables, expected) in [
        (tester, "", "", tls),
        (tester, "sslmode=prefer", "", tls),
        ("clear@127.0.0.1", "sslmode=prefer", "", clear),
        (tester, "sslmode=allow", "", clear),
        ("secure@127.0.0.1", "sslmode=allow", "", tls),
        (tester, "", "PGSSLMODE=verify-full", refused),
        (tester, "", verified, tls),
        (tester, "sslmode=disable", verified, clear),
        (by_name, "", verified, refused),
        (by_name, "sslmode=verify-ca", verified, tls),
        (by_name, "sslmode=verify-ca&sslrootcert=other.pem", "", refused),
        (tester, "sslcrl=empty.crl", verified, tls),
        (by_name, "sslmode=verify-ca&sslcrl=revoked.crl", verified, refused),
        (tester, "sslcrl=stale.crl", verified, refused),
        (tester, "", "PGCHANNELBINDING=require", refused),
        (holder, "", verified, refused),
        (holder, "sslcert=own.pem&sslkey=own.key", verified, tls),
        (holder, "sslcert=v+1.pem&sslkey=own.key", verified, tls),
        (holder, "", "PGSSLCERT=own.pem PGSSLKEY=own.key", tls),
        (holder, "sslcert=own.pem&sslkey=open.key", verified, refused),
        (holder, "sslmode=verify-full", &filled, tls),
    ] {
        for (outcome, run) in connect(login, query, variables) {
            assert_eq!(outcome, expected, "{login} {query} {variables}: {run:?}");
        }
    }
    // libpq would go on, with no check or with one that we lack.
    for (variables, why) in [
        ("PGSSLMODE=require", "sslrootcert=FILE"),
        ("PGSSLCRLDIR=.", "PGSSLCRLDIR"),
        ("PGSERVICE=main", "PGSERVICE"),
        ("PGGSSENCMODE=require", "PGGSSENCMODE"),
    ] {
        let [(_, ours), _] = connect(tester, "", variables);
        ours.fails().says(why);
    }
}
