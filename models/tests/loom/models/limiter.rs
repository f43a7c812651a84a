//! The runtime's shipped permits and token bucket, whose words are all `Relaxed`.

#[allow(dead_code, reason = "reports are not modelled")]
#[path = "../../../../runtime/src/engine/limits/permits.rs"]
mod permits;
#[path = "../../../../runtime/src/engine/limits/rate.rs"]
mod rate;

use std::sync::Arc;
use std::time::Instant;

use loom::future::block_on;
use retune_models::loom::{explore, spawn};

use self::permits::Permits;
use self::rate::{Earnings, Spending};

/// Permits under `limit`, of which `taken` are held.
fn permits(limit: u32, taken: u32) -> Arc<Permits> {
    let permits = Arc::new(Permits::default());
    permits.set_limit(Some(limit));
    (0..taken).for_each(|_| assert!(permits.try_take()));
    permits
}

/// Returns whether it had to queue. loom reports a lost wake-up as a deadlock.
fn acquire(permits: &Permits) -> bool {
    let must_queue = !permits.try_take();
    if must_queue {
        block_on(permits.wait(permits.join(9).unwrap()));
    }
    must_queue
}

#[test]
fn only_one_of_two_calls_gets_the_last_permit() {
    explore([(true, false), (false, true)], || {
        let permits = permits(2, 1);
        let rival = spawn(0, &permits, Permits::try_take);
        let taken = (permits.try_take(), rival.join().unwrap());
        assert_eq!(permits.usage(), (2, 0));
        taken
    });
}

#[test]
fn a_permit_that_is_given_back_reaches_a_call_that_is_joining_the_queue() {
    explore([false, true], || {
        let permits = permits(1, 1);
        let waiter = spawn(0, &permits, acquire);
        permits.give_back();
        let has_queued = waiter.join().unwrap();
        assert_eq!(permits.usage(), (1, 0));
        has_queued
    });
}

#[test]
fn a_new_call_never_takes_the_permit_that_a_waiter_is_due() {
    explore([false], || {
        let permits = permits(1, 1);
        let waiter = permits.wait(permits.join(9).unwrap());
        let newcomer = spawn(0, &permits, Permits::try_take);
        permits.give_back();
        block_on(waiter);
        newcomer.join().unwrap()
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_admitted_loses_no_permit() {
    explore([(0, 0)], || {
        let permits = permits(1, 1);
        let arrival = permits.join(9).unwrap();
        let leaver = spawn(0, &permits, move |permits| drop(permits.wait(arrival)));
        permits.give_back();
        leaver.join().unwrap();
        permits.usage()
    });
}

#[test]
fn a_limit_that_grows_admits_a_call_that_is_joining_the_queue() {
    explore([false, true], || {
        let permits = permits(1, 1);
        let waiter = spawn(0, &permits, acquire);
        permits.set_limit(Some(2));
        permits.admit_waiters();
        let has_queued = waiter.join().unwrap();
        assert_eq!(permits.usage(), (2, 0));
        has_queued
    });
}

#[test]
fn a_limit_that_shrinks_loses_no_count() {
    explore([false, true], || {
        let permits = permits(2, 1);
        let caller = spawn(0, &permits, Permits::try_take);
        permits.set_limit(Some(1));
        let has_entered = caller.join().unwrap();
        assert_eq!(permits.usage(), (1 + u32::from(has_entered), 0));
        assert!(!permits.try_take());
        has_entered
    });
}

#[test]
fn tokens_are_neither_lost_nor_created_by_a_refund_or_an_update() {
    explore([1, 2], || {
        let (spending, now) = (Arc::new(Spending::default()), Instant::now());
        let old = Earnings::new(None, 1.0, 2, &spending, now);
        assert!(spending.try_take(&old, now));
        let takers = [0, 1].map(|_| spawn(0, &spending, move |it| it.try_take(&old, now)));
        spending.give_back();
        let new = Earnings::new(Some(old), 5.0, 2, &spending, now);
        let taken = takers.into_iter().map(|it| u32::from(it.join().unwrap())).sum::<u32>();
        assert_eq!(spending.debt(&new, now), f64::from(taken));
        taken
    });
}
