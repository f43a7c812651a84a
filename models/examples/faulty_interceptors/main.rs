//! Three interceptors that pass ordinary tests, the schedules that break them, and their fixes.
//!
//! ```text
//! cargo run -p retune-models --example faulty_interceptors
//! ```

mod leaked_permit;
mod reset_count;
mod split_check;

use retune::ServerPolicy;
use retune_models::calls::{Explorer, Scenario, check};

type Make = fn() -> Scenario<ServerPolicy>;

/// `culprit` is the step without which the fault does not show.
fn catch_and_fix(title: &str, culprit: &str, faulty: Make, fixed: Make) {
    let failure = Explorer::default().explore(faulty).expect_err("the fault must be found");
    println!("== {title}\n{failure}\n\nWith the fix:");
    assert!(failure.schedule.contains(culprit));
    assert!(check(fixed).exhaustive);
    println!();
}

fn main() {
    catch_and_fix(
        "A permit leaked on cancellation",
        "cancel",
        leaked_permit::faulty,
        leaked_permit::fixed,
    );
    catch_and_fix(
        "A check and an act split by an await",
        "continue",
        split_check::faulty,
        split_check::fixed,
    );
    catch_and_fix("A count reset by an update", "update", reset_count::faulty, reset_count::fixed);
}

#[test]
fn each_fault_is_caught_and_each_fix_passes() {
    main();
}
