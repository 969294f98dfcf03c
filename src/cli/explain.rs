//! `skillrein explain`.

use std::path::{Path, PathBuf};

use serde_json::json;
use skillrein_core::{
    admitted::Admitted,
    base::{Context, Error, Result, home::resolve, text::say},
    gate::{Answers, Approver, Call, Evaluation, Guard, Table, Target, base_reads, evaluate},
    ledger::Ledger,
    model::{Capability, Kind, PathGlob},
};
use skillrein_runtime::{SessionKind, Terms};
use skillrein_sandbox::SYSTEM;

use super::{
    Exit, SUCCESS, print_json,
    terms::{self, GateArgs},
};
use crate::discovery;

#[derive(clap::Args)]
pub struct Args {
    /// What a command would do, as in 'net.egress(example.com)'
    capability: Capability,
    /// A skill to take as active, by folder or by name
    #[arg(long = "skill", value_name = "DIR|NAME")]
    skills: Vec<PathBuf>,
    /// The folder that it would work in [default: the current one]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    gate: GateArgs,
    /// Print the answer as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Exit> {
    let GateArgs { profile, policy, broker } = args.gate;
    let (workspace, broker) = (args.workspace, broker.unwrap_or_default());
    let terms = Terms { workspace, profile, policy, broker, ..Terms::default() };
    let boot = terms::bootstrap(SessionKind::OneCommand, &terms)?;
    let (copies, mut skills) = (tempfile::tempdir().doing("make a temporary folder")?, Vec::new());
    for dir in discovery::locate(&args.skills, &boot)? {
        let copy = copies.path().join(skills.len().to_string());
        let mut skill = boot.assess(dir)?.admit(&Ledger::new(&boot.home), Some(copy))?;
        boot.check_proof(&skill)?;
        skill.is_active = true;
        skills.push(skill);
    }
    let table = boot.setup.table_of(&skills);
    let asked = table.places().matcher(args.capability.clone());
    let example = asked.named_call().or_else(|| asked.example());
    let example =
        example.ok_or_else(|| Error::input(format!("{} covers no call", args.capability)))?;
    let call = as_proposed(example, &table, &skills);

    let by = |rule: Option<String>, otherwise: &str| rule.unwrap_or_else(|| otherwise.to_owned());
    let calls = std::slice::from_ref(&call);
    let (decision, reason) = match evaluate(&table, broker, &Answers::default(), calls, None) {
        // No gate is asked about these, since the sandbox shows them.
        Evaluation::Denied { .. } if is_in_base(&call, &table) => {
            ("allow", "every closed command can read it".to_owned())
        }
        Evaluation::Denied { reason, .. } => ("deny", reason),
        Evaluation::Approved(Approver::Policy) => (
            "allow",
            by(
                table.allowing_rule(&call),
                "with no skill active, the workspace's files may change",
            ),
        ),
        Evaluation::Approved(_) => {
            ("allow", by(table.granting_skill(&call), "it needs no approval"))
        }
        Evaluation::Open(_) => {
            let uncovered = match call.guard.remark().trim() {
                remark if call.guard.is_guarded() => format!("no wildcard covers it {remark}"),
                remark => format!("no grant or rule that is in force covers it {remark}"),
            };
            (
                if broker.asks_someone() { "ask" } else { "deny" },
                by(table.asking_rule(&call), uncovered.trim_end()),
            )
        }
    };
    let call = table.places().spell_call(&call);
    if args.json {
        print_json(&json!({ "call": call, "decision": decision, "reason": reason }))?;
    } else {
        say!("{decision} {call}: {reason}");
    }
    Ok(SUCCESS)
}

fn is_in_base(call: &Call, table: &Table) -> bool {
    let holds = |mut glob: PathGlob| {
        glob.base = resolve(&glob.base);
        call.target.path().is_some_and(|path| glob.matches(path))
    };
    call.kind == Kind::FsRead
        && table.is_shut_out(call)
        && !table.has_restriction(call)
        && base_reads().any(holds)
}

/// With what a session would know of its target, as far as that can be told from the name.
fn as_proposed(mut call: Call, table: &Table, skills: &[Admitted]) -> Call {
    let places = table.places();
    if let Some(path) = call.target.path().map(resolve) {
        let is_inside = path.starts_with(&places.workspace);
        let is_system = SYSTEM.split_whitespace().any(|folder| path.starts_with(Path::new(folder)));
        let is_skills = skills.iter().any(|skill| skill.holds(&path).is_some());
        call.guard = match call.kind {
            Kind::FsRead if is_skills => Guard::OfSkill,
            _ if is_skills => Guard::LoadedSkill,
            _ if call.guard == Guard::SecretFile && table.has_skill() => Guard::SecretFile,
            Kind::FsRead if is_inside || is_system => Guard::None,
            Kind::FsRead => Guard::OutOfView,
            _ if table.has_skill() => places.guard_for_skill(&path, false, false),
            _ => Guard::None,
        };
        if call.kind == Kind::FsWriteRev && (!is_inside || call.guard.is_guarded()) {
            call.kind = Kind::FsWriteIrrev;
        }
        call.target = Target::Path(path);
    }
    call.guarded(places, None)
}
