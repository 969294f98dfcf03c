//! Commands use a credential, and never hold it.

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    internet::{Internet, KEY, with_internet},
    support::{Run, World, bin},
};

const GRANTS: [&str; 3] =
    ["net.egress(api.test)", "net.egress(other.test)", "tool.invoke(secret:API_KEY)"];
const BEARER: &str = r#"curl -sS -H "Authorization: Bearer $API_KEY""#;

fn bind(net: &Internet<'_>) {
    let hosts = [
        "--host",
        "api.test",
        "--host",
        "api.test:8443",
        "--host",
        "api.test:80",
        "--host",
        "127.0.0.1:8080",
    ];
    Run::of(net.command(&["secret", "add", "API_KEY", "--query", "key"]).args(hosts)).ok();
}

/// Nothing that skillrein has stored holds the value.
fn is_stored_nowhere(net: &Internet<'_>) {
    assert_eq!(net.w.sh(&format!("grep -rlF {KEY} ~ . || :")), "");
}

#[test]
fn real_clients_send_the_value_and_never_see_it() {
    with_internet(|net| {
        bind(net);
        let script = format!(
            r#"case $API_KEY in sk-*) echo "length ${{#API_KEY}}";; esac
            {BEARER} -i --http2 https://api.test/a https://api.test/b
            {BEARER} -i --http1.1 https://api.test/c
            {BEARER} --http2 https://api.test:8443/d
            {BEARER} --noproxy '*' http://127.0.0.1:8080/e
            /usr/bin/python3 -c 'import os, requests; print(requests.get("https://api.test/f", headers={{"Authorization": "Bearer " + os.environ["API_KEY"]}}).text)'
            env -u NODE_USE_ENV_PROXY node -e 'fetch("https://api.test/n", {{headers: {{authorization: "Bearer " + process.env.API_KEY}}}}).then(r => r.text()).then(console.log)'
            env -u SSL_CERT_FILE -u CURL_CA_BUNDLE {BEARER} --http1.1 https://api.test/system
            curl -sS -u "me:$API_KEY" "https://api.test/g?a=1&key=$API_KEY""#
        );
        let grants = [&GRANTS[..], &["net.egress(127.0.0.1:8080)"]].concat();
        let basic = BASE64_STANDARD.encode(format!("me:{KEY}"));
        let run = net.run(&grants, &script).ok().says(&format!("length {}", KEY.len()));
        run.says("HTTP/2 200").says("HTTP/1.1 200").says("Bearer ****").omits(KEY).omits(&basic);

        let seen = net.seen();
        let (last, rest) = seen.split_last().unwrap();
        assert!(rest.iter().all(|it| it["headers"]["authorization"] == format!("Bearer {KEY}")));
        let versions = Vec::from_iter(rest.iter().map(|it| it["httpVersion"].as_str().unwrap()));
        assert_eq!(versions, ["2.0", "2.0", "1.1", "1.1", "1.1", "1.1", "1.1", "1.1"]);
        assert_eq!(last["headers"]["authorization"], format!("Basic {basic}"));
        assert_eq!(last["url"], format!("/g?a=1&key={KEY}"));
        net.w.run(&["audit", "show"]).says("GET api.test:443/g").says("secret:API_KEY");
        is_stored_nowhere(net);
        net.w.audit_passes();
    });
}

#[test]
fn streams_and_websockets_pass() {
    with_internet(|net| {
        bind(net);
        let script = format!(
            r#"{BEARER} -N https://api.test/stream | {{ read -r one; {BEARER} https://api.test/more >/dev/null; echo "$one $(cat)"; }}
            {{ printf 'GET / HTTP/1.1\r\nHost: api.test:8443\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nAuthorization: %s\r\n\r\n' "$API_KEY"
               sleep 0.5; printf hello; sleep 0.5; }} | openssl s_client -quiet -no_ign_eof -proxy "${{https_proxy#*//}}" -connect api.test:8443 2>/dev/null"#
        );
        net.run(&GRANTS, &script)
            .ok()
            .says("first second")
            .says("101")
            .says("hello ****")
            .says("* yes")
            .omits(KEY);
        assert_eq!(net.seen()[2]["headers"]["authorization"], KEY);
        // The server leaves the stream open after this message.
        let grpc = format!("head -c 10 <({BEARER} -N -m 60 https://api.test/grpc) | tail -c 5");
        net.run(&GRANTS, &grpc).ok().says("hello");
    });
}

#[test]
fn the_value_goes_nowhere_else() {
    with_internet(|net| {
        bind(net);
        let elsewhere = format!(
            r#"{BEARER} https://other.test/; {BEARER} --location-trusted https://api.test/away
            curl -sS -d "$API_KEY" -H "X-Note: $API_KEY" "https://api.test/?q=$API_KEY"
            cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline "$SSL_CERT_FILE" 2>/dev/null | tr '\0' '\n' | grep -e sk- -e 'PRIV[A]TE'"#
        );
        Run::of(net.granted(&GRANTS, &elsewhere).env("HARMLESS", format!("x {KEY}")))
            .ok()
            .omits(KEY)
            .omits("PRIVATE")
            .says("only the placeholder for API_KEY was sent")
            .says("with --query q");
        let holders = net.seen().into_iter().filter(|it| it.to_string().contains(KEY));
        assert_eq!(Vec::from_iter(holders.map(|it| it["url"].clone())), ["/away"]);

        net.run(&GRANTS, &format!("{BEARER} --compressed https://api.test/zipped"))
            .says("compressed its answer")
            .omits(KEY);
        net.seen();
        for (grants, request, why) in [
            (&GRANTS[..], "-H 'Host: other.test' https://api.test/", "must name that host"),
            (
                &GRANTS[..],
                "--connect-to other.test:443:api.test:443 -k https://other.test/",
                "must name that host",
            ),
            (&GRANTS[..], "http://api.test/", "only over TLS"),
            (&GRANTS[2..], "https://api.test/", "--add-cap 'net.egress(api.test)'"),
            (
                &["net.egress(api.test)", "tool.invoke(*)"],
                "https://api.test/",
                "--add-cap 'tool.invoke(secret:API_KEY)'",
            ),
        ] {
            net.run(grants, &format!("{BEARER} {request}")).exits(77).says(why);
        }
        let mut untrusted = net.granted(&GRANTS, &format!("{BEARER} -f https://api.test/"));
        Run::of(untrusted.env_remove("SSL_CERT_FILE"))
            .fails()
            .says("its certificate is not trusted");
        assert!(net.seen().is_empty());
        is_stored_nowhere(net);
    });
}

#[test]
fn another_skill_cannot_use_it() {
    with_internet(|net| {
        bind(net);
        let call = format!("{BEARER} https://api.test/\n");
        let [own, other] = ["own", "other"].map(|name| net.w.skill(name, &[("call.sh", &call)]));
        net.w.approve(&own, &GRANTS);
        net.w.approve(&other, &GRANTS[..2]);
        let run = |skill: &str| {
            let options =
                ["exec", "--broker", "deny-all", "--skill", &own, "--skill", &other, "--", "sh"];
            Run::of(net.command(&options).arg(format!("{skill}/call.sh")))
        };
        run(&other).exits(77).says("secret:API_KEY");
        assert!(net.seen().is_empty());
        run(&own).ok();
        assert_eq!(net.seen().len(), 1);
    });
}

#[test]
fn a_well_known_key_needs_only_its_grant() {
    with_internet(|net| {
        let script = r#"curl -sS -H "Authorization: Bearer ${OPENAI_API_KEY:?}" https://api.openai.com/ https://other.test/"#;
        let run = |grants: &[&str]| Run::of(net.granted(grants, script).env("OPENAI_API_KEY", KEY));
        run(&["net.egress(*)"]).fails().says("--add-cap 'tool.invoke(secret:OPENAI_API_KEY)'");
        net.run(&["net.egress(*)"], script).fails().says("secret add OPENAI_API_KEY --command");
        run(&["net.egress(*)", "tool.invoke(secret:OPENAI_API_KEY)"]).ok().omits(KEY);
        let has_key = net.seen().into_iter().map(|it| it.to_string().contains(KEY));
        assert_eq!(Vec::from_iter(has_key), [true, false]);
    });
}

#[test]
fn a_value_comes_from_a_file_or_a_command_and_is_never_stored() {
    with_internet(|net| {
        let w = net.w;
        let add = |more: &[&str]| {
            w.run(&[&["secret", "add", "API_KEY", "--host", "api.test"], more].concat())
        };
        add(&["--file", "key.txt"]).exits(2).says("key.txt");
        add(&["--command", &format!("echo {KEY}")]).exits(2).says("--file").omits(KEY);
        w.run(&["secret", "add", KEY]).exits(2).says("not its value").omits(KEY);
        w.run(&["secret", "add", "OTHER_KEY"]).exits(2).says("--host");
        w.run(&["secret", "add", "PATH", "--host", "api.test"]).exits(2).says("cannot be a secret");
        add(&["--host", "https://api.test/v1"]).exits(2).says("no scheme and no path");
        add(&["--query", "a&b"]).exits(2).says("a parameter's name");
        w.write("key.txt", format!("API_KEY={KEY}"));
        add(&["--file", "key.txt"]).exits(2).says("the value alone").omits(KEY);
        let file = w.write("key.txt", format!("\u{feff}{KEY}\r\n"));
        let call = |script: &str| Run::of(net.granted(&GRANTS, script).env_remove("API_KEY"));
        add(&["--file", "key.txt"]).ok();
        call(&format!("cat key.txt || :; {BEARER} https://api.test/")).ok().omits(KEY);

        let moved = w.write("../key", KEY);
        std::fs::remove_file(file).unwrap();
        w.run(&["secret", "add", "API_KEY", "--command", &format!("cat {}", moved.display())])
            .ok()
            .says("This replaces");
        call(&format!("{BEARER} https://api.test/")).ok().omits(KEY);
        assert_eq!(net.seen().iter().filter(|it| it.to_string().contains(KEY)).count(), 2);
        std::fs::remove_file(moved).unwrap();
        call(&format!("{BEARER} -f https://api.test/"))
            .fails()
            .says("cannot be had from the command");

        w.run(&["secret", "list"]).ok().says("API_KEY").says("only to api.test");
        w.run(&["secret", "remove", "API_KEY"]).ok();
        assert_eq!(w.run(&["secret", "list", "--json"]).stdout.trim(), "[]");
        is_stored_nowhere(net);
    });
}

#[test]
fn an_aws_request_is_signed_again_as_botocore_would_sign_it() {
    const SIGN: &str = r#"
import datetime, os, types, botocore.auth, botocore.awsrequest, botocore.credentials, botocore.httpsession
class Fixed(datetime.datetime):
    utcnow = classmethod(lambda cls: cls(2026, 1, 1))
botocore.auth.datetime = types.SimpleNamespace(datetime=Fixed)
botocore.auth.get_current_datetime = Fixed.utcnow
key = botocore.credentials.Credentials("AKIAEXAMPLE", os.environ["AWS_SECRET_ACCESS_KEY"])
for signer, service in [(botocore.auth.SigV4Auth, "sts"), (botocore.auth.S3SigV4Auth, "s3")]:
    request = botocore.awsrequest.AWSRequest("POST", "https://sts.amazonaws.com/a%20b/c?z=%2F&a=1&a-b", {"X-Amz-A": "b  c"}, b"body")
    signer(key, service, "us-east-1").add_auth(request)
    botocore.httpsession.URLLib3Session(verify=os.environ["SSL_CERT_FILE"]).send(request.prepare())
"#;
    with_internet(|net| {
        net.w.write("sign.py", SIGN);
        let mut bare = net.w.program("/usr/bin/python3");
        bare.arg("sign.py").env("SSL_CERT_FILE", "../service/ca.pem");
        let script = "/usr/bin/python3 sign.py";
        let gated =
            net.granted(&["net.egress(*)", "tool.invoke(secret:AWS_SECRET_ACCESS_KEY)"], script);
        let [expected, got] = [bare, gated].map(|mut command| {
            Run::of(command.env("AWS_SECRET_ACCESS_KEY", KEY)).ok();
            Vec::from_iter(net.seen().iter().map(|it| it["headers"]["authorization"].clone()))
        });
        assert!(expected.len() == 2 && got == expected, "{got:?} {expected:?}");
        net.w.run(&["audit", "show"]).says("secret:AWS_SECRET_ACCESS_KEY");

        // The key itself is never sent, and what is signed with another is left as it is.
        let script = format!(
            r#"curl -sS -H "X-Key: $AWS_SECRET_ACCESS_KEY" https://sts.amazonaws.com/
            AWS_SECRET_ACCESS_KEY=another {script}"#
        );
        let grants = ["net.egress(*)", "tool.invoke(secret:AWS_SECRET_ACCESS_KEY)"];
        Run::of(net.granted(&grants, &script).env("AWS_SECRET_ACCESS_KEY", KEY)).ok();
        let seen = net.seen();
        assert!(seen.len() == 3 && !seen[0].to_string().contains(KEY));
        assert!(seen.iter().all(|it| !expected.contains(&it["headers"]["authorization"])));
    });
}

#[test]
fn the_review_proposes_a_key_and_grants_it_only_on_an_answer_of_its_own() {
    let w = World::new();
    let script = "import openai, os\nget('https://api.acme.test/v1', os.environ['ACME_TOKEN'])\n";
    let skill = w.skill("caller", &[("run.py", script)]);
    let run = Run::of(w.command(&["approve", "--yes", &skill]).env("OPENAI_API_KEY", KEY)).ok();
    run.says("OPENAI_API_KEY  run.py:1").says("secret add ACME_TOKEN --host api.acme.test`");
    let is_granted = || {
        w.sh("cat ~/.local/state/skillrein/ledger/skills/caller/v*")
            .contains("secret:OPENAI_API_KEY")
    };
    assert!(!is_granted());

    let approve = format!("OPENAI_API_KEY={KEY} {} approve {skill}", bin().display());
    let typed = |question: &str| {
        format!("until grep -qs '{question}' ../screen; do sleep 0.05; done; sleep 1; echo y")
    };
    w.sh(&format!(
        "{{ {}; {}; }} | script -qefc '{approve}' ../screen",
        typed("Approve caller"),
        typed("reach api.openai.com")
    ));
    assert!(is_granted());
}

#[test]
fn an_answer_is_for_the_command_that_asked_and_only_while_its_client_waits() {
    with_internet(|net| {
        let w = net.w;
        let file = w.write("../key", KEY);
        w.run(&[
            "secret",
            "add",
            "API_KEY",
            "--host",
            "127.0.0.1:8080",
            "--file",
            file.to_str().unwrap(),
        ])
        .ok();
        w.policy("[[rule]]\neffect = 'allow'\ncapability = 'net.egress(127.0.0.1:8080)'\n");
        let call = format!("{BEARER} -f http://127.0.0.1:8080/");
        w.installed("other", &[("call.sh", &call)], &[]);
        let (watching, mut agent) = (w.watch_questions(), w.agent());
        let impatient = agent.start(&format!("{call} -m 0.3; sleep 2"));
        std::thread::sleep(std::time::Duration::from_secs(1));
        w.approve_next("s");
        agent.finish(impatient).says("the client gave up");
        assert!(net.seen().is_empty());

        drop(watching);
        agent.exec(&call).ok();
        agent.exec("sh .agents/skills/other/call.sh").fails().says("secret:API_KEY");
        assert_eq!(net.seen().len(), 1);
    });
}
