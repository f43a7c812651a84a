//! Callers that stall or leave, on real threads and over TCP. The models have no transport, and the
//! simulation has one thread.

use std::pin::pin;
use std::sync::Arc;

use fastrand::Rng;
use futures_util::future::poll_immediate;
use retune::{
    Call, Chain, HedgeOptions, Interceptor, Limits, Next, Outcome, Retry, ServerPolicy, Shape,
};
use retune_tests::{Note, Rig, SHAPES, Side, call, millis, secs, until};
use tokio::task::{JoinSet, yield_now};
use tokio::time::timeout;

use crate::steady;

const CALLERS: u64 = 16;
const CALLS_EACH: usize = 150;

/// Gives other threads a turn on the way in and on the way out.
struct Dawdle;

impl Interceptor for Dawdle {
    async fn intercept(&self, call: Call, next: Next<'_>) -> Outcome {
        yield_now().await;
        let outcome = next.run(call).await;
        yield_now().await;
        outcome
    }
}

/// Publishes policies that can delay a call, but not fail it.
fn retune(rig: &Rig, random: &mut Rng) {
    let mut chain = || (0..random.u8(..3)).map(|_| Dawdle).collect::<Chain>();
    let [outer, inner, served] = [chain(), chain(), chain()];
    let hedged = Retry::Hedged(HedgeOptions { delay: millis(1), ..Default::default() });
    let retry = random.choice([Retry::Disabled, steady(3), hedged]).unwrap();
    let timeout = random.bool().then_some(secs(600));
    let published = rig.channel.control().update(|policy| {
        (policy.interceptors, policy.attempt_interceptors) = (outer.clone(), inner.clone());
        (policy.retry, policy.timeout) = (retry.clone(), timeout);
    });
    published.unwrap();

    let limited =
        Limits { concurrency: Some(random.u32(1..8)), queue: 100_000, ..Limits::default() };
    let limits = if random.bool() { limited } else { Limits::default() };
    let edit = |policy: &mut ServerPolicy| {
        (policy.interceptors, policy.limits) = (served.clone(), limits);
    };
    rig.server.control().update(edit).unwrap();
}

/// Polls a call a few times with pauses between, and then either drops it or checks its replies.
async fn fitful_call(rig: &Rig, random: &mut Rng) {
    let (shape, size) = (random.choice(SHAPES).unwrap(), 1 << random.u32(..17));
    let sent = Note {
        payload: vec![random.u8(..); size],
        number: random.u32(1..4).into(),
        ..Note::default()
    };
    let expected = match shape {
        Shape::Unary | Shape::Duplex => vec![sent.clone()],
        Shape::ClientStreaming => vec![Note { number: 1, ..sent.clone() }],
        Shape::ServerStreaming => vec![sent.clone(); sent.number as usize],
        Shape::OneWay => Vec::new(),
    };
    let mut call = pin!(call(rig.channel.clone(), shape, sent));
    for _ in 0..random.u8(..4) {
        if let Some(replies) = poll_immediate(&mut call).await {
            return assert!(replies.unwrap() == expected);
        }
        for _ in 0..1 << random.u8(..8) {
            yield_now().await;
        }
    }
    if random.u8(..4) > 0 {
        assert!(call.await.unwrap() == expected);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn each_call_that_is_awaited_gets_its_own_replies_and_the_rest_leave_nothing_behind() {
    let rig = Arc::new(Rig::over_tcp(|server| server, |channel| channel).await);
    let mut callers = JoinSet::new();
    for seed in 0..CALLERS {
        let (rig, mut random) = (Arc::clone(&rig), Rng::with_seed(seed));
        callers.spawn(async move {
            for _ in 0..CALLS_EACH {
                if random.u8(..16) == 0 {
                    retune(&rig, &mut random);
                }
                fitful_call(&rig, &mut random).await;
            }
        });
    }
    timeout(secs(60), callers.join_all()).await.expect("a call never ended");

    rig.drained().await;
    until(|| [Side::Client, Side::Server].iter().all(|side| rig.retired(*side).is_empty())).await;
    assert_eq!(rig.channel.control().replay_bytes(), 0);
}
