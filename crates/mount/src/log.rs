//! A mount's chained log. Nothing is shown or written before its record is sealed.

use std::sync::Mutex;

use skillrein_core::{
    audit::{Event, Log, LogId, MountEvent, Workspace},
    base::{Error, Result, format::Format, home::Home},
};

use super::{Plan, lock};

pub struct MountLog {
    pub id: LogId,
    /// `None` once it is closed.
    log: Mutex<Option<Log>>,
}

impl MountLog {
    /// Starts a log, which `audit` finds as the mount point's latest session.
    pub fn start(home: &Home, plan: &Plan) -> Result<Self> {
        let id = LogId::new_session()?;
        let log = Self { log: Mutex::new(Some(Log::open(home, &id)?)), id };
        log.record([MountEvent::Start {
            format: Format::CURRENT,
            source: plan.source.clone(),
            mount_point: plan.point.clone(),
            provider: plan.command.as_ref().map(ToString::to_string),
        }])?;
        let workspace = Workspace::by_path(home, plan.point.to_path_buf());
        let held = workspace.lock_state()?;
        if let Some(last) = workspace.sessions()?.last() {
            // A log that does not verify stays as it is, for `audit verify` to report.
            let _ = Log::close_abandoned(home, last);
        }
        workspace.add_session(&held, &log.id)?;
        Ok(log)
    }

    pub fn record(&self, events: impl IntoIterator<Item = MountEvent>) -> Result<()> {
        let mut log = lock(&self.log);
        let log = log.as_mut().ok_or_else(|| Error::runtime("the mount is ending"))?;
        events.into_iter().try_for_each(|event| log.note(Event::Mount(event)))?;
        log.seal()
    }

    pub fn close(&self) -> Result<()> {
        let Some(mut log) = lock(&self.log).take() else { return Ok(()) };
        log.note(Event::Mount(MountEvent::Stop {}))?;
        log.close()
    }
}
