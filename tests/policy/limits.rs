//! A server's limits, and what each kind of update does to them.

use retune::{Channel, Limits, Server, ServerLayer, Shape};
use retune_tests::{
    EchoClient, EchoServer, GET, HOLD, Note, Rig, Service, Side, idle, millis, note, secs,
};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};
use tonic::{Code, Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::Layer;

use crate::with_timeout;

type Held = JoinHandle<Result<Vec<Note>, Status>>;

fn concurrency(limit: u32, queue: u32) -> Limits {
    Limits { concurrency: Some(limit), queue, ..Default::default() }
}

fn rate(rate: f64, burst: u32) -> Limits {
    Limits { rate: Some(rate), burst: Some(burst), ..Default::default() }
}

fn limited(limits: Limits) -> Rig {
    Rig::with(|server| server.limits(limits), |channel| channel)
}

fn set(rig: &Rig, limits: Limits) {
    rig.server.control().set_limits(limits).unwrap();
}

/// Starts calls, one after another, whose handlers hold.
async fn offer(rig: &Rig, count: usize) -> Vec<Held> {
    let mut calls = Vec::new();
    for _ in 0..count {
        calls.push(rig.spawn(Shape::Unary, HOLD));
        idle().await;
    }
    calls
}

async fn release(rig: &Rig, count: usize) {
    (0..count).for_each(|_| rig.service.hold.release());
    idle().await;
}

async fn refusal(rig: &Rig) -> String {
    let status = rig.get().await.unwrap_err();
    assert_eq!(status.code(), Code::ResourceExhausted);
    status.message().to_owned()
}

/// How many calls succeed, one after another, before one is refused.
async fn served(rig: &Rig) -> usize {
    let mut count = 0;
    while rig.get().await.is_ok() {
        count += 1;
    }
    count
}

#[tokio::test(start_paused = true)]
async fn a_call_past_the_limit_is_refused_before_any_interceptor() {
    for (names, journal) in [("", ""), ("A", "A A")] {
        let rig = limited(concurrency(2, 0));
        rig.set_chain(Side::Server, names);
        let _held = offer(&rig, 2).await;
        assert_eq!(refusal(&rig).await, "the server is at its `concurrency` limit of 2");
        assert_eq!(rig.journal.take(), journal);
        release(&rig, 1).await;
        rig.get().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_stream_holds_its_place_to_its_end() {
    let rig = limited(concurrency(1, 0));
    let chat = retune_tests::open_chat(&rig.channel).await;
    refusal(&rig).await;
    drop(chat);
    rig.drained().await;
    rig.get().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn the_queue_is_first_come_first_served_and_bounded() {
    let rig = limited(concurrency(1, 2));
    let calls = offer(&rig, 3).await;
    assert!(refusal(&rig).await.ends_with("its `queue` of 2 is full"));
    for finished in 1..=3 {
        release(&rig, 1).await;
        let expected: Vec<_> = (0..3).map(|at| at < finished).collect();
        assert_eq!(calls.iter().map(Held::is_finished).collect::<Vec<_>>(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_runs_out_of_time_in_the_queue_never_runs() {
    let rig = limited(Limits { queue_timeout: Some(secs(2)), ..concurrency(1, 9) });
    let (_held, start) = (offer(&rig, 1).await, Instant::now());
    let status = rig.client().get(with_timeout("hello", secs(1))).await.unwrap_err();
    assert_eq!((status.code(), start.elapsed()), (Code::DeadlineExceeded, secs(1)));
    assert_eq!(refusal(&rig).await, "the server had no room within its `queue_timeout` of 2s");
    assert_eq!(start.elapsed(), secs(3));
    release(&rig, 1).await;
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn when_concurrency_shrinks_nobody_enters_until_fewer_run() {
    let rig = limited(concurrency(10, 9));
    let _held = offer(&rig, 12).await;
    set(&rig, concurrency(8, 9));
    let _later = offer(&rig, 3).await;
    for running in [10, 9, 8, 8, 8] {
        assert_eq!(rig.service.running(), running);
        release(&rig, 1).await;
    }
}

#[tokio::test(start_paused = true)]
async fn when_concurrency_grows_or_goes_waiters_enter() {
    let rig = limited(concurrency(1, 9));
    let _held = offer(&rig, 5).await;
    for (limits, running) in [(concurrency(3, 9), 3), (Limits::default(), 5)] {
        set(&rig, limits);
        idle().await;
        assert_eq!(rig.service.running(), running);
    }
}

#[tokio::test(start_paused = true)]
async fn when_the_queue_shrinks_nobody_is_evicted() {
    let rig = limited(concurrency(1, 3));
    let calls = offer(&rig, 4).await;
    set(&rig, concurrency(1, 1));
    refusal(&rig).await;
    release(&rig, 4).await;
    for call in calls {
        call.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_first_appears_does_not_count_running_calls() {
    let rig = Rig::new();
    let _before = offer(&rig, 3).await;
    set(&rig, concurrency(1, 0));
    let _counted = offer(&rig, 1).await;
    assert_eq!(rig.service.running(), 4);
    release(&rig, 3).await;
    refusal(&rig).await;

    // Taking it away and putting it back forgets nobody that it admitted.
    set(&rig, Limits::default());
    set(&rig, concurrency(1, 0));
    refusal(&rig).await;
}

#[tokio::test(start_paused = true)]
async fn spent_tokens_stay_spent_through_every_update() {
    let rig = limited(rate(10.0, 5));
    assert_eq!(served(&rig).await, 5);
    assert_eq!(refusal(&rig).await, "the server is over its `rate` limit of 10 calls a second");
    for limits in [rate(10.0, 5), rate(1000.0, 5), rate(10.0, 1), Limits::default(), rate(10.0, 5)]
    {
        set(&rig, limits);
    }
    assert_eq!(served(&rig).await, 0);
    sleep(millis(300)).await;
    set(&rig, rate(1.0, 7));
    // Three were earned at the old rate, and the bucket is two larger.
    assert_eq!(served(&rig).await, 5);
    sleep(secs(3600)).await;
    assert_eq!(served(&rig).await, 7);
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_is_lowered_under_load_serves_at_once_at_the_new_rate() {
    let rig = limited(rate(1_000.0, 15));
    assert_eq!(served(&rig).await, 15);
    for _ in 0..3 {
        set(&rig, rate(1.0, 1));
        assert_eq!(served(&rig).await, 0);
        sleep(secs(1)).await;
        assert_eq!(served(&rig).await, 1);
    }
    // What it was let off is owed again.
    set(&rig, rate(1.0, 15));
    assert_eq!(served(&rig).await, 0);
    sleep(secs(2)).await;
    assert_eq!(served(&rig).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_one_limit_costs_nothing_from_the_others() {
    let rig = limited(Limits { concurrency: Some(2), ..rate(0.001, 3) });
    rig.server.control().update(|policy| policy.rule(GET).set_limits(concurrency(1, 1))).unwrap();
    let _running_and_queued = offer(&rig, 2).await;
    for _ in 0..9 {
        assert!(refusal(&rig).await.starts_with("/echo.Echo/Get is at"));
    }
    // The queued call holds no place of the server's.
    rig.client().put(note("hello")).await.unwrap();
    assert!(rig.client().put(note("hello")).await.unwrap_err().message().contains("`rate`"));

    let report = rig.server.control().report().limits;
    let usage: Vec<_> =
        report.iter().map(|it| (&*it.scope, it.running, it.waiting, it.refused)).collect();
    assert_eq!(usage, [("*", 1, 0, 1), (GET, 1, 1, 9)]);
}

#[tokio::test(start_paused = true)]
async fn the_health_service_is_subject_only_to_a_rule_that_names_it() {
    let (_reporter, health) = tonic_health::server::health_reporter();
    let rig = Rig::with(|server| server.limits(concurrency(1, 0)).add_service(health), |it| it);
    let check =
        async || HealthClient::new(rig.channel.clone()).check(HealthCheckRequest::default()).await;
    let _held = offer(&rig, 1).await;
    check().await.unwrap();
    let rule = "/grpc.health.v1.Health/*";
    rig.server.control().update(|policy| policy.rule(rule).set_limits(rate(1.0, 1))).unwrap();
    check().await.unwrap();
    assert_eq!(check().await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test(start_paused = true)]
async fn a_layer_has_the_same_limits() {
    let (layer, (target, listener)) =
        (ServerLayer::builder().limits(rate(1.0, 1)), retune::memory::pair());
    let echo = layer.build().unwrap().layer(EchoServer::new(Service::default()));
    let _server = Server::builder().add_service(echo).serve(listener).unwrap();
    let mut client = EchoClient::new(Channel::builder(target).build().unwrap());
    client.get(Request::new(note("hello"))).await.unwrap();
    assert_eq!(client.get(note("hello")).await.unwrap_err().code(), Code::ResourceExhausted);
}

#[tokio::test(start_paused = true)]
async fn limits_that_make_no_sense_are_rejected() {
    let (rig, none) = (Rig::new(), Limits::default());
    for (limits, field) in [
        (concurrency(0, 0), "`concurrency`"),
        (Limits { queue: 1, ..none }, "`queue`"),
        (Limits { queue_timeout: Some(secs(0)), ..concurrency(1, 1) }, "`queue_timeout`"),
        (rate(-1.0, 1), "`rate`"),
        (rate(f64::NAN, 1), "`rate`"),
        (rate(1.0, 0), "`burst`"),
        (Limits { burst: Some(1), ..none }, "`burst`"),
    ] {
        let error = rig.server.control().set_limits(limits).unwrap_err().to_string();
        assert!(error.starts_with(field), "{error}");
    }
    assert_eq!(rig.generation(Side::Server), 1);
}
