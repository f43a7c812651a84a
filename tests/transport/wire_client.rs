//! What a caller makes of each thing that a server can send.

use bytes::Bytes;
use h2::Reason;
use h2::server::SendResponse;
use http::{HeaderMap, Response};
use retune::{Chain, Retry, Shape};
use retune_tests::{EchoClient, Journal, Note, call, idle, note, raw, secs};
use tonic::{Code, Status};

use retune_tests::network::Network;
use retune_tests::node::{assert_fails, put};

/// The outcome of a call, which must be the same for a stream and under an interceptor.
async fn outcome_of(
    answer: impl Fn(&mut SendResponse<Bytes>) + Clone + Send + Sync + 'static,
) -> Result<Vec<Note>, Status> {
    let channel = raw::channel(move |request, mut respond| {
        let answer = answer.clone();
        async move {
            idle().await;
            answer(&mut respond);
            idle().await;
            drop(request);
        }
    });
    let (channel, mut outcomes) = (channel.build().unwrap(), Vec::new());
    for chain in [Chain::new(), Journal::default().chain("A")] {
        channel.control().set_interceptors(chain).unwrap();
        for shape in [Shape::Unary, Shape::ServerStreaming] {
            outcomes.push(call(channel.clone(), shape, note("")).await);
        }
    }
    let code = |outcome: &Result<_, Status>| outcome.as_ref().err().map(Status::code);
    assert!(outcomes.iter().all(|it| code(it) == code(&outcomes[0])), "{outcomes:?}");
    outcomes.remove(0)
}

async fn headers_only(http: u16, headers: HeaderMap) -> Result<Vec<Note>, Status> {
    outcome_of(move |respond| {
        let mut head = Response::builder().status(http).body(()).unwrap();
        *head.headers_mut() = headers.clone();
        respond.send_response(head, !headers.contains_key("content-length")).unwrap();
    })
    .await
}

async fn message_then(trailers: HeaderMap) -> Result<Vec<Note>, Status> {
    outcome_of(move |respond| {
        let mut stream = raw::begin(respond);
        stream.send_data(raw::framed(&note("hello")), false).unwrap();
        stream.send_trailers(trailers.clone()).unwrap();
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn an_http_status_without_a_grpc_one_follows_the_mapping_document() {
    for (statuses, code) in [
        (&[400][..], Code::Internal),
        (&[401], Code::Unauthenticated),
        (&[403], Code::PermissionDenied),
        (&[404], Code::Unimplemented),
        (&[429, 502, 503, 504], Code::Unavailable),
        (&[200, 204, 302, 418, 500], Code::Unknown),
    ] {
        for http in statuses {
            let outcome = headers_only(*http, raw::fields(&[("content-type", "text/html")])).await;
            assert_fails(outcome, code, &format!("HTTP status {http}"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_grpc_status_outranks_the_http_one() {
    let fields = raw::fields(&[("grpc-status", "5"), ("grpc-message", "no%20such"), ("tag", "x")]);
    let status = headers_only(503, fields).await.unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::NotFound, "no such"));
    assert_eq!(status.metadata().get("tag").unwrap(), "x");
}

/// The outcome of opening headers that have a status, and that leave the stream open for `rest`.
async fn early_status_then(
    code: &'static str,
    rest: fn(&mut h2::SendStream<Bytes>),
) -> Result<Vec<Note>, Status> {
    outcome_of(move |respond| {
        let mut head = Response::new(());
        *head.headers_mut() =
            raw::fields(&[("content-type", "application/grpc"), ("grpc-status", code)]);
        let mut stream = respond.send_response(head, false).unwrap();
        tokio::spawn(async move {
            idle().await;
            rest(&mut stream);
        });
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn only_headers_that_end_the_stream_are_a_status() {
    let lost = early_status_then("0", |stream| {
        _ = stream.send_data(raw::framed(&note("hello")), false);
        _ = stream.send_trailers(raw::fields(&[("grpc-status", "15")]));
    });
    assert_fails(lost.await, Code::DataLoss, "");
    let reset = early_status_then("0", |stream| stream.send_reset(Reason::INTERNAL_ERROR));
    assert_fails(reset.await, Code::Internal, "");
    let ended_late = early_status_then("5", |stream| _ = stream.send_data(Bytes::new(), true));
    assert_fails(ended_late.await, Code::NotFound, "");
}

#[tokio::test(start_paused = true)]
async fn a_gateways_error_page_keeps_the_failure_in_its_headers() {
    let page = |code| raw::fields(&[("grpc-status", code), ("content-length", "120")]);
    assert_fails(headers_only(403, page("16")).await, Code::Unauthenticated, "");
    assert_fails(headers_only(403, page("0")).await, Code::PermissionDenied, "HTTP status 403");
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_pass_on_the_status_of_a_proxys_error_page() {
    let page = raw::fields(&[("content-length", "120"), ("retry-after", "3")]);
    let network = Network::default();
    let node = network.serve("a");
    node.service.fail_with(headers_only(503, page).await.unwrap_err());
    let status = put(&network.channel("a:1")).await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable, "{status:?}");
    assert_eq!(status.metadata().get("retry-after").unwrap(), "3");
}

#[tokio::test(start_paused = true)]
async fn a_reset_follows_the_protocols_table_before_and_after_the_headers() {
    for number in 0..=14 {
        let code = match Reason::from(number) {
            Reason::REFUSED_STREAM => Code::Unavailable,
            Reason::CANCEL => Code::Cancelled,
            Reason::ENHANCE_YOUR_CALM => Code::ResourceExhausted,
            Reason::INADEQUATE_SECURITY => Code::PermissionDenied,
            _ => Code::Internal,
        };
        assert_fails(outcome_of(move |it| it.send_reset(number.into())).await, code, "raw:80");
        let midway = outcome_of(move |respond| {
            let mut stream = raw::begin(respond);
            tokio::spawn(async move {
                idle().await;
                stream.send_reset(number.into());
            });
        });
        assert_fails(midway.await, code, "raw:80");
    }
}

#[tokio::test(start_paused = true)]
async fn details_that_are_not_base64_are_dropped_and_the_status_kept() {
    let with_bad_details =
        |code| raw::fields(&[("grpc-status", code), ("grpc-status-details-bin", "!?")]);
    assert_fails(headers_only(200, with_bad_details("5")).await, Code::NotFound, "");
    assert_fails(message_then(with_bad_details("5")).await, Code::NotFound, "");
    assert_eq!(message_then(with_bad_details("0")).await.unwrap(), [note("hello")]);
    let page = headers_only(503, raw::fields(&[("grpc-status-details-bin", "!?")])).await;
    assert!(page.unwrap_err().metadata().is_empty());
}

#[tokio::test(start_paused = true)]
async fn details_are_read_with_or_without_padding() {
    for details in ["AQI", "AQI="] {
        let trailers = raw::fields(&[("grpc-status", "5"), ("grpc-status-details-bin", details)]);
        assert_eq!(message_then(trailers).await.unwrap_err().details(), [1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_status_that_is_unreadable_or_missing_is_unknown() {
    for code in ["", "17", "-1", "ok", "99999999999999999999"] {
        assert_fails(message_then(raw::fields(&[("grpc-status", code)])).await, Code::Unknown, "");
    }
    assert_fails(message_then(HeaderMap::new()).await, Code::Unknown, "without a grpc-status");
    assert_fails(headers_only(200, HeaderMap::new()).await, Code::Unknown, "without a grpc-status");
}

#[tokio::test(start_paused = true)]
async fn a_badly_encoded_message_is_kept_and_so_is_any_code() {
    for (sent, seen) in [
        (&b"%ff%fe"[..], "%ff%fe"),
        (b"100%", "100%"),
        (b"%zz", "%zz"),
        (b"caf\xe9", "caf\u{fffd}"),
        (b"caf%C3%A9", "caf\u{e9}"),
    ] {
        let trailers = |code: Code| {
            let mut trailers = raw::fields(&[("grpc-status", &(code as i32).to_string())]);
            trailers.insert("grpc-message", sent.try_into().unwrap());
            trailers
        };
        for code in [Code::NotFound, Code::Unknown] {
            assert_fails(message_then(trailers(code)).await, code, seen);
            assert_fails(headers_only(200, trailers(code)).await, code, seen);
        }
        assert_eq!(message_then(trailers(Code::Ok)).await.unwrap(), [note("hello")]);
    }
}

#[tokio::test(start_paused = true)]
async fn oversized_response_headers_fail_the_call() {
    let large = raw::fields(&[("large", &"x".repeat(17_000))]);
    assert_fails(headers_only(200, large).await, Code::ResourceExhausted, "at 17037 bytes");
}

#[tokio::test(start_paused = true)]
async fn an_http_error_with_grpcs_content_type_stands_if_no_status_follows() {
    let grpc = raw::fields(&[("content-type", "application/grpc")]);
    assert_fails(headers_only(503, grpc).await, Code::Unavailable, "HTTP status 503");
    let later = outcome_of(|respond| {
        let head = Response::builder().status(503).header("content-type", "application/grpc");
        let mut stream = respond.send_response(head.body(()).unwrap(), false).unwrap();
        stream.send_trailers(raw::fields(&[("tag", "x")])).unwrap();
    });
    assert_fails(later.await, Code::Unavailable, "HTTP status 503");
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_keeps_the_headers_that_came_before_its_status() {
    let pass = || Chain::new().with(retune_tests::node::Pass);
    for (retry, around_call, around_attempts) in [
        (Retry::Disabled, Chain::new(), Chain::new()),
        (Retry::Disabled, pass(), Chain::new()),
        (Retry::BuiltIn(Default::default()), Chain::new(), Chain::new()),
        (Retry::BuiltIn(Default::default()), pass(), pass()),
    ] {
        let channel = raw::channel(|_request, mut respond| async move {
            let mut head = http::Response::new(());
            *head.headers_mut() =
                raw::fields(&[("content-type", "application/grpc"), ("x-request-id", "7")]);
            let mut stream = respond.send_response(head, false).unwrap();
            stream.send_trailers(raw::fields(&[("grpc-status", "14")])).unwrap();
        });
        let channel = channel.methods(retune_tests::methods()).retry(retry);
        let channel = channel.interceptors(around_call).attempt_interceptors(around_attempts);
        let status = EchoClient::new(channel.build().unwrap()).get(note("")).await.unwrap_err();
        assert_eq!(status.code(), Code::Unavailable);
        assert_eq!(status.metadata().get("x-request-id").unwrap(), "7");
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_lasts_to_the_trailers_and_no_longer() {
    let dawdle = retune::from_fn("dawdle", |call, next| {
        Box::pin(async move { (next.run(call).await, tokio::time::sleep(secs(5)).await).0 })
    });
    let dawdling = Chain::new().with(dawdle);
    for (pause, chain, is_in_time) in [(secs(3600), Chain::new(), false), (secs(1), dawdling, true)]
    {
        let channel = raw::channel(move |_request, mut respond| async move {
            let mut stream = raw::begin(&mut respond);
            stream.send_data(raw::framed(&note("hello")), false).unwrap();
            tokio::time::sleep(pause).await;
            _ = stream.send_trailers(raw::fields(&[("grpc-status", "0")]));
        });
        let timed = retune::RetryOptions { attempt_timeout: Some(secs(2)), ..Default::default() };
        let channel = channel.methods(retune_tests::methods()).retry(Retry::BuiltIn(timed));
        let outcome =
            EchoClient::new(channel.interceptors(chain).build().unwrap()).get(note("")).await;
        match is_in_time {
            true => drop(outcome.unwrap()),
            false => assert_fails(outcome, Code::DeadlineExceeded, "`attempt_timeout`"),
        }
    }
}
