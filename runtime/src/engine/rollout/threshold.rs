//! When a call of one method is slow: at twice the stable policy's p99, and 10 ms more.

use std::time::Duration;

use crate::engine::latency::{Latencies, RecentLatencies, micros};
use crate::rt::OnceLock;
use crate::rt::atomic::{AtomicU32, Ordering};

const MARGIN: Duration = Duration::from_millis(10);

/// No call is slow until the stable policy has had this many of its method.
const MIN_SAMPLES: u64 = 10;

/// What calls see of a method's threshold.
pub(super) struct Threshold {
    micros: AtomicU32,
    /// The judge makes it once the method has had a call, so that no call allocates.
    stable: OnceLock<RecentLatencies>,
}

/// What the judge keeps of it.
#[derive(Default)]
pub(super) struct Estimate {
    stable: Latencies,
    samples: u64,
    samples_at_last_update: u64,
    pub(super) threshold: Option<Duration>,
}

impl Default for Threshold {
    fn default() -> Self {
        Self { micros: AtomicU32::new(u32::MAX), stable: OnceLock::new() }
    }
}

// Relaxed, both: the number is the only data.
impl Threshold {
    #[inline]
    pub(super) fn is_passed_by(&self, micros: u32) -> bool {
        micros > self.micros.load(Ordering::Relaxed)
    }

    #[inline]
    pub(super) fn add_stable(&self, micros: u32) {
        self.stable.get().inspect(|latencies| latencies.add(micros));
    }

    /// Takes in `calls` more of the stable policy's. It works the threshold out again each time
    /// that they have grown by an eighth.
    pub(super) fn update(&self, estimate: &mut Estimate, calls: u64) {
        let recent = self.stable.get_or_init(RecentLatencies::default);
        estimate.samples += calls;
        let due = MIN_SAMPLES.max(estimate.samples_at_last_update * 9 / 8);
        if calls == 0 || estimate.samples < due {
            return;
        }
        estimate.samples_at_last_update = estimate.samples;
        estimate.stable.add(&recent.drain());
        estimate.threshold = estimate.stable.quantile(0.99).map(|p99| 2 * p99 + MARGIN);
        self.micros.store(estimate.threshold.map_or(u32::MAX, micros), Ordering::Relaxed);
    }
}
