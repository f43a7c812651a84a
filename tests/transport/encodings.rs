//! What a client hears when an interceptor cannot decompress its request.

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use retune::{Chain, from_fn};
use retune_tests::{GET, Note, Rig, Side};
use tonic::body::Body;
use tonic::{Code, Status};
use tower::ServiceExt;

/// The answer to a message that is flagged as compressed, from an interceptor that decodes it.
async fn refusal_of(encoding: Option<&str>) -> Status {
    let reader = from_fn("reader", |mut call, next| {
        Box::pin(async move {
            call.request::<Note>().await?;
            next.run(call).await
        })
    });
    let rig = Rig::new();
    rig.set_interceptors(Side::Server, Chain::new().with(reader)).unwrap();
    let mut request = Request::post(GET).header("content-type", "application/grpc");
    if let Some(encoding) = encoding {
        request = request.header("grpc-encoding", encoding);
    }
    let flagged = Full::new(Bytes::from_static(&[1, 0, 0, 0, 1, 7]));
    let response = rig.channel.clone().oneshot(request.body(Body::new(flagged)).unwrap()).await;
    Status::from_header_map(response.unwrap().headers()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_compressed_flag_with_no_encoding_is_internal() {
    for encoding in [None, Some("identity")] {
        let status = refusal_of(encoding).await;
        assert_eq!(status.code(), Code::Internal, "{status:?}");
        assert!(status.message().contains("flagged as compressed"), "{status:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unknown_encoding_is_unimplemented_and_the_known_ones_are_listed() {
    let status = refusal_of(Some("snappy")).await;
    assert_eq!(status.code(), Code::Unimplemented, "{status:?}");
    let accepted = status.metadata().get("grpc-accept-encoding").unwrap().to_str().unwrap();
    assert!(accepted.starts_with("gzip,") && accepted.ends_with(",identity"), "{accepted}");
}
