//! The order in which one call enters and unwinds a chain of interceptors.
//!
//! A chain of `n` interceptors has `n + 1` *stages*, outermost first. The last is the call itself.
//! [`Walk`] holds no futures: its driver reports what the stages did and does what it answers.
//!
//! ```
//! use retune_core::chain::{Handoff, Walk};
//!
//! let mut walk = Walk::new(1);
//! assert_eq!(walk.descend(0), Some(1));            // the interceptor runs the call
//! assert_eq!(walk.interrupt(), Some(1));           // the deadline passes: drop the call
//! assert_eq!(walk.finish(1), Handoff::Interrupted(0));
//! assert_eq!(walk.finish(0), Handoff::Nobody);     // the caller has its status already
//! assert_eq!(walk.innermost(), None);
//! ```

/// The longest chain that a [`Walk`] can follow.
pub const MAX_INTERCEPTORS: usize = 64;

/// Who hears that a stage has finished, and what they are told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handoff {
    /// The outcome is the call's own.
    Caller,
    /// This stage gets the outcome.
    Outcome(usize),
    /// This stage gets the status of the interruption, whatever the inner one returned.
    Interrupted(usize),
    /// This stage gets CANCELLED, because a stage outside it gave up on the call.
    Abandoned(usize),
    /// Nobody is waiting for it any more.
    Nobody,
}

/// One call's place in its chain.
#[derive(Clone, Debug)]
pub struct Walk {
    /// The stage that is the call itself.
    last: usize,
    /// The latest stage to start. It alone has not yet called `next`.
    frontier: usize,
    /// One bit per stage that has started and not finished.
    live: u128,
    /// One bit per stage that has called `next` and is still owed its answer.
    waiting: u128,
    /// Stages from here inwards were given up on before any interruption.
    abandoned_from: usize,
    interrupted: bool,
}

impl Walk {
    /// Starts stage 0 of a chain of `interceptors`.
    ///
    /// # Panics
    ///
    /// If there are more than [`MAX_INTERCEPTORS`].
    pub fn new(interceptors: usize) -> Self {
        assert!(interceptors <= MAX_INTERCEPTORS, "the chain is too long");
        Self {
            last: interceptors,
            frontier: 0,
            live: bit(0),
            waiting: 0,
            abandoned_from: usize::MAX,
            interrupted: false,
        }
    }

    /// `stage` called `next`. Returns the stage to start, or `None` if it may not start one.
    pub fn descend(&mut self, stage: usize) -> Option<usize> {
        let cut_off = self.interrupted || stage >= self.abandoned_from;
        if cut_off || stage == self.last || self.live_frontier() != Some(stage) {
            return None;
        }
        self.frontier += 1;
        self.waiting |= bit(stage);
        self.live |= bit(self.frontier);
        Some(self.frontier)
    }

    /// `stage` answers the call itself. Like [`Walk::descend`], but the stage that it starts is
    /// the last, so the interceptors inside it never run.
    pub fn short_circuit(&mut self, stage: usize) -> Option<usize> {
        self.last = self.descend(stage)?;
        Some(self.last)
    }

    /// `stage` stopped waiting for `next`, or is about to finish. Returns a stage that the driver
    /// must drop and then [`finish`](Walk::finish): the one that has not called `next` yet.
    pub fn abandon(&mut self, stage: usize) -> Option<usize> {
        if !self.stop_waiting(stage) || self.interrupted {
            return None;
        }
        self.abandoned_from = self.abandoned_from.min(stage + 1);
        self.live_frontier()
    }

    /// Cancellation, the deadline or stop ended the call. Returns the same as [`Walk::abandon`].
    pub fn interrupt(&mut self) -> Option<usize> {
        self.interrupted = true;
        self.live_frontier()
    }

    /// `stage` returned or was dropped. Each waiting stage is named by at most one handoff.
    pub fn finish(&mut self, stage: usize) -> Handoff {
        if !self.is_live(stage) {
            return Handoff::Nobody;
        }
        self.live &= !bit(stage);
        match stage.checked_sub(1) {
            None if self.interrupted => Handoff::Nobody,
            None => Handoff::Caller,
            Some(outer) if !self.stop_waiting(outer) => Handoff::Nobody,
            Some(outer) if outer >= self.abandoned_from => Handoff::Abandoned(outer),
            Some(outer) if self.interrupted => Handoff::Interrupted(outer),
            Some(outer) => Handoff::Outcome(outer),
        }
    }

    /// The stage that is the call itself, or the answer that stands in for it.
    pub fn last(&self) -> usize {
        self.last
    }

    /// Whether `stage` has started and not finished.
    pub fn is_live(&self, stage: usize) -> bool {
        self.live & bit(stage) != 0
    }

    /// The innermost live stage, or `None` once the chain has unwound.
    pub fn innermost(&self) -> Option<usize> {
        self.live.checked_ilog2().map(|stage| stage as usize)
    }

    fn live_frontier(&self) -> Option<usize> {
        self.is_live(self.frontier).then_some(self.frontier)
    }

    /// Returns whether `stage` was waiting.
    fn stop_waiting(&mut self, stage: usize) -> bool {
        let was_waiting = self.waiting & bit(stage) != 0;
        self.waiting &= !bit(stage);
        was_waiting
    }
}

fn bit(stage: usize) -> u128 {
    1 << stage
}
