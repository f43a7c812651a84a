//! Chooses a model's schedules: all of them, or a seeded sample.

use std::sync::Arc;

use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler, Scheduler};
use shuttle::thread::JoinHandle;
use shuttle::{Config, MaxSteps, Runner};

use crate::outcomes::{self, Execution, Outcome};

const SEED: u64 = 1;
const SAMPLES: usize = 10_000;

/// PCT finds a fault that needs this many orderings between steps with a known probability.
const PCT_DEPTH: usize = 5;

/// Runs `model`, under every schedule. It must reach exactly the `expected` outcomes.
///
/// The model must never spin, as a cell's publish does while it waits for a capture.
pub fn exhaust<O: Outcome>(
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
) {
    outcomes::require(expected, model, |execution| run(DfsScheduler::new(None, false), execution));
}

/// Runs `model` under 10,000 PCT schedules and 10,000 random ones, with a fixed seed. Together
/// they must reach exactly the `expected` outcomes.
pub fn sample<O: Outcome>(
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
) {
    outcomes::require(expected, model, |execution| {
        run(PctScheduler::new_from_seed(SEED, PCT_DEPTH, SAMPLES), Arc::clone(&execution));
        run(RandomScheduler::new_from_seed(SEED, SAMPLES), execution);
    });
}

fn run(scheduler: impl Scheduler + 'static, execution: Execution) {
    let mut config = Config::new();
    config.max_steps = MaxSteps::FailAfter(100_000);
    config.max_time = None;
    // The warning says that weaker orderings run as `SeqCst`. The loom models cover those.
    config.silence_warnings = true;
    Runner::new(scheduler, config).run(move || execution());
}

/// Starts a thread. Consecutive threads are on consecutive lanes.
pub fn spawn<S: Send + Sync + 'static, R: Send + 'static>(
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> R + Send + 'static,
) -> JoinHandle<R> {
    let shared = Arc::clone(shared);
    shuttle::thread::spawn(move || work(&shared))
}
