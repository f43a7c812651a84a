//! A checker that skips schedules still passes, so every model lists the outcomes it must reach.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

/// What a model returns from one execution.
pub trait Outcome: Ord + Debug + Send + 'static {}

impl<T: Ord + Debug + Send + 'static> Outcome for T {}

/// One execution of a model, as a checker takes it.
pub type Execution = Arc<dyn Fn() + Send + Sync>;

/// Has `checker` run `model`, which must return each of `expected` at least once and nothing else.
pub fn require<O: Outcome>(
    expected: impl IntoIterator<Item = O>,
    model: impl Fn() -> O + Send + Sync + 'static,
    checker: impl FnOnce(Execution),
) {
    let tally = Arc::new(Mutex::new((0u64, BTreeSet::new())));
    let shared = Arc::clone(&tally);
    checker(Arc::new(move || {
        let outcome = model();
        let (executions, seen) = &mut *shared.lock().unwrap();
        *executions += 1;
        seen.insert(outcome);
    }));
    let (executions, seen) = &*tally.lock().unwrap();
    println!("{executions} executions");
    let expected = BTreeSet::from_iter(expected);
    assert!(seen.is_subset(&expected), "saw the outcomes {seen:?}, and expected {expected:?}");
    assert!(*seen == expected, "an outcome was never reached: saw {seen:?} of {expected:?}");
}
