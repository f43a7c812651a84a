//! A concurrency limit that finds its own number.
//!
//! There is no limit until the calls' times show a backlog that grows (`watch`). Then the limit is
//! twice what the handlers can work on at once (`search`), until the queue is calm again (`pressure`). Calls add
//! their times to atomic sums here, and one call in each tick hands those to that logic.

mod controller;
mod pressure;
mod search;
mod watch;
mod window;

use std::time::Duration;

use self::controller::Controller;
use self::pressure::{Load, ROOMY_QUEUE};
use self::window::Window;
use super::permits::{NO_LIMIT, Permits};
use crate::rt::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use crate::rt::{Instant, OnceLock, SyncRefCell};

const TICK_MICROS: u64 = 25_000;
/// A longer call counts as this long, so that one long poll does not swamp the sums.
const LONGEST: Duration = Duration::from_secs(10);
/// The low half of `Auto::ended` counts the calls that ended, and the high half those given up on.
const ABANDONED: u64 = 1 << 32;

/// A call's time with its permits, up to its headers.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Run {
    pub(in crate::engine) since: Instant,
    /// How long it waited for a thread before it began.
    pub(in crate::engine) stall: Duration,
    /// Its caller gave up, or its deadline passed.
    pub(in crate::engine) is_abandoned: bool,
}

pub(super) struct Auto {
    /// The time of the first tick.
    origin: OnceLock<Instant>,
    /// When the next tick is due, in microseconds from `origin`. The call that takes a tick makes it
    /// `u64::MAX` meanwhile, and so has `controller` to itself.
    due: AtomicU64,
    ended: AtomicU64,
    micros: AtomicU64,
    stall_micros: AtomicU64,
    square_micros: AtomicU64,
    quickest_micros: AtomicU64,
    slowest_served_micros: AtomicU64,
    has_overflowed: AtomicBool,
    queue: AtomicU32,
    last_tick: AtomicU64,
    controller: SyncRefCell<Controller>,
}

// Relaxed, but for `due`: the rest are statistics, and a call that straddles two ticks harms neither.
impl Auto {
    pub(super) fn new() -> Self {
        Self {
            origin: OnceLock::new(),
            due: AtomicU64::new(0),
            ended: AtomicU64::new(0),
            micros: AtomicU64::new(0),
            stall_micros: AtomicU64::new(0),
            square_micros: AtomicU64::new(0),
            quickest_micros: AtomicU64::new(u64::MAX),
            slowest_served_micros: AtomicU64::new(0),
            has_overflowed: AtomicBool::new(false),
            queue: AtomicU32::new(ROOMY_QUEUE),
            last_tick: AtomicU64::new(0),
            controller: SyncRefCell::default(),
        }
    }

    /// How many calls may wait.
    pub(super) fn queue(&self) -> u32 {
        self.queue.load(Ordering::Relaxed)
    }

    pub(super) fn note_overflow(&self) {
        self.has_overflowed.store(true, Ordering::Relaxed);
    }

    pub(super) fn note_run(&self, Run { since, stall, is_abandoned }: Run, now: Instant) {
        let time = (now - since).min(LONGEST);
        let micros = time.as_micros() as u64;
        self.ended.fetch_add(1 + u64::from(is_abandoned) * ABANDONED, Ordering::Relaxed);
        self.micros.fetch_add(micros, Ordering::Relaxed);
        self.stall_micros.fetch_add(stall.min(time).as_micros() as u64, Ordering::Relaxed);
        self.square_micros.fetch_add(micros * micros, Ordering::Relaxed);
        if micros < self.quickest_micros.load(Ordering::Relaxed) {
            self.quickest_micros.fetch_min(micros, Ordering::Relaxed);
        }
        if !is_abandoned && micros > self.slowest_served_micros.load(Ordering::Relaxed) {
            self.slowest_served_micros.fetch_max(micros, Ordering::Relaxed);
        }
    }

    /// Revises the limit, if a tick is due. With no calls there are no ticks, so it needs no task.
    #[inline]
    pub(super) fn tick(&self, now: Instant, permits: &Permits) {
        let micros = self.origin.get().map_or(0, |origin| (now - *origin).as_micros() as u64);
        let claim = |due| (due <= micros).then_some(u64::MAX);
        // Acquire and Release: each tick's changes to the limit come after those of the one before.
        if self.due.fetch_update(Ordering::Acquire, Ordering::Relaxed, claim).is_ok() {
            _ = self.origin.set(now);
            self.revise(micros, permits);
            self.due.store(micros + TICK_MICROS, Ordering::Release);
        }
    }

    #[cold]
    fn revise(&self, now_micros: u64, permits: &Permits) {
        let (running, waiting) = permits.usage();
        let micros = now_micros - self.last_tick.swap(now_micros, Ordering::Relaxed);
        let has_overflowed = self.has_overflowed.swap(false, Ordering::Relaxed);
        let mut controller = self.controller.borrow_mut();
        controller
            .follow(&self.take_sums(micros, running), Load { running, waiting, has_overflowed });
        self.queue.store(controller.queue(), Ordering::Relaxed);
        permits.set_learnt(controller.limit().unwrap_or(NO_LIMIT));
    }

    fn take_sums(&self, micros: u64, running: u32) -> Window {
        let seconds = |micros: u64| micros as f64 / 1e6;
        let ended = self.ended.swap(0, Ordering::Relaxed);
        Window {
            seconds: seconds(micros),
            ended: (ended % ABANDONED) as f64,
            abandoned: (ended / ABANDONED) as f64,
            total: seconds(self.micros.swap(0, Ordering::Relaxed)),
            stalled: seconds(self.stall_micros.swap(0, Ordering::Relaxed)),
            squares: seconds(self.square_micros.swap(0, Ordering::Relaxed)) / 1e6,
            quickest: seconds(self.quickest_micros.swap(u64::MAX, Ordering::Relaxed)),
            slowest_served: seconds(self.slowest_served_micros.swap(0, Ordering::Relaxed)),
            fewest_running: f64::from(running),
        }
    }
}
