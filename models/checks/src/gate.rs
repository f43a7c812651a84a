//! The gate admits, counts and drains like a plain counter, and wakes each waiter once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Wake, Waker};

use arbitrary::Arbitrary;
use retune_core::gate::Gate;
use retune_core::lanes::Lanes;

use crate::script::{self, take};

/// The input of [`check`].
pub type Script = script::Script<Setup, Step>;

/// The gate to start from.
#[derive(Arbitrary, Debug)]
pub struct Setup {
    lanes: u8,
    closes_from_step: u8,
}

/// One operation on the gate.
#[derive(Arbitrary, Debug)]
pub struct Step(Operation);

#[derive(Arbitrary, Debug)]
enum Operation {
    Enter,
    Leave(u8),
    Close,
    Poll { waiter: bool },
}

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

/// Runs `script` on a gate.
pub fn check(Script { setup, steps }: &Script) {
    let gate = Gate::new(Lanes::at_least(usize::from(setup.lanes % 9)), || ());
    let wakes: [Arc<Wakes>; 2] = Default::default();
    let wakers = wakes.clone().map(Waker::from);
    let (mut passes, mut closed, mut waited) = (Vec::new(), false, [false; 2]);

    for (index, Step(operation)) in steps.iter().enumerate() {
        match *operation {
            Operation::Enter => {
                let pass = gate.enter();
                assert_eq!(pass.is_none(), closed);
                passes.extend(pass);
            }
            Operation::Leave(choice) => drop(take(&mut passes, choice)),
            Operation::Close if index < usize::from(setup.closes_from_step % 32) => {}
            Operation::Close => {
                gate.close();
                closed = true;
            }
            Operation::Poll { waiter } => {
                let poll = gate.poll_drained(&mut Context::from_waker(&wakers[waiter as usize]));
                assert_eq!(poll.is_ready(), closed && passes.is_empty());
                waited[waiter as usize] |= poll.is_pending();
            }
        }
        assert_eq!(gate.in_flight(), passes.len());
        let woken = wakes.each_ref().map(|wakes| wakes.0.load(Ordering::Relaxed));
        assert_eq!(woken, waited.map(|waited| usize::from(waited && closed && passes.is_empty())));
    }
}
