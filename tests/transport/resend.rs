//! Requests that a server never took.

use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use h2::Reason;
use http::HeaderMap;
use retune::{Channel, FailedAttempt, Retry, Shape};
use retune_tests::{EchoClient, Logs, Note, SHAPES, call, idle, methods, millis, note, raw, secs};
use tonic::{Code, Status};

use retune_tests::frames::HandWritten;
use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put, put_request, within};

type Requests = Arc<Mutex<Vec<(HeaderMap, Vec<u8>)>>>;

/// A server that reads each request to its end, resets the first `resets`, and answers the rest.
fn resetting(resets: usize, reason: Reason) -> (Channel, Requests) {
    let requests = Requests::default();
    let seen = Arc::clone(&requests);
    let channel = raw::channel(move |request, mut respond| {
        let seen = Arc::clone(&seen);
        async move {
            let ((head, mut body), mut bytes) = (request.into_parts(), Vec::new());
            while let Some(Ok(data)) = body.data().await {
                body.flow_control().release_capacity(data.len()).unwrap();
                bytes.extend_from_slice(&data);
            }
            let mut seen = seen.lock().unwrap();
            seen.push((head.headers, bytes));
            if seen.len() <= resets {
                return respond.send_reset(reason);
            }
            let mut stream = raw::begin(&mut respond);
            stream.send_data(Bytes::from_static(&[0; 5]), false).unwrap();
            stream.send_trailers(raw::fields(&[("grpc-status", "0")])).unwrap();
        }
    });
    (channel.methods(methods()).build().unwrap(), requests)
}

fn retry_modes() -> [Retry; 3] {
    [
        Retry::Disabled,
        Retry::BuiltIn(Default::default()),
        Retry::custom(3, |_: &FailedAttempt| Some(secs(1))),
    ]
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_of_any_shape_is_sent_again_unchanged_in_every_retry_mode() {
    for retry in retry_modes() {
        for shape in SHAPES {
            let (channel, requests) = resetting(1, Reason::REFUSED_STREAM);
            channel.control().set_retry(retry.clone()).unwrap();
            call(channel, shape, note("hello")).await.unwrap();
            idle().await;

            let requests = requests.lock().unwrap();
            assert_eq!(requests.len(), 2, "{shape:?}");
            assert_eq!(requests[0], requests[1]);
            assert_eq!(requests[1].1, raw::framed(&note("hello")));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_resend_keeps_the_metadata_and_sends_the_time_left() {
    let (channel, requests) = resetting(1, Reason::REFUSED_STREAM);
    let slowly = stream::once(async {
        tokio::time::sleep(secs(4)).await;
        note("hello")
    });
    let mut request = within(secs(10), slowly);
    for tag in ["x", "y"] {
        request.metadata_mut().append("tag", tag.parse().unwrap());
    }
    EchoClient::new(channel).upload(request).await.unwrap();

    let (headers, _) = &requests.lock().unwrap()[1];
    assert_eq!(headers.get_all("tag").iter().collect::<Vec<_>>(), ["x", "y"]);
    assert_eq!(headers["grpc-timeout"], "6000000u");
}

#[tokio::test(start_paused = true)]
async fn a_logical_call_is_resent_once_to_a_connection_that_has_refused_it() {
    for (retry, attempts) in retry_modes().into_iter().zip([1, 3, 3]) {
        let (channel, requests) = resetting(usize::MAX, Reason::REFUSED_STREAM);
        channel.control().set_retry(retry).unwrap();
        assert_fails(put(&channel).await, Code::Unavailable, "refused");
        assert_eq!(requests.lock().unwrap().drain(..).count(), 2);

        assert_fails(call(channel, Shape::Unary, note("")).await, Code::Unavailable, "refused");
        assert_eq!(requests.lock().unwrap().len(), attempts + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_been_taken_is_not_sent_again() {
    for reason in [Reason::NO_ERROR, Reason::INTERNAL_ERROR, Reason::CANCEL] {
        let (channel, requests) = resetting(1, reason);
        put(&channel).await.unwrap_err();
        assert_eq!(requests.lock().unwrap().len(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_too_large_to_hold_is_not_sent_again() {
    let (channel, requests) = resetting(1, Reason::REFUSED_STREAM);
    let large = Note { payload: vec![0; 5 << 20], ..note("") };
    let outcome = put_request(&channel, tonic::Request::new(large)).await;
    assert_fails(outcome, Code::Unavailable, "refused");
    assert_eq!((requests.lock().unwrap().len(), channel.control().replay_bytes()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn calls_above_goaway_succeed_elsewhere_and_those_below_are_lost_with_the_connection() {
    let network = Network::default();
    let (mut accepted, channel) = (network.listen("a"), network.channel("a:1"));
    let start = |text: &'static str| tokio::spawn(call(channel.clone(), Shape::Unary, note(text)));
    let taken = start("taken");
    let mut leaving = HandWritten::accept(accepted.recv().await.unwrap()).await;
    let last_id = leaving.next_request().await;
    let untaken = ["second", "third"].map(start);
    for _ in &untaken {
        leaving.next_request().await;
    }

    let successor = network.serve("a");
    leaving.go_away(last_id).await;
    for call in untaken {
        call.await.unwrap().unwrap();
    }
    assert!(!taken.is_finished());
    drop(leaving);
    assert_fails(taken.await.unwrap(), Code::Unavailable, "lost the connection to a:1");
    assert_eq!(successor.hits(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_upload_that_is_still_open_moves_with_what_it_has_sent() {
    let network = Network::default();
    let (mut accepted, channel) = (network.listen("a"), network.channel("a:1"));
    let notes = stream::iter(0..5).then(|_| async {
        tokio::time::sleep(secs(1)).await;
        note("hello")
    });
    let mut client = EchoClient::new(channel);
    let (reply, _servers) = tokio::join!(client.upload(notes), async {
        let mut leaving = HandWritten::accept(accepted.recv().await.unwrap()).await;
        tokio::time::sleep(secs(3)).await;
        leaving.go_away(0).await;
        (leaving, network.serve("a"))
    });
    assert_eq!(reply.unwrap().into_inner().number, 5);
}

#[tokio::test(start_paused = true)]
async fn requests_that_cross_a_stopping_servers_goaway_run_once_on_that_server() {
    let network = Network::default();
    network.delay(millis(5));
    let (old, channel) = (network.serve("a"), network.channel("a:1"));
    channel.connect().await.unwrap();
    let (outcomes, new) = tokio::join!(join_all((0..20).map(|_| put(&channel))), async {
        idle().await;
        let new = network.serve("a");
        old.server.stop(secs(60)).await;
        new
    });
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!((old.hits(), new.hits()), (20, 0));
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_is_offered_to_each_other_connection() {
    let network = Network::default();
    let hosts = ["a", "b", "c", "d", "e", "up"];
    for host in &hosts[..5] {
        let mut accepted = network.listen(host);
        tokio::spawn(async move {
            let mut server = h2::server::handshake(accepted.recv().await.unwrap()).await.unwrap();
            while let Some(Ok((_, mut respond))) = server.accept().await {
                respond.send_reset(Reason::REFUSED_STREAM);
            }
        });
    }
    let (up, channel) = (network.serve("up"), network.connected(&hosts, |it| it).await);
    let outcomes = join_all((0..50).map(|_| put(&channel))).await;
    assert!(outcomes.iter().all(Result::is_ok), "{outcomes:?}");
    assert_eq!(up.hits(), 50);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_every_new_connection_refuses_ends_and_the_dials_are_paced() {
    let network = Network::default();
    let mut accepted = network.listen("a");
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Some(io) = accepted.recv().await {
            let mut server = HandWritten::accept(io).await;
            server.next_request().await;
            server.go_away(0).await;
            open.push(server);
        }
    });
    let channel = network.channel("a:1");
    assert_fails(put(&channel).await, Code::Unavailable, "it closes each connection");
    assert_eq!(network.dials("a").len(), 3);
    for _ in 0..1_000 {
        put(&channel).await.unwrap_err();
        tokio::time::sleep(millis(10)).await;
    }
    assert!(network.dials("a").len() < 30, "{} dials in 10 s", network.dials("a").len());

    let mut waiting = tonic::Request::new(note(""));
    waiting.extensions_mut().insert(retune::WaitForReady(true));
    assert_fails(put_request(&channel, waiting).await, Code::Unavailable, "refused 32 times");
}

#[tokio::test(start_paused = true)]
async fn a_resend_that_a_cap_prevents_is_named_and_logged_without_a_flood() {
    let (logs, (channel, _)) = (Logs::capture(), resetting(usize::MAX, Reason::REFUSED_STREAM));
    for _ in 0..2 {
        let large = tonic::Request::new(Note { payload: vec![0; 5 << 20], ..note("") });
        assert_fails(put_request(&channel, large).await, Code::Unavailable, "replay cap");
    }
    assert_eq!(logs.lines_with("replay cap").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn open_uploads_cost_other_calls_no_retry() {
    // Many small frames, and then more bytes than retry may hold.
    for (uploads, messages, size) in [(128, 64, 0), (24, 3, 1 << 20)] {
        let network = Network::default();
        let (node, channel) = (network.serve("a"), network.channel("a:1"));
        channel.control().set_retry(Retry::BuiltIn(Default::default())).unwrap();
        let upload = |_| {
            let notes = stream::iter(0..messages).then(move |_| async move {
                idle().await;
                Note { payload: vec![0; size], ..note("") }
            });
            let mut client = EchoClient::new(channel.clone());
            tokio::spawn(async move { client.upload(notes.chain(stream::pending())).await })
        };
        let open: Vec<_> = (0..uploads).map(upload).collect();
        tokio::time::sleep(secs(1)).await;

        node.service.script(|arrival| match arrival.header("grpc-previous-rpc-attempts") {
            Some(_) => Ok(()),
            None => Err(Status::unavailable("once")),
        });
        let get = |_| {
            call(channel.clone(), Shape::Unary, Note { payload: vec![0; 64 << 10], ..note("") })
        };
        assert!(join_all((0..100).map(get)).await.iter().all(Result::is_ok));

        open.iter().for_each(|upload| upload.abort());
        idle().await;
        assert_eq!(channel.control().replay_bytes(), 0);
    }
}
