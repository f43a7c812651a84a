//! The gate under every interleaving. A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use retune_models::shuttle::gate::Gate;
use retune_models::shuttle::lanes::Lanes;
use retune_models::shuttle::{exhaust, spawn};
use shuttle::future::block_on;

/// Each lane counts its admitted calls in a `std` atomic, which adds no schedules.
type CountingGate = Gate<AtomicUsize>;

fn call(gate: &CountingGate) -> bool {
    gate.enter().map(|pass| pass.fetch_add(1, Relaxed)).is_some()
}

/// Returns how many calls had run when the drain was reported.
fn stop(gate: &CountingGate) -> usize {
    gate.close();
    block_on(poll_fn(|cx| gate.poll_drained(cx)));
    gate.values().map(|calls| calls.load(Relaxed)).sum()
}

#[test]
fn the_drain_counts_exactly_the_admitted_calls() {
    exhaust([[false, false], [false, true], [true, false], [true, true]], || {
        let gate = Arc::new(Gate::new(Lanes::at_least(2), AtomicUsize::default));
        let callers = [spawn(&gate, call), spawn(&gate, call)];
        let drained = stop(&gate);
        let admitted = callers.map(|caller| caller.join().unwrap());
        assert_eq!(drained, admitted.into_iter().filter(|admitted| *admitted).count());
        assert_eq!(gate.in_flight(), 0);
        admitted
    });
}

#[test]
fn two_stops_both_wait_for_the_last_call() {
    exhaust([1], || {
        let gate = Arc::new(Gate::new(Lanes::at_least(1), AtomicUsize::default));
        let pass = gate.enter().unwrap();
        let other = spawn(&gate, stop);
        gate.close();
        assert!(!call(&gate));
        pass.fetch_add(1, Relaxed);
        drop(pass);
        assert_eq!(stop(&gate), 1);
        other.join().unwrap()
    });
}
