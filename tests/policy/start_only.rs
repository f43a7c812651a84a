//! Interceptors that only look at a call's start behave the same with a driver and without one.

use std::convert::Infallible;
use std::future::pending;

use retune::{
    Call, Chain, ClientLayer, KeyedLimits, LimitKey, Limits, ServerLayer, Shape, StartInterceptor,
};
use retune_tests::node::{Pass, assert_fails};
use retune_tests::{EchoClient, Journal, Rig, SHAPES, Side, call, note, on_both_sides, secs};
use tokio::time::{Instant, sleep, timeout};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::Layer;

use crate::steady;

on_both_sides!(
    they_run_once_and_in_order_for_each_shape,
    a_rejection_or_a_panic_ends_the_call_there,
    a_deadline_or_a_hook_that_one_asks_for_takes_effect,
);

struct OnStart<F>(F);

impl<F> StartInterceptor for OnStart<F>
where
    F: Fn(&mut Call) -> Result<(), Status> + Send + Sync + 'static,
{
    fn on_start(&self, call: &mut Call) -> Result<(), Status> {
        self.0(call)
    }
}

fn signing(name: &'static str, journal: &Journal) -> impl StartInterceptor + use<> {
    let journal = journal.clone();
    OnStart(move |call: &mut Call| {
        journal.write(name);
        call.metadata_mut().insert("x-last", name.parse().unwrap());
        Ok(())
    })
}

/// A rig with `middle` between two that sign, without a driver and then with one.
fn rigs<S: StartInterceptor>(side: Side, middle: impl Fn(&Journal) -> S) -> [Rig; 2] {
    [Chain::new(), Chain::new().with(Pass)].map(|outer| {
        let rig = Rig::with(|server| server, |channel| channel.retry(steady(2)));
        let [first, last] = ["A", "B"].map(|name| signing(name, &rig.journal));
        rig.set_interceptors(side, outer.with(first).with(middle(&rig.journal)).with(last))
            .unwrap();
        rig
    })
}

async fn they_run_once_and_in_order_for_each_shape(side: Side) {
    for rig in rigs(side, |journal| signing("M", journal)) {
        for shape in SHAPES {
            call(rig.channel.clone(), shape, note("hello")).await.unwrap();
            rig.drained().await;
            assert_eq!(rig.journal.take(), "A M B");
            assert_eq!(rig.service.take_arrivals()[0].header("x-last"), Some("B"));
        }
    }
}

async fn a_rejection_or_a_panic_ends_the_call_there(side: Side) {
    type Reject = fn(&mut Call) -> Result<(), Status>;
    let cases: [(Reject, _, _); 3] = [
        (|_| Err(Status::not_found("nobody")), Code::NotFound, "nobody"),
        (|_| Err(Status::ok("")), Code::Internal, "with the status OK"),
        (|_| panic!("a secret"), Code::Internal, "an interceptor"),
    ];
    for (reject, code, saying) in cases {
        for rig in rigs(side, |_| OnStart(reject)) {
            assert_fails(rig.get().await, code, saying);
            assert_eq!((rig.journal.take().as_str(), rig.service.arrivals().len()), ("A", 0));
            rig.drained().await;
        }
    }
}

async fn a_deadline_or_a_hook_that_one_asks_for_takes_effect(side: Side) {
    let asking = |journal: &Journal| {
        let journal = journal.clone();
        OnStart(move |call: &mut Call| {
            let journal = journal.clone();
            call.limit_deadline(Instant::now() + secs(3));
            call.on_response_message(move |_| journal.write("message"));
            Ok(())
        })
    };
    for rig in rigs(side, asking) {
        let (began, held) = (Instant::now(), rig.hold(Shape::ServerStreaming).await);
        assert_fails(held.await.unwrap(), Code::DeadlineExceeded, "");
        assert_eq!((began.elapsed().as_secs(), rig.journal.take().as_str()), (3, "A B message"));
    }
}

#[tokio::test(start_paused = true)]
async fn limits_with_a_key_see_the_key_that_one_sets() {
    let rig = Rig::new();
    let limit = |policy: &mut retune::ServerPolicy| {
        let mut keyed = KeyedLimits::new(LimitKey::Metadata("x-last".into()));
        keyed.keys.entry("A".into()).or_default().concurrency = Some(1);
        policy.limits = Limits { concurrency: Some(9), ..Limits::default() };
        policy.keyed_limits = Some(keyed);
        policy.interceptors = Chain::new().with(signing("A", &rig.journal));
    };
    rig.server.control().update(limit).unwrap();
    let _held = rig.hold(Shape::Unary).await;
    assert_fails(rig.get().await, Code::ResourceExhausted, "");
}

#[tokio::test(start_paused = true)]
async fn a_layers_stop_cuts_their_calls_at_once() {
    let chain = || Chain::new().with(OnStart(|_: &mut Call| Ok(())));
    let silent = tower::service_fn(|_| pending::<Result<http::Response<Body>, Infallible>>());
    let client = ClientLayer::builder().interceptors(chain()).build().unwrap();
    let mut stub = EchoClient::new(client.layer(silent));
    let open = tokio::spawn(async move { stub.get(note("hello")).await });
    sleep(secs(1)).await;
    client.stop(secs(1)).await;
    assert_fails(timeout(secs(1), open).await.unwrap().unwrap(), Code::Unavailable, "stopped");

    let silent = tower::service_fn(|_| pending::<Result<http::Response<Body>, Infallible>>());
    let server = ServerLayer::builder().interceptors(chain()).build().unwrap();
    let mut stub = EchoClient::new(server.layer(silent));
    let open = tokio::spawn(async move { stub.get(note("hello")).await });
    sleep(secs(1)).await;
    server.stop(secs(1)).await;
    assert_fails(timeout(secs(1), open).await.unwrap().unwrap(), Code::Unavailable, "stopped");
}
