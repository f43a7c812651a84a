//! Keeps a candidate from being blamed only because its failures come sooner.
//!
//! When a backend hangs, a candidate with a shorter timeout fails its calls while the stable policy's
//! are still open, and about to fail too. So the late failures of both are held back, and are shown
//! to the judge together once the stable policy's open calls no longer leave the comparison in doubt.

use std::mem;
use std::time::Duration;

use super::verdict::{BadCalls, Figures};

/// A failure is *late* after this long. Earlier ones count at once, since to wait for the stable
/// policy's open calls would let a candidate that refuses everything run for as long as those do.
pub(super) const LATE_MICROS: u32 = 200_000;

/// Those of one method in one step.
#[derive(Clone, Default)]
pub(super) struct LateFailures {
    stable: u64,
    candidate: u64,
    /// When the holding began, or else when the stable policy last had one.
    waiting_since: Duration,
}

/// What the stable policy's open calls may yet do.
pub(super) struct Outlook {
    pub(super) open_calls: u64,
    /// The candidate's share of calls.
    pub(super) share: f64,
    /// If none of them fails for this long, they are taken to be well.
    pub(super) patience: Duration,
}

impl LateFailures {
    pub(super) fn is_empty(&self) -> bool {
        self.stable + self.candidate == 0
    }

    pub(super) fn hold(&mut self, [stable, candidate]: [u32; 2], now: Duration) {
        if self.is_empty() || stable > 0 {
            self.waiting_since = now;
        }
        self.stable += u64::from(stable);
        self.candidate += u64::from(candidate);
    }

    /// Gives up all that it holds, unless the open calls may yet make up for the candidate's lead.
    pub(super) fn release(&mut self, outlook: &Outlook, now: Duration) -> Option<Figures> {
        let as_candidates = |stable: u64| stable as f64 * outlook.share / (1.0 - outlook.share);
        let if_all_fail = as_candidates(self.stable + outlook.open_calls);
        // Four standard deviations, and four calls for when there are too few to have any.
        let by_chance = 4.0 * (if_all_fail / (1.0 - outlook.share)).sqrt() + 4.0;
        let candidate = self.candidate as f64;
        let is_in_doubt = outlook.open_calls > 0
            && candidate > as_candidates(self.stable)
            && candidate < if_all_fail + by_chance
            && now - self.waiting_since < outlook.patience;
        (!is_in_doubt).then(|| {
            let Self { stable, candidate, .. } = mem::take(self);
            let [stable, candidate] = [stable, candidate].map(|bad| BadCalls { bad, calls: bad });
            Figures { stable, candidate }
        })
    }
}
