//! The stock interceptor `fault`.

use retune::stock::Fault;
use retune::{Chain, Retry, RetryOptions};
use retune_tests::{Rig, Side, millis, on_both_sides, secs};
use tokio::time::Instant;
use tonic::Code;

on_both_sides!(
    a_share_of_calls_fail_and_never_reach_the_handler,
    a_delay_comes_first_and_counts_against_the_deadline,
);

fn faulty(side: Side, fault: Fault) -> Rig {
    let rig = Rig::new();
    rig.set_interceptors(side, Chain::new().with(fault)).unwrap();
    rig
}

async fn a_share_of_calls_fail_and_never_reach_the_handler(side: Side) {
    fastrand::seed(7);
    for (share, expected) in [(0.0, 0..=0), (0.25, 30..=70), (1.0, 200..=200)] {
        let (rig, mut failed) = (faulty(side, Fault::status(share, Code::Aborted).unwrap()), 0);
        for _ in 0..200 {
            if let Err(status) = rig.get().await {
                assert_eq!(status.code(), Code::Aborted);
                failed += 1;
            }
        }
        assert!(expected.contains(&failed), "{failed} at {share}");
        assert_eq!(rig.service.arrivals().len(), 200 - failed);
    }
}

async fn a_delay_comes_first_and_counts_against_the_deadline(side: Side) {
    let failing = || Fault::status(1.0, Code::Aborted).unwrap();
    for (fault, code, elapsed) in [
        (Fault::delay(1.0, millis(200)), None, millis(200)),
        (failing().after(millis(200)), Some(Code::Aborted), millis(200)),
        (failing().after(secs(60)), Some(Code::DeadlineExceeded), secs(1)),
    ] {
        let (rig, began) = (faulty(side, fault.unwrap()), Instant::now());
        rig.set_timeout(side, Some(secs(1))).unwrap();
        assert_eq!((rig.get().await.err().map(|it| it.code()), began.elapsed()), (code, elapsed));
        rig.drained().await;
    }
}

#[tokio::test(start_paused = true)]
async fn retry_answers_a_fault_among_the_attempt_interceptors() {
    fastrand::seed(7);
    let fault = Chain::new().with(Fault::status(0.3, Code::Unavailable).unwrap());
    let retry = Retry::BuiltIn(RetryOptions { max_attempts: 10, ..Default::default() });
    let rig = Rig::with(|it| it, |it| it.attempt_interceptors(fault).retry(retry));
    let began = Instant::now();
    for _ in 0..30 {
        rig.get().await.unwrap();
    }
    assert!(began.elapsed() > millis(100), "some calls backed off");
    assert_eq!(rig.service.arrivals().len(), 30);
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    for (fault, expected) in [
        (Fault::status(1.5, Code::Aborted), "`share` must be from 0 to 1, but is 1.5"),
        (Fault::status(f64::NAN, Code::Aborted), "`share` must be from 0 to 1, but is NaN"),
        (Fault::status(0.5, Code::Ok), "`status` must be one of CANCELLED, UNKNOWN,"),
        (Fault::delay(0.5, secs(0)), "`delay` must be above zero"),
    ] {
        let error = fault.unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
