//! The rows of one grouping, each with its last minute.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tonic::Code;

use super::counters::{Counters, Ended};
use crate::engine::latency::Latencies;
use crate::rt::Instant;
use crate::wire::status;

/// How long a row remembers its calls.
pub(super) const KEPT: Duration = Duration::from_secs(60);

/// The row of whatever comes once a table is full.
const OVERFLOW: &str = "other";

/// The calls of one method, endpoint or generation that ended in a window of time. An endpoint's
/// row counts attempts, so a failure that a retry hid still shows there.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StatisticsRow {
    /// The method's path, the endpoint's address or the generation's number.
    pub name: String,
    /// The length of the window.
    pub seconds: f64,
    /// How many calls ended in it.
    pub calls: u64,
    /// How many calls were open at its end.
    pub open: u64,
    /// How many of `calls` were turned away by a limit, the transport or stop.
    pub refused: u64,
    /// How many of `calls` ended with each code but OK.
    pub failures: BTreeMap<&'static str, u64>,
    /// The median time of those that were not refused, to within 7%.
    pub p50: Option<Duration>,
    /// Their 99th percentile.
    pub p99: Option<Duration>,
}

pub(super) struct Table {
    rows: BTreeMap<Box<str>, Row>,
    max_rows: usize,
}

#[derive(Default)]
struct Row {
    counters: Arc<Counters>,
    /// All the calls that have been drained from `counters`.
    ended: i64,
    open: u64,
    /// Each drain that found a call, with its time, oldest first.
    samples: VecDeque<(Instant, Ended)>,
}

impl Table {
    pub(super) fn new(max_rows: usize) -> Self {
        Self { rows: BTreeMap::new(), max_rows }
    }

    /// The counters of the row with this name, which is added if there is room.
    pub(super) fn counters(&mut self, name: &str) -> Arc<Counters> {
        let has_row = self.rows.contains_key(name) || self.make_room();
        let name = if has_row { name } else { OVERFLOW };
        Arc::clone(&self.rows.entry(name.into()).or_default().counters)
    }

    /// If the table is full, drops the row that can get no more calls and had its last first.
    fn make_room(&mut self) -> bool {
        if self.rows.len() < self.max_rows {
            return true;
        }
        let finished = self.rows.iter().filter(|(_, row)| row.is_finished());
        let oldest = finished.min_by_key(|(_, row)| row.samples.back().map(|(at, _)| *at));
        let Some(name) = oldest.map(|(name, _)| name.clone()) else { return false };
        self.rows.remove(&name).is_some()
    }

    pub(super) fn sample(&mut self, now: Instant) {
        self.rows.retain(|_, row| {
            let is_finished = row.is_finished();
            if let Some(ended) = row.counters.drain() {
                row.ended += ended.by_code.iter().copied().map(i64::from).sum::<i64>();
                row.samples.push_back((now, ended));
            }
            row.open = (row.counters.begun() - row.ended).try_into().unwrap_or(0);
            while row.samples.pop_front_if(|(at, _)| now - *at >= KEPT).is_some() {}
            !(is_finished && row.samples.is_empty())
        });
    }

    /// The rows that have an open call, or one that was sampled after `since`.
    pub(super) fn summarize(&self, since: Instant, until: Instant) -> Vec<StatisticsRow> {
        let rows = self.rows.iter().map(|(name, row)| row.summarize(name, since, until));
        rows.filter(|row| row.calls > 0 || row.open > 0).collect()
    }
}

impl Row {
    /// Whether its endpoint or generation has gone.
    fn is_finished(&self) -> bool {
        Arc::strong_count(&self.counters) == 1
    }

    fn summarize(&self, name: &str, since: Instant, until: Instant) -> StatisticsRow {
        let (mut calls, mut refused) = (0, 0);
        let (mut failures, mut latencies) = (BTreeMap::new(), Latencies::default());
        for (_, ended) in self.samples.iter().filter(|(at, _)| *at > since) {
            refused += u64::from(ended.refused);
            latencies.add(&ended.latencies);
            for (code, count) in (0..).map(Code::from_i32).zip(ended.by_code.map(u64::from)) {
                calls += count;
                if code != Code::Ok && count > 0 {
                    *failures.entry(status::name(code)).or_default() += count;
                }
            }
        }
        StatisticsRow {
            name: name.to_owned(),
            seconds: (until - since).as_secs_f64(),
            calls,
            open: self.open,
            refused,
            failures,
            p50: latencies.quantile(0.5),
            p99: latencies.quantile(0.99),
        }
    }
}
