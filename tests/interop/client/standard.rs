//! The 14 standard cases.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use retune::Channel;
use retune_tests::interop::proto::*;
use retune_tests::interop::{ECHO_INITIAL, ECHO_TRAILING, zeros};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::metadata::MetadataValue;
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::{Client, Passed};

const REQUEST_SIZES: [i32; 4] = [27_182, 8, 1_828, 45_904];
const RESPONSE_SIZES: [i32; 4] = [31_415, 9, 2_653, 58_979];
const LARGE_REQUEST: i32 = 271_828;
pub const LARGE_RESPONSE: i32 = 314_159;
const SPECIAL_MESSAGE: &str =
    "\t\ntest with whitespace\r\nand Unicode BMP \u{263a} and non-BMP \u{1f608}\t\n";

pub async fn run(case: &str, channel: &Channel) -> Passed {
    let client = &mut Client::new(channel.clone());
    match case {
        "empty_unary" => Ok(client.empty_call(Empty {}).await.map(drop)?),
        "large_unary" => large_unary(client).await,
        "client_streaming" => client_streaming(client).await,
        "server_streaming" => server_streaming(client).await,
        "ping_pong" => ping_pong(client).await,
        "empty_stream" => expect_end(client.full_duplex_call(stream::empty()).await?).await,
        "custom_metadata" => custom_metadata(client).await,
        "status_code_and_message" => echoed_status(client, "test status message").await,
        "special_status_message" => echoed_status(client, SPECIAL_MESSAGE).await,
        "unimplemented_method" => {
            unimplemented(channel, "/grpc.testing.TestService/UnimplementedCall").await
        }
        "unimplemented_service" => {
            unimplemented(channel, "/grpc.testing.UnimplementedService/UnimplementedCall").await
        }
        "cancel_after_begin" => cancel_after_begin(channel).await,
        "cancel_after_first_response" => cancel_after_first_response(channel).await,
        "timeout_on_sleeping_server" => timeout_on_sleeping_server(client).await,
        _ => Err(format!("unknown test case {case:?}").into()),
    }
}

pub fn large_request() -> SimpleRequest {
    let payload = zeros(LARGE_REQUEST);
    SimpleRequest { response_size: LARGE_RESPONSE, payload, ..Default::default() }
}

fn asking(request_size: i32, response_sizes: &[i32]) -> StreamingOutputCallRequest {
    let sizes =
        response_sizes.iter().map(|&size| ResponseParameters { size, ..Default::default() });
    let (payload, response_parameters) = (zeros(request_size), sizes.collect());
    StreamingOutputCallRequest { payload, response_parameters, response_status: None }
}

pub async fn expect_next(
    replies: &mut Streaming<StreamingOutputCallResponse>,
    size: i32,
) -> Passed {
    let reply = replies.message().await?.ok_or("the stream ended early")?;
    assert!(reply.payload == zeros(size), "expected {size} zeros");
    Ok(())
}

pub async fn expect_end(replies: Response<Streaming<StreamingOutputCallResponse>>) -> Passed {
    assert_eq!(replies.into_inner().message().await?, None);
    Ok(())
}

/// How a duplex call that gets no reply ends.
async fn first_reply(
    call: impl Future<Output = Result<Response<Streaming<StreamingOutputCallResponse>>, Status>>,
) -> Result<Option<StreamingOutputCallResponse>, Status> {
    call.await?.into_inner().try_next().await
}

pub async fn large_unary(client: &mut Client) -> Passed {
    let reply = client.unary_call(large_request()).await?.into_inner();
    assert!(reply.payload == zeros(LARGE_RESPONSE), "expected {LARGE_RESPONSE} zeros");
    Ok(())
}

async fn client_streaming(client: &mut Client) -> Passed {
    let inputs = REQUEST_SIZES
        .map(|size| StreamingInputCallRequest { payload: zeros(size), expect_compressed: None });
    let reply = client.streaming_input_call(stream::iter(inputs)).await?.into_inner();
    assert_eq!(reply.aggregated_payload_size, 74_922);
    Ok(())
}

async fn server_streaming(client: &mut Client) -> Passed {
    let mut replies = client.streaming_output_call(asking(0, &RESPONSE_SIZES)).await?;
    for size in RESPONSE_SIZES {
        expect_next(replies.get_mut(), size).await?;
    }
    expect_end(replies).await
}

async fn ping_pong(client: &mut Client) -> Passed {
    let (sender, requests) = mpsc::unbounded_channel();
    // A server may hold its headers back until it has a reply.
    sender.send(asking(REQUEST_SIZES[0], &RESPONSE_SIZES[..1]))?;
    let mut replies = client.full_duplex_call(UnboundedReceiverStream::new(requests)).await?;
    expect_next(replies.get_mut(), RESPONSE_SIZES[0]).await?;
    for (request, response) in REQUEST_SIZES.into_iter().zip(RESPONSE_SIZES).skip(1) {
        sender.send(asking(request, &[response]))?;
        expect_next(replies.get_mut(), response).await?;
    }
    drop(sender);
    expect_end(replies).await
}

async fn custom_metadata(client: &mut Client) -> Passed {
    const INITIAL: &str = "test_initial_metadata_value";
    fn with_metadata<T>(message: T) -> Request<T> {
        let mut request = Request::new(message);
        request.metadata_mut().insert(ECHO_INITIAL, MetadataValue::from_static(INITIAL));
        request.metadata_mut().insert_bin(ECHO_TRAILING, MetadataValue::from_bytes(&[0xab; 3]));
        request
    }
    let trailing = MetadataValue::from_bytes(&[0xab; 3]);

    // tonic merges a unary call's trailers into its headers.
    let reply = client.unary_call(with_metadata(large_request())).await?;
    assert_eq!(reply.metadata().get(ECHO_INITIAL).ok_or("no initial metadata")?, INITIAL);
    assert_eq!(reply.metadata().get_bin(ECHO_TRAILING), Some(&trailing));

    let requests = stream::iter([asking(LARGE_REQUEST, &[LARGE_RESPONSE])]);
    let mut replies = client.full_duplex_call(with_metadata(requests)).await?;
    assert_eq!(replies.metadata().get(ECHO_INITIAL).ok_or("no initial metadata")?, INITIAL);
    expect_next(replies.get_mut(), LARGE_RESPONSE).await?;
    let trailers = replies.get_mut().trailers().await?.ok_or("no trailers")?;
    assert_eq!(trailers.get_bin(ECHO_TRAILING), Some(&trailing));
    Ok(())
}

async fn echoed_status(client: &mut Client, message: &str) -> Passed {
    let response_status = Some(EchoStatus { code: 2, message: message.to_owned() });
    let request = SimpleRequest { response_status: response_status.clone(), ..Default::default() };
    let unary = client.unary_call(request).await.err();
    let requests = [StreamingOutputCallRequest { response_status, ..Default::default() }];
    let duplex = first_reply(client.full_duplex_call(stream::iter(requests))).await.err();
    for status in [unary, duplex] {
        let status = status.ok_or("the call succeeded")?;
        assert_eq!((status.code(), status.message()), (Code::Unknown, message));
    }
    Ok(())
}

async fn unimplemented(channel: &Channel, path: &'static str) -> Passed {
    let mut stub = tonic::client::Grpc::new(channel.clone());
    stub.ready().await?;
    let (path, codec) = (PathAndQuery::from_static(path), ProstCodec::<Empty, Empty>::default());
    let status = stub.unary(Request::new(Empty {}), path, codec).await.err();
    assert_eq!(status.map(|status| status.code()), Some(Code::Unimplemented));
    Ok(())
}

async fn cancel_after_begin(channel: &Channel) -> Passed {
    channel.connect().await?;
    let mut client = Client::new(channel.clone());
    let (begin, begun) = oneshot::channel();
    let silence = stream::once(async {
        _ = begin.send(());
        std::future::pending().await
    });
    tokio::select! {
        ended = client.streaming_input_call(silence) => Err(format!("it ended: {ended:?}"))?,
        begun = begun => begun?,
    }
    expect_cancelled(channel).await
}

async fn cancel_after_first_response(channel: &Channel) -> Passed {
    let first = stream::iter([asking(REQUEST_SIZES[0], &RESPONSE_SIZES[..1])]);
    let mut replies =
        Client::new(channel.clone()).full_duplex_call(first.chain(stream::pending())).await?;
    expect_next(replies.get_mut(), RESPONSE_SIZES[0]).await?;
    drop(replies);
    expect_cancelled(channel).await
}

/// A Rust caller cancels by dropping, and so gets no status. What it can check is that the call
/// has ended, and that the server carries on.
async fn expect_cancelled(channel: &Channel) -> Passed {
    retune_tests::until(|| channel.control().in_flight() == 0).await;
    Ok(Client::new(channel.clone()).empty_call(Empty {}).await.map(drop)?)
}

async fn timeout_on_sleeping_server(client: &mut Client) -> Passed {
    let first = stream::iter([asking(REQUEST_SIZES[0], &[])]);
    let mut request = Request::new(first.chain(stream::pending()));
    request.set_timeout(Duration::from_millis(1));
    let status = first_reply(client.full_duplex_call(request)).await.err();
    assert_eq!(status.map(|status| status.code()), Some(Code::DeadlineExceeded));
    Ok(())
}
