//! The last minute's calls, as the admin service reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Request;
use retune::internals::{GroupBy, Statistics, StatisticsRow, statistics};
use retune::{Chain, Channel, Limits, Shape, from_fn};
use retune_tests::node::Node;
use retune_tests::{
    GET, Rig, SHAPES, Side, call, idle, methods, millis, note, on_both_sides, secs,
};
use tokio::time::sleep;
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;

use crate::steady;

on_both_sides!(
    each_shape_is_counted_by_method_code_and_time_on_each_path,
    a_call_counts_for_the_generation_that_it_began_under,
    calls_are_forgotten_after_a_minute,
    made_up_paths_share_one_row_and_crowd_out_no_method,
    a_storm_of_updates_keeps_few_rows,
);

fn start(rig: &Rig, side: Side) -> Statistics {
    match side {
        Side::Client => statistics(&rig.channel.control()),
        Side::Server => statistics(&rig.server.control()),
    }
}

/// Takes a sample, and returns the last minute's rows by name.
async fn read(statistics: &Statistics, by: GroupBy) -> BTreeMap<String, StatisticsRow> {
    idle().await;
    statistics.sample();
    statistics.rows(by, secs(60)).into_iter().map(|row| (row.name.clone(), row)).collect()
}

fn is_about(measured: Option<Duration>, expected: Duration) -> bool {
    measured.is_some_and(|measured| measured.abs_diff(expected) <= expected.mul_f64(0.07))
}

async fn each_shape_is_counted_by_method_code_and_time_on_each_path(side: Side) {
    for (shape, chain) in SHAPES.iter().flat_map(|shape| [(*shape, ""), (*shape, "A")]) {
        let rig = Rig::new();
        rig.set_chain(side, chain);
        let statistics = start(&rig, side);
        let held = rig.hold(shape).await;
        let (_, row) = read(&statistics, GroupBy::Method).await.pop_first().unwrap();
        assert_eq!((row.calls, row.open, row.p50), (0, 1, None));

        sleep(secs(3)).await;
        rig.service.hold.release();
        held.await.unwrap().unwrap();
        rig.service.fail_with(Status::not_found("no such note"));
        for _ in 0..2 {
            _ = call(rig.channel.clone(), shape, note("hello")).await;
        }
        let rows = Vec::from_iter(read(&statistics, GroupBy::Method).await.into_values());
        let [row] = &rows[..] else { panic!("{rows:?}") };
        assert_eq!((row.calls, row.open, row.refused), (3, 0, 0), "{row:?}");
        assert_eq!(row.failures, [("NOT_FOUND", 2)].into());
        assert!(row.p50 < Some(millis(1)) && is_about(row.p99, secs(3)), "{row:?}");
    }
}

async fn a_call_counts_for_the_generation_that_it_began_under(side: Side) {
    let rig = Rig::new();
    let statistics = start(&rig, side);
    rig.get().await.unwrap();
    rig.set_chain(side, "A");
    let held = rig.hold(Shape::Unary).await;
    rig.set_chain(side, "B");
    rig.get().await.unwrap();
    let rows = read(&statistics, GroupBy::Generation).await;
    let counts = Vec::from_iter(rows.values().map(|row| (&*row.name, row.calls, row.open)));
    assert_eq!(counts, [("2", 0, 1), ("3", 1, 0), ("empty", 1, 0)]);
    held.abort();
}

async fn calls_are_forgotten_after_a_minute(side: Side) {
    let rig = Rig::new();
    let statistics = start(&rig, side);
    for _ in 0..90 {
        rig.get().await.unwrap();
        sleep(secs(1)).await;
        statistics.sample();
    }
    let window = |seconds| {
        let row = statistics.rows(GroupBy::Method, secs(seconds)).remove(0);
        (row.calls, row.seconds.round())
    };
    assert_eq!([window(5), window(60), window(600)], [(5, 5.0), (60, 60.0), (60, 60.0)]);
    sleep(secs(61)).await;
    assert!(read(&statistics, GroupBy::Method).await.is_empty());
}

async fn made_up_paths_share_one_row_and_crowd_out_no_method(side: Side) {
    let rig = Rig::undeclared();
    let statistics = start(&rig, side);
    let refuse = from_fn("refuse", |_, _| Box::pin(async { Err(Status::unauthenticated("")) }));
    for chain in [Chain::new().with(refuse), Chain::new()] {
        rig.set_interceptors(side, chain).unwrap();
        for number in 0..600 {
            let request = Request::post(format!("/echo.Echo/M{number}"));
            let request = request.header("content-type", "application/grpc").body(Body::empty());
            _ = rig.channel.clone().oneshot(request.unwrap()).await;
        }
    }
    rig.get().await.unwrap();
    let rows = read(&statistics, GroupBy::Method).await;
    let counts = Vec::from_iter(rows.values().map(|row| (&*row.name, row.calls, row.open)));
    assert_eq!(counts, [(GET, 1, 0), ("other", 1200, 0)]);
}

async fn a_storm_of_updates_keeps_few_rows(side: Side) {
    let rig = Rig::new();
    let statistics = start(&rig, side);
    for _ in 0..200 {
        rig.set_chain(side, "A");
        rig.get().await.unwrap();
        read(&statistics, GroupBy::Generation).await;
    }
    let rows = read(&statistics, GroupBy::Generation).await;
    assert!(rows.len() == 64 && rows.contains_key("201"), "{:?}", rows.keys());
}

#[tokio::test(start_paused = true)]
async fn refusals_count_and_have_no_latency() {
    let (concurrency, queue_timeout) = (Some(1), Some(secs(1)));
    let limits = Limits { concurrency, queue: 1, queue_timeout, ..Limits::default() };
    let rig = Rig::with(|server| server.limits(limits).max_open_calls(3), |channel| channel);
    let statistics = start(&rig, Side::Server);
    let _held = rig.hold(Shape::Duplex).await;
    // One waits too long, one finds the queue full, and the transport has no room for the third.
    let refused = futures_util::future::join_all([rig.get(), rig.get(), rig.get()]).await;
    assert!(refused.iter().all(Result::is_err));
    let row = &read(&statistics, GroupBy::Method).await[GET];
    assert_eq!((row.calls, row.refused, row.open, row.p99), (3, 3, 0, None), "{row:?}");
}

#[tokio::test]
async fn an_endpoint_shows_the_failures_that_retries_hide() {
    let (well, failing) = (Node::on_loopback(|it| it).await, Node::on_loopback(|it| it).await);
    failing.service.fail_with(Status::new(Code::Unavailable, "broken"));
    let channel = Channel::builder(format!("{},{}", failing.address(), well.address()));
    let channel = channel.methods(methods()).retry(steady(9));
    let channel = channel.balancer(retune::Balancer::RoundRobin).build().unwrap();
    let statistics = statistics(&channel.control());
    let mut calls = 0;
    while failing.service.arrivals().len() < 2 {
        call(channel.clone(), Shape::Unary, note("hello")).await.unwrap();
        calls += 1;
    }
    let rows = read(&statistics, GroupBy::Endpoint).await;
    let (well, failed) =
        (&rows[&well.address().to_string()], &rows[&failing.address().to_string()]);
    assert_eq!((well.calls, well.open, well.failures.len()), (calls, 0, 0));
    assert_eq!((failed.open, failed.failures["UNAVAILABLE"]), (0, failing.hits() as u64));
    assert!(read(&statistics, GroupBy::Method).await[GET].failures.is_empty());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_counted_once_nobody_reads() {
    let rig = Rig::new();
    drop(start(&rig, Side::Server));
    rig.get().await.unwrap();
    assert!(read(&start(&rig, Side::Server), GroupBy::Method).await.is_empty());
}
