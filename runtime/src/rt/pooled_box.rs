//! A box for a large value that is passed through many hands within one poll.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::thread::LocalKey;

/// Where a thread keeps the last box that it emptied. One is enough, since most are emptied in
/// the poll that filled them.
pub(crate) type Spare<T> = Cell<Option<Box<Option<T>>>>;

/// A box that is taken from its thread's [`Spare`], so a call seldom allocates one.
pub(crate) struct PooledBox<T>(Box<Option<T>>);

const FULL: &str = "only a spare is empty";

impl<T> PooledBox<T> {
    #[inline(always)]
    pub(crate) fn new(spare: &'static LocalKey<Spare<T>>, make: impl FnOnce() -> T) -> Self {
        let mut boxed = spare.try_with(Cell::take).ok().flatten().unwrap_or_default();
        boxed.get_or_insert_with(make);
        Self(boxed)
    }

    #[inline(always)]
    pub(crate) fn into_inner<R>(
        mut self,
        spare: &'static LocalKey<Spare<T>>,
        unpack: impl FnOnce(T) -> R,
    ) -> R {
        let Some(value) = *self.0 else { unreachable!("{FULL}") };
        let unpacked = unpack(value);
        *self.0 = None;
        _ = spare.try_with(|spare| spare.set(Some(self.0)));
        unpacked
    }
}

impl<T> Deref for PooledBox<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        Option::as_ref(&self.0).expect(FULL)
    }
}

impl<T> DerefMut for PooledBox<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        Option::as_mut(&mut self.0).expect(FULL)
    }
}
