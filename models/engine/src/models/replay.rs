//! The bytes that a channel holds for retries stay under its cap, and all come back.

use std::sync::Arc;

use retune_models::shuttle::spawn;

use crate::engine::{PER_CALL, ReplayBudget};
use crate::explore::sample;

const CAP: usize = 64 << 20;

/// There is room for one more call. Three want it, and each gives back what it got.
#[test]
fn racing_calls_never_hold_more_than_the_cap_and_each_refusal_is_counted() {
    sample(300, [1, 2, 3], || {
        let budget = Arc::new(ReplayBudget::default());
        let mut earlier: Vec<_> = (1..CAP / PER_CALL).map(|_| budget.open()).collect();
        assert!(earlier.iter_mut().all(|charge| charge.hold(PER_CALL)));
        let call = |budget: &Arc<ReplayBudget>| {
            let mut charge = budget.open();
            let is_held = charge.hold_for_retry(PER_CALL);
            assert!(budget.held() <= CAP, "the cap is exceeded");
            u64::from(is_held)
        };
        let shared = Arc::new(Arc::clone(&budget));
        let calls = [(); 3].map(|()| spawn(&shared, call));
        let held: u64 = calls.into_iter().map(|call| call.join().unwrap()).sum();
        drop(earlier);
        assert_eq!((budget.held(), budget.lost()), (0, 3 - held));
        held
    });
}
