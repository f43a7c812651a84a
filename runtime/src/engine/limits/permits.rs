//! A count of running calls under a limit that can change, with a first-come queue.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use crate::rt::atomic::{AtomicU64, Ordering};
use crate::rt::{Mutex, MutexGuard, lock};

/// The low half of `Permits::word` counts the permits that are taken. Above that is the limit.
const LIMIT_SHIFT: u32 = 32;
const TAKEN: u64 = (1 << LIMIT_SHIFT) - 1;
/// The queue is not empty, so permits go to it first. It changes only under the queue's lock.
const QUEUED: u64 = 1 << 63;
const NO_LIMIT: u32 = u32::MAX >> 1;

#[derive(Default)]
pub(super) struct Permits {
    word: AtomicU64,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    arrivals: u64,
    /// By arrival. A waiter that finds itself gone from here has been given a permit.
    waiters: BTreeMap<u64, Option<Waker>>,
}

// Relaxed throughout: the word is the only data outside the lock, and every change to it is one
// read-modify-write, so each sees all those before it.
impl Permits {
    /// No running call is evicted. Follow it with [`Self::admit_waiters`].
    pub(super) fn set_limit(&self, limit: Option<u32>) {
        let limit = u64::from(limit.unwrap_or(NO_LIMIT)) << LIMIT_SHIFT;
        self.change(|word| Some(word & (TAKEN | QUEUED) | limit));
    }

    /// Takes a permit, if one is free and nobody is waiting for it.
    #[inline]
    pub(super) fn try_take(&self) -> bool {
        self.change(|word| (word & QUEUED == 0 && has_room(word)).then_some(word + 1))
    }

    #[inline]
    pub(super) fn give_back(&self) {
        if self.word.fetch_sub(1, Ordering::Relaxed) & QUEUED != 0 {
            self.admit_waiters();
        }
    }

    /// Joins the queue, unless that would leave more than `bound` waiting. The number that it returns
    /// must be given to [`Self::wait`], once.
    pub(super) fn join(&self, bound: u32) -> Option<u64> {
        let mut queue = lock(&self.queue);
        queue.arrivals += 1;
        let arrival = queue.arrivals;
        queue.waiters.insert(arrival, None);
        self.word.fetch_or(QUEUED, Ordering::Relaxed);
        // A permit that came free before the flag was set is nobody else's to hand out.
        let admitted = self.admit(&mut queue);
        let is_over =
            queue.waiters.len() > bound as usize && queue.waiters.remove(&arrival).is_some();
        self.unlock(queue, admitted);
        (!is_over).then_some(arrival)
    }

    /// Dropping the future leaves the queue.
    pub(super) fn wait(&self, arrival: u64) -> Acquire<'_> {
        Acquire { permits: self, arrival: Some(arrival) }
    }

    pub(super) fn admit_waiters(&self) {
        let mut queue = lock(&self.queue);
        let admitted = self.admit(&mut queue);
        self.unlock(queue, admitted);
    }

    /// How many are running, and how many wait.
    pub(super) fn usage(&self) -> (u32, usize) {
        let waiting = lock(&self.queue).waiters.len();
        ((self.word.load(Ordering::Relaxed) & TAKEN) as u32, waiting)
    }

    fn admit(&self, queue: &mut Queue) -> Vec<Waker> {
        let mut admitted = Vec::new();
        while !queue.waiters.is_empty() && self.change(|word| has_room(word).then_some(word + 1)) {
            admitted.extend(queue.waiters.pop_first().and_then(|(_, waker)| waker));
        }
        admitted
    }

    fn unlock(&self, queue: MutexGuard<'_, Queue>, admitted: Vec<Waker>) {
        if queue.waiters.is_empty() {
            self.word.fetch_and(!QUEUED, Ordering::Relaxed);
        }
        drop(queue);
        admitted.into_iter().for_each(Waker::wake);
    }

    #[inline]
    fn change(&self, change: impl FnMut(u64) -> Option<u64>) -> bool {
        self.word.fetch_update(Ordering::Relaxed, Ordering::Relaxed, change).is_ok()
    }
}

#[inline]
fn has_room(word: u64) -> bool {
    word & TAKEN < (word & !QUEUED) >> LIMIT_SHIFT
}

/// Ready once the waiter has a permit, which it must then give back.
pub(super) struct Acquire<'a> {
    permits: &'a Permits,
    arrival: Option<u64>,
}

impl Future for Acquire<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let mut queue = lock(&self.permits.queue);
        if let Some(waker) = self.arrival.and_then(|arrival| queue.waiters.get_mut(&arrival)) {
            *waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        self.arrival = None;
        Poll::Ready(())
    }
}

impl Drop for Acquire<'_> {
    fn drop(&mut self) {
        let Some(arrival) = self.arrival else { return };
        let mut queue = lock(&self.permits.queue);
        let waiter = queue.waiters.remove(&arrival);
        self.permits.unlock(queue, Vec::new());
        if waiter.is_none() {
            self.permits.give_back();
        }
    }
}
