//! The skills that are due for a decision. A later change never postpones an earlier one's, so
//! steady writing cannot keep a decision away.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

use skillrein_core::model::SkillName;

use super::lock;

/// Lets the rest of a burst of writes share one decision.
pub const DEBOUNCE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Decide only if the folder or its approvals differ from last time.
    Check,
    Decide,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: HashMap<SkillName, (Instant, Need)>,
    order: BTreeSet<(Instant, SkillName)>,
    running: HashSet<SkillName>,
}

impl Queue {
    pub fn push(&self, name: &SkillName, need: Need, delay: Duration) {
        self.push_at(name, need, Instant::now() + delay);
    }

    /// Ahead of all that is waiting.
    pub fn push_first(&self, name: &SkillName, need: Need) {
        let (now, first) = (Instant::now(), lock(&self.state).order.first().map(|(due, _)| *due));
        let before = first.and_then(|due| due.checked_sub(Duration::from_nanos(1)));
        self.push_at(name, need, before.map_or(now, |due| due.min(now)));
    }

    fn push_at(&self, name: &SkillName, mut need: Need, mut due: Instant) {
        let mut state = lock(&self.state);
        if let Some(&(old_due, old_need)) = state.waiting.get(name) {
            if old_due <= due && old_need >= need {
                return;
            }
            state.order.remove(&(old_due, name.clone()));
            (due, need) = (due.min(old_due), need.max(old_need));
        }
        state.order.insert((due, name.clone()));
        state.waiting.insert(name.clone(), (due, need));
        self.changed.notify_one();
    }

    /// Waits for a skill that is due. It is not given out again before it is `done`.
    pub fn take(&self) -> (SkillName, Need) {
        let mut state = lock(&self.state);
        loop {
            let next = state.order.iter().find(|(_, name)| !state.running.contains(name)).cloned();
            let wait = next.as_ref().map(|(due, _)| due.saturating_duration_since(Instant::now()));
            if let (Some(next), Some(Duration::ZERO)) = (next, wait) {
                state.order.remove(&next);
                let need = state.waiting.remove(&next.1).map_or(Need::Decide, |(_, need)| need);
                state.running.insert(next.1.clone());
                if !state.order.is_empty() {
                    // Another thread must now watch the clock for the rest.
                    self.changed.notify_one();
                }
                return (next.1, need);
            }
            let wait = wait.unwrap_or(Duration::from_secs(3600));
            state =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn done(&self, name: &SkillName) {
        let mut state = lock(&self.state);
        state.running.remove(name);
        if state.waiting.contains_key(name) {
            self.changed.notify_one();
        }
    }

    pub fn len(&self) -> usize {
        lock(&self.state).order.len()
    }
}
