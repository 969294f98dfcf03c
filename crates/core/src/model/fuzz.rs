//! Fuzz targets for capabilities and policies.

use std::path::Path;

use serde_json::json;

use super::*;
use crate::{
    base::{files, format, text::is_deceptive},
    fuzzing,
};

/// Its text reads back as the same capability. A pattern covers what it spells, and nothing above.
#[test]
fn capability() {
    let seeds = [
        "fs.read(~/notes/*.md)",
        "fs.read(/etc/caf\u{e9}/{a})",
        "fs.write.rev(./out/)",
        "fs.write.irrev(../a/**/b*)",
        "net.egress(*.example.com:443)",
        "net.egress(b\u{fc}cher.example.)",
        "net.egress([::ffff:10.0.0.1]:80)",
        "net.egress(0x7f.1)",
        "net.egress(*)",
        "spawn.proc(python*)",
        "tool.invoke(host:git)",
        "publish(slack:#news)",
        "pay(usd, 19.990)",
        "mutate.schema(db(prod))",
    ];
    fuzzing::run(20_000, &seeds, |input| {
        let parsed = str::from_utf8(input).ok().and_then(|text| text.parse().ok());
        parsed.inspect(is_sound).is_some()
    });
}

/// What is shown, signed and stored is the capability's text, so that must mean the same.
fn is_sound(capability: &Capability) {
    let text = capability.to_string();
    assert_eq!(text.parse().as_ref(), Ok(capability));
    assert!(!text.contains(is_deceptive));
    assert!(capability.spellings(true).iter().all(|other| other.kind() == capability.kind()));
    match capability.scope() {
        Scope::Paths(pattern) => {
            let glob = pattern.place(Path::new("/h/w"), Path::new("/h"));
            assert!(glob.base.is_absolute() && glob.base.iter().all(|name| name != ".."));
            // A star matches itself, so a pattern covers its own text and all that is beneath.
            let spelled = pattern.to_string();
            let wild = spelled.split('/').skip_while(|name| !name.contains('*'));
            let own = wild.fold(glob.base.clone(), |path, name| path.join(name));
            assert!(glob.matches(&own) && glob.matches(&own.join("x")));
            assert!(own.ancestors().all(|folder| glob.reaches_into(folder)));
            assert!(glob.base.parent().is_none_or(|above| !glob.matches(above)));
        }
        Scope::Hosts(hosts) => {
            let spelled = hosts.to_string();
            assert!(spelled.is_ascii() && spelled == spelled.to_lowercase());
            if let Some(one) = Endpoint::parse(&spelled.replace('*', "a"), Some(1)) {
                assert!(hosts.matches(&one) && one.grant().matches(&one));
                assert_eq!(one.to_string().parse(), Ok(one));
            }
        }
        Scope::Requests(requests) => {
            if let Ok(request) = requests.to_string().replace('*', "A").parse() {
                assert!(!requests.covers(&request) || requests.may_cover(&request));
                assert_eq!(request.to_string().parse(), Ok(request));
            }
        }
        Scope::Names(names) => assert!(names.matches(&names.as_str().replace('*', "a*"))),
        Scope::HostProgram(program) => {
            assert!(!program.contains('*') && capability.fit_for_manifest().is_err());
        }
        Scope::Budget { amount, .. } => assert!(amount.plus(*amount) >= *amount),
    }
}

/// It reads back the same, an error names a line, and a tool maps only to the kinds that it may.
#[test]
fn policy() {
    let seeds = [
        "[[rule]]\neffect = \"allow\"\ncapability = \"fs.write.irrev(build/**)\"\nskill = \"pdf\"\n",
        "\u{feff}rule = [{effect = 'deny', capability = 'net.egress(*.a.test)'}]\r\n# note\r\n",
        "[[tool]]\nname = 'mcp__*'\nwhen = { a = '*X*' }\ncapability = 'pay({b.c}, {n})'\n",
        "[[tool]]\nname = '*'\ncapability = 'publish(#{a})'\n",
        "[[label]]\ncapability = 'fs.read(hr)'\nlabel = 'secret:hr,legal/acme'\n\
         [[clearance]]\ncapability = 'publish(*)'\nlabel = '9/'\n",
        "[sources]\nallow = ['git.example.com/team/*', '~/s']\n[provider]\napprove_clean_scans = true\n",
        "[guardian]\nurl = 'https://a.test'\norigins = ['system']\nsources = ['a/**']\n",
    ];
    fuzzing::run(10_000, &seeds, |input| {
        let parse = |text: &str| format::parse_toml::<PolicyFile>(Path::new("p"), text);
        let Ok(text) = files::decode(input) else { return false };
        let parsed = parse(&text).inspect_err(|error| {
            let line: usize = error.message.split(':').nth(1).unwrap().parse().unwrap();
            assert!((1..=text.split('\n').count()).contains(&line), "{error}");
        });
        let Ok(policy) = parsed else { return false };

        // What is written of a policy reads as the same policy.
        let written = toml::to_string(&policy).unwrap();
        assert_eq!(json!(parse(&written).unwrap()), json!(policy));
        policy.rules.iter().for_each(|rule| is_sound(&rule.capability));
        for marking in policy.labels.iter().chain(&policy.clearances) {
            if let Ok(label) = marking.label.parse::<Label>() {
                assert_eq!(label.to_string().parse(), Ok(label));
            }
        }
        let arguments = json!({"a": "x)", "b": {"c": "usd"}, "n": 1.5});
        for made in policy.tools.iter().filter_map(|map| map.apply("mcp__s__t", &arguments)?.ok()) {
            assert!(matches!(made.kind(), Kind::Publish | Kind::Pay | Kind::MutateSchema));
        }
        true
    });
}

/// A stored token or login is one word, from a file that names its registry or host.
#[test]
fn logins() {
    let seeds = [
        "[pypi]\nusername = __token__\npassword = 'pypi-a'\n[other]\npassword: b",
        "machine a.test login me password \"one\"\n# no\ndefault login any password two",
    ];
    fuzzing::run(20_000, &seeds, |input| {
        let text = String::from_utf8_lossy(input);
        let (token, login) =
            (logins::setting(&text, "pypi", "password"), logins::login_in_netrc(&text, "a.test"));
        assert!(token.is_none() || text.contains("[pypi"));
        assert!(login.is_none() || text.to_ascii_lowercase().contains("a.test"));
        let found = Vec::from_iter(token.into_iter().chain(login.as_deref()));
        assert!(!found.concat().contains(char::is_whitespace));
        !found.is_empty()
    });
}
