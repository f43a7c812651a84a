//! The bound on h2's tables of streams, over all of a server's connections.
//!
//! A table has an entry for each stream that is open, was reset or has frames to write. It never
//! shrinks, so only the end of its connection frees that memory.

use std::mem;
use std::sync::Arc;

use slab::Slab;

use crate::rt::{Latch, Mutex, lock};
use crate::transport::http2::server::REMEMBERED_RESETS;

/// No builder sets these. Models make them small.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TableLimits {
    /// How many entries a server's tables may have between them, beyond the first step of each.
    pub(crate) entries: usize,
    /// A table is charged in steps of this many entries.
    pub(crate) step: usize,
}

impl Default for TableLimits {
    fn default() -> Self {
        Self { entries: 1 << 19, step: 256 }
    }
}

/// A connection is replaced once its table is larger than this part of what is still free.
const FAIR_PART: usize = 8;

pub(super) struct StreamTables {
    limits: TableLimits,
    /// Locked once in each step of a table's growth.
    charges: Mutex<Charges>,
}

#[derive(Default)]
struct Charges {
    total: usize,
    /// Each table that has grown past its first step, with the signal for its connection to close.
    tables: Slab<(usize, Arc<Latch>)>,
}

/// An upper estimate of the size of one connection's table.
pub(super) struct StreamTable<'a> {
    server: &'a StreamTables,
    /// Its place in `Charges::tables`, once it has one.
    key: Option<usize>,
    evicted: Arc<Latch>,
    /// The size at which it is next charged.
    next_step: usize,
    /// The requests that have come since the socket last took all that h2 had to write.
    unflushed: usize,
    /// The requests that h2 has turned away by itself.
    pub(super) unseen: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Growth {
    Fits,
    /// The connection should get GOAWAY, so that its client moves to one with a new table.
    OverShare,
    /// The connection must close.
    OverLimit,
}

impl StreamTables {
    pub(super) fn new(limits: TableLimits) -> Self {
        Self { limits, charges: Mutex::default() }
    }

    pub(super) fn add(&self) -> StreamTable<'_> {
        StreamTable {
            server: self,
            key: None,
            evicted: Arc::default(),
            next_step: self.limits.step,
            unflushed: 0,
            unseen: 0,
        }
    }
}

impl StreamTable<'_> {
    /// Counts one more request, on a connection with `open` calls and `resets` in its life.
    #[inline]
    pub(super) fn grow(&mut self, open: usize, resets: usize, is_socket_full: bool) -> Growth {
        self.unflushed = if is_socket_full { self.unflushed + 1 } else { 0 };
        let entries = open + resets.min(REMEMBERED_RESETS) + self.unflushed + self.unseen;
        if entries < self.next_step { Growth::Fits } else { self.charge(entries) }
    }

    /// Ready once the tables are full and this one is the largest. Its connection must then close.
    pub(super) fn evicted(&self) -> impl Future<Output = ()> + Send + use<> {
        let evicted = Arc::clone(&self.evicted);
        async move { _ = evicted.wait().await }
    }

    #[cold]
    fn charge(&mut self, entries: usize) -> Growth {
        let TableLimits { entries: limit, step } = self.server.limits;
        let size = entries / step * step;
        let more = size + step - mem::replace(&mut self.next_step, size + step);
        let mut charges = lock(&self.server.charges);
        let Charges { total, tables } = &mut *charges;
        let key = *self.key.get_or_insert_with(|| tables.insert((0, Arc::clone(&self.evicted))));
        tables[key].0 += more;
        *total += more;
        if let Some(free) = limit.checked_sub(*total) {
            return if size > free / FAIR_PART { Growth::OverShare } else { Growth::Fits };
        }
        // The largest table pays, which need not be the one that has just grown.
        let largest = tables.iter_mut().max_by_key(|(_, (charged, _))| *charged);
        let (largest, (charged, evicted)) = largest.expect("this table is among them");
        *total -= mem::take(charged);
        let evicted = Arc::clone(evicted);
        drop(charges);
        evicted.set();
        if largest == key { Growth::OverLimit } else { Growth::Fits }
    }
}

impl Drop for StreamTable<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.key {
            let mut charges = lock(&self.server.charges);
            charges.total -= charges.tables.remove(key).0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_tables_are_replaced_first_and_none_grows_past_the_limit() {
        let tables = StreamTables::new(TableLimits::default());
        let (mut kept, mut verdicts) = (Vec::new(), Vec::new());
        for _ in 0..17 {
            assert_eq!(tables.add().grow(255, 0, false), Growth::Fits);
            let mut table = tables.add();
            verdicts.push(table.grow(16_384, usize::MAX, false));
            kept.push(table);
        }
        let expected = [(Growth::Fits, 8), (Growth::OverShare, 8), (Growth::OverLimit, 1)];
        assert_eq!(verdicts, expected.map(|(verdict, times)| vec![verdict; times]).concat());
        kept.clear();
        assert_eq!(tables.add().grow(16_384, usize::MAX, false), Growth::Fits);
    }
}
