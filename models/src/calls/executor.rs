//! A paused tokio runtime, in which calls are polled one await at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::Notify;
use tokio::task::coop;

pub(super) type Work<T> = Pin<Box<dyn Future<Output = T>>>;

/// Says when something has happened that a schedule could react to.
///
/// Relaxed, throughout this file: a schedule runs on one thread.
#[derive(Default)]
pub(super) struct News {
    announced: Notify,
    idle: Notify,
    tasks: AtomicUsize,
}

impl News {
    pub(super) fn announce(&self) {
        self.announced.notify_waiters();
    }

    /// Runs spawned tasks until none is ready. The clock stands still.
    pub(super) async fn settle(&self) {
        self.idle.notified().await;
    }

    /// Lets time pass until there is news. Returns `false` if there was none within `patience`.
    pub(super) async fn wait(&self, patience: Duration) -> bool {
        tokio::time::timeout(patience, self.announced.notified()).await.is_ok()
    }

    /// tokio calls this before it moves a paused clock, and leaves the clock if it wakes anything.
    fn on_idle(&self) {
        let tasks = Handle::current().metrics().num_alive_tasks();
        if self.tasks.swap(tasks, Relaxed) != tasks {
            self.announce();
        }
        self.idle.notify_waiters();
    }
}

/// Runs `work` on a runtime of its own, with the same random numbers every time.
pub(super) fn run<T>(work: impl AsyncFnOnce(Arc<News>) -> T) -> T {
    let news = Arc::new(News::default());
    let listener = Arc::clone(&news);
    let runtime = Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .on_thread_park(move || listener.on_idle())
        .build()
        .expect("a runtime without I/O needs nothing from the system");
    fastrand::seed(1);
    runtime.block_on(work(news))
}

/// A future that only a step polls.
pub(super) struct Stepped<T> {
    work: Work<T>,
    signal: Arc<Signal>,
}

struct Signal {
    woken: AtomicBool,
    news: Arc<News>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.woken.store(true, Relaxed);
        self.news.announce();
    }
}

/// How many of tokio's awaits a poll may get past, of those that need not wait.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Awaits {
    None,
    One,
}

impl<T> Stepped<T> {
    pub(super) fn new(work: Work<T>, news: &Arc<News>) -> Self {
        let signal = Signal { woken: AtomicBool::new(true), news: Arc::clone(news) };
        Self { work, signal: Arc::new(signal) }
    }

    pub(super) fn is_woken(&self) -> bool {
        self.signal.woken.load(Relaxed)
    }

    pub(super) fn poll(&mut self) -> Poll<T> {
        self.signal.woken.store(false, Relaxed);
        let waker = Waker::from(Arc::clone(&self.signal));
        self.work.as_mut().poll(&mut Context::from_waker(&waker))
    }
}

/// Spends this task's cooperative budget, so that tokio yields even at a lock that is free. On
/// another thread a call could be overtaken there, so here it must be too.
#[derive(Default)]
pub(super) struct Budget {
    /// Dropping a unit puts the budget back to what it was before. For this one that is two, which
    /// saves counting down from the top at every step.
    last_but_one: Option<coop::RestoreOnPending>,
}

impl Budget {
    pub(super) fn allow(&mut self, awaits: Awaits) {
        self.last_but_one = None;
        while let Poll::Ready(unit) = coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
            if !coop::has_budget_remaining() {
                if awaits == Awaits::None {
                    unit.made_progress();
                }
                return;
            }
            if let Some(earlier) = self.last_but_one.replace(unit) {
                earlier.made_progress();
            }
        }
    }
}
