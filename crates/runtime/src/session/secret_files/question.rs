//! Asking for a secret file's values. A command that gets by with placeholders asks nobody.

use std::path::{Path, PathBuf};

use skillrein_core::{
    audit::Cause,
    base::text::abridge,
    gate::{Call, Delegate, Proposal},
    model::{NameList, secret_file::SecretFormat},
};
use skillrein_sandbox::Symptoms;

use super::{Masks, SecretFile};
use crate::{
    Command, Gated,
    session::{Session, advice},
};

/// These read whatever is there, and need none of it.
static PASS_OVER: NameList =
    NameList::new("grep egrep fgrep rg ag ack find fd tar zip rsync cp du wc diff git");

/// A yes holds for the rest of the session.
pub fn ask(
    session: &mut Session<'_>,
    paths: Vec<PathBuf>,
    cause: &Cause,
    consequence: &str,
) -> Gated<()> {
    let calls = paths.into_iter().map(Call::read_secret_file).collect();
    let (Delegate, request) =
        session.decide(Proposal::delegate(calls, cause), consequence)?.redeem();
    Ok(request.executed(&mut session.log, None)?)
}

/// Says that a command was given placeholders. If it then failed, the person is asked.
pub fn after_command(
    session: &mut Session<'_>,
    masks: &Masks,
    (command, cause): (&Command, &Cause),
    symptoms: &Symptoms,
    has_failed: bool,
) {
    let words = command.possible_paths();
    let passes_over = words.iter().any(|word| PASS_OVER.has(word));
    let is_needed = |file: &&SecretFile| {
        let inside = session.workspace().relative(&file.path);
        let is_named = words.iter().any(|word| {
            !word.starts_with('-')
                && file.path.ends_with(word.trim_start_matches(['@', '/']).trim_start_matches("./"))
                && Path::new(word).file_name().is_some()
        });
        // One that cannot be written to is never opened.
        let is_refused = has_failed
            && symptoms.complaints.lines().any(|line| {
                let is_about_it = line.contains(&*inside.to_string_lossy()) || is_named;
                is_about_it
                    && ["read-only file system", "resource busy"]
                        .iter()
                        .any(|why| line.to_lowercase().contains(why))
            });
        let is_opened = symptoms.opened_masks.iter().any(|opened| **opened == *file.path);
        // A tool reads its settings each time, whether it needs the credentials in them or not.
        let may_matter =
            file.format != SecretFormat::Settings || has_failed && !inside.ends_with("config");
        is_refused
            || is_opened
                && if passes_over { is_named && has_failed } else { is_named || may_matter }
    };
    let mut needed = Vec::from_iter(
        masks.files.iter().map(AsRef::as_ref).filter(is_needed).map(|file| file.path.clone()),
    );
    let names = |session: &Session<'_>, paths: &[PathBuf]| {
        abridge(
            paths.iter().map(|path| session.workspace().relative(path).display().to_string()),
            5,
        )
        .join(", ")
    };
    // One command on its own is over, and an answer would come too late for it.
    let unasked = Vec::from_iter(
        needed.iter().filter(|path| !session.secret_files.asked.contains(*path)).cloned(),
    );
    if has_failed && session.boot.is_lasting() && !unasked.is_empty() {
        let names = names(session, &unasked);
        session.secret_files.asked.extend(unasked.clone());
        match ask(session, unasked, cause, "It shows placeholders.") {
            Ok(()) => session.tell(format!("skillrein: this command had placeholders for the values in {names}. It may now have the real ones, so run it again")),
            Err(denial) => {
                session.tell(format!("skillrein: this command had placeholders for the values in {names}, and could not change them"));
                session.tell_all(denial.into_lines());
            }
        }
        return;
    }
    needed.retain(|path| session.secret_files.noticed.insert(path.clone()) || has_failed);
    if !needed.is_empty() {
        session.tell(format!("skillrein: while a skill is active, commands get placeholders for the values in {}, and cannot change them", names(session, &needed)));
        let calls = Vec::from_iter(needed.into_iter().map(Call::read_secret_file));
        session.tell_all(
            advice::how_to_grant(session, calls.iter()).map(|help| format!("  help: {help}")),
        );
    }
}
