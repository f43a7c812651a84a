//! Runs a model to the end of its schedules.

use std::sync::Arc;

use loom::model::Builder;
use loom::thread::JoinHandle;

use super::sync::LANE;
use crate::outcomes::{self, Outcome};

/// Explores `model` with no preemption bound. It must reach exactly the `expected` outcomes.
///
/// ```
/// use std::sync::Arc;
/// use retune_models::loom::{cell::Cell, explore, lanes::Lanes, spawn};
///
/// explore([1, 2], || {
///     let cell = Arc::new(Cell::new(Lanes::at_least(1), Some("old")));
///     let reader = spawn(0, &cell, |cell| cell.capture().number());
///     cell.publish(Some("new")).unwrap();
///     reader.join().unwrap()
/// });
/// ```
pub fn explore<O: Outcome>(
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
) {
    explore_within(None, expected, model);
}

/// Like [`explore`], for a model that may be too large to finish without a preemption bound.
pub fn explore_within<O: Outcome>(
    preemptions: Option<usize>,
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
) {
    // loom passes when it reaches a limit, and `LOOM_*` variables set those. Only `location` and
    // `log`, which add output and nothing else, are left to the environment.
    let mut builder = Builder::new();
    builder.max_threads = loom::MAX_THREADS;
    builder.max_branches = 1_000;
    builder.max_permutations = None;
    builder.max_duration = None;
    builder.preemption_bound = preemptions;
    builder.checkpoint_file = None;
    builder.checkpoint_interval = usize::MAX;
    builder.expect_explicit_explore = false;
    outcomes::require(expected, model, |execution| builder.check(move || execution()));
}

/// Starts a thread on `lane`. Every other thread of a model is on lane 0.
///
/// `shared` is in a `std` `Arc`, which loom does not see, so sharing orders nothing.
pub fn spawn<S: Send + Sync + 'static, R: Send + 'static>(
    lane: usize,
    shared: &Arc<S>,
    work: impl FnOnce(&S) -> R + Send + 'static,
) -> JoinHandle<R> {
    let shared = Arc::clone(shared);
    loom::thread::spawn(move || {
        LANE.with(|number| number.set(lane));
        work(&shared)
    })
}
