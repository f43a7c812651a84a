//! The last minute's calls, by method, endpoint and generation.
//!
//! Calls add to atomic counters, and whoever keeps the statistics drains those once a second. Only
//! the first call of a method, connection or generation takes a lock, to find its row.

#![cfg_attr(not(any(feature = "admin", feature = "internals")), allow(dead_code))]

mod counters;
mod table;

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::counters::{Counters, CountersSlot};
pub use self::table::StatisticsRow;
use self::table::{KEPT, Table};
use super::method_names::{MethodId, MethodNames};
use super::{Engine, Shared};
use crate::rt::{self, Instant, Mutex, lock};

const MAX_ENDPOINTS: usize = 4096;
const MAX_GENERATIONS: usize = 64;

/// What the rows of statistics stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupBy {
    /// A method that is declared, that a stub has called, or that a handler has answered.
    Method,
    /// An address of a channel's target.
    Endpoint,
    /// A generation. Those whose policy is empty share a row.
    Generation,
}

/// An engine's rows, from when it is first asked for statistics.
pub(super) struct Rows {
    by_method: Box<[CountersSlot]>,
    /// An empty policy has no generation in which to keep its slot.
    pub(super) of_empty_policy: CountersSlot,
    history: Mutex<History>,
}

struct History {
    /// In the order of [`GroupBy`].
    tables: [Table; 3],
    /// When the samples were taken, oldest first. The first may be when counting began.
    times: VecDeque<Instant>,
}

impl Default for Rows {
    fn default() -> Self {
        let tables = [MethodNames::MAX, MAX_ENDPOINTS, MAX_GENERATIONS].map(Table::new);
        Self {
            by_method: (0..MethodNames::MAX).map(|_| CountersSlot::new()).collect(),
            of_empty_policy: CountersSlot::new(),
            history: Mutex::new(History { tables, times: [rt::now()].into() }),
        }
    }
}

impl Rows {
    #[inline]
    pub(super) fn of_method(&self, method: MethodId, names: &MethodNames) -> &Counters {
        let slot = &self.by_method[usize::from(method)];
        self.in_slot(slot, GroupBy::Method, || names.name(method))
    }

    /// The counters that `slot` keeps. If it has none yet, they are those of the row with this name.
    #[inline]
    pub(super) fn in_slot<'a, N: Display>(
        &self,
        slot: &'a CountersSlot,
        by: GroupBy,
        name: impl FnOnce() -> N,
    ) -> &'a Counters {
        slot.get().unwrap_or_else(|| self.fill(slot, by, &name()))
    }

    #[cold]
    fn fill<'a>(
        &self,
        slot: &'a CountersSlot,
        by: GroupBy,
        name: &dyn Display,
    ) -> &'a Arc<Counters> {
        let counters = lock(&self.history).tables[by as usize].counters(&name.to_string());
        slot.get_or_init(|| counters)
    }
}

/// Has an engine's calls counted, for as long as it lives. It keeps no policy alive.
#[allow(missing_debug_implementations, reason = "it is public only to our own tests")]
pub struct Statistics(Arc<Shared>);

impl Engine {
    pub(crate) fn statistics(&self) -> Statistics {
        self.shared.readers.add_statistics();
        Statistics(Arc::clone(&self.shared))
    }
}

impl Statistics {
    /// Takes in the calls that have ended since the last sample. Call it once a second.
    pub fn sample(&self) {
        let (mut history, now) = (lock(&self.0.readers.rows().history), rt::now());
        history.tables.iter_mut().for_each(|table| table.sample(now));
        history.times.push_back(now);
        while history.times.get(1).is_some_and(|second| now - *second >= KEPT) {
            history.times.pop_front();
        }
    }

    /// The calls of about the last `window` before the latest sample, which is at most a minute.
    pub fn rows(&self, by: GroupBy, window: Duration) -> Vec<StatisticsRow> {
        let history = lock(&self.0.readers.rows().history);
        let mut times = history.times.iter().copied();
        let until = times.next_back().expect("it starts with one, and never loses the last");
        let since = times.min_by_key(|since| (until - *since).abs_diff(window));
        history.tables[by as usize].summarize(since.unwrap_or(until), until)
    }
}

impl Drop for Statistics {
    fn drop(&mut self) {
        self.0.readers.remove_statistics();
    }
}
