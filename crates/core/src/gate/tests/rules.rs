//! What a rule or a grant covers.

use super::*;

fn matcher(text: &str) -> Matcher {
    places().matcher(text.parse().unwrap())
}

fn folder(path: &str) -> Call {
    Call::new(Kind::FsWriteRev, Target::NewFolder(places().workspace.join(path)))
}

#[test]
fn a_capability_grants_restricts_and_names_what_it_should() {
    let (run, tool) =
        (|program| named(Kind::SpawnProc, program), |tool| named(Kind::ToolInvoke, tool));
    for (capability, call, expected) in [
        ("fs.write.irrev(a)", write("a"), "GRN"),
        ("fs.write.irrev(a)", write("a/b"), "GR."),
        ("fs.write.irrev(a)", read("a"), "G.N"),
        ("fs.read(a)", read("a"), "GRN"),
        ("fs.read(a)", read("b"), "..."),
        ("fs.read(a)", write("a"), "..."),
        ("fs.write.irrev(a/b)", folder("a"), "G.N"),
        ("fs.write.irrev(a/*)", folder("a"), "G.."),
        ("fs.write.irrev(a)", folder("a/b"), "GR."),
        ("fs.write.irrev(a/b)", folder("c"), "..."),
        ("spawn.proc(git)", run("git"), "GR."),
        ("spawn.proc(git)", run("/x/git"), ".R."),
        ("spawn.proc(/x/git)", run("/x/git"), "GR."),
        ("spawn.proc(git)", run("gh"), "..."),
        ("spawn.proc(git)", tool("git"), "..."),
        ("spawn.proc(git)", on_host("/x/git"), ".R."),
        ("spawn.proc(/x/git)", on_host("/x/git"), ".R."),
        ("tool.invoke(git)", tool("x/git"), "..."),
        ("tool.invoke(git)", on_host("git"), "..."),
        ("publish(*)", on_host("git"), "..."),
        ("tool.invoke(host:git)", on_host("git"), "GR."),
        ("tool.invoke(host:git)", on_host("gh"), "..."),
        ("net.egress(127.0.0.1)", reach("127.0.0.1:1"), "GR."),
    ] {
        let rule = matcher(capability);
        let found =
            [(rule.grants(&call), 'G'), (rule.restricts(&call), 'R'), (rule.names(&call), 'N')];
        let found =
            String::from_iter(found.map(|(holds, letter)| if holds { letter } else { '.' }));
        assert_eq!(found, expected, "{capability} on {call}");
    }
}

#[test]
fn a_rule_for_one_skill_is_not_for_a_stranger() {
    let policy: PolicyFile = toml::from_str(
        "rule = [{effect='allow', capability='publish(yes)', skill='a'}, {effect='deny', capability='publish(no)', skill='a'}]",
    )
    .unwrap();
    let raw = |name: &str, is_namesake| Active::unverified(name.parse().unwrap(), is_namesake);
    let vetted =
        || Active::approved("b".parse().unwrap(), Level::Declared, Default::default(), Vec::new());
    for (active, expected) in [
        (vec![raw("a", false)], (true, true)),
        (vec![raw("a", false), vetted()], (true, true)),
        (vec![raw("a", false), raw("b", false)], (false, true)),
        (vec![raw("a", true)], (false, true)),
        (vec![vetted()], (false, false)),
    ] {
        let table =
            Table::new(Profile::Open, places(), active, &policy.rules, |matcher, _| vec![matcher]);
        let (yes, no) = (named(Kind::Publish, "yes"), named(Kind::Publish, "no"));
        assert_eq!((table.policy_allows(&yes), table.denial(&no).is_some()), expected, "{table:?}");
    }
}

#[test]
fn guards_and_rules_decide_what_can_be_granted_or_seen() {
    let rules = [
        ("allow", "fs.read(a)"),
        ("ask", "fs.read(b)"),
        ("deny", "fs.read(c)"),
        ("deny", "fs.write.irrev(d)"),
    ];
    let ruled = table(Profile::Open, &[(Level::Declared, &["fs.write.irrev(e)"])], &rules);
    let listed = |all: Vec<&Matcher>| {
        Vec::from_iter(all.iter().map(|matcher| matcher.capability.to_string()))
    };
    assert_eq!(listed(ruled.allowances().collect()), ["fs.write.irrev(e)", "fs.read(a)"]);
    assert_eq!(listed(ruled.unreadable().collect()), ["fs.read(c)", "fs.read(b)"]);
    assert_eq!(["a", "b", "c"].map(|path| ruled.is_grantable(&read(path))), [true, false, false]);
    assert_eq!(ruled.row(&Call { guard: Guard::OutOfView, ..read("x") }), Row::Broker);
    assert_eq!(ruled.row(&Call { guard: Guard::Bookkeeping, ..write("x") }), Row::Runs);
    assert!(!table(Profile::Open, &[], &[]).wary(true).policy_allows(&write("x")));
}

#[test]
fn a_suggestion_fits_each_kind_of_target() {
    let calls = [read("a"), read("*"), reach("a.test:443"), pay("1"), named(Kind::Publish, "#a")];
    let suggested = suggest_grants(calls.iter(), &places(), Places::spell_in_full);
    let texts = Vec::from_iter(suggested.iter().map(ToString::to_string));
    assert_eq!(texts, ["fs.read(~/w/a)", "net.egress(a.test)", "publish(#a)"]);
    let four = ["o/1", "o/2", "o/3", "o/4"].map(write);
    assert_eq!(suggest_grants(four.iter(), &places(), Places::spell).len(), 4);
}
