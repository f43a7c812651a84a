//! What calls write for one row of the statistics.

use std::array;
use std::sync::Arc;

use tonic::Code;

use crate::engine::latency::{LatencySample, RecentLatencies};
use crate::rt::OnceLock;
use crate::rt::atomic::{AtomicI64, AtomicU32, Ordering};

pub(super) const CODES: usize = Code::Unauthenticated as usize + 1;

#[derive(Default)]
pub(in crate::engine) struct Counters {
    /// Calls that began, less those that turned out to belong to another row.
    begun: AtomicI64,
    // These three hold only what has happened since the last drain.
    ended: [AtomicU32; CODES],
    refused: AtomicU32,
    latencies: RecentLatencies,
}

/// Where a method, an endpoint or a generation keeps its row, from its first counted call.
pub(in crate::engine) type CountersSlot = OnceLock<Arc<Counters>>;

/// The calls that ended between two drains.
pub(super) struct Ended {
    pub(super) by_code: [u32; CODES],
    pub(super) refused: u32,
    pub(super) latencies: LatencySample,
}

// Relaxed throughout: statistics that order nothing.
impl Counters {
    #[inline]
    pub(in crate::engine) fn begin(&self) {
        self.begun.fetch_add(1, Ordering::Relaxed);
    }

    /// Takes back a [`begin`](Self::begin).
    pub(in crate::engine) fn withdraw(&self) {
        self.begun.fetch_sub(1, Ordering::Relaxed);
    }

    /// A refused call has no latency, since that would make an overloaded server look quick.
    #[inline]
    pub(in crate::engine) fn end(&self, code: Code, micros_unless_refused: Option<u32>) {
        self.ended[code as usize].fetch_add(1, Ordering::Relaxed);
        match micros_unless_refused {
            Some(micros) => self.latencies.add(micros),
            None => _ = self.refused.fetch_add(1, Ordering::Relaxed),
        }
    }

    pub(super) fn begun(&self) -> i64 {
        self.begun.load(Ordering::Relaxed)
    }

    /// `None` if no call has ended since the last drain.
    pub(super) fn drain(&self) -> Option<Ended> {
        let by_code = array::from_fn(|code| self.ended[code].swap(0, Ordering::Relaxed));
        (by_code != [0; CODES]).then(|| Ended {
            by_code,
            refused: self.refused.swap(0, Ordering::Relaxed),
            latencies: self.latencies.drain(),
        })
    }
}
