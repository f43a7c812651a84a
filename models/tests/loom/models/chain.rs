//! A stream's chain of up to three interceptors, which its caller parks, reads and drops while other
//! threads end it or wake it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::{Context, Waker};

use loom::cell::UnsafeCell;
use loom::sync::Mutex;
use retune_models::loom::cell::Cell;
use retune_models::loom::chain::{Halt, Poller};
use retune_models::loom::completion::Ending::{Cancelled, Deadline, Reply, Stopped};
use retune_models::loom::completion::{Completion, Ending};
use retune_models::loom::gate::{Gate, Pass};
use retune_models::loom::lanes::Lanes;
use retune_models::loom::{explore, spawn};

use crate::driver::Script::{
    Abandons, AbandonsAndWaits, Leaks, Neglects, Plain, Stuck, WaitsAfter, WaitsBefore,
};
use crate::driver::{Driver, Events, Script};

/// Whose waker the driver was last polled with.
#[derive(Clone, Copy)]
enum Registered {
    Parked,
    Task,
}

struct Call {
    completion: &'static Completion,
    poller: Poller,
    /// loom does not see this lock, so it orders nothing. Each use touches loom's cell, which fails
    /// the model if two threads do so with no order between them.
    driver: std::sync::Mutex<(Driver, UnsafeCell<()>)>,
    /// All that the driver can wait for. A waker is used once.
    source: Mutex<(Events, Option<Registered>)>,
    /// A task runs on the thread that wakes it, and this keeps its polls apart.
    task: Mutex<()>,
    /// It is dropped when the driver finishes.
    pass: std::sync::Mutex<Option<Pass<()>>>,
}

impl Call {
    fn new(scripts: &[Script]) -> Arc<Self> {
        let completion = Box::leak(Box::default());
        let driver = (Driver::new(completion, scripts), UnsafeCell::new(())).into();
        let (poller, source, task, pass) = Default::default();
        Arc::new(Self { completion, poller, driver, source, task, pass })
    }

    fn driver<R>(&self, work: impl FnOnce(&mut Driver) -> R) -> R {
        let (driver, accesses) = &mut *self.driver.try_lock().expect("two threads have one driver");
        accesses.with_mut(|_| work(driver))
    }

    /// Returns whether the driver has finished.
    fn poll(&self, waker: Registered) -> bool {
        if self.driver(|driver| driver.is_finished()) {
            return true;
        }
        let mut source = self.source.lock().unwrap();
        let events = source.0;
        source.1 = Some(waker);
        drop(source);
        let is_finished = self.driver(|driver| {
            driver.poll(events);
            driver.is_finished()
        });
        let _pass = self.pass.lock().unwrap().take_if(|_| is_finished);
        is_finished
    }

    /// The caller polls, and may never do so again.
    fn read(&self) {
        if self.poller.reclaim() && !self.poll(Registered::Parked) && self.poller.park() {
            self.run_task(|| self.poller.claim());
        }
    }

    /// The caller drops the call.
    fn release(&self) {
        if !self.poller.reclaim() {
            return self.cancel();
        }
        self.completion.settle(Cancelled);
        self.poller.detach();
        self.run_task(|| true);
    }

    fn cancel(&self) {
        if self.completion.settle(Cancelled) {
            self.happen(|_| {});
        }
    }

    fn happen(&self, event: impl FnOnce(&mut Events)) {
        let mut source = self.source.lock().unwrap();
        event(&mut source.0);
        let waker = source.1.take();
        drop(source);
        match waker {
            Some(Registered::Parked) if self.poller.wake() => self.run_task(|| self.poller.claim()),
            Some(Registered::Task) => self.run_task(|| true),
            _ => {}
        }
    }

    fn run_task(&self, has_driver: impl FnOnce() -> bool) {
        if has_driver() {
            let _running = self.task.lock().unwrap();
            self.poll(Registered::Task);
        }
    }

    /// With every thread done, the driver must have finished, or a wake was lost. Returns the stages
    /// in the order of their exits.
    fn exits(&self) -> Vec<usize> {
        self.driver(|driver| {
            assert!(driver.is_finished(), "a wake was lost, or a stage never unwound");
            let order: Vec<_> = driver.exits.iter().map(|(stage, _)| *stage).collect();
            assert_eq!(order.len(), driver.entered(), "each stage exits once");
            assert!(BTreeSet::from_iter(&order).into_iter().copied().eq(0..driver.entered()));
            order
        })
    }

    /// Checks that the stages unwound innermost first, and that none saw a success after one inside
    /// it saw the interruption. Returns the call's ending, and how many stages entered.
    fn unwound(&self) -> (u8, usize) {
        let (order, ending) = (self.exits(), self.completion.ending().unwrap());
        assert!(order.iter().copied().eq((0..order.len()).rev()), "{order:?}");
        let outcomes = self.driver(|driver| driver.exits.clone());
        let mut halted = outcomes.iter().map(|(_, outcome)| *outcome).skip_while(Result::is_ok);
        assert!(halted.all(|it| it == Err(Halt::Interrupted(ending))), "{outcomes:?}");
        (ending as u8, order.len())
    }
}

fn endings<const N: usize>(endings: [Ending; N]) -> [u8; N] {
    endings.map(|ending| ending as u8)
}

/// The caller starts a stream and leaves it parked. Then `rivals` race `caller`.
fn race(scripts: &[Script], rivals: &[fn(&Call)], caller: fn(&Call)) -> Arc<Call> {
    let call = Call::new(scripts);
    call.read();
    let rivals: Vec<_> = rivals.iter().map(|rival| spawn(0, &call, *rival)).collect();
    caller(&call);
    rivals.into_iter().for_each(|rival| rival.join().unwrap());
    call
}

fn reply(call: &Call) {
    call.happen(|events| events.reply = true);
}

fn deadline(call: &Call) {
    call.happen(|events| events.deadline = true);
}

fn signal(call: &Call) {
    call.happen(|events| events.signal = true);
}

#[test]
fn a_reply_races_cancellation_from_another_thread() {
    for length in 0..=3 {
        explore(endings([Reply, Cancelled]), move || {
            race(&[Plain; 3][..length], &[Call::cancel], reply).unwound().0
        });
    }
}

#[test]
fn a_reply_races_the_callers_drop() {
    for length in 0..=3 {
        explore(endings([Reply, Cancelled]), move || {
            race(&[Plain; 3][..length], &[reply], Call::release).unwound().0
        });
    }
}

#[test]
fn a_reply_races_the_deadline_while_the_caller_reads() {
    for length in 0..=3 {
        explore(endings([Reply, Deadline]), move || {
            race(&[Plain; 3][..length], &[reply, deadline], Call::read).unwound().0
        });
    }
}

#[test]
fn a_reply_races_stop_and_the_gate_drains_after_the_unwinding() {
    explore(endings([Reply, Stopped]), || {
        let (gate, call) = (Gate::new(Lanes::at_least(1), || ()), Call::new(&[Plain; 3]));
        *call.pass.lock().unwrap() = gate.enter();
        let stop = spawn(0, &call, move |call| {
            gate.close();
            call.happen(|events| events.cut = true);
            if gate.poll_drained(&mut Context::from_waker(Waker::noop())).is_ready() {
                assert!(call.driver.lock().unwrap().0.is_finished());
            }
            gate
        });
        call.read();
        reply(&call);
        assert_eq!(stop.join().unwrap().in_flight(), 0);
        call.unwound().0
    });
}

#[test]
fn a_call_unwinds_the_chain_that_it_captured_across_an_update() {
    // The count includes the call itself.
    explore([(1, 2), (2, 4)], || {
        let cell = Arc::new(Cell::new(Lanes::at_least(1), Some(vec![Plain])));
        let update = spawn(0, &cell, |cell| cell.publish(Some(vec![Plain; 3])).unwrap());
        let generation = cell.capture();
        let call = race(generation.get().unwrap(), &[], Call::release);
        update.join().unwrap();
        (generation.number(), call.unwound().1)
    });
}

#[test]
fn a_wake_during_the_first_park_is_not_lost() {
    explore([(Reply as u8, 4)], || {
        let call = Call::new(&[Plain, WaitsBefore, WaitsAfter]);
        let rivals = [signal, reply].map(|rival| spawn(0, &call, rival));
        call.read();
        rivals.into_iter().for_each(|rival| rival.join().unwrap());
        call.unwound()
    });
}

#[test]
fn a_wake_from_another_thread_reaches_a_stage_that_is_unwinding() {
    explore([(Cancelled as u8, 4)], || {
        race(&[Plain, Neglects, WaitsAfter], &[signal], Call::release).unwound()
    });
    explore([(Deadline as u8, 4)], || {
        race(&[WaitsAfter, Neglects, WaitsAfter], &[signal, deadline], Call::read).unwound()
    });
}

#[test]
fn a_stage_that_has_not_called_next_is_dropped_and_nothing_inside_it_enters() {
    // Stage 2 enters only to be dropped, if the cancellation comes just as `next` is called.
    explore([2, 3, 4].map(|entered| (Cancelled as u8, entered)), || {
        race(&[Plain, WaitsBefore, Plain], &[signal], Call::cancel).unwound()
    });
    explore([(Cancelled as u8, 2)], || {
        race(&[Plain, WaitsBefore, Plain], &[], Call::release).unwound()
    });
}

#[test]
fn abandoned_stages_unwind_and_learn_whichever_came_first() {
    for script in [Abandons, Leaks] {
        explore([false, true], move || {
            let call = race(&[Plain, script, Neglects], &[signal], Call::cancel);
            assert_eq!(call.exits(), [3, 2, 1, 0]);
            call.driver(|driver| {
                let is_abandoned = driver.exits[0].1 == Err(Halt::Abandoned);
                assert_eq!(driver.exits[1].1, driver.exits[0].1);
                assert_ne!(driver.exits[2].1, Err(Halt::Abandoned));
                is_abandoned
            })
        });
    }
}

#[test]
fn abandoned_stages_unwind_while_their_interceptor_goes_on() {
    explore([vec![3, 2, 1, 0]], || {
        let call = race(&[Plain, AbandonsAndWaits, WaitsAfter], &[signal], Call::cancel);
        assert!(call.driver(|driver| driver.exits.len()) >= 2, "the inner stages still run");
        reply(&call);
        call.exits()
    });
}

#[test]
fn an_interruption_stays_the_reason_when_an_interceptor_then_abandons_its_inner_stages() {
    explore([(Cancelled as u8, 3)], || {
        let call = race(&[Abandons, WaitsAfter], &[], Call::release);
        signal(&call);
        call.unwound()
    });
}

#[test]
fn a_stage_that_is_left_unwinding_is_polled_by_the_driver_until_its_time_is_up() {
    explore([vec![3, 1, 0, 2]], || {
        let call = Call::new(&[Plain, Abandons, Stuck]);
        call.read();
        signal(&call);
        assert!(!call.driver(|driver| driver.is_finished()));
        let timer = spawn(0, &call, |call| call.happen(|events| events.overdue = true));
        call.release();
        timer.join().unwrap();
        call.exits()
    });
}

#[test]
fn unwinding_polls_each_stage_once_however_deep_it_is() {
    explore([1], || {
        let call = race(&[Plain, Plain, WaitsAfter], &[], Call::cancel);
        let polls = call.driver(|driver| driver.most_polls());
        signal(&call);
        call.unwound();
        polls
    });
}
