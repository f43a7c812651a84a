//! Takes one call past all the limits of its plan, or past none.
//!
//! It has two steps: the limits with no key, before the interceptors, and those with one, after them.
//! Each step takes all its tokens, and then its permits in order.

use std::future::poll_fn;
use std::ops::Range;

use tonic::Status;

use super::auto::Run;
use super::key_source::KeyParts;
use super::keys::KeyHold;
use super::refusal::Refusal;
use super::scope::{Counted, ScopeLimit};
use crate::engine::before;
use crate::interceptor::Side;
use crate::rt::{self, Instant, RuntimeHandle};

#[derive(Clone)]
pub(crate) struct Admission {
    /// In each step, narrowest first, so that the queue of one slow method holds none of the
    /// server's permits.
    limits: Vec<ScopeLimit>,
    /// Where the limits with a key begin.
    first_keyed: usize,
    /// An `auto` limit needs the call's time and status.
    pub(in crate::engine) is_timed: bool,
}

/// How far a call has come through the limits of its plan, and so what it must give back.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::engine) struct Progress {
    stage: Stage,
    /// It holds the permits of this many limits.
    passed: u8,
    /// Its number in the queue of the next one, while it waits there.
    arrival: u32,
    /// One for each scope that can match: the method's rule, the service's and the top.
    keys: [KeyHold; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Stage {
    /// It has no limits, or they have refused it.
    #[default]
    Outside,
    Queued,
    /// It is in the interceptors, and the limits with a key are still to come.
    BeforeKeys,
    Running,
    /// It has given back the permits of `auto` limits.
    PastHeaders,
}

/// How a wait ended: with the time at which the permit came, or with a refusal.
pub(in crate::engine) struct Turn(Result<Instant, Refusal>);

impl Progress {
    #[inline]
    pub(in crate::engine) fn is_queued(&self) -> bool {
        self.stage == Stage::Queued
    }

    #[inline]
    pub(in crate::engine) fn is_before_keys(&self) -> bool {
        self.stage == Stage::BeforeKeys
    }
}

impl Turn {
    pub(in crate::engine) fn admitted_at(&self) -> Option<Instant> {
        self.0.ok()
    }
}

/// The way in. After any of these the call must [leave](Self::leave), and if it is queued it may
/// [wait](Self::wait) first.
impl Admission {
    /// `limits` are narrowest first.
    pub(in crate::engine) fn new(mut limits: Vec<ScopeLimit>) -> Option<Self> {
        limits.sort_by_key(|limit| limit.keying.is_some());
        let first_keyed = limits.partition_point(|limit| limit.keying.is_none());
        let is_timed = limits.iter().any(|limit| limit.is_timed);
        (!limits.is_empty()).then_some(Self { limits, first_keyed, is_timed })
    }

    /// Takes the call as far through the limits with no key as it can go without waiting. If that is
    /// past them all, it takes no lock.
    #[inline]
    pub(in crate::engine) fn enter(&self, call: &mut Progress, side: Side) -> Result<(), Status> {
        self.take_step(0..self.first_keyed, call, None, side)
    }

    pub(in crate::engine) fn enter_keyed(
        &self,
        call: &mut Progress,
        parts: KeyParts<'_>,
        side: Side,
    ) -> Result<(), Status> {
        self.take_step(self.first_keyed..self.limits.len(), call, Some(parts), side)
    }

    /// Waits in the queue that the call joined `since` then. [`Self::resume`] must follow at once.
    pub(in crate::engine) async fn wait(
        &self,
        call: Progress,
        since: Instant,
        runtime: &RuntimeHandle,
    ) -> Turn {
        let limit = &self.limits[usize::from(call.passed)];
        let give_up_at = limit.settings.queue_timeout.and_then(|it| since.checked_add(it));
        // A call that has its permit may still have waited too long for a thread.
        if give_up_at.is_some_and(|at| rt::now() > at) {
            return Turn(Err(Refusal::QueueTimeout));
        }
        let answer = poll_fn(|cx| limit.limiter.permits.poll(call.arrival, cx));
        let answer = before(give_up_at, runtime, answer).await.ok_or(Refusal::QueueTimeout);
        Turn(answer.and_then(|admitted| admitted.ok_or(Refusal::Concurrency)))
    }

    /// Goes on from the end of a wait, perhaps to another queue.
    pub(in crate::engine) fn resume(
        &self,
        call: &mut Progress,
        turn: Turn,
        side: Side,
    ) -> Result<(), Status> {
        let (at, step) = (usize::from(call.passed), self.step_of(call));
        if let Err(refusal) = turn.0 {
            self.withdraw(call, step.end, true);
            return Err(self.limits[at].refuse(refusal, side));
        }
        (call.passed, call.stage) = (call.passed + 1, Stage::Outside);
        self.take_permits(step, call, side)
    }

    /// Whether an `auto` limit with a key has found overload.
    pub(in crate::engine) fn is_overloaded_by_key(&self) -> bool {
        self.limits[self.first_keyed..].iter().any(ScopeLimit::is_overloaded)
    }

    #[inline]
    fn take_step(
        &self,
        step: Range<usize>,
        call: &mut Progress,
        parts: Option<KeyParts<'_>>,
        side: Side,
    ) -> Result<(), Status> {
        for at in step.clone() {
            match self.limits[at].take_tokens(parts) {
                Ok(hold) if parts.is_some() => call.keys[at - self.first_keyed] = hold,
                Ok(_) => {}
                Err(refusal) => {
                    self.withdraw(call, at, true);
                    return Err(self.limits[at].refuse(refusal, side));
                }
            }
        }
        self.take_permits(step, call, side)
    }

    /// Takes the step's remaining permits, as far as the first queue.
    #[inline]
    fn take_permits(
        &self,
        step: Range<usize>,
        call: &mut Progress,
        side: Side,
    ) -> Result<(), Status> {
        for at in call.passed.into()..step.end {
            match self.limits[at].take_or_join(self.hold(call, at)) {
                Ok(None) => call.passed += 1,
                Ok(Some(arrival)) => {
                    (call.stage, call.arrival) = (Stage::Queued, arrival);
                    return Ok(());
                }
                Err(refusal) => {
                    self.withdraw(call, step.end, true);
                    return Err(self.limits[at].refuse(refusal, side));
                }
            }
        }
        call.stage = if step.end < self.limits.len() { Stage::BeforeKeys } else { Stage::Running };
        step.for_each(|at| self.limits[at].charge_other_arm(self.hold(call, at)));
        Ok(())
    }

    fn step_of(&self, call: &Progress) -> Range<usize> {
        let is_keyed = usize::from(call.passed) >= self.first_keyed;
        if is_keyed { self.first_keyed..self.limits.len() } else { 0..self.first_keyed }
    }

    #[inline]
    fn hold(&self, call: &Progress, at: usize) -> KeyHold {
        at.checked_sub(self.first_keyed).map(|keyed| call.keys[keyed]).unwrap_or_default()
    }
}

/// The way out.
impl Admission {
    /// Ends the call as far as `auto` is concerned.
    pub(in crate::engine) fn pass_headers(&self, call: &mut Progress, run: Run) {
        if call.stage == Stage::Running {
            call.stage = Stage::PastHeaders;
            let now = rt::now();
            let timed = self.limits.iter().filter(|limit| limit.is_timed);
            timed.for_each(|limit| limit.note_run(run, now));
            self.give_back(call, |counted| counted == Counted::ToHeaders);
        }
    }

    /// Gives back whatever the call holds. It keeps its tokens, unless it was still in a queue.
    #[inline]
    pub(in crate::engine) fn leave(&self, call: &mut Progress) {
        match call.stage {
            Stage::Outside => {}
            Stage::Queued => self.withdraw(call, self.step_of(call).end, false),
            Stage::BeforeKeys => self.give_back(call, |_| true),
            Stage::Running | Stage::PastHeaders => {
                let is_past_headers = call.stage == Stage::PastHeaders;
                self.give_back(call, |counted| counted == Counted::ToEnd || !is_past_headers);
                let keyed = self.limits[self.first_keyed..].iter().zip(call.keys);
                keyed.for_each(|(limit, hold)| limit.limiter.keys.leave(hold));
            }
        }
        *call = Progress::default();
    }

    /// For a call that will not run, and has the tokens of the first `charged` limits.
    #[cold]
    fn withdraw(&self, call: &mut Progress, charged: usize, is_refused: bool) {
        if call.is_queued() {
            let at = usize::from(call.passed);
            self.limits[at].cancel(self.hold(call, at), call.arrival);
        }
        self.give_back(call, |_| true);
        // Last, since a key's flow must end before its slot can go to another key.
        (0..charged).for_each(|at| self.limits[at].refund(self.hold(call, at), is_refused));
        *call = Progress::default();
    }

    #[inline]
    fn give_back(&self, call: &Progress, is_due: impl Fn(Counted) -> bool) {
        // Widest first, so that a waiter which the narrowest admits finds room in the others.
        for (at, limit) in self.limits[..call.passed.into()].iter().enumerate().rev() {
            if limit.counted != Counted::Never && is_due(limit.counted) {
                limit.give_back(self.hold(call, at));
            }
        }
    }
}
