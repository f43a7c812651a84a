//! One-way calls.

use retune::{Chain, Shape};
use retune_tests::{HOLD, Note, Rig, Side, idle, intercept, note, secs};
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use crate::with_timeout;

#[tokio::test(start_paused = true)]
async fn the_caller_resumes_before_the_server_has_answered() {
    for (names, journal) in [("", ""), ("A", "A A:Ok")] {
        let rig = Rig::new();
        rig.set_chain(Side::Client, names);
        rig.client().tell(note(HOLD)).await.unwrap();
        rig.service.hold.reached().await;
        assert_eq!(rig.in_flight(Side::Client), 1);
        rig.service.hold.release();
        rig.drained().await;
        assert_eq!(rig.journal.take(), journal);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_larger_than_the_window_arrives_whole() {
    let rig = Rig::new();
    rig.set_chain(Side::Server, "A");
    rig.client().tell(Note { payload: vec![1; 3 << 20], ..Note::default() }).await.unwrap();
    rig.journal.expect("A A:Ok").await;
}

#[tokio::test(start_paused = true)]
async fn a_failure_before_the_write_reaches_the_caller() {
    let rig = Rig::new();
    rig.stop(Side::Server, secs(1)).await;
    assert_eq!(rig.client().tell(note("hello")).await.unwrap_err().code(), Code::Unavailable);

    let reject = intercept(|_, _| Box::pin(async { Err(Status::permission_denied("no")) }));
    rig.set_interceptors(Side::Client, Chain::new().with(reject)).unwrap();
    assert_eq!(rig.client().tell(note("hello")).await.unwrap_err().code(), Code::PermissionDenied);
}

#[tokio::test(start_paused = true)]
async fn a_failure_after_the_write_reaches_only_the_interceptors() {
    let rig = Rig::new();
    rig.set_chain(Side::Client, "A");
    rig.client().tell(with_timeout(HOLD, secs(1))).await.unwrap();
    sleep(secs(2)).await;
    assert_eq!(rig.journal.take(), "A A:DeadlineExceeded");

    rig.service.fail_with(Status::not_found("no"));
    rig.client().tell(note("hello")).await.unwrap();
    rig.journal.expect("A A:NotFound").await;
}

#[tokio::test(start_paused = true)]
async fn past_the_bound_callers_wait_up_to_their_deadline() {
    let rig = Rig::with(|server| server, |channel| channel.max_one_way_calls(2));
    for _ in 0..2 {
        rig.client().tell(note(HOLD)).await.unwrap();
    }
    let start = Instant::now();
    let late = rig.client().tell(with_timeout("hello", secs(1))).await.unwrap_err();
    assert_eq!((late.code(), start.elapsed()), (Code::DeadlineExceeded, secs(1)));

    let waiting = rig.spawn(Shape::OneWay, "hello");
    idle().await;
    assert!(!waiting.is_finished());
    assert_eq!(rig.service.arrivals().len(), 2);
    rig.service.hold.release();
    waiting.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn stop_drains_outstanding_calls() {
    let rig = Rig::new();
    rig.set_chain(Side::Client, "A");
    rig.client().tell(note(HOLD)).await.unwrap();
    let start = Instant::now();
    tokio::join!(rig.stop(Side::Client, secs(60)), async {
        sleep(secs(3)).await;
        rig.service.hold.release();
    });
    assert_eq!((start.elapsed(), rig.journal.take().as_str()), (secs(3), "A A:Ok"));
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_waits_for_a_place_obeys_its_handle_and_its_interceptors() {
    let rig = Rig::with(|server| server, |channel| channel.max_one_way_calls(1));
    rig.client().tell(note(HOLD)).await.unwrap();
    let (mut request, mut client) = (tonic::Request::new(note("hello")), rig.client());
    let handle = request.cancellation_handle();
    let cancel = async { (idle().await, handle.cancel()) };
    let (cancelled, _) = tokio::join!(tokio::time::timeout(secs(1), client.tell(request)), cancel);
    assert_eq!(cancelled.unwrap().unwrap_err().code(), Code::Cancelled);

    let hurry = retune::from_fn("hurry", |mut call, next| {
        call.limit_deadline(Instant::now() + secs(1));
        Box::pin(next.run(call))
    });
    rig.set_interceptors(Side::Client, retune::Chain::new().with(hurry)).unwrap();
    let late = tokio::time::timeout(secs(2), client.tell(note("hello"))).await;
    assert_eq!(late.unwrap().unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(rig.service.arrivals().len(), 1);
}
