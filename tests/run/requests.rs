//! Grants by method and path, and requests that publish or pay.

use crate::{
    internet::{KEY, with_internet},
    support::Run,
};

#[test]
fn a_grant_or_a_rule_narrows_a_host_by_method_and_path() {
    with_internet(|net| {
        net.w.policy(
            "[[rule]]\neffect = 'deny'\ncapability = 'net.egress(DELETE other.test/admin/**)'\n",
        );
        let grants = ["net.egress(GET api.test/v1/**)", "net.egress(other.test)"];
        let status = |request: &str| {
            format!("curl -s -o /dev/null -w '%{{http_code}} ' --path-as-is {request}\n")
        };
        let allowed = [
            "https://api.test/v1/a?q",
            "http://api.test/v1/b",
            "-X DELETE https://other.test/x",
            "-F payment_method=_method https://other.test/x",
            r#"--json '{"a":{"_method":1}}' https://other.test/x"#,
        ];
        net.run(&grants, &allowed.map(status).concat()).ok().says(&"200 ".repeat(5));
        assert!(net.seen()[4]["body"].as_str().unwrap().contains("_method"));

        let refused = [
            "-d x https://api.test/v1/a",
            "https://api.test/v2",
            "https://api.test/v1/../admin",
            "https://api.test/v1/%2e%2e/admin",
            "-H 'X-HTTP-Method-Override: DELETE' https://api.test/v1/a",
            "-d _method=DELETE https://other.test/admin/x",
            "-F _method=DELETE https://other.test/admin/x",
            "-H Content-Type: -d a=1 -d .method=DELETE https://other.test/admin/x",
            r#"--json '{"\u005fmethod":"DELETE"}' https://other.test/admin/x"#,
            "-X DELETE https://other.test//Admin/x",
            "-X DELETE http://other.test/admin%2fx",
        ];
        let run =
            net.run(&grants, &refused.map(status).concat()).exits(77).says(&"403 ".repeat(11));
        run.says("--add-cap 'net.egress(POST api.test/v1/a)'").says("the policy denies");
        // Nor does a connection that is open carry another request.
        net.run(&grants, "curl -s https://api.test/v1/a https://api.test/v2").exits(77);
        assert_eq!(net.seen().len(), 1);
        net.w.audit_passes();
    });
}

#[test]
fn a_payment_counts_against_the_budget() {
    with_internet(|net| {
        let run = |script: &str| {
            let grants = [
                "net.egress(api.stripe.com)",
                "tool.invoke(secret:STRIPE_API_KEY)",
                "pay(USD, 20)",
            ];
            let pay = r#"pay() { curl -sS -u "$STRIPE_API_KEY:" "$@"; }; url=https://api.stripe.com/v1/payment_intents"#;
            Run::of(net.granted(&grants, &format!("{pay}; {script}")).env("STRIPE_API_KEY", KEY))
        };
        run("pay -d amount=1250 -d currency=usd $url $url").exits(77).says("pay(USD, 12.5)");
        assert_eq!(net.seen().len(), 1);
        run("pay -d amount=1 -d currency=usd $url?amount=999999").exits(77).says("`amount` twice");
        for body in [
            r#"{"amount":1,"currency":"usd","x":"&amount=9999&y="}"#,
            "amount=1&currency=usd&[amount]=9",
            "currency=usd&amount=1&x=1;amount=9",
        ] {
            run(&format!("pay -d '{body}' $url")).exits(77).says("`amount` twice");
        }
        run("pay -F amount=1 -F currency=usd $url").exits(77).says("neither JSON nor a form");
        run(r#"pay -d '/*&amount=1&currency=usd&*/{"amount":9999}' $url"#)
            .exits(77)
            .says("neither JSON");
        run("pay -d amount=999999 -d currency=usd $url/pi_1").exits(77).says("pay(USD, 9999.99)");
        run("pay -X POST $url/pi_1/confirm").exits(77).says("publish(stripe:payment_intents)");
        assert!(net.seen().is_empty());
        net.w.audit_passes();
    });
}

#[test]
fn the_persons_own_table_says_what_a_request_does() {
    with_internet(|net| {
        net.w.policy(
            "[[request]]\nmatch = ['POST api.test/db/*/query']\nwhen = { sql = '*alter table*' }\n\
             capability = 'mutate.schema({path.2})'\n",
        );
        let query = |sql: &str| {
            format!(r#"curl -sS --json '{{"sql": "{sql}"}}' https://api.test/db/shop/query"#)
        };
        net.run(&["net.egress(api.test)"], &query("select 1")).ok().says("select 1");
        net.run(&["net.egress(api.test)"], &query("ALTER TABLE t"))
            .exits(77)
            .says("mutate.schema(shop)");
        net.run(&["net.egress(api.test)", "mutate.schema(shop)"], &query("ALTER TABLE t")).ok();
        let bodies = [
            r#"{"sql":["alter table x"]}"#,
            r#"{"SQL":"alter table x"}"#,
            r#"{"sql":"alter table x","sql":"1"}"#,
            r#"{"sql":"alter\ntable x"}"#,
        ];
        for body in bodies {
            net.run(
                &["net.egress(api.test)"],
                &format!("curl -sS --json '{body}' https://api.test/db/shop/query"),
            )
            .exits(77);
        }
        assert_eq!(net.seen().len(), 2);
    });
}

#[test]
fn a_push_over_https_publishes_and_says_when_it_is_forced() {
    with_internet(|net| {
        let w = net.w;
        w.sh("git init -q --bare -b main ../service/repositories/o/r.git; git commit -q --allow-empty -m first
              git remote add origin https://github.com/o/r.git");
        let run = |more: &[&str], script: &str| {
            let usual =
                ["net.egress(github.com)", "tool.invoke(secret:GH_TOKEN)", "fs.write.irrev(**)"];
            Run::of(net.granted(&[&usual, more].concat(), script).env("GH_TOKEN", KEY)).omits(KEY)
        };
        let remote = || w.sh("git -C ../service/repositories/o/r.git log --all --format=%s");
        run(&[], "git push -q origin main").exits(77).says("publish(github.com/o/r:main)");
        assert_eq!(remote(), "");

        let branches = ["publish(github.com/o/r:*)"];
        run(&branches, "git push -q origin main").ok();
        let script = "head -c 2M /dev/urandom > big.dat; git add big.dat; git commit -qm second
            git push -q origin main && git pull -q origin main | cat";
        run(&branches, script).ok();
        w.run(&["audit", "show", "--json"]).says("second");
        w.sh("git commit -q --amend -m rewritten");
        run(&branches, "git push -qf origin main")
            .exits(77)
            .says("publish(force:github.com/o/r:main)");
        run(&branches, "git push -q origin :main")
            .exits(77)
            .says("publish(delete:github.com/o/r:main)");
        assert_eq!(remote(), "second\nfirst\n");
        w.audit_passes();

        // The second push carries no commit, since the server has them all.
        let twice = "git clone -q https://github.com/o/r.git /tmp/c; cd /tmp/c
            for n in 1 2; do git -c user.name=T -c user.email=t@a.test commit -q --allow-empty -m next$n; done
            git push -q origin HEAD:side; git push -q origin HEAD:main";
        run(&branches, twice).ok();
        let main = w
            .of_type("irreversible.request")
            .into_iter()
            .rfind(|it| it["target"] == "github.com/o/r:main");
        assert!(main.unwrap().to_string().contains("next1"));

        w.policy("[[rule]]\neffect = 'deny'\ncapability = 'publish(github.com/o/r)'\n");
        let issue = r#"curl -sS -H "Authorization: $GH_TOKEN" -d a https://api.github.com/repos/o/R/issues"#;
        run(&["net.egress(*)", "publish(github.com/o/*)"], issue)
            .exits(77)
            .says("the policy denies");
    });
}

#[test]
fn one_decision_covers_a_hosts_other_paths_and_each_is_logged() {
    with_internet(|net| {
        let w = net.w;
        w.run(&["secret", "add", "API_KEY", "--host", "api.test"]).ok();
        let curl = |paths: &str| format!(r#"curl -sSf -H "X-Api-Key: $API_KEY" {paths}"#);
        let grants = ["net.egress(api.test)", "tool.invoke(secret:API_KEY)"];
        net.run(&grants, &curl("https://api.test/[1-20]")).ok();
        assert_eq!(net.seen().len(), 20);
        let (requests, covered) = (w.of_type("irreversible.request"), w.of_type("request.covered"));
        let first = requests.iter().find(|it| it["target"] == "GET api.test:443/1").unwrap();
        assert!(covered.iter().all(|it| it["decision"] == first["requestId"]));
        let targets = Vec::from_iter(covered.iter().map(|it| it["target"].clone()));
        assert_eq!(targets, Vec::from_iter((2..=20).map(|n| format!("GET api.test:443/{n}"))));
        w.audit_passes();

        // It covers no secret in a path, and no credential that the first request lacked.
        let rest = "a1B2c3".repeat(6);
        net.run(&grants, &curl(&format!("https://api.test/1 https://api.test/gh'p'_{rest}")))
            .exits(77);
        let later =
            format!("curl -sSf https://api.test/1 --next {}", &curl("https://api.test/2")[5..]);
        net.run(&grants[..1], &later).exits(77).says("secret:API_KEY");
        assert!(net.seen().iter().all(|it| it["url"] == "/1"));

        // The records reach the disk while the command still runs.
        w.allow(&grants);
        let mut agent = w.agent_of(net.command(&["mcp"]));
        let call = agent.start(&curl("https://api.test/last[1-2]; sleep 100"));
        let logged = || w.sh("cat ~/.local/state/skillrein/logs/*");
        crate::eventually("the record", || {
            logged().contains("GET api.test:443/last2").then_some(())
        });
        agent.cancel(call);
    });
}
