//! Polls a call's driver for its caller, or in a task. Core's `Poller` decides which.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use retune_core::completion::Ending;

use super::exchange::{Exchange, Waiter};
use crate::engine::LaneRuntime;
use crate::rt::{FallbackRuntime, TaskCell};

/// The caller's hold on a driver.
#[derive(Clone)]
pub(super) struct DriverHandle {
    /// The driver, which dereferences to its exchange.
    pub(super) cell: TaskCell<Exchange>,
    pub(super) runtime: Arc<LaneRuntime>,
    /// One of the caller's own polls has run the driver to its end.
    pub(super) is_finished: bool,
}

impl DriverHandle {
    /// Polls the driver for a caller that will go on polling, unless a task has it.
    #[inline]
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) {
        self.is_finished = self.cell.poller.reclaim() && self.cell.poll(cx).is_ready();
    }

    /// Polls the driver for a caller that may never come back. Its next wake spawns a task.
    pub(super) fn park(&mut self) {
        if self.cell.poller.reclaim() {
            let fallback = FallbackRuntime::here();
            let spawner = Arc::new(SpawnOnWake { driver: self.clone(), fallback });
            let waker = Waker::from(Arc::clone(&spawner));
            self.is_finished = self.cell.poll(&mut Context::from_waker(&waker)).is_ready();
            if !self.is_finished && self.cell.poller.park() {
                spawner.spawn();
            }
        }
    }

    /// Tells the terminal that the response has ended. The caller must then poll or park.
    pub(super) fn wake_terminal(&self, caller: &Waker) {
        // The driver is reclaimed first, so that this wake spawns no task.
        let is_ours = self.cell.poller.reclaim();
        self.cell.wake(Waiter::Terminal, is_ours.then_some(caller));
    }

    /// The caller is done with the call, which is cancelled unless it has ended. What is left
    /// unwinds in a task or, if `in_place`, as far as it can right here.
    #[inline]
    pub(super) fn release(&self, in_place: bool) {
        let cell = &self.cell;
        if self.is_finished {
            return;
        }
        if !cell.poller.reclaim() {
            return cell.cancel();
        }
        cell.completion.settle(Ending::Cancelled);
        if !in_place || cell.poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            cell.poller.detach();
            let task = DriverTask { cell: cell.clone(), has_driver: Some(true) };
            self.runtime.0.spawn(&FallbackRuntime::here(), task);
        }
    }
}

/// The waker of a parked driver.
struct SpawnOnWake {
    driver: DriverHandle,
    fallback: FallbackRuntime,
}

impl SpawnOnWake {
    fn spawn(&self) {
        // A wake may come under anyone's lock, and a runtime that has ended drops a new task at
        // once. The driver must not be dropped there, so the task claims it only when it runs.
        let task = DriverTask { cell: self.driver.cell.clone(), has_driver: None };
        self.driver.runtime.0.spawn(&self.fallback, task);
    }
}

impl Wake for SpawnOnWake {
    fn wake(self: Arc<Self>) {
        if self.driver.cell.poller.wake() {
            self.spawn();
        }
    }
}

struct DriverTask {
    cell: TaskCell<Exchange>,
    /// The answer to its claim on the driver, or `None` until it first runs.
    has_driver: Option<bool>,
}

impl Future for DriverTask {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { cell, has_driver } = &mut *self;
        let has_driver = *has_driver.get_or_insert_with(|| cell.poller.claim());
        if has_driver { cell.poll(cx) } else { Poll::Ready(()) }
    }
}

impl Drop for DriverTask {
    /// A runtime that ends drops its tasks, perhaps before they have run.
    fn drop(&mut self) {
        match self.has_driver {
            None => self.cell.report_lost_task(),
            Some(true) => self.cell.drop_future(),
            Some(false) => {}
        }
    }
}
