//! Who polls a call's driver. Every change of that is in this file.

use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use retune_core::completion::Ending;

use super::exchange::Exchange;
use crate::rt::{Joint, Origin, lock};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Seat {
    /// The caller polls it, with the caller's own waker.
    #[default]
    Caller,
    /// The caller is polling it one last time, with a waker that summons a task.
    Parking {
        woken: bool,
    },
    /// Nobody polls it. A quiet stream stays here, and costs no task.
    Parked,
    /// A task has been spawned for it. Until that runs, the caller may take it back.
    Summoned,
    /// A task polls it, for good.
    Task,
    Done,
}

/// The caller's hold on a driver.
pub(super) struct Driver(pub(super) Joint<Exchange>);

impl Driver {
    /// Polls it for a caller that will go on polling. If a task has it, that does the polling.
    #[inline]
    pub(super) fn attend(&self, cx: &mut Context<'_>) {
        if self.take(Seat::Caller) {
            self.poll(cx);
        }
    }

    /// Polls it for a caller that may never come back.
    pub(super) fn park(&self) {
        if !self.take(Seat::Parking { woken: false }) {
            return;
        }
        let summons = Arc::new(Summons { call: self.0.clone(), origin: Origin::here() });
        self.poll(&mut Context::from_waker(&Arc::clone(&summons).into()));
        let was =
            change(&self.0, |seat| matches!(seat, Seat::Parking { .. }).then_some(Seat::Parked));
        if was == (Seat::Parking { woken: true }) {
            summons.wake();
        }
    }

    /// Parks it again if its task has not come, which one on a runtime that has ended never will.
    pub(super) fn rescue(&self) {
        if *lock(&self.0.seat) == Seat::Summoned {
            self.park();
        }
    }

    /// Passes on the end of the response, before the caller attends or parks. The seat is taken
    /// first, so that this summons no task.
    pub(super) fn announce_end(&self, caller: &Waker) {
        let is_ours = self.take(Seat::Caller);
        self.0.wake_terminal(is_ours.then_some(caller));
    }

    /// The caller is done with the call. Whatever is left unwinds in a task or, if `in_place`,
    /// as far as it can right here.
    #[inline]
    pub(super) fn release(&self, in_place: bool) {
        if !self.take(Seat::Caller) {
            return self.0.cancel();
        }
        self.0.completion.settle(Ending::Cancelled);
        if in_place {
            self.poll(&mut Context::from_waker(Waker::noop()));
        }
        if self.take(Seat::Task) {
            self.0.home.0.spawn(&Origin::here(), Task(self.0.clone()));
        }
    }

    /// Returns `false` if a task has it, or it is done.
    #[inline]
    fn take(&self, new: Seat) -> bool {
        let is_free = |seat| matches!(seat, Seat::Caller | Seat::Parked | Seat::Summoned);
        is_free(change(&self.0, |seat| is_free(seat).then_some(new)))
    }

    #[inline]
    fn poll(&self, cx: &mut Context<'_>) {
        if self.0.poll(cx).is_ready() {
            *lock(&self.0.seat) = Seat::Done;
        }
    }
}

/// Returns the seat as it was.
#[inline]
fn change(call: &Exchange, next: impl FnOnce(Seat) -> Option<Seat>) -> Seat {
    let mut seat = lock(&call.seat);
    let new = next(*seat).unwrap_or(*seat);
    mem::replace(&mut seat, new)
}

/// The waker of a parked driver.
struct Summons {
    call: Joint<Exchange>,
    origin: Origin,
}

impl Wake for Summons {
    fn wake(self: Arc<Self>) {
        let was = change(&self.call, |seat| match seat {
            Seat::Parking { .. } => Some(Seat::Parking { woken: true }),
            Seat::Parked => Some(Seat::Summoned),
            _ => None,
        });
        if was != Seat::Parked {
            return;
        }
        // This may run under anyone's lock, so the driver is not the task's to drop until it runs.
        let pending = Unanswered(self.call.clone());
        self.call.home.0.spawn(&self.origin, async move {
            let call = &pending.0;
            if change(call, |seat| (seat == Seat::Summoned).then_some(Seat::Task)) == Seat::Summoned
            {
                Task(call.clone()).await;
            }
        });
    }
}

/// Tells the caller if a summoned task is dropped before it has run.
struct Unanswered(Joint<Exchange>);

impl Drop for Unanswered {
    fn drop(&mut self) {
        if *lock(&self.0.seat) == Seat::Summoned {
            self.0.wake_caller();
        }
    }
}

/// Owns a driver in [`Seat::Task`]. A runtime that ends drops it unfinished.
struct Task(Joint<Exchange>);

impl Future for Task {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.poll(cx)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
        *lock(&self.0.seat) = Seat::Done;
    }
}
