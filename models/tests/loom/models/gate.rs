//! Calls against the closing of the gate. A lost wake-up shows as a deadlock.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Waker};

use loom::future::block_on;
use loom::thread;
use retune_models::loom::gate::{Gate, Pass};
use retune_models::loom::lanes::Lanes;
use retune_models::loom::{explore, explore_within, spawn};

use crate::probe::Memory;

fn gate(lanes: usize) -> Arc<Gate<Memory>> {
    Arc::new(Gate::new(Lanes::at_least(lanes), Memory::default))
}

/// A call's work is a read of its lane's memory.
fn work_and_leave(pass: Pass<Memory>) {
    pass.read();
}

/// Returns whether it had to wait.
fn wait_for_drain(gate: &Gate<Memory>) -> bool {
    let mut polls = 0;
    block_on(poll_fn(|cx| {
        polls += 1;
        gate.poll_drained(cx)
    }));
    assert_eq!(gate.in_flight(), 0);
    polls > 1
}

/// Overwrites what calls read, which is a data race unless their work came before the drain.
fn tear_down(gate: &Gate<Memory>) -> bool {
    let waited = wait_for_drain(gate);
    gate.values().for_each(Memory::write);
    waited
}

#[test]
fn a_call_that_races_close_is_refused_or_drained() {
    explore([(false, false), (true, false), (true, true)], || {
        let gate = gate(2);
        let caller = spawn(1, &gate, |gate| gate.enter().map(work_and_leave).is_some());
        gate.close();
        let waited = tear_down(&gate);
        (caller.join().unwrap(), waited)
    });
}

#[test]
fn exit_close_and_waker_registration_lose_no_wake_up() {
    explore([false, true], || {
        let gate = gate(1);
        let pass = gate.enter().unwrap();
        let threads = [thread::spawn(|| work_and_leave(pass)), spawn(0, &gate, Gate::close)];
        let waited = tear_down(&gate);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        waited
    });
}

#[test]
fn the_drain_follows_the_work_of_every_call() {
    for lanes in [1, 2] {
        explore([false, true], move || {
            let gate = gate(lanes);
            let passes = [gate.enter(), spawn(1, &gate, Gate::enter).join().unwrap()];
            let calls = passes.map(|pass| thread::spawn(|| work_and_leave(pass.unwrap())));
            gate.close();
            let drained = gate.poll_drained(&mut Context::from_waker(Waker::noop())).is_ready();
            if drained {
                gate.values().for_each(Memory::write);
            }
            calls.into_iter().for_each(|call| call.join().unwrap());
            drained
        });
    }
}

#[test]
fn two_stops_both_refuse_calls_and_both_see_the_drain() {
    fn stop(gate: &Gate<Memory>) -> bool {
        gate.close();
        assert!(gate.enter().is_none());
        wait_for_drain(gate)
    }

    explore_within(Some(3), [(false, false), (false, true), (true, false), (true, true)], || {
        let gate = gate(2);
        let pass = gate.enter().unwrap();
        let call = thread::spawn(|| work_and_leave(pass));
        let other = spawn(1, &gate, stop);
        let waited = stop(&gate);
        gate.values().for_each(Memory::write);
        call.join().unwrap();
        (waited, other.join().unwrap())
    });
}
