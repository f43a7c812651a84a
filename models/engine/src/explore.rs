//! Chooses a model's schedules. A call takes hundreds of steps, so they are a seeded sample.

use std::sync::Arc;

use retune_models::outcomes::{self, Execution, Outcome};
use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};
use shuttle::{Config, MaxSteps, Runner};

const SEED: u64 = 1;
const PCT_DEPTH: usize = 3;

/// Runs `model` under this many PCT schedules and as many random ones. Together they must reach
/// exactly the `expected` outcomes.
pub fn sample<O: Outcome>(
    schedules: usize,
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
) {
    outcomes::require(expected, model, |execution| {
        run(PctScheduler::new_from_seed(SEED, PCT_DEPTH, schedules), Arc::clone(&execution));
        run(RandomScheduler::new_from_seed(SEED, schedules), execution);
    });
}

fn run(scheduler: impl Scheduler + 'static, execution: Execution) {
    let mut config = Config::new();
    config.max_steps = MaxSteps::FailAfter(20_000);
    // A debug build nests whole futures on the stack.
    config.stack_size = 512 << 10;
    config.silence_warnings = true;
    Runner::new(scheduler, config).run(move || {
        crate::rt::reset();
        execution();
    });
}
