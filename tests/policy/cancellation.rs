//! tonic's cancellation handle, for a request whose body the policy code has read to its end.

use std::future::pending;

use futures_util::FutureExt;
use retune::{Chain, Channel, HedgeOptions, Retry, RetryOptions, from_fn};
use retune_tests::{EchoClient, HOLD, Note, Rig, idle, methods, millis, note, secs, until};
use tokio::io::DuplexStream;
use tokio::time::timeout;
use tonic::{Code, Request};

/// Makes a call, and fires its handle once nothing else can happen.
async fn assert_cancelled_at_once(channel: &Channel, text: &str) {
    let (mut request, mut client) = (Request::new(note(text)), EchoClient::new(channel.clone()));
    let handle = request.cancellation_handle();
    let (result, ()) =
        tokio::join!(timeout(millis(2), client.get(request)), idle().map(|()| handle.cancel()));
    assert_eq!(result.unwrap().unwrap_err().code(), Code::Cancelled);
    until(|| channel.control().in_flight() == 0).await;
}

#[tokio::test(start_paused = true)]
async fn it_ends_a_call_that_has_not_been_sent_whatever_has_read_its_request() {
    let pass = from_fn("pass", |call, next| Box::pin(next.run(call)));
    let read = from_fn("read", |mut call, next| {
        Box::pin(async move { call.request::<Note>().await.map(|_| next.run(call))?.await })
    });
    let replace = from_fn("replace", |mut call, next| {
        call.set_request(&note("another"));
        Box::pin(next.run(call))
    });
    let mut chains = vec![Chain::new(), Chain::new().with(pass), Chain::new().with(read)];
    chains.extend([chains[2].clone(), Chain::new()].map({
        let replace = Chain::new().with(replace);
        move |mut chain| (chain.append(&replace), chain).1
    }));
    for retry in [Retry::Disabled, crate::steady(3), Retry::Hedged(Default::default())] {
        for (chain, is_around_attempts) in chains.iter().flat_map(|it| [(it, false), (it, true)]) {
            let unanswered = |_| pending::<std::io::Result<DuplexStream>>();
            let channel = Channel::builder("a:1").methods(methods()).retry(retry.clone());
            let channel = match is_around_attempts {
                true => channel.attempt_interceptors(chain.clone()),
                false => channel.interceptors(chain.clone()),
            };
            assert_cancelled_at_once(&channel.connector(unanswered).build().unwrap(), "hello")
                .await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn it_ends_a_backoff() {
    let rig = crate::failing(crate::always(2, 60_000));
    assert_cancelled_at_once(&rig.channel, "hello").await;
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn it_ends_the_attempts_that_are_running() {
    let timed = RetryOptions { attempt_timeout: Some(secs(10)), ..Default::default() };
    let hedged = HedgeOptions { delay: secs(0), ..Default::default() };
    for retry in [Retry::BuiltIn(timed), Retry::Hedged(hedged)] {
        let rig = Rig::new();
        rig.channel.control().set_retry(retry).unwrap();
        assert_cancelled_at_once(&rig.channel, HOLD).await;
        until(|| rig.service.running() == 0).await;
    }
}
