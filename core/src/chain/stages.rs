//! Which of a call's stages have entered, and which must unwind.

use crate::completion::{Completion, Ending};

/// Why a stage is *halted*. Its outer neighbour gets this in place of what the stage returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// An outer interceptor dropped its `next.run`, or returned without its outcome.
    Abandoned,
    /// Something other than the reply has ended the whole call.
    Interrupted(Ending),
}

/// The stages of one call, numbered from 0 for the outermost.
///
/// A stage is *running* from [`enter`](Self::enter) to [`exit`](Self::exit). Normally its outer
/// neighbour polls it through `next.run`. A halted stage must unwind even if that stops, so whoever
/// owns the stage asks [`to_unwind`](Self::to_unwind) after each poll.
///
/// ```
/// use retune_core::chain::{Halt, Stages};
/// use retune_core::completion::{Completion, Ending};
///
/// let completion = Completion::default();
/// let mut stages = Stages::new(&completion);
/// let (interceptor, call) = (stages.enter(), stages.enter());
/// completion.settle(Ending::Deadline);
///
/// let halt = Some(Halt::Interrupted(Ending::Deadline));
/// assert_eq!((stages.must_drop(interceptor), stages.must_drop(call)), (None, halt));
/// assert_eq!((stages.exit(call), stages.exit(interceptor)), (halt, halt));
/// assert!(!stages.is_running());
/// ```
#[derive(Debug)]
pub struct Stages<'a> {
    completion: &'a Completion,
    entered: usize,
    /// A bit for each running stage.
    running: u128,
    /// A bit for each halted stage that `next.run` has polled since its owner last asked.
    polled: u128,
    /// This stage and those inside it were abandoned, before any interruption.
    abandoned_from: usize,
    is_overdue: bool,
}

impl<'a> Stages<'a> {
    /// The most stages that one call can have.
    pub const MAX: usize = u128::BITS as usize - 1;

    /// No stage has entered. An interruption of `completion` halts them all.
    #[inline]
    pub fn new(completion: &'a Completion) -> Self {
        let abandoned_from = Self::MAX;
        Self { completion, entered: 0, running: 0, polled: 0, abandoned_from, is_overdue: false }
    }

    /// Starts the next stage inwards, and returns its number.
    ///
    /// # Panics
    ///
    /// If [`Self::MAX`] stages have entered.
    #[inline]
    pub fn enter(&mut self) -> usize {
        let stage = self.entered;
        assert!(stage < Self::MAX, "a call has too many stages");
        self.entered += 1;
        self.running |= 1 << stage;
        stage
    }

    /// Ends a running stage, and abandons any that still run inside it. Returns why it was halted.
    #[inline]
    pub fn exit(&mut self, stage: usize) -> Option<Halt> {
        debug_assert!(self.running & 1 << stage != 0, "a stage exits once");
        self.running &= !(1 << stage);
        if self.running >> stage != 0 {
            self.abandon(stage + 1);
        }
        self.halt(stage)
    }

    /// Halts `stage` and those inside it, since `next.run` will not poll it again.
    pub fn abandon(&mut self, stage: usize) {
        if !self.completion.is_interrupted() {
            self.abandoned_from = self.abandoned_from.min(stage);
        }
        // The waker of that last poll may be gone, so the owner must poll the stage again.
        self.polled &= !(1 << stage);
    }

    /// Asked before each poll of a stage. A halted stage that has not called `next` has nothing to
    /// unwind, and is dropped. The innermost never calls it.
    #[inline]
    pub fn must_drop(&self, stage: usize) -> Option<Halt> {
        self.halt(stage).filter(|_| self.entered <= stage + 1)
    }

    /// `next.run` is about to poll `stage`.
    #[inline]
    pub fn polled_by_next(&mut self, stage: usize) {
        if self.halt(stage).is_some() {
            self.polled |= 1 << stage;
        }
    }

    /// The halted stage that the owner of `stage` must poll now, if any: that one, or once it has
    /// exited, the outermost that it left running.
    #[inline]
    pub fn to_unwind(&mut self, stage: usize) -> Option<usize> {
        // Whatever halts a stage halts those inside it, so this covers them all.
        self.halt(Self::MAX - 1)?;
        let running = self.running >> stage;
        let outermost = (running != 0).then(|| stage + running.trailing_zeros() as usize)?;
        self.halt(outermost)?;
        // Polling it again would double the polls at each interceptor.
        let was_polled = outermost == stage && self.polled & 1 << stage != 0;
        self.polled &= !(1 << stage);
        (!was_polled).then_some(outermost)
    }

    /// The time for unwinding is up.
    pub fn expire(&mut self) {
        self.is_overdue = true;
    }

    /// Asked when a stage is pending and has nothing more to unwind now. Once the time is up, that
    /// stage is dropped.
    #[inline]
    pub fn is_overdue(&self, stage: usize) -> Option<Halt> {
        self.is_overdue.then(|| self.halt(stage))?
    }

    /// Whether any stage is running.
    #[inline]
    pub fn is_running(&self) -> bool {
        self.running != 0
    }

    #[inline]
    fn halt(&self, stage: usize) -> Option<Halt> {
        if stage >= self.abandoned_from {
            return Some(Halt::Abandoned);
        }
        self.completion.is_interrupted().then(|| self.completion.ending())?.map(Halt::Interrupted)
    }
}
