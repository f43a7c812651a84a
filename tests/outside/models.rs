//! A user's own models, which `.ci/outside-crate` runs.

mod quota;

use retune_models::calls::{Scenario, check};

macro_rules! on_checker {
    ($module:ident, $checker:ident, $run:expr) => {
        #[path = "."]
        mod $module {
            use std::sync::Arc;

            use retune_models::$checker as base;

            mod counter;
            use self::counter::Counter;

            fn race(increment: fn(&Counter)) {
                $run(move || {
                    let counter = Arc::new(Counter::new());
                    let shared = Arc::clone(&counter);
                    let other = $checker::thread::spawn(move || increment(&shared));
                    increment(&counter);
                    other.join().unwrap();
                    assert_eq!(counter.get(), 2, "an update was lost");
                });
            }

            #[test]
            #[should_panic = "an update was lost"]
            fn the_lost_update_is_found() {
                race(Counter::increment_carelessly);
            }

            #[test]
            fn its_fix_passes() {
                race(Counter::increment);
            }
        }
    };
}

on_checker!(on_loom, loom, loom::model);
on_checker!(on_shuttle, shuttle, |model| shuttle::check_random(model, 1_000));

#[test]
fn calls_are_explored() {
    let scenario = || {
        Scenario::server(|_| {})
            .calls(1)
            .always("a call is served once", |history| history.attempts().count() <= 1)
    };
    assert!(check(scenario).exhaustive);
}
