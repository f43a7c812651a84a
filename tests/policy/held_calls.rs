//! A call that is held at any point while an update lands finishes on its own generation.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use retune::{Chain, Shape};
use retune_tests::{
    Checkpoint, Rig, SHAPES, Side, idle, intercept, note, on_both_sides, open_chat,
};
use tonic::{Code, Status};

on_both_sides!(
    a_call_held_in_a_goes_on_to_b_and_never_y,
    an_update_just_before_next_changes_nothing,
    an_update_while_the_chain_unwinds_changes_nothing,
    a_delayed_continuation_resumes_in_its_own_generation,
    an_open_call_of_any_shape_keeps_its_generation,
    a_stream_keeps_flowing_across_updates,
    a_call_begun_under_the_empty_policy_gains_no_chain,
    an_error_unwinds_through_the_original_generation,
    a_cancellation_unwinds_through_the_original_generation,
);

const NEW_CALL: &str = "X Y Y:Ok X:Ok";

/// Publishes [X, Y], and checks that a new call runs it.
async fn replace_the_chain(rig: &Rig, side: Side) {
    rig.set_chain(side, "X Y");
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), NEW_CALL);
}

/// Runs a call through `[first, B]`. It stops at `checkpoint` having written `before`, and writes
/// `after` once the chain has been replaced.
async fn across_an_update(
    rig: &Rig,
    side: Side,
    (first, checkpoint): (impl retune::Interceptor, Checkpoint),
    [before, after]: [&str; 2],
) {
    rig.set_interceptors(side, Chain::new().with(first).with(rig.journal.step("B"))).unwrap();
    let held = rig.spawn(Shape::Unary, "hello");
    checkpoint.reached().await;
    assert_eq!(rig.journal.take(), before);
    replace_the_chain(rig, side).await;
    checkpoint.release();
    assert_eq!(held.await.unwrap().unwrap(), [note("hello")]);
    assert_eq!(rig.journal.take(), after);
}

async fn a_call_held_in_a_goes_on_to_b_and_never_y(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let a = rig.journal.step("A").waiting_before(&checkpoint);
    across_an_update(&rig, side, (a, checkpoint), ["A", "B B:Ok A:Ok"]).await;
}

async fn an_update_while_the_chain_unwinds_changes_nothing(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let a = rig.journal.step("A").waiting_after(&checkpoint);
    across_an_update(&rig, side, (a, checkpoint), ["A B B:Ok A:Ok", ""]).await;
}

async fn a_delayed_continuation_resumes_in_its_own_generation(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let delay = checkpoint.clone();
    let a = intercept(move |call, next| {
        // A `FuturesUnordered` polls with wakers of its own, and only after they are woken.
        let mut continuation: FuturesUnordered<_> = [next.run(call)].into_iter().collect();
        let delay = delay.clone();
        Box::pin(async move {
            delay.pass().await;
            continuation.next().await.unwrap()
        })
    });
    across_an_update(&rig, side, (a, checkpoint), ["", "B B:Ok"]).await;
}

async fn an_update_just_before_next_changes_nothing(side: Side) {
    for update_first in [true, false] {
        let rig = Rig::new();
        let (client, server) = (rig.channel.control(), rig.server.control());
        let replacement = rig.journal.chain("X Y");
        let update = move || match side {
            Side::Client => client.set_interceptors(replacement.clone()).unwrap(),
            Side::Server => server.set_interceptors(replacement.clone()).unwrap(),
        };
        let a = intercept(move |call, next| {
            let update = update.clone();
            Box::pin(async move {
                update_first.then(&update);
                tokio::task::yield_now().await;
                (!update_first).then(&update);
                assert_eq!(call.generation(), 2);
                next.run(call).await
            })
        });
        rig.set_interceptors(side, Chain::new().with(a).with(rig.journal.step("B"))).unwrap();
        rig.get().await.unwrap();
        rig.get().await.unwrap();
        assert_eq!(rig.journal.take(), format!("B B:Ok {NEW_CALL}"));
    }
}

async fn an_open_call_of_any_shape_keeps_its_generation(side: Side) {
    for shape in SHAPES {
        let rig = Rig::new();
        rig.set_chain(side, "A B");
        let open = rig.hold(shape).await;
        assert_eq!(rig.journal.take(), "A B", "{shape:?}");

        rig.set_chain(side, "X Y");
        rig.spawn(shape, "hello").await.unwrap().unwrap();
        rig.journal.expect(NEW_CALL).await;

        rig.service.hold.release();
        open.await.unwrap().unwrap();
        rig.drained().await;
        idle().await;
        assert_eq!(rig.journal.take(), "B:Ok A:Ok", "{shape:?}");
    }
}

async fn a_stream_keeps_flowing_across_updates(side: Side) {
    let rig = Rig::new();
    rig.set_chain(side, "A");
    let (sender, mut replies) = open_chat(&rig.channel).await;
    for names in ["X", "", "Y"] {
        rig.set_chain(side, names);
        sender.send(note(names)).unwrap();
        assert_eq!(replies.message().await.unwrap(), Some(note(names)));
    }
    drop(sender);
    assert_eq!(replies.message().await.unwrap(), None);
    assert_eq!(rig.journal.take(), "A A:Ok");
}

async fn a_call_begun_under_the_empty_policy_gains_no_chain(side: Side) {
    let rig = Rig::new();
    let open = rig.hold(Shape::ServerStreaming).await;
    replace_the_chain(&rig, side).await;
    rig.service.hold.release();
    open.await.unwrap().unwrap();
    assert_eq!(rig.journal.take(), "");
}

async fn an_error_unwinds_through_the_original_generation(side: Side) {
    let (rig, checkpoint) = (Rig::new(), Checkpoint::default());
    let b = rig.journal.step("B").waiting_before(&checkpoint);
    rig.set_interceptors(side, rig.journal.chain("A").with(b)).unwrap();
    let held = rig.spawn(Shape::Unary, "hello");
    checkpoint.reached().await;
    rig.set_chain(side, "X Y");
    rig.service.fail_with(Status::not_found("no such note"));
    checkpoint.release();

    let status = held.await.unwrap().unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::NotFound, "no such note"));
    assert_eq!(rig.journal.take(), "A B B:NotFound A:NotFound");
}

async fn a_cancellation_unwinds_through_the_original_generation(side: Side) {
    for shape in [Shape::Unary, Shape::ClientStreaming, Shape::ServerStreaming, Shape::Duplex] {
        let rig = Rig::new();
        rig.set_chain(side, "A B");
        let open = rig.hold(shape).await;
        assert_eq!(rig.journal.take(), "A B");
        replace_the_chain(&rig, side).await;
        open.abort();
        rig.drained().await;
        assert_eq!(rig.journal.take(), "B:Cancelled A:Cancelled", "{shape:?}");
    }
}
