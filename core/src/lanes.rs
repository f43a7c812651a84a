//! Lanes spread threads over separate cache lines, so that calls do not contend.

use std::ops::Deref;

use crate::sync;

/// How many lanes a cell or gate has: a power of two, at most [`Lanes::MAX`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes {
    mask: usize,
}

impl Lanes {
    /// Publishing allocates once per lane, so the count has a ceiling.
    pub const MAX: usize = 128;

    /// The smallest valid count that is at least `wanted`, or [`Lanes::MAX`].
    pub fn at_least(wanted: usize) -> Self {
        let count = wanted.min(Self::MAX).next_power_of_two();
        Self { mask: count - 1 }
    }

    /// The number of lanes.
    pub fn count(self) -> usize {
        self.mask + 1
    }

    /// The calling thread's lane.
    #[inline]
    pub(crate) fn current(self) -> usize {
        sync::thread_number() & self.mask
    }

    /// Makes one value per lane.
    pub(crate) fn fill<T>(self, make: impl FnMut() -> T) -> Box<[T]> {
        std::iter::repeat_with(make).take(self.count()).collect()
    }
}

/// Keeps a value off its neighbours' cache lines. x86 prefetches lines in pairs, hence 128 bytes.
#[repr(align(128))]
pub(crate) struct Padded<T>(pub(crate) T);

impl<T> Deref for Padded<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
