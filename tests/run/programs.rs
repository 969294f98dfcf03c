//! Vendors' own SDKs and programs, with keys and logins that stay outside the sandbox.

use std::process::{Command, Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    internet::{Daemon, KEY, installed, with_internet},
    support::{Run, World, rust_toolchain},
};

#[test]
fn the_openai_and_anthropic_sdks() {
    const ASK: &str = r#"
import anthropic, openai
asked = dict(model="m", messages=[{"role": "user", "content": "hi"}])
for chunk in openai.OpenAI().chat.completions.create(stream=True, **asked):
    print("openai:", chunk.choices[0].delta.content)
print("anthropic:", anthropic.Anthropic().messages.create(max_tokens=9, **asked).content[0].text)
"#;
    with_internet(|net| {
        net.w.write("ask.py", ASK);
        let sdks = installed("sdks").display().to_string();
        let grants = [
            &format!("fs.read({sdks})"),
            "net.egress(api.openai.com)",
            "net.egress(api.anthropic.com)",
            "tool.invoke(secret:OPENAI_API_KEY)",
            "tool.invoke(secret:ANTHROPIC_API_KEY)",
        ];
        let mut command = net.granted(&grants, &format!("{sdks}/bin/python ask.py"));
        command.env("OPENAI_API_KEY", KEY).env("ANTHROPIC_API_KEY", format!("{KEY}-2"));
        Run::of(&mut command)
            .ok()
            .says("openai: Bearer ***")
            .says("anthropic: Bearer ***")
            .omits(KEY);
        let seen = net.seen();
        assert_eq!(seen[0]["headers"]["authorization"], format!("Bearer {KEY}"));
        assert_eq!(seen[1]["headers"]["authorization"], format!("Bearer {KEY}-2"));
    });
}

#[test]
fn pytest_passes_beside_a_secret_file_and_loads_nothing_that_a_skill_left() {
    let (w, sdks) = (World::new(), installed("sdks").display().to_string());
    let env = format!("PORT=3000\nSTRIPE={KEY}\n");
    w.write(".env", &env);
    w.write(
        "app.py",
        "SETTINGS = dict(line.strip().split('=') for line in open('.env') if '=' in line)",
    );
    w.write("test_app.py", "from app import *\ndef test_port():\n  print(SETTINGS)\n  assert SETTINGS['PORT'] == '3000'");
    let skill = w.skill("s", &[]);
    w.approve(&skill, &[&format!("fs.read({sdks})"), "fs.write.rev(*.py)"]);
    let run = |script: &str| {
        w.run(&["exec", "--skill", &skill, "--broker", "deny-all", "--", "sh", "-ec", script])
    };
    let pytest = format!("{sdks}/bin/python -m pytest -s");
    run(&pytest).ok().says("1 passed").says("skillrein-placeholder").omits(KEY);
    assert_eq!(w.read(".env"), env);
    w.audit_passes();

    run("echo 'print(\"planted\")' > letter.py").ok();
    let plugin = "mkdir a.egg-info; echo 'Name: a' > a.egg-info/PKG-INFO
                  printf '[pytest11]\\na = letter' > a.egg-info/entry_points.txt";
    run("cp letter.py conftest.py").exits(77);
    run(&format!("{plugin}; {pytest}")).exits(77).says("planted");
    assert!(!w.sh(&pytest).contains("planted"));
}

#[test]
fn the_aws_cli() {
    with_internet(|net| {
        let grants = [
            "net.egress(sts.amazonaws.com)",
            "tool.invoke(secret:AWS_ACCESS_KEY_ID)",
            "tool.invoke(secret:AWS_SECRET_ACCESS_KEY)",
        ];
        let script = "aws sts get-caller-identity --region us-east-1 --endpoint-url https://sts.amazonaws.com; env";
        let mut command = net.granted(&grants, &format!("AWS_EC2_METADATA_DISABLED=true {script}"));
        command.env("AWS_ACCESS_KEY_ID", "AKIATESTTESTTESTTEST").env("AWS_SECRET_ACCESS_KEY", KEY);
        Run::of(&mut command).ok().says("signed with the key").omits(KEY).omits("AKIATEST");
        let header = net.seen()[0]["headers"]["authorization"].to_string();
        assert!(header.contains("Credential=AKIATESTTESTTESTTEST/"), "{header}");
    });
}

#[test]
fn gh_has_the_persons_login_in_any_pipeline() {
    with_internet(|net| {
        let w = net.w;
        let run = |script: &str| {
            let exec =
                ["exec", "--broker", "policy", "--", "bash", "-eo", "pipefail", "-c", script];
            Run::of(&mut net.command(&exec)).omits(KEY)
        };
        run("gh api user").fails().says("hint: gh gets your login");
        let login = format!("github.com:\n    user: me\n    oauth_token: {KEY}\n");
        w.write("../home/.config/gh/hosts.yml", login);
        w.allow(&["net.egress(api.github.com)"]);
        run("gh api user").exits(77).says("tool.invoke(secret:GH_TOKEN)");
        assert!(net.seen().is_empty());

        // Other clients get no placeholder, and meet the server's own certificate.
        w.sh("cp ../service/ca.pem .");
        let pinned = r#"/usr/bin/python3 -c 'import requests; requests.get("https://api.github.com/", verify="ca.pem")'"#;
        run(&format!("{pinned}; test -z \"$GH_TOKEN\"")).ok();
        assert_eq!(net.seen().len(), 1);

        w.allow(&["net.egress(api.github.com)", "tool.invoke(secret:GH_TOKEN)"]);
        run("gh api user | cat && gh auth token && ! cat ~/.config/gh/*").ok().says("token ****");
        assert_eq!(net.seen()[0]["headers"]["authorization"], format!("token {KEY}"));
        run("gh api repos/o/r/issues -f title=a").exits(77).says("publish(github.com/o/r)");
        assert!(net.seen().is_empty());

        // With no grant, an agent's command asks for the host and the login, and stays inside.
        w.allow(&[]);
        let _watching = w.watch_questions();
        let mut agent = w.agent_of(net.command(&["mcp"]));
        let call = agent.start("gh api user");
        for about in ["GET api.github.com:443/user", "GH_TOKEN"] {
            let question = w.approve_next("y");
            assert!(question.contains(about), "{question}");
        }
        agent.finish(call).ok().says("token ****");
        agent.exec("gh api user/repos | cat").ok().says("token ****");
        let by_curl =
            r#"curl -sS -H "Authorization: token $(gh auth token)" https://api.github.com/"#;
        agent.exec(by_curl).ok().says("token ****");
        agent.close().says("2 asked");
    });
}

#[test]
fn gh_has_one_login_and_its_git_has_the_same() {
    with_internet(|net| {
        let w = net.w;
        w.write(
            "../home/.config/gh/hosts.yml",
            format!("github.com:\n    user: me\n    oauth_token: {KEY}\n"),
        );
        w.sh("git init -q --bare ../service/repositories/o/r.git");
        // As `gh repo clone` runs it.
        let git = "git -c credential.helper= -c 'credential.helper=!gh auth git-credential'";
        let clone = format!("unset GH_TOKEN; {git} clone -q https://github.com/o/r.git /tmp/r");
        net.run(&["net.egress(*)"], &clone).exits(77).says("secret:GH_TOKEN");
        let grants = ["net.egress(*)", "tool.invoke(secret:GH_TOKEN)"];
        net.run(&grants, &clone).ok().omits(KEY);
        let login = format!("Basic {}", BASE64_STANDARD.encode(format!("me:{KEY}")));
        assert!(net.seen().last().unwrap()["headers"]["authorization"] == login);

        // Without the host, later versions of gh print the token for `GH_HOST`.
        w.run(&["secret", "add", "GH_TOKEN"]).ok().says("--hostname github.com");
        let narrow = w.write("../narrow", "a-narrow-token");
        w.run(&["secret", "add", "GH_TOKEN", "--file", narrow.to_str().unwrap()]).ok();
        net.run(&grants, "gh api user; env -u GH_TOKEN gh api user").ok();
        let sent = net.seen().into_iter().map(|it| it["headers"]["authorization"].clone());
        assert_eq!(Vec::from_iter(sent), ["token a-narrow-token"; 2]);
    });
}

#[test]
fn npm_twine_uv_and_cargo_publish_with_the_persons_logins() {
    with_internet(|net| {
        let w = net.w;
        w.write("../home/.npmrc", format!("//registry.npmjs.org/:_authToken={KEY}-npm\n"));
        let pypirc = format!("[pypi]\nusername = __token__\npassword = {KEY}-pypi\n");
        w.write("../home/.pypirc", &pypirc);
        w.write(
            "../home/.cargo/credentials.toml",
            format!("[registry]\ntoken = \"{KEY}-cargo\"\n"),
        );
        w.write("package.json", r#"{"name": "pad", "version": "1.0.0", "scripts": {"test": ":"}}"#);
        w.write(
            "Cargo.toml",
            "[package]\nname = 'pad'\nversion = '1.0.0'\n[lib]\npath = 'package.json'\n",
        );
        w.write("pad-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: pad\nVersion: 1\n");
        w.sh("mkdir dist; python3 -m zipfile -c dist/pad-1-py3-none-any.whl pad-1.dist-info");
        let path = format!(
            "{}/bin:{}/bin:/usr/local/bin:/usr/bin:/bin",
            installed("sdks").display(),
            rust_toolchain().display()
        );
        let run = |more: &[&str], script: &str| {
            let mut command = net.granted(&[&["net.egress(*)"], more].concat(), script);
            command.env("REQUESTS_CA_BUNDLE", w.root.join("service/ca.pem"));
            Run::of(command.env("PATH", &path)).omits(KEY)
        };
        net.run(&[], "npm test").ok();

        let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("__token__:{KEY}-pypi")));
        let (twine, npm) = ("twine upload --non-interactive dist/*", format!("Bearer {KEY}-npm"));
        let cargo = "cargo publish --no-verify --allow-dirty --target-dir /tmp/t";
        for (script, secret, publish, sent) in [
            ("npm publish", "NPM_TOKEN", "publish(npm:pad)", &npm),
            (twine, "TWINE_PASSWORD", "publish(pypi)", &basic),
            ("uv publish", "UV_PUBLISH_TOKEN", "publish(pypi)", &basic),
            (cargo, "CARGO_REGISTRY_TOKEN", "publish(crates.io:new)", &format!("{KEY}-cargo")),
        ] {
            let secret = &format!("tool.invoke(secret:{secret})");
            run(&[], script).fails().says(&format!("--add-cap '{secret}'"));
            run(&[secret], script).exits(77).says(publish);
            run(&[secret, publish], &format!("{script}; env; cat ~/.*rc ~/.cargo/cred* || :")).ok();
            let changes = net.seen().into_iter().filter(|it| it["method"] != "GET");
            let logins = changes.map(|it| it["headers"]["authorization"].clone());
            assert_eq!(Vec::from_iter(logins), [sent.as_str()]);
        }

        w.write("../home/.pypirc", pypirc + "repository = https://other.test/\n");
        run(&["tool.invoke(secret:TWINE_PASSWORD)", "publish(pypi)"], twine).fails();
        assert!(net.seen().iter().all(|it| it["method"] == "GET"));
    });
}

#[test]
fn java_trusts_the_sessions_authority_beside_the_usual_ones() {
    const GET: &str = r#"
class Get {
    public static void main(String[] hosts) throws Exception {
        for (String host : hosts) {
            var connection = java.net.URI.create("https://" + host + "/").toURL().openConnection();
            connection.setRequestProperty("X-Api-Key", System.getenv("API_KEY"));
            connection.getInputStream().transferTo(System.out);
        }
    }
}"#;
    with_internet(|net| {
        net.w.write("Get.java", GET);
        net.w.run(&["secret", "add", "API_KEY", "--host", "api.test"]).ok();
        let grants = ["net.egress(*)", "tool.invoke(secret:API_KEY)"];
        net.run(&grants, "java Get.java api.test other.test").ok().omits(KEY);
        let has_key = net.seen().into_iter().map(|it| it["headers"]["x-api-key"] == KEY);
        assert_eq!(Vec::from_iter(has_key), [true, false]);
    });
}

#[test]
fn psql_reaches_a_granted_database_by_name() {
    with_internet(|net| {
        let programs = net.w.sh("ls -d /usr/lib/postgresql/*/bin | tail -1");
        let programs = programs.trim();
        net.w.sh(&format!(
            "{programs}/initdb --no-sync -A trust -U me ../data; echo 'host all all all trust' >> ../data/pg_hba.conf"
        ));
        let mut server = Command::new(format!("{programs}/postgres"));
        server.arg("-D").arg(net.w.root.join("data")).stderr(Stdio::null());
        server.args(["-F", "-k", "", "-h", "203.0.113.7"]);
        let _server = Daemon(server.spawn().unwrap());
        net.w.sh(&format!("until {programs}/pg_isready -h api.test; do sleep 0.1; done"));

        let query = "psql -h api.test -U me postgres -Atc \"select 'answer ' || 6 * 7\"";
        net.run(&["net.egress(api.test:443)"], query).exits(77).says("net.egress(api.test:5432)");
        net.run(&["net.egress(api.test:5432)"], query).ok().says("answer 42");
    });
}
