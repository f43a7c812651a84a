//! A bare h2 server, for responses that no gRPC server would send.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, Request, Response};
use prost::Message;
use retune::{Channel, ChannelBuilder};

use crate::Note;

/// A channel whose connections, in memory, each reach an h2 server that runs `answer` per request.
pub fn channel<F>(
    answer: impl Fn(Request<RecvStream>, SendResponse<Bytes>) -> F + Send + Sync + 'static,
) -> ChannelBuilder
where
    F: Future<Output = ()> + Send + 'static,
{
    let answer = Arc::new(answer);
    Channel::builder("raw:80").connector(move |_| {
        let (client, server) = tokio::io::duplex(1 << 16);
        let answer = Arc::clone(&answer);
        tokio::spawn(async move {
            let mut connection = h2::server::handshake(server).await.unwrap();
            while let Some(Ok((request, respond))) = connection.accept().await {
                tokio::spawn(answer(request, respond));
            }
        });
        async { Ok(client) }
    })
}

/// Sends the headers of an ordinary gRPC response.
pub fn begin(respond: &mut SendResponse<Bytes>) -> SendStream<Bytes> {
    let head = Response::builder().header("content-type", "application/grpc").body(()).unwrap();
    respond.send_response(head, false).unwrap()
}

/// A note with its length prefix.
pub fn framed(note: &Note) -> Bytes {
    let mut framed = vec![0];
    framed.put_u32(note.encoded_len() as u32);
    note.encode(&mut framed).unwrap();
    framed.into()
}

/// A block of headers or trailers.
pub fn fields(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}
