//! Whether anyone still waits for the request that is being decided. Nobody is asked about one that
//! has lost its caller, and an answer to it does not count.

use std::sync::{
    Arc, Mutex, OnceLock,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use skillrein_core::{
    audit::RequestId,
    base::{Error, sync::lock},
    gate::{Answer, Broker, IsWithdrawn, Question},
};

use super::{Session, long_work::Waiter};

/// Says whether a caller has taken its call back, or has gone.
pub type IsCancelled = Arc<dyn Fn() -> bool + Send + Sync>;

/// The supervisor's thread is busy while someone is asked, so whoever asks polls this.
#[derive(Clone, Default)]
pub struct Withdrawal {
    of_request: Arc<Mutex<Option<IsWithdrawn>>>,
    of_all: Arc<OnceLock<IsCancelled>>,
}

impl Withdrawal {
    pub fn has_happened(&self) -> bool {
        self.of_all.get().is_some_and(|has_left| has_left())
            || lock(&self.of_request).as_ref().is_some_and(|is_withdrawn| is_withdrawn())
    }

    /// What stands for the answer if nobody waits for one.
    pub fn refusal(&self) -> Option<Answer> {
        let reason = "it was not granted, and its caller no longer waits for it";
        self.has_happened().then(|| Answer::Unasked { reason: reason.to_owned() })
    }

    /// For the session's one client. This covers a background command, which has no waiter.
    pub fn follow(&self, has_left: IsCancelled) {
        self.of_all.get_or_init(|| has_left);
    }
}

/// A program as the broker. It cannot be interrupted, so its answer is dropped instead.
pub(super) struct WhileAwaited(pub Box<dyn Broker>, pub Withdrawal);

impl Broker for WhileAwaited {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn ask(&mut self, question: &Question<'_>) -> Answer {
        let Self(broker, withdrawal) = self;
        let answer = withdrawal.refusal().unwrap_or_else(|| broker.ask(question));
        withdrawal.refusal().unwrap_or(answer)
    }

    fn concluded(&mut self, request: &RequestId, failure: Option<&Error>) {
        self.0.concluded(request, failure);
    }
}

#[must_use]
pub struct OnBehalf {
    withdrawal: Withdrawal,
    earlier: Option<IsWithdrawn>,
}

impl Drop for OnBehalf {
    fn drop(&mut self) {
        *lock(&self.withdrawal.of_request) = self.earlier.take();
    }
}

impl Session<'_> {
    /// While the result is held, a request is withdrawn once the session is interrupted, or all of
    /// these `waiters` have given up. An interrupt from before now was meant for the command.
    pub fn on_behalf_of<'w>(&self, waiters: impl IntoIterator<Item = &'w Waiter>) -> OnBehalf {
        let watch = |waiter: &Waiter| {
            let (is_interrupted, is_cancelled) =
                (has_risen(&waiter.interrupts), waiter.is_cancelled.clone());
            let has_given_up = Arc::clone(&waiter.has_given_up);
            move || {
                has_given_up.load(Relaxed)
                    || is_interrupted()
                    || is_cancelled.as_ref().is_some_and(|is_so| is_so())
            }
        };
        let waiters = Vec::from_iter(waiters.into_iter().map(watch));
        let is_interrupted = has_risen(&self.interrupts);
        let earlier = lock(&self.withdrawal.of_request).replace(Box::new(move || {
            is_interrupted() || !waiters.is_empty() && waiters.iter().all(|is_gone| is_gone())
        }));
        OnBehalf { withdrawal: self.withdrawal.clone(), earlier }
    }
}

/// Says whether the counter has risen since this call.
pub(super) fn has_risen(counter: &Arc<AtomicU64>) -> impl Fn() -> bool + use<> {
    let (counter, before) = (Arc::clone(counter), counter.load(Relaxed));
    move || counter.load(Relaxed) != before
}
