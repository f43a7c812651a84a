//! What the sources of a policy tell its metrics.

// Sources write it and metrics read it, and each is a feature.
#![cfg_attr(not(all(feature = "opentelemetry", feature = "config")), allow(dead_code))]

use std::sync::Arc;

use crate::rt::atomic::{AtomicU64, Ordering};

/// Totals over every source of one channel, server or layer.
#[derive(Default)]
pub(crate) struct SourceCounts {
    rejected: AtomicU64,
    stale: AtomicU64,
    unreachable: AtomicU64,
}

// Relaxed throughout: statistics that order nothing.
impl SourceCounts {
    pub(crate) fn join(self: &Arc<Self>) -> SourceEntry {
        SourceEntry { counts: Arc::clone(self), is_stale: false, is_unreachable: false }
    }

    pub(crate) fn rejected_documents(&self) -> u64 {
        self.rejected.load(Ordering::Relaxed)
    }

    pub(crate) fn stale(&self) -> u64 {
        self.stale.load(Ordering::Relaxed)
    }

    pub(crate) fn unreachable(&self) -> u64 {
        self.unreachable.load(Ordering::Relaxed)
    }
}

/// One source's part in the counts. Once it is dropped, that source is neither stale nor
/// unreachable.
pub(crate) struct SourceEntry {
    counts: Arc<SourceCounts>,
    is_stale: bool,
    is_unreachable: bool,
}

impl SourceEntry {
    pub(crate) fn count_rejection(&self) {
        self.counts.rejected.fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn set_stale(&mut self, is_stale: bool) {
        set(&mut self.is_stale, is_stale, &self.counts.stale);
    }

    pub(crate) fn set_unreachable(&mut self, is_unreachable: bool) {
        set(&mut self.is_unreachable, is_unreachable, &self.counts.unreachable);
    }
}

impl Drop for SourceEntry {
    fn drop(&mut self) {
        self.set_stale(false);
        self.set_unreachable(false);
    }
}

/// Keeps `total` equal to the number of flags that are set.
fn set(flag: &mut bool, value: bool, total: &AtomicU64) {
    match (std::mem::replace(flag, value), value) {
        (false, true) => _ = total.fetch_add(1, Ordering::Relaxed),
        (true, false) => _ = total.fetch_sub(1, Ordering::Relaxed),
        _ => {}
    }
}
