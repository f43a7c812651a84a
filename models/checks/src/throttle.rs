//! The throttle decides exactly as gRFC A6's bucket does when counted in whole thousandths.

use arbitrary::Arbitrary;
use retune_core::throttle::{Throttle, Tokens};

use crate::script;

/// The input of [`check`]. A step is whether an attempt failed.
pub type Script = script::Script<Shape, bool>;

/// Any valid throttle, half the time a small one whose level lands on the threshold.
#[derive(Arbitrary, Clone, Copy, Debug)]
pub struct Shape {
    small: bool,
    size: u16,
    ratio: u32,
}

/// The oracle, in thousandths of a token.
pub(super) struct Bucket {
    size: u32,
    ratio: u32,
    level: u32,
}

impl Bucket {
    pub(super) fn full(Shape { small, size, ratio }: Shape) -> Self {
        let (tokens, ratio) = match small {
            true => (u32::from(size % 12) + 1, (ratio % 15 + 1) * 100),
            false => (u32::from(size % 1000) + 1, ratio % 1_000_000 + 1),
        };
        Self { size: tokens * 1000, ratio, level: tokens * 1000 }
    }

    pub(super) fn throttle(&self) -> Throttle {
        Throttle { max_tokens: self.size / 1000, token_ratio: f64::from(self.ratio) / 1000.0 }
    }

    pub(super) fn spend(&mut self) -> bool {
        self.level = self.level.saturating_sub(1000);
        self.allows_retry()
    }

    pub(super) fn allows_retry(&self) -> bool {
        self.level > self.size / 2
    }

    pub(super) fn refund(&mut self) {
        self.level = self.size.min(self.level + self.ratio);
    }

    /// Checks that `tokens` is at this level, by spending both until they refuse.
    pub(super) fn drain_with(mut self, tokens: &Tokens) {
        while self.spend() {
            assert!(tokens.spend(&self.throttle()));
        }
        assert!(!tokens.spend(&self.throttle()));
    }
}

/// Runs `script` on both buckets.
pub fn check(Script { setup, steps }: &Script) {
    let (tokens, mut bucket) = (Tokens::full(), Bucket::full(*setup));
    for &failed in steps {
        if failed {
            assert_eq!(tokens.spend(&bucket.throttle()), bucket.spend());
        } else {
            tokens.refund(&bucket.throttle());
            bucket.refund();
        }
        assert_eq!(tokens.allow_retry(), bucket.allows_retry());
    }
    bucket.drain_with(&tokens);
}
