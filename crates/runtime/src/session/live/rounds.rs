//! When a whole session is between rounds: before each call, unless one that acts outside the
//! sandbox is still to be recorded.

use skillrein_core::base::Result;

use super::{Live, jobs::Place, tools::Pending};

impl Live<'_, '_> {
    pub(super) fn between_rounds(&mut self) -> Result<()> {
        let on_host = self.jobs.values().any(|job| matches!(job.place, Place::Host { .. }));
        if !on_host && !self.pending.values().any(Pending::is_unrecorded) {
            self.session.between_rounds(|_| false)?;
        }
        self.session.ensure_running()
    }
}
