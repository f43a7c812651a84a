//! Ends the calls that hold an earlier generation, for a policy with `end_older_calls`.
//!
//! An update only leaves an *order*. Each call that it covers picks its own time to end.

use std::ops::Range;
use std::time::Duration;

use tonic::Status;

use super::waiting::before;
use crate::rt::atomic::{AtomicU64, Ordering};
use crate::rt::{self, Instant, Mutex, Notify, RuntimeHandle, lock};

#[derive(Default)]
pub(crate) struct OlderCalls {
    /// No order covers this generation or any later one.
    first_spared: AtomicU64,
    orders: Mutex<Vec<Order>>,
    new_order: Notify,
}

struct Order {
    generations: Range<u64>,
    by: Instant,
}

// Relaxed, both: whoever waits for a new order is woken after the store, and the rest look again
// when they are next polled.
impl OlderCalls {
    /// Has the calls of `generations` end `within` this time.
    pub(super) fn end(&self, generations: Range<u64>, within: Duration) {
        let now = rt::now();
        let Some(by) = now.checked_add(within) else { return };
        self.first_spared.fetch_max(generations.end, Ordering::Relaxed);
        let mut orders = lock(&self.orders);
        orders.push(Order { generations, by });
        forget_redundant(&mut orders, now);
        drop(orders);
        self.new_order.notify_waiters();
    }

    /// Whether an order may cover `generation`. It takes no lock.
    #[inline]
    pub(crate) fn may_cover(&self, generation: u64) -> bool {
        generation < self.first_spared.load(Ordering::Relaxed)
    }

    /// Wakes the waiters of `calls` after each new order, so that they need not wait here.
    pub(crate) async fn relay_to(&self, calls: &Notify) {
        loop {
            let ordered = self.new_order.notified();
            calls.notify_waiters();
            ordered.await;
        }
    }

    /// Returns when a call of `generation` must end, with its status.
    pub(crate) async fn expired(&self, generation: u64, runtime: &RuntimeHandle) -> Status {
        let mut ends_at: Option<Instant> = None;
        loop {
            let ordered = self.new_order.notified();
            if let Some(by) = self.limit(generation).filter(|by| ends_at.is_none_or(|at| at > *by))
            {
                let now = rt::now();
                ends_at = Some(now + by.saturating_duration_since(now).mul_f64(rt::random()));
            }
            let has_come = ends_at.is_some_and(|at| at <= rt::now());
            if has_come || before(ends_at, runtime, ordered).await.is_none() {
                return Status::unavailable("the server's policy has changed; call again");
            }
        }
    }

    fn limit(&self, generation: u64) -> Option<Instant> {
        let orders = lock(&self.orders);
        orders.iter().filter(|it| it.generations.contains(&generation)).map(|it| it.by).min()
    }
}

/// Drops the orders that a later one makes needless, since it covers as much and is due as soon.
fn forget_redundant(orders: &mut Vec<Order>, now: Instant) {
    // The earliest time of the later orders that cover all before them.
    let mut soonest: Option<Instant> = None;
    orders.reverse();
    orders.retain(|order| {
        let due = order.by.max(now);
        let is_needed = soonest.is_none_or(|soonest| due < soonest);
        if is_needed && order.generations.start == 0 {
            soonest = Some(due);
        }
        is_needed
    });
    orders.reverse();
}
