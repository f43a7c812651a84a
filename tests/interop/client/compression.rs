//! The four compression cases.

use futures_util::stream;
use retune::Channel;
use retune_tests::interop::compression::{self, Marks};
use retune_tests::interop::proto::test_service_client::TestServiceClient;
use retune_tests::interop::proto::*;
use retune_tests::interop::{flag, zeros};
use tonic::body::Body;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Code, Request, Status};
use tower::ServiceExt;
use tower::util::BoxService;

use crate::standard::{LARGE_RESPONSE, expect_end, expect_next, large_request};
use crate::{Client, Passed};

type Marking = TestServiceClient<BoxService<http::Request<Body>, http::Response<Body>, Status>>;

/// A client that obeys a request's marks, and the marks of the replies that it gets.
fn marking(channel: &Channel) -> (Marking, Marks) {
    let received = Marks::default();
    let marks = received.clone();
    let channel = channel
        .clone()
        .map_request(|request: http::Request<Body>| {
            let (mut head, body) = request.into_parts();
            let body = compression::apply(head.extensions.get(), &mut head.headers, body);
            http::Request::from_parts(head, body)
        })
        .map_response(move |response| response.map(|it| compression::watch(Body::new(it), &marks)));
    (TestServiceClient::new(channel.boxed()).accept_compressed(Gzip), received)
}

fn expect_refusal<T>(probed: Result<T, Status>) {
    assert_eq!(probed.err().map(|status| status.code()), Some(Code::InvalidArgument));
}

pub async fn client_unary(channel: &Channel, probe: bool) -> Passed {
    let request = |expected| SimpleRequest { expect_compressed: flag(expected), ..large_request() };
    let mut plain = Client::new(channel.clone());
    if probe {
        expect_refusal(plain.unary_call(request(true)).await);
    }
    for (mut client, expected) in [(plain.clone().send_compressed(Gzip), true), (plain, false)] {
        let reply = client.unary_call(request(expected)).await?.into_inner();
        assert!(reply.payload == zeros(LARGE_RESPONSE), "expected {LARGE_RESPONSE} zeros");
    }
    Ok(())
}

pub async fn client_streaming(channel: &Channel, probe: bool) -> Passed {
    let input = |size, expected| StreamingInputCallRequest {
        payload: zeros(size),
        expect_compressed: flag(expected),
    };
    let (mut client, _) = marking(channel);
    if probe {
        expect_refusal(client.streaming_input_call(stream::iter([input(27_182, true)])).await);
    }
    let mut request = Request::new(stream::iter([input(27_182, true), input(45_904, false)]));
    request.extensions_mut().insert(Marks::from_iter([true, false]));
    let reply = client.streaming_input_call(request).await?.into_inner();
    assert_eq!(reply.aggregated_payload_size, 73_086);
    Ok(())
}

pub async fn server_unary(channel: &Channel) -> Passed {
    let (mut client, received) = marking(channel);
    for asked in [true, false] {
        let request = SimpleRequest { response_compressed: flag(asked), ..large_request() };
        let reply = client.unary_call(request).await?.into_inner();
        assert!(reply.payload == zeros(LARGE_RESPONSE), "expected {LARGE_RESPONSE} zeros");
        assert_eq!(received.next(), Some(asked));
    }
    Ok(())
}

pub async fn server_streaming(channel: &Channel) -> Passed {
    let asked = [(31_415, true), (92_653, false)];
    let parameters = asked.map(|(size, compressed)| ResponseParameters {
        size,
        interval_us: 0,
        compressed: flag(compressed),
    });
    let request =
        StreamingOutputCallRequest { response_parameters: parameters.into(), ..Default::default() };
    let (mut client, received) = marking(channel);
    let mut replies = client.streaming_output_call(request).await?;
    for (size, compressed) in asked {
        expect_next(replies.get_mut(), size).await?;
        assert_eq!(received.next(), Some(compressed));
    }
    expect_end(replies).await
}
