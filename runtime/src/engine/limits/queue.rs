//! Who gets the next permit, and who is turned away when too many wait.
//!
//! Calls of one key make a *flow*, which is first come, first served. A permit goes to the flow that
//! holds the fewest for its weight, and flows that tie take turns by weight, as in self-clocked fair
//! queueing. A scope with no key has one flow.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::Arm;

/// The flow that a call belongs to, and that flow's weight.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) flow: u16,
    pub(super) weight: f64,
}

impl Share {
    /// Its running calls are not counted here, so that they need no lock.
    pub(super) const UNKEYED: Self = Self { flow: u16::MAX, weight: 1.0 };

    pub(super) fn is_keyed(flow: u16) -> bool {
        flow != Self::UNKEYED.flow
    }
}

/// How many calls may wait.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub(super) waiting: u32,
    /// Whether calls that joined under a larger bound are turned away too.
    pub(super) evicts_excess: bool,
}

#[derive(Default)]
pub(super) struct Queue {
    /// The flows that have a call running or waiting.
    flows: FxHashMap<u16, Flow>,
    /// The latest waiter's number. It wraps, so numbers are compared by their distance from it.
    arrivals: u32,
    len: usize,
    /// The latest turn that has been served.
    turn: f64,
}

#[derive(Default)]
struct Flow {
    weight: f64,
    running: u32,
    /// Each arm has its own line, since one may have room while the other has none.
    waiting: [VecDeque<u32>; 2],
    turn: f64,
}

impl Flow {
    fn len(&self) -> usize {
        self.waiting.iter().map(VecDeque::len).sum()
    }

    /// Its share of the permits, if it held `more` than it does.
    fn holding(&self, more: f64) -> f64 {
        (f64::from(self.running) + more) / self.weight
    }

    fn wanting(&self) -> f64 {
        self.holding(self.len() as f64)
    }
}

impl Queue {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Adds a waiter, and returns its number.
    pub(super) fn push(&mut self, arm: Arm, share: Share) -> u32 {
        (self.arrivals, self.len) = (self.arrivals.wrapping_add(1), self.len + 1);
        let (arrival, turn) = (self.arrivals, self.turn);
        let flow = self.flow(share);
        if flow.len() == 0 {
            flow.turn = turn + 1.0 / share.weight;
        }
        flow.waiting[arm as usize].push_back(arrival);
        arrival
    }

    /// The arms that have a waiter, starting with the one that has waited longest.
    pub(super) fn arms(&self) -> impl Iterator<Item = Arm> + use<> {
        let age = |arm: Arm| {
            let firsts = self.flows.values().filter_map(|flow| flow.waiting[arm as usize].front());
            firsts.map(|first| self.arrivals.wrapping_sub(*first)).max()
        };
        let mut arms = [Arm::Stable, Arm::Candidate].map(|arm| (age(arm), arm));
        arms.sort_by_key(|(age, _)| std::cmp::Reverse(*age));
        arms.into_iter().filter_map(|(age, arm)| age.and(Some(arm)))
    }

    /// Removes the waiter of `arm` whose turn it is, and counts it as running.
    pub(super) fn pop(&mut self, arm: Arm) -> Option<u32> {
        let waiting = self.flows.iter_mut().filter(|(_, it)| !it.waiting[arm as usize].is_empty());
        let rank = |flow: &Flow| [flow.holding(0.0), flow.turn];
        let (&id, flow) = waiting.min_by(|(_, a), (_, b)| compare(rank(a), rank(b)))?;
        self.turn = self.turn.max(flow.turn);
        flow.turn = self.turn + 1.0 / flow.weight;
        flow.running += u32::from(Share::is_keyed(id));
        self.take(id, arm, VecDeque::pop_front)
    }

    /// Removes a waiter if there are too many, now that one of `flow` has joined. The scope has
    /// `permits` permits.
    pub(super) fn evict(&mut self, arm: Arm, flow: u16, bound: Bound, permits: u32) -> Option<u32> {
        let excess = self.len.checked_sub(bound.waiting as usize).filter(|excess| *excess > 0)?;
        // With no room to wait, a flood would take every permit as it came free. So a flow may wait
        // for permits that another holds beyond an equal share.
        let greatest = self.flows.values().map(|it| it.holding(-1.0)).fold(0.0, f64::max);
        let is_owed = |id: u16, it: &Flow| {
            Share::is_keyed(id) && excess <= permits as usize && it.wanting() <= greatest
        };
        let rank = |id: u16, it: &Flow| {
            [(it.len() - 1) as f64 / it.weight, it.wanting(), f64::from(id == flow)]
        };
        let waiting = self.flows.iter().filter(|(_, it)| !it.waiting[arm as usize].is_empty());
        let (&id, _) = (waiting.filter(|(id, it)| !is_owed(**id, it)))
            .max_by(|(a, x), (b, y)| compare(rank(**a, x), rank(**b, y)))?;
        // Of a long line's calls, the oldest are the least likely to be wanted still.
        let is_stale = bound.evicts_excess && excess > 1;
        self.take(id, arm, if is_stale { VecDeque::pop_front } else { VecDeque::pop_back })
    }

    pub(super) fn remove(&mut self, arm: Arm, flow: u16, arrival: u32) {
        self.take(flow, arm, |line| line.remove(line.iter().position(|it| *it == arrival)?));
    }

    /// Counts a running call of a keyed flow that did not wait.
    pub(super) fn start(&mut self, share: Share) {
        self.flow(share).running += 1;
    }

    pub(super) fn end(&mut self, flow: u16) {
        self.flows.entry(flow).and_modify(|flow| flow.running -= 1);
        self.forget_if_idle(flow);
    }

    fn flow(&mut self, share: Share) -> &mut Flow {
        let flow = self.flows.entry(share.flow).or_default();
        flow.weight = share.weight;
        flow
    }

    fn take(
        &mut self,
        flow: u16,
        arm: Arm,
        take: impl FnOnce(&mut VecDeque<u32>) -> Option<u32>,
    ) -> Option<u32> {
        let arrival = take(&mut self.flows.get_mut(&flow)?.waiting[arm as usize])?;
        self.len -= 1;
        if self.len == 0 {
            // Small turns keep their precision.
            self.turn = 0.0;
        }
        self.forget_if_idle(flow);
        Some(arrival)
    }

    fn forget_if_idle(&mut self, flow: u16) {
        if self.flows.get(&flow).is_some_and(|flow| flow.running == 0 && flow.len() == 0) {
            self.flows.remove(&flow);
        }
    }
}

fn compare<const N: usize>(a: [f64; N], b: [f64; N]) -> std::cmp::Ordering {
    a.partial_cmp(&b).expect("weights are finite and above zero")
}
