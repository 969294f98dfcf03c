//! What a session keeps on disk.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    rc::Rc,
};

use skillrein_core::{
    audit::{Event, Log, LogId, Snapshot, Start},
    base::{Result, files, format::Format},
    gate::BrokerChoice,
};
use skillrein_sandbox::Moment;

use super::{Bootstrap, keeping, settle};

pub struct Books {
    pub log: Log,
    pub baseline: Rc<Snapshot>,
    /// From before the baseline was taken.
    pub started: Moment,
    /// Its staging folder. One that outlives its log's writer marks a crash.
    pub scratch: PathBuf,
}

impl Books {
    pub fn open(boot: &Bootstrap, command: &[OsString], broker: BrokerChoice) -> Result<Self> {
        let Bootstrap { home, workspace, .. } = boot;
        let lock = settle(home, workspace)?;
        if workspace.commit_count(&lock)? == 0 && workspace.sessions()?.is_empty() {
            keeping::warn_of_copied_commit(home, workspace);
        }
        let started = Moment::now();
        let (hash, baseline) = workspace.record_baseline(&lock)?;
        let id = LogId::new_session()?;
        let mut log = Log::open(home, &id)?;
        log.note(Event::SessionStart(Start {
            format: Format::CURRENT,
            workspace: workspace.root.clone().into(),
            command: command.iter().map(|word| Path::new(word).into()).collect(),
            profile: boot.profile,
            broker: broker.to_string(),
            baseline: hash,
            commits: workspace.commit_count(&lock)?,
        }))?;
        log.seal()?;
        let scratch = keeping::scratch(workspace, &id);
        files::private_dir(&scratch)?;
        workspace.add_session(&lock, &id)?;
        Ok(Self { log, baseline: Rc::new(baseline), started, scratch })
    }

    /// All that comes before the log's last record.
    pub fn tidy(&mut self, boot: &Bootstrap) -> Result<()> {
        self.record_redirections(boot)?;
        // What is left in the folder goes when the next command settles the workspace.
        if files::remove_tree(&self.scratch).is_ok() {
            keeping::prune(&boot.home, &boot.settings, self.log.id(), self.started);
        }
        Ok(())
    }
}
