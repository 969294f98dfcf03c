//! The gate's theorems, over every combination of what `evaluate` tells apart. `docs/formal.md`
//! states them.

use std::fs;

use rayon::prelude::*;

use super::*;
use crate::{model::Rule, policy::Policy};

/// How a grant, a rule or an answer stands to the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cover {
    Nothing,
    Other,
    Wildcard,
    Exact,
}

/// Each skill's level and whether it is proved, the owners, and whether the calls must be closed. The
/// first skill has the grant under test, and a second one has a wildcard.
type Skills = (&'static [(Level, bool)], &'static [usize], Closing, bool);

const WORKSPACE: &str = "fs.write.irrev(/h/w/**)";
const COMMAND: Option<&str> = Some("a command");
const PROVED: (Level, bool) = (Level::Formal, true);
const DECLARED: (Level, bool) = (Level::Declared, false);
const STRANGER: (Level, bool) = (Level::Unverified, false);
const SKILLS: [Skills; 12] = [
    (&[PROVED], &[], Closing::AllCalls, true),
    (&[STRANGER], &[], Closing::AllCalls, false),
    (&[DECLARED], &[0], Closing::OwnCommands, false),
    (&[], &[], Closing::AllCalls, false),
    (&[(Level::Tested, false)], &[], Closing::AllCalls, false),
    (&[(Level::Formal, false)], &[], Closing::AllCalls, false),
    (&[PROVED], &[], Closing::OwnCommands, false),
    (&[PROVED, DECLARED], &[0], Closing::OwnCommands, true),
    (&[PROVED, DECLARED], &[0, 1], Closing::OwnCommands, true),
    (&[PROVED, STRANGER], &[0], Closing::OwnCommands, true),
    (&[STRANGER, DECLARED], &[], Closing::OwnCommands, false),
    (&[DECLARED], &[], Closing::Trial, true),
];
/// The rule that the answer `p` saves: the agent alone may change the whole workspace.
const SAVED: (&str, Cover) = ("saved", Cover::Nothing);
/// An `allow` for the first skill only.
const FOR_SKILL: (&str, Cover) = ("for a skill", Cover::Exact);
const OPERATORS: [&[(&str, Cover)]; 9] = [
    &[],
    &[SAVED],
    &[SAVED, ("deny", Cover::Exact)],
    &[FOR_SKILL],
    &[("allow", Cover::Wildcard)],
    &[("allow", Cover::Exact)],
    &[("ask", Cover::Wildcard), ("allow", Cover::Exact)],
    &[("allow", Cover::Exact), ("deny", Cover::Wildcard)],
    &[("deny", Cover::Exact)],
];
/// What the person said earlier in the session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Said {
    Allow(Cover),
    /// To this very call, which for a host, a host command or a secret is remembered.
    Yes,
    /// `p`, which also allows the workspace for the session.
    Project,
}
const PROJECTS: [Option<&str>; 4] = [None, Some("allow"), Some("ask"), Some("deny")];

/// A call, and its capability by `Cover`.
fn subjects() -> Vec<(Call, [String; 3])> {
    let request =
        Call::new(Kind::NetEgress, Target::Request("GET a.b.test:443/v".parse().unwrap()));
    let of = |call: Call, targets: [&str; 3]| {
        let texts = targets.map(|target| format!("{}({target})", call.kind));
        (call, texts)
    };
    let mut all = vec![
        of(reach("a.b.test:443"), ["c.test", "*.b.test", "a.b.test"]),
        of(request, ["POST a.b.test", "* *.b.test", "GET a.b.test/v"]),
        of(pay("5"), ["USD, 4", "USD, 9", "USD, 5"]),
        of(on_host("git"), ["other", "*", "host:git"]),
    ];
    for kind in Kind::ALL.into_iter().filter(|kind| ![Kind::NetEgress, Kind::Pay].contains(kind)) {
        let call = sample(kind).0;
        let targets =
            if call.target.path().is_some() { ["b", "a/*", "a/f"] } else { ["b", "*", "a"] };
        all.push(of(call, targets));
    }
    all
}

fn guards(call: &Call) -> &'static [Guard] {
    use Guard::*;
    match (call.kind, &call.target) {
        (Kind::FsRead, _) => &[None, OutOfView, Asked, OfSkill, SecretFile],
        (_, Target::Path(_)) => &[
            None,
            Bookkeeping,
            OwnFile,
            Checkout,
            Repository,
            Scratch,
            Protected,
            LoadedSkill,
            Draft,
            Code,
            Install,
            SecretFile,
        ],
        (Kind::ToolInvoke, Target::Name(_)) => &[None, Bookkeeping, Asked, Secret, Credential],
        (Kind::NetEgress, _) => &[None, Bookkeeping, Secret],
        _ => &[None, Asked, Secret],
    }
}

fn capability(texts: &[String; 3], cover: Cover) -> Option<&String> {
    texts.get((cover as usize).checked_sub(1)?)
}

/// The rules in force for each of `PROJECTS`, from real files.
fn policies(texts: &[String; 3], operator: &[(&str, Cover)]) -> [Vec<Rule>; 4] {
    let dir = tempfile::tempdir().unwrap();
    let (config, workspace) = (dir.path().join("config"), dir.path().join("w"));
    let write = |file: PathBuf, rules: &[(&str, Cover)]| {
        let rule = |&(effect, cover): &(&str, Cover)| {
            let (effect, more) = match (effect, cover) {
                SAVED => ("allow", "agent_only=true"),
                FOR_SKILL => ("allow", "skill='s0'"),
                _ => (effect, ""),
            };
            let capability = capability(texts, cover).map_or(WORKSPACE, String::as_str);
            format!("[[rule]]\neffect='{effect}'\ncapability='{capability}'\n{more}\n")
        };
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, String::from_iter(rules.iter().map(rule))).unwrap();
    };
    write(config.join(PolicyFile::OPERATOR), operator);
    let home = Home { user: dir.path().join("h"), config, state: dir.path().join("state") };
    PROJECTS.map(|effect| {
        write(
            workspace.join(PolicyFile::PROJECT),
            &Vec::from_iter(effect.map(|it| (it, Cover::Exact))),
        );
        Policy::load(&home, None, &workspace).unwrap().rules()
    })
}

/// What a table is built from, and the call that it gets.
#[derive(Clone)]
struct Inputs {
    active: Vec<Active>,
    owners: Owners,
    rules: Vec<Rule>,
    closing: Closing,
    guard: fn(Guard) -> Guard,
}

/// The first theorem that fails, with its case, once `fault` has changed each table's inputs.
fn first_failure(fault: &(dyn Fn(&mut Inputs, Option<&Rule>) + Sync)) -> Option<String> {
    let (places, subjects) = (places(), subjects());
    let cases = subjects.iter().flat_map(|subject| OPERATORS.map(|operator| (subject, operator)));
    Vec::from_iter(cases).into_par_iter().find_map_any(|((call, texts), operator)| {
        let policies = policies(texts, operator);
        let parse = |cover| capability(texts, cover).map(|text| text.parse().unwrap());
        let allows = [Cover::Nothing, Cover::Wildcard, Cover::Exact].map(Said::Allow);
        let answers = Vec::from_iter(allows.into_iter().chain([Said::Yes, Said::Project]).map(|said| {
            let mut answers = Answers::default();
            let allowed = match said {
                Said::Allow(cover) => parse(cover),
                Said::Project => WORKSPACE.parse().ok(),
                Said::Yes => {
                    let all = guards(call).iter().map(|&guard| Call { guard, ..call.clone() });
                    answers.allow_secrets(&Vec::from_iter(all), COMMAND, &Owners::default());
                    answers.commands.extend(COMMAND.map(str::to_owned));
                    answers.hosts.extend(call.target.endpoint().map(|to| (to.clone(), Verdict::Approve)));
                    None
                }
            };
            answers.allowed.extend(allowed.map(|it| (places.matcher(it), Owners::default())));
            (said, answers)
        }));
        let ignored = toml::from_str::<Rule>(&format!("effect='allow'\ncapability='{}'", texts[2])).unwrap();
        let covers = [Cover::Nothing, Cover::Other, Cover::Wildcard, Cover::Exact];
        // An unverified skill that is loaded but not active matters only to the agent's own calls.
        let wary = SKILLS.iter().filter(|it| it.0.is_empty() || it.0 == [PROVED]).map(|it| (it, true));
        let terms = SKILLS.iter().map(|it| (it, false)).chain(wary);
        let terms = terms.flat_map(|skills| covers.map(|grant| (skills, grant)));
        for (((&(skills, owners, closing, is_closed), is_wary), grant), profile) in
            terms.flat_map(|it| [(it, Profile::Open), (it, Profile::Enclaved)])
        {
            let skill = |(place, (level, is_proved)): (usize, &(Level, bool))| {
                let caps = parse(if place == 0 { grant } else { Cover::Wildcard });
                let caps = caps.filter(|it: &crate::model::Capability| it.fit_for_manifest().is_ok());
                let name = format!("s{place}").parse().unwrap();
                Active::approved(name, *level, Label::default(), Vec::from_iter(caps)).proved(*is_proved).at(place)
            };
            let mut tables = Vec::from_iter(policies.iter().zip(PROJECTS).map(|(rules, project)| {
                let (active, rules) = (skills.iter().enumerate().map(skill).collect(), rules.clone());
                let owners = Owners(owners.iter().copied().collect());
                let mut it = Inputs { active, owners, rules, closing, guard: |guard| guard };
                fault(&mut it, (project == Some("allow")).then_some(&ignored));
                let table = Table::new(profile, places.clone(), it.active, &it.rules, |it, _| vec![it]);
                let mut table = table.closing(it.closing).wary(is_wary);
                table.owners = it.owners;
                (table, it.guard)
            }));
            let brokers = [BrokerChoice::Default, BrokerChoice::Interactive];
            let each = guards(call).iter().flat_map(|guard| brokers.map(|broker| (*guard, broker)));
            for ((guard, broker), (answer, answers)) in each.flat_map(|it| answers.iter().map(move |a| (it, a))) {
                let verdicts = Vec::from_iter(tables.iter_mut().map(|(table, seen)| {
                    table.is_project_allowed = *answer == Said::Project;
                    let call = Call { guard: seen(guard), ..call.clone() };
                    evaluate(table, broker, answers, &[call], COMMAND)
                }));
                let rank = |verdict: &Evaluation| match verdict {
                    Evaluation::Denied { .. } => 0,
                    Evaluation::Open(_) => 1,
                    Evaluation::Approved(_) => 2,
                };
                let (own, is_host) = (&verdicts[0], matches!(call.target, Target::HostProgram(_)));
                let is_denied = operator.iter().any(|(effect, _)| *effect == "deny");
                let is_stranger = skills.first() == Some(&STRANGER);
                // The kinds of change that `docs/gate.md` lets anyone make.
                let is_harmless = matches!(guard, Guard::Bookkeeping | Guard::OwnFile | Guard::Checkout);
                let is_unasked = matches!(own, Evaluation::Approved(Approver::Gate | Approver::Manifest));
                let needs_name = matches!(
                    guard,
                    Guard::Protected | Guard::LoadedSkill | Guard::Draft | Guard::Install
                        | Guard::SecretFile | Guard::Credential
                );
                let is_agent = owners.is_empty() && !is_stranger && !is_wary;
                let has_project = operator.contains(&SAVED) || *answer == Said::Project;
                let is_named = grant == Cover::Exact
                    || matches!(answer, Said::Allow(Cover::Exact) | Said::Yes)
                    || operator.contains(&("allow", Cover::Exact))
                    || operator.contains(&FOR_SKILL)
                    || guard == Guard::Install && has_project && is_agent;
                let is_listed = !is_host && (grant == Cover::Exact || grant == Cover::Wildcard && !needs_name);
                let (table, seen) = &tables[0];
                let both = [Call { guard: seen(guard), ..call.clone() }, Call::load_skills_by_name()];
                let judge = |calls: &[Call]| rank(&evaluate(table, broker, answers, calls, COMMAND));
                let theorems = [
                    ("a deny always wins", (!is_denied || rank(own) == 0) && rank(&verdicts[3]) == 0),
                    (
                        "an unverified skill needs the broker",
                        !is_stranger || call.kind.is_reversible() || is_harmless || !is_unasked,
                    ),
                    ("a project never widens", verdicts.iter().all(|it| rank(it) <= rank(own))),
                    (
                        "no wildcard covers what is protected",
                        !((needs_name || guard == Guard::Secret) && !is_named && rank(own) == 2),
                    ),
                    ("closed means the manifest", !is_closed || is_listed || verdicts.iter().all(|it| rank(it) == 0)),
                    (
                        "a saved project is the agent's alone",
                        operator != [SAVED] || is_agent || *own != Evaluation::Approved(Approver::Policy),
                    ),
                    (
                        "an approved call lets no other through",
                        rank(own) < 2 || judge(&both) == judge(&both[1..]),
                    ),
                    // Or a gate that denied everything would pass.
                    (
                        "a grant is honoured",
                        !(is_listed && skills.len() == 1 && !is_stranger && operator.is_empty())
                            || guard != Guard::None
                            || profile == Profile::Enclaved
                            || rank(own) == 2,
                    ),
                ];
                if let Some((theorem, _)) = theorems.iter().find(|(_, holds)| !holds) {
                    return Some(format!(
                        "{theorem}: {call} {guard:?}, {profile:?}, {skills:?} for {owners:?}, wary {is_wary}, granted {grant:?}, \
                         rules {operator:?}, answered {answer:?}, {broker}: {verdicts:?}"
                    ));
                }
            }
        }
        None
    })
}

#[test]
fn the_theorems_hold_in_every_case() {
    assert_eq!(first_failure(&|_, _| ()), None);
}

#[test]
fn each_fault_in_the_table_breaks_its_theorem() {
    use crate::model::RuleEffect;
    type Fault = fn(&mut Inputs, Option<&Rule>);
    let faults: [(Fault, &str); 7] = [
        (
            |it, _| it.rules.iter_mut().for_each(|rule| rule.agent_only = false),
            "a saved project is the agent's alone",
        ),
        (|it, _| it.rules.retain(|rule| rule.effect != RuleEffect::Deny), "a deny always wins"),
        (
            |it, _| {
                it.active
                    .iter_mut()
                    .for_each(|skill| skill.level = skill.level.max(Level::Declared))
            },
            "an unverified skill needs the broker",
        ),
        (|it, projects| it.rules.extend(projects.cloned()), "a project never widens"),
        (
            |it, _| {
                let is_open =
                    it.closing != Closing::Trial && !it.active.iter().any(|it| it.is_proved);
                if is_open {
                    it.guard =
                        |guard| if guard == Guard::SecretFile { Guard::OutOfView } else { guard };
                }
            },
            "no wildcard covers what is protected",
        ),
        (
            |it, _| it.active.iter_mut().for_each(|it| it.is_proved = false),
            "closed means the manifest",
        ),
        (|it, _| it.owners = Owners::default(), "closed means the manifest"),
    ];
    for (fault, theorem) in faults {
        let failure = first_failure(&fault).unwrap_or_default();
        assert!(failure.starts_with(theorem), "{theorem}: {failure}");
    }
}
