//! Interceptors that write down what happens to them, and the rules that this must obey.

use std::sync::Arc;

use tonic::{Code, Status};

use crate::interceptor::{Call, Chain, Interceptor, Next, Outcome};
use crate::rt::{self, Latch, SyncRefCell};
use crate::scene::timeout_of;

#[derive(Default)]
pub struct Journal {
    entries: SyncRefCell<Vec<Entry>>,
    /// The outermost interceptor has its outcome.
    pub unwound: Latch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Entry {
    /// 0 around the call, or the number of an attempt.
    attempt: u32,
    generation: u64,
    position: usize,
    event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    CalledNext,
    Unwound(Code),
}

pub struct Recorder {
    journal: Arc<Journal>,
    generation: u64,
    position: usize,
}

impl Journal {
    /// Two interceptors for this generation. The inner one waits on its way out.
    pub fn chain(self: &Arc<Self>, generation: u64) -> Chain {
        (0..2)
            .map(|position| Recorder { journal: Arc::clone(self), generation, position })
            .collect()
    }

    /// The generation that the call ran under, if it reached an interceptor.
    pub fn generation(&self) -> Option<u64> {
        self.entries.borrow_mut().first().map(|entry| entry.generation)
    }

    /// What the call's outermost interceptor got.
    pub fn outermost(&self) -> Option<Code> {
        self.entries.borrow_mut().iter().find_map(|entry| match entry {
            Entry { attempt: 0, position: 0, event: Event::Unwound(code), .. } => Some(*code),
            _ => None,
        })
    }

    /// Whoever called `next` unwound once, innermost first, and all on one generation.
    pub fn check_one_call(&self) {
        let entries = self.entries.borrow_mut().clone();
        assert!(entries.iter().all(|it| it.generation == entries[0].generation), "{entries:?}");
        for attempt in 0..=entries.iter().map(|entry| entry.attempt).max().unwrap_or(0) {
            let own = entries.iter().filter(|entry| entry.attempt == attempt);
            let seen: Vec<_> = own.map(|it| (it.position, it.event == Event::CalledNext)).collect();
            let inward = (0..seen.len() / 2).map(|position| (position, true));
            let outward = (0..seen.len() / 2).rev().map(|position| (position, false));
            assert_eq!(seen, inward.chain(outward).collect::<Vec<_>>(), "{entries:?}");
        }
    }
}

impl Interceptor for Recorder {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        let Self { ref journal, generation, position } = *self;
        let attempt = call.attempt();
        let write = |event| {
            journal.entries.borrow_mut().push(Entry { attempt, generation, position, event })
        };
        assert_eq!(call.generation(), generation, "an interceptor of another generation");
        if let Some(deadline) = call.deadline().filter(|_| attempt == 0) {
            // Each generation has its own timeout, and the clock moves by less than they differ.
            let allowed = deadline - rt::start();
            let is_own = (timeout_of(generation)..timeout_of(generation + 1)).contains(&allowed);
            assert!(is_own, "a deadline of another generation");
        }

        write(Event::CalledNext);
        let outcome = next.run(call).await;
        write(Event::Unwound(outcome.as_ref().map_or_else(Status::code, |_| Code::Ok)));
        match position {
            0 if attempt == 0 => journal.unwound.set(),
            0 => {}
            _ => {
                // One poll of the driver can poll an interrupted interceptor more than once.
                let is_late = outcome.as_ref().is_err_and(|it| it.code() == Code::DeadlineExceeded);
                for _ in 0..if is_late { 4 } else { 1 } {
                    shuttle::future::yield_now().await;
                }
            }
        }
        outcome
    }
}
