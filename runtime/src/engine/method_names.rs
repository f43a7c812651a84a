//! Numbers the methods that an engine has seen, so that counts can be kept in arrays.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::rt::atomic::{AtomicU16, Ordering};
use crate::rt::{Mutex, OnceLock, lock};

/// A method's number, below [`MethodNames::MAX`].
pub(crate) type MethodId = u16;

/// Stands for every method that has no number of its own.
pub(crate) const OTHER: MethodId = 0;

/// A table that only grows, to a fixed size. Looking a path up takes no lock.
pub(crate) struct MethodNames {
    /// An open-addressed index into `paths`, never more than half full. `OTHER` marks a free slot.
    slots: Box<[AtomicU16]>,
    paths: Box<[OnceLock<Box<str>>]>,
    /// How many numbers have been given out. Adding a path takes this lock.
    count: Mutex<MethodId>,
}

impl Default for MethodNames {
    fn default() -> Self {
        Self {
            slots: (0..Self::SLOTS).map(|_| AtomicU16::new(OTHER)).collect(),
            paths: (0..Self::MAX).map(|_| OnceLock::new()).collect(),
            count: Mutex::new(OTHER + 1),
        }
    }
}

// Relaxed throughout: a slot only says where to look, and each path's `OnceLock` orders its text.
impl MethodNames {
    pub(crate) const MAX: usize = 512;
    const SLOTS: usize = 2 * Self::MAX;
    pub(crate) const MAX_PATH_BYTES: usize = 256;

    #[inline]
    pub(crate) fn find(&self, path: &str) -> Option<MethodId> {
        self.probe(path).ok()
    }

    /// Gives `path` a number, unless the table is full or the path too long.
    #[cold]
    pub(crate) fn add(&self, path: &str) -> MethodId {
        if self.is_full() || path.len() > Self::MAX_PATH_BYTES {
            return OTHER;
        }
        let mut count = lock(&self.count);
        self.probe(path).unwrap_or_else(|free_slot| {
            let Some(entry) = self.paths.get(usize::from(*count)) else { return OTHER };
            _ = entry.set(path.into());
            free_slot.store(*count, Ordering::Relaxed);
            *count += 1;
            *count - 1
        })
    }

    pub(crate) fn is_full(&self) -> bool {
        self.paths[Self::MAX - 1].get().is_some()
    }

    /// How many numbers are in use, `OTHER` included.
    pub(crate) fn count(&self) -> usize {
        usize::from(*lock(&self.count))
    }

    pub(crate) fn name(&self, method: MethodId) -> &str {
        self.path(method).unwrap_or("other")
    }

    /// `None` for `OTHER`.
    #[inline]
    pub(crate) fn path(&self, method: MethodId) -> Option<&str> {
        self.paths[usize::from(method)].get().map(|path| &**path)
    }

    /// The path's number, or else the slot where that belongs.
    #[inline]
    fn probe(&self, path: &str) -> Result<MethodId, &AtomicU16> {
        let mut at = FxBuildHasher.hash_one(path.as_bytes()) as usize;
        loop {
            let slot = &self.slots[at % Self::SLOTS];
            match slot.load(Ordering::Relaxed) {
                OTHER => return Err(slot),
                method if self.path(method) == Some(path) => return Ok(method),
                _ => at = at.wrapping_add(1),
            }
        }
    }
}
