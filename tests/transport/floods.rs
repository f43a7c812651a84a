//! Honest traffic that h2's defaults take for an attack.

use std::convert::Infallible;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::Shape;
use retune_tests::{HOLD, call, idle, millis, note, open_chat, raw, secs};
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::body::Body;
use tower::{ServiceExt, service_fn};

use retune_tests::network::Network;

const MESSAGES: usize = 100_000;

/// Made without tonic's encoder, which would gather many messages into each frame.
fn one_message_per_frame() -> Body {
    let message = raw::framed(&note("x"));
    let frames = stream::repeat_with(move || Ok::<_, Status>(Frame::data(message.clone())));
    Body::new(StreamBody::new(frames.take(MESSAGES)))
}

/// Waits 4 s, then counts the messages, each of which must be intact.
async fn count_late(body: Body) -> usize {
    sleep(secs(4)).await;
    let (message, bytes) = (raw::framed(&note("x")), body.collect().await.unwrap().to_bytes());
    bytes.chunks(message.len()).inspect(|chunk| assert_eq!(*chunk, message)).count()
}

fn grpc(body: Body) -> Request<Body> {
    crate::wire_server::request("/flood.Flood/Run").map(|()| body)
}

#[tokio::test(start_paused = true)]
async fn a_client_that_reads_late_gets_every_one_of_many_tiny_messages() {
    let flood =
        service_fn(|_| async { Ok::<_, Infallible>(Response::new(one_message_per_frame())) });
    let network = Network::default();
    let _node = network.serve_with("a", |server| server.add_routes(flood));
    let response = network.channel("a:1").oneshot(grpc(Body::empty())).await.unwrap();
    assert_eq!(count_late(Body::new(response.into_body())).await, MESSAGES);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_reads_late_gets_every_one_of_many_tiny_messages() {
    let count = service_fn(|request: Request<Body>| async {
        let count = count_late(request.into_body()).await;
        Response::builder().header("grpc-status", 0).header("count", count).body(Body::empty())
    });
    let network = Network::default();
    let _node = network.serve_with("a", |server| server.add_routes(count));
    let response = network.channel("a:1").oneshot(grpc(one_message_per_frame())).await.unwrap();
    assert_eq!(response.headers()["count"], MESSAGES.to_string());
}

#[tokio::test(start_paused = true)]
async fn waves_of_cancelled_calls_spare_a_long_stream_and_release_their_handlers() {
    let network = Network::default();
    // With latency, a call and its reset reach the server together, as they do a busy one.
    network.delay(millis(2));
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let (sender, mut replies) = open_chat(&channel).await;
    for _ in 0..25 {
        let dropped = |_| timeout(millis(1), call(channel.clone(), Shape::Unary, note(HOLD)));
        assert!(join_all((0..200).map(dropped)).await.iter().all(Result::is_err));
        idle().await;
    }

    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
    sleep(secs(1)).await;
    assert_eq!((node.service.running(), node.server.control().in_flight()), (1, 1));
    assert_eq!(network.dials("a").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_uploads_rejected_midway_spare_the_connection() {
    let network = Network::default();
    network.delay(millis(2));
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let (sender, mut replies) = open_chat(&channel).await;
    node.service.fail_with(Status::permission_denied(""));
    for _ in 0..10 {
        let uploads = (0..200).map(|_| async {
            let notes = stream::repeat(note("x")).then(|note| async { (idle().await, note).1 });
            retune_tests::EchoClient::new(channel.clone()).upload(notes).await.unwrap_err().code()
        });
        assert_eq!(join_all(uploads).await, [tonic::Code::PermissionDenied; 200]);
    }
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}
