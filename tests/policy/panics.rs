//! A panic fails one call with INTERNAL, and its text reaches the log but not the peer.

use std::pin::pin;

use futures_util::{StreamExt, stream};
use retune::{Chain, Interceptor};
use retune_tests::{HOLD, Logs, Note, Rig, Side, intercept, note, on_both_sides, open_chat, secs};
use tonic::{Code, Status};

on_both_sides!(
    a_panic_in_an_interceptor_fails_that_call_alone,
    a_panic_while_next_runs_cancels_the_inner_interceptors,
    a_panic_in_a_callback_fails_that_call_alone,
);

const SECRET: &str = "password=hunter2";

fn assert_contained(status: &Status, logs: &Logs) {
    assert_eq!(status.code(), Code::Internal, "{status}");
    assert!(!format!("{status:?}").contains(SECRET));
    assert_eq!(logs.lines_with(SECRET).len(), 1);
}

/// Checks a call through `[A, faulty, B]` beside a stream that must survive it.
async fn check(side: Side, faulty: impl Interceptor, journal: &str) {
    let (rig, logs) = (Rig::new(), Logs::capture());
    let (sender, mut replies) = open_chat(&rig.channel).await;
    rig.set_interceptors(side, rig.journal.chain("A").with(faulty).with(rig.journal.step("B")))
        .unwrap();

    assert_contained(&rig.get().await.unwrap_err(), &logs);
    assert_eq!(rig.journal.take(), journal);
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
    rig.set_interceptors(side, Chain::new()).unwrap();
    rig.get().await.unwrap();
}

async fn a_panic_in_an_interceptor_fails_that_call_alone(side: Side) {
    check(side, intercept(|_, _| panic!("{SECRET}")), "A A:Internal").await;
    let after = intercept(|call, next| {
        Box::pin(async move {
            next.run(call).await?;
            panic!("{SECRET}")
        })
    });
    check(side, after, "A B B:Ok A:Internal").await;
}

async fn a_panic_while_next_runs_cancels_the_inner_interceptors(side: Side) {
    let (rig, logs) = (Rig::new(), Logs::capture());
    let faulty = intercept(|call, next| {
        Box::pin(async move {
            let mut running = pin!(next.run(call));
            _ = tokio::time::timeout(secs(1), &mut running).await;
            panic!("{SECRET}")
        })
    });
    let chain = rig.journal.chain("A").with(faulty).with(rig.journal.step("B"));
    rig.set_interceptors(side, chain).unwrap();
    assert_contained(&rig.client().get(note(HOLD)).await.unwrap_err(), &logs);
    assert_eq!(rig.journal.take(), "A B B:Cancelled A:Internal");
}

async fn a_panic_in_a_callback_fails_that_call_alone(side: Side) {
    let hooks: [fn(&mut retune::Call); 3] = [
        |call| call.on_request_message(|_| panic!("{SECRET}")),
        |call| call.on_response_message(|_| panic!("{SECRET}")),
        |call| call.on_response_headers(|_| panic!("{SECRET}")),
    ];
    for hook in hooks {
        let faulty = intercept(move |mut call, next| {
            hook(&mut call);
            Box::pin(next.run(call))
        });
        check(side, faulty, "A B B:Internal A:Internal").await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_handler_fails_that_call_alone() {
    for (names, journal) in [("", ""), ("A", "A A:Internal")] {
        let (rig, logs) = (Rig::new(), Logs::capture());
        rig.set_chain(Side::Server, names);
        rig.service.script(|arrival| if arrival.number == 1 { panic!("{SECRET}") } else { Ok(()) });
        assert_contained(&rig.get().await.unwrap_err(), &logs);
        assert_eq!(rig.journal.take(), journal);
        rig.get().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_request_stream_fails_that_call_alone() {
    let (rig, logs) = (Rig::new(), Logs::capture());
    let late = stream::once(async {
        retune_tests::idle().await;
        panic!("{SECRET}")
    });
    let notes = stream::iter([note("first")]).chain(late.map(|()| Note::default()));
    let mut replies = rig.client().chat(notes).await.unwrap().into_inner();
    assert_contained(&replies.trailers().await.unwrap_err(), &logs);
    rig.get().await.unwrap();
}
