//! Who polls a call's driver. Every change of that is in this file.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use retune_core::completion::Ending;

use self::Seat::{Caller, Done, Parked, Parking, Summoned, Task, WokenParking};
use super::exchange::{Exchange, Waiter};
use crate::engine::LaneRuntime;
use crate::rt::atomic::{AtomicU8, Ordering};
use crate::rt::{Origin, TaskCell};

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

const SEATS: [Seat; 7] = [Caller, Parking, WokenParking, Parked, Summoned, Task, Done];

/// It starts as [`Seat::Caller`].
#[derive(Default)]
pub(super) struct SharedSeat(AtomicU8);

// Relaxed, both: the driver has a lock of its own, which hands it from one thread to the next.
impl SharedSeat {
    #[inline]
    fn is(&self, seat: Seat) -> bool {
        self.0.load(Ordering::Relaxed) == seat as u8
    }

    /// Moves to the seat that `next` gives, if any, and then returns the one that it has left.
    fn change(&self, next: impl Fn(Seat) -> Option<Seat>) -> Option<Seat> {
        let next = |old| next(SEATS[usize::from(old)]).map(|new| new as u8);
        let old = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, next).ok()?;
        Some(SEATS[usize::from(old)])
    }

    /// Returns `false` if a task has the driver, or it is done.
    fn take(&self, new: Seat) -> bool {
        self.change(|seat| matches!(seat, Caller | Parked | Summoned).then_some(new)).is_some()
    }
}

/// The caller's hold on a driver.
#[derive(Clone)]
pub(super) struct Driver {
    pub(super) call: TaskCell<Exchange>,
    pub(super) runtime: Arc<LaneRuntime>,
}

impl Driver {
    /// Polls it for a caller that will go on polling. If a task has it, that does the polling.
    #[inline]
    pub(super) fn attend(&self, cx: &mut Context<'_>) {
        if self.call.seat.is(Caller) || self.call.seat.take(Caller) {
            _ = advance(&self.call, Some(cx));
        }
    }

    /// Polls it for a caller that may never come back.
    pub(super) fn park(&self) {
        if self.call.seat.take(Parking) {
            let summons = Arc::new(Summons { driver: self.clone(), origin: Origin::here() });
            _ = advance(&self.call, Some(&mut Context::from_waker(&Arc::clone(&summons).into())));
            if self.call.seat.change(|seat| (seat != Done).then_some(Parked)) == Some(WokenParking)
            {
                summons.wake();
            }
        }
    }

    /// Parks it again if its task has not come, which one on a runtime that has ended never will.
    /// Returns whether it did.
    pub(super) fn rescue(&self) -> bool {
        self.call.seat.is(Summoned).then(|| self.park()).is_some()
    }

    /// Passes on the end of the response, before the caller attends or parks. The seat is taken
    /// first, so that this summons no task.
    pub(super) fn announce_end(&self, caller: &Waker) {
        let is_ours = self.call.seat.take(Caller);
        self.call.wake(Waiter::Terminal, is_ours.then_some(caller));
    }

    /// The caller is done with the call. Whatever is left unwinds in a task or, if `in_place`,
    /// as far as it can right here.
    #[inline]
    pub(super) fn release(&self, in_place: bool) {
        if self.call.seat.is(Done) {
            return;
        } else if !self.call.seat.take(Caller) {
            return self.call.cancel();
        }
        self.call.completion.settle(Ending::Cancelled);
        if in_place {
            self.attend(&mut Context::from_waker(Waker::noop()));
        }
        if self.call.seat.take(Task) {
            self.runtime
                .0
                .spawn(&Origin::here(), InTask { call: self.call.clone(), is_seated: true });
        }
    }
}

#[inline]
fn advance(call: &TaskCell<Exchange>, cx: Option<&mut Context<'_>>) -> Poll<()> {
    call.advance(cx).map(|()| _ = call.seat.change(|_| Some(Done)))
}

/// The waker of a parked driver.
struct Summons {
    driver: Driver,
    origin: Origin,
}

impl Wake for Summons {
    fn wake(self: Arc<Self>) {
        let Driver { call, runtime } = &self.driver;
        let was = call.seat.change(|seat| match seat {
            Parking => Some(WokenParking),
            Parked => Some(Summoned),
            _ => None,
        });
        if was == Some(Parked) {
            // This may run under anyone's lock, so the driver is not the task's to drop until it runs.
            runtime.0.spawn(&self.origin, InTask { call: call.clone(), is_seated: false });
        }
    }
}

/// A task for a driver. A runtime that ends drops it, perhaps before it has run.
struct InTask {
    call: TaskCell<Exchange>,
    is_seated: bool,
}

impl Future for InTask {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { call, is_seated } = &mut *self;
        *is_seated =
            *is_seated || call.seat.change(|it| (it == Summoned).then_some(Task)).is_some();
        if *is_seated { advance(call, Some(cx)) } else { Poll::Ready(()) }
    }
}

impl Drop for InTask {
    fn drop(&mut self) {
        if self.is_seated {
            _ = advance(&self.call, None);
        } else if self.call.seat.is(Summoned) {
            self.call.wake(Waiter::Caller, None);
        }
    }
}
