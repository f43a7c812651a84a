//! A call ends exactly once, whichever of its possible endings comes first.

use crate::sync::{AtomicU8, Ordering};

/// What ended a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The outermost interceptor, or the call itself, gave a final status.
    Reply = 1,
    /// The caller went away.
    Cancelled,
    /// The deadline passed.
    Deadline,
    /// The grace of a stop ran out.
    Stopped,
}

const RUNNING: u8 = 0;

/// Records the first [`Ending`] that any thread offers.
///
/// ```
/// use retune_core::completion::{Completion, Ending};
///
/// let completion = Completion::default();
/// assert!(completion.settle(Ending::Deadline));
/// assert!(!completion.settle(Ending::Reply));
/// assert_eq!(completion.ending(), Some(Ending::Deadline));
/// assert!(completion.is_interrupted());
/// ```
#[derive(Debug, Default)]
pub struct Completion(AtomicU8);

impl Completion {
    /// Offers an ending. Exactly one offer returns `true`.
    #[inline]
    pub fn settle(&self, ending: Ending) -> bool {
        // Relaxed: the winner is decided on this one atomic, and no other data travels with it.
        let (success, failure) = (Ordering::Relaxed, Ordering::Relaxed);
        self.0.compare_exchange(RUNNING, ending as u8, success, failure).is_ok()
    }

    /// Whether an ending other than the reply has won.
    #[inline]
    pub fn is_interrupted(&self) -> bool {
        // Relaxed: as in `settle`.
        self.0.load(Ordering::Relaxed) > Ending::Reply as u8
    }

    /// The ending that won, if any has yet.
    #[inline]
    pub fn ending(&self) -> Option<Ending> {
        // Relaxed: as in `settle`.
        let winner = self.0.load(Ordering::Relaxed);
        [Ending::Reply, Ending::Cancelled, Ending::Deadline, Ending::Stopped]
            .into_iter()
            .find(|ending| *ending as u8 == winner)
    }
}
