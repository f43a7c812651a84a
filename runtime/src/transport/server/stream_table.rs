//! The bound on h2's tables of streams, over all of a server's connections.
//!
//! A table has an entry for each stream that is open, was reset or has frames to write. It never
//! shrinks, so only the end of its connection frees that memory.

use crate::rt::atomic::{AtomicUsize, Ordering};
use crate::transport::http2::server::REMEMBERED_RESETS;

/// How many entries a server's tables may have between them, beyond the first step of each.
const MAX_ENTRIES: usize = 1 << 19;

/// A table is charged in steps of this many entries.
const STEP: usize = 256;

/// A connection is replaced once its table is larger than this part of what is still free.
const FAIR_PART: usize = 8;

// Relaxed, all: the count guards no data.
#[derive(Default)]
pub(super) struct StreamTables {
    entries: AtomicUsize,
}

/// An upper estimate of the size of one connection's table.
pub(super) struct StreamTable<'a> {
    server: &'a StreamTables,
    charged: usize,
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
    pub(super) fn add(&self) -> StreamTable<'_> {
        StreamTable { server: self, charged: 0, unflushed: 0, unseen: 0 }
    }
}

impl StreamTable<'_> {
    /// Counts one more request, on a connection with `open` calls and `resets` in its life.
    #[inline]
    pub(super) fn grow(&mut self, open: usize, resets: usize, is_socket_full: bool) -> Growth {
        self.unflushed = if is_socket_full { self.unflushed + 1 } else { 0 };
        let entries = open + resets.min(REMEMBERED_RESETS) + self.unflushed + self.unseen;
        if entries < self.charged + STEP { Growth::Fits } else { self.charge(entries) }
    }

    #[cold]
    fn charge(&mut self, entries: usize) -> Growth {
        let more = entries / STEP * STEP - self.charged;
        self.charged += more;
        let total = self.server.entries.fetch_add(more, Ordering::Relaxed) + more;
        match MAX_ENTRIES.checked_sub(total) {
            None => Growth::OverLimit,
            Some(free) if self.charged > free / FAIR_PART => Growth::OverShare,
            Some(_) => Growth::Fits,
        }
    }
}

impl Drop for StreamTable<'_> {
    fn drop(&mut self) {
        self.server.entries.fetch_sub(self.charged, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_tables_are_replaced_first_and_none_grows_past_the_limit() {
        let tables = StreamTables::default();
        let (mut kept, mut verdicts) = (Vec::new(), Vec::new());
        for _ in 0..17 {
            assert_eq!(tables.add().grow(STEP - 1, 0, false), Growth::Fits);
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
