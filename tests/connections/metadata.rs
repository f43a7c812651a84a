//! Large metadata goes wherever it is allowed, and elsewhere fails only its own call.

use bytes::Bytes;
use http::HeaderMap;
use retune::{Channel, Http2};
use retune_tests::{EchoClient, GET, Note, idle, note, open_chat, raw};
use tonic::{Code, Request, Status};

use crate::assert_fails;
use retune_tests::link::Link;
use retune_tests::peers::{grpc_request, grpc_response, h2_client, serve_h2};

fn roomy() -> Http2 {
    Http2 { max_header_list_size: 128 << 10, ..Http2::default() }
}

async fn get_with_token(channel: &Channel, bytes: usize) -> Result<(), Status> {
    let mut request = Request::new(note(""));
    request.metadata_mut().insert("authorization", "x".repeat(bytes).parse().unwrap());
    EchoClient::new(channel.clone()).get(request).await.map(drop)
}

/// Echoes the data of each request. The field `large` asks for a block, a field and its size.
fn serve_large_blocks(link: &Link) {
    serve_h2(link, |request, mut respond| async move {
        let (head, mut body) = request.into_parts();
        let asked = head.headers.get("large").map_or("none x 0", |it| it.to_str().unwrap());
        let [block, name, size] = asked.split(' ').collect::<Vec<_>>()[..] else { unreachable!() };
        let mut large = HeaderMap::new();
        let value = "x".repeat(size.parse().unwrap()).parse().unwrap();
        large.insert(name.parse::<http::HeaderName>().unwrap(), value);
        let mut end = HeaderMap::new();
        end.insert("grpc-status", if name == "grpc-message" { 5 } else { 0 }.into());

        let mut response = grpc_response().body(()).unwrap();
        match block {
            "only" => response.headers_mut().extend(end.clone().into_iter().chain(large)),
            "headers" => response.headers_mut().extend(large),
            _ => end.extend(large),
        }
        let mut stream = respond.send_response(response, block == "only").unwrap();
        while let Some(Ok(data)) = body.data().await {
            _ = stream.send_data(data, false);
        }
        _ = stream.send_trailers(end);
    });
}

#[tokio::test(start_paused = true)]
async fn a_large_block_from_another_server_fails_only_its_call_and_is_named_by_size() {
    let link = Link::default();
    serve_large_blocks(&link);
    let channel = link.channel();
    let (sender, mut replies) = open_chat(&channel).await;
    for (asked, code) in [
        ("only grpc-message", Code::NotFound),
        ("trailers grpc-message", Code::NotFound),
        ("trailers extra", Code::ResourceExhausted),
        ("headers extra", Code::ResourceExhausted),
    ] {
        for thousands in [17, 102, 1_000] {
            let mut request = Request::new(note(""));
            request
                .metadata_mut()
                .insert("large", format!("{asked} {thousands}000").parse().unwrap());
            let outcome = EchoClient::new(channel.clone()).get(request).await;
            assert_fails(outcome, code, &format!("(16384 bytes), at {thousands}"));
        }
    }
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}

#[tokio::test(start_paused = true)]
async fn a_large_request_from_another_client_fails_only_its_call() {
    let link = Link::default();
    let (_server, service) = link.serve(|server| server);
    let mut client = h2_client(&link, &h2::client::Builder::new()).await;
    idle().await;
    for (bytes, code) in [(100 << 10, Code::ResourceExhausted), (0, Code::Ok)] {
        let request = grpc_request(GET).header("large", "x".repeat(bytes)).body(()).unwrap();
        let (response, mut stream) = client.send_request(request, false).unwrap();
        stream.send_data(raw::framed(&Note::default()), true).unwrap();
        let status = Status::from_header_map(response.await.unwrap().headers());
        assert_eq!(status.map_or(Code::Ok, |it| it.code()), code);
    }
    assert_eq!(service.arrivals().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_large_token_is_sent_to_a_server_that_allows_it_or_announces_no_limit() {
    let link = Link::default();
    let _server = link.serve(|server| server.http2(roomy()));
    get_with_token(&link.channel(), 17_000).await.unwrap();

    serve_large_blocks(&link);
    get_with_token(&link.channel(), 17_000).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_request_past_the_announced_limit_is_not_sent() {
    let link = Link::default();
    let _server = link.serve(|server| server);
    let channel = link.channel();
    let (sender, mut replies) = open_chat(&channel).await;
    let saying = "the limit that the peer announced (262144 bytes), at 1000";
    assert_fails(get_with_token(&channel, 1_000_000).await, Code::ResourceExhausted, saying);
    sender.send(note("still here")).unwrap();
    assert_eq!(replies.message().await.unwrap(), Some(note("still here")));
}

#[tokio::test(start_paused = true)]
async fn a_server_fits_its_status_to_the_clients_limit_and_not_its_own() {
    let link = Link::default();
    let (_server, service) = link.serve(|server| server);
    service.fail_with(Status::not_found("x".repeat(17_000)));
    let channel = link.builder().http2(roomy()).build().unwrap();
    assert_eq!(get_with_token(&channel, 0).await.unwrap_err().message().len(), 17_000);

    service.fail_with(Status::not_found("x".repeat(9_000)));
    let mut client = h2_client(&link, h2::client::Builder::new().max_header_list_size(8_192)).await;
    let (response, mut stream) =
        client.send_request(grpc_request(GET).body(()).unwrap(), false).unwrap();
    stream.send_data(Bytes::from_static(&[0; 5]), true).unwrap();
    let status = Status::from_header_map(response.await.unwrap().headers()).unwrap();
    assert_fails(Err::<(), _>(status), Code::NotFound, "announced (8192 bytes), at 9");
}
