//! The runtime's shipped permits and token bucket, under the orderings that they ship with.

#[allow(dead_code, reason = "reports are not modelled")]
#[path = "../../../../runtime/src/engine/limits/permits.rs"]
mod permits;
#[allow(dead_code, reason = "the shuttle models have the keys")]
#[path = "../../../../runtime/src/engine/limits/queue.rs"]
mod queue;
#[allow(dead_code, reason = "reports are not modelled")]
#[path = "../../../../runtime/src/engine/limits/rate.rs"]
mod rate;

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Instant;

use loom::future::block_on;
use retune_models::loom::{explore, spawn};

use self::Arm::{Candidate, Stable};
use self::permits::{LEARNT, Permits};
use self::queue::{Bound, Share};
use self::rate::{Buckets, Rate, Spending};

#[derive(Clone, Copy)]
enum Arm {
    Stable,
    Candidate,
}

/// Permits under `limit`, of which `taken` are held.
fn permits(limit: u32, taken: u32) -> Arc<Permits> {
    let permits = Arc::new(Permits::default());
    permits.set_limits([limit; 2]);
    (0..taken).for_each(|_| assert!(try_take(&permits)));
    permits
}

fn try_take(permits: &Permits) -> bool {
    permits.try_take(Stable)
}

fn join(permits: &Permits) -> u32 {
    let bound = Bound { waiting: 9, evicts_excess: false };
    permits.join(Stable, Share::UNKEYED, bound).arrival.unwrap()
}

fn wait(permits: &Permits, arrival: u32) {
    block_on(poll_fn(|cx| permits.poll(arrival, cx))).unwrap();
}

/// Returns whether it had to queue. loom reports a lost wake-up as a deadlock.
fn acquire(permits: &Permits) -> bool {
    let must_queue = !try_take(permits);
    if must_queue {
        wait(permits, join(permits));
    }
    must_queue
}

#[test]
fn only_one_of_two_calls_gets_the_last_permit() {
    explore([(true, false), (false, true)], || {
        let permits = permits(2, 1);
        let rival = spawn(0, &permits, try_take);
        let taken = (try_take(&permits), rival.join().unwrap());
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
        let waiter = join(&permits);
        let newcomer = spawn(0, &permits, try_take);
        permits.give_back();
        wait(&permits, waiter);
        newcomer.join().unwrap()
    });
}

#[test]
fn a_waiter_that_leaves_as_it_is_admitted_loses_no_permit() {
    explore([(0, 0)], || {
        let permits = permits(1, 1);
        let arrival = join(&permits);
        let leaver =
            spawn(0, &permits, move |permits| permits.cancel(Stable, Share::UNKEYED.flow, arrival));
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
        permits.set_limits([2; 2]);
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
        let caller = spawn(0, &permits, try_take);
        permits.set_limits([1; 2]);
        let has_entered = caller.join().unwrap();
        assert_eq!(permits.usage(), (1 + u32::from(has_entered), 0));
        assert!(!try_take(&permits));
        has_entered
    });
}

#[test]
fn a_permit_that_comes_free_after_a_limit_has_shrunk_goes_to_nobody() {
    explore([false], || {
        let permits = permits(2, 2);
        let caller = spawn(0, &permits, |permits| permits.try_take(Candidate));
        permits.set_limits([2, 1]);
        permits.give_back();
        caller.join().unwrap()
    });
}

#[test]
fn a_learnt_limit_that_grows_admits_a_call_that_is_joining_the_queue() {
    explore([false, true], || {
        let permits = permits(LEARNT, 1);
        permits.set_learnt(1);
        let waiter = spawn(0, &permits, acquire);
        permits.set_learnt(2);
        waiter.join().unwrap()
    });
}

#[test]
fn tokens_are_neither_lost_nor_created_by_a_refund_or_an_update() {
    explore([1, 2], || {
        let (spent, now) = (Arc::new(<[Spending; 2]>::default()), Instant::now());
        let rate = |per_second| [Some(Rate { per_second, burst: 2 }), None];
        let mut old = Buckets::default();
        old.follow(rate(1.0), &spent, now);
        let take = move |spent: &[Spending; 2]| old.try_take(Stable, spent, 0.0, || now);
        assert!(take(&spent));
        let takers = [0, 1].map(|_| spawn(0, &spent, take));
        spent[0].give_back();
        let mut new = old;
        new.follow(rate(5.0), &spent, now);
        let taken = takers.into_iter().map(|it| u32::from(it.join().unwrap())).sum::<u32>();
        assert_eq!(new.debt(Stable, &spent, now), f64::from(taken));
        taken
    });
}
