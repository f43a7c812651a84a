//! Every call has one record, which says the same whatever path the call takes.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::internals::{CallRecord, read_records};
use retune::{
    Chain, ClientLayer, Control, Limits, Retry, RetryOptions, ServerLayer, Shape, Throttle, from_fn,
};
use retune_tests::{HOLD, Journal, Rig, SHAPES, Side, call, idle, note, on_both_sides, secs};
use tokio::time::sleep;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::{Layer, ServiceExt, service_fn};

use crate::{steady, with_timeout};

on_both_sides!(
    a_call_that_ends_by_itself_has_the_same_record_on_each_path,
    a_cancelled_call_has_the_same_record_on_each_path,
    a_call_that_passes_its_deadline_has_the_same_record_on_each_path,
    a_call_that_stop_cuts_has_the_same_record_on_each_path,
);

/// The code, the seconds in the queue and in all, and each attempt's endpoint.
type Summary = (Code, u64, u64, Vec<Option<String>>);

#[derive(Clone, Default)]
struct Records(Arc<Mutex<Vec<Summary>>>);

impl Records {
    fn of(rig: &Rig, side: Side) -> Self {
        match side {
            Side::Client => Self::read(&rig.channel.control()),
            Side::Server => Self::read(&rig.server.control()),
        }
    }

    fn read<P>(control: &Control<P>) -> Self {
        let records = Self::default();
        let kept = records.clone();
        read_records(control, move |record: &CallRecord| {
            let endpoints = record.endpoints().into_iter().map(|it| it.map(str::to_owned));
            let (queued, elapsed) = (record.queued().as_secs(), record.elapsed().as_secs());
            kept.0.lock().unwrap().push((record.code(), queued, elapsed, endpoints.collect()));
        });
        records
    }

    async fn take(&self) -> Vec<Summary> {
        idle().await;
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

fn attempts(count: usize) -> Vec<Option<String>> {
    vec![Some("memory:80".to_owned()); count]
}

/// Runs `story` for each shape, on a direct call and on a driven one. Each must leave one record,
/// with this code after this many seconds.
async fn on_each_path(side: Side, code: Code, seconds: u64, story: impl AsyncFn(&Rig, Shape)) {
    on_each_path_of(&SHAPES, side, code, seconds, story).await;
}

async fn on_each_path_of(
    shapes: &[Shape],
    side: Side,
    code: Code,
    seconds: u64,
    story: impl AsyncFn(&Rig, Shape),
) {
    for (shape, chain) in shapes.iter().flat_map(|shape| [(*shape, ""), (*shape, "A")]) {
        let rig = Rig::new();
        rig.set_chain(side, chain);
        let records = Records::of(&rig, side);
        story(&rig, shape).await;
        let expected = (code, 0, seconds, attempts(usize::from(side == Side::Client)));
        assert_eq!(records.take().await, [expected], "{shape:?} under {chain:?}");
    }
}

async fn a_call_that_ends_by_itself_has_the_same_record_on_each_path(side: Side) {
    on_each_path(side, Code::Ok, 3, async |rig, shape| {
        let held = rig.hold(shape).await;
        sleep(secs(3)).await;
        rig.service.hold.release();
        held.await.unwrap().unwrap();
    })
    .await;
    on_each_path(side, Code::NotFound, 0, async |rig, shape| {
        rig.service.fail_with(Status::not_found("no such note"));
        _ = call(rig.channel.clone(), shape, note("hello")).await;
    })
    .await;
}

async fn a_cancelled_call_has_the_same_record_on_each_path(side: Side) {
    // A one-way call's caller has nothing to drop.
    on_each_path_of(&SHAPES[..4], side, Code::Cancelled, 2, async |rig, shape| {
        let held = rig.hold(shape).await;
        sleep(secs(2)).await;
        held.abort();
    })
    .await;
}

async fn a_call_that_passes_its_deadline_has_the_same_record_on_each_path(side: Side) {
    on_each_path(side, Code::DeadlineExceeded, 4, async |rig, shape| {
        let limit = |policy: &mut retune::Policy| {
            (policy.max_timeout, policy.max_timeout_covers_streams) = (Some(secs(4)), true);
        };
        rig.channel.control().update(limit).unwrap();
        let _held = rig.hold(shape).await;
        sleep(secs(5)).await;
    })
    .await;
}

async fn a_call_that_stop_cuts_has_the_same_record_on_each_path(side: Side) {
    on_each_path(side, Code::Unavailable, 1, async |rig, shape| {
        let _held = rig.hold(shape).await;
        rig.stop(side, secs(1)).await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_refused_call_has_the_same_record_on_each_path() {
    for (shape, chain) in SHAPES.into_iter().flat_map(|shape| [(shape, ""), (shape, "A")]) {
        let rig = Rig::new();
        rig.set_chain(Side::Server, chain);
        rig.set_chain(Side::Client, chain);
        rig.server
            .control()
            .set_limits(Limits { concurrency: Some(1), ..Limits::default() })
            .unwrap();
        let _holder = rig.hold(Shape::Unary).await;
        let (served, sent) = (Records::of(&rig, Side::Server), Records::of(&rig, Side::Client));

        _ = call(rig.channel.clone(), shape, note("hello")).await;
        assert_eq!(served.take().await, [(Code::ResourceExhausted, 0, 0, vec![])], "{shape:?}");
        assert_eq!(sent.take().await, [(Code::ResourceExhausted, 0, 0, attempts(1))], "{shape:?}");

        rig.channel.stop(Duration::ZERO).await;
        call(rig.channel.clone(), shape, note("hello")).await.unwrap_err();
        assert_eq!(sent.take().await, [(Code::Unavailable, 0, 0, vec![])], "{shape:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_record_has_the_time_in_the_queue_however_that_ends() {
    let rig = Rig::new();
    let limits = Limits { concurrency: Some(1), queue: 9, ..Limits::default() };
    rig.server.control().set_limits(limits).unwrap();
    let holder = rig.hold(Shape::Unary).await;
    let records = Records::of(&rig, Side::Server);

    let served = rig.spawn(Shape::Unary, HOLD);
    rig.client().get(with_timeout("hello", secs(2))).await.unwrap_err();
    assert_eq!(records.take().await, [(Code::DeadlineExceeded, 2, 2, vec![])]);
    sleep(secs(1)).await;
    holder.abort();
    rig.service.hold.reached().await;
    sleep(secs(4)).await;
    rig.service.hold.release();
    served.await.unwrap().unwrap();
    assert_eq!(records.take().await, [(Code::Ok, 3, 7, vec![])]);
}

#[tokio::test(start_paused = true)]
async fn the_record_has_the_endpoint_of_each_attempt() {
    for around_attempts in ["", "A"] {
        let rig = crate::failing(steady(3));
        let chain = rig.journal.chain(around_attempts);
        rig.channel.control().update(|policy| policy.attempt_interceptors = chain.clone()).unwrap();
        let records = Records::of(&rig, Side::Client);
        rig.get().await.unwrap_err();
        assert_eq!(records.take().await, [(Code::Unavailable, 0, 0, attempts(3))]);
    }
}

#[tokio::test(start_paused = true)]
async fn any_successful_call_refills_the_throttle() {
    let options = RetryOptions { max_attempts: 2, ..RetryOptions::default() };
    let retry = Retry::BuiltIn(options).throttled(Throttle { max_tokens: 10, token_ratio: 1.0 });
    let spoil = || {
        from_fn("spoil", |call, next| {
            Box::pin(next.run(call).map(|it| it.and(Err(Status::aborted("")))))
        })
    };
    for (shape, is_in_a_rule) in
        SHAPES.into_iter().flat_map(|shape| [(shape, false), (shape, true)])
    {
        let rig = Rig::new();
        let enable = |policy: &mut retune::Policy| match is_in_a_rule {
            true => policy.rule(retune_tests::GET).retry = Some(retry.clone()),
            false => policy.retry = retry.clone(),
        };
        rig.channel.control().update(enable).unwrap();
        let attempts_of_a_failure = async || {
            rig.service.fail_with(Status::unavailable("busy"));
            rig.service.take_arrivals();
            rig.get().await.unwrap_err();
            rig.service.script(|_| Ok(()));
            rig.service.arrivals().len()
        };
        for _ in 0..10 {
            attempts_of_a_failure().await;
        }
        assert_eq!(attempts_of_a_failure().await, 1);

        // What counts is the server's answer, and not what an interceptor makes of it.
        if is_in_a_rule {
            rig.set_interceptors(Side::Client, Chain::new().with(spoil())).unwrap();
        }
        for _ in 0..10 {
            match shape {
                Shape::Unary => _ = rig.client().put(note("a write")).await,
                _ => _ = call(rig.channel.clone(), shape, note("hello")).await,
            }
        }
        idle().await;
        assert_eq!(attempts_of_a_failure().await, 2, "{shape:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_whole_response_that_is_never_read_has_the_same_record_on_each_path() {
    for chain in ["", "A"] {
        let rig = Rig::new();
        rig.set_chain(Side::Client, chain);
        let records = Records::of(&rig, Side::Client);
        let unread = rig.client().download(with_timeout("hello", secs(3))).await.unwrap();
        sleep(secs(9)).await;
        drop(unread);
        assert_eq!(records.take().await, [(Code::Ok, 0, 0, attempts(1))], "{chain:?}");
    }
}

/// The HTTP status, the `grpc-status` in the headers, the data, and the `grpc-status` in the trailers.
type OddResponse = (u16, Option<u8>, &'static [u8], Option<u8>);

fn respond((http, early, data, last): OddResponse, is_slow: bool) -> Response<Body> {
    let status =
        |code: u8| HeaderMap::from_iter([("grpc-status".parse().unwrap(), u16::from(code).into())]);
    let data = Some(data).filter(|data| !data.is_empty()).map(|it| Frame::data(Bytes::from(it)));
    let frames: Vec<_> = data.into_iter().chain(last.map(status).map(Frame::trailers)).collect();
    let is_empty = frames.is_empty();
    let frames = stream::iter(frames).then(move |frame| async move {
        if is_slow {
            tokio::task::yield_now().await;
        }
        Ok::<_, Status>(frame)
    });
    let mut response =
        Response::new(if is_empty { Body::empty() } else { Body::new(StreamBody::new(frames)) });
    *response.status_mut() = http.try_into().unwrap();
    response.headers_mut().extend(early.map(status).unwrap_or_default());
    response.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
    response
}

#[tokio::test(start_paused = true)]
async fn an_odd_response_under_a_layer_has_the_same_record_on_each_path() {
    let cases: [(OddResponse, Code); 5] = [
        ((200, None, &[0, 0, 0, 0, 9, 1], Some(0)), Code::Internal),
        ((200, None, &[0; 5], None), Code::Unknown),
        ((404, None, &[], None), Code::Unimplemented),
        ((503, None, &[0; 5], None), Code::Unavailable),
        ((200, Some(0), &[0; 5], Some(5)), Code::NotFound),
    ];
    let paths = [("", false), ("", true), ("A", false), ("A", true)];
    for ((odd, code), (chain, is_slow)) in
        cases.into_iter().flat_map(|it| paths.map(|path| (it, path)))
    {
        let chain = Journal::default().chain(chain);
        let request = || Request::post("/odd.Odd/Run").body(Body::empty()).unwrap();

        let client = ClientLayer::builder().interceptors(chain.clone()).build().unwrap();
        let sent = Records::read(&client.control());
        let peer = service_fn(move |_| async move { Ok::<_, Infallible>(respond(odd, is_slow)) });
        if let Ok(response) = client.layer(peer).oneshot(request()).await {
            _ = response.into_body().collect().await;
        }
        assert_eq!(sent.take().await, [(code, 0, 0, vec![None])], "{odd:?} {chain:?} {is_slow}");

        let server = ServerLayer::builder().interceptors(chain.clone()).build().unwrap();
        let served = Records::read(&server.control());
        let handler =
            service_fn(move |_| async move { Ok::<_, Infallible>(respond(odd, is_slow)) });
        _ = server.layer(handler).oneshot(request()).await.unwrap().into_body().collect().await;
        assert_eq!(served.take().await, [(code, 0, 0, vec![])], "{odd:?} {chain:?} {is_slow}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_transport_refuses_has_a_record() {
    let rig = Rig::with(|server| server.max_open_calls(1), |channel| channel);
    let _holder = rig.hold(Shape::Unary).await;
    let records = Records::of(&rig, Side::Server);
    rig.get().await.unwrap_err();
    assert_eq!(records.take().await, [(Code::ResourceExhausted, 0, 0, vec![])]);
}
