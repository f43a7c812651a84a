//! No built-in pick allocates.

use retune_benches::picks::{KINDS, Picks};

#[test]
fn no_built_in_pick_allocates_among_few_endpoints_or_many() {
    for kind in KINDS {
        for endpoints in [1, 10, 2_000] {
            let picks = Picks::new(kind, endpoints);
            let counted = allocation_counter::measure(|| picks.run(500));
            assert_eq!(counted.count_total, 0, "{kind} among {endpoints}");
        }
    }
}
