//! What all the stages of one call share.

use std::task::{Context, Poll};

use retune_core::chain::{Halt, Stages};
use retune_core::completion::{Completion, Ending};
use tonic::Status;

use super::{Call, Outcome};
use crate::rt::{RuntimeHandle, SyncRefCell};

/// The innermost stage: the call itself, which the last interceptor's `next` runs.
pub(crate) trait Terminal: Sync {
    /// Applies what an interceptor has changed on the call that it is passing on.
    fn apply_changes(&self, call: &mut Call);
    fn start(&self, call: Call);
    fn poll(&self, cx: &mut Context<'_>) -> Poll<Outcome>;
    /// Drops the call before it has ended.
    fn abort(&self, status: &Status);
    /// The status that `ending` gives the call.
    fn status_of(&self, ending: Ending) -> Status;
    fn runtime(&self) -> &RuntimeHandle;
}

pub(crate) struct ChainContext<'a> {
    pub(crate) stages: SyncRefCell<Stages<'a>>,
    pub(super) terminal: &'a dyn Terminal,
}

impl<'a> ChainContext<'a> {
    #[inline]
    pub(crate) fn new(completion: &'a Completion, terminal: &'a dyn Terminal) -> Self {
        Self { stages: SyncRefCell::new(Stages::new(completion)), terminal }
    }

    #[cold]
    pub(super) fn status_of(&self, halt: Halt) -> Status {
        match halt {
            Halt::Abandoned => Status::cancelled("an outer interceptor ended the call"),
            Halt::Interrupted(ending) => self.terminal.status_of(ending),
        }
    }

    /// Ends a stage. Returns its outcome, which is the reason if it was halted, and any halted stage
    /// inside it that must be polled now.
    #[inline(always)]
    pub(super) fn exit(&self, stage: usize, returned: Outcome) -> (Outcome, Option<usize>) {
        let mut stages = self.stages.borrow_mut();
        let (halt, halted_inside) = (stages.exit(stage), stages.to_unwind(stage + 1));
        drop(stages);
        (halt.map_or(returned, |halt| Err(self.status_of(halt))), halted_inside)
    }
}
