//! The cell and the gate on real threads, with real frees. Run it under AddressSanitizer too.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use retune_core::cell::{Cell, Refused};
use retune_core::gate::Gate;
use retune_core::lanes::Lanes;

const CALLERS: usize = 4;
const WRITERS: usize = 2;
const GENERATIONS: u64 = 2_000;

/// A generation's own number, on the heap, and a count that shows whether it was freed.
struct Policy {
    number: Box<u64>,
    _alive: Arc<()>,
}

struct Channel {
    cell: Cell<Policy>,
    /// Each lane counts the calls at work on it.
    gate: Gate<AtomicU64>,
    alive: Arc<()>,
}

impl Channel {
    fn call_until_refused(&self) {
        let mut previous = self.cell.capture();
        while let Some(pass) = self.gate.enter() {
            pass.fetch_add(1, Relaxed);
            let capture = self.cell.capture();
            assert!(capture.number() >= previous.number());
            for held in [&capture, &previous] {
                let expected = is_enabled(held.number()).then_some(held.number());
                assert_eq!(held.get().map(|policy| *policy.number), expected);
            }
            previous = capture;
            pass.fetch_sub(1, Relaxed);
        }
    }

    fn update_then_stop(&self) {
        loop {
            let number = self.cell.capture().number() + 1;
            let policy = Policy { number: Box::new(number), _alive: Arc::clone(&self.alive) };
            match self.cell.publish_if(number - 1, is_enabled(number).then_some(policy)) {
                Ok(GENERATIONS) | Err(Refused::Closed) => break,
                Ok(_) | Err(Refused::Superseded) => {}
            }
        }
        self.cell.close();
        self.gate.close();
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while self.gate.poll_drained(&mut Context::from_waker(&waker)).is_pending() {
            thread::park();
        }
        assert!(self.gate.values().all(|at_work| at_work.load(Relaxed) == 0));
    }
}

fn is_enabled(number: u64) -> bool {
    number % 5 != 1
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

fn race(lanes: Lanes) {
    let (cell, gate) = (Cell::new(lanes, None), Gate::new(lanes, AtomicU64::default));
    let channel = Channel { cell, gate, alive: Arc::default() };
    let start = Barrier::new(CALLERS + WRITERS);
    let play = |role: fn(&Channel)| {
        start.wait();
        role(&channel);
    };
    thread::scope(|scope| {
        for _ in 0..CALLERS {
            scope.spawn(|| play(Channel::call_until_refused));
        }
        for _ in 0..WRITERS {
            scope.spawn(|| play(Channel::update_then_stop));
        }
    });
    let current = usize::from(channel.cell.capture().get().is_some());
    assert_eq!(Arc::strong_count(&channel.alive), 1 + current);
    assert_eq!(channel.gate.in_flight(), 0);
}

#[test]
fn calls_race_updates_and_stop_and_nothing_is_freed_early_or_leaked() {
    for lanes in [1, 2, 4, 8].map(Lanes::at_least) {
        let (finished, finish) = mpsc::channel();
        let racer = thread::spawn(move || {
            race(lanes);
            finished.send(()).unwrap();
        });
        finish.recv_timeout(Duration::from_secs(120)).expect("the race hung or panicked");
        racer.join().unwrap();
    }
}
