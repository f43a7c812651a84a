//! How a schedule tells the transport that a hedge has beaten an earlier attempt.

use std::sync::Arc;

use crate::rt::atomic::{AtomicBool, Ordering};

/// A flag that is set before the attempt is dropped, which then counts against its endpoint.
#[derive(Clone, Default)]
pub(crate) struct LostToHedge(Option<Arc<AtomicBool>>);

// Relaxed, both: it carries no data, and whoever drops the attempt gets it after this is set.
impl LostToHedge {
    #[inline]
    pub(super) fn new(is_possible: bool) -> Self {
        Self(is_possible.then(Arc::default))
    }

    pub(super) fn set(&self) {
        self.0.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
    }

    #[inline]
    pub(crate) fn is_set(&self) -> bool {
        self.0.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed))
    }
}
