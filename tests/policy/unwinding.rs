//! How interceptors learn that a call was cancelled, timed out, cut or ended by one of them.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, StreamExt};
use retune::{Chain, Interceptor, Shape};
use retune_tests::{
    Checkpoint, HOLD, Note, Rig, Side, idle, intercept, millis, note, on_both_sides, open_chat,
    secs,
};
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use crate::with_timeout;

on_both_sides!(
    a_deadline_unwinds_innermost_first,
    one_that_has_not_called_next_is_dropped,
    each_gets_the_interruption_whatever_the_inner_one_returned,
    the_caller_does_not_wait_for_a_stuck_interceptor,
    a_long_chain_polls_a_slow_unwinder_no_more_than_a_short_one,
    an_interceptor_ends_a_stream_that_nobody_reads,
    a_stream_that_nobody_reads_still_meets_its_deadline,
    a_healthy_unary_call_spawns_no_task_for_policy,
);

async fn a_deadline_unwinds_innermost_first(side: Side) {
    let rig = Rig::new();
    rig.set_chain(side, "A B C");
    let status = rig.client().get(with_timeout(HOLD, secs(1))).await.unwrap_err();
    assert_eq!(status.code(), Code::DeadlineExceeded);
    rig.drained().await;
    assert_eq!(
        rig.journal.take(),
        "A B C C:DeadlineExceeded B:DeadlineExceeded A:DeadlineExceeded"
    );
}

async fn one_that_has_not_called_next_is_dropped(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let b = rig.journal.step("B").waiting_before(&checkpoint);
    rig.set_interceptors(side, rig.journal.chain("A").with(b).with(rig.journal.step("C"))).unwrap();
    let held = rig.spawn(Shape::Unary, "hello");
    checkpoint.reached().await;
    held.abort();
    rig.drained().await;
    checkpoint.release();
    idle().await;
    assert_eq!(rig.journal.take(), "A B A:Cancelled");
    assert!(rig.service.arrivals().is_empty());
}

async fn each_gets_the_interruption_whatever_the_inner_one_returned(side: Side) {
    let rig = Rig::new();
    let disguise =
        intercept(|call, next| Box::pin(next.run(call).map(|_| Err(Status::not_found("")))));
    rig.set_interceptors(side, rig.journal.chain("A").with(disguise)).unwrap();
    rig.hold(Shape::Unary).await.abort();
    rig.journal.expect("A A:Cancelled").await;
}

async fn the_caller_does_not_wait_for_a_stuck_interceptor(side: Side) {
    let rig = Rig::new();
    let stuck = rig.journal.step("B").waiting_after(&Checkpoint::default());
    rig.set_interceptors(side, rig.journal.chain("A").with(stuck)).unwrap();
    rig.set_timeout(side, Some(secs(1))).unwrap();

    let start = Instant::now();
    assert_eq!(rig.client().get(note(HOLD)).await.unwrap_err().code(), Code::DeadlineExceeded);
    assert_eq!(start.elapsed(), secs(1));

    sleep(millis(4999)).await;
    assert_eq!((rig.journal.take().as_str(), rig.in_flight(side)), ("A B B:DeadlineExceeded", 1));
    sleep(millis(2)).await;
    assert_eq!((rig.journal.take().as_str(), rig.in_flight(side)), ("A:DeadlineExceeded", 0));
}

async fn a_long_chain_polls_a_slow_unwinder_no_more_than_a_short_one(side: Side) {
    let polls_under = async |outer: usize| {
        let (rig, polls) = (Rig::new(), Arc::new(AtomicUsize::new(0)));
        let counter = Arc::clone(&polls);
        let slow = intercept(move |call, next| {
            let counter = Arc::clone(&counter);
            Box::pin(async move {
                let (outcome, mut pause) = (next.run(call).await, pin!(sleep(secs(1))));
                poll_fn(|cx| (counter.fetch_add(1, Relaxed), pause.poll_unpin(cx)).1).await;
                outcome
            })
        });
        rig.set_interceptors(side, rig.journal.chain(&["A"; 20][..outer].join(" ")).with(slow))
            .unwrap();
        rig.hold(Shape::Unary).await.abort();
        sleep(secs(2)).await;
        assert_eq!(rig.journal.take().matches("A:Cancelled").count(), outer);
        polls.load(Relaxed)
    };
    assert_eq!(polls_under(20).await, polls_under(1).await);
}

/// Ends its call with UNAUTHENTICATED after a minute.
pub fn expiring_token() -> impl Interceptor {
    intercept(|call, next| {
        let limited = tokio::time::timeout(secs(60), next.run(call));
        Box::pin(
            limited.map(|ended| ended.unwrap_or_else(|_| Err(Status::unauthenticated("expired")))),
        )
    })
}

async fn an_interceptor_ends_a_stream_that_nobody_reads(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        let mut chain = rig.journal.chain("A").with(expiring_token());
        chain.append(&rig.journal.chain("B C"));
        rig.set_interceptors(side, chain).unwrap();
        let (_sender, mut replies) = open_chat(&rig.channel).await;
        // A read that is given up on must not swallow the interceptor's wake.
        assert!(replies.message().now_or_never().is_none());

        sleep(secs(61)).await;
        assert_eq!(rig.journal.take(), "A B C C:Cancelled B:Cancelled A:Unauthenticated");
        assert_eq!((rig.in_flight(side), rig.service.running()), (0, 0));
        assert_eq!(replies.message().await.unwrap_err().message(), "expired");
        assert!(replies.next().await.is_none());
    }
}

async fn a_stream_that_nobody_reads_still_meets_its_deadline(side: Side) {
    for names in ["A", ""] {
        let rig = Rig::new();
        rig.set_chain(side, names);
        let mut endless = with_timeout("", secs(1));
        *endless.get_mut() = Note { payload: vec![0; 50_000], number: u64::MAX, ..Note::default() };
        let mut replies = rig.client().download(endless).await.unwrap().into_inner();

        sleep(secs(2)).await;
        assert_eq!((rig.in_flight(side), rig.service.running()), (0, 0));
        assert_eq!(rig.journal.take(), if names.is_empty() { "" } else { "A A:DeadlineExceeded" });
        assert_eq!(replies.trailers().await.unwrap_err().code(), Code::DeadlineExceeded);
    }
}

async fn a_healthy_unary_call_spawns_no_task_for_policy(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        rig.get().await.unwrap();
        idle().await;
        let tasks = || Handle::current().metrics().num_alive_tasks();
        // On the server, the call itself is a task.
        let expected = tasks() + usize::from(side == Side::Server);
        let slow = intercept(move |call, next| {
            Box::pin(async move {
                let completed = next.run(call).await?;
                sleep(millis(5)).await;
                assert_eq!(tasks(), expected);
                Ok(completed)
            })
        });
        rig.set_interceptors(side, Chain::new().with(slow)).unwrap();
        for size in [0, 500_000] {
            let mut request = with_timeout("", secs(9));
            request.get_mut().payload = vec![0; size];
            rig.client().get(request).await.unwrap();
        }
    }
}

#[test]
fn dropping_a_call_outside_a_runtime_never_panics() {
    for runtime_goes_first in [false, true] {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let (rig, chat, unary) = runtime.block_on(async {
            let rig = Rig::new();
            rig.set_chain(Side::Client, "A");
            let chat = open_chat(&rig.channel).await;
            let mut client = rig.client();
            let mut unary = Box::pin(async move { client.get(with_timeout(HOLD, secs(60))).await });
            tokio::select! {
                _ = &mut unary => panic!("the call was held"),
                () = rig.service.hold.reached() => {}
            }
            (rig, chat, unary)
        });
        if runtime_goes_first {
            drop(runtime);
            drop((chat, unary));
        } else {
            drop((chat, unary));
            runtime.block_on(rig.journal.expect("A A A:Cancelled A:Cancelled"));
        }
        assert_eq!(rig.in_flight(Side::Client), 0);
    }
}
