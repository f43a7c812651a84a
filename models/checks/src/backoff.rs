//! A delay is drawn evenly from the grown base's range of jitter, cut at the maximum. No input
//! overflows or passes the maximum.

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

/// One delay to compute: its steps, as a number and a shift that shrinks it, its draw, and how
/// far its multiplier is from 1 towards 5, unless it doubles.
#[derive(Arbitrary, Debug)]
pub struct Step(u32, u8, Ratio, Option<Ratio>);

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
    let backoff = Backoff { initial, max, jitter_ratio };
    for &Step(steps, shift, random, growth) in steps {
        let (steps, random) = (steps.wrapping_shr(shift.into()), f64::from(random));
        let growth = growth.map(f64::from);
        let multiplier = growth.map_or(2.0, |growth| 1.0 + 4.0 * growth);
        let delay = match growth {
            Some(_) => backoff.delay_by(multiplier, steps, random),
            None => backoff.delay(steps, random),
        };
        assert!(delay <= max);
        let mut ratios = [jitter_ratio, random].into_iter().chain(growth);
        if !ratios.all(|ratio| (0.0..=1.0).contains(&ratio)) {
            continue;
        }
        let max = max.as_secs_f64();
        let base = (initial.as_secs_f64() * multiplier.powf(steps.into()).min(f64::MAX)).min(max);
        let (low, high) = (base * (1.0 - jitter_ratio), base * (1.0 + jitter_ratio));
        let expected = low + (high.min(max) - low) * random;
        // A multiplier's base is cut to whole nanoseconds before the jitter, which may double it.
        let rounding = growth.map_or(2e-9, |_| 4e-9) + base * 1e-14;
        assert!((delay.as_secs_f64() - expected).abs() <= rounding, "{delay:?}, not {expected} s");
    }
}
