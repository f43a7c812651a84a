//! A token bucket whose rate and size can change without refilling it.
//!
//! Tokens *earned* are a function of time, which each generation has its own copy of. Tokens
//! *spent* are one counter that all generations share. The difference is the bucket's debt.
//!
//! In a rollout each arm has a bucket at its own rate. A call needs a token from its own arm's, and
//! takes one from the other's if that has any, so each bucket is as it would be with all the calls.

use super::Arm;
use crate::rt::Instant;
use crate::rt::atomic::{AtomicU64, Ordering};

/// Both counts are in thousandths of a token.
const TOKEN: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rate {
    pub(super) per_second: f64,
    pub(super) burst: u32,
}

impl Rate {
    pub(super) fn new(per_second: Option<f64>, burst: Option<u32>) -> Option<Self> {
        let per_second = per_second?;
        Some(Self { per_second, burst: burst.unwrap_or(per_second.ceil() as u32) })
    }
}

/// The rates and earnings of both arms. Their spending is kept apart, since generations share it.
#[derive(Clone, Copy, Default)]
pub(super) struct Buckets {
    rates: [Option<Rate>; 2],
    /// Tokens go on being earned while an arm has no rate, in case it has one later.
    earnings: [Option<Earnings>; 2],
}

impl Buckets {
    /// Changes the rates, and keeps what was spent.
    pub(super) fn follow(&mut self, rates: [Option<Rate>; 2], spent: &[Spending; 2], now: Instant) {
        for arm in 0..2 {
            let Some(rate) = rates[arm].filter(|it| Some(*it) != self.rates[arm]) else { continue };
            let owed = |arm: usize| self.earnings[arm].map_or(0, |it| spent[arm].owed(&it, now));
            let elsewhere = owed(1 - arm);
            let new =
                Earnings::new(self.earnings[arm], rate.per_second, rate.burst, &spent[arm], now);
            // A rollout's start and its promotion carry the debt from one bucket to the other.
            let carried = elsewhere.min(new.burst).saturating_sub(spent[arm].owed(&new, now));
            if carried > 0 {
                spent[arm].take(&new, carried, u64::MAX, now);
            }
            self.earnings[arm] = Some(new);
        }
        self.rates = rates;
    }

    #[inline]
    pub(super) fn rate(&self, arm: Arm) -> Option<Rate> {
        self.rates[arm as usize]
    }

    /// Takes a token if the arm has a rate, unless that would leave less than the fraction `reserve`
    /// of the bucket's other tokens.
    #[inline]
    pub(super) fn try_take(
        &self,
        arm: Arm,
        spent: &[Spending; 2],
        reserve: f64,
        now: impl FnOnce() -> Instant,
    ) -> bool {
        let Some(earnings) = self.rate(arm).and(self.earnings[arm as usize].as_ref()) else {
            return true;
        };
        let reserved = ((earnings.burst - TOKEN) as f64 * reserve) as u64;
        spent[arm as usize].take(earnings, TOKEN, earnings.burst - reserved, now())
    }

    /// The tokens that have been spent and not yet earned back.
    pub(super) fn debt(&self, arm: Arm, spent: &[Spending; 2], now: Instant) -> f64 {
        let owed = self.earnings[arm as usize].map_or(0, |it| spent[arm as usize].owed(&it, now));
        owed as f64 / TOKEN as f64
    }

    pub(super) fn has_debt(&self, spent: &[Spending; 2], now: Instant) -> bool {
        [Arm::Stable, Arm::Candidate].into_iter().any(|arm| self.debt(arm, spent, now) > 0.0)
    }
}

#[derive(Clone, Copy)]
struct Earnings {
    since: Instant,
    until_then: u64,
    per_second: f64,
    burst: u64,
    /// Debt that was waived when the burst shrank. It is owed again if the burst grows.
    waived: u64,
}

impl Earnings {
    /// Carries on from `earlier`, so that what was spent stays spent.
    fn new(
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
    /// Takes `amount`, unless that would put the bucket more than `most_debt` in debt.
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

    fn owed(&self, earnings: &Earnings, now: Instant) -> u64 {
        self.0.load(Ordering::Relaxed).saturating_sub(earnings.at(now))
    }
}
