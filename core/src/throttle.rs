//! The token bucket of gRFC A6, which stops retries while most attempts fail.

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
pub struct Tokens(AtomicU64);

impl Tokens {
    /// A full bucket.
    pub fn full() -> Self {
        Self(AtomicU64::new(FULL))
    }

    /// Takes a token for a failed attempt. Returns whether a retry is still allowed.
    pub fn spend(&self, throttle: &Throttle) -> bool {
        self.change(|level| level.saturating_sub(throttle.cost())) > FULL / 2
    }

    /// Returns a successful call's share.
    pub fn refund(&self, throttle: &Throttle) {
        self.change(|level| level.saturating_add(throttle.refund()).min(FULL));
    }

    /// Returns the new level. An unchanged one is not written, so healthy calls share the line.
    fn change(&self, apply: impl Fn(u64) -> u64) -> u64 {
        let changed = |level| Some(apply(level)).filter(|new| *new != level);
        // Relaxed: the level is the only data, and its updates are ordered on this one atomic.
        let (Ok(old) | Err(old)) =
            self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, changed);
        apply(old)
    }
}
