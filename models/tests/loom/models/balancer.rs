//! The runtime's shipped counts of an endpoint's load and its breaker, whose words are all `Relaxed`.

#[allow(dead_code, reason = "picks are not modelled here")]
#[path = "../../../../runtime/src/balance/breaker.rs"]
mod breaker;
#[allow(dead_code, reason = "picks are not modelled here")]
#[path = "../../../../runtime/src/balance/load.rs"]
mod load;

use std::sync::Arc;
use std::time::{Duration, Instant};

use retune_models::loom::{explore, spawn};

use self::breaker::Breaker;
use self::load::Load;

const COOL_DOWN: Duration = Duration::from_secs(10);

#[test]
fn calls_that_begin_and_end_together_leave_no_load() {
    explore([0], || {
        let load = Arc::new(Load::default());
        let calls = [0, 1].map(|_| spawn(0, &load, |load| load.end(load.begin())));
        calls.into_iter().for_each(|call| call.join().unwrap());
        load.calls()
    });
}

#[test]
fn the_end_of_a_forgotten_call_takes_no_later_calls_count() {
    // The later call counts, unless it began before the idle ones were forgotten.
    explore([0, 1], || {
        let load = Arc::new(Load::default());
        let (idle, probe) = (load.begin(), load.begin());
        let ending = spawn(0, &load, move |load| load.end(idle));
        let later = spawn(0, &load, Load::begin);
        load.forget_idle_calls(probe);
        load.end(probe);
        ending.join().unwrap();
        let (later, counted) = (later.join().unwrap(), load.calls());
        let newest = load.begin();
        load.end(later);
        assert_eq!(load.calls(), 1);
        load.end(newest);
        counted
    });
}

#[test]
fn only_one_of_two_picks_probes_a_losing_endpoint() {
    explore([(true, false), (false, true)], || {
        let load = Arc::new(Load::default());
        load.failed();
        (0..4).for_each(|_| assert!(!load.lose_or_probe(1.0)));
        let rival = spawn(0, &load, |load| load.lose_or_probe(1.0));
        (load.lose_or_probe(1.0), rival.join().unwrap())
    });
}

#[test]
fn failures_that_come_together_all_count_towards_the_breaker() {
    explore([(2, true)], || {
        let now = Instant::now();
        let breaker = Arc::new(Breaker::new(now));
        let rival = spawn(0, &breaker, move |breaker| breaker.failed(Some(2), now));
        breaker.failed(Some(2), now);
        rival.join().unwrap();
        (breaker.failures(), breaker.is_open())
    });
}

fn open_breaker() -> (Arc<Breaker>, Instant) {
    let now = Instant::now();
    let breaker = Arc::new(Breaker::new(now));
    breaker.failed(Some(1), now);
    (breaker, now + COOL_DOWN)
}

#[test]
fn only_one_of_two_calls_gets_a_breakers_trial() {
    explore([(true, false), (false, true)], || {
        let (breaker, due) = open_breaker();
        let rival = spawn(0, &breaker, move |breaker| breaker.take_trial(COOL_DOWN, due));
        (breaker.take_trial(COOL_DOWN, due), rival.join().unwrap())
    });
}

#[test]
fn a_trial_that_is_returned_never_reopens_a_breaker_that_has_closed() {
    explore([false], || {
        let (breaker, due) = open_breaker();
        assert!(breaker.take_trial(COOL_DOWN, due));
        let unsent = spawn(0, &breaker, Breaker::return_trial);
        breaker.succeeded();
        unsent.join().unwrap();
        breaker.is_open()
    });
}
