//! A counting allocator's view of the direct path. Unlike the gates, it sees bytes too.

use retune_benches::scenario::Scenario;
use retune_benches::{Policy, Stack};

/// Allocations and bytes for 100 calls, both sides together. Each count has a thread of its own,
/// because small messages share a buffer of their thread, which is renewed when it fills.
fn allocated(client: Option<Policy>, server: Option<Policy>) -> (u64, u64) {
    let count = move || {
        let mut scenario = Scenario::of(Stack::Retune(client, server));
        let counted = allocation_counter::measure(|| scenario.run(100));
        (counted.count_total, counted.bytes_total)
    };
    std::thread::spawn(count).join().unwrap()
}

#[test]
fn the_empty_policy_adds_no_allocation_on_either_side() {
    let reference = allocated(None, None);
    assert_eq!(allocated(Some(Policy::EMPTY), None), reference);
    assert_eq!(allocated(None, Some(Policy::EMPTY)), reference);
    assert_eq!(allocated(Some(Policy::EMPTY), Some(Policy::EMPTY)), reference);
}

#[test]
fn the_counter_sees_both_sides() {
    let reference = allocated(None, None);
    assert!(allocated(Some(Policy::no_ops(1)), None).0 >= reference.0 + 100);
    assert!(allocated(None, Some(Policy::no_ops(1))).0 >= reference.0 + 100);
}
