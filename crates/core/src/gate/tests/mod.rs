mod answers;
mod every_case;
mod overseer;
mod restrictions;
mod rules;
mod theorems;

use std::{cell::Cell, rc::Rc};

use super::*;
use crate::{
    audit::{self, Cause, LogId},
    base::home::Home,
    model::{AgentFiles, Level, PolicyFile, Profile},
};

fn places() -> Places {
    let agents = AgentFiles { settings: vec![".agent"], ..AgentFiles::default() };
    Places::new("/h/w".into(), "/h".into(), Box::leak(Box::new(agents)))
}

fn table(profile: Profile, skills: &[(Level, &[&str])], rules: &[(&str, &str)]) -> Table {
    let caps = |texts: &[&str]| texts.iter().map(|text| text.parse().unwrap()).collect();
    let active = skills
        .iter()
        .map(|(level, texts)| {
            Active::approved("skill".parse().unwrap(), *level, Default::default(), caps(texts))
        })
        .collect();
    let toml =
        |(effect, cap): &(&str, &str)| format!("[[rule]]\neffect='{effect}'\ncapability='{cap}'\n");
    let policy: PolicyFile = toml::from_str(&rules.iter().map(toml).collect::<String>()).unwrap();
    Table::new(profile, places(), active, &policy.rules, |matcher, _| vec![matcher])
}

/// In memory where there is such a place, since these tests sync thousands of times.
fn open_log() -> (tempfile::TempDir, Home, Log) {
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let home =
        Home { user: dir.path().into(), config: dir.path().into(), state: dir.path().into() };
    let log = Log::open(&home, &LogId::new_session().unwrap()).unwrap();
    (dir, home, log)
}

/// A gate whose broker always gives one answer, and its log.
struct Rig {
    gate: Gate,
    log: Log,
    home: Home,
    asked: Rc<Cell<u32>>,
    _dir: tempfile::TempDir,
}

impl Rig {
    fn new(table: Table, answer: Answer) -> Self {
        let ((_dir, home, log), asked) = (open_log(), Rc::new(Cell::new(0)));
        let gate = Gate::with_table(
            table,
            BrokerChoice::Default,
            Box::new(Scripted(answer, asked.clone())),
        );
        Self { gate, log, home, asked, _dir }
    }

    fn refusing(table: Table) -> Self {
        Self::new(table, Answer::Deny { reason: "no".into() })
    }

    fn decide(&mut self, call: &Call, command: &str) -> Result<Grant<Delegate>, Refused> {
        let cause = Cause { command: Some(command.to_owned()), ..Cause::default() };
        match self
            .gate
            .decide(Proposal::delegate(vec![call.clone()], &cause), &mut self.log)
            .unwrap()
        {
            Outcome::Approved(grant) => Ok(grant),
            Outcome::Refused(refused) => Err(refused),
        }
    }

    fn approves(&mut self, call: &Call) -> bool {
        self.decide(call, "command").is_ok()
    }

    /// What is on disk, without a further sync.
    fn records(&self) -> Vec<serde_json::Value> {
        audit::read(&self.home, self.log.id())
            .unwrap()
            .iter()
            .map(|record| serde_json::json!(record))
            .collect()
    }
}

fn named(kind: Kind, name: &str) -> Call {
    Call::new(kind, Target::Name(name.to_owned()))
}

fn read(path: &str) -> Call {
    Call { kind: Kind::FsRead, ..write(path) }
}

fn on_host(program: &str) -> Call {
    Call::new(Kind::ToolInvoke, Target::HostProgram(program.to_owned()))
}

fn write(path: &str) -> Call {
    Call::new(Kind::FsWriteIrrev, Target::Path(places().workspace.join(path)))
}

fn reach(endpoint: &str) -> Call {
    Call::new(Kind::NetEgress, Target::Endpoint(endpoint.parse().unwrap()))
}

fn pay(amount: &str) -> Call {
    Call::new(Kind::Pay, Target::Payment { token: "USD".into(), amount: amount.parse().unwrap() })
}

/// A call of each kind, a capability that covers it, and one of its kind that does not.
fn sample(kind: Kind) -> (Call, String, String) {
    let (target, covering, other) = match kind {
        Kind::FsRead | Kind::FsWriteRev | Kind::FsWriteIrrev => (write("a/f").target, "a", "b"),
        Kind::NetEgress => (reach("a.test:443").target, "a.test", "b.test"),
        Kind::Pay => (pay("5").target, "USD, 5", "EUR, 5"),
        _ => (Target::Name("a".into()), "a", "b"),
    };
    (Call::new(kind, target), format!("{kind}({covering})"), format!("{kind}({other})"))
}

#[test]
fn every_kind_meets_the_documented_row() {
    use {Level::*, Profile::*};
    // Columns: covered, declared for another target, undeclared. Each is reversible/irreversible:
    // R runs, M is approved by the manifest, B goes to the broker, D is denied.
    let expected = [
        (Open, Unverified, ["RB", "RB", "RB"]),
        (Open, Declared, ["RM", "RB", "RB"]),
        (Enclaved, Unverified, ["BB", "BB", "DD"]),
        (Enclaved, Declared, ["RM", "BB", "DD"]),
    ];
    let letter = |row: Row| match row {
        Row::Runs => 'R',
        Row::Manifest => 'M',
        Row::Broker => 'B',
        Row::Denied(_) => 'D',
    };
    for ((profile, level, columns), kind) in
        expected.iter().flat_map(|row| Kind::ALL.map(|k| (row, k)))
    {
        let (call, covering, other) = sample(kind);
        let declared: [&[&str]; 3] = [&[&covering], &[&other], &[]];
        for (caps, cell) in declared.into_iter().zip(columns) {
            let row = |rules: &[(&str, &str)]| {
                letter(table(*profile, &[(*level, caps)], rules).row(&call))
            };
            let cell = cell.chars().nth(usize::from(!kind.is_reversible())).unwrap();
            let (allow, ask, deny) =
                (("allow", &*covering), ("ask", &*covering), ("deny", &*covering));
            let alone =
                if (*profile, kind, cell) == (Enclaved, Kind::NetEgress, 'M') { 'B' } else { cell };
            let found = [row(&[]), row(&[allow]), row(&[allow, ask]), row(&[allow, ask, deny])];
            let asked = if cell == 'D' { 'D' } else { 'B' };
            assert_eq!(found, [alone, cell, asked, 'D'], "{profile:?} {level} {call} {caps:?}");
        }
    }
}

#[test]
fn the_lowest_level_rules_and_capabilities_unite() {
    let (a, b): (&[&str], &[&str]) = (&["fs.write.irrev(a)"], &["fs.write.irrev(b)"]);
    let both = table(Profile::Open, &[(Level::Declared, a), (Level::Declared, b)], &[]);
    assert_eq!([both.row(&write("a")), both.row(&write("b"))], [Row::Manifest, Row::Manifest]);
    let tainted = table(Profile::Open, &[(Level::Declared, a), (Level::Unverified, &[])], &[]);
    assert_eq!(tainted.row(&write("a")), Row::Broker);
}

#[test]
fn only_a_rule_that_spells_out_a_protected_path_covers_it() {
    let call = Call { guard: Guard::Protected, ..write(".vscode/tasks.json") };
    let exact = "fs.write.irrev(.vscode/tasks.json)";
    assert_eq!(table(Profile::Open, &[(Level::Declared, &[exact])], &[]).row(&call), Row::Broker);
    for (cap, allowed) in
        [("fs.write.irrev(**)", false), ("fs.write.irrev(.vscode)", false), (exact, true)]
    {
        assert_eq!(
            table(Profile::Open, &[], &[("allow", cap)]).policy_allows(&call),
            allowed,
            "{cap}"
        );
    }
}

#[test]
fn a_restriction_holds_however_an_accent_is_spelled() {
    let (one, two) = ("caf\u{e9}", "cafe\u{301}");
    for (rule, path) in [(one, two), (two, one)] {
        let table = table(Profile::Open, &[], &[("deny", &format!("fs.write.irrev({rule})"))]);
        assert!(matches!(table.row(&write(path)), Row::Denied(_)));
    }
}

#[test]
fn the_default_rule_needs_the_open_profile_the_workspace_and_no_skill() {
    assert!(table(Profile::Open, &[], &[]).policy_allows(&write("f")));
    assert!(!table(Profile::Open, &[], &[]).policy_allows(&write("/h/f")));
    assert!(!table(Profile::Open, &[], &[("ask", "fs.write.irrev(f)")]).policy_allows(&write("f")));
    assert!(!table(Profile::Open, &[(Level::Declared, &[])], &[]).policy_allows(&write("f")));
    assert!(!table(Profile::Enclaved, &[], &[]).policy_allows(&write("f")));
}

#[test]
fn no_wildcard_reaches_a_private_address_or_the_host() {
    let caps: &[&str] = &["net.egress(*)", "tool.invoke(*)"];
    let open = table(Profile::Open, &[(Level::Declared, caps)], &[("allow", "tool.invoke(*)")]);
    assert_eq!(open.row(&reach("a.test:1")), Row::Manifest);
    assert_eq!(open.row(&reach("127.0.0.1:1")), Row::Broker);
    let git = Call::new(Kind::ToolInvoke, Target::HostProgram("git".into()));
    assert!(open.row(&git) == Row::Broker && !open.policy_allows(&git));

    let allow = ("allow", "tool.invoke(host:git)");
    assert!(table(Profile::Open, &[], &[allow]).policy_allows(&git));
    assert!(matches!(table(Profile::Enclaved, &[], &[allow]).row(&git), Row::Denied(_)));
    for deny in ["spawn.proc(git)", "tool.invoke(*)"] {
        assert!(matches!(
            table(Profile::Open, &[], &[allow, ("deny", deny)]).row(&git),
            Row::Denied(_)
        ));
    }
}

#[test]
fn suggestions_widen_only_as_far_as_they_must() {
    let suggest = |paths: &[&str]| {
        let calls = Vec::from_iter(paths.iter().map(|path| write(path)));
        Vec::from_iter(
            suggest_grants(calls.iter(), &places(), Places::spell).iter().map(ToString::to_string),
        )
    };
    assert_eq!(suggest(&["a", "a/b", "/h/n"]), ["fs.write.irrev(a)", "fs.write.irrev(~/n)"]);
    assert_eq!(
        suggest(&["o/1", "o/2", "o/3", "o/4", "x"]),
        ["fs.write.irrev(o/**)", "fs.write.irrev(x)"]
    );
    assert_eq!(suggest(&["/h/1", "/h/2", "/h/3", "/h/4", "/h/5"]).len(), 5);
    assert_eq!(suggest(&["a ", " b"]), ["fs.write.irrev(./ b)", "fs.write.irrev(a /)"]);
    assert_eq!(suggest(&["*"]), [""; 0]);
}

struct Scripted(Answer, Rc<Cell<u32>>);

impl Broker for Scripted {
    fn name(&self) -> &'static str {
        "scripted"
    }

    fn ask(&mut self, _: &Question<'_>) -> Answer {
        self.1.set(self.1.get() + 1);
        self.0.clone()
    }
}

/// Decides each call in turn; returns which were approved, and how many questions that took.
fn decide(table: Table, answer: Answer, calls: &[Call]) -> (Vec<bool>, u32) {
    let mut rig = Rig::new(table, answer);
    let approvals = calls.iter().map(|call| rig.approves(call)).collect();
    assert_eq!(rig.records().len(), 2 * calls.len(), "synced before use");
    (approvals, rig.asked.get())
}

#[test]
fn a_payment_grant_is_a_budget_for_the_session() {
    let budget = || table(Profile::Open, &[(Level::Declared, &["pay(USD, 20)"])], &[]);
    let calls = [pay("12.5"), pay("7.51"), pay("7.5"), pay("0.01")];
    let no = Answer::Deny { reason: String::new() };
    assert_eq!(decide(budget(), no, &calls), (vec![true, false, true, false], 2));

    let mut rig = Rig::refusing(budget());
    assert!(rig.approves(&pay("15")));
    rig.gate.change_table(budget());
    assert!(!rig.approves(&pay("15")) && rig.approves(&pay("5")));
}

#[test]
fn an_answer_for_the_session_spares_questions_but_not_about_protected_paths() {
    let unverified = || table(Profile::Open, &[(Level::Unverified, &[])], &[]);
    let also = vec!["fs.write.irrev(**)".parse().unwrap()];
    let calls = [write("a"), write("b"), Call { guard: Guard::Protected, ..write("AGENTS.md") }];
    let yes =
        Answer::Approve { reason: String::new(), also, repeats: false, allows_project: false };
    assert_eq!(decide(unverified(), yes, &calls), (vec![true; 3], 2));

    let calls = [reach("a.test:1"), reach("a.test:1"), reach("a.test:2")];
    let no = Answer::Deny { reason: String::new() };
    assert_eq!(decide(unverified(), no, &calls), (vec![false; 3], 2));
}

#[test]
fn the_gate_itself_guards_a_protected_path_and_a_secret() {
    let mut rig = Rig::refusing(table(Profile::Open, &[], &[("allow", "publish(*)")]));
    for path in ["a/.agent/x", ".vscode/tasks.json", "/h/.bashrc"] {
        let creation = Call { kind: Kind::FsWriteRev, ..write(path) };
        assert_eq!(rig.decide(&creation, "").unwrap_err().calls[0].0.guard, Guard::Protected);
    }
    assert!(rig.approves(&write("node_modules/p/.vscode/tasks.json")));
    let (call, token) = (named(Kind::Publish, "a"), format!("ghp_{}", "aB3d".repeat(9)));
    assert!(rig.approves(&call) && rig.decide(&call, &token).is_err());
}
