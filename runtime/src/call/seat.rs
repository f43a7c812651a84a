//! Who polls a call's driver. Every change of that is in this file.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use retune_core::completion::Ending;

use super::exchange::Exchange;
use crate::engine::LaneHome;
use crate::rt::atomic::{AtomicU8, Ordering};
use crate::rt::{Joint, Origin};

#[derive(Clone, Copy, PartialEq)]
enum Seat {
    /// The caller polls it, with the caller's own waker.
    Caller,
    /// The caller is polling it one last time, with a waker that summons a task.
    Parking,
    /// That waker was woken meanwhile.
    WokenParking,
    /// Nobody polls it. A quiet stream stays here, and costs no task.
    Parked,
    /// A task has been spawned for it. Until that runs, the caller may take it back.
    Summoned,
    /// A task polls it, for good.
    Task,
    Done,
}

use Seat::{Caller, Done, Parked, Parking, Summoned, Task, WokenParking};

/// It starts as [`Seat::Caller`].
#[derive(Default)]
pub(super) struct SharedSeat(AtomicU8);

impl SharedSeat {
    /// Moves to the seat that `next` gives, if any. Returns the seat as it was.
    #[inline]
    fn change(&self, next: impl Fn(Seat) -> Option<Seat>) -> Seat {
        let seat =
            |at| [Caller, Parking, WokenParking, Parked, Summoned, Task, Done][usize::from(at)];
        let next = |old| next(seat(old)).map(|new| new as u8).filter(|new| *new != old);
        // Relaxed: the driver has a lock of its own, which hands it from one thread to the next.
        let (Ok(old) | Err(old)) = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next);
        seat(old)
    }

    /// Returns `false` if a task has the driver, or it is done.
    #[inline]
    fn take(&self, new: Seat) -> bool {
        let is_free = |seat| matches!(seat, Caller | Parked | Summoned);
        new == Caller && self.is(Caller)
            || is_free(self.change(|seat| is_free(seat).then_some(new)))
    }

    #[inline]
    fn is(&self, seat: Seat) -> bool {
        // Relaxed: as in `change`.
        self.0.load(Ordering::Relaxed) == seat as u8
    }
}

/// The caller's hold on a driver.
#[derive(Clone)]
pub(super) struct Driver {
    pub(super) call: Joint<Exchange>,
    pub(super) home: Arc<LaneHome>,
}

impl Driver {
    /// Polls it for a caller that will go on polling. If a task has it, that does the polling.
    #[inline]
    pub(super) fn attend(&self, cx: &mut Context<'_>) {
        if self.call.seat.take(Caller) {
            self.poll(cx);
        }
    }

    /// Polls it for a caller that may never come back.
    pub(super) fn park(&self) {
        if !self.call.seat.take(Parking) {
            return;
        }
        let summons = Arc::new(Summons { driver: self.clone(), origin: Origin::here() });
        self.poll(&mut Context::from_waker(&Arc::clone(&summons).into()));
        let was = self.call.seat.change(|seat| (seat != Done).then_some(Parked));
        if was == WokenParking {
            summons.wake();
        }
    }

    /// Parks it again if its task has not come, which one on a runtime that has ended never will.
    /// Returns whether it did.
    pub(super) fn rescue(&self) -> bool {
        let is_stranded = self.call.seat.is(Summoned);
        if is_stranded {
            self.park();
        }
        is_stranded
    }

    /// Passes on the end of the response, before the caller attends or parks. The seat is taken
    /// first, so that this summons no task.
    pub(super) fn announce_end(&self, caller: &Waker) {
        let is_ours = self.call.seat.take(Caller);
        self.call.wake_terminal(is_ours.then_some(caller));
    }

    /// The caller is done with the call. Whatever is left unwinds in a task or, if `in_place`,
    /// as far as it can right here.
    #[inline]
    pub(super) fn release(&self, in_place: bool) {
        if !self.call.seat.is(Done) {
            self.release_unfinished(in_place);
        }
    }

    fn release_unfinished(&self, in_place: bool) {
        if !self.call.seat.take(Caller) {
            return self.call.cancel();
        }
        self.call.completion.settle(Ending::Cancelled);
        if in_place {
            self.poll(&mut Context::from_waker(Waker::noop()));
        }
        if self.call.seat.take(Task) {
            self.home.0.spawn(&Origin::here(), InTask(self.call.clone()));
        }
    }

    #[inline]
    fn poll(&self, cx: &mut Context<'_>) {
        if self.call.poll(cx).is_ready() {
            self.call.seat.change(|_| Some(Done));
        }
    }
}

/// The waker of a parked driver.
struct Summons {
    driver: Driver,
    origin: Origin,
}

impl Wake for Summons {
    fn wake(self: Arc<Self>) {
        let Driver { call, home } = &self.driver;
        let was = call.seat.change(|seat| match seat {
            Parking => Some(WokenParking),
            Parked => Some(Summoned),
            _ => None,
        });
        if was != Parked {
            return;
        }
        // This may run under anyone's lock, so the driver is not the task's to drop until it runs.
        let pending = Unanswered(call.clone());
        home.0.spawn(&self.origin, async move {
            let Unanswered(call) = &pending;
            if call.seat.change(|seat| (seat == Summoned).then_some(Task)) == Summoned {
                InTask(call.clone()).await;
            }
        });
    }
}

/// Tells the caller if a summoned task is dropped before it has run.
struct Unanswered(Joint<Exchange>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if self.0.seat.is(Summoned) {
            self.0.wake_caller();
        }
    }
}

/// Owns a driver in [`Seat::Task`]. A runtime that ends drops it unfinished.
struct InTask(Joint<Exchange>);

impl Future for InTask {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.register_driver(cx.waker());
        self.0.poll(cx)
    }
}

impl Drop for InTask {
    fn drop(&mut self) {
        self.0.abort();
        self.0.seat.change(|_| Some(Done));
    }
}
