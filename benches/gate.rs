//! Decides calls as a session does, and leaves their log in `SKILLREIN_HOME`. `scripts/bench-log`
//! runs it.

use std::{env, error::Error, fs, ops::Range};

use rustix::time::{ClockId, clock_gettime};
use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    admission::Admission,
    admitted::Candidate,
    audit::{Cause, Log, LogId},
    base::home::Home,
    gate::{
        Answer, Broker, BrokerChoice, Call, Gate, Outcome, Places, Proposal, Question, Setup,
        Target,
    },
    ledger::{Ledger, Terms},
    model::{Kind, Level, PolicyFile, Profile, Settings},
    policy::Policy,
    skill::{SkillDir, Tree},
    trust::{OwnKey, Trust},
};

struct Absent;

impl Broker for Absent {
    fn name(&self) -> &'static str {
        "absent"
    }

    fn ask(&mut self, _: &Question<'_>) -> Answer {
        Answer::Deny { reason: "nobody is there".to_owned() }
    }
}

/// A skill with ten grants, under a policy of ten rules.
fn gate(home: &Home) -> Result<Gate, Box<dyn Error>> {
    let grants = (0..10).map(|n| format!("fs.write.irrev(out-{n}/**)").parse());
    let grants = grants.collect::<Result<_, _>>()?;
    let folder = home.state.with_file_name("pdf");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("SKILL.md"), "Make a report.\n")?;
    let (dir, ledger, key) =
        (SkillDir::open(&folder)?, Ledger::new(home), OwnKey::Operator.load_or_create(home)?);
    let (settings, policy) = (Settings::default(), Policy::operators(home, None)?);
    let trust = Trust::bootstrap(home, &settings)?;
    let terms =
        Terms { level: Level::Declared, label: Default::default(), caps: grants, evidence: None };
    ledger.approve(&dir, &Tree::read(&folder)?, terms, &key, &trust, |_| Ok(()))?;

    let rule = |n| format!("[[rule]]\neffect='deny'\ncapability='fs.write.irrev(**/*.key{n})'\n");
    let setup = Setup {
        profile: Profile::Open,
        places: Places::new("/project".into(), home.user.clone(), &AGENT_FILES),
        rules: toml::from_str::<PolicyFile>(&String::from_iter((0..10).map(rule)))?.rules,
        labels: policy.labels(&settings)?,
        fence: None,
        closing: Default::default(),
        is_use_unreported: false,
    };
    let admission = Admission::new(policy, &AGENT_FILES);
    let mut skill = Candidate::assess(dir, &admission, &ledger, &trust)?.admit(&ledger, None)?;
    skill.is_active = true;
    let mut gate = Gate::new(&setup, home.clone(), BrokerChoice::Default, Box::new(Absent));
    gate.set_skills(&setup, &[skill]);
    Ok(gate)
}

/// Decisions and checkpoints take turns, so that a change in the machine's load meets both.
const TURN: u32 = 500;

/// Microseconds of processor time for all of `rounds`.
fn timed(
    mut rounds: Range<u32>,
    work: impl FnMut(u32) -> Result<(), Box<dyn Error>>,
) -> Result<f64, Box<dyn Error>> {
    let now = || {
        let time = clock_gettime(ClockId::ThreadCPUTime);
        time.tv_sec as f64 * 1e6 + time.tv_nsec as f64 / 1e3
    };
    let start = now();
    rounds.try_for_each(work).map(|()| now() - start)
}

fn decide(gate: &mut Gate, log: &mut Log, n: u32) -> Result<(), Box<dyn Error>> {
    let path = Target::Path(format!("/project/out-9/report-{n}.pdf").into());
    let command = Some(format!("python3 scripts/report.py --quarter {n} --out out-9"));
    let cause = Cause { command, ..Cause::default() };
    match gate.decide(Proposal::delegate(vec![Call::new(Kind::FsWriteIrrev, path)], &cause), log)? {
        Outcome::Approved(grant) => Ok(grant.redeem().1.executed(log, None)?),
        Outcome::Refused(refused) => Err(refused.reason.into()),
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let rounds: u32 = env::args().nth(1).ok_or("usage: gate DECISIONS")?.parse()?;
    env::var_os("SKILLREIN_HOME").ok_or("set SKILLREIN_HOME to a scratch folder")?;
    let (home, id) = (Home::from_env()?, LogId::new_session()?);
    let (mut gate, mut log) = (gate(&home)?, Log::open(&home, &id)?);
    let (mut decisions, mut seals) = (0.0, 0.0);
    for first in (0..rounds).step_by(TURN as usize) {
        let turn = first..rounds.min(first + TURN);
        decisions += timed(turn.clone(), |n| decide(&mut gate, &mut log, n))?;
        // With nothing new to write, this is the checkpoint alone: signed, written and synced.
        seals += timed(turn, |_| Ok(log.seal()?))?;
    }
    log.close()?;
    println!("{id} {:.1} {:.1}", decisions / f64::from(rounds), seals / f64::from(rounds));
    Ok(())
}
