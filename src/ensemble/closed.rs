//! Running a skill's examples closed, as it must before it is given a certificate.

use std::{fs, path::Path};

use skillrein_agents::AGENT_FILES;
use skillrein_core::{
    audit,
    base::{
        Context, Error, Result,
        home::Home,
        text::{abridge, shell_quote},
        walk::Walk,
    },
    gate::{Call, Closing, Obligation, Places, suggest_grants},
    model::{
        Manifest,
        certificate::{Base, Certificate},
        secrets::redact,
    },
    skill::{SkillDir, Tree, is_outside_digest},
};
use skillrein_runtime::{Asked, Bootstrap, Deciders, FAILED, SessionKind, Terms, is_probe};

use super::{
    corpus, scripts,
    trial::{Place, last_lines, run_example},
};
use crate::dispatch::{Dispatcher, Status};

/// As many as `test` makes, so that an example meets each kind of document.
const DOCUMENTS: u32 = 200;

pub enum Examples {
    /// Each must succeed.
    Named(Vec<String>),
    /// Each of the skill's scripts, with no arguments. It may fail, but not for want of a grant.
    Scripts,
}

pub struct Proof {
    pub certificate: Certificate,
    pub obligations: Vec<Obligation>,
}

/// The examples run on a copy of the `sample` folder, or else on a corpus. The inner error is why the
/// skill earns nothing, with the details on further lines.
pub fn prove(
    home: &Home,
    (skill, approved): (&SkillDir, &Manifest),
    examples: Examples,
    sample: Option<&Path>,
    mut terms: Terms,
) -> Result<Result<Proof, Vec<String>>> {
    let sample = sample.map(|dir| Tree::read(dir).map(|tree| (dir, tree)));
    let sample = sample.transpose().map_err(Error::blame_input)?;
    let mut place = Place::make(home, terms.workspace.as_deref())?;
    terms.workspace = Some(place.root.clone());
    let mut boot = Bootstrap::new(SessionKind::Envelopes, home.clone(), &terms, &AGENT_FILES)?;
    (boot.setup.fence, boot.setup.closing) = (Some(place.root.clone()), Closing::Trial);
    match sample {
        Some((dir, tree)) => {
            tree.copy(dir, &place.root)?;
            // A tree has no empty folders, and a script may count on one for its output.
            for entry in Walk::new(dir)
                .flatten()
                .filter(|it| it.kind.is_dir() && !is_outside_digest(&it.path))
            {
                fs::create_dir_all(place.root.join(&entry.path)).at("create", &entry.path)?;
            }
        }
        None => drop(corpus::generate(&place.root, DOCUMENTS, 0)?),
    }
    let (name, nobody) = (["prove".into(), skill.path.clone().into()], Asked::Person(None));
    let deciders = Deciders { asked: nobody, overseer: None };
    let mut dispatcher =
        Dispatcher::open(&boot, std::slice::from_ref(&skill.named), &name, deciders)?;
    let id = dispatcher.supervisor.log().id().clone();
    place.session = Some(id.clone());
    let ran = match run(&mut dispatcher, &boot, approved, examples) {
        Ok(ran) => ran,
        Err(error) => return dispatcher.supervisor.close(FAILED).and(Err(error)),
    };
    let obligations = dispatcher.supervisor.obligations().to_vec();
    dispatcher.supervisor.close(ran.is_err().into())?;
    let (log, head) = (id.to_string(), audit::verify(home, &id)?.head());
    let certificate = |examples| Certificate { base: Base::current(), examples, log, head };
    Ok(ran.map(|examples| Proof { certificate: certificate(examples), obligations }))
}

/// Returns the examples that succeeded.
fn run(
    dispatcher: &mut Dispatcher<'_>,
    boot: &Bootstrap,
    approved: &Manifest,
    examples: Examples,
) -> Result<Result<Vec<String>, Vec<String>>> {
    let skill = dispatcher.supervisor.skills().first().filter(|it| it.manifest() == Some(approved));
    let skill = skill.ok_or_else(|| Error::check("the skill or its approval changed meanwhile"))?;
    if let Err(why) = boot.check_closable(skill) {
        return Ok(Err(vec![why]));
    }
    let (must_succeed, own) = (matches!(examples, Examples::Named(_)), &skill.dir().path);
    let commands = Vec::from_iter(match examples {
        Examples::Named(all) => {
            Vec::from_iter(all.into_iter().map(|it| (scripts::anchor(&it, skill), it)))
        }
        Examples::Scripts => {
            let folder = format!("{}/", own.display());
            let short = |command: String| (command.clone(), command.replace(&folder, ""));
            scripts::commands(skill).into_iter().map(short).collect()
        }
    });
    let (name, mut passed) = (shell_quote(skill.dir().to_name().display()), Vec::new());
    // This shows that a closed sandbox can be built, even for a skill with no example.
    let (reply, _) = run_example(dispatcher, ":")?;
    if reply.status != Status::Executed {
        return Ok(Err(
            [vec!["its commands cannot run closed".to_owned()], last_lines(&reply)].concat()
        ));
    }
    for (command, written) in commands {
        let (reply, mut calls) = run_example(dispatcher, &command)?;
        let table = dispatcher.supervisor.gate().table();
        let is_missing =
            |call: &Call| table.is_shut_out(call) && !is_probe(call, &boot.workspace.root);
        calls.retain(is_missing);
        let (what, details) = match reply.status {
            _ if !calls.is_empty() => {
                let denied =
                    calls.iter().map(|it| format!("denied {}", table.places().spell_call(it)));
                let mut lines = abridge(denied, 20);
                let grants = suggest_grants(calls.iter(), table.places(), Places::spell);
                let flags = String::from_iter(
                    grants.iter().map(|it| format!(" --add-cap {}", shell_quote(it))),
                );
                lines.extend(
                    (!flags.is_empty()).then(|| format!("help: skillrein approve {name}{flags}")),
                );
                ("lacks a grant", lines)
            }
            Status::Executed => {
                passed.push(redact(&written).into_owned());
                continue;
            }
            Status::Refused => ("was refused", last_lines(&reply)),
            _ if must_succeed => {
                let help = "help: examples run in a temporary folder, which --sample DIR fills with your files";
                ("failed", [last_lines(&reply), vec![help.to_owned()]].concat())
            }
            _ => continue,
        };
        return Ok(Err([vec![format!("the example `{written}` {what}")], details].concat()));
    }
    Ok(Ok(passed))
}
