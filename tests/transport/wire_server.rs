//! What the server sends, as a bare HTTP/2 client sees it.

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use retune::Chain;
use retune_tests::{GET, HOLD, Journal, millis, note, raw, secs};
use tokio::time::Instant;
use tonic::{Code, Status};

use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put_request};

pub fn request(path: &str) -> Request<()> {
    let request = Request::post(format!("http://a{path}")).header("te", "trailers");
    request.header("content-type", "application/grpc").body(()).unwrap()
}

fn get_with(name: &'static str, value: &str) -> Request<()> {
    let mut request = request(GET);
    request.headers_mut().insert(name, value.parse().unwrap());
    request
}

#[derive(Debug)]
struct Answer {
    http: StatusCode,
    headers: HeaderMap,
    /// `None` if the headers ended the stream.
    trailers: Option<HeaderMap>,
}

impl Answer {
    fn code(&self) -> Code {
        Code::from_bytes(self.trailers.as_ref().unwrap_or(&self.headers)["grpc-status"].as_bytes())
    }
}

async fn send_bytes(network: &Network, request: Request<()>, body: Bytes) -> Answer {
    let (response, mut upload) = network.h2_client("a").await.send_request(request, false).unwrap();
    upload.send_data(body, true).unwrap();
    let (head, mut body) = response.await.unwrap().into_parts();
    let trailers_only = body.is_end_stream();
    while body.data().await.transpose().unwrap().is_some() {}
    let trailers = body.trailers().await.unwrap();
    assert_eq!(trailers.is_none(), trailers_only);
    Answer { http: head.status, headers: head.headers, trailers }
}

async fn send(network: &Network, request: Request<()>) -> Answer {
    send_bytes(network, request, raw::framed(&note("hello"))).await
}

#[tokio::test(start_paused = true)]
async fn an_error_before_any_message_is_trailers_only() {
    let network = Network::default();
    let node = network.serve("a");
    node.service.fail_with(Status::not_found("100% gone\n"));
    for chain in [Chain::new(), Journal::default().chain("A")] {
        node.server.control().set_interceptors(chain).unwrap();
        let answer = send(&network, request(GET)).await;
        assert_eq!((answer.http, answer.code()), (StatusCode::OK, Code::NotFound));
        assert_eq!(answer.headers["content-type"], "application/grpc");
        assert_eq!(answer.headers["grpc-message"], "100%25%20gone%0A");
        assert_eq!(answer.trailers, None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_path_that_names_no_method_is_unimplemented() {
    let network = Network::default();
    let _node = network.serve("a");
    for path in
        ["/", "//", "/echo.Echo", "/echo.Echo/", "/echo.Echo/Nope", "/no.Such/Get", "/%ff/x"]
    {
        let answer = send(&network, request(path)).await;
        assert_eq!((answer.code(), answer.trailers), (Code::Unimplemented, None), "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_content_type_that_is_not_grpc_gets_415() {
    let network = Network::default();
    let node = network.serve("a");
    for content_type in ["application/json", "application/grpc-web", "application/grpcx", ""] {
        assert_eq!(send(&network, get_with("content-type", content_type)).await.http, 415);
    }
    let mut untyped = request(GET);
    untyped.headers_mut().remove("content-type");
    assert_eq!((send(&network, untyped).await.http.as_u16(), node.hits()), (415, 0));

    for content_type in ["application/grpc+proto", "application/grpc; charset=utf-8"] {
        assert_eq!(send(&network, get_with("content-type", content_type)).await.code(), Code::Ok);
    }
}

#[tokio::test(start_paused = true)]
async fn a_method_other_than_post_gets_405() {
    let network = Network::default();
    let node = network.serve("a");
    for method in [Method::GET, Method::PUT, Method::OPTIONS] {
        let mut request = request(GET);
        *request.method_mut() = method;
        let answer = send(&network, request).await;
        assert_eq!((answer.http.as_u16(), answer.headers["allow"].as_bytes()), (405, &b"POST"[..]));
    }
    assert_eq!(node.hits(), 0);
}

#[tokio::test(start_paused = true)]
async fn grpc_timeout_is_read_at_its_extremes() {
    let network = Network::default();
    let _node = network.serve("a");
    for (timeouts, code) in [
        (&["99999999H", "99999999n", "00000001S"][..], Code::Ok),
        (&["0n", "0H"], Code::DeadlineExceeded),
        (&["", "S", "1", "1s", "-1S", "+1S", "1.5S", "100000000n"], Code::Internal),
    ] {
        for timeout in timeouts {
            let answer = send(&network, get_with("grpc-timeout", timeout)).await;
            assert_eq!(answer.code(), code, "{timeout:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_server_keeps_a_deadline_in_every_unit() {
    let network = Network::default();
    let _node = network.serve_with("a", |server| server.keepalive(None));
    for (timeout, after) in [
        ("1n", millis(1)),
        ("2000u", millis(2)),
        ("3m", millis(3)),
        ("4S", secs(4)),
        ("5M", secs(300)),
        ("6H", secs(21_600)),
    ] {
        let (request, start) = (get_with("grpc-timeout", timeout), Instant::now());
        let answer = send_bytes(&network, request, raw::framed(&note(HOLD))).await;
        assert_eq!((answer.code(), start.elapsed()), (Code::DeadlineExceeded, after));
    }
}

#[tokio::test(start_paused = true)]
async fn a_channel_sends_the_longest_timeout_and_keeps_an_expired_call_to_itself() {
    let network = Network::default();
    let (node, channel) = (network.serve("a"), network.channel("a:1"));
    let with_timeout = |timeout: &str| {
        let mut request = tonic::Request::new(note(""));
        request.metadata_mut().insert("grpc-timeout", timeout.parse().unwrap());
        put_request(&channel, request)
    };
    with_timeout("99999999H").await.unwrap();
    assert_fails(with_timeout("0n").await, Code::DeadlineExceeded, "");
    let arrivals = node.service.arrivals();
    assert_eq!((arrivals.len(), arrivals[0].header("grpc-timeout")), (1, Some("99999999H")));
}

#[tokio::test(start_paused = true)]
async fn a_malformed_message_is_an_error_for_its_call() {
    let network = Network::default();
    let _node = network.serve("a");
    for (body, code) in [
        (&[][..], Code::Internal),
        (&[0, 0], Code::Internal),
        (&[0, 0, 0, 0, 9, 1], Code::Internal),
        (&[7, 0, 0, 0, 0], Code::Internal),
        (&[0, 0, 0, 0, 1, 0xff], Code::Internal),
        (&[0, 0xff, 0xff, 0xff, 0xff], Code::OutOfRange),
    ] {
        assert_eq!(send_bytes(&network, request(GET), body.into()).await.code(), code, "{body:?}");
    }
}
