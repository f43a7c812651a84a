//! A token bucket whose rate and size can change without refilling it.
//!
//! Tokens *earned* are a function of time, which each generation has its own copy of. Tokens
//! *spent* are one counter that all generations share. The difference is the bucket's debt.

use crate::rt::Instant;
use crate::rt::atomic::{AtomicU64, Ordering};

/// Both counts are in thousandths of a token.
const TOKEN: u64 = 1000;

#[derive(Clone, Copy)]
pub(super) struct Earnings {
    since: Instant,
    until_then: u64,
    per_second: f64,
}

impl Earnings {
    /// Carries on from `earlier`, so that what was spent stays spent.
    pub(super) fn new(earlier: Option<Self>, per_second: f64, now: Instant) -> Self {
        match earlier {
            // Starting again would round down, and frequent updates would then starve a slow rate.
            Some(same) if same.per_second == per_second => same,
            _ => Self { since: now, until_then: earlier.map_or(0, |it| it.at(now)), per_second },
        }
    }

    #[inline]
    fn at(&self, now: Instant) -> u64 {
        let seconds = now.saturating_duration_since(self.since).as_secs_f64();
        self.until_then + (seconds * self.per_second * TOKEN as f64) as u64
    }
}

#[derive(Default)]
pub(super) struct Spending(AtomicU64);

// Relaxed throughout: the count is the only data.
impl Spending {
    /// Takes a token, unless that would put the bucket more than `burst` in debt.
    #[inline]
    pub(super) fn try_take(&self, earnings: &Earnings, burst: u32, now: Instant) -> bool {
        let earned = earnings.at(now);
        let ceiling = earned + u64::from(burst) * TOKEN;
        let take = |spent: u64| Some(spent.max(earned) + TOKEN).filter(|spent| *spent <= ceiling);
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    pub(super) fn give_back(&self) {
        self.0.fetch_sub(TOKEN, Ordering::Relaxed);
    }

    /// The tokens that have been spent and not yet earned back.
    pub(super) fn debt(&self, earnings: &Earnings, now: Instant) -> f64 {
        self.0.load(Ordering::Relaxed).saturating_sub(earnings.at(now)) as f64 / TOKEN as f64
    }
}
