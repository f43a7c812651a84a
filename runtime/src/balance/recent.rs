//! How an endpoint's latest calls have gone: how many failed, and how long they took.

use std::time::Duration;

use crate::rt::Instant;
use crate::rt::atomic::AtomicU64;
use crate::rt::atomic::Ordering::Relaxed;

/// Added to each latency, in microseconds, so that the jitter of very quick calls counts for little.
const FLOOR: f32 = 500.0;
/// The mean is over about this many calls.
const MEMORY: u16 = 8;
/// With fewer samples than this, an endpoint is neither slower nor quicker than another.
const MIN_SAMPLES: u16 = 3;
/// A sample counts as at most this many doublings from the mean, so one stray call makes no
/// endpoint slow.
const MAX_STEP: f32 = 3.0;

/// No results, in the form of [`Recent::results`].
const NO_RESULTS: u64 = 1;
const FULL: u64 = 1 << 63;

// Relaxed throughout: these only steer picks and inform reports, and a lost update loses a sample.
pub(super) struct Recent {
    origin: Instant,
    /// A bit for each of the last 63 results, set if it failed, below one set bit that marks the end.
    results: AtomicU64,
    /// A packed [`Latency`].
    latency: AtomicU64,
}

/// A moment, in microseconds. It wraps after 71 minutes.
#[derive(Clone, Copy, Default)]
pub(super) struct Stamp(u32);

impl Recent {
    pub(super) fn new(now: Instant) -> Self {
        Self { origin: now, results: AtomicU64::new(NO_RESULTS), latency: AtomicU64::new(0) }
    }

    pub(super) fn record_result(&self, has_failed: bool) {
        let results = self.results.load(Relaxed);
        let next = results << 1 | results & FULL | u64::from(has_failed);
        if next != results {
            self.results.store(next, Relaxed);
        }
    }

    /// Whether there are at least 16 results, and none is a failure.
    #[inline]
    pub(super) fn is_uneventful(&self) -> bool {
        let results = self.results.load(Relaxed);
        results >> 16 != 0 && results & (results - 1) == 0
    }

    pub(super) fn failure_rate(&self) -> f64 {
        let results = self.results.load(Relaxed);
        f64::from(results.count_ones() - 1) / f64::from(results.ilog2().max(1))
    }

    pub(super) fn stamp(&self, now: Instant) -> Stamp {
        Stamp(now.saturating_duration_since(self.origin).as_micros() as u32)
    }

    /// A slow endpoint gets few calls, so a probe that is far quicker than its mean replaces that.
    pub(super) fn record_latency(&self, sent: Stamp, is_probe: bool, now: Instant) {
        let sample = (self.stamp(now).0.wrapping_sub(sent.0) as f32 + FLOOR).log2();
        let Latency { mean, spread, samples } = self.latency();
        let next = if samples == 0 || is_probe && sample < mean - 1.0 - spread / 2.0 {
            Latency { mean: sample, spread: 0.0, samples: 1 }
        } else {
            let samples = MEMORY.min(samples + 1);
            let (step, share) = (sample - mean, f32::from(samples).recip());
            Latency {
                mean: mean + step.clamp(-MAX_STEP, MAX_STEP) * share,
                spread: spread + (step.abs() - spread) * share,
                samples,
            }
        };
        self.latency.store(next.pack(), Relaxed);
    }

    #[inline]
    pub(super) fn latency(&self) -> Latency {
        Latency::unpack(self.latency.load(Relaxed))
    }
}

/// A moving average of the logarithm of latency. An average of latency itself would follow the
/// slowest method alone.
#[derive(Clone, Copy)]
pub(super) struct Latency {
    mean: f32,
    /// The mean distance of a sample from `mean`.
    spread: f32,
    samples: u16,
}

impl Latency {
    const SPREAD_UNIT: f32 = 1.0 / 1024.0;

    #[inline]
    fn unpack(word: u64) -> Self {
        Self {
            mean: f32::from_bits(word as u32),
            spread: f32::from((word >> 32) as u16) * Self::SPREAD_UNIT,
            samples: (word >> 48) as u16,
        }
    }

    fn pack(self) -> u64 {
        let spread = (self.spread / Self::SPREAD_UNIT) as u16;
        u64::from(self.mean.to_bits()) | u64::from(spread) << 32 | u64::from(self.samples) << 48
    }

    pub(super) fn typical(self) -> Option<Duration> {
        let micros = || (self.mean.exp2() - FLOOR).round() as u64;
        (self.samples > 0).then(|| Duration::from_micros(micros()))
    }

    /// How many times slower than `other` this is. It is 1 unless the gap is over twofold and too
    /// wide for chance, so that endpoints that are alike keep the shares of their weights.
    #[inline]
    pub(super) fn slowdown(self, other: Self) -> f64 {
        let gap = self.mean - other.mean;
        let is_slower = gap > 1.0
            && gap > (self.spread + other.spread) / 2.0
            && self.samples.min(other.samples) >= MIN_SAMPLES;
        if is_slower { gap.exp2().into() } else { 1.0 }
    }
}
