//! What an update does to the next call, and who owns an interceptor.

use std::sync::Arc;

use retune::{Chain, Error, Shape};
use retune_tests::{Rig, SHAPES, Side, call, note, on_both_sides, open_chat, until};

on_both_sides!(
    a_chain_is_enabled_replaced_and_disabled,
    an_invalid_candidate_keeps_the_old_chain,
    the_longest_chain_runs_in_order,
    every_shape_runs_the_chain_once,
    editing_the_callers_chain_changes_no_generation,
    a_removed_interceptor_lives_until_its_last_call_ends,
    a_long_stream_retains_only_its_own_generation,
);

async fn a_chain_is_enabled_replaced_and_disabled(side: Side) {
    let rig = Rig::new();
    rig.get().await.unwrap();
    assert_eq!((rig.generation(side), rig.journal.take().as_str()), (1, ""));

    let steps = [
        ("A", "A A:Ok"),
        ("B", "B B:Ok"),
        ("A B", "A B B:Ok A:Ok"),
        ("C D", "C D D:Ok C:Ok"),
        ("", ""),
        ("A", "A A:Ok"),
    ];
    for (generation, (names, expected)) in (2..).zip(steps) {
        assert_eq!(rig.set_chain(side, names), generation);
        assert_eq!(rig.get().await.unwrap(), note("hello"));
        assert_eq!(rig.journal.take(), expected);
    }
}

async fn an_invalid_candidate_keeps_the_old_chain(side: Side) {
    let rig = Rig::new();
    let generation = rig.set_chain(side, "A");

    let error = rig.set_interceptors(side, rig.journal.chain(&"X ".repeat(65))).unwrap_err();
    assert_eq!(error.to_string(), "`interceptors` must be at most 64 in number, but is 65");
    let error = rig.set_timeout(side, Some(std::time::Duration::ZERO)).unwrap_err();
    assert!(matches!(error, Error::Invalid { field: "timeout", .. }), "{error}");

    rig.get().await.unwrap();
    assert_eq!((rig.generation(side), rig.journal.take().as_str()), (generation, "A A:Ok"));
}

async fn the_longest_chain_runs_in_order(side: Side) {
    let rig = Rig::new();
    let names: Vec<_> = (0..64).map(|n| n.to_string()).collect();
    rig.set_chain(side, &names.join(" "));
    rig.get().await.unwrap();
    let exits: Vec<_> = names.iter().rev().map(|name| format!("{name}:Ok")).collect();
    assert_eq!(rig.journal.take(), [names, exits].concat().join(" "));
}

async fn every_shape_runs_the_chain_once(side: Side) {
    for rig in [Rig::new(), Rig::undeclared()] {
        rig.set_chain(side, "A B");
        for shape in SHAPES {
            let replies = call(rig.channel.clone(), shape, note("hello")).await.unwrap();
            assert_eq!(replies.len(), usize::from(shape != Shape::OneWay));
            rig.journal.expect("A B B:Ok A:Ok").await;
        }
        rig.drained().await;
        assert_eq!(rig.journal.take(), "");
    }
}

async fn editing_the_callers_chain_changes_no_generation(side: Side) {
    let rig = Rig::new();
    let mut chain = rig.journal.chain("A");
    rig.set_interceptors(side, chain.clone()).unwrap();
    chain.push(rig.journal.step("B"));
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "A A:Ok");
}

async fn a_removed_interceptor_lives_until_its_last_call_ends(side: Side) {
    let rig = Rig::new();
    let ours = Arc::new(rig.journal.step("A"));
    let generation = rig.set_interceptors(side, Chain::new().with(Arc::clone(&ours))).unwrap();
    let (first, second) = (rig.hold(Shape::Unary).await, rig.hold(Shape::Duplex).await);
    rig.set_chain(side, "");

    rig.service.hold.release();
    first.await.unwrap().unwrap();
    assert_eq!((Arc::strong_count(&ours), rig.retired(side)), (2, vec![generation]));

    rig.service.hold.release();
    second.await.unwrap().unwrap();
    assert_eq!(rig.journal.take(), "A A A:Ok A:Ok");
    assert_eq!((Arc::strong_count(&ours), rig.retired(side)), (1, vec![]));
}

async fn a_long_stream_retains_only_its_own_generation(side: Side) {
    let rig = Rig::new();
    let own = rig.set_chain(side, "A");
    let chat = open_chat(&rig.channel).await;
    for _ in 0..100 {
        rig.set_chain(side, "B");
        rig.get().await.unwrap();
    }
    assert_eq!((rig.retired(side), rig.in_flight(side)), (vec![own], 1));
    drop(chat);
    until(|| rig.retired(side).is_empty()).await;
}

#[tokio::test(start_paused = true)]
async fn an_update_that_loses_a_race_runs_again_and_loses_nothing() {
    let rig = Rig::new();
    let control = rig.channel.control();
    let mut runs = 0;
    let generation = control.update(|policy| {
        runs += 1;
        if runs == 1 {
            control.set_timeout(Some(retune_tests::secs(7))).unwrap();
        }
        policy.interceptors.push(rig.journal.step("A"));
    });

    let current = control.current();
    assert_eq!((runs, generation.unwrap(), current.generation), (2, 3, 3));
    assert!(current.policy.interceptors.names().eq(["A"]));
    assert_eq!(current.policy.timeout, Some(retune_tests::secs(7)));
}

#[tokio::test(start_paused = true)]
async fn one_bad_field_rejects_the_whole_update() {
    let rig = Rig::new();
    let rejected = rig.channel.control().update(|policy| {
        policy.interceptors.push(rig.journal.step("A"));
        policy.retry = crate::steady(0);
    });
    assert!(matches!(rejected, Err(Error::Invalid { field: "max_attempts", .. })));
    rig.get().await.unwrap();
    assert_eq!((rig.generation(Side::Client), rig.journal.take().as_str()), (1, ""));
}

#[tokio::test(start_paused = true)]
async fn an_interceptor_can_publish_from_inside_its_own_call() {
    let rig = Rig::new();
    let (control, next_chain) = (rig.channel.control(), rig.journal.chain("X"));
    let swapper = retune_tests::intercept(move |call, next| {
        control.set_interceptors(next_chain.clone()).unwrap();
        Box::pin(next.run(call))
    });
    rig.set_interceptors(Side::Client, Chain::new().with(swapper).with(rig.journal.step("B")))
        .unwrap();
    rig.get().await.unwrap();
    rig.get().await.unwrap();
    assert_eq!(rig.journal.take(), "B B:Ok X X:Ok");
}
