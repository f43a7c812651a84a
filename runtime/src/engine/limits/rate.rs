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
    burst: u64,
    /// Debt that was waived when the burst shrank. It is owed again if the burst grows.
    waived: u64,
}

impl Earnings {
    /// Carries on from `earlier`, so that what was spent stays spent.
    pub(super) fn new(
        earlier: Option<Self>,
        per_second: f64,
        burst: u32,
        spending: &Spending,
        now: Instant,
    ) -> Self {
        let burst = u64::from(burst) * TOKEN;
        let mut new =
            earlier.unwrap_or(Self { since: now, until_then: 0, per_second, burst, waived: 0 });
        // Starting again would round down, and frequent updates would then starve a slow rate.
        if new.per_second != per_second {
            (new.until_then, new.since, new.per_second) = (new.at(now), now, per_second);
        }
        // The bucket is at worst empty. A fast rate's debt would take a slow one minutes to repay.
        let excess = spending.owed(&new, now).saturating_sub(burst);
        let owed_again = new.waived.min(burst.saturating_sub(new.burst));
        if owed_again > 0 {
            spending.take(&new, owed_again, u64::MAX, now);
        }
        let waived = new.waived + excess - owed_again;
        Self { until_then: new.until_then + excess, burst, waived, ..new }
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
    /// Takes a token, unless that would put the bucket more than its burst in debt.
    #[inline]
    pub(super) fn try_take(&self, earnings: &Earnings, now: Instant) -> bool {
        self.take(earnings, TOKEN, earnings.burst, now)
    }

    #[inline]
    fn take(&self, earnings: &Earnings, amount: u64, most_debt: u64, now: Instant) -> bool {
        let earned = earnings.at(now);
        let take = |spent: u64| {
            Some(spent.max(earned) + amount).filter(|spent| spent - earned <= most_debt)
        };
        self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).is_ok()
    }

    pub(super) fn give_back(&self) {
        self.0.fetch_sub(TOKEN, Ordering::Relaxed);
    }

    /// The tokens that have been spent and not yet earned back.
    pub(super) fn debt(&self, earnings: &Earnings, now: Instant) -> f64 {
        self.owed(earnings, now) as f64 / TOKEN as f64
    }

    fn owed(&self, earnings: &Earnings, now: Instant) -> u64 {
        self.0.load(Ordering::Relaxed).saturating_sub(earnings.at(now))
    }
}
