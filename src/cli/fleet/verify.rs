//! Checks that the operator's own machine makes of what a Guardian keeps.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use serde_json::{Value, json};
use skillrein_core::{
    audit::LogId,
    base::{
        Context, Error, Result,
        text::{count, say},
    },
    model::Hash,
};
use skillrein_guardian::{
    operator::{
        AdminRequest,
        report::{ChainPage, ChainStep, LodgedCheckpoint, whole_chain},
    },
    wire::{Uuid, hooks::text_at},
};

use super::Fleet;
use crate::cli::Exit;

pub fn chain(fleet: &Fleet, session: &Uuid) -> Result<Exit> {
    let page = |from| {
        fleet.client.send::<ChainPage>(AdminRequest::Chain { session: session.clone(), from })
    };
    let (steps, verified) = whole_chain(session, page)?;
    verified?;
    fleet.show(&steps, |steps| {
        for ChainStep { entry, decision, detail } in steps {
            let at = |name| text_at(entry, &[name]).unwrap_or_default();
            let (number, time, method) = (at("entry_id"), at("timestamp"), at("step_type"));
            let line = format!("{number:>4} {time:.19}Z {decision:5} {method} {}", detail.subject);
            say!("{}", line.trim_end());
            if !detail.reasoning.is_empty() {
                say!("       {}", detail.reasoning);
            }
        }
        say!("the chain verifies: {}", count(steps.len(), "step"));
    })
}

/// Needs none of the machine's own keys, which whoever rewrote its log would have had.
pub fn log(fleet: &Fleet, path: &Path) -> Result<Exit> {
    let file = File::open(path).at("open", path).map_err(Error::blame_input)?;
    let differs = |how: String| {
        Error::check(format!("{} is not the log that was lodged: {how}", path.display()))
    };
    let (mut hashes, mut named) =
        (Vec::new(), path.file_stem().and_then(|stem| stem.to_str()?.parse().ok()));
    for line in BufReader::new(file).split(b'\n') {
        let line = line.at("read", path)?;
        let record: Value = serde_json::from_slice(&line).unwrap_or_default();
        let previous = hashes.last().copied().unwrap_or(Hash::ZERO);
        if text_at(&record, &["prevHash"]) != Some(&previous.to_string()) {
            let number = hashes.len() + 1;
            return Err(differs(format!("line {number} does not follow from the one before it")));
        }
        named = named.or_else(|| text_at(&record, &["requestId"])?.split('/').next()?.parse().ok());
        hashes.push(Hash::of(line));
    }
    let log: LogId =
        named.ok_or_else(|| Error::input(format!("{} is not a log", path.display())))?;
    let lodged: Vec<LodgedCheckpoint> =
        fleet.client.send(AdminRequest::Checkpoints { log: log.clone() })?;
    let last = lodged.last().ok_or_else(|| differs(format!("no checkpoint of {log} is there")))?;
    for LodgedCheckpoint { records, head, at, .. } in &lodged {
        let how = match (*records as usize).checked_sub(1).and_then(|last| hashes.get(last)) {
            Some(hash) if hash == head => continue,
            Some(_) => format!("its first {records} records were others at {at:.0}"),
            None => format!("it has {} records, and had {records} at {at:.0}", hashes.len()),
        };
        return Err(differs(how));
    }
    let (records, later) = (last.records, hashes.len() as u64 - last.records);
    let found = json!({ "log": log, "key_id": last.key_id, "records": records, "later_records": later, "closed": !last.open });
    fleet.show(&found, |_| {
        say!("{log}: its first {records} records are those that the key {} lodged", last.key_id);
        if last.open {
            say!("the session has not lodged its end");
        }
        if later > 0 {
            let later = count(later as usize, "record");
            say!("{later} came after the last checkpoint, and nothing here vouches for that");
        }
    })
}
