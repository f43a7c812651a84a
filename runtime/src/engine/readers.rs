//! What reads the records of all of an engine's calls. While nothing does, a call pays one load.

use super::method_names::MethodNames;
use super::record::CallRecord;
use super::statistics::Rows;
use crate::rt::OnceLock;
use crate::rt::atomic::{AtomicUsize, Ordering};

/// The bit of `Readers::active` that says there is a callback. The rest counts `Statistics`.
#[cfg(feature = "internals")]
const CALLBACK: usize = 1;
const STATISTICS: usize = 2;

type Callback = Box<dyn Fn(&CallRecord) + Send + Sync>;

#[derive(Default)]
pub(crate) struct Readers {
    active: AtomicUsize,
    /// For this repository's tests.
    pub(super) callback: OnceLock<Callback>,
    rows: OnceLock<Rows>,
    method_names: OnceLock<MethodNames>,
}

// Relaxed throughout: `active` only says where to look, and each `OnceLock` orders its contents.
impl Readers {
    #[inline]
    pub(super) fn any(&self) -> bool {
        self.active.load(Ordering::Relaxed) != 0
    }

    #[inline]
    pub(super) fn keeps_statistics(&self) -> bool {
        self.active.load(Ordering::Relaxed) >= STATISTICS
    }

    pub(super) fn add_statistics(&self) {
        self.rows();
        self.active.fetch_add(STATISTICS, Ordering::Relaxed);
    }

    pub(super) fn remove_statistics(&self) {
        self.active.fetch_sub(STATISTICS, Ordering::Relaxed);
    }

    /// Returns whether it is the first.
    #[cfg(feature = "internals")]
    pub(crate) fn set_callback(&self, callback: Callback) -> bool {
        self.active.fetch_or(CALLBACK, Ordering::Relaxed);
        self.callback.set(callback).is_ok()
    }

    #[inline]
    pub(super) fn rows(&self) -> &Rows {
        self.rows.get_or_init(Rows::default)
    }

    #[inline]
    pub(crate) fn method_names(&self) -> &MethodNames {
        self.method_names.get_or_init(MethodNames::default)
    }
}
