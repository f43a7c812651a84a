//! Which calls are never retried, when an attempt is final, and the caps on replay memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use futures_util::{FutureExt, StreamExt, stream};
use retune::{Methods, Shape};
use retune_tests::{EchoClient, GET, Note, Rig, Side, call, idle, methods, note, raw, secs};
use tokio::time::sleep;
use tonic::{Code, Status};

use crate::{always, failing, steady};

#[tokio::test(start_paused = true)]
async fn only_a_declared_idempotent_unary_method_is_retried() {
    let rig = failing(always(3, 1));
    // All four of these are declared idempotent.
    for shape in [Shape::ClientStreaming, Shape::ServerStreaming, Shape::Duplex, Shape::OneWay] {
        _ = call(rig.channel.clone(), shape, note("hello")).await;
        sleep(secs(1)).await;
        assert_eq!(rig.service.take_arrivals().len(), 1, "{shape:?}");
    }
    rig.client().put(note("hello")).await.unwrap_err();
    assert_eq!(rig.service.take_arrivals().len(), 1);

    let another = Methods::new().idempotent("/other.Service/Get").unwrap();
    let rig = Rig::with(|server| server, |channel| channel.methods(another).retry(always(3, 1)));
    rig.service.fail_with(Status::unavailable("busy"));
    rig.get().await.unwrap_err();
    assert_eq!(rig.service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_not_one_complete_message_is_not_retried() {
    let misdeclared = Methods::new().idempotent("/echo.Echo/Upload").unwrap();
    let rig = Rig::with(|server| server, |channel| channel.methods(misdeclared).retry(steady(3)));
    rig.service.fail_with(Status::unavailable("busy"));
    let notes = |count| stream::repeat(note("hello")).take(count);
    let requests = [
        (notes(0).boxed(), 1),
        (notes(1).boxed(), 3),
        (notes(2).boxed(), 1),
        (notes(1).chain(stream::pending()).boxed(), 1),
    ];
    for (request, attempts) in requests {
        assert_eq!(rig.client().upload(request).await.unwrap_err().code(), Code::Unavailable);
        assert_eq!(rig.service.take_arrivals().len(), attempts);
    }
}

/// How many attempts a call makes to a server that sends `reply` and then UNAVAILABLE.
async fn attempts_after(reply: Bytes) -> usize {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&attempts);
    let channel = raw::channel(move |_, mut respond| {
        counter.fetch_add(1, Ordering::Relaxed);
        let reply = reply.clone();
        async move {
            let mut stream = raw::begin(&mut respond);
            stream.send_data(reply, false).unwrap();
            idle().await;
            stream.send_trailers(raw::fields(&[("grpc-status", "14")])).unwrap();
        }
    });
    let channel = channel.methods(methods()).retry(steady(3)).build().unwrap();
    let mut client = EchoClient::new(channel.clone()).max_decoding_message_size(usize::MAX);
    assert_eq!(client.get(note("hello")).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(channel.control().replay_bytes(), 0);
    attempts.load(Ordering::Relaxed)
}

fn of_size(bytes: usize) -> Note {
    Note { payload: vec![0; bytes], ..Note::default() }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_is_final_once_a_whole_reply_has_arrived_or_it_cannot_be_held() {
    let reply = raw::framed(&note("hello"));
    assert_eq!(attempts_after(Bytes::new()).await, 3);
    assert_eq!(attempts_after(reply.slice(..reply.len() - 1)).await, 3);
    assert_eq!(attempts_after(reply).await, 1);

    let large = raw::framed(&of_size(6 << 20));
    assert_eq!(attempts_after(large.slice(..3 << 20)).await, 3);
    assert_eq!(attempts_after(large.slice(..5 << 20)).await, 1);
}

#[tokio::test]
async fn a_lost_connection_is_retried() {
    let first = Rig::over_tcp(|server| server, |channel| channel).await;
    let (second, dials) =
        (Rig::over_tcp(|server| server, |channel| channel).await, AtomicUsize::new(0));
    let addresses = [first.server.local_addr(), second.server.local_addr()];
    let (cut, was_cut) = tokio::sync::watch::channel(());
    let channel = retune::Channel::builder("relay:80").methods(methods()).retry(steady(2));
    let channel = channel.connector(move |_| {
        let (address, mut was_cut) =
            (addresses[dials.fetch_add(1, Ordering::Relaxed)], was_cut.clone());
        async move {
            let mut server = tokio::net::TcpStream::connect(address).await?;
            let (client, mut relay) = tokio::io::duplex(1 << 16);
            was_cut.mark_unchanged();
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut relay, &mut server) => {}
                    _ = was_cut.changed() => {}
                }
            });
            Ok(client)
        }
    });
    let held = tokio::spawn(call(channel.build().unwrap(), Shape::Unary, note(retune_tests::HOLD)));
    first.service.hold.reached().await;
    second.service.hold.release();
    cut.send(()).unwrap();
    held.await.unwrap().unwrap();
    assert_eq!(second.service.arrivals()[0].header("grpc-previous-rpc-attempts"), Some("1"));
}

#[tokio::test(start_paused = true)]
async fn a_request_past_the_cap_loses_its_retry_and_keeps_its_call() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&attempts);
    let channel = raw::channel(move |request, mut respond| {
        counter.fetch_add(1, Ordering::Relaxed);
        async move {
            let (mut body, mut received) = (request.into_body(), 0);
            while let Some(data) = body.data().await {
                let length = data.unwrap().len();
                body.flow_control().release_capacity(length).unwrap();
                received += length;
            }
            let trailers = [("grpc-status", "14"), ("grpc-message", &received.to_string())];
            raw::begin(&mut respond).send_trailers(raw::fields(&trailers)).unwrap();
        }
    });
    let mut client = EchoClient::new(channel.methods(methods()).retry(steady(2)).build().unwrap());
    for (size, expected) in [((4 << 20) - 100, 2), (4 << 20, 1)] {
        let status = client.get(of_size(size)).await.unwrap_err();
        assert_eq!(status.message(), raw::framed(&of_size(size)).len().to_string());
        assert_eq!(attempts.swap(0, Ordering::Relaxed), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_small_request_counts_the_buffer_that_it_keeps_alive() {
    let rig = failing(always(2, 1000));
    let call = rig.spawn(Shape::Unary, GET);
    idle().await;
    assert_eq!(rig.channel.control().replay_bytes(), 8 << 10);
    call.await.unwrap().unwrap_err();
    assert_eq!(rig.channel.control().replay_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn ten_thousand_retrying_calls_stay_under_the_channels_cap_and_return_it_all() {
    const CAP: usize = 64 << 20;
    let rig = failing(always(2, 60_000));
    let (control, most) = (rig.channel.control(), Arc::new(AtomicUsize::new(0)));
    let (watched, peak) = (control.clone(), Arc::clone(&most));
    rig.service.script(move |arrival| {
        peak.fetch_max(watched.replay_bytes(), Ordering::Relaxed);
        let is_retry = arrival.header("grpc-previous-rpc-attempts").is_some();
        if is_retry { Ok(()) } else { Err(Status::unavailable("busy")) }
    });

    // In waves, so that the test itself does not hold 10,000 requests at once.
    let mut calls = Vec::new();
    for _ in 0..100 {
        let start = || tokio::spawn(call(rig.channel.clone(), Shape::Unary, of_size(64 << 10)));
        calls.extend(std::iter::repeat_with(start).take(100));
        idle().await;
    }
    let backing_off = rig.in_flight(Side::Client);
    assert_eq!(backing_off, CAP / raw::framed(&of_size(64 << 10)).len());

    calls.iter().step_by(2).for_each(|call| call.abort());
    idle().await;
    assert_eq!(rig.in_flight(Side::Client), backing_off / 2);
    let mut succeeded = 0;
    for call in calls.into_iter().skip(1).step_by(2) {
        match call.await.unwrap() {
            Ok(_) => succeeded += 1,
            Err(status) => assert_eq!(status.message(), "busy"),
        }
    }
    assert_eq!(succeeded, backing_off / 2);
    assert!(most.load(Ordering::Relaxed) <= CAP);
    assert_eq!((control.replay_bytes(), control.in_flight()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_task_that_has_spent_its_tokio_budget_costs_its_calls_no_retry() {
    let rig = crate::failing(crate::steady(2));
    let calls = (0..200).map(|_| {
        // As a stub's body does, if any crate turns on tokio-stream's feature `rt`.
        let message =
            tokio::task::coop::consume_budget().map(|()| retune_tests::raw::framed(&note("")));
        let body =
            message.map(|it| Ok::<_, tonic::Status>(http_body::Frame::data(it))).into_stream();
        let request =
            http::Request::post(retune_tests::GET).header("content-type", "application/grpc");
        let request = request.body(tonic::body::Body::new(http_body_util::StreamBody::new(body)));
        tower::ServiceExt::oneshot(rig.channel.clone(), request.unwrap())
    });
    futures_util::stream::FuturesUnordered::from_iter(calls).count().await;
    assert_eq!(rig.service.arrivals().len(), 400);
}
