//! One lane's two-phase epoch, which tells a writer when earlier readers have left.

use crate::sync::{self, AtomicUsize, COUNTER_START, Ordering};

/// Bit 0 of `entered` is the phase. Both counters count in the bits above it, and may wrap.
const PHASE: usize = 1;
const READER: usize = 2;

pub(super) struct Epoch {
    /// Readers that entered in the current phase.
    entered: AtomicUsize,
    /// Readers that left, by the phase in which they entered.
    left: [AtomicUsize; 2],
}

/// The phase in which a reader entered.
pub(super) struct Ticket(usize);

impl Epoch {
    pub(super) fn new() -> Self {
        Self {
            entered: AtomicUsize::new(COUNTER_START),
            left: [AtomicUsize::new(COUNTER_START), AtomicUsize::new(0)],
        }
    }

    #[inline]
    pub(super) fn enter(&self) -> Ticket {
        // Acquire: pairs with the flip. A reader that the writer did not count sees its swap.
        Ticket(self.entered.fetch_add(READER, Ordering::Acquire) & PHASE)
    }

    #[inline]
    pub(super) fn leave(&self, Ticket(phase): Ticket) {
        // Release: pairs with the writer's wait, so this read of the table precedes its free.
        self.left[phase].fetch_add(READER, Ordering::Release);
    }

    /// Ends `phase` and waits for the readers that entered in it. Later readers count towards the
    /// other phase, so they cannot starve the writer.
    pub(super) fn flip_and_wait(&self, phase: usize) {
        // Release: pairs with `enter`, and carries the swap that came before this flip.
        let readers = self.entered.swap(phase ^ PHASE, Ordering::Release) & !PHASE;
        // Relaxed: only arithmetic. It continues the readers' release sequences.
        self.left[phase].fetch_sub(readers, Ordering::Relaxed);
        let mut round = 0u32;
        // Acquire: pairs with `leave`.
        while self.left[phase].load(Ordering::Acquire) != 0 {
            sync::pause(round);
            round = round.saturating_add(1);
        }
    }
}
