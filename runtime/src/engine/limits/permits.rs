//! A count of running calls, under a limit for each arm that can change, and the calls that wait.

use std::task::{Context, Poll, Waker};

use rustc_hash::FxHashMap;

use super::Arm;
use super::queue::{Bound, Queue, Share};
use crate::rt::atomic::{AtomicU32, AtomicU64, Ordering};
use crate::rt::{self, Instant, Mutex, MutexGuard, lock};

/// The low half of `Permits::word` counts the permits that are taken.
const TAKEN: u64 = u32::MAX as u64;
/// The queue is not empty, so permits go to it first. It changes only under the queue's lock.
const QUEUED: u64 = 1 << 32;
/// The rest counts changes of the limits, so that no permit is taken under an earlier limit.
const CHANGE: u64 = 1 << 33;

pub(super) const NO_LIMIT: u32 = u32::MAX;
/// In place of an arm's limit, it says that the learnt one holds.
pub(super) const LEARNT: u32 = 0;

pub(super) struct Permits {
    word: AtomicU64,
    limits: [AtomicU32; 2],
    learnt: AtomicU32,
    waiters: Mutex<Waiters>,
}

#[derive(Default)]
struct Waiters {
    queue: Queue,
    /// An entry stays until its call has read the answer, or has been cancelled.
    by_arrival: FxHashMap<u32, Waiter>,
    to_wake: Vec<Waker>,
}

enum Waiter {
    Waiting(Option<Waker>),
    Admitted(Instant),
    Evicted,
}

impl Waiters {
    fn answer(&mut self, arrival: u32, answer: Waiter) {
        if let Some(Waiter::Waiting(waker)) = self.by_arrival.insert(arrival, answer) {
            self.to_wake.extend(waker);
        }
    }
}

impl Default for Permits {
    fn default() -> Self {
        let ([stable, candidate, learnt], (word, waiters)) =
            ([NO_LIMIT; 3].map(AtomicU32::new), Default::default());
        Self { word, limits: [stable, candidate], learnt, waiters }
    }
}

// Every change to the word is one read-modify-write, so each sees all those before it. Only the limits
// are published through it, and all else is Relaxed.
impl Permits {
    /// No running call is evicted. Follow it with [`Self::admit_waiters`].
    pub(super) fn set_limits(&self, limits: [u32; 2]) {
        self.limits.iter().zip(limits).for_each(|(slot, it)| slot.store(it, Ordering::Relaxed));
        self.publish_limits();
    }

    pub(super) fn set_learnt(&self, limit: u32) {
        let is_new = self.learnt.swap(limit, Ordering::Relaxed) != limit;
        if is_new && self.publish_limits() & QUEUED != 0 {
            self.admit_waiters();
        }
    }

    fn publish_limits(&self) -> u64 {
        // Release: pairs with `take_if`. A call that sees this change sees the limits before it.
        self.word.fetch_add(CHANGE, Ordering::Release)
    }

    #[inline]
    pub(super) fn limit(&self, arm: Arm) -> u32 {
        match self.limits[arm as usize].load(Ordering::Relaxed) {
            LEARNT => self.learnt.load(Ordering::Relaxed),
            limit => limit,
        }
    }

    /// Takes a permit, if one is free and nobody is waiting. A keyed call must then be
    /// [counted](Self::count).
    #[inline]
    pub(super) fn try_take(&self, arm: Arm) -> bool {
        self.take_if(arm, |word| word & QUEUED == 0)
    }

    /// A keyed call must first be [discounted](Self::discount).
    #[inline]
    pub(super) fn give_back(&self) {
        if self.word.fetch_sub(1, Ordering::Relaxed) & QUEUED != 0 {
            self.admit_waiters();
        }
    }

    /// Counts a running call towards its flow's share.
    pub(super) fn count(&self, share: Share) {
        lock(&self.waiters).queue.start(share);
    }

    pub(super) fn discount(&self, flow: u16) {
        lock(&self.waiters).queue.end(flow);
    }

    /// Joins the queue, which may turn this call or another away. The number that it returns must be
    /// given to [`Self::poll`] until that is ready, or to [`Self::cancel`].
    pub(super) fn join(&self, arm: Arm, share: Share, bound: Bound) -> Joined {
        let mut waiters = lock(&self.waiters);
        let arrival = waiters.queue.push(arm, share);
        waiters.by_arrival.insert(arrival, Waiter::Waiting(None));
        self.word.fetch_or(QUEUED, Ordering::Relaxed);
        // A permit that came free before the flag was set is nobody else's to hand out.
        self.admit(&mut waiters);
        let (permits, before) = (self.limit(arm), waiters.queue.len());
        // A call that has its permit has not lengthened the queue, so nobody makes way for it.
        while let Some(Waiter::Waiting(_)) = waiters.by_arrival.get(&arrival)
            && (bound.evicts_excess || waiters.queue.len() == before)
            && let Some(evicted) = waiters.queue.evict(arm, share.flow, bound, permits)
        {
            waiters.answer(evicted, Waiter::Evicted);
        }
        let is_refused = matches!(waiters.by_arrival[&arrival], Waiter::Evicted);
        if is_refused {
            waiters.by_arrival.remove(&arrival);
        }
        let was_full = waiters.queue.len() < before;
        self.unlock(waiters);
        Joined { arrival: (!is_refused).then_some(arrival), was_full }
    }

    /// Ready with the time at which the waiter got its permit, or `None` if it was turned away.
    pub(super) fn poll(&self, arrival: u32, cx: &mut Context<'_>) -> Poll<Option<Instant>> {
        let mut waiters = lock(&self.waiters);
        if let Some(Waiter::Waiting(waker)) = waiters.by_arrival.get_mut(&arrival) {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(match waiters.by_arrival.remove(&arrival) {
            Some(Waiter::Admitted(at)) => Some(at),
            _ => None,
        })
    }

    /// Leaves the queue, and passes on the permit if that has come.
    pub(super) fn cancel(&self, arm: Arm, flow: u16, arrival: u32) {
        let mut waiters = lock(&self.waiters);
        let waiter = waiters.by_arrival.remove(&arrival);
        let has_permit = matches!(waiter, Some(Waiter::Admitted(_)));
        match waiter {
            Some(Waiter::Waiting(_)) => waiters.queue.remove(arm, flow, arrival),
            _ if has_permit && Share::is_keyed(flow) => waiters.queue.end(flow),
            _ => {}
        }
        self.unlock(waiters);
        if has_permit {
            self.give_back();
        }
    }

    pub(super) fn admit_waiters(&self) {
        let mut waiters = lock(&self.waiters);
        self.admit(&mut waiters);
        self.unlock(waiters);
    }

    pub(super) fn running(&self) -> u32 {
        (self.word.load(Ordering::Relaxed) & TAKEN) as u32
    }

    /// How many are running, and how many wait. It takes no lock if none does.
    pub(super) fn usage(&self) -> (u32, usize) {
        let is_queued = self.word.load(Ordering::Relaxed) & QUEUED != 0;
        let waiting = if is_queued { lock(&self.waiters).queue.len() } else { 0 };
        (self.running(), waiting)
    }

    fn admit(&self, waiters: &mut Waiters) {
        while let Some(arm) = waiters.queue.arms().find(|arm| self.take_if(*arm, |_| true)) {
            let arrival = waiters.queue.pop(arm).expect("the arm has a waiter");
            waiters.answer(arrival, Waiter::Admitted(rt::now()));
        }
    }

    fn unlock(&self, mut waiters: MutexGuard<'_, Waiters>) {
        if waiters.queue.len() == 0 {
            self.word.fetch_and(!QUEUED, Ordering::Relaxed);
        }
        let to_wake = std::mem::take(&mut waiters.to_wake);
        drop(waiters);
        to_wake.into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn take_if(&self, arm: Arm, may_take: impl Fn(u64) -> bool) -> bool {
        let take =
            |word| (may_take(word) && word & TAKEN < self.limit(arm).into()).then(|| word + 1);
        // Acquire: pairs with `publish_limits`. If a limit changes after it is read, the swap fails.
        self.word.fetch_update(Ordering::Acquire, Ordering::Acquire, take).is_ok()
    }
}

pub(super) struct Joined {
    /// `None` if the call was turned away.
    pub(super) arrival: Option<u32>,
    /// This call or another was turned away.
    pub(super) was_full: bool,
}
