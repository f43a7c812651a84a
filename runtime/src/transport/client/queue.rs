//! The calls that wait for a connection or a stream, oldest first.

use std::collections::BTreeMap;
use std::sync::Arc;

use tonic::Status;

use super::picked_stream::PickedStream;
use crate::balance::pick::PickInfo;
use crate::balance::subchannel_states::Arrival;
use crate::rt::atomic::{AtomicU8, Ordering};
use crate::rt::oneshot;

pub(super) type Grant = Result<PickedStream, Status>;

pub(super) struct Waiter {
    pub(super) pick_info: PickInfo,
    pub(super) waits_for_ready: bool,
    pub(super) arrival: Arrival,
    pub(super) answer: oneshot::Sender<Grant>,
}

/// A waiter's key in the queue.
#[derive(Clone, Copy)]
pub(super) struct Position {
    line: usize,
    number: u64,
}

/// Calls that wait for the same things share a line. If the first of a line must go on waiting,
/// so must the rest, and no event has to visit them.
#[derive(Default)]
pub(super) struct Queue {
    lines: [BTreeMap<u64, Waiter>; 4],
    last_number: u64,
    occupancy: Arc<Occupancy>,
}

/// Which lines have waiters, one bit each, for new calls to read without the queue's lock.
// Relaxed: the word guards no data, and is written only under that lock. A call that reads a stale
// bit either joins the queue, or began at the same time as the waiter that it passes.
#[derive(Default)]
pub(super) struct Occupancy(AtomicU8);

impl Occupancy {
    /// Whether an older call waits for any stream that this call could take. One that checks health
    /// may be waiting for health alone, so it does not hold back a call that checks none.
    #[inline]
    pub(super) fn has_older_call(&self, checks_health: bool) -> bool {
        let lines = if checks_health { 0b1111 } else { 0b0011 };
        self.0.load(Ordering::Relaxed) & lines != 0
    }
}

impl Queue {
    pub(super) fn occupancy(&self) -> Arc<Occupancy> {
        Arc::clone(&self.occupancy)
    }

    fn update_occupancy(&self) {
        let bits =
            self.lines.iter().rev().fold(0, |bits, line| bits << 1 | u8::from(!line.is_empty()));
        self.occupancy.0.store(bits, Ordering::Relaxed);
    }

    pub(super) fn len(&self) -> usize {
        self.lines.iter().map(BTreeMap::len).sum()
    }

    pub(super) fn join(&mut self, waiter: Waiter) -> Position {
        let line =
            2 * usize::from(waiter.pick_info.checks_health) + usize::from(waiter.waits_for_ready);
        self.last_number += 1;
        self.lines[line].insert(self.last_number, waiter);
        self.update_occupancy();
        Position { line, number: self.last_number }
    }

    pub(super) fn leave(&mut self, position: Position) -> Option<Waiter> {
        let line = &mut self.lines[position.line];
        let waiter = line.remove(&position.number);
        if line.is_empty() {
            // An emptied tree keeps its last node.
            *line = BTreeMap::new();
        }
        self.update_occupancy();
        waiter
    }

    /// Removes, oldest first, the waiters for which `answer` returns a grant.
    pub(super) fn serve(&mut self, mut answer: impl FnMut(&Waiter) -> Option<Grant>) -> Served {
        let (mut served, mut is_stuck) = (Vec::new(), [false; 4]);
        loop {
            let firsts = self.lines.iter_mut().zip(&mut is_stuck).filter(|(_, stuck)| !**stuck);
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
        lines.into_iter().flat_map(BTreeMap::into_values).collect()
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
