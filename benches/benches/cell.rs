//! The generation cell against other ways to take an owned handle to a swappable value.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use criterion::Criterion;
use crossbeam_epoch::{Atomic, Owned};
use retune_core::cell::{Capture, Cell};
use retune_core::lanes::Lanes;

trait Swappable: Sync {
    const NAME: &str;
    type Handle: Send;

    fn new() -> Self;
    fn take(&self) -> Self::Handle;
    fn publish(&self, value: u64);
}

impl Swappable for Cell<u64> {
    const NAME: &str = "retune";
    type Handle = Capture<u64>;

    fn new() -> Self {
        // As a channel sizes its own.
        Cell::new(Lanes::at_least(2 * thread::available_parallelism().unwrap().get()), Some(0))
    }

    fn take(&self) -> Capture<u64> {
        self.capture()
    }

    fn publish(&self, value: u64) {
        Cell::publish(self, Some(value)).unwrap();
    }
}

impl Swappable for ArcSwap<u64> {
    const NAME: &str = "arc-swap";
    type Handle = Arc<u64>;

    fn new() -> Self {
        Self::default()
    }

    fn take(&self) -> Arc<u64> {
        self.load_full()
    }

    fn publish(&self, value: u64) {
        self.store(Arc::new(value));
    }
}

impl Swappable for RwLock<Arc<u64>> {
    const NAME: &str = "RwLock";
    type Handle = Arc<u64>;

    fn new() -> Self {
        Self::default()
    }

    fn take(&self) -> Arc<u64> {
        Arc::clone(&self.read().unwrap())
    }

    fn publish(&self, value: u64) {
        let _dropped_unlocked = std::mem::replace(&mut *self.write().unwrap(), Arc::new(value));
    }
}

/// An `Arc` behind crossbeam-epoch's pointer, which is never null. Its last value is leaked.
struct Epoch(Atomic<Arc<u64>>);

#[allow(unsafe_code, reason = "crossbeam-epoch has no safe way to read or free a value")]
impl Swappable for Epoch {
    const NAME: &str = "crossbeam-epoch";
    type Handle = Arc<u64>;

    fn new() -> Self {
        Self(Atomic::new(Arc::new(0)))
    }

    fn take(&self) -> Arc<u64> {
        let guard = crossbeam_epoch::pin();
        // Acquire: pairs with the swap, so that the value is initialized.
        let current = self.0.load(Ordering::Acquire, &guard);
        // SAFETY: The pointer is not null, and `publish` frees no value while this guard is pinned.
        Arc::clone(unsafe { current.deref() })
    }

    fn publish(&self, value: u64) {
        let guard = crossbeam_epoch::pin();
        // AcqRel: releases the new value to readers, and acquires the old one to drop it.
        let old = self.0.swap(Owned::new(Arc::new(value)), Ordering::AcqRel, &guard);
        // SAFETY: The swap unlinked `old` and gave it to this thread alone. Any thread may drop it.
        unsafe { guard.defer_destroy(old) };
    }
}

/// The time for `work` on each of `threads` threads that start together.
fn on_threads(threads: usize, work: impl Fn() + Sync) -> Duration {
    let start = Barrier::new(threads);
    let timed = || {
        start.wait();
        let began = Instant::now();
        work();
        began.elapsed()
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(timed)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
    })
}

/// The time for `work` while another thread repeats `noise`.
fn beside(noise: impl Fn() + Sync, work: impl Fn() + Sync) -> Duration {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                noise();
            }
        });
        let elapsed = on_threads(1, work);
        done.store(true, Ordering::Relaxed);
        elapsed
    })
}

/// Handles cross in batches, so that the channel's own cost is small beside theirs.
fn handing_over<C: Swappable>(cell: &C, count: u64) -> Duration {
    const BATCH: u64 = 1024;
    let (batches, dropper) = mpsc::sync_channel::<Vec<C::Handle>>(4);
    let began = Instant::now();
    thread::scope(|scope| {
        scope.spawn(|| dropper.into_iter().for_each(drop));
        for first in (0..count).step_by(BATCH as usize) {
            batches.send((first..count.min(first + BATCH)).map(|_| cell.take()).collect()).unwrap();
        }
        drop(batches);
    });
    began.elapsed()
}

type Case<C> = (&'static str, fn(&C, u64) -> Duration);

fn cases<C: Swappable>() -> [Case<C>; 6] {
    fn takes(cell: &impl Swappable, count: u64) -> impl Fn() + Sync {
        move || (0..count).for_each(|_| drop(black_box(cell.take())))
    }
    fn publishes(cell: &impl Swappable, count: u64) -> impl Fn() + Sync {
        move || (0..count).for_each(|value| cell.publish(value))
    }
    [
        ("1 thread", |cell, count| on_threads(1, takes(cell, count))),
        ("2 threads", |cell, count| on_threads(2, takes(cell, count))),
        ("dropped on another thread", handing_over),
        ("under a busy writer", |cell, count| beside(publishes(cell, 1), takes(cell, count))),
        ("publish", |cell, count| on_threads(1, publishes(cell, count))),
        ("publish under a busy reader", |cell, count| {
            beside(takes(cell, 1), publishes(cell, count))
        }),
    ]
}

fn measure<C: Swappable>(criterion: &mut Criterion, case: usize) {
    let (cell, (name, run)) = (C::new(), cases()[case]);
    criterion.bench_function(&format!("{name}/{}", C::NAME), |bencher| {
        bencher.iter_custom(|count| run(&cell, count));
    });
}

fn main() {
    let quick = Criterion::default().warm_up_time(Duration::from_millis(300)).sample_size(30);
    let mut criterion = quick.measurement_time(Duration::from_secs(1)).configure_from_args();
    // A case's rivals run back to back, because a machine's speed drifts.
    for case in 0..cases::<Cell<u64>>().len() {
        measure::<Cell<u64>>(&mut criterion, case);
        measure::<ArcSwap<u64>>(&mut criterion, case);
        measure::<Epoch>(&mut criterion, case);
        measure::<RwLock<Arc<u64>>>(&mut criterion, case);
    }
    criterion.final_summary();
}
