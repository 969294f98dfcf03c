//! An agent with no adapter runs in the sandbox, as one long command. Nothing says where one of its
//! steps ends, so its writes are judged whenever they pause.

use std::time::{Duration, Instant};

use skillrein_core::base::{Result, text::note};
use skillrein_sandbox::Moment;

use super::{Command, Supervisor};

const LOOK_EVERY: Duration = Duration::from_millis(400);
/// Writes that never pause, such as a log's, hold up the others for no longer.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

impl Supervisor<'_> {
    pub(super) fn run_agent(&mut self, agent: Command) -> Result<u8> {
        let (status, lines) = self.run(Command { is_agent: true, ..agent }, None)?.for_shell();
        self.session.tell_all(lines);
        Ok(status)
    }
}

pub(super) struct AgentsWrites {
    job: u64,
    pub next_look: Instant,
    /// The time of the last write, at the last look and at the last judgement.
    seen: Option<i128>,
    judged: Option<i128>,
    /// When a look last found nothing to judge.
    cleared: Instant,
}

impl AgentsWrites {
    pub fn of(job: u64) -> Self {
        let now = Instant::now();
        Self { job, next_look: now + LOOK_EVERY, seen: None, judged: None, cleared: now }
    }

    pub fn judge_if_due(&mut self, supervisor: &mut Supervisor<'_>) -> Result<()> {
        let Supervisor { session, views, commands, pending, .. } = supervisor;
        let began = Instant::now();
        if began < self.next_look || commands.has_held_endings() {
            return Ok(());
        }
        let (time, latest) = (Moment::now(), commands.last_write(self.job));
        if latest == self.judged {
            commands.start_afresh(self.job, time);
        }
        // A large layer is looked at less often, so that this takes a tenth of the time at most.
        let pause = LOOK_EVERY.max(began.elapsed() * 10);
        let has_paused = std::mem::replace(&mut self.seen, latest) == latest;
        let is_due = has_paused || self.cleared.elapsed() > LONGEST_WAIT;
        // What a command on the host changes meanwhile is put down to that.
        if latest.is_some() && latest != self.judged && is_due && !commands.has_one_on_host() {
            self.judged = latest;
            commands.judge_so_far(session, views, pending, self.job)?;
        }
        if latest == self.judged {
            self.cleared = Instant::now();
        }
        // No result of a tool could carry them.
        session.notices.drain(..).for_each(|line| note!("{line}"));
        self.next_look = Instant::now() + pause;
        Ok(())
    }
}
