//! What one call's caller, driver and request stream share. No other call takes these locks.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Context, Wake, Waker};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use retune_core::completion::{Completion, Ending};
use tokio::runtime::Handle;
use tokio_util::task::TaskTracker;

use super::reply::Reply;
use crate::policy::engine::Lane;
use crate::rt::lock;

pub(crate) struct Exchange {
    pub(super) completion: Completion,
    pub(super) spawner: Spawner,
    /// The driver, until it finishes or a task takes it.
    seat: Mutex<Option<BoxFuture<'static, ()>>>,
    pub(super) driver: AtomicWaker,
    /// A task or the caller has the driver for good, so a wake from its parked days means nothing.
    claimed: AtomicBool,
    reply: Mutex<Reply>,
    upload_cut: AtomicBool,
    upload_reader: AtomicWaker,
}

impl Exchange {
    #[inline]
    pub(super) fn new(lane: &Lane) -> Self {
        Self {
            completion: Completion::default(),
            spawner: Spawner { tasks: lane.tasks.clone(), home: Handle::try_current().ok() },
            seat: Mutex::new(None),
            driver: AtomicWaker::new(),
            claimed: AtomicBool::new(false),
            reply: Mutex::default(),
            upload_cut: AtomicBool::new(false),
            upload_reader: AtomicWaker::new(),
        }
    }

    #[inline]
    pub(super) fn seat(&self, driver: BoxFuture<'static, ()>) {
        *lock(&self.seat) = Some(driver);
    }

    #[inline]
    pub(super) fn reply(&self) -> MutexGuard<'_, Reply> {
        lock(&self.reply)
    }

    /// Polls the driver if it is still seated, and otherwise wakes the task that has it.
    pub(super) fn run_driver(&self, cx: &mut Context<'_>) {
        let mut seat = lock(&self.seat);
        match seat.as_mut().map(|driver| driver.as_mut().poll(cx).is_ready()) {
            Some(true) => *seat = None,
            Some(false) => {}
            None => self.driver.wake(),
        }
    }

    /// Takes on the running of a parked driver. Returns whether nobody had yet.
    pub(super) fn claim(&self) -> bool {
        // Relaxed: it only saves spawning a task. The seat's lock hands the driver over.
        !self.claimed.swap(true, Ordering::Relaxed)
    }

    /// The peer gave up on the call.
    pub(crate) fn cancel(&self) {
        if self.completion.settle(Ending::Cancelled) {
            self.driver.wake();
        }
    }

    /// The caller is done with the call, whether or not it has ended. This empties the seat,
    /// which breaks the cycle between the exchange and its driver.
    pub(super) fn release(&self, has_interceptors: bool) {
        self.completion.settle(Ending::Cancelled);
        let Some(mut driver) = lock(&self.seat).take() else { return self.driver.wake() };
        if has_interceptors {
            self.spawner.spawn(driver);
        } else {
            // With nothing to unwind, it ends in one poll that needs no runtime.
            _ = driver.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        }
    }

    /// Fails a handler's further reads of the request.
    pub(super) fn cut_upload(&self) {
        // Relaxed: the flag carries no data, and `AtomicWaker` orders it for the reader.
        self.upload_cut.store(true, Ordering::Relaxed);
        self.upload_reader.wake();
    }

    pub(crate) fn is_upload_cut(&self, cx: &mut Context<'_>) -> bool {
        self.upload_reader.register(cx.waker());
        // Relaxed: as in `cut_upload`.
        self.upload_cut.load(Ordering::Relaxed)
    }
}

/// The waker of a parked driver: the first wake moves the driver to a task for good.
impl Wake for Exchange {
    fn wake(self: Arc<Self>) {
        if !self.claim() {
            return;
        }
        // The task takes the driver, not this function, which may run under anyone's lock.
        self.spawner.clone().spawn(async move {
            let driver = lock(&self.seat).take();
            if let Some(driver) = driver {
                driver.await;
            }
        });
    }
}

/// Spawns tasks that stop waits for.
#[derive(Clone)]
pub(crate) struct Spawner {
    tasks: TaskTracker,
    /// Where the call began, for a drop or a wake on a thread with no runtime.
    home: Option<Handle>,
}

impl Spawner {
    /// With no runtime at all, `task` is dropped.
    pub(crate) fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(runtime) = Handle::try_current().ok().as_ref().or(self.home.as_ref()) {
            self.tasks.spawn_on(task, runtime);
        }
    }
}
