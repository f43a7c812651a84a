//! A failure's status, on its way through interceptors to its caller.

use bytes::Bytes;
use http::Response;
use retune::{Chain, Shape, from_fn};
use retune_tests::peers::grpc_response;
use retune_tests::{Rig, Side, call, methods, note, on_both_sides, raw};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tower::ServiceExt;

on_both_sides!(whatever_an_interceptor_changes_in_a_failure_reaches_the_caller);

fn status(code: Code, message: &str, details: &'static [u8], tags: &[&str]) -> Status {
    let mut metadata = MetadataMap::new();
    tags.iter().for_each(|tag| _ = metadata.append("x-tag", tag.parse().unwrap()));
    Status::with_details_and_metadata(code, message, Bytes::from_static(details), metadata)
}

fn parts(status: &Status) -> (Code, &str, &[u8], Vec<&str>) {
    let tags = status.metadata().get_all("x-tag").iter().map(|tag| tag.to_str().unwrap());
    (status.code(), status.message(), status.details(), tags.collect())
}

async fn whatever_an_interceptor_changes_in_a_failure_reaches_the_caller(side: Side) {
    const TEXT: &str = "naïve 100% ☃ %41\n";
    let statuses = [
        status(Code::NotFound, TEXT, b"", &["a", "b"]),
        status(Code::Aborted, TEXT, b"", &["a", "b"]),
        status(Code::Unknown, TEXT, b"", &["a", "b"]),
        status(Code::NotFound, "naïve 100% ☃ A\n", b"", &["a", "b"]),
        status(Code::NotFound, "", b"", &["a", "b"]),
        status(Code::NotFound, TEXT, b"\xff\0", &["a", "b"]),
        status(Code::NotFound, TEXT, b"other", &["a", "b"]),
        status(Code::NotFound, TEXT, b"", &["b", "a"]),
        status(Code::NotFound, TEXT, b"", &["a"]),
        status(Code::NotFound, TEXT, b"", &["a", "b", "b"]),
        status(Code::NotFound, TEXT, b"", &[]),
    ];
    let rig = Rig::new();
    for (sent, wanted) in statuses.iter().flat_map(|a| statuses.iter().map(move |b| (a, b))) {
        rig.service.fail_with(sent.clone());
        let (seen, replacement) = (sent.clone(), wanted.clone());
        let replace = from_fn("replace", move |call, next| {
            let (seen, replacement) = (seen.clone(), replacement.clone());
            Box::pin(async move {
                let failure = next.run(call).await.unwrap_err();
                assert_eq!(parts(&failure), parts(&seen));
                Err(if parts(&failure) == parts(&replacement) { failure } else { replacement })
            })
        });
        rig.set_interceptors(side, Chain::new().with(replace)).unwrap();
        for shape in [Shape::Unary, Shape::Duplex] {
            let failure = call(rig.channel.clone(), shape, note("hello")).await.unwrap_err();
            assert_eq!(parts(&failure), parts(wanted), "{shape:?} after {sent:?}");
        }
    }
}

/// What a caller gets for a Trailers-Only response, on the direct path and with a driver.
async fn failures_from(http: u16, fields: &'static [(&'static str, &'static str)]) -> [Status; 2] {
    let channel = raw::channel(move |_, mut respond| async move {
        let head =
            fields.iter().fold(Response::builder(), |head, (k, v)| head.header(*k, v.as_bytes()));
        respond.send_response(head.status(http).body(()).unwrap(), true).unwrap();
    });
    let channel = channel.methods(methods()).build().unwrap();
    let direct = call(channel.clone(), Shape::Unary, note("hello")).await.unwrap_err();
    let pass = from_fn("pass", |call, next| Box::pin(next.run(call)));
    channel.control().set_interceptors(Chain::new().with(pass)).unwrap();
    [direct, call(channel, Shape::Unary, note("hello")).await.unwrap_err()]
}

#[tokio::test(start_paused = true)]
async fn an_odd_failure_reads_the_same_with_and_without_an_interceptor() {
    const GRPC: (&str, &str) = ("content-type", "application/grpc");
    let cases: [(&'static [_], _, _); 6] = [
        (&[GRPC, ("grpc-status", "5"), ("grpc-message", "%FF")], Code::NotFound, "%FF"),
        (&[GRPC, ("grpc-status", "5"), ("grpc-message", "né")], Code::NotFound, "né"),
        (&[GRPC, ("grpc-status", "5"), ("grpc-status-details-bin", "!")], Code::NotFound, ""),
        (&[GRPC, ("grpc-status", "5"), ("grpc-status", "0")], Code::NotFound, ""),
        (&[GRPC, ("grpc-status", "99"), ("grpc-message", "50%")], Code::Unknown, "50%"),
        (
            &[("grpc-status", "5"), ("grpc-message", "a"), ("grpc-message", "%FF")],
            Code::NotFound,
            "a",
        ),
    ];
    for (fields, code, message) in cases {
        for failure in failures_from(200, fields).await {
            assert_eq!((failure.code(), failure.message()), (code, message), "{fields:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_gateways_error_page_with_a_status_becomes_a_grpc_response() {
    let failures =
        failures_from(503, &[("content-type", "text/html"), ("grpc-status", "14")]).await;
    let types = failures.each_ref().map(|it| it.metadata().get("content-type").unwrap());
    assert_eq!(types, ["application/grpc"; 2]);
}

#[tokio::test(start_paused = true)]
async fn a_tower_layer_sees_one_status_in_a_failure_that_came_with_two() {
    let channel = raw::channel(|_, mut respond| async move {
        let head = grpc_response().header("grpc-status", "5").header("grpc-status", "0");
        respond.send_response(head.body(()).unwrap(), true).unwrap();
    });
    let request = retune_tests::peers::grpc_request(retune_tests::GET);
    let request = request.body(tonic::body::Body::empty()).unwrap();
    let response = channel.build().unwrap().oneshot(request).await.unwrap();
    assert_eq!(Vec::from_iter(response.headers().get_all("grpc-status")), ["5"]);
}
