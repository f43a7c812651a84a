//! Counts the calls of one method, in one step and one arm, with no lock.
//!
//! A call can be slow while it is still open, so each joins a *cohort* as it begins. The judge seals
//! a cohort, and closes it once the threshold for slowness has passed. Whatever is still in it then
//! is slow, and finds at its end that it has been counted. A call that ends slow stays in its cohort,
//! so that it counts no sooner than the other arm's calls which are still open.

use crate::rt::atomic::{AtomicU32, AtomicU64, Ordering};

/// A cohort's word has its number in the high half, and its calls in the low half.
const NUMBER_SHIFT: u32 = 32;

#[derive(Default)]
pub(super) struct Tally {
    /// The cohort that calls join, and the one that is sealed, by the parity of their numbers.
    cohorts: [AtomicU64; 2],
    current: AtomicU32,
    /// Calls since the last drain: one count for each [`Ending`], then those not slow and those slow.
    counts: [AtomicU32; 5],
}

const ON_TIME: usize = 3;
const SLOW: usize = 4;

#[derive(Clone, Copy)]
pub(super) enum Ending {
    Fine,
    Failed,
    FailedLate,
}

/// The calls that a tally has counted between two drains.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Drained {
    pub(super) fine: u32,
    pub(super) failed: u32,
    pub(super) failed_late: u32,
    pub(super) on_time: u32,
    pub(super) slow: u32,
}

impl Drained {
    pub(super) fn ended(&self) -> u64 {
        [self.fine, self.failed, self.failed_late].map(u64::from).iter().sum()
    }
}

// Relaxed throughout: each word is the only data that it guards. A call that reads a stale
// `current` joins the other cohort, and learns from that word which one it is in.
impl Tally {
    /// Returns the call's cohort.
    #[inline]
    pub(super) fn begin(&self) -> Cohort {
        let word = self.current.load(Ordering::Relaxed) % 2;
        let joined = self.cohorts[word as usize].fetch_add(1, Ordering::Relaxed);
        Cohort { word: word as u8, number: (joined >> NUMBER_SHIFT) as u32 }
    }

    #[inline]
    pub(super) fn end(&self, cohort: Cohort, ending: Ending, is_slow: bool) {
        self.counts[ending as usize].fetch_add(1, Ordering::Relaxed);
        if is_slow {
            return;
        }
        let leave = |word: u64| ((word >> NUMBER_SHIFT) as u32 == cohort.number).then(|| word - 1);
        let word = &self.cohorts[usize::from(cohort.word)];
        if word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, leave).is_ok() {
            self.counts[ON_TIME].fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Counts the sealed cohort's calls as slow, and seals the current one. Only the judge does.
    pub(super) fn close_cohort(&self) {
        let next = self.current.load(Ordering::Relaxed).wrapping_add(1);
        let empty = u64::from(next) << NUMBER_SHIFT;
        let closed = self.cohorts[next as usize % 2].swap(empty, Ordering::Relaxed);
        self.current.store(next, Ordering::Relaxed);
        self.counts[SLOW].fetch_add(closed as u32, Ordering::Relaxed);
    }

    /// The calls that have begun, and have not been counted as slow or on time.
    pub(super) fn in_cohorts(&self) -> u64 {
        self.cohorts.iter().map(|word| u64::from(word.load(Ordering::Relaxed) as u32)).sum()
    }

    pub(super) fn drain(&self) -> Drained {
        let [fine, failed, failed_late, on_time, slow] = self.counts.each_ref().map(|count| {
            // Most are zero, and a load leaves the line in the calls' caches.
            if count.load(Ordering::Relaxed) == 0 { 0 } else { count.swap(0, Ordering::Relaxed) }
        });
        Drained { fine, failed, failed_late, on_time, slow }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cohort {
    word: u8,
    number: u32,
}
