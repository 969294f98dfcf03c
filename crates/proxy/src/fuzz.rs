//! The fuzz targets for what commands and git's servers send to the proxy. They read from memory, and connect to nothing.

use std::io::Read;

use skillrein_core::model::{Endpoint, Repository};

use super::{Form, LfsToken, Names, Request, fetch, push};
use crate::fuzzing;

/// What is sent on is one request for the gated host, however the bytes arrive.
#[test]
fn proxy() {
    let seeds = [
        "CONNECT a.test:443 HTTP/1.1\r\nHost: a.test:443\r\n\r\n\x16\x03",
        "CONNECT [::1]:80 HTTP/1.0\n\n",
        "POST http://u:p@A.test:8/p?q HTTP/1.1\r\nHost: b.test\r\nProxy-Authorization: x\r\n\
         Connection: keep-alive\r\nContent-Length: 4\r\n\r\nbody",
        "GET http://0x7f.1?q HTTP/1.1\r\nUpgrade: websocket\r\n\r\n",
    ];
    fuzzing::run(20_000, &seeds, |input| {
        let Ok(request) = Request::read(input) else { return false };
        let Request { endpoint, form, preface, .. } = &request;
        assert_eq!(endpoint.to_string().parse().as_ref(), Ok(endpoint));

        // However the bytes arrive, the same is sent on.
        let (first, second) = input.split_at(input.len() / 2);
        let mut client = first.chain(second);
        let mut again = Request::read(&mut client).ok().unwrap();
        client.read_to_end(&mut again.preface).unwrap();
        assert!(again.endpoint == *endpoint && again.preface.starts_with(preface));
        if *form != Form::Url {
            assert!(input.ends_with(&again.preface));
            return true;
        }

        // The server sees one request in origin form, for the host that was gated.
        let mut headers = [httparse::EMPTY_HEADER; 256];
        let mut head = httparse::Request::new(&mut headers);
        let length = head.parse(&again.preface).unwrap().unwrap();
        assert!(head.path.unwrap().starts_with('/') && input.ends_with(&again.preface[length..]));
        let values = |name: &str| {
            let named = head.headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name));
            Vec::from_iter(named.map(|header| String::from_utf8_lossy(header.value)))
        };
        let hosts =
            Vec::from_iter(values("host").iter().map(|host| Endpoint::parse(host, Some(80))));
        assert_eq!(hosts, [Some(endpoint.clone())]);
        assert!(values("connection") == ["close"] || values("connection") == ["upgrade"]);
        assert!(values("proxy-authorization").is_empty());
        true
    });
}

/// A reply is to the query, and a made-up address stands for one valid host.
#[test]
fn names() {
    let seeds = ["\0\x01\x01\0\0\x01\0\0\0\0\0\0\x01a\x04test\0\0\x01\0\x01"];
    fuzzing::run(20_000, &seeds, |input| {
        let names = Names::default();
        let Some(reply) = names.answer(input) else { return false };
        assert_eq!(reply[..2], input[..2]);
        let meant = names.meant_by("29.0.0.1:1".parse().unwrap());
        assert!(meant.port() == 1 && meant.to_string().parse() == Ok(meant));
        true
    });
}

/// Each update names a reference and two ids, and the list ends where git ends it.
#[test]
fn push() {
    let seed = format!("0068{} {} refs/heads/main\0 a0000PACK", "0".repeat(40), "a".repeat(40));
    fuzzing::run(20_000, &[&seed], |input| {
        let mut rest = input;
        let Ok((updates, _)) = push::updates(&mut rest) else { return false };
        let read = &input[..input.len() - rest.len()];
        assert!(read.ends_with(b"0000"));
        assert!(updates.iter().all(|it| it.name.starts_with("refs/") && !it.old.starts_with('-')));
        true
    });
}

/// What is passed on unsearched is whole packets, and no part of a pack.
#[test]
fn fetch() {
    let seed = "0008NAK\n0001000dpackfile\n0007\x01PA0006\x02%0009\x01CK..0000";
    fuzzing::run(20_000, &[seed], |input| {
        let (mut passed, mut pack, mut again) = (Vec::new(), Vec::new(), Vec::new());
        let held = fetch::up_to_pack(&mut { input }, &mut passed, &mut pack);
        // What was passed on is whole packets, in which a second look finds no pack.
        assert!(!fetch::up_to_pack(&mut passed.as_slice(), &mut again, &mut Vec::new()).unwrap());
        assert_eq!(again, passed);
        assert!(held.as_ref().map_or(true, |has_pack| *has_pack || passed == input));
        held.is_ok()
    });
}

/// The answer that a command gets has only stars for its token.
#[test]
fn lfs_token() {
    let seed =
        r#"{"href":"https://a.test/r","header":{"Authorization":"A real-one"},"expires_in":9}"#;
    let (from, repository) = ("a.test:22".parse().unwrap(), Repository::of_remote("a:r").unwrap());
    fuzzing::run(20_000, &[seed], move |input| {
        let Ok((_, shown)) = LfsToken::take_from(input, &from, &repository) else { return false };
        let shown: serde_json::Value = serde_json::from_slice(&shown).unwrap();
        for value in shown["header"].as_object().unwrap().values() {
            let token = value.as_str().unwrap().splitn(2, ' ').last().unwrap();
            assert!(token.bytes().all(|byte| byte == b'*'));
        }
        true
    });
}
