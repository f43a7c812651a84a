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
    states: [State; MAX_STAGES + 1],
    /// This stage and those inside it were abandoned, before any interruption.
    abandoned_from: usize,
    is_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// It has yet to enter, or has exited.
    Idle,
    Running,
    /// It is halted, and `next.run` has polled it since its owner last asked.
    Unwinding,
}

/// 64 interceptors, and the call itself.
const MAX_STAGES: usize = 65;

impl<'a> Stages<'a> {
    /// The most stages that one call can have.
    pub const MAX: usize = MAX_STAGES;

    /// No stage has entered. An interruption of `completion` halts them all.
    #[inline]
    pub fn new(completion: &'a Completion) -> Self {
        let (states, abandoned_from) = ([State::Idle; _], usize::MAX);
        Self { completion, entered: 0, states, abandoned_from, is_overdue: false }
    }

    /// Starts the next stage inwards, and returns its number.
    ///
    /// # Panics
    ///
    /// If [`Self::MAX`] stages have entered.
    #[inline]
    pub fn enter(&mut self) -> usize {
        let stage = self.entered;
        self.states[..Self::MAX][stage] = State::Running;
        self.entered += 1;
        stage
    }

    /// Ends a running stage, and abandons any that still run inside it. Returns why it was halted.
    #[inline]
    pub fn exit(&mut self, stage: usize) -> Option<Halt> {
        debug_assert_ne!(self.states[stage], State::Idle, "a stage exits once");
        self.states[stage] = State::Idle;
        if self.states[stage + 1] != State::Idle {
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
        if self.states[stage] == State::Unwinding {
            self.states[stage] = State::Running;
        }
    }

    /// Asked before each poll of a stage. A halted stage that has not called `next` has nothing to
    /// unwind, and is dropped. The innermost never calls it.
    #[inline]
    pub fn must_drop(&self, stage: usize) -> Option<Halt> {
        if self.entered > stage + 1 { None } else { self.halt(stage) }
    }

    /// `next.run` is about to poll `stage` again. A stage that is halted as it enters is dropped in
    /// its first poll, so that one need not be reported.
    #[inline]
    pub fn polled_by_next(&mut self, stage: usize) {
        if self.halt(stage).is_some() {
            self.states[stage] = State::Unwinding;
        }
    }

    /// The halted stage that the owner of `stage` must poll now, if any: that one, or once it has
    /// exited, the outermost that it left running.
    #[inline]
    pub fn to_unwind(&mut self, stage: usize) -> Option<usize> {
        // Whatever halts a stage halts those inside it, so this covers them all.
        self.halt(Self::MAX)?;
        let outermost = (stage..self.entered).find(|at| self.states[*at] != State::Idle)?;
        self.halt(outermost)?;
        // Polling it again would double the polls at each interceptor.
        let state = std::mem::replace(&mut self.states[outermost], State::Running);
        (state == State::Running).then_some(outermost)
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
        self.states[..self.entered].iter().any(|state| *state != State::Idle)
    }

    #[inline]
    fn halt(&self, stage: usize) -> Option<Halt> {
        if stage >= self.abandoned_from {
            return Some(Halt::Abandoned);
        }
        self.completion.is_interrupted().then(|| self.completion.ending())?.map(Halt::Interrupted)
    }
}
