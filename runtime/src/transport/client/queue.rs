//! The calls that wait for a connection or a stream, oldest first.

use std::collections::BTreeMap;
use std::sync::Arc;

use tonic::Status;

use super::picked_stream::PickedStream;
use crate::balance::pick::PickInfo;
use crate::balance::subchannel_states::Arrival;
use crate::policy::{HealthCheck, PickOptions};
use crate::rt::atomic::{AtomicU8, Ordering};
use crate::rt::oneshot;

pub(super) type Grant = Result<PickedStream, Status>;

pub(super) struct Waiter {
    /// It has no picker. The call runs that itself, once it has been granted a stream.
    pub(super) options: PickOptions,
    pub(super) tried: u64,
    pub(super) waits_for_ready: bool,
    pub(super) arrival: Arrival,
    pub(super) answer: oneshot::Sender<Grant>,
}

/// A waiter's key in the queue.
#[derive(Clone, Copy)]
pub(super) struct Position {
    line: Line,
    number: u64,
}

/// Calls that wait for the same things share a line. If the first of a line must go on waiting,
/// so must the rest, and no event has to visit them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Line {
    health_check: Option<HealthCheck>,
    routing_id: u64,
    waits_for_ready: bool,
}

impl Line {
    /// Its bit in [`Occupancy`].
    fn bit(self) -> u8 {
        if self.health_check.is_some() || self.routing_id != 0 { CHOOSY } else { PLAIN }
    }
}

/// Calls that can take any stream.
const PLAIN: u8 = 1;
/// Calls that pass over unhealthy or drained endpoints.
const CHOOSY: u8 = 2;

#[derive(Default)]
pub(super) struct Queue {
    /// No line here is empty.
    lines: BTreeMap<Line, BTreeMap<u64, Waiter>>,
    last_number: u64,
    occupancy: Arc<Occupancy>,
}

/// Which kinds of call are waiting, for new calls to read without the queue's lock.
// Relaxed: the word guards no data, and is written only under that lock. A call that reads a stale
// bit either joins the queue, or began at the same time as the waiter that it passes.
#[derive(Default)]
pub(super) struct Occupancy(AtomicU8);

impl Occupancy {
    /// Whether an older call may wait for a stream that this call could take. A choosy one may be
    /// waiting while streams are free, so it does not hold back a plain one.
    #[inline]
    pub(super) fn has_older_call(&self, call: &PickInfo<'_>) -> bool {
        let waiting = self.0.load(Ordering::Relaxed);
        waiting != 0 && (waiting != CHOOSY || call.health_check.is_some() || call.routing.id != 0)
    }
}

impl Queue {
    pub(super) fn occupancy(&self) -> Arc<Occupancy> {
        Arc::clone(&self.occupancy)
    }

    /// Drops the lines that have emptied, and shows new calls which are left.
    fn update_occupancy(&mut self) {
        self.lines.retain(|_, waiters| !waiters.is_empty());
        if self.lines.is_empty() {
            // An emptied tree keeps its last node.
            self.lines = BTreeMap::new();
        }
        let bits = self.lines.keys().fold(0, |bits, line| bits | line.bit());
        self.occupancy.0.store(bits, Ordering::Relaxed);
    }

    pub(super) fn len(&self) -> usize {
        self.lines.values().map(BTreeMap::len).sum()
    }

    pub(super) fn join(&mut self, waiter: Waiter) -> Position {
        let line = Line {
            health_check: waiter.options.health_check,
            routing_id: waiter.options.routing().id,
            waits_for_ready: waiter.waits_for_ready,
        };
        self.last_number += 1;
        self.lines.entry(line).or_default().insert(self.last_number, waiter);
        self.update_occupancy();
        Position { line, number: self.last_number }
    }

    pub(super) fn leave(&mut self, position: Position) -> Option<Waiter> {
        let waiter = self.lines.get_mut(&position.line)?.remove(&position.number);
        self.update_occupancy();
        waiter
    }

    /// Removes, oldest first, the waiters for which `answer` returns a grant.
    pub(super) fn serve(&mut self, mut answer: impl FnMut(&Waiter) -> Option<Grant>) -> Served {
        let (mut served, mut is_stuck) = (Vec::new(), vec![false; self.lines.len()]);
        loop {
            let firsts = self.lines.values_mut().zip(&mut is_stuck).filter(|(_, stuck)| !**stuck);
            let firsts = firsts.filter_map(|(line, stuck)| Some((line.first_entry()?, stuck)));
            let Some((first, is_stuck)) = firsts.min_by_key(|(first, _)| *first.key()) else {
                self.update_occupancy();
                return Served(served);
            };
            match answer(first.get()) {
                Some(answer) => served.push((first.remove().answer, answer)),
                None => *is_stuck = true,
            }
        }
    }

    /// Removes every waiter. A call whose waiter is dropped unanswered joins again.
    pub(super) fn take_all(&mut self) -> Vec<Waiter> {
        let lines = std::mem::take(&mut self.lines);
        self.update_occupancy();
        lines.into_values().flat_map(BTreeMap::into_values).collect()
    }
}

/// Answers to hand over once the queue's lock is free, since a waker is the caller's code.
#[must_use]
pub(super) struct Served(Vec<(oneshot::Sender<Grant>, Grant)>);

impl Served {
    pub(super) fn deliver(self) {
        for (waiter, answer) in self.0 {
            _ = waiter.send(answer);
        }
    }
}
