//! What belongs to HTTP and not to gRPC: framing fields in metadata, a response's HTTP status, and
//! which block of fields ends the stream.
//! Each holds for Retune's transport, and for its layers over tonic's.

use std::convert::Infallible;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use retune::{Chain, Channel, ClientLayer, Server, ServerLayer};
use retune_tests::{EchoClient, Journal, Note, note, raw};
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::metadata::MetadataMap;
use tonic::server::NamedService;
use tonic::transport::Endpoint;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};
use tower::util::BoxCloneSyncService;
use tower::{Layer, ServiceExt};

use retune_tests::node::assert_fails;

type Client = EchoClient<BoxCloneSyncService<Request<Body>, Response<Body>, Status>>;
type Script = fn(HeaderMap) -> Response<Body>;

const FRAMING: [(&str, &str); 8] = [
    ("connection", "keep-alive, TE, X-Hop, grpc-status"),
    ("x-hop", "1"),
    ("keep-alive", "timeout=5"),
    ("proxy-connection", "close"),
    ("transfer-encoding", "chunked"),
    ("upgrade", "h2c"),
    ("te", "gzip"),
    ("content-length", "12345"),
];

/// The fields of an HTTP/1 message, and these.
fn copied(more: &[(&'static str, &str)]) -> HeaderMap {
    raw::fields(&[&FRAMING[..], &[("tenant", "7")], more].concat())
}

#[track_caller]
fn assert_clean(fields: &HeaderMap) {
    let has = |(name, value): &(&str, &str)| fields.get(*name).is_some_and(|found| found == value);
    assert!(has(&("tenant", "7")) && !FRAMING.iter().any(has), "{fields:?}");
}

/// Answers each request by a script that is given its headers.
#[derive(Clone)]
struct Scripted(Script);

impl NamedService for Scripted {
    const NAME: &str = "echo.Echo";
}

impl tower::Service<Request<Body>> for Scripted {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Ok(()).into()
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (script, (head, body)) = (self.0, request.into_parts());
        Box::pin(async move {
            body.collect().await.unwrap();
            Ok(script(head.headers))
        })
    }
}

fn response(http: u16, headers: HeaderMap, frames: Vec<Frame<Bytes>>) -> Response<Body> {
    let head = Response::builder().status(http).header("content-type", "application/grpc");
    let body = match frames.is_empty() {
        true => Body::empty(),
        false => Body::new(StreamBody::new(stream::iter(frames.into_iter().map(Ok::<_, Status>)))),
    };
    let mut response = head.body(body).unwrap();
    response.headers_mut().extend(headers);
    response
}

fn hello() -> Frame<Bytes> {
    Frame::data(raw::framed(&note("hello")))
}

fn ending(code: &str) -> Frame<Bytes> {
    Frame::trailers(raw::fields(&[("grpc-status", code), ("grpc-message", "its%20own")]))
}

/// Runs `check` over both transports, with and without interceptors on both sides.
async fn each_way(script: Script, check: impl AsyncFn(Client)) {
    for chain in [Chain::new(), Journal::default().chain("A")] {
        let server = Server::builder().interceptors(chain.clone()).add_service(Scripted(script));
        let server = server.bind("127.0.0.1:0").await.unwrap();
        let channel = Channel::builder(server.local_addr()).interceptors(chain.clone());
        let channel = channel.build().unwrap().map_response(|it| it.map(Body::new));
        check(EchoClient::new(BoxCloneSyncService::new(channel))).await;

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let layer = ServerLayer::builder().interceptors(chain.clone()).build().unwrap();
        let routes = tonic::transport::Server::builder().layer(layer).add_service(Scripted(script));
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        let serving = tokio::spawn(routes.serve_with_incoming(incoming));
        let layer = ClientLayer::builder().interceptors(chain).build().unwrap();
        let layered = layer.layer(Endpoint::from_shared(url).unwrap().connect_lazy());
        let layered = layered.map_response(|it| it.map(Body::new));
        check(EchoClient::new(BoxCloneSyncService::new(layered))).await;
        serving.abort();
    }
}

async fn download(mut client: Client) -> Result<Vec<Note>, Status> {
    client.download(note("")).await?.into_inner().try_collect().await
}

#[tokio::test]
async fn framing_fields_are_dropped_from_a_request() {
    let script = |request: HeaderMap| {
        assert_clean(&request);
        assert_eq!(request["te"], "trailers");
        response(200, HeaderMap::new(), vec![hello(), ending("0")])
    };
    each_way(script, async |mut client| {
        let mut request = tonic::Request::new(note(""));
        *request.metadata_mut() = MetadataMap::from_headers(copied(&[]));
        client.put(request).await.unwrap();
    })
    .await;
}

#[tokio::test]
async fn host_is_dropped_from_a_request_and_kept_in_a_response() {
    let script = |request: HeaderMap| {
        assert_eq!(request.get("host"), None);
        response(200, raw::fields(&[("host", "backend-3")]), vec![hello(), ending("0")])
    };
    each_way(script, async |mut client| {
        let mut request = tonic::Request::new(note(""));
        request.metadata_mut().insert("host", "shop.example".parse().unwrap());
        let reply = client.put(request).await.unwrap();
        assert_eq!(reply.metadata().get("host").unwrap(), "backend-3");
    })
    .await;
}

#[tokio::test]
async fn framing_fields_are_dropped_from_a_responses_headers_and_trailers() {
    let script = |_| {
        let trailers = Frame::trailers(copied(&[("grpc-status", "0")]));
        response(200, copied(&[]), vec![hello(), trailers])
    };
    each_way(script, async |mut client| {
        let (headers, mut replies, _) = client.download(note("")).await.unwrap().into_parts();
        assert_clean(headers.as_ref());
        assert_clean(replies.trailers().await.unwrap().unwrap().as_ref());
    })
    .await;
}

#[tokio::test]
async fn framing_fields_are_dropped_from_a_status_before_or_after_a_message() {
    let scripts: [Script; 2] = [
        |_| response(200, copied(&[("grpc-status", "5")]), vec![]),
        |_| {
            let trailers = Frame::trailers(copied(&[("grpc-status", "5")]));
            response(200, HeaderMap::new(), vec![hello(), trailers])
        },
    ];
    for script in scripts {
        each_way(script, async |client| {
            let status = download(client).await.unwrap_err();
            assert_eq!(status.code(), Code::NotFound, "{status:?}");
            assert_clean(status.metadata().as_ref());
        })
        .await;
    }
}

#[tokio::test]
async fn a_status_in_the_trailers_outranks_an_http_error() {
    let failed = |_| response(500, HeaderMap::new(), vec![ending("5")]);
    each_way(failed, async |it| assert_fails(download(it).await, Code::NotFound, "its own")).await;
    let passed = |_| response(500, HeaderMap::new(), vec![hello(), ending("0")]);
    each_way(passed, async |it| assert_eq!(download(it).await.unwrap(), [note("hello")])).await;
}

#[tokio::test]
async fn an_http_error_is_the_status_of_a_response_that_has_no_other() {
    let scripts: [Script; 2] = [
        |_| response(503, HeaderMap::new(), vec![]),
        |_| response(503, HeaderMap::new(), vec![hello(), hello(), hello()]),
    ];
    for script in scripts {
        each_way(script, async |it| assert_fails(download(it).await, Code::Unavailable, "503"))
            .await;
    }
}

/// A response whose body has nothing ready when its headers are sent.
fn with_late_body(code: &str, frames: Vec<Frame<Bytes>>) -> Response<Body> {
    let frames = stream::iter(frames).then(|frame| async {
        tokio::task::yield_now().await;
        Ok::<_, Status>(frame)
    });
    let headers = raw::fields(&[("grpc-status", code), ("grpc-message", "early")]);
    response(200, headers, vec![]).map(|_| Body::new(StreamBody::new(frames)))
}

#[tokio::test]
async fn a_status_in_headers_that_do_not_end_the_stream_gives_way_to_the_trailers() {
    let failed = |_| with_late_body("0", vec![hello(), ending("15")]);
    each_way(failed, async |it| assert_fails(download(it).await, Code::DataLoss, "its own")).await;
    let passed = |_| with_late_body("5", vec![hello(), ending("0")]);
    each_way(passed, async |it| assert_eq!(download(it).await.unwrap(), [note("hello")])).await;
    let cut_short = |_| with_late_body("0", vec![hello()]);
    each_way(cut_short, async |it| assert_fails(download(it).await, Code::Unknown, "without"))
        .await;
}

/// Middleware that wraps a body often hides that the body is empty.
#[tokio::test]
async fn a_status_in_the_headers_stands_if_nothing_follows_it() {
    let failed = |_| with_late_body("5", vec![]);
    each_way(failed, async |it| assert_fails(download(it).await, Code::NotFound, "early")).await;
    let passed = |_| with_late_body("0", vec![]);
    each_way(passed, async |it| assert_eq!(download(it).await.unwrap(), [])).await;
}
