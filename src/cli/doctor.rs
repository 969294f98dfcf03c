//! `skillrein doctor`: each line is the outcome of really trying.

use skillrein_core::{
    base::{Result, files, home::Home, text::say},
    policy::Policy,
};
use skillrein_sandbox as sandbox;

use super::{Exit, FAILED_CHECK, Operator, SUCCESS, trial::Trial};

#[derive(Default)]
struct Checkup {
    failed: bool,
}

impl Checkup {
    fn require(&mut self, what: &str, outcome: Result<(), Vec<String>>) -> bool {
        self.failed |= outcome.is_err();
        report("FAIL", what, outcome)
    }
}

fn report(otherwise: &str, what: &str, outcome: Result<(), Vec<String>>) -> bool {
    say!("{:<5} {what}", if outcome.is_ok() { "ok" } else { otherwise });
    outcome.as_ref().err().into_iter().flatten().for_each(|line| say!("      {line}"));
    outcome.is_ok()
}

fn unless(holds: bool, advice: &str) -> Result<(), Vec<String>> {
    if holds { Ok(()) } else { Err(advice.lines().map(str::to_owned).collect()) }
}

pub fn run() -> Result<Exit> {
    let (home, mut checkup) = (Home::from_env()?, Checkup::default());
    let loaded = Operator::load().and_then(|_| Policy::operators(&home, None));
    let what = format!("the configuration in {} is readable", home.abbreviate(&home.config));
    checkup.require(&what, loaded.map(drop).map_err(|error| vec![error.to_string()]));

    let trial = files::private_dir(&home.state).and_then(|()| Trial::new(&home.state));
    let advice = |error: &dyn ToString| {
        vec![error.to_string(), "Set SKILLREIN_HOME to a folder that you can write to.".to_owned()]
    };
    let what = format!("the state folder {} is writable", home.abbreviate(&home.state));
    checkup.require(&what, trial.as_ref().map(drop).map_err(|error| advice(error)));
    if let Ok(trial) = trial {
        let fault = trial
            .sandbox_fault()?
            .map(|cause| [vec![cause.clone()], sandbox::remedies(&cause)].concat());
        if checkup.require("the sandbox can be built", fault.map_or(Ok(()), Err)) {
            probe(&trial, &mut checkup)?;
        }
    }

    let git =
        sandbox::system_git().arg("--version").output().is_ok_and(|output| output.status.success());
    report(
        "warn",
        "git is installed",
        unless(git, "Without it, a commit in the sandbox is asked about like any overwrite."),
    );
    Ok(if checkup.failed { FAILED_CHECK } else { SUCCESS })
}

fn probe(trial: &Trial, checkup: &mut Checkup) -> Result<()> {
    let ready = trial.record("sandbox.ready")?.unwrap_or_default();
    let exec = |broker, script| trial.run(&["exec", "--broker", broker, "--", "sh", "-c", script]);
    trial.write("folder/file", "old")?;
    trial.write("../outside", "private")?;

    let refused = exec("deny-all", "rm -r folder && mkdir folder")?;
    let held = refused.status == Some(77) && trial.read("folder/file").is_some();
    checkup.require("a refused deletion changes nothing", unless(held, &refused.output));
    let allowed = exec("policy", "echo new > folder/file")?;
    let landed = trial.read("folder/file").is_some_and(|text| text == "new\n")
        && trial.run(&["audit", "check"])?.status == Some(0);
    checkup.require("an allowed write lands, and matches the log", unless(landed, &allowed.output));
    let hidden = exec("policy", "test ! -e ../outside && ! touch ../outside")?;
    checkup.require(
        "files outside the workspace are out of reach",
        unless(hidden.status == Some(0), &hidden.output),
    );

    let listens = ready.get("seccompListener").is_some_and(|listener| listener == true);
    let advice = "Another seccomp listener is in place, so `git mv` on a folder fails and hints are missing.\n\
                  On WSL2, remove networkingMode=mirrored from .wslconfig and run `wsl --shutdown`.";
    report("warn", "folders can be renamed in the sandbox", unless(listens, advice));
    let abi = ready.get("landlockAbi").and_then(serde_json::Value::as_u64).unwrap_or(0);
    let advice = "The mounts alone confine commands. For a second layer, boot Linux 5.19 or later\n\
                  with `landlock` in its lsm= list.";
    report("warn", &format!("Landlock is in force (ABI {abi})"), unless(abi > 0, advice));
    let advice = "That takes Landlock ABI 6, from Linux 6.12. Until then `kill` and `pkill` do not reach\n\
                  a server that another command started, and the agent is told how to end it.";
    report("warn", "a session's commands can see each other", unless(abi >= 6, advice));
    Ok(())
}
