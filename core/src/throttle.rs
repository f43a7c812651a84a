//! Token buckets: that of gRFC A6, which stops retries while most attempts fail, and one for hedges.

use crate::sync::{AtomicU64, Ordering};

/// The bucket's level is a fraction of its size, out of this. A new size therefore refills nothing.
const FULL: u64 = 1 << 60;

/// The shape of a retry throttle. Retries stop while the bucket is at most half full.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Throttle {
    /// The bucket's size, 1 to 1,000. A failed attempt takes one token.
    pub max_tokens: u32,
    /// The tokens that a successful call returns, 0.001 to 1,000, to three decimal places.
    pub token_ratio: f64,
}

impl Default for Throttle {
    /// Ten tokens, and one back for every ten successes.
    fn default() -> Self {
        Self { max_tokens: 10, token_ratio: 0.1 }
    }
}

impl Throttle {
    // Both round against retrying, so a bucket at exactly half counts as drained.
    fn cost(&self) -> u64 {
        FULL.div_ceil(self.max_tokens.max(1).into())
    }

    fn refund(&self) -> u64 {
        let thousandths = (self.token_ratio * 1000.0).round() as u64;
        (FULL / 1000 / u64::from(self.max_tokens.max(1))).saturating_mul(thousandths)
    }
}

/// One channel's tokens. They outlive any generation, and each use names the shape to apply.
///
/// ```
/// use retune_core::throttle::{Throttle, Tokens};
///
/// let (tokens, throttle) = (Tokens::full(), Throttle { max_tokens: 4, token_ratio: 1.0 });
/// assert!(tokens.spend(&throttle));
/// assert!(!tokens.spend(&throttle));
/// ```
#[derive(Debug)]
pub struct Tokens(AtomicU64);

impl Tokens {
    /// A full bucket.
    pub fn full() -> Self {
        Self(AtomicU64::new(FULL))
    }

    /// Takes a token for a failed attempt. Returns whether a retry is still allowed.
    pub fn spend(&self, throttle: &Throttle) -> bool {
        let spend = |level: u64| level.saturating_sub(throttle.cost());
        spend(change(&self.0, spend)) > FULL / 2
    }

    /// Returns a successful call's share.
    pub fn refund(&self, throttle: &Throttle) {
        change(&self.0, |level| level.saturating_add(throttle.refund()).min(FULL));
    }

    /// Whether the bucket is more than half full.
    pub fn allow_retry(&self) -> bool {
        change(&self.0, |level| level) > FULL / 2
    }
}

/// One channel's tokens for hedges, in thousandths. They outlive any generation.
///
/// ```
/// let tokens = retune_core::throttle::HedgeTokens::full();
/// assert_eq!((0..500).filter(|_| tokens.spend()).count(), 100);
/// (0..10).for_each(|_| tokens.earn(0.1));
/// assert!(tokens.spend() && !tokens.spend());
/// ```
#[derive(Debug)]
pub struct HedgeTokens(AtomicU64);

impl HedgeTokens {
    const ONE: u64 = 1000;
    const FULL: u64 = 100 * Self::ONE;

    /// A hundred tokens, which is all that it holds.
    pub fn full() -> Self {
        Self(AtomicU64::new(Self::FULL))
    }

    /// Adds a call's share, to three decimal places.
    pub fn earn(&self, tokens: f64) {
        let share = (tokens * Self::ONE as f64).round() as u64;
        change(&self.0, |level| level.saturating_add(share).min(Self::FULL));
    }

    /// Takes a token, if there is a whole one.
    pub fn spend(&self) -> bool {
        change(&self.0, |level| level.checked_sub(Self::ONE).unwrap_or(level)) >= Self::ONE
    }
}

/// Returns the old level. An unchanged one is not written, so healthy calls share the line.
fn change(level: &AtomicU64, apply: impl Fn(u64) -> u64) -> u64 {
    let changed = |old| Some(apply(old)).filter(|new| *new != old);
    // Relaxed: the level is the only data, and its updates are ordered on this one atomic.
    let (Ok(old) | Err(old)) = level.fetch_update(Ordering::Relaxed, Ordering::Relaxed, changed);
    old
}
