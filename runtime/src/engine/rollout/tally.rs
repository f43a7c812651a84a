//! Counts the calls of one method, in one step and one arm, with no lock.
//!
//! A call can be slow while it is still open, so each joins a *cohort* as it begins. The judge seals
//! a cohort, and closes it once the threshold for slowness has passed. Whatever is still in it then
//! is slow, and finds at its end that it has been counted.

use crate::rt::atomic::{AtomicU32, AtomicU64, Ordering};

/// A cohort's word has its number in the high half, and its open calls in the low half.
const NUMBER_SHIFT: u32 = 32;

#[derive(Default)]
pub(super) struct Tally {
    /// The cohort that calls join, and the one that is sealed, by the parity of their numbers.
    cohorts: [AtomicU64; 2],
    current: AtomicU32,
    /// Calls since the last drain: not failed, failed, not slow, slow.
    counts: [AtomicU32; 4],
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
    pub(super) fn end(&self, cohort: Cohort, has_failed: bool, is_slow: bool) {
        self.counts[usize::from(has_failed)].fetch_add(1, Ordering::Relaxed);
        let leave = |word: u64| ((word >> NUMBER_SHIFT) as u32 == cohort.number).then(|| word - 1);
        let word = &self.cohorts[usize::from(cohort.word)];
        if word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, leave).is_ok() {
            self.counts[2 + usize::from(is_slow)].fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Counts the sealed cohort's open calls as slow, and seals the current one. Only the judge does.
    pub(super) fn close_cohort(&self) {
        let next = self.current.load(Ordering::Relaxed).wrapping_add(1);
        let empty = u64::from(next) << NUMBER_SHIFT;
        let closed = self.cohorts[next as usize % 2].swap(empty, Ordering::Relaxed);
        self.current.store(next, Ordering::Relaxed);
        self.counts[3].fetch_add(closed as u32, Ordering::Relaxed);
    }

    /// The good and the bad calls since the last drain: by failure, and then by slowness.
    pub(super) fn drain(&self) -> [(u32, u32); 2] {
        let [fine, failed, on_time, slow] = self.counts.each_ref().map(|count| {
            // Most are zero, and a load leaves the line in the calls' caches.
            if count.load(Ordering::Relaxed) == 0 { 0 } else { count.swap(0, Ordering::Relaxed) }
        });
        [(fine, failed), (on_time, slow)]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Cohort {
    word: u8,
    number: u32,
}
