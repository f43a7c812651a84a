//! A delay is the doubled base moved by its jitter, and no input overflows or passes the maximum.

use std::time::Duration;

use arbitrary::Arbitrary;
use retune_core::budget::Backoff;

use crate::script::{self, Span};

/// The input of [`check`].
pub type Script = script::Script<Setup, Step>;

/// A backoff, valid or not.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    initial: Span,
    max: Span,
    jitter_ratio: Ratio,
}

/// One delay to compute: its doublings, as a number and a shift that shrinks it, and its draw.
#[derive(Arbitrary, Debug)]
pub struct Step(u32, u8, Ratio);

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Ratio {
    Quarters(u8),
    Fraction(u32),
    Any(f64),
}

impl From<Ratio> for f64 {
    fn from(ratio: Ratio) -> Self {
        match ratio {
            Ratio::Quarters(quarters) => f64::from(quarters % 5) / 4.0,
            Ratio::Fraction(part) => f64::from(part) / f64::from(u32::MAX),
            Ratio::Any(any) => any,
        }
    }
}

/// Compares each delay with the formula in floating point.
pub fn check(Script { setup, steps }: &Script) {
    let (initial, max): (Duration, Duration) = (setup.initial.into(), setup.max.into());
    let jitter_ratio = f64::from(setup.jitter_ratio);
    for &Step(doublings, shift, random) in steps {
        let (doublings, random) = (doublings.wrapping_shr(shift.into()), f64::from(random));
        let delay = Backoff { initial, max, jitter_ratio }.delay(doublings, random);
        assert!(delay <= max);
        if ![jitter_ratio, random].iter().all(|ratio| (0.0..=1.0).contains(ratio)) {
            continue;
        }
        let max = max.as_secs_f64();
        let base = (initial.as_secs_f64() * f64::from(doublings.min(200)).exp2()).min(max);
        let (low, high) = (base * (1.0 - jitter_ratio), base * (1.0 + jitter_ratio));
        let expected = (low + (high - low) * random).min(max);
        let rounding = 1e-9 + base * 1e-14;
        assert!((delay.as_secs_f64() - expected).abs() <= rounding, "{delay:?}, not {expected} s");
    }
}
