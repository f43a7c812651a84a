//! The judge alone, on calls whose two policies end them at different times.

use std::collections::BTreeMap;

use retune::internals::SimulatedRollout;
use retune::{Rollout, Verdict};
use retune_tests::secs;
use tonic::Code;

/// Judges 500 calls a second. `call` gets a call's start in milliseconds and whether it has drawn
/// the candidate, and says how it ends and after how many milliseconds.
fn verdict(seed: u64, call: impl Fn(u64, bool) -> (Code, u64)) -> Verdict {
    fastrand::seed(seed);
    let judge = SimulatedRollout::new(Rollout { step: secs(15), ..Rollout::default() }, 1);
    let mut endings = BTreeMap::new();
    let look_at = |now: u64| {
        let (begun, is_candidate) = judge.begin(1);
        let (code, millis) = call(now, is_candidate);
        endings.insert((now + millis, now), (begun, code, millis as u32 * 1000));
        while let Some(due) = endings.first_entry().filter(|it| it.key().0 <= now) {
            let (ended, code, micros) = due.remove();
            judge.end(ended, code, micros);
        }
        now.is_multiple_of(10).then(|| judge.look(retune_tests::millis(now))).flatten()
    };
    (0..60_000).step_by(2).find_map(look_at).expect("there is no verdict")
}

#[test]
fn calls_that_fail_under_both_policies_do_not_blame_the_one_that_fails_them_sooner() {
    for (seed, share_that_hangs) in (0..6).zip([0.1, 0.3, 1.0].into_iter().cycle()) {
        let call = |now, is_candidate| match now / 1000 {
            3..9 | 18..24 if fastrand::f64() < share_that_hangs => {
                (Code::DeadlineExceeded, if is_candidate { 1000 } else { 5000 })
            }
            _ => (Code::Ok, 20),
        };
        assert_eq!(verdict(seed, call), Verdict::Promoted, "seed {seed}");
    }
}

#[test]
fn slow_calls_that_end_sooner_do_not_count_sooner() {
    // Calls are slow from about 1 s, and the judge sees an open one by 2 s.
    for seed in 0..6 {
        let call = |now, is_candidate| match now {
            20_000..22_000 => (Code::Ok, if is_candidate { 1100 } else { 4000 }),
            _ => (Code::Ok, 500),
        };
        assert_eq!(verdict(seed, call), Verdict::Promoted, "seed {seed}");
    }
}

#[test]
fn late_failures_beyond_the_stable_policys_are_rolled_back() {
    for (seed, background) in (0..6).zip([0.0, 0.1].into_iter().cycle()) {
        let call = |_, is_candidate| {
            let fails = fastrand::f64() < background + if is_candidate { 0.1 } else { 0.0 };
            (if fails { Code::Unavailable } else { Code::Ok }, 300)
        };
        assert!(matches!(verdict(seed, call), Verdict::RolledBack(_)), "seed {seed}");
    }
}
