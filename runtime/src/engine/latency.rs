//! Histograms of how long calls take.

use std::time::Duration;

use histogram::{AtomicHistogram32, Config, Histogram};

/// Microseconds, in buckets that are at most an eighth as wide as their values.
const CONFIG: Config = match Config::new(3, 32) {
    Ok(config) => config,
    Err(_) => panic!("the powers are valid"),
};

/// The latencies that calls have added since it was last drained. Adding one takes no lock.
pub(super) struct RecentLatencies(AtomicHistogram32);

/// The latencies of one drain, without the empty buckets.
pub(super) struct LatencySample(Box<[(u32, u32)]>);

/// The sum of some samples.
pub(super) struct Latencies(Histogram);

/// A time as these histograms count it. It stops at 71 minutes.
#[inline]
pub(super) fn micros(time: Duration) -> u32 {
    time.as_micros().try_into().unwrap_or(u32::MAX)
}

impl Default for RecentLatencies {
    fn default() -> Self {
        Self(AtomicHistogram32::with_config(&CONFIG))
    }
}

impl RecentLatencies {
    #[inline]
    pub(super) fn add(&self, micros: u32) {
        _ = self.0.increment(micros.into());
    }

    pub(super) fn drain(&self) -> LatencySample {
        let drained = self.0.drain();
        let counts = drained.as_slice().iter().copied();
        LatencySample((0..).zip(counts).filter(|(_, count)| *count > 0).collect())
    }
}

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::with_config(&CONFIG))
    }
}

impl Latencies {
    pub(super) fn add(&mut self, sample: &LatencySample) {
        for &(bucket, count) in &sample.0 {
            self.0.as_mut_slice()[bucket as usize] += u64::from(count);
        }
    }

    /// The middle of the bucket that holds this quantile, unless there are no latencies.
    pub(super) fn quantile(&self, quantile: f64) -> Option<Duration> {
        let bucket = self.0.quantile_bucket(quantile).ok()??;
        Some(Duration::from_micros(bucket.start().midpoint(bucket.end())))
    }
}
